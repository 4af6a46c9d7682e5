"""Hinode SOT/SP Level-1 scans: slit files assembled into a lazy cube."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from solarflow.errors import SolarflowError
from solarflow.io.hinode_slit import REGISTERED_CENTER, Slit, read_counts, read_header
from solarflow.io.layout import SPECTRAL_DIMS, tile_shape
from solarflow.io.observation import calibrated_observation
from solarflow.io.pointing import Frame, Grid, Observer, frame_metadata
from solarflow.physics.instrument import Instrument
from solarflow.physics.lines import Line
from solarflow.variables import SPEED_OF_LIGHT

MAX_COLUMNS = 2_000_000
_SAMPLED_SLITS = 24
#: On Hinode's wavelengths the quiet Sun's lines lie this much further apart than at rest, in km/s.
_SEPARATION = 0.2


def open_hinode(paths: Sequence[Path]) -> xr.Dataset:
    """Read the headers and a sample of the slits; the rest is read when it is needed."""
    slits = sorted(map(read_header, paths), key=lambda slit: (slit.time, slit.position))
    instrument = _instrument(slits)
    rasters = _rasters(slits)
    x = np.arange(min(slit.position for slit in slits), max(slit.position for slit in slits) + 1)
    if len(rasters) * len(x) > MAX_COLUMNS:
        raise SolarflowError(f"{len(rasters)} rasters of {len(x)} positions exceed the limit of {MAX_COLUMNS} columns.")
    columns = {(t, slit.position - x[0]): slit for t, raster in enumerate(rasters) for slit in raster}

    cube = _Cube(columns, (len(rasters), slits[0].rows, len(x), 4, slits[0].samples))
    rows, across, times = tile_shape((slits[0].rows, len(x), len(rasters)), slits[0].samples)
    name = "hinode-" + tokenize([(str(s.path), s.path.stat().st_mtime_ns, s.path.stat().st_size) for s in slits])
    data = da.from_array(
        cube, (times, rows, across, -1, -1), name=name, fancy=False, meta=np.empty((0,) * 5, np.float32)
    )
    counts = xr.DataArray(data, _coordinates(columns, cube.shape, x), ("time", "y", "x", *SPECTRAL_DIMS))
    if len(rasters) == 1:
        counts = counts.isel(time=0, drop=True)
    else:
        counts = counts.assign_coords(time=[raster[0].time for raster in rasters])

    sampled = np.unique(np.linspace(0, len(slits) - 1, _SAMPLED_SLITS).round().astype(int))
    sample = np.concatenate([read_counts(slits[index]) for index in sampled])
    registered = (REGISTERED_CENTER / Line.named("6301").wavelength - 1) * SPEED_OF_LIGHT
    registration = [registered + _SEPARATION * (line == Line.named("6302")) for line in instrument.lines]
    scales = {"pixel_size_x": "XSCALE", "pixel_size_y": "YSCALE"}
    attrs = {
        "source": f"Hinode SOT/SP Level 1, {len(slits)} files from {slits[0].path.name}",
        "positive_q": "solar east-west",
        **{name: slits[0].geometry[key] for name, key in scales.items() if key in slits[0].geometry},
    }
    pointing, sizes = frame_metadata([_frame(raster) for raster in rasters])
    counts = counts.assign_coords({name: value for name, value in pointing.items() if name != "time"})
    attrs = {"telescope": "Hinode", **sizes, **attrs}
    return calibrated_observation(counts, sample, instrument, np.array(registration), attrs)


class _Cube:
    """The (time, y, x, stokes, wavelength) array that Dask slices. Missing columns are NaN."""

    dtype, ndim = np.dtype(np.float32), 5

    def __init__(self, columns: dict[tuple[int, int], Slit], shape: tuple[int, ...]) -> None:
        self.columns, self.shape = columns, shape

    def __getitem__(self, key: tuple[slice | int, ...]) -> np.ndarray:
        key += (slice(None),) * (self.ndim - len(key))
        times, xs = (np.atleast_1d(np.arange(self.shape[axis])[key[axis]]) for axis in (0, 2))
        out = np.empty((len(times), self.shape[1], len(xs), *self.shape[3:]), self.dtype)
        for i, j in np.ndindex(len(times), len(xs)):
            slit = self.columns.get((int(times[i]), int(xs[j])))
            out[i, :, j] = np.nan if slit is None else read_counts(slit)
        time, x = (slice(None) if isinstance(key[axis], slice) else 0 for axis in (0, 2))
        return out[time, key[1], x, key[3], key[4]]


def _instrument(slits: list[Slit]) -> Instrument:
    """The scan's instrument, once it is clear that the files belong together."""
    first = slits[0]
    for slit in slits:
        differences = {
            "number of rows": slit.rows != first.rows,
            "wavelengths": slit.samples != first.samples
            or abs(slit.first_wavelength - first.first_wavelength) > 5e-4
            or abs(slit.dispersion - first.dispersion) > 5e-6,
            **{key: slit.geometry.get(key, value) != value for key, value in first.geometry.items()},
        }
        if any(differences.values()):
            raise SolarflowError(
                f"{first.path} and {slit.path} belong to different scans: they differ in "
                f"{', '.join(key for key, differs in differences.items() if differs)}. Open one scan at a time."
            )
    wavelength = first.first_wavelength + first.dispersion * np.arange(first.samples)
    try:
        instrument = replace(Instrument.named("hinode-sp"), wavelength=wavelength, mask=None)
    except SolarflowError as error:
        raise SolarflowError(f"{first.path}: {error}") from error
    return replace(instrument, lines=instrument.lines_in_view)


