"""Derive the default prior from a table of MERLIN results: python -m tools.solar_prior merlin.fits

The table is that of github.com/iknyazeva/InverseProblem, from the Hinode SOT/SP Level-2 archive.
"""

import json
import sys

import numpy as np
from astropy.io import fits

from solarflow.atmospheres.milne_eddington.prior import DEFAULT_FILE, Prior

#: The table has no umbra, and its values stop at MERLIN's limits.
WIDENING = 0.7


def merlin_atmospheres(path):
    """Its distinct rows, as solarflow's parameters."""
    table = np.unique(fits.getdata(path).astype(float), axis=0)
    field, inclination, azimuth, width, damping, opacity, continuum, gradient, velocity, filling, shift = table.T
    # The column called S0 varies by 7%, as the continuum does. As a surface value it would allow no line
    # deeper than 41%, where Hinode's are 60% deep.
    level = np.median(continuum)
    source, gradient = (continuum - gradient).clip(min=0) / level, np.minimum(gradient, continuum) / level
    columns = [field, inclination, azimuth, velocity, width, opacity, damping, source, gradient, filling, shift]
    return np.stack(columns, axis=1)


if __name__ == "__main__":
    prior = Prior.fit(merlin_atmospheres(sys.argv[1]), WIDENING)
    DEFAULT_FILE.write_text(json.dumps(prior.to_dict(), separators=(",", ":")) + "\n")
