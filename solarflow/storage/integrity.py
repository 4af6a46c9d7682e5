"""Telling a store's missing and damaged chunks, which Zarr would read as NaN or as other numbers."""

import math
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product, tee
from typing import Any, Self

import numpy as np
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import WrapperStore

from solarflow.errors import SolarflowError
from solarflow.storage.chunks import chunk_key, codec_names, is_sound
from solarflow.storage.locations import (
    JOB_FOLDER,
    METADATA,
    PLAN,
    Location,
    children,
    is_litter,
    parse_json,
    read_json,
    read_many,
)
from solarflow.variables import map_attributes

#: The first jobs kept no list of their arrays. Of those that they cut into tiles, these are known by name.
_TILED = {*map_attributes("1"), "profiles", "profiles_error", "azimuth_disambiguated", "azimuth_confidence"}


class DamagedStoreError(SolarflowError):
    """A store that has lost what its job wrote."""


def consolidated_arrays(root: Mapping[str, Any]) -> dict[str, Any]:
    """The copy of each array's metadata in a store's own, if it has those."""
    return dict((root.get("consolidated_metadata") or {}).get("metadata", {}))


@dataclass(frozen=True)
class Inventory:
    """The arrays of a store in which a job wrote every chunk. Elsewhere a missing chunk means the fill value."""

    store: Location
    arrays: Mapping[str, Any]  # their metadata
    #: Those whose own copy of it is gone.
    lost: Collection[str] = ()
    #: The places along ``time`` of a series that no frame has filled.
    vacant: Collection[int] = field(default_factory=frozenset)

    @classmethod
    def of(cls, store: Location) -> Self:
        """Empty for a store that no job wrote."""
        plan, root = read_json(store / JOB_FOLDER / PLAN), read_json(store / METADATA)
        if not plan or not root:
            return cls(store, {})
        consolidated = consolidated_arrays(root)
        names = plan.get("arrays") or sorted(_TILED & set(consolidated))
        own = dict(zip(names, map(parse_json, read_many(store / name / METADATA for name in names)), strict=True))
        # An array that is in neither place was removed on purpose.
        arrays = {name: metadata for name in names if (metadata := own[name] or consolidated.get(name))}
        inventory = cls(store, arrays, [name for name in arrays if not own[name]])
        if not plan["series"]:
            return inventory
        filled = {path.stem for path in children(store / JOB_FOLDER / "frames")}
        return replace(inventory, vacant={slot for slot in range(len(plan["frames"])) if str(slot) not in filled})

    def keys(self, name: str, slot: int | None = None) -> Iterator[str]:
        """Of an array's chunks: all, or along ``time`` those of one frame."""
        return (chunk_key(name, index) for index in product(*self._grid(name, slot)))

    def count(self, name: str) -> int:
        """Of an array's chunks."""
        return math.prod(map(len, self._grid(name, None)))

    def _grid(self, name: str, slot: int | None) -> list[Collection[int]]:
        array = self.arrays[name]
        sizes = zip(array["shape"], array["chunk_grid"]["configuration"]["chunk_shape"], strict=True)
        grid: list[Collection[int]] = [range(-(-length // chunk)) for length, chunk in sizes]
        if self.along_time(name):
            grid[0] = [at for at in grid[0] if at not in self.vacant] if slot is None else [slot]
        return grid

    def along_time(self, name: str) -> bool:
        """Whether that is an array's first dimension."""
        return bool((self.arrays.get(name, {}).get("dimension_names") or [])[:1] == ["time"])

    def damaged(self, keys: Iterable[str]) -> Iterator[str]:
        """Those of these chunks that are missing or damaged. All are read."""
        wanted, again = tee(key for key in keys if key.split("/")[0] in self.arrays)
        found = zip(wanted, read_many(self.store / key for key in again), strict=True)
        return (key for key, data in found if self._fault(key, data))

    def require(self, key: str, data: bytes | np.ndarray | None) -> None:
        """Raise if a file of the store should not read so."""
        if fault := self._fault(key, data):
            raise self.error(key, fault)

    def error(self, key: str, fault: str) -> DamagedStoreError:
        """What to raise for a file."""
        return DamagedStoreError(
            f"{self.store} is damaged: {key} {fault}. The command that made the store computes that part again."
        )

    def _fault(self, key: str, data: bytes | np.ndarray | None) -> str | None:
        name, *rest = key.split("/")
        if name not in self.arrays or rest[:1] != ["c"]:
            return None
        if data is None:
            return None if self.along_time(name) and int(rest[1]) in self.vacant else "is missing"
        return None if is_sound(data, codec_names(self.arrays[name])) else "is not as it was written"


class CheckedStore(WrapperStore[Store]):
    """A store that raises for a chunk that is missing or damaged."""

    def __init__(self, store: Store, inventory: Inventory) -> None:
        super().__init__(store)
        self.inventory = inventory

    def _with_store(self, store: Store) -> Self:
        return type(self)(store, self.inventory)

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        found = await super().get(key, prototype, byte_range)
        if byte_range is None:
            self.inventory.require(key, None if found is None else found.as_numpy_array())
        return found

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """Without a file manager's hidden files, of which Zarr would warn."""
        async for name in super().list_dir(prefix):
            if not is_litter(name):
                yield name
