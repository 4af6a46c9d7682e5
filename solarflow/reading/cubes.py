"""Reading whole profiles out of arrays whose axes come in any order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from solarflow.io.fits_files import Image
from solarflow.io.lazy_arrays import Patch
from solarflow.io.sources import AnyPath, reading

_CACHED_VALUES = 2**17
_ORDER = ("y", "x", "stokes", "wavelength")


@dataclass(frozen=True)
class Cubes:
    """A `Reader` of one array for each frame, or of one with an axis of time."""

    arrays: Sequence[Any]
    paths: Sequence[AnyPath]
    axes: Sequence[str]  # an axis of any other name has length 1
    stokes: np.ndarray  # the places of the instrument's Stokes parameters
    samples: np.ndarray  # and of its wavelengths

    def __call__(self, frame: int, patches: list[Patch]) -> list[np.ndarray]:
        number = 0 if "time" in self.axes else frame
        array, span = self.arrays[number], slice(int(self.samples.min()), int(self.samples.max()) + 1)
        whole = {"time": frame, "stokes": slice(None), "wavelength": span}
        keys = [tuple({**whole, "y": y, "x": x}.get(axis, 0) for axis in self.axes) for y, x in patches]
        with reading(self.paths[number], "the cube that was opened", RuntimeError):
            pieces = array.pieces(keys, None) if isinstance(array, Image) else [np.asarray(array[key]) for key in keys]
        return list(map(self._ordered, pieces))

    def _ordered(self, piece: np.ndarray) -> np.ndarray:
        axes = [axis for axis in self.axes if axis in _ORDER]
        for axis, picks in (("stokes", self.stokes), ("wavelength", self.samples - self.samples.min())):
            if not np.array_equal(picks, np.arange(piece.shape[axes.index(axis)])):
                piece = piece.take(picks, axes.index(axis))
        absent = [axis for axis in _ORDER if axis not in axes]
        piece = piece.reshape(piece.shape + (1,) * len(absent)).transpose(list(map([*axes, *absent].index, _ORDER)))
        out, step = np.empty(piece.shape, np.float32), max(_CACHED_VALUES // piece[0].size, 1)
        for first in range(0, len(out), step):
            # Gathered before they are turned: planes that lie a power of two apart evict each other from the cache.
            out[first : first + step] = piece[first : first + step].astype(np.float32, order="K")
        return out