def _frame(raster: list[Slit]) -> Frame:
    first, pointing = raster[0], np.array([slit.pointing for slit in raster])
    time, roll = first.time + (raster[-1].time - first.time) / 2, np.radians(np.nan_to_num(first.pointing[2]))
    along = first.geometry.get("YSCALE", np.nan) * np.array([-np.sin(roll), np.cos(roll)])
    across = first.geometry.get("XSCALE", np.nan) * np.array([np.cos(roll), np.sin(roll)])
    grid = Grid.of_slits(np.array([slit.position for slit in raster]), pointing[:, :2], first.rows, along, across)
    return Frame(time, grid, Observer.earth(time))


def _rasters(slits: list[Slit]) -> list[list[Slit]]:
    """Split slits in order of time wherever the slit goes back."""
    rasters = [[slits[0]]]
    repeats = len({slit.position for slit in slits}) < len(slits)
    for previous, slit in pairwise(slits):
        if (previous.time, previous.position) == (slit.time, slit.position):
            raise SolarflowError(f"{previous.path} and {slit.path} are the same exposure. Leave one out.")
        if repeats and slit.position <= previous.position:
            rasters.append([])
        rasters[-1].append(slit)
    return rasters


def _coordinates(columns: dict[tuple[int, int], Slit], shape: tuple[int, ...], x: np.ndarray) -> dict[str, Any]:
    time = np.full((shape[0], shape[2]), np.datetime64("NaT", "ns"))
    pointing = np.full((3, *time.shape), np.nan)
    for place, slit in columns.items():
        time[place], pointing[:, *place] = slit.time, slit.pointing
    per_column = ("time", "x")
    return {
        "y": ("y", np.arange(shape[1]), {"long_name": "row along the slit"}),
        "x": ("x", x, {"long_name": "slit position index"}),
        "slit_time": (per_column, time, {"long_name": "start of the exposure, UTC"}),
        "slit_x": (per_column, pointing[0], {"units": "arcsec", "long_name": "solar X of the slit's middle"}),
        "slit_y": (per_column, pointing[1], {"units": "arcsec", "long_name": "solar Y of the slit's middle"}),
        "slit_roll": (per_column, pointing[2], {"units": "deg", "long_name": "CROTA2 of the header"}),
    }
