"""Bringing users' labelled arrays into the order, and onto the grid, that the kernels take."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from solarflow.dataset.layout import stokes_labels
from solarflow.errors import SolarflowError
from solarflow.physics.instrument import Instrument
from solarflow.physics.units import air_wavelengths, to_array
from solarflow.variables import SPECTRAL_DIMS, SPEED_OF_LIGHT, STOKES

#: Wavelengths this close, in km/s, are the same sample: it allows for float32 and for rounded headers.
_SAME_SAMPLE = 0.05


def wavelengths_of(array: xr.DataArray | xr.Dataset) -> np.ndarray | None:
    """The wavelength coordinate in Å and in air, if there is one."""
    if "wavelength" not in array.coords:
        return None
    return air_wavelengths(array["wavelength"].values, array["wavelength"].attrs, "The wavelength coordinate")


def locate(wanted: np.ndarray, available: np.ndarray) -> np.ndarray | None:
    """The index in `available` of each wanted wavelength, or None unless each has its own."""
    order = np.argsort(available)
    midpoints = (available[order][1:] + available[order][:-1]) / 2
    index = order[np.searchsorted(midpoints, wanted)]
    close = abs(available[index] - wanted) * SPEED_OF_LIGHT <= _SAME_SAMPLE * wanted
    return index if close.all() and len(np.unique(index)) == len(index) else None


def instrument_for(profiles: xr.DataArray, instrument: Instrument, keep_grid: bool) -> Instrument:
    """The instrument on the samples that `profiles` has, in their order.

    With `keep_grid`, the profiles' own wavelengths replace the instrument's near-identical ones.
    """
    given, count = wavelengths_of(profiles), profiles.sizes["wavelength"]
    if given is None:
        if count != len(instrument.wavelength):
            raise SolarflowError(f"The profiles have {count} wavelengths, which does not fit {instrument}.")
        return instrument
    if (samples := locate(given, instrument.wavelength)) is None:
        raise SolarflowError(
            f"The profiles' {count} wavelengths, {given.min():.4f} to {given.max():.4f} Å, are not those of "
            f"{instrument}. Pass an Instrument with the grid of the data."
        )
    taken = instrument.take(samples)
    return replace(taken, wavelength=given) if keep_grid and (given != taken.wavelength).any() else taken


def stokes_of(array: xr.DataArray | xr.Dataset) -> list[str]:
    """The Stokes labels of an array, in upper case."""
    if "stokes" not in array.coords:
        if array.sizes["stokes"] != 4:
            raise SolarflowError(f"A stokes dimension of length {array.sizes['stokes']} needs labels: I, Q, U or V.")
        return list(STOKES)
    return stokes_labels(array.coords["stokes"].values.tolist())


def canonical(array: xr.DataArray, order: np.ndarray) -> xr.DataArray:
    """(..., stokes, wavelength) with I, Q, U, V and the samples in `order`.

    A missing Stokes parameter repeats another; the caller gives it no weight.
    """
    labels = stokes_of(array)
    plain = xr.DataArray(array.variable.transpose(..., *SPECTRAL_DIMS))
    return picked(plain, stokes=[labels.index(name) if name in labels else 0 for name in STOKES], wavelength=order)


def picked(array: Any, **places: Any) -> Any:
    """``array.isel``, but with no copy along a dimension that is taken whole and in order."""
    return array.isel({dim: pick for dim, pick in places.items() if list(pick) != list(range(array.sizes[dim]))})


def per_stokes(given: Any, labels: list[str], what: str) -> np.ndarray:
    """Four numbers, from one, from four (I, Q, U, V), or from one for each label. Absent ones are 0."""
    if isinstance(given, dict):
        given = xr.DataArray(list(given.values()), {"stokes": list(given)}, "stokes")
    values = to_array(given, "1", what)
    if values.ndim == 0:
        return np.full(4, values)
    if isinstance(given, xr.DataArray) and given.dims == ("stokes",):
        # Without labels of its own it lines up with the profiles by position, as in xarray.
        names = stokes_of(given) if "stokes" in given.coords else labels
    else:
        names = list(STOKES) if values.size == 4 else labels
    if values.shape != (len(names),) or not set(labels) <= set(names):
        raise SolarflowError(
            f"{what} must be one number, or one for each of {', '.join(labels)}; got {values.tolist()}."
        )
    return np.array([values[names.index(name)] if name in names else 0 for name in STOKES])


def on_grid(profile: Any, wavelength: np.ndarray) -> Any:
    """A user's quiet profile at these wavelengths. Without a coordinate it must have them, in this order."""
    given = None
    if isinstance(profile, xr.DataArray):
        if "stokes" in profile.dims:
            profile = profile.isel(stokes=stokes_of(profile).index("I"))
        given, profile = wavelengths_of(profile), profile.data
    else:
        profile = to_array(profile, "1", "The quiet profile")
        profile = profile[0] if profile.shape == (4, len(wavelength)) else profile
    if profile.ndim != 1 or (given is None and len(profile) != len(wavelength)):
        raise SolarflowError(
            f"The quiet profile must be one intensity spectrum of {len(wavelength)} samples; got shape {profile.shape}."
        )
    if given is None:
        return profile
    if (samples := locate(wavelength, given)) is None:
        raise SolarflowError("The quiet profile is on other wavelengths than the instrument. Pass one on its grid.")
    return profile[samples]
