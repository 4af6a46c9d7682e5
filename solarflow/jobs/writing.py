"""Computing a lazy Dataset into a Zarr store. Each task writes its own chunks and returns a count."""

import math
import shutil
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import dask
import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, Future, as_completed

from solarflow.errors import SolarflowError
from solarflow.io.layout import SPECTRAL_DIMS, tile_shape
from solarflow.io.stores import create_store, replacing
from solarflow.variables import Status

#: Present in the store being written for as long as its job is alive.
_MARKER = "zarr.json"


@dataclass(frozen=True)
class Summary:
    """What a finished job did."""

    pixels: int
    seconds: float
    flags: dict[str, int]  # pixels with each status flag, and "good" ones with none


def retile(obs: xr.Dataset) -> xr.Dataset:
    """Give profiles regular chunks of a size fit for tasks and for storage, unless they have them."""
    profiles = obs["profiles"]
    dims = [dim for dim in profiles.dims if dim not in SPECTRAL_DIMS]
    ideal = tile_shape(tuple(profiles.sizes[dim] for dim in dims), profiles.sizes["wavelength"])
    current = [profiles.chunksizes[dim][0] for dim in dims] if profiles.chunks else ideal
    tile = current if 0.25 <= math.prod(current) / math.prod(ideal) <= 4 else ideal
    return obs.chunk({**dict(zip(dims, tile, strict=True)), **dict.fromkeys(SPECTRAL_DIMS, -1)})


def count_tiles(dataset: xr.Dataset) -> int:
    """The number of tasks that `write_store` runs."""
    return int(next(iter(dataset.data_vars.values())).data.npartitions)


def write_store(
    dataset: xr.Dataset,
    path: Path,
    client: Client,
    overwrite: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Summary:
    """Compute a Dataset whose variables share regular chunks. `path` appears only when it is whole."""
    started = time.perf_counter()
    first = next(iter(dataset.data_vars.values()))
    spatial = sum(dim not in SPECTRAL_DIMS for dim in first.dims)
    total, counts = math.prod(first.shape[:spatial]), Counter[str]()
    with replacing(path, overwrite) as scratch:
        arrays = create_store(dataset, scratch)
        destination = dask.delayed(_Destination(arrays, scratch, spatial), traverse=False)
        tiles = da.map_blocks(
            _write_tile,
            destination,
            *(dataset[name].data for name in arrays),
            chunks=tuple((1,) * len(axis) for axis in first.data.chunks),
            meta=np.empty((0,) * first.ndim, object),
        )
        futures = client.compute(tiles.to_delayed().ravel().tolist(), optimize_graph=False)
        try:
            on_progress(0, total)
            for future, tile in as_completed(futures, with_results=True, raise_errors=False):
                if future.status != "finished":
                    _fail(future)
                counts.update(tile.item())
                on_progress(counts["pixels"], total)
        except BaseException:
            (scratch / _MARKER).unlink(missing_ok=True)
            client.cancel(futures)
            raise
    return Summary(counts.pop("pixels"), time.perf_counter() - started, dict(counts))


def _fail(future: Future) -> NoReturn:
    if future.status != "error":
        raise SolarflowError("The job was cancelled, or the scheduler went away. Nothing was written.")
    error = future.exception()
    if isinstance(error, SolarflowError):
        raise error
    raise SolarflowError(f"A tile failed, so nothing was written. {type(error).__name__}: {error}") from error


@dataclass(frozen=True, eq=False)
class _Destination:
    arrays: dict[str, Any]
    path: Path
    spatial: int


def _write_tile(store: _Destination, *blocks: np.ndarray, block_info: Any = None) -> np.ndarray:
    # A worker on another file system would otherwise create the folders there, and the tile would be lost.
    if not (store.path / _MARKER).is_file():
        raise SolarflowError(f"A worker cannot see {store.path.parents[1]}. All workers must share that folder.")
    region = tuple(slice(*ends) for ends in block_info[1]["array-location"])
    tile = dict(zip(store.arrays, blocks, strict=True))
    try:
        for name, block in tile.items():
            store.arrays[name][region] = block
    finally:
        if not (store.path / _MARKER).is_file():  # the job was abandoned meanwhile, and writing has remade its folder
            shutil.rmtree(store.path, ignore_errors=True)
            with suppress(OSError):
                store.path.parent.rmdir()
    counts = {"pixels": math.prod(blocks[0].shape[: store.spatial])}
    if "status" in tile:
        counts["good"] = int(np.count_nonzero(tile["status"] == 0))
        for name, flag in Status.__members__.items():
            counts[name.lower()] = int(np.count_nonzero(tile["status"] & flag.value))
    return np.full((1,) * blocks[0].ndim, counts)
