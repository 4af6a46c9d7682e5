"""The bins of Socas-Navarro (2005)."""

import numpy as np

from solarflow.physics.lines import TELLURIC_RANGES
from solarflow.variables import REFERENCE_WAVELENGTH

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
