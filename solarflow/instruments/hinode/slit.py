"""One Hinode SOT/SP Level-1 file: the spectra of one slit position."""

from typing import NamedTuple

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.instruments.hinode.defaults import HINODE_DISPERSION
from solarflow.io.fits_files import Image, Keywords, read_image
from solarflow.io.sources import AnyPath
from solarflow.io.wcs import read_time
from solarflow.reading.polarization_frame import EAST_WEST
from solarflow.reading.spectral_keywords import refuse_unless, uncoupled, undistorted

#: Where the pipeline puts the slit-averaged centre of 6301.5, in Å.
REGISTERED_CENTER = 6301.5091
#: For each `SPBSHFT`, those of I, Q, U, V that were halved.
_HALVED = {0: np.s_[:0], 1: np.s_[:1], 2: np.s_[::3], 3: np.s_[:]}
#: Stored counts within this of zero can be noise in a dark spectrum.
_DARK = 2000
_MAX_INDEX, _MAX_ROWS, _MAX_SAMPLES = 8191, 4096, 1024
#: `sp_prep` writes none of these keywords.
_AS_PREPARED = {"WAVEREF": "AIR", "PC1_1": 1, "CD1_1": None, **uncoupled(1), **undistorted(1), **EAST_WEST}


class Slit(NamedTuple):
    """What a file's header says."""

    path: AnyPath
    image: Image
    position: int
    time: np.datetime64
    rows: int
    samples: int
    first_wavelength: float
    dispersion: float
    bit_shift: int
    pointing: tuple[float, ...]  # x and y in arcsec, roll in degrees
    geometry: dict[str, float]  # the same throughout a scan


def read_header(path: AnyPath) -> Slit:
    """Check that the file is whole and of the right kind, without reading its spectra."""
    image, keywords = read_image(path)
    shape = image.shape
    if keywords.text("INSTRUME").upper() != "SOT/SP":
        raise SolarflowError(f"{path} is not a Hinode SOT/SP file: its INSTRUME is {keywords.text('INSTRUME')!r}.")
    # Only the shape tells the levels apart: Level-1 headers keep the DATA_LEV and CTYPE3 of Level 0.
    if len(shape) == 4:
        raise SolarflowError(
            f"{path} holds Level-0 data (shape {shape}, with a CCD-side axis), which are uncalibrated. "
            "Download Level 1, or run sp_prep."
        )
    if len(shape) != 3 or shape[0] != 4 or shape[1] > _MAX_ROWS or shape[2] > _MAX_SAMPLES:
        raise SolarflowError(f"{path} is not Level-1 Stokes data: its shape is {shape}, not (4, rows, 112).")
    refuse_unless(keywords, _AS_PREPARED)
    return _describe(image, keywords)


def read_counts(slit: Slit, rows: slice) -> np.ndarray:
    """(row, stokes, sample) in data numbers."""
    counts = slit.image.rows(rows)
    # I is unsigned but stored as signed 16 bits. A wrapped spectrum is bright, whereas off the limb
    # a negative value is noise.
    if ((intensity := counts[0]) < 0).any():
        lit = abs(intensity).mean(axis=1, keepdims=True) > _DARK
        intensity[intensity < np.where(lit, 0, -_DARK)] += 65536
    counts[_HALVED[slit.bit_shift]] *= 2
    return counts.transpose(1, 0, 2)


def _describe(image: Image, keywords: Keywords) -> Slit:
    path, number = image.path, keywords.number
    center, dispersion = number("CRVAL1"), number("CDELT1")
    if dispersion < 0:
        # Before sp_prep 1.05 both keywords were stale, although the data already rose in wavelength.
        dispersion = HINODE_DISPERSION
        center = REGISTERED_CENTER + dispersion * (138 - (number("SPCCDIY0") + number("SPCCDIY1")) / 2)
    if (bit_shift := number("SPBSHFT")) not in _HALVED:
        raise SolarflowError(f"{path} has SPBSHFT = {bit_shift:g}; the known values are 0 to 3.")
    if not 0 <= (position := int(number("SLITINDX"))) <= _MAX_INDEX:
        raise SolarflowError(f"{path} has SLITINDX = {position}; the limit is 0 to {_MAX_INDEX}.")
    if (time := read_time(keywords, ("DATE_OBS", "DATE-OBS"))) is None:
        raise SolarflowError(f"{path} lacks the header keyword DATE_OBS.")
    keys = ("XSCALE", "YSCALE", "NSLITPOS", "SPCCDIX0", "SCN_STEP", "SPMAPCTR", "SPNINT")
    return Slit(
        path=path,
        image=image,
        position=position,
        time=time,
        rows=image.shape[1],
        samples=image.shape[2],
        first_wavelength=center + (1 - number("CRPIX1")) * dispersion,
        dispersion=dispersion,
        bit_shift=int(bit_shift),
        pointing=tuple(number(key, np.nan) for key in ("XCEN", "YCEN", "CROTA2")),
        geometry={key: value for key in keys if np.isfinite(value := number(key, np.nan))},
    )
