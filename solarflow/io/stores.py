"""Zarr stores: opening them, laying them out, and replacing them safely."""

import json
import re
import shutil
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr
import zarr
from zarr.codecs import BloscCodec
from zarr.errors import ZarrUserWarning

from solarflow.errors import OutputExistsError, SolarflowError
from solarflow.io.layout import ATMOSPHERE, OBSERVATION, check_version, fill_value

# Noise hardly compresses, so the fastest codec costs the least in all.
_CODEC = BloscCodec(cname="lz4", clevel=3, shuffle="shuffle")


def is_store(path: Path) -> bool:
    """Whether `path` is a Zarr group or array, ours or not."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def open_observation(path: Path) -> xr.Dataset:
    """Open a store of profiles that solarflow wrote."""
    try:
        dataset = xr.open_zarr(path, consolidated=False)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SolarflowError(f"{path} is damaged, or is not a solarflow store ({error}).") from error
    check_version(dataset.attrs, str(path))
    kind = dataset.attrs.get("solarflow_kind")
    if kind != OBSERVATION or "profiles" not in dataset:
        holds = "inversion results; open them with xarray.open_zarr" if kind == ATMOSPHERE else "something else"
        raise SolarflowError(f"{path} is not a solarflow store of Stokes profiles: it holds {holds}.")
    # Inherited encodings would bind a later write to this store's chunks and Zarr version.
    return _with_loaded_coords(dataset).drop_encoding()


def create_store(dataset: xr.Dataset, path: Path) -> dict[str, Any]:
    """Write all but the data variables' values, and return their arrays: one chunk for each Dask block."""
    encoding: dict[Any, dict[str, Any]] = {
        name: {"chunks": variable.data.chunksize, "compressors": [_CODEC], "fill_value": fill_value(name)}
        for name, variable in dataset.data_vars.items()
    }
    # Stand-ins of one block each, as xarray would build a graph of all the writes.
    template = _with_loaded_coords(dataset).assign(
        {name: xr.zeros_like(variable.variable).chunk(-1) for name, variable in dataset.data_vars.items()}
    )
    with warnings.catch_warnings():
        # Without consolidated metadata it is xarray.open_zarr that warns, at every reading.
        warnings.filterwarnings("ignore", "Consolidated metadata", ZarrUserWarning)
        template.drop_encoding().to_zarr(
            path, mode="w-", encoding=encoding, compute=False, zarr_format=3, safe_chunks=False
        )
    group = zarr.open_group(path, mode="r+")
    return {str(name): group[str(name)] for name in dataset.data_vars}


def check_output(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output that would destroy anything but, with `overwrite`, an earlier store of ours."""
    if re.match(r"\w{2,}:/", str(path)):
        raise SolarflowError(f"The output must be a path on a file system, not {path}.")
    target = path.resolve()
    for source in inputs:
        if source.is_relative_to(target) or target.is_relative_to(source):
            raise OutputExistsError(f"The output {path} overlaps the input {source}. Choose another place.")
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if not overwrite:
        raise OutputExistsError(f"{path} already exists. Choose another name, or pass --overwrite.")
    if not _is_ours(target):
        raise OutputExistsError(f"{path} is not a solarflow store, so --overwrite will not delete it.")
    strays = [p.name for p in target.iterdir() if p.name != "zarr.json" and p.name[0] != "." and not is_store(p)]
    if strays:
        raise OutputExistsError(f"{path} also holds {strays[0]}, which solarflow did not write. Move it first.")


@contextmanager
def replacing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden sibling to write to, which takes the place of `path` only once it is complete."""
    check_output(path, overwrite)
    target = path.resolve()
    scratch = target.with_name(f".{target.name}.partial-{uuid.uuid4().hex[:8]}")
    scratch.mkdir(parents=True)
    try:
        yield scratch / "new"
        check_output(path, overwrite)
        if target.exists():
            target.rename(scratch / "old")
        (scratch / "new").rename(target)
    finally:
        if (scratch / "old").exists() and not target.exists():
            (scratch / "old").rename(target)
        shutil.rmtree(scratch, ignore_errors=True)


def _with_loaded_coords(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.assign_coords(dataset.coords.to_dataset().compute().coords)


def _is_ours(path: Path) -> bool:
    try:
        return "solarflow_kind" in json.loads((path / "zarr.json").read_bytes())["attributes"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
