"""Cavity maps: the error of an etalon's tuning in each pixel, as a lazy map of velocity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from solarflow.io.fits_files import Image
from solarflow.io.lazy_arrays import Patch, fingerprint, lazy_array


class CavityPlane(NamedTuple):
    """One (y, x) plane of an image, and the redshift in km/s that its unit gives the lines."""

    image: Image
    place: tuple[int, ...]  # along the image's leading axes
    velocity_per_unit: float
    corner: tuple[int, int] = (0, 0)  # the row and column of the observation's first pixel

    def redshift(self, patch: Patch) -> np.ndarray:
        """In this patch of the observation."""
        moved = (slice(part.start + by, part.stop + by) for part, by in zip(patch, self.corner, strict=True))
        return np.float32(self.velocity_per_unit) * self.image[*self.place, *moved]


def cavity_redshift(
    planes: Sequence[Sequence[CavityPlane]], shape: tuple[int, ...], tile: tuple[int, ...]
) -> xr.DataArray:
    """(time, y, x): the sum of each frame's planes."""
    name = fingerprint(dict.fromkeys(plane.image.path for one in planes for plane in one), repr(planes), tile)
    return xr.DataArray(lazy_array(_Redshifts(planes), shape, tile, f"cavity-{name}"), dims=("time", "y", "x"))


@dataclass(frozen=True)
class _Redshifts:
    planes: Sequence[Sequence[CavityPlane]]

    def __call__(self, frame: int, patches: list[Patch]) -> list[np.ndarray]:
        return [np.sum([plane.redshift(patch) for plane in self.planes[frame]], axis=0) for patch in patches]
