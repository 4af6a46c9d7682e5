"""`open_stokes`: one loader for everything that solarflow reads."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

import xarray as xr

from solarflow.errors import MissingInputError, SolarflowError
from solarflow.io.hinode import open_hinode
from solarflow.io.stores import is_store, open_observation

MAX_FILES = 200_000
_FITS_SUFFIXES = (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz", ".fts.gz")

Source = str | os.PathLike[str]


def open_stokes(source: Source | Iterable[Source]) -> xr.Dataset:
    """Open an observation lazily.

    Parameters
    ----------
    source
        Hinode SOT/SP Level-1 data as a file, a folder, a glob pattern or a list of those; or a
        store written by ``solarflow convert``.

    Returns
    -------
    xarray.Dataset
        ``profiles([time,] y, x, stokes, wavelength)`` in units of the quiet-Sun continuum. The
        coordinates ``noise``, ``quiet_profile`` and ``line_center`` are measured on a fixed
        sample of the whole scan, so a cut-out inverts as it does in the full map.
    """
    paths = find_inputs(source)
    if not any(map(is_store, paths)):
        return open_hinode(paths)
    if len(paths) > 1:
        raise SolarflowError(f"A Zarr store opens alone; got {len(paths)} inputs, starting with {paths[0]}.")
    return open_observation(paths[0])


def find_inputs(source: Source | Iterable[Source]) -> list[Path]:
    """The files and stores that `source` stands for, as absolute paths, each once."""
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    paths = list(dict.fromkeys(path.resolve() for one in sources for path in _expand(one)))
    if not paths:
        raise MissingInputError("The list of input files is empty.")
    if len(paths) > MAX_FILES:
        raise SolarflowError(f"There are {len(paths)} input files; the limit is {MAX_FILES}.")
    return paths


def _expand(source: Source) -> list[Path]:
    path = Path(source).expanduser()
    if path.is_file() or is_store(path):
        return [path]
    if path.is_dir():
        found, problem = list(path.iterdir()), f"The folder {source} holds no FITS files."
    elif any(character in str(path) for character in "*?["):
        found = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        problem = f"No FITS file matches {source}."
    else:
        raise MissingInputError(f"{source} does not exist.")
    # Archives keep logs beside the data, and macOS adds hidden "._" twins when it copies them.
    files = [p for p in found if p.name.lower().endswith(_FITS_SUFFIXES) and not p.name.startswith(".")]
    if not files:
        raise MissingInputError(problem)
    return sorted(files)
