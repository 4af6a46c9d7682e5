"""The Advanced Stokes Polarimeter, as Socas-Navarro (2005) binned it."""

from typing import Any

import numpy as np

from solarflow.physics.bins import paper_bins
from solarflow.physics.lines import Line


def defaults() -> dict[str, Any]:
    """The arguments of its `Instrument`."""
    edges = np.array([paper_bins(Line.named(line).wavelength) for line in ("6301", "6302")])
    # The spectrograph's 27 mÅ, widened by a bin.
    return {"wavelength": (edges[:, 1:] + edges[:, :-1]).ravel() / 2, "lines": ["6301", "6302"], "psf_fwhm": 0.045}
