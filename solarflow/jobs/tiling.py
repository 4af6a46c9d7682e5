"""A lazy Dataset as tiles, and each tile's share of its graph."""

import math
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr
from dask.core import toposort
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.typing import Key
from distributed import Client, Future
from distributed.protocol.pickle import dumps

from solarflow.dataset.layout import tile_shape
from solarflow.errors import SolarflowError
from solarflow.variables import SPECTRAL_DIMS

#: Tiles whose graph is spelled out at once.
_WINDOW = 128

Index = tuple[int, ...]


def retile(obs: xr.Dataset) -> xr.Dataset:
    """Give profiles regular chunks of a size fit for tasks and for storage, unless they have them."""
    profiles = obs["profiles"]
    dims = [dim for dim in profiles.dims if dim not in SPECTRAL_DIMS]
    ideal = tile_shape(tuple(profiles.sizes[dim] for dim in dims), profiles.sizes["wavelength"])
    current = [profiles.chunksizes[dim][0] for dim in dims] if profiles.chunks else ideal
    tile = current if 0.25 <= math.prod(current) / math.prod(ideal) <= 4 else ideal
    return obs.chunk({**dict(zip(dims, tile, strict=True)), **dict.fromkeys(SPECTRAL_DIMS, -1)})


@dataclass(frozen=True)
class Tiling:
    """A Dataset in which the variables `names` have one block for each tile."""

    dataset: xr.Dataset
    chunks: dict[Hashable, tuple[int, ...]]
    names: tuple[Hashable, ...]

    @classmethod
    def of(cls, dataset: xr.Dataset) -> "Tiling":
        """Tile as the largest variable is chunked. Coordinates that do not cover the map are computed now."""
        if not isinstance(dataset, xr.Dataset) or not dataset.data_vars or 0 in dataset.sizes.values():
            raise SolarflowError("A job writes an xarray Dataset with at least one variable and one pixel.")
        lead = max(dataset.data_vars.values(), key=lambda array: (array.ndim, array.chunks is not None))
        dims = [dim for dim in lead.dims if dim not in SPECTRAL_DIMS]
        samples = math.prod(lead.sizes.get(dim, 1) for dim in SPECTRAL_DIMS)
        sizes = [max(lead.chunksizes[dim]) for dim in dims] if lead.chunks else None
        tile = dict(
            zip(dims, sizes or tile_shape(tuple(lead.sizes[dim] for dim in dims), max(samples // 4, 8)), strict=True)
        )
        tiled = {
            name: variable.chunk({dim: tile.get(dim, -1) for dim in variable.dims})
            for name, variable in dataset.variables.items()
            if set(dims) <= set(variable.dims)
            and variable.dtype.kind in "fiub"
            and (variable.chunks or name in dataset.data_vars)
        }
        rest = dataset.drop_vars({*tiled, *dataset.data_vars}).compute(scheduler="synchronous")
        whole = dataset.assign({**rest.variables, **tiled}).set_coords(list(dataset.coords))
        chunks = {dim: whole[lead.name].chunksizes[dim] for dim in dims}
        # The status goes last, so that a pixel reads "not processed" until all its maps are there.
        return cls(whole, chunks, tuple(sorted(tiled, key=lambda name: name == "status")))

    def loaded(self, client: Client) -> "Tiling":
        """With all that is not tiled in memory."""
        rest = self.dataset.drop_vars(self.names).compute(scheduler=client)
        return replace(self, dataset=self.dataset.assign({name: rest.variables[name] for name in rest.data_vars}))

    @property
    def grid(self) -> Index:
        """Tiles along each dimension."""
        return tuple(map(len, self.chunks.values()))

    @property
    def pixels(self) -> int:
        """In all tiles together."""
        return math.prod(map(sum, self.chunks.values()))

    def pixels_in(self, index: Index) -> int:
        """In one tile."""
        return math.prod(sizes[at] for sizes, at in zip(self.chunks.values(), index, strict=True))

    def label(self, index: Index) -> str:
        """Where a tile lies, as in ``y 0:512, x 64:96``."""
        places = zip(self.chunks.items(), index, strict=True)
        return ", ".join(f"{dim} {at * sizes[0]}:{at * sizes[0] + sizes[at]}" for (dim, sizes), at in places) or "all"

    def blocks(self, index: Index) -> list[Index]:
        """The block of each tiled variable that makes up a tile."""
        place = dict(zip(self.chunks, index, strict=True))
        return [tuple(place.get(dim, 0) for dim in self.dataset.variables[name].dims) for name in self.names]

    def indices(self) -> Iterator[Index]:
        """Of all tiles."""
        return np.ndindex(self.grid)


@dataclass(frozen=True)
class TileGraph:
    """What only this tile needs, to run within one task, and the results that it shares with others."""

    index: Index
    keys: list[Key]
    private: bytes  # pickled, so that the scheduler has nothing to look into
    shared: dict[Key, Future]


def tile_graphs(tiling: Tiling, indices: Iterable[Index], client: Client) -> Iterator[TileGraph]:
    """Cut the graph, a window of tiles at a time.

    What several tiles need, such as the network or a neighbour's margin, becomes an ordinary Dask
    task. It is submitted with the first tile that needs it and released with the last.
    """
    arrays = [tiling.dataset.variables[name].data for name in tiling.names]
    whole = HighLevelGraph.merge(*(array.dask for array in arrays))
    remaining = iter(indices)
    held: dict[Key, Future] = {}
    while window := list(islice(remaining, _WINDOW)):
        outputs: list[list[Key]] = [
            [(array.name, *block) for array, block in zip(arrays, tiling.blocks(index), strict=True)]
            for index in window
        ]
        wanted = [key for keys in outputs for key in keys]
        graph, dependencies = cull(dict(whole.cull(set(wanted))), wanted)
        persisted = {key: task for key, task in graph.items() if isinstance(task, Future)}
        held |= persisted
        parts = _split(graph, dependencies | {key: [] for key in persisted}, outputs, held)
        users = Counter(key for _, shared in parts for key in shared)
        for index, keys, (private, shared) in zip(window, outputs, parts, strict=True):
            if new := [key for key in shared if key not in held]:
                held.update(zip(new, client.get(cull(graph, new)[0], new, sync=False), strict=True))
            yield TileGraph(
                index, keys, dumps({key: graph[key] for key in private}), {key: held[key] for key in shared}
            )
            users.subtract(shared)
            held = {key: future for key, future in held.items() if users[key] or key in shared}


def _split(
    graph: dict[Key, Any], dependencies: dict[Key, list[Key]], outputs: Sequence[list[Key]], held: Container[Key]
) -> list[tuple[set[Key], set[Key]]]:
    """For each tile, the keys that it computes itself, and those that it takes from the cluster.

    A chunk that one tile and the calibration both read stays private: reading it twice costs less than
    keeping it in memory until the tile's turn.
    """
    users: dict[Key, set[int]] = {key: set() for key in graph}
    for tile, keys in enumerate(outputs):
        for key in keys:
            users[key].add(tile)
    parts: list[tuple[set[Key], set[Key]]] = [(set(), set()) for _ in outputs]
    for key in reversed(toposort(graph, dependencies)):
        private = len(users[key]) == 1 and key not in held
        for tile in users[key]:
            parts[tile][0 if private else 1].add(key)
        for dependency in dependencies[key] if private else ():
            users[dependency] |= users[key]
    return parts
