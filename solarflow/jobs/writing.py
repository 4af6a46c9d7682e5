"""Computing a lazy Dataset into a Zarr store. Each task writes its own chunks and returns a count."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, KilledWorker, as_completed

from solarflow.errors import SolarflowError
from solarflow.io.layout import SPECTRAL_DIMS, tile_shape
from solarflow.io.stores import create_store, replacing
from solarflow.variables import Status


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
        arrays = create_store(dataset.assign_coords(dataset.coords.to_dataset().compute().coords), scratch)
        writer = dask.delayed(_TileWriter(arrays, scratch, spatial), traverse=False)
        tiles = da.map_blocks(
            _write_tile,
            writer,
            *(dataset[name].data for name in arrays),
            chunks=tuple((1,) * len(axis) for axis in first.data.chunks),
            meta=np.empty((0,) * first.ndim, object),
        )
        futures = client.compute(tiles.to_delayed().ravel().tolist(), optimize_graph=False)
        try:
            on_progress(0, total)
            for _, tile in as_completed(futures, with_results=True):
                counts.update(tile.item())
                on_progress(counts["pixels"], total)
        except KilledWorker as error:
            raise SolarflowError(f"Workers kept dying on one tile, perhaps for want of memory: {error}") from error
        finally:
            client.cancel(futures)
    return Summary(counts.pop("pixels"), time.perf_counter() - started, dict(counts))


@dataclass(frozen=True, eq=False)
class _TileWriter:
    arrays: dict[str, Any]
    path: Path
    spatial: int


def _write_tile(writer: _TileWriter, *blocks: np.ndarray, block_info: Any = None) -> np.ndarray:
    # A worker on another file system would otherwise create the folders there, and the tile would be lost.
    if not (writer.path / "zarr.json").is_file():
        raise SolarflowError(f"A worker cannot see {writer.path.parents[1]}. All workers must share that folder.")
    region = tuple(slice(*ends) for ends in block_info[1]["array-location"])
    counts = {"pixels": math.prod(blocks[0].shape[: writer.spatial])}
    for (name, array), block in zip(writer.arrays.items(), blocks, strict=True):
        array[region] = block
        if name == "status":
            counts["good"] = int(np.count_nonzero(block == 0))
            counts |= {
                name.lower(): int(np.count_nonzero(block & bit.value)) for name, bit in Status.__members__.items()
            }
    return np.full((1,) * blocks[0].ndim, counts)
