"""Telling a store's missing and damaged chunks, which Zarr would read as NaN or as other numbers."""

import math
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, product, tee
from typing import Self

import numpy as np
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import WrapperStore

from solarflow.errors import SolarflowError
from solarflow.storage.locations import JOB_FOLDER, PLAN, Location, children, read_json, read_many
from solarflow.storage.zarr_format import ArrayFormat, Chunk, Root, is_litter, read_formats
from solarflow.variables import DISAMBIGUATED, PARAMETERS, map_attributes

#: Jobs of format 1 kept no list of their arrays. These are what they converted, and inverted with eleven parameters.
FORMAT_1_ARRAYS = {"profiles", *map_attributes("1", dict(islice(PARAMETERS.items(), 11)))}


class DamagedStoreError(SolarflowError):
    """A store that has lost what its job wrote."""


@dataclass(frozen=True)
class Inventory:
    """The arrays of a store in which a job wrote every chunk. Elsewhere a missing chunk means the fill value."""

    store: Location
    arrays: Mapping[str, ArrayFormat]
    #: Those whose own metadata are gone.
    lost: Collection[str] = ()
    #: The places along ``time`` of a series that no frame has filled.
    vacant: Collection[int] = ()

    @classmethod
    def of(cls, store: Location) -> Self:
        """Empty for a store that no job wrote."""
        plan, root = read_json(store / JOB_FOLDER / PLAN), Root.read(store)
        if not plan or not root:
            return cls(store, {})
        copies = root.arrays
        names = plan.get("arrays") or sorted({*FORMAT_1_ARRAYS, "profiles_error", *DISAMBIGUATED} & set(copies))
        own = read_formats(store, names)
        # An array that is in neither place was removed on purpose.
        arrays = {name: array for name in names if (array := own.get(name) or copies.get(name))}
        inventory = cls(store, arrays, [name for name in arrays if name not in own])
        if not plan["series"]:
            return inventory
        filled = {path.stem for path in children(store / JOB_FOLDER / "frames")}
        return replace(inventory, vacant={slot for slot in range(len(plan["frames"])) if str(slot) not in filled})

    def chunks(self, name: str, slot: int | None = None) -> Iterator[Chunk]:
        """An array's: all, or along ``time`` those of one frame."""
        return (Chunk(name, place) for place in product(*self._grid(name, slot)))

    def count(self, name: str) -> int:
        """Of an array's chunks."""
        return math.prod(map(len, self._grid(name, None)))

    def _grid(self, name: str, slot: int | None) -> list[Collection[int]]:
        sizes = zip(self.arrays[name].shape, self.arrays[name].chunks, strict=True)
        grid: list[Collection[int]] = [range(-(-length // chunk)) for length, chunk in sizes]
        if self.along_time(name):
            grid[0] = [at for at in grid[0] if at not in self.vacant] if slot is None else [slot]
        return grid

    def along_time(self, name: str) -> bool:
        """Whether that is an array's first dimension."""
        return name in self.arrays and self.arrays[name].dims[:1] == ("time",)

    def damaged(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Those of these that are missing or damaged. All are read."""
        wanted, again = tee(chunk for chunk in chunks if chunk.array in self.arrays)
        found = zip(wanted, read_many(self.store / chunk.key for chunk in again), strict=True)
        return (chunk for chunk, data in found if self.fault(chunk, data))

    def error(self, key: str, fault: str) -> DamagedStoreError:
        """What to raise for a file."""
        return DamagedStoreError(
            f"{self.store} is damaged: {key} {fault}. The command that made the store computes that part again."
        )

    def fault(self, chunk: Chunk | None, data: bytes | np.ndarray | None) -> str | None:
        """What is wrong if a chunk reads so."""
        if chunk is None or chunk.array not in self.arrays:
            return None
        if data is None:
            return None if self.along_time(chunk.array) and chunk.place[0] in self.vacant else "is missing"
        return None if self.arrays[chunk.array].is_sound(data) else "is not as it was written"


class CheckedStore(WrapperStore[Store]):
    """A store that raises for a chunk that is missing or damaged."""

    def __init__(self, store: Store, inventory: Inventory) -> None:
        super().__init__(store)
        self.inventory = inventory

    def _with_store(self, store: Store) -> Self:
        return type(self)(store, self.inventory)

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        found = await super().get(key, prototype, byte_range)
        data = None if found is None else found.as_numpy_array()
        if byte_range is None and (fault := self.inventory.fault(Chunk.of(key), data)):
            raise self.inventory.error(key, fault)
        return found

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """Without a file manager's hidden files, of which Zarr would warn."""
        async for name in super().list_dir(prefix):
            if not is_litter(name):
                yield name
