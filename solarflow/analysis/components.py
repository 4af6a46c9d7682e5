"""Components of the magnetic field, and the current that they imply."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.constants import mu_0

from solarflow.analysis.propagation import Measured, derived, propagate, with_azimuth
from solarflow.dataset.maps import Maps
from solarflow.dataset.placement import Geometry, knows_azimuth, require_grid
from solarflow.errors import SolarflowError
from solarflow.geometry.surface import Vector
from solarflow.variables import FLUX_CORRELATION, FLUX_DENSITIES

_DEGREE, _TESLA_PER_GAUSS = np.pi / 180, 1e-4


def flux_density(atm: xr.Dataset) -> xr.Dataset:
    """``los_flux_density``, αB cos γ, and ``transverse_flux_density``, αB sin γ, in G, with their errors.

    Examples
    --------
    >>> atm = xr.Dataset({"field_strength": 1000.0, "inclination": 120.0, "filling_factor": 0.5})
    >>> round(flux_density(atm).los_flux_density.item())
    -250
    """
    maps = Maps(atm)
    along, across = _along(maps, 1, 0, None), _along(maps, 0, 1, None)
    return derived(
        maps.dataset,
        {
            "los_flux_density": Measured(*along, "G", "line-of-sight flux density"),
            "transverse_flux_density": Measured(*across, "G", "transverse flux density"),
        },
    )


def heliographic(atm: xr.Dataset, *, intrinsic: bool = False, disc_centre: bool = False) -> xr.Dataset:
    """``field_west``, ``field_north`` and ``field_radial``, in G, with their errors. The pixels stay where they are.

    They are flux densities, αB, or with `intrinsic` the field B of the magnetic element. The maps must be
    disambiguated, and `disc_centre` is as for `disambiguate`.

    Examples
    --------
    >>> atm = xr.Dataset({"field_strength": 800.0, "inclination": 90.0, "azimuth_disambiguated": 270.0})
    >>> round(heliographic(atm, disc_centre=True).field_north.item())
    -800
    """
    maps = Maps(atm)
    geometry = vector_geometry(maps, disc_centre)
    kind = "field" if intrinsic else "flux density"
    axes = zip(
        ("west", "north", "radial"), ("westward", "northward", "radial"), geometry.heliographic_axes(), strict=True
    )
    return derived(
        maps.dataset,
        {
            f"field_{name}": Measured(*component(geometry, axis, intrinsic), "G", f"{adjective} {kind}")
            for name, adjective, axis in axes
        },
    )


def vertical_current(atm: xr.Dataset, *, disc_centre: bool = False) -> xr.Dataset:
    """``vertical_current``, the outward part of ∇ × αB / μ₀ in mA/m², with its error. The map's edge is NaN.

    It is the circulation around each pixel, by central differences along the Sun's surface, over the pixel's area.
    The maps must be disambiguated.

    Examples
    --------
    >>> y, x = np.mgrid[-1:2, -1:2]  # a field that circles anticlockwise
    >>> atm = xr.Dataset({"field_strength": (("y", "x"), 100 * np.hypot(x, y)), "inclination": 90.0,
    ...                   "azimuth_disambiguated": (("y", "x"), np.degrees(np.arctan2(x, -y)))},
    ...                  attrs={"pixel_size_x": 1.0, "pixel_size_y": 1.0})
    >>> round(vertical_current(atm, disc_centre=True).vertical_current[1, 1].item())
    22
    """
    maps = Maps(atm)
    geometry = vector_geometry(maps, disc_centre)
    require_grid(atm, "The vertical current")
    (along_x, x_error), (along_y, y_error) = (component(geometry, edge) for edge in geometry.edges())
    scale = 1e3 * _TESLA_PER_GAUSS / mu_0 / (2 * geometry.signed_area())
    circulation = along_y.shift(x=-1) - along_y.shift(x=1) - along_x.shift(y=-1) + along_x.shift(y=1)
    error = None
    if x_error is not None:
        variance = sum(e.shift({dim: step}) ** 2 for e, dim in ((y_error, "x"), (x_error, "y")) for step in (1, -1))
        error = abs(scale) * variance**0.5
    current = Measured(scale * circulation, error, "mA/m2", "vertical current density")
    return derived(maps.dataset, {"vertical_current": current})


def vector_geometry(maps: Maps, disc_centre: bool) -> Geometry:
    """The geometry of maps whose field has a known direction."""
    maps.require("field_strength")
    if "azimuth_disambiguated" not in maps:
        raise SolarflowError("The azimuth is ambiguous by 180°. Call disambiguate first.")
    geometry = Geometry.of(maps.dataset, disc_centre)
    if not disc_centre and not knows_azimuth(maps.dataset):
        raise SolarflowError("The azimuth's zero, the direction of +Q, is unknown. Set the attribute positive_q.")
    return geometry


def component(geometry: Geometry, direction: Vector, intrinsic: bool = False) -> tuple[Any, Any]:
    """αB · direction, and its error."""
    maps = Maps(geometry.atm)
    angle = np.radians(geometry.azimuth(maps["azimuth_disambiguated"]))
    sense = np.sign(geometry.azimuth(1.0) - geometry.azimuth(0.0))  # −1 if the array is a mirror image
    outwards = direction[0] * np.cos(angle) + direction[1] * np.sin(angle)
    around = direction[1] * np.cos(angle) - direction[0] * np.sin(angle)
    return _along(maps, direction[2], outwards, sense * around, intrinsic)


def _along(maps: Maps, towards: Any, outwards: Any, around: Any, intrinsic: bool = False) -> tuple[Any, Any]:
    """The same, for a direction with these parts: to the observer, along the azimuth, and across that."""
    inclination = np.radians(maps["inclination"])
    strength, filling = maps["field_strength"], 1 if intrinsic else maps["filling_factor"]
    sin, cos, density = np.sin(inclination), np.cos(inclination), filling * strength
    share = sin * outwards + cos * towards
    slopes = {"inclination": _DEGREE * density * (cos * outwards - sin * towards), "field_strength": filling * share}
    slopes |= {} if intrinsic else {"filling_factor": strength * share}
    turning = {} if around is None else {"azimuth": _DEGREE * density * sin * around}
    if intrinsic or not all(f"{name}_error" in maps for name in (*FLUX_DENSITIES, *turning)):
        return density * share, propagate(maps, slopes | turning)

    # A result's own errors hold where the filling factor is not measured, and those to first order do not.
    along, across = towards * maps["los_flux_density_error"], outwards * maps["transverse_flux_density_error"]
    variance = along**2 + across**2 + (2 * maps[FLUX_CORRELATION] * along * across if FLUX_CORRELATION in maps else 0)
    if turning:
        turned = turning["azimuth"] * maps["azimuth_error"]
        variance = variance + turned * (turned + 2 * with_azimuth(maps, slopes))
    return density * share, variance.clip(min=0) ** 0.5
