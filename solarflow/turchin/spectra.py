"""Spectral lines without the instrument's response.

One Ω of second derivatives suits them badly: it must be loose enough for the cores, and then lets noise into the
continuum. Here the prior is a free constant plus random bumps, whose height falls off away from the known lines. The
evidence chooses for each profile the height of the bumps (α), and weighs a few widths and reaches against each other.
"""

import numpy as np
from scipy import sparse
from scipy.special import softmax

from solarflow.errors import SolarflowError
from solarflow.physics.instrument import Instrument
from solarflow.turchin.batch import Batch
from solarflow.turchin.checks import Noise
from solarflow.turchin.penalty import Penalty
from solarflow.variables import SPEED_OF_LIGHT

MAX_BUMPS = 2500
#: The width of the bumps and their reach from a line, in km/s. An endless reach serves unlisted lines.
_PRIORS = ((0.7, 4.0), (1.4, 4.0), (1.0, 8.0), (0.8, np.inf))
#: Height of the bumps far from any line.
_FLOOR = 0.01
#: A profile of pure noise may hide a signal as strong as its noise, and its errors are to say so.
_LIMIT = 1.0


class Deconvolver:
    """For an instrument with rising wavelengths, and noise of one shape along them."""

    def __init__(self, instrument: Instrument, shape: np.ndarray) -> None:
        grid, band, weights = instrument.response
        columns = np.minimum(band[:, :1] + np.arange(weights.shape[1]), len(grid) - 1)
        starts = np.arange(len(weights) + 1) * weights.shape[1]
        response = sparse.csr_array((weights.ravel(), columns.ravel(), starts), (len(weights), len(grid)))
        noise = Noise.of(shape, ~instrument.mask)
        self.batches = []
        for width, reach in _PRIORS:
            fine, sampled = (_functions(instrument, at, width, reach) for at in (grid, instrument.wavelength))
            penalty = Penalty(np.eye(fine.shape[1])[1:])
            self.batches.append(Batch(response @ fine, noise, penalty, sampled, _LIMIT))

    def __call__(self, profiles: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and errors of (profile, sample) spectra, whose noise is `scale` times the shape."""
        found = [batch(profiles, scale) for batch in self.batches]
        weights = softmax([one.log_evidence for one in found], axis=0)[..., None]
        values, errors = np.array([one.values for one in found]), np.array([one.errors for one in found])
        mean = (weights * values).sum(axis=0)
        return mean, np.sqrt((weights * (errors**2 + (values - mean) ** 2)).sum(axis=0))


def check_length(instrument: Instrument) -> None:
    """Refuse a spectrum that would take minutes to prepare for."""
    if (count := len(_centres(instrument, min(_PRIORS)[0])[0])) > MAX_BUMPS:
        raise SolarflowError(
            f"This spectrum is too long to deconvolve: it needs {count} functions, and the limit is {MAX_BUMPS}. "
            "Select a window around the lines."
        )


def _centres(instrument: Instrument, speed: float) -> tuple[np.ndarray, float]:
    """Those of the bumps, and their width in Å. They go on past the window, as the response does."""
    grid = instrument.response.grid
    width = speed * grid.mean() / SPEED_OF_LIGHT
    return grid[0] + width * np.unique(np.round((grid[:, None] - grid[0]) / width) + np.arange(-3, 4)), width


def _functions(instrument: Instrument, wavelength: np.ndarray, speed: float, reach: float) -> np.ndarray:
    """(wavelength, function): the constant, then the bumps."""
    centres, width = _centres(instrument, speed)
    offset = abs(centres[:, None] / instrument.rest_wavelengths - 1).min(axis=1) * SPEED_OF_LIGHT
    # Zeeman splitting, as a speed, grows with the wavelength.
    height = _FLOOR + 1 / (1 + (offset / (reach * max(instrument.stretch, 1) + instrument.drift)) ** 4)
    bumps = height / np.cosh(((wavelength[:, None] - centres) / width).clip(-60, 60))
    return np.column_stack([np.ones(len(wavelength)), bumps])
