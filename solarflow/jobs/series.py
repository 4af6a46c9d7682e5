"""How the frames of a series share one store: each is a chunk along ``time`` of every array."""

import json
from collections.abc import Container, Sequence

import numpy as np
import xarray as xr

from solarflow.dataset.frames import own_frame
from solarflow.errors import SolarflowError
from solarflow.jobs import fingerprints
from solarflow.jobs.fingerprints import Fingerprint
from solarflow.jobs.tiling import Tiling
from solarflow.storage.zarr_format import Chunk
from solarflow.variables import FRAME_ATTRIBUTES, FRAME_NAME

TIME = "time"
#: Those that a series has besides its frames'.
OWN_COORDINATES = (TIME, FRAME_NAME, FRAME_ATTRIBUTES, "frame_wavelength")
#: Attributes that all frames must have in common.
_SHARED = ("solarflow_kind", "method", "model_hash")


def as_frame(tiling: Tiling, name: str) -> xr.Dataset:
    """The Dataset as a series of one. Its calibration and pointing gain the dimension too."""
    dataset = tiling.dataset
    if TIME in dataset.dims:
        raise SolarflowError(f"{name} holds {dataset.sizes[TIME]} frames, and a step of a series must be one.")
    stacked = {
        key: variable if key in dataset.indexes else variable.set_dims((TIME, *variable.dims))
        for key, variable in dataset.variables.items()
    }
    stacked[TIME] = xr.Variable(TIME, [_start(dataset)])
    stacked[FRAME_NAME] = xr.Variable(TIME, np.array([name], object))
    text = json.dumps(dataset.attrs, default=lambda value: np.asarray(value).tolist())
    stacked[FRAME_ATTRIBUTES] = xr.Variable(TIME, np.array([text], object))
    if "wavelength" in dataset.indexes:
        stacked["frame_wavelength"] = dataset.variables["wavelength"].to_base_variable().set_dims((TIME, "wavelength"))
    return xr.Dataset(stacked, attrs=dataset.attrs).set_coords([key for key in stacked if key not in dataset.data_vars])


def open_frame(series: xr.Dataset, index: int) -> xr.Dataset:
    """One frame of a series, with its own attributes and wavelengths, as if it had been processed alone.

    Parameters
    ----------
    series
        The store of a job with ``series=True``, opened.
    index
        Its place along ``time``.
    """
    if FRAME_ATTRIBUTES not in series.coords:
        raise SolarflowError("This Dataset was not written as a series.")
    return own_frame(series.isel({TIME: index}).drop_attrs(deep=False))


def layout(tiling: Tiling) -> Fingerprint:
    """What frames must have in common to be stacked."""
    dataset = tiling.dataset
    labels = {str(dim): fingerprints.digest(dataset[dim].values) for dim in dataset.indexes if dim != "wavelength"}
    shared = {key: fingerprints.digest(dataset.attrs.get(key)) for key in _SHARED}
    return {**fingerprints.of_layout(tiling), **labels, **shared}


def places(earlier: Sequence[str], filled: Container[str], listed: Sequence[str]) -> dict[str, int]:
    """Each frame's place along `TIME`: the `earlier` ones keep theirs, and the others of those `listed` follow.

    Empty places at the end are given up. An empty one before that goes to a new frame that is listed right after
    the one before it, and ahead of a later one: it is the corrected frame, under another name.
    """
    names = list(earlier)
    while names and names[-1] not in filled:
        names.pop()
    known, given = {name: slot for slot, name in enumerate(names)}, set(listed)
    last_known, slot = max((at for at, name in enumerate(listed) if name in known), default=0), -1
    for name in listed[:last_known]:
        slot = known.get(name, slot + 1)
        if name not in known and slot < len(names) and names[slot] not in filled and names[slot] not in given:
            names[slot] = name
    return {name: slot for slot, name in enumerate(dict.fromkeys([*names, *listed]))}


def at_slot(chunks: dict[Chunk, bytes], slot: int, frame: xr.Dataset) -> dict[Chunk, bytes]:
    """The chunks of a series of one, moved to their place along `TIME`."""
    return {
        Chunk(name, (slot, *at[1:])): data for (name, at), data in chunks.items() if TIME in frame.variables[name].dims
    }


def _start(dataset: xr.Dataset) -> np.datetime64:
    known = [v.values[~np.isnat(v.values)] for v in dataset.variables.values() if v.dtype.kind == "M"]
    if TIME in dataset.coords and dataset[TIME].dtype.kind == "M":
        known = [dataset[TIME].values.reshape(1)]
    times = [values.min() for values in known if values.size]
    return np.datetime64(min(times) if times else "NaT", "ns")
