"""The settings of the built-in instruments. Sources: docs/instruments.md."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from solarflow.physics.filters import HMI_WAVELENGTH, hmi_filters
from solarflow.physics.lines import TELLURIC_RANGES, Line
from solarflow.variables import PLAIN_MODEL, REFERENCE_WAVELENGTH

HINODE_DISPERSION = 0.021549  # Å per pixel
#: Socas-Navarro (2005) binned each line of the Advanced Stokes Polarimeter's spectra into this many samples.
BINS, _BIN_WIDTH = 10, 0.052


def paper_bins(rest: float) -> np.ndarray:
    """The edges, in Å, of the bins around a line, moved by whole bins until they are clear of telluric lines."""
    width = _BIN_WIDTH * rest / REFERENCE_WAVELENGTH
    for step in (0, -1, 1):
        edges = rest + width * (np.arange(BINS + 1) - BINS / 2 + step)
        if not any(start < edges[-1] and edges[0] < stop for start, stop in TELLURIC_RANGES):
            break
    return edges


def _hinode() -> dict[str, Any]:
    wavelength = 6302.08 + (np.arange(112) - 55.5) * HINODE_DISPERSION
    return {"wavelength": wavelength, "lines": ["6301", "6302"], "psf_fwhm": 0.025}


def _asp() -> dict[str, Any]:
    edges = np.array([paper_bins(Line.named(line).wavelength) for line in ("6301", "6302")])
    # The spectrograph's 27 mÅ, widened by a bin.
    return {"wavelength": (edges[:, 1:] + edges[:, :-1]).ravel() / 2, "lines": ["6301", "6302"], "psf_fwhm": 0.045}


def _hmi() -> dict[str, Any]:
    # SDO's orbit moves the line by up to 3.5 km/s, and the Sun's rotation by 2 more at the limb.
    return {"wavelength": HMI_WAVELENGTH, "lines": ["6173"], "psf": hmi_filters(), "fixed": PLAIN_MODEL, "drift": 4.5}


def _phi(continuum: float) -> dict[str, Any]:
    wavelength = Line.named("6173").wavelength + np.sort([-0.14, -0.07, 0, 0.07, 0.14, continuum])
    # The tuning follows the orbit in steps, and leaves the Sun's rotation.
    return {"wavelength": wavelength, "lines": ["6173"], "psf_fwhm": 0.106, "fixed": PLAIN_MODEL, "drift": 3.0}


NAMED: dict[str, Callable[[], dict[str, Any]]] = {
    "hinode-sp": _hinode,
    "hmi": _hmi,
    "phi": partial(_phi, 0.3),
    "phi-blue": partial(_phi, -0.3),
    "asp": _asp,
}
