"""Where the lines lie in a mean intensity profile, on any sampling."""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import voigt_profile

from solarflow.physics.instrument import Instrument
from solarflow.physics.symmetry import HALF_LINE, flank_differences, lowest
from solarflow.variables import SPEED_OF_LIGHT

#: How far from its rest wavelength a line is sought, and how well it must be found, in km/s.
SEARCHED, ACCURACY = 5.0, 0.1
#: Samples this close, in km/s, can be interpolated. Those further than the second from a line only see others.
_FINE, _REACH = 1.5, 25.0
#: As shares of a line's depth: a symmetric departure from the model's shape, and any other error in a sample.
_DEPARTURE, _SCATTER = 0.01, 0.002
_BUMPS = np.arange(0, 12, 1.5)  # km/s from the centre
#: The usual Doppler width in km/s, opacity and damping, and the spread of their logarithms.
_SHAPE, _SPREAD = np.array([2.0, 3.0, 0.2]), np.array([0.6, 2.0, 1.5])


def line_velocities(instrument: Instrument, profile: np.ndarray, noise: float = 0.0) -> np.ndarray:
    """The velocity, in km/s, of each line's centre of symmetry: NaN if the samples do not fix it to `ACCURACY`.

    A line that is out of view has the mean of the others. The wavelengths must be rising.
    """
    seen = np.array([line in instrument.lines_in_view for line in instrument.lines])
    found = np.array([_center(instrument, index, profile, noise) for index in np.flatnonzero(seen).tolist()])
    velocities = np.full(len(seen), found.mean())
    velocities[seen] = found
    return velocities


def _center(instrument: Instrument, line: int, profile: np.ndarray, noise: float) -> float:
    offsets, known = (instrument.wavelength / instrument.rest_wavelengths[line] - 1) * SPEED_OF_LIGHT, ~instrument.mask
    own = np.flatnonzero(known & (instrument.nearest_line == line) & (abs(offsets) < _REACH))
    if len(own) < 3:
        return np.nan
    darkest, covered = offsets[own[profile[own].argmin()]], offsets[known]
    first, last = np.searchsorted(covered, darkest + (HALF_LINE + _FINE / 2) * np.array([-1, 1]))
    if first and last < len(covered) and np.diff(covered[first - 1 : last + 1]).max() < _FINE:
        trials = np.arange(-SEARCHED, SEARCHED, 0.02)
        center = float(lowest((flank_differences(covered, profile[known], trials) ** 2).sum(axis=1), trials))
        return center if abs(center - darkest) < _FINE else np.nan
    return _fitted_center(instrument.take(own), instrument.rest_wavelengths[line], profile[own], noise, darkest)


def _fitted_center(instrument: Instrument, rest: float, profile: np.ndarray, noise: float, start: float) -> float:
    """Of a field-free line seen through the response, whose shape may depart from the model's in any symmetric way.

    Samples on both flanks cancel that departure. With one flank it widens the error, and the centre is given up.
    """
    offsets, response = (instrument.response.grid / rest - 1) * SPEED_OF_LIGHT, instrument.response.matrix()
    top, depth = profile.max(), np.ptp(profile)
    error = np.hypot(noise, _SCATTER * max(depth, 0.3 * top))

    def residuals(p: np.ndarray) -> np.ndarray:
        center, level, contrast, shape, bumps = p[0], p[1], p[2], p[3:6], p[6:]
        (width, opacity, damping), x = _SHAPE * np.exp((_SPREAD * shape).clip(-9, 9)), offsets - center
        absorbed = opacity * voigt_profile(x / width, np.sqrt(0.5), damping) / voigt_profile(0, np.sqrt(0.5), damping)
        departure = sum(np.exp(-0.5 * ((x[:, None] + side * _BUMPS) / _BUMPS[1]) ** 2) for side in (1, -1)) @ bumps
        line = level - contrast * absorbed / (1 + absorbed) * (1 + 1 / opacity) + _DEPARTURE * depth / top * departure
        return np.r_[(top * (response @ line) - profile) / error, (level - 1) / 0.2, shape, bumps]

    starts = (np.r_[start + step, 1, depth / top, np.zeros(3 + len(_BUMPS))] for step in (-1, 1))
    best, other = sorted((least_squares(residuals, p, method="lm") for p in starts), key=lambda fit: fit.cost)
    # A poor fit means more scatter than was allowed for.
    misfit = max(2 * best.cost / max(len(profile) - 3, 1), 1)
    # Of the change that a shift makes, only what the other parameters cannot mimic fixes the centre.
    shift, others = best.jac[:, 0], best.jac[:, 1:]
    spread = np.sqrt(misfit / max(np.square(shift - others @ np.linalg.lstsq(others, shift)[0]).sum(), 1e-30))
    rival = other.cost - best.cost < 2 * misfit and abs(other.x[0] - best.x[0]) > ACCURACY
    return float(best.x[0]) if 2.5 * spread < ACCURACY and best.x[2] > 0 and not rival else np.nan
