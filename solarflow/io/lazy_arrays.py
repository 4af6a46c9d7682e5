"""Lazy arrays whose tiles a reader fetches from its files."""

import math
from collections.abc import Iterable
from typing import Any, Protocol

import dask.array as da
import numpy as np
from dask.base import tokenize
from zarr.abc.store import Store

from solarflow.io.sources import AnyPath, stamp
from solarflow.storage.stores import parts_of, paths_in, version

Patch = tuple[slice, slice]


class Reader(Protocol):
    """Fetches (y, x) patches of one frame, as float32 arrays (y, x, ...). It travels to the workers."""

    def __call__(self, frame: int, patches: list[Patch], /) -> list[np.ndarray]: ...


def fingerprint(paths: Iterable[AnyPath], *settings: Any) -> str:
    """A name that changes with the files, and with how they are read."""
    return str(tokenize([version(path) if path.is_dir() else stamp(path) for path in paths], *settings))


def lazy_array(
    read: Reader, shape: tuple[int, ...], tile: tuple[int, ...], name: str, squeeze: bool = False
) -> da.Array:
    """An array of (time, y, x, ...) in tiles of (time, y, x). Slicing it reads only that slice.

    With `squeeze` a single frame has no axis of time. To take that away later would spell out a task for each tile.
    """
    first = int(squeeze and shape[0] == 1)
    source = _Tiles(read, shape, (0,) * first)
    meta = np.empty((0,) * source.ndim, np.float32)
    return da.from_array(source, (*tile, *shape[3:])[first:], name=name, fancy=False, meta=meta)


def files_read(lazy: Any) -> list[AnyPath]:
    """The files and stores from which a lazy Dataset takes its values."""
    return paths_in(parts_of(lazy, _Tiles | Store))


class _Tiles:
    dtype = np.dtype(np.float32)

    def __init__(self, read: Reader, shape: tuple[int, ...], frame: tuple[int, ...]) -> None:
        self.read, self.whole, self.frame = read, shape, frame
        self.shape, self.ndim = shape[len(frame) :], len(shape) - len(frame)

    def __getitem__(self, key: tuple[slice | int, ...]) -> np.ndarray:
        key = (*self.frame, *key, *(slice(None),) * (self.ndim - len(key)))
        frames, ys, xs = (np.atleast_1d(np.arange(n)[k]) for n, k in zip(self.whole[:3], key, strict=False))
        if not math.prod(map(len, (frames, ys, xs))):
            return np.broadcast_to(np.float32(0), self.whole)[key]
        patch = slice(int(ys.min()), int(ys.max()) + 1), slice(int(xs.min()), int(xs.max()) + 1)
        blocks = [self.read(int(frame), [patch])[0] for frame in frames]
        block = np.stack(blocks) if len(blocks) > 1 else blocks[0][None]
        steps = [slice(None, None, k.step) if isinstance(k, slice) else 0 for k in key[1:3]]
        return block[(slice(None) if isinstance(key[0], slice) else 0, *steps, *key[3:])]
