"""Spectrographs' rasters, whose files hold one slit position each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.io.lazy_arrays import Patch
from solarflow.reading.scan import evenly

MAX_COLUMNS = 2_000_000
_SAMPLED_SLITS = 24


@dataclass(frozen=True)
class Slits:
    """A `Reader` of columns. Those that are missing are NaN."""

    columns: Mapping[tuple[int, int], Any]  # by (frame, x), in order of time
    read_column: Callable[[Any, slice], np.ndarray]  # gives (row, stokes, sample)
    shape: tuple[int, int, int]
    spectral: tuple[int, int]

    def __post_init__(self) -> None:
        if self.shape[0] * self.shape[2] > MAX_COLUMNS:
            raise SolarflowError(
                f"{self.shape[0]} rasters of {self.shape[2]} positions exceed the limit of {MAX_COLUMNS} columns."
            )

    def __call__(self, frame: int, patches: list[Patch]) -> list[np.ndarray]:
        blocks = []
        for rows, columns in patches:
            block = np.empty((rows.stop - rows.start, columns.stop - columns.start, *self.spectral), np.float32)
            for place, x in enumerate(range(columns.start, columns.stop)):
                column = self.columns.get((frame, x))
                block[:, place] = np.nan if column is None else self.read_column(column, rows)
            blocks.append(block)
        return blocks

    def access(self, whole_slits: bool) -> dict[str, Any]:
        """The fields of a `Scan` that read these slits. Take `whole_slits` where a part costs nearly as much."""
        rows = self.shape[1]
        places = list(self.columns)
        sampled = (places[index] for index in evenly(len(places), _SAMPLED_SLITS))
        return {
            "read": self,
            "shape": self.shape,
            "grain": {"y": rows} if whole_slits else {},
            "sampled": [(frame, (slice(0, rows), slice(x, x + 1))) for frame, x in sampled],
        }


def split_rasters(slits: list[Any]) -> list[list[Any]]:
    """Split slits, which have a path, time and position, wherever the slit goes back."""
    slits = sorted(slits, key=lambda slit: (slit.time, slit.position))
    rasters = [[slits[0]]]
    repeats = len({slit.position for slit in slits}) < len(slits)
    for previous, slit in pairwise(slits):
        if (previous.time, previous.position) == (slit.time, slit.position):
            raise SolarflowError(f"{previous.path} and {slit.path} are the same exposure. Leave one out.")
        if repeats and slit.position <= previous.position:
            rasters.append([])
        rasters[-1].append(slit)
    return rasters


def place_columns(rasters: list[list[Any]]) -> tuple[dict[tuple[int, int], Any], np.ndarray]:
    """Each slit by (frame, x), and the positions from the first that is present to the last."""
    positions = [slit.position for raster in rasters for slit in raster]
    x = np.arange(min(positions), max(positions) + 1)
    return {(t, slit.position - int(x[0])): slit for t, raster in enumerate(rasters) for slit in raster}, x


def require_one_scan(first: Any, slit: Any, differences: Mapping[str, Any]) -> None:
    """Refuse two slits that differ in any of these ways."""
    if any(differences.values()):
        raise SolarflowError(
            f"{first.path} and {slit.path} belong to different scans: they differ in "
            f"{', '.join(key for key, differs in differences.items() if differs)}. Open one scan at a time."
        )


def middle_time(raster: list[Any]) -> np.datetime64:
    """Halfway between a raster's first and last exposures."""
    return np.datetime64(raster[0].time + (raster[-1].time - raster[0].time) / 2)
