"""Best fits whose strength and filling factor are not separately measured, replaced by their `posterior`."""

import numpy as np

from solarflow.atmospheres.milne_eddington import posterior
from solarflow.atmospheres.milne_eddington.flux_densities import PAIRS, linear_errors
from solarflow.atmospheres.milne_eddington.parameters import AZIMUTH, BROADENING, FIELD, FILLING, INCLINATION, SHIFT
from solarflow.atmospheres.milne_eddington.valley import FLUX, POWER, ROUND, VARIANCE
from solarflow.fitting.levenberg_marquardt import Fits
from solarflow.physics.kernel import Constraints

_PLACES = [FIELD, INCLINATION, AZIMUTH, FILLING]


def integrated(fits: Fits, share: np.ndarray, limits: Constraints, saturation: float) -> Fits:
    """Move each fit by its `share` of the way. The summary becomes the errors of the flux densities."""
    rows = np.flatnonzero(share > 0)
    valley, values, errors = fits.summary[rows], fits.parameters[rows], fits.errors[rows]
    fits = fits._replace(summary=linear_errors(fits.parameters, fits.errors, fits.correlations))
    fits.errors[:, AZIMUTH] = _azimuth_error(fits.errors[:, AZIMUTH])

    turn = np.zeros(len(rows), np.float32)
    if limits.floor[AZIMUTH] < 0:
        turn = np.where(valley[:, ROUND], np.degrees(np.arctan2(valley[:, ROUND], valley[:, POWER])) / 2, 0)
        valley[:, POWER] = np.where(turn, np.hypot(valley[:, ROUND], valley[:, POWER]), valley[:, POWER])
    if limits.low[SHIFT] < limits.high[SHIFT]:
        valley[:, [FLUX, POWER]] *= _without_chance(valley)
    element = values[:, FIELD], *((1 - values[:, FILLING]) * one[:, SHIFT] for one in (values, errors))
    found = posterior.integrate(valley, element, np.array([limits.low, limits.high]).T[[FIELD, FILLING]], saturation)
    sound = np.isfinite(sum(found))
    _blend(
        fits, rows[sound], share[rows[sound], None], posterior.Posterior(*(one[sound] for one in found)), turn[sound]
    )
    return fits


def _without_chance(valley: np.ndarray) -> np.ndarray:
    """A fit shifts and stretches a faint element to meet the noise, which adds up to 1.5 to the square of its signal."""
    square = sum(valley[:, [k]] ** 2 / valley[:, [VARIANCE + k]] for k in (FLUX, POWER))
    return np.asarray(np.sqrt(1 - 1.5 / (3 + square)))


def _azimuth_error(linear: np.ndarray) -> np.ndarray:
    """Noise lengthens a faint linear polarization, whose azimuth then seems better known than it is."""
    square = (np.float32(np.degrees(0.5)) / linear) ** 2
    return np.asarray(np.maximum(np.degrees(1 / np.sqrt(4 * (square - 1.5).clip(min=0) + 12 / np.pi**2)), linear))


def _blend(fits: Fits, rows: np.ndarray, share: np.ndarray, found: posterior.Posterior, turn: np.ndarray) -> None:
    values, errors, correlations = fits.parameters[rows], fits.errors[rows], fits.correlations[rows] * (1 - share)

    def columns(*parts: np.ndarray) -> np.ndarray:
        return np.stack(parts, axis=1)

    mixed = values[:, FILLING] * (1 - values[:, FILLING])
    values[:, [FIELD, FILLING]] *= (columns(found.field_strength, found.filling) / values[:, [FIELD, FILLING]]) ** share
    # The two parts' difference must show no more in I than it did.
    apart = np.sqrt((mixed + 0.01) / (values[:, FILLING] * (1 - values[:, FILLING]) + 0.01)).clip(max=1)
    values[:, BROADENING] **= apart
    values[:, SHIFT] *= apart
    values[:, [INCLINATION, AZIMUTH]] += share * columns(found.inclination - values[:, INCLINATION], turn)
    values[:, AZIMUTH] = np.where(turn, values[:, AZIMUTH] % 180, values[:, AZIMUTH])
    spread = columns(found.field_strength_error, found.inclination_error, found.azimuth_error, found.filling_error)
    errors[:, _PLACES] += share * (spread - errors[:, _PLACES])
    correlations[:, PAIRS] += share * columns(
        found.strength_inclination, found.strength_filling, found.inclination_filling
    )
    fits.summary[rows] += share * (
        columns(found.along_error, found.across_error, found.along_across) - fits.summary[rows]
    )
    fits.parameters[rows], fits.errors[rows], fits.correlations[rows] = values, errors, correlations
