"""What solarflow's Datasets hold: names, attributes and format version (see docs/data.md)."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from solarflow import __version__
from solarflow.errors import SolarflowError
from solarflow.physics.instrument import Instrument
from solarflow.variables import (
    FORMAT_VERSION,
    INNER_DIMS,
    STOKES,
    check_version,
    fill_value,
)

OBSERVATION, ATMOSPHERE = "observation", "atmosphere"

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


def pixel_sizes(data: xr.Dataset | xr.DataArray) -> dict[Hashable, int]:
    """The dimensions that run over the map, or over a series of maps."""
    arrays = [data.variable] if isinstance(data, xr.DataArray) else [data.variables[name] for name in data.data_vars]
    return {dim: size for array in arrays for dim, size in array.sizes.items() if dim not in INNER_DIMS}


def stored_map(name: Hashable, dims: Any, data: Any, attrs: Mapping[Any, Any]) -> xr.Variable:
    """A variable of a result, which reads as missing wherever a store of it has not been written."""
    return xr.Variable(dims, data, dict(attrs), {"fill_value": fill_value(name)})
