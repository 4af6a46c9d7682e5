"""Areas on the Sun, and the magnetic flux through them."""

import math
from typing import Any

import numpy as np
import xarray as xr

from solarflow.analysis.components import component, flux_density, vector_geometry
from solarflow.analysis.propagation import Measured, derived
from solarflow.dataset.frames import own_frame
from solarflow.dataset.maps import Maps
from solarflow.dataset.placement import Geometry
from solarflow.errors import SolarflowError
from solarflow.physics.ramps import ramp

_CM2_PER_M2 = 1e4
#: Noise adds (a − bz²) exp(−z²/2) errors to a flux of z errors. These make that right on average both where there is
#: no field and where fluxes are spread evenly about zero.
_EXCESS = (4 / math.sqrt(math.pi) - 1 / math.sqrt(2 * math.pi), 4 / math.sqrt(math.pi) - 2 / math.sqrt(2 * math.pi))
_CERTAIN = 10.0
#: Over these errors of the azimuth, in degrees, Q and U fall from 5 to 3 times their noise.
_NOISY_AZIMUTH = (6.0, 10.0)
#: No noise makes a transverse flux density of this many G, whatever error a misfit gave its azimuth.
_SURE_FIELD = (400.0, 600.0)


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

    Where the maps have errors, what noise adds to the unsigned sums is taken out.

    Parameters
    ----------
    where
        A boolean map of the pixels to count. Weak pixels need not be left out, and hold much of the flux.
    field
        ``"vector"`` takes Bᵣ from the disambiguated field, and is the default where there is one. Where the
        azimuth is lost in noise, the field is taken to be radial.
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

    def total(values: xr.DataArray) -> xr.DataArray:
        return values.where(counted, 0).sum(dims, skipna=False)

    spread = None if error is None else error * area
    size, slope = (abs(flux), np.sign(flux)) if spread is None else _without_noise(flux, spread)
    signed = total(flux)
    unsigned = np.maximum(total(size), abs(signed))
    parts = {
        "signed": (signed, 1),
        "unsigned": (unsigned, slope),
        "positive": ((signed + unsigned) / 2, (1 + slope) / 2),
        "negative": ((signed - unsigned) / 2, (1 - slope) / 2),
    }
    totals = {
        name: Measured(
            value, None if spread is None else total((gain * spread) ** 2) ** 0.5, "Mx", f"{name} magnetic flux"
        )
        for name, (value, gain) in parts.items()
    }
    totals["area"] = Measured(area.where(counted, 0).sum(dims), None, "cm2", "area that was counted")
    totals["missing_pixels"] = Measured((wanted & ~counted).sum(dims), None, "1", "pixels without data")
    return derived(maps.dataset, totals).assign_attrs(flux_field=field)


def _without_noise(flux: xr.DataArray, error: xr.DataArray) -> tuple[Any, Any]:
    """|flux| less what noise adds to it on average, and the slope of that. Beyond four errors nothing is taken."""
    z = (flux / error.where(error > 0)).fillna(_CERTAIN).clip(-_CERTAIN, _CERTAIN)
    bell, excess = np.exp(-(z**2) / 2), _EXCESS[0] - _EXCESS[1] * z**2
    return abs(flux) - (error * excess * bell).fillna(0), np.sign(flux) + z * (excess + 2 * _EXCESS[1]) * bell


def _radial_field(maps: Maps, field: str, disc_centre: bool) -> tuple[Geometry, Any, Any]:
    if field not in ("vector", "line-of-sight"):
        raise SolarflowError(f"field is 'vector' or 'line-of-sight'; got {field!r}.")
    geometry = vector_geometry(maps, disc_centre) if field == "vector" else Geometry.of(maps.dataset, disc_centre)
    densities = Maps(flux_density(maps.dataset))
    radial, error = (
        densities[name] / geometry.normal[2] if name in densities else None
        for name in ("los_flux_density", "los_flux_density_error")
    )
    if field == "line-of-sight":
        return geometry, radial, error
    vector, vector_error = component(geometry, geometry.normal)
    if error is None or vector_error is None:
        return geometry, vector, vector_error
    noisy = ramp(maps["azimuth_error"], *_NOISY_AZIMUTH) * (
        1 - ramp(densities["transverse_flux_density"], *_SURE_FIELD)
    )
    return geometry, vector + noisy * (radial - vector), vector_error + noisy * (error - vector_error)


def _area(geometry: Geometry) -> xr.DataArray:
    return _CM2_PER_M2 * abs(geometry.signed_area())


def _map(atm: xr.Dataset, name: str, quantity: Measured) -> xr.DataArray:
    everywhere = quantity.value.expand_dims(
        {d: atm.sizes[d] for d in "yx" if d in atm.dims and d not in quantity.value.dims}
    )
    return derived(atm, {name: quantity._replace(value=everywhere)})[name]
