"""Zarr stores: opening them, and telling when they have changed or are in use."""

import hashlib
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr
from dask.base import tokenize
from upath import UPath
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from solarflow.errors import OutputExistsError, SolarflowError
from solarflow.storage.integrity import CheckedStore, DamagedStoreError, Inventory
from solarflow.storage.locations import JOB_FOLDER, PLAN, Location, locate, stamps
from solarflow.storage.zarr_format import METADATA, UNFINISHED, Chunk, Root, is_litter
from solarflow.variables import FRAME_ATTRIBUTES, check_version

#: A series of more chunks is not listed when it is opened. A missing one is then found when it is read.
_MOST_LISTED = 200_000


def zarr_store(path: Location) -> Store:
    """For reading. Given a text, Zarr would take some paths and URL schemes for syntax of its own."""
    if isinstance(path, Path):
        return LocalStore(path, read_only=True)
    return FsspecStore.from_url(str(path), dict(path.storage_options), read_only=True)


def open_store(path: Location) -> xr.Dataset:
    """Open a finished store lazily, with its coordinates in memory. Each chunk is checked when it is read."""
    _require_finished(path)
    try:
        inventory = Inventory.of(path)
        for name in inventory.lost:
            raise inventory.error(f"{name}/{METADATA}", "is missing or unreadable")
        store: Any = CheckedStore(zarr_store(path), inventory)
        dataset = xr.open_dataset(store, engine="zarr", consolidated=False, cache=False)
        check_version(dataset.attrs, str(path))
        coords = dataset.coords.to_dataset().compute().coords
    except SolarflowError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise DamagedStoreError(f"{path} is damaged, or is not a solarflow store ({error}).") from error
    # Named after the files, so that neither a scheduler nor a resumed job takes new values for old ones.
    if FRAME_ATTRIBUTES in coords and sum(map(inventory.count, inventory.arrays)) > _MOST_LISTED:
        state = version(path / METADATA) + version(path / JOB_FOLDER / "frames")
    else:
        state = _listed_version(inventory)
    token = tokenize(str(path), state)
    lazy = {
        name: variable.variable.chunk(variable.encoding["preferred_chunks"], name=f"stored-{name}-{token}")
        for name, variable in dataset.data_vars.items()
    }
    # Inherited encodings would bind a later write to this store's chunks and Zarr version.
    return dataset.assign(lazy).assign_coords(coords).drop_encoding()


def _require_finished(path: Location) -> None:
    root = Root.read(path)
    if not root and (path / JOB_FOLDER / PLAN).exists():
        raise DamagedStoreError(f"{path} is damaged: {METADATA} is missing or unreadable. Write it with --overwrite.")
    if UNFINISHED in root.attributes if root else (path / JOB_FOLDER).exists():
        raise SolarflowError(
            f"{path} is unfinished. See 'solarflow status'; the command that began it will complete it."
        )


def _listed_version(inventory: Inventory) -> str:
    """The store's `version`, from a listing that shows every chunk to be there."""
    chunks = Counter[str]()

    def count(file: str) -> None:
        if chunk := Chunk.of(file.lstrip("/")):
            chunks[chunk.array] += 1

    found = version(inventory.store, count)
    for name in inventory.arrays:
        for chunk in inventory.chunks(name) if chunks[name] < inventory.count(name) else ():
            if not (inventory.store / chunk.key).exists():
                raise inventory.error(chunk.key, "is missing")
    return found


def version(path: Location, on_file: Callable[[str], None] = lambda name: None) -> str:
    """A digest that changes when a file or a store does."""
    found = hashlib.sha256()
    for stamp in content_stamps(path):
        found.update(repr(stamp).encode())
        on_file(stamp[0])
    return found.hexdigest()


def content_stamps(path: Location) -> Iterator[tuple[str, int, str]]:
    """The `stamps` of a file or a store, without a job's own records and what a file manager leaves there."""
    for stamp in stamps(path):
        if not stamp[0].startswith(f"/{JOB_FOLDER}/") and not is_litter(stamp[0].rpartition("/")[2]):
            yield stamp


def check_apart(output: Location, inputs: Iterable[Location]) -> None:
    """Refuse an output that holds an input, or lies within one."""
    for source in inputs:
        shorter, longer = sorted((f"{str(path).rstrip('/')}/" for path in (output, source)), key=len)
        if longer.startswith(shorter):
            raise OutputExistsError(f"The output {output} overlaps the input {source}. Choose another place.")


def paths_within(dataset: xr.Dataset, folder: Location) -> list[Location]:
    """The files and stores in `folder` that a lazy Dataset will read, as far as its graph tells."""
    return [path for path in paths_in(dataset) if f"{path}/".startswith(f"{folder}/")]


def paths_in(holder: Any) -> list[Location]:
    """The places that an object refers to, however deep within it."""
    return list(dict.fromkeys(map(_place_of, parts_of(holder, FsspecStore | Path | UPath))))


def _place_of(part: FsspecStore | Location) -> Location:
    if not isinstance(part, FsspecStore):
        return locate(part) if isinstance(part, Path) else part
    # With the store's own credentials, but for blocking calls.
    options = {name: value for name, value in part.fs.storage_options.items() if name != "asynchronous"}
    return locate(UPath(part.fs.unstrip_protocol(part.path), **options))


def parts_of(holder: Any, kinds: Any) -> list[Any]:
    """The objects of these kinds within another, such as a Dask graph."""
    found = {}

    class Finder(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if wanted := isinstance(value, kinds):
                found[id(value)] = value
            return 0 if wanted or isinstance(value, np.ndarray) else None  # not worth copying

    Finder(io.BytesIO()).dump(holder)
    return list(found.values())
