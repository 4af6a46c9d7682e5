"""One Hinode SOT/SP Level-1 file: the spectra of one slit position."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from solarflow.errors import SolarflowError
from solarflow.physics.named import HINODE_DISPERSION

#: Where the pipeline puts the slit-averaged centre of 6301.5, in Å.
REGISTERED_CENTER = 6301.5091
#: What `SPBSHFT` says that each of I, Q, U, V must be multiplied by.
_BIT_SHIFTS = {0: (1, 1, 1, 1), 1: (2, 1, 1, 1), 2: (2, 1, 1, 2), 3: (2, 2, 2, 2)}
#: Stored counts within this of zero can be noise in a dark spectrum.
_DARK = 2000
_MAX_INDEX, _MAX_ROWS, _MAX_SAMPLES = 8191, 4096, 1024
# Python's warning filters are global, and threads that change them at once leave them changed.
_WARNINGS_LOCK = threading.Lock()


class Slit(NamedTuple):
    """What a file's header says."""

    path: Path
    position: int
    time: np.datetime64
    rows: int
    samples: int
    first_wavelength: float
    dispersion: float
    bit_shift: int
    pointing: tuple[float, float, float]  # x and y in arcsec, roll in degrees
    geometry: dict[str, float]  # the same throughout a scan


def read_header(path: Path) -> Slit:
    """Check that the file is whole and of the right kind, without reading its spectra."""
    with _primary(path) as hdu:
        header, shape = hdu.header, hdu.shape
        if str(header.get("INSTRUME", "")).strip().upper() != "SOT/SP":
            raise SolarflowError(f"{path} is not a Hinode SOT/SP file: its INSTRUME is {header.get('INSTRUME')!r}.")
        # Only the shape tells the levels apart: Level-1 headers keep the DATA_LEV and CTYPE3 of Level 0.
        if len(shape) == 4:
            raise SolarflowError(
                f"{path} holds Level-0 data (shape {shape}, with a CCD-side axis), which are uncalibrated. "
                "Download Level 1, or run sp_prep."
            )
        if len(shape) != 3 or shape[0] != 4 or not 0 < shape[1] <= _MAX_ROWS or not 0 < shape[2] <= _MAX_SAMPLES:
            raise SolarflowError(f"{path} is not Level-1 Stokes data: its shape is {shape}, not (4, rows, 112).")
        hdu.section[-1, -1]
        return _describe(path, header, shape)


def read_counts(slit: Slit) -> np.ndarray:
    """(row, stokes, sample) in data numbers."""
    with _primary(slit.path) as hdu:
        counts = np.asarray(hdu.data, np.float32).transpose(1, 0, 2)
    if counts.shape != (slit.rows, 4, slit.samples):
        raise SolarflowError(f"{slit.path} has changed since it was opened.")
    # I is unsigned but stored as signed 16 bits. A wrapped spectrum is bright, whereas off the limb
    # a negative value is noise.
    intensity = counts[:, 0]
    lit = abs(intensity).mean(axis=1, keepdims=True) > _DARK
    intensity[intensity < np.where(lit, 0, -_DARK)] += 65536
    counts *= np.array(_BIT_SHIFTS[slit.bit_shift], np.float32)[:, None]
    return counts


@contextmanager
def _primary(path: Path) -> Iterator[Any]:
    try:
        # Real files end in a non-standard extension, and truncation is raised as an error here.
        with (
            _WARNINGS_LOCK,
            warnings.catch_warnings(action="ignore", category=AstropyWarning),
            path.open("rb") as file,
            fits.open(file, memmap=False) as hdus,
        ):
            yield hdus[0]
    except SolarflowError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise SolarflowError(f"{path} cannot be read: {error.strerror}.") from error
    except (OSError, ValueError, TypeError, EOFError, IndexError, AttributeError, fits.VerifyError) as error:
        raise SolarflowError(f"{path} is truncated, damaged or not a FITS file ({error}).") from error


def _describe(path: Path, header: Any, shape: tuple[int, ...]) -> Slit:
    def value(key: str) -> Any:
        if header.get(key) is None:
            raise SolarflowError(f"{path} lacks the Level-1 header keyword {key}.")
        return header[key]

    center, dispersion = float(value("CRVAL1")), float(value("CDELT1"))
    if dispersion < 0:
        # Before sp_prep 1.05 both keywords were stale, although the data already rose in wavelength.
        dispersion = HINODE_DISPERSION
        center = REGISTERED_CENTER + dispersion * (138 - (value("SPCCDIY0") + value("SPCCDIY1")) / 2)
    if value("SPBSHFT") not in _BIT_SHIFTS:
        raise SolarflowError(f"{path} has SPBSHFT = {value('SPBSHFT')!r}; the known values are 0 to 3.")
    if not 0 <= int(value("SLITINDX")) <= _MAX_INDEX:
        raise SolarflowError(f"{path} has SLITINDX = {value('SLITINDX')}; the limit is 0 to {_MAX_INDEX}.")
    keys = ("XSCALE", "YSCALE", "NSLITPOS", "SPCCDIX0", "SCN_STEP", "SPMAPCTR", "SPNINT")
    return Slit(
        path=path,
        position=int(value("SLITINDX")),
        time=np.datetime64(str(value("DATE_OBS")).strip().removesuffix("Z"), "ns"),
        rows=shape[1],
        samples=shape[2],
        first_wavelength=center + (1 - float(value("CRPIX1"))) * dispersion,
        dispersion=dispersion,
        bit_shift=int(value("SPBSHFT")),
        pointing=(
            float(header.get("XCEN", np.nan)),
            float(header.get("YCEN", np.nan)),
            float(header.get("CROTA2", np.nan)),
        ),
        geometry={key: float(header[key]) for key in keys if key in header},
    )
