"""Areas on the Sun, and the magnetic flux through them."""

from typing import Any

import xarray as xr

from solarflow.analysis.components import component, flux_density, vector_geometry
from solarflow.analysis.propagation import Measured, derived
from solarflow.dataset.frames import own_frame
from solarflow.dataset.maps import Maps
from solarflow.dataset.placement import Geometry
from solarflow.errors import SolarflowError

_CM2_PER_M2 = 1e4


def mu(atm: xr.Dataset, *, disc_centre: bool = False) -> xr.DataArray:
    """μ, the cosine of the angle between the line of sight and the vertical, for maps or profiles. NaN off the disc.

    Examples
    --------
    >>> mu(xr.Dataset(), disc_centre=True).item()
    1.0
    """
    cosine = Geometry.of(own_frame(atm), disc_centre).normal[2]
    return _map(atm, "mu", Measured(cosine, None, "1", "cosine of the heliocentric angle"))


def pixel_area(atm: xr.Dataset, *, disc_centre: bool = False) -> xr.DataArray:
    """Each pixel's area on the Sun's surface, in cm².

    Examples
    --------
    >>> f"{pixel_area(xr.Dataset(attrs={'pixel_size_x': 1, 'pixel_size_y': 1}), disc_centre=True).item():.3g}"
    '5.21e+15'
    """
    return _map(
        atm, "pixel_area", Measured(_area(Geometry.of(own_frame(atm), disc_centre)), None, "cm2", "area of a pixel")
    )


def magnetic_flux(
    atm: xr.Dataset, where: xr.DataArray | None = None, *, field: str | None = None, disc_centre: bool = False
) -> xr.Dataset:
    """The flux through the surface in each frame, in Mx: Σ αBᵣ dA, with the pixels' true areas.

    Parameters
    ----------
    where
        A boolean map of the pixels to count. Noise adds to all but the signed flux, so leave weak pixels out.
    field
        ``"vector"`` takes Bᵣ from the disambiguated field, and is the default where there is one.
        ``"line-of-sight"`` takes the field to be radial, so that Bᵣ = B cos γ / μ. The choice is recorded.
    disc_centre
        As for `disambiguate`.

    Returns
    -------
    xarray.Dataset
        ``signed``, ``unsigned``, ``positive`` and ``negative``, each with an ``_error`` from the pixels' independent
        errors; the ``area`` that was counted; and ``missing_pixels``, those without data, which count as zero.

    Examples
    --------
    >>> atm = xr.Dataset({"field_strength": ("x", [2000.0, 1000.0]), "inclination": ("x", [0.0, 180.0])},
    ...                  attrs={"pixel_size_x": 1.0, "pixel_size_y": 1.0})
    >>> f"{magnetic_flux(atm, disc_centre=True).signed.item():.3g}"
    '5.21e+18'
    """
    maps = Maps(atm)
    maps.require("field_strength")
    field = field or ("vector" if "azimuth_disambiguated" in atm else "line-of-sight")
    geometry, radial, error = _radial_field(maps, field, disc_centre)
    area, dims = _area(geometry), maps.image_dims
    flux = radial * area
    wanted = xr.DataArray(True) if where is None else maps.mask(where)
    counted = wanted & flux.notnull()

    def total(name: str, values: xr.DataArray, among: xr.DataArray) -> Measured:
        spread = None if error is None else ((error * area) ** 2).where(among, 0).sum(dims, skipna=False) ** 0.5
        return Measured(values.where(among, 0).sum(dims, skipna=False), spread, "Mx", f"{name} magnetic flux")

    parts = {
        "signed": (flux, counted),
        "unsigned": (abs(flux), counted),
        "positive": (flux, counted & (flux > 0)),
        "negative": (flux, counted & (flux < 0)),
    }
    totals = {name: total(name, *part) for name, part in parts.items()}
    totals["area"] = Measured(area.where(counted, 0).sum(dims), None, "cm2", "area that was counted")
    totals["missing_pixels"] = Measured((wanted & ~counted).sum(dims), None, "1", "pixels without data")
    return derived(maps.dataset, totals).assign_attrs(flux_field=field)


def _radial_field(maps: Maps, field: str, disc_centre: bool) -> tuple[Geometry, Any, Any]:
    if field == "vector":
        geometry = vector_geometry(maps, disc_centre)
        return geometry, *component(geometry, geometry.normal)
    if field != "line-of-sight":
        raise SolarflowError(f"field is 'vector' or 'line-of-sight'; got {field!r}.")
    geometry, densities = Geometry.of(maps.dataset, disc_centre), Maps(flux_density(maps.dataset))
    radial, error = (
        densities[name] / geometry.normal[2] if name in densities else None
        for name in ("los_flux_density", "los_flux_density_error")
    )
    return geometry, radial, error


def _area(geometry: Geometry) -> xr.DataArray:
    return _CM2_PER_M2 * abs(geometry.signed_area())


def _map(atm: xr.Dataset, name: str, quantity: Measured) -> xr.DataArray:
    everywhere = quantity.value.expand_dims(
        {d: atm.sizes[d] for d in "yx" if d in atm.dims and d not in quantity.value.dims}
    )
    return derived(atm, {name: quantity._replace(value=everywhere)})[name]
