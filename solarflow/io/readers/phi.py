"""Solar Orbiter PHI Level-2 ``stokes`` cubes: one file for each time."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.io.fits_files import Image, Keywords, open_fits, read_image
from solarflow.io.observation import Reference
from solarflow.io.pointing import Frame
from solarflow.io.readers.cubes import Cubes
from solarflow.io.scan import Scan, common_grid
from solarflow.io.setup import Setup
from solarflow.io.sources import AnyPath
from solarflow.io.wcs import read_frame
from solarflow.physics.named import NAMED
from solarflow.variables import SPEED_OF_LIGHT

_SAMPLES = 6
_AXES, _FIRST_RELEASE = ("wavelength", "stokes", "y", "x"), ("y", "x", "stokes", "wavelength")
#: Some versions of the pipeline shift the axis until the middle line sample lies here, in Å.
_RECENTERED = 6173.3354
#: The tuning keeps nearer than this to the line, in km/s, whatever the orbit.
_TRACKING = 6.0


class _Exposure(NamedTuple):
    image: Image
    axes: tuple[str, ...]
    wavelength: np.ndarray  # in the Sun's frame
    recentered: bool
    frame: Frame


def recognises(keywords: Keywords) -> bool:
    """Whether the header is one of this instrument's."""
    return keywords.text("INSTRUME").upper().startswith("PHI") or "/PHI" in keywords.text("TELESCOP").upper()


def read(paths: Sequence[AnyPath], setup: Setup) -> Scan:
    """One cube, or a series. The maps that the archive delivers beside them are passed over."""
    exposures = []
    for path in paths:
        image, keywords = read_image(path)
        if not recognises(keywords):
            raise SolarflowError(f"{path} is not a PHI file, as the others are. Open one instrument at a time.")
        if len(image.shape) > 2:
            exposures.append(_exposure(image, keywords, setup))
    if not exposures:
        raise SolarflowError(f"{paths[0]} is a map. PHI's profiles are in the files with 'stokes' in their names.")
    if all(exposure.frame.time is not None for exposure in exposures):
        exposures.sort(key=lambda exposure: np.datetime64(exposure.frame.time))
    first, paths = exposures[0], [exposure.image.path for exposure in exposures]
    for previous, exposure in pairwise(exposures):
        if (exposure.image.shape, exposure.axes) != (first.image.shape, first.axes):
            raise SolarflowError(f"{paths[0]} and {exposure.image.path} differ in shape. Open one scan at a time.")
        if exposure.frame.time is not None and exposure.frame.time == previous.frame.time:
            raise SolarflowError(f"{previous.image.path} and {exposure.image.path} have the same time. Leave one out.")

    name = "phi" if _continuum_is_red(first.wavelength) else "phi-blue"
    instrument, samples = setup.on_grid(first.wavelength, paths[0], False, name=name, **NAMED[name]())
    sizes = dict(zip(first.axes, first.image.shape, strict=True))
    recentered = any(exposure.recentered for exposure in exposures)
    return Scan(
        read=Cubes([e.image for e in exposures], paths, first.axes, np.flatnonzero(instrument.observed), samples),
        shape=(len(exposures), sizes["y"], sizes["x"]),
        instrument=instrument,
        frames=[exposure.frame for exposure in exposures],
        paths=paths,
        attrs={"source": f"Solar Orbiter PHI Level 2, {len(paths)} from {paths[0].name}", "telescope": "Solar Orbiter"},
        reference=Reference(False, "the filter's tuning" if recentered else "laboratory, less the observer's motion"),
        assumed={"psf": "a Gaussian filter of 106 mÅ"},
        velocity_offset=common_grid(np.array([exposure.wavelength for exposure in exposures]), paths),
    )


def _exposure(image: Image, keywords: Keywords, setup: Setup) -> _Exposure:
    def fits(axes: tuple[str, ...]) -> bool:
        sizes = dict(zip(axes, image.shape, strict=False))
        return len(image.shape) == len(axes) == 4 and (sizes["stokes"], sizes["wavelength"]) == (4, _SAMPLES)

    orders = list(filter(fits, [setup.axes] if setup.axes else [_AXES, _FIRST_RELEASE]))
    if len(orders) != 1:
        raise SolarflowError(
            f"{image.path} has shape {image.shape}, which is not clearly (6, 4, y, x) or (y, x, 4, 6). "
            "Give the axes in a description (--instrument)."
        )
    wavelength = _wavelengths(keywords)
    middle = np.sort(wavelength)[2 if _continuum_is_red(wavelength) else 3]
    receding, tuned = keywords.number("OBS_VR", 0.0) / 1000, (middle / _RECENTERED - 1) * SPEED_OF_LIGHT
    recentered = receding != 0 and (abs(tuned) < 0.002 or abs(tuned - receding) > _TRACKING > abs(tuned))
    frame = read_frame(keywords, (3, 4) if keywords.text("CTYPE3").startswith("HPL") else (1, 2), near_earth=False)
    across = {
        f"observer_velocity_{to}": keywords.number(f"OBS_V{to[0].upper()}", 0.0) / 1000 for to in ("west", "north")
    }
    at_rest = wavelength if recentered else wavelength / (1 + receding / SPEED_OF_LIGHT)
    return _Exposure(image, orders[0], at_rest, recentered, frame._replace(extras=across))


def _continuum_is_red(wavelength: np.ndarray) -> bool:
    gaps = np.diff(np.sort(wavelength))
    return bool(gaps[-1] > gaps[0])


def _wavelengths(keywords: Keywords) -> np.ndarray:
    """In Å at the spacecraft, from the header or else from the voltages of the filter."""
    if keywords.text("WAVELN01"):
        return np.array([keywords.number(f"WAVELN{index + 1:02d}") for index in range(_SAMPLES)])
    with open_fits(keywords.path) as hdus:
        tables = [
            hdu.data for hdu in hdus if not hdu.is_image and "PHI_FG_VOLTAGE" in map(str.upper, hdu.columns.names)
        ]
        if not tables:
            raise SolarflowError(
                f"{keywords.path} has no wavelengths: neither WAVELN01, nor a table of PHI_FG_voltage."
            )
        voltage = np.array(tables[0]["PHI_FG_voltage"], float)
        per_volt, reference = float(tables[0][0][4]) / 1e9, float(tables[0][0][5]) / 1e3
    if len(np.unique(voltage)) < _SAMPLES:
        raise SolarflowError(f"{keywords.path} lists fewer than {_SAMPLES} voltages of the filter.")
    # Each tuning has many rows, whose voltages scatter a little.
    order = np.argsort(voltage)
    tunings = np.split(order, np.sort(np.argsort(np.diff(voltage[order]))[1 - _SAMPLES :]) + 1)
    return reference + per_volt * np.array([np.median(voltage[rows]) for rows in sorted(tunings, key=np.median)])
