"""How a map is cut into tiles, for every reader, operation and job."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import dask.array as da
import numpy as np

#: Numbers in one tile of profiles: 29 MB, or 16384 Hinode pixels. A task then lasts long enough to
#: hide the cost of scheduling and storing it.
TILE_VALUES = 16384 * 4 * 112


def tile_sizes(
    sizes: Mapping[Hashable, int], values: int, grain: Mapping[Hashable, int] | None = None
) -> dict[Hashable, int]:
    """The size of a tile along each dimension of a map that has this many `values` in each pixel.

    Tiles are near square in ``y`` and ``x``, so that margins cost little, and hold several frames only if those are
    small. Each is a whole number of `grain`: what a file can only give in one piece.

    Examples
    --------
    >>> tile_sizes({"time": 9, "y": 1024, "x": 2000}, 4 * 112)
    {'time': 1, 'y': 128, 'x': 125}
    """
    units = {dim: max(min((grain or {}).get(dim, 1), length), 1) for dim, length in sizes.items()}
    # The dimension that has the least choice goes first.
    image = sorted((dim for dim in sizes if dim in ("y", "x")), key=lambda dim: (-units[dim], sizes[dim]))
    room, tile = max(TILE_VALUES // values, 1), {}
    for dim in [*image, *(dim for dim in reversed(list(sizes)) if dim not in image)]:
        wanted = math.isqrt(room) if dim in image[:-1] else room
        tile[dim] = units[dim] * even_part(math.ceil(sizes[dim] / units[dim]), wanted // units[dim])
        room = max(room // tile[dim], 1)
    return {dim: min(tile[dim], max(length, 1)) for dim, length in sizes.items()}


def even_part(length: int, most: int) -> int:
    """The size, at most `most`, that cuts a length into the fewest and the most even parts."""
    return math.ceil(length / math.ceil(length / max(most, 1))) if length else 1


def map_tiles(
    function: Callable[[np.ndarray], np.ndarray],
    maps: Mapping[str, Any],
    tile: tuple[int, ...],
    margin: int,
    kind: np.dtype,
) -> Any:
    """Apply a function to each tile of (..., y, x) maps, with a margin of its neighbours. Dask in, Dask out.

    It takes records with a field for each map, and returns records of this `kind`.
    """
    arrays = list(maps.values())
    fields = np.dtype([(name, array.dtype) for name, array in maps.items()])
    chunks, empty = da.core.normalize_chunks(tile, arrays[0].shape), (0,) * len(tile)
    # One array, so that a tile's margins cost a few tasks and not a few for each map.
    blocks = (
        array.rechunk(chunks) if isinstance(array, da.Array) else da.from_array(array, chunks, name=False)
        for array in arrays
    )
    packed = da.map_blocks(pack, *blocks, kind=fields, meta=np.empty(empty, fields))
    depth = {axis: margin * (packed.numblocks[axis] > 1) for axis in (len(tile) - 2, len(tile) - 1)}
    records = da.map_overlap(function, packed, depth=depth, boundary="none", meta=np.empty(empty, kind), dtype=kind)
    return records if any(isinstance(array, da.Array) for array in arrays) else records.compute(scheduler="synchronous")


def pack(*arrays: np.ndarray, kind: np.dtype) -> np.ndarray:
    """Records with a field for each array."""
    return np.asarray(np.rec.fromarrays(arrays, kind), kind)
