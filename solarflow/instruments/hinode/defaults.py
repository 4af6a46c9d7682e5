"""Hinode's grid, lines and response."""

from typing import Any

import numpy as np

HINODE_DISPERSION = 0.021549  # Å per pixel


def defaults() -> dict[str, Any]:
    """The arguments of its `Instrument`."""
    wavelength = 6302.08 + (np.arange(112) - 55.5) * HINODE_DISPERSION
    return {"wavelength": wavelength, "lines": ["6301", "6302"], "psf_fwhm": 0.025}
