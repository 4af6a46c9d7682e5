"""fB cos γ and fB sin γ of fitted fields, and their errors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from solarflow.atmospheres.milne_eddington.parameters import FIELD, FILLING, INCLINATION, NAMES
from solarflow.variables import CORRELATIONS

#: Those of a fit's correlations that count: strength with inclination, and each with the filling factor.
PAIRS = [0, 2, 4]
_DEGREE = np.float32(np.pi / 180)


def flux_densities(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along and across the line of sight, for (pixel, parameter) `values`."""
    density, angle = values[:, FILLING] * values[:, FIELD], _DEGREE * values[:, INCLINATION]
    return density * np.cos(angle), density * abs(np.sin(angle))


def linear_errors(values: np.ndarray, errors: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """(pixel, 3): the errors of both, and their correlation, from those of the parameters."""
    field, filling, angle = values[:, FIELD], values[:, FILLING], _DEGREE * values[:, INCLINATION]
    sin, cos, (with_turn, with_filling, turn_with_filling) = np.sin(angle), np.cos(angle), correlations[:, PAIRS].T
    # Held or resting at 1, the filling factor does not scatter.
    own, shared = filling * errors[:, FIELD], field * errors[:, FILLING] * (filling < 1)
    turn = _DEGREE * filling * field * errors[:, INCLINATION]
    length = (own * own + shared * (shared + 2 * with_filling * own)).clip(min=0)
    mixed, turn = turn * (with_turn * own + turn_with_filling * shared), turn * turn
    along = (cos * cos * length + sin * (sin * turn - 2 * cos * mixed)).clip(min=1e-20) ** 0.5
    across = (sin * sin * length + cos * (cos * turn + 2 * sin * mixed)).clip(min=1e-20) ** 0.5
    across = _beside_zero(filling * field * abs(sin), across)
    covariance = sin * cos * (length - turn) + (cos * cos - sin * sin) * mixed
    return np.stack([along, across, (covariance / (along * across)).clip(-1, 1)], axis=1)


def of_maps(maps: Mapping[str, np.ndarray], pixels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Both, then the columns of `linear_errors`, for the `pixels` that a mask picks from named maps."""
    zero = np.zeros(pixels.shape)
    maps = {"filling_factor": zero + 1, **maps}
    values, errors, correlations = (
        np.stack([maps.get(name, zero)[pixels] for name in names], axis=1)
        for names in (NAMES, [f"{name}_error" for name in NAMES], CORRELATIONS)
    )
    return *flux_densities(values), *linear_errors(values, errors, correlations).T


def _beside_zero(across: Any, error: Any) -> np.ndarray:
    """Q and U measure the square. Within its noise, the root may be anything from 0 to the root of that noise."""
    significance = np.minimum(across / (2 * error), 8)
    widened = error * np.sqrt(1 + 2.5 * significance**2 * np.exp(-((significance / 3) ** 4)))
    return np.asarray(np.minimum(widened, np.sqrt(error * (2 * across + np.minimum(error, 1)))))
