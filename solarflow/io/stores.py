"""Zarr stores: opening them, laying them out, and telling which may be replaced."""

import io
import json
from collections.abc import Collection, Hashable, Iterable
from pathlib import Path
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from upath import UPath
from zarr.storage import FsspecStore, MemoryStore

from solarflow.errors import OutputExistsError, SolarflowError
from solarflow.io.chunks import CODEC
from solarflow.io.frames import ATTRIBUTES
from solarflow.io.layout import check_version, fill_value
from solarflow.io.locations import JOB_FOLDER, METADATA, UNFINISHED, Location, children, locate, read_json, stamps

# Fixed, as xarray would choose each frame of a series its own epoch.
_TIME_ENCODING = {"units": "nanoseconds since 1970-01-01", "dtype": "int64", "fill_value": -(2**63)}


def is_store(path: Location) -> bool:
    """Whether `path` is a Zarr group or array, ours or not, or the beginnings of one of ours."""
    return any((path / name).exists() for name in (METADATA, ".zgroup", ".zarray", JOB_FOLDER))


def open_store(path: Location) -> xr.Dataset:
    """Open a finished store lazily, with its coordinates in memory."""
    root = read_json(path / METADATA)
    if UNFINISHED in root.get("attributes", {}) if isinstance(root, dict) else (path / JOB_FOLDER).exists():
        raise SolarflowError(
            f"{path} is unfinished. See 'solarflow status'; the command that began it will complete it."
        )
    try:
        options = getattr(path, "storage_options", None)
        dataset = xr.open_dataset(
            str(path),
            engine="zarr",
            consolidated=False,
            cache=False,
            storage_options=dict(options) if options else None,
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SolarflowError(f"{path} is damaged, or is not a solarflow store ({error}).") from error
    check_version(dataset.attrs, str(path))
    # Named after the files, so that neither a scheduler nor a resumed job takes new values for old ones.
    # A series has too many to list, and its metadata is rewritten whenever it changes.
    token = tokenize(str(path), content_stamps(path / METADATA if ATTRIBUTES in dataset.coords else path))
    lazy = {
        name: variable.variable.chunk(variable.encoding["preferred_chunks"], name=f"stored-{name}-{token}")
        for name, variable in dataset.data_vars.items()
    }
    # Inherited encodings would bind a later write to this store's chunks and Zarr version.
    return dataset.assign(lazy).assign_coords(dataset.coords.to_dataset().compute().coords).drop_encoding()


def content_stamps(path: Location) -> list[tuple[str, int, str]]:
    """The `stamps` of a file or a store, without those of a job's own records."""
    return [stamp for stamp in stamps(path) if not stamp[0].startswith(f"/{JOB_FOLDER}/")]


def store_objects(dataset: xr.Dataset, tiled: Collection[Hashable]) -> dict[str, bytes]:
    """The files of a store of `dataset`, but for the chunks of the `tiled` variables: one for each Dask block."""
    template = dataset.drop_encoding()
    encoding: dict[Hashable, dict[str, Any]] = {}
    for name, variable in dataset.variables.items():
        if name in tiled:
            # A stand-in of one block, as xarray would build a graph of all the writes.
            template[name] = (variable.dims, da.empty(variable.shape, dtype=variable.dtype, chunks=-1), variable.attrs)
            encoding[name] = {"chunks": variable.data.chunksize, "compressors": [CODEC]}
        elif variable.dtype.kind == "U":  # Zarr 3 has no fixed-width strings
            template[name] = variable.to_base_variable().astype(object)
        elif variable.dtype.kind == "M":
            encoding[name] = dict(_TIME_ENCODING)
        if variable.dtype.kind == "f" or name == "status":
            encoding.setdefault(name, {})["fill_value"] = fill_value(name)
    objects: dict[str, Any] = {}
    template.to_zarr(
        MemoryStore(objects), encoding=encoding, compute=False, zarr_format=3, safe_chunks=False, consolidated=False
    )
    files = {key: buffer.to_bytes() for key, buffer in objects.items()}
    # xarray.open_zarr warns without consolidated metadata, and Zarr warns when it writes any.
    arrays = {name: json.loads(files[f"{name}/{METADATA}"]) for name in sorted(map(str, dataset.variables))}
    consolidated = {"kind": "inline", "must_understand": False, "metadata": arrays}
    files[METADATA] = json.dumps({**json.loads(files[METADATA]), "consolidated_metadata": consolidated}).encode()
    return files


def check_apart(output: Location, inputs: Iterable[Location]) -> None:
    """Refuse an output that holds an input, or lies within one."""
    for source in inputs:
        shorter, longer = sorted((f"{str(path).rstrip('/')}/" for path in (output, source)), key=len)
        if longer.startswith(shorter):
            raise OutputExistsError(f"The output {output} overlaps the input {source}. Choose another place.")


def paths_within(dataset: xr.Dataset, folder: Location) -> list[Location]:
    """The files and stores in `folder` that a lazy Dataset will read, as far as its graph tells."""
    found: list[Location] = []

    class Finder(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if isinstance(value, FsspecStore):
                found.append(locate(value.fs.unstrip_protocol(value.path)))
            elif isinstance(value, Path | UPath):
                found.append(locate(value))
            return 0 if isinstance(value, np.ndarray) else None  # not worth copying

    Finder(io.BytesIO()).dump(dataset)
    return [path for path in found if f"{path}/".startswith(f"{folder}/")]


def replaceable_arrays(path: Location) -> list[Location]:
    """The arrays to delete before `path` is written afresh. Refuses a place that holds anything of the user's."""
    entries = [entry for entry in children(path) if not entry.name.startswith(".")]
    attributes = (root.get("attributes") or {}) if isinstance(root := read_json(path / METADATA), dict) else {}
    ours = "solarflow_kind" in attributes or (path / JOB_FOLDER).exists()
    if path.is_file() or (entries and not ours):
        raise OutputExistsError(f"{path} already exists and is not a solarflow store, so it will not be replaced.")
    arrays = [entry for entry in entries if entry.name not in (METADATA, JOB_FOLDER)]
    for array in arrays:
        names = {entry.name for entry in children(array) if not entry.name.startswith(".")}
        if array.is_file() or not names <= {METADATA, "c"}:
            raise OutputExistsError(f"{path} also holds {array.name}, which solarflow did not write. Move it first.")
    return arrays
