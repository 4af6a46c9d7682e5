"""The continuum of a result, and velocities from other zero points."""

from typing import Any

import numpy as np
import xarray as xr

from solarflow.analysis.components import flux_density
from solarflow.analysis.propagation import Measured, derived
from solarflow.dataset.maps import Maps
from solarflow.errors import SolarflowError
from solarflow.physics.units import to_number
from solarflow.variables import VelocityReference

#: Quiet Sun has less flux density than this along and across the line of sight, in G. Noise alone gives 100 across.
_QUIET = (50, 250)
#: An umbra has less than this share of the quiet continuum, and a stronger field than this.
_DARK, _UMBRAL_FIELD = 0.5, 1000
_LEAST_PIXELS = 4


def continuum(atm: xr.Dataset) -> xr.DataArray:
    """The fitted continuum intensity, α(S₀ + μS₁) plus the quiet profile's share, in the units of the profiles.

    Examples
    --------
    >>> continuum(xr.Dataset({"source_function": 0.25, "source_gradient": 0.5})).item()
    0.75
    """
    maps = Maps(atm)
    level = maps["source_function"] + maps["source_gradient"]
    if "quiet_profile" in atm and "filling_factor" in atm:
        filling = maps["filling_factor"]
        quiet = atm["quiet_profile"].variable.max("wavelength").astype(level.dtype)
        level = level + ((1 - filling) * (xr.DataArray(quiet) - level)).where(filling < 1, 0)
    units = maps.units("source_function") or "1"
    return derived(maps.dataset, {"continuum": Measured(level, None, units, "continuum intensity")})["continuum"]


def relative_velocity(atm: xr.Dataset, reference: str | xr.DataArray = "quiet Sun", velocity: Any = 0.0) -> xr.Dataset:
    """``los_velocity`` from another zero in each frame, and that ``zero_point``, with their errors.

    Parameters
    ----------
    reference
        ``"quiet Sun"``: flux density under 50 G along the line of sight and 250 G across. ``"umbra"``: over
        1000 G, and under half the quiet continuum. Or a boolean map. Failed fits never count.
    velocity
        What the reference's mean is to be, in km/s.

    Examples
    --------
    >>> atm = xr.Dataset({"los_velocity": ("x", [1.0, 1.0, 1.0, 1.0, 3.0])})
    >>> relative_velocity(atm, atm.los_velocity < 2).los_velocity.values.tolist()
    [0.0, 0.0, 0.0, 0.0, 2.0]
    """
    maps, name = Maps(atm), _named(reference)
    measured, dims = maps["los_velocity"], maps.image_dims
    region = maps.mask(reference) if name is VelocityReference.CHOSEN_PIXELS else _region(maps, name)
    sample = measured.astype(float).where(region.variable & ~maps.flagged().variable)
    count = xr.apply_ufunc(_enough, sample.count(dims), kwargs={"name": name}, dask="parallelized", output_dtypes=[int])
    mean = sample.sum(dims) / count
    zero = mean - to_number(velocity, "km/s", "velocity")
    scatter = np.sqrt(((sample - mean) ** 2).sum(dims) / (count - 1) / count)
    error = np.hypot(maps["los_velocity_error"], scatter) if "los_velocity_error" in atm else None
    quantities = {
        "los_velocity": Measured(measured - zero, error, "km/s", "line-of-sight velocity"),
        "zero_point": Measured(zero, scatter, "km/s", "velocity that was subtracted"),
    }
    return derived(maps.dataset, quantities).assign_attrs(velocity_reference=str(name))


def _named(reference: str | xr.DataArray) -> VelocityReference:
    if not isinstance(reference, str):
        return VelocityReference.CHOSEN_PIXELS
    name = reference.upper().replace(" ", "_").replace("-", "_")
    if name not in ("QUIET_SUN", "UMBRA"):
        raise SolarflowError(f"The reference is 'quiet Sun', 'umbra' or a boolean map; got {reference!r}.")
    return VelocityReference[name]


def _region(maps: Maps, name: VelocityReference) -> xr.DataArray:
    density = flux_density(maps.dataset)
    quiet = (abs(density["los_flux_density"]) < _QUIET[0]) & (density["transverse_flux_density"] < _QUIET[1])
    if name is VelocityReference.QUIET_SUN:
        return quiet
    brightness = continuum(maps.dataset)
    level = 1 if "continuum_reference" in maps.attrs else brightness.where(quiet).mean(maps.image_dims)
    return (brightness < _DARK * level) & (maps["field_strength"] > _UMBRAL_FIELD)


def _enough(count: np.ndarray, name: str) -> np.ndarray:
    if np.any(count < _LEAST_PIXELS):
        raise SolarflowError(f"A frame has {np.min(count)} pixels of the reference ({name}): too few for a zero point.")
    return count
