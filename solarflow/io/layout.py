"""What solarflow's Datasets hold: names, attributes and format version (see docs/data.md)."""

import json
import math
from collections.abc import Hashable, Mapping
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from solarflow import __version__
from solarflow.errors import SolarflowError, check_format
from solarflow.physics.instrument import Instrument
from solarflow.variables import CORRELATED, CORRELATIONS, PARAMETERS, SPEED_OF_LIGHT, STOKES, Status

FORMAT_VERSION = 1
OBSERVATION, ATMOSPHERE = "observation", "atmosphere"
SPECTRAL_DIMS = ("stokes", "wavelength")
#: Numbers in one tile of profiles: 29 MB, or 16384 Hinode pixels. A task then lasts long enough to
#: hide the cost of scheduling and storing it.
TILE_VALUES = 16384 * 4 * 112

CONVENTIONS = {
    "stokes_convention": "Landi Degl'Innocenti & Landolfi (2004): V > 0 in the blue wing for inclination < 90",
    "velocity_convention": "positive is a redshift",
    "azimuth_convention": "from +Q towards +U, ambiguous by 180 degrees",
    "wavelength_convention": "air",
}


def identity(kind: str, instrument: Instrument) -> dict[str, Any]:
    """The attributes that mark a Dataset, and its store, as ours."""
    return {
        "solarflow_kind": kind,
        "solarflow_format_version": FORMAT_VERSION,
        "solarflow_version": __version__,
        "instrument": json.dumps(instrument.to_dict()),
    }


def instrument_of(attrs: Mapping[Hashable, Any], given: Instrument | str | None = None) -> Instrument:
    """The instrument given, as an object or by name, or else the one that `identity` recorded."""
    if isinstance(given, Instrument):
        return given
    if isinstance(given, str):
        return Instrument.named(given)
    if given is not None or "solarflow_kind" not in attrs:
        raise SolarflowError(
            "Pass a solarflow.Instrument: only whole Datasets from open_stokes and invert know their own."
        )
    check_version(attrs, "This Dataset")
    try:
        return Instrument.from_dict(json.loads(attrs["instrument"]))
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise SolarflowError(f"The Dataset's 'instrument' attribute is damaged ({error}).") from error


def check_version(attrs: Mapping[Hashable, Any], what: str) -> None:
    """Refuse a format newer than this release's."""
    check_format(what, attrs.get("solarflow_format_version", 0), FORMAT_VERSION)


def spectral_coords(wavelength: np.ndarray) -> dict[str, Any]:
    """Coordinates for `SPECTRAL_DIMS`. The labels are objects, as Zarr 3 has no fixed-width strings."""
    return {
        "stokes": ("stokes", np.array(STOKES, object)),
        "wavelength": ("wavelength", np.array(wavelength), {"units": "Å", "long_name": "wavelength in air"}),
    }


def stokes_labels(values: list[Any]) -> list[str]:
    """Labels in any case, or the numbers from 0 or 1, as I, Q, U and V."""
    if values in ([0, 1, 2, 3], [1, 2, 3, 4]):
        return list(STOKES)
    labels = [(value.decode() if isinstance(value, bytes) else str(value)).strip().upper() for value in values]
    if not set(labels) <= set(STOKES) or len(set(labels)) < len(labels):
        raise SolarflowError(f"The Stokes labels must be among I, Q, U, V, each once; got {values}.")
    return labels


def calibration_coords(
    instrument: Instrument, noise: Any, quiet_profile: Any, velocity_zero: Any, units: str
) -> dict[str, Any]:
    """Calibrations, as coordinates so that cutting and masking a Dataset leave them as they are."""
    coords = spectral_coords(instrument.wavelength)
    coords["noise"] = ("stokes", noise, {"units": units, "long_name": "standard deviation of the noise"})
    if np.any(velocity_zero):
        # Along the wavelengths, not on an axis of lines, which selecting the profiles would drop.
        centers = (instrument.rest_wavelengths * (1 + velocity_zero / SPEED_OF_LIGHT))[instrument.nearest_line]
        coords["line_center"] = ("wavelength", centers, {"units": "Å", "long_name": "nearest line at zero velocity"})
    if quiet_profile is not None:
        coords["quiet_profile"] = (
            "wavelength",
            quiet_profile,
            {"units": units, "long_name": "non-magnetic intensity"},
        )
    return coords


def map_attributes(profile_units: str) -> dict[str, dict[str, Any]]:
    """CF attributes of every map that an inversion gives."""
    attributes: dict[str, dict[str, Any]] = {}
    for (suffix, prefix), parameter in product((("", ""), ("_error", "standard deviation of the ")), PARAMETERS):
        units = parameter.units or profile_units
        attributes[parameter.name + suffix] = {"units": units, "long_name": prefix + parameter.long_name}
    for name, (a, b) in zip(CORRELATIONS, CORRELATED, strict=True):
        long_name = f"correlation of the errors of {PARAMETERS[a].name} and {PARAMETERS[b].name}"
        attributes[name] = {"units": "1", "long_name": long_name}
    attributes["chi2"] = {"units": "1", "long_name": "reduced chi-squared of the weighted residuals"}
    attributes["status"] = {
        "long_name": "quality flags; 0 is a good fit",
        "flag_masks": [flag.value for flag in Status],
        "flag_meanings": " ".join(name.lower() for name in Status.__members__),
    }
    return attributes


def fill_value(name: Hashable) -> float:
    """What an unwritten pixel of a variable reads in a store. Zarr's own default, 0, would pass for a result."""
    return Status.NOT_PROCESSED.value if name == "status" else math.nan


def tile_shape(shape: tuple[int, ...], samples: int) -> tuple[int, ...]:
    """Chunks of whole profiles for a map of this shape, filled from the first axis on."""
    room, tile = max(TILE_VALUES // (4 * samples), 1), []
    for length in shape:
        tile.append(math.ceil(length / math.ceil(length / room)) if length else 1)
        room = max(room // tile[-1], 1)
    return tuple(tile)


def calibration_sample(profiles: xr.DataArray, pixels: int) -> xr.DataArray:
    """About this many pixels, in patches spread evenly over the map, whatever its chunks.

    A few patches, not a lattice: the chunks that they touch wait in memory for the calibration.
    """
    dims = sorted((dim for dim in profiles.dims if dim not in SPECTRAL_DIMS), key=lambda d: (profiles.sizes[d], str(d)))
    chosen, patches = {}, 16
    for done, dim in enumerate(dims):
        length, share = profiles.sizes[dim], 1 / (len(dims) - done)
        count = min(length, max(round(pixels**share), 1))
        runs = min(count, max(round(patches**share), 1))
        if count < length:
            # Off centre, as chunk edges tend to lie at round fractions of the length.
            starts = (np.arange(runs) + 0.4) * length / runs - 0.4 * (count // runs)
            chosen[dim] = np.unique((starts.astype(int)[:, None] + np.arange(count // runs)).clip(0, length - 1))
        pixels, patches = pixels // max(count, 1), patches // max(runs, 1)
    return profiles.isel(chosen).transpose(*dims, *SPECTRAL_DIMS)
