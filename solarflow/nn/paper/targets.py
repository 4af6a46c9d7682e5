"""What each of the paper's networks gives: a parameter, or for the azimuth a cosine and a sine."""

from collections.abc import Collection

import numpy as np

from solarflow.atmospheres.milne_eddington.parameters import NAMES

#: The parameter that each target serves.
_OWNERS = (*NAMES[:3], *NAMES[2:])


def free_targets(fixed: Collection[str]) -> np.ndarray:
    """Which targets need a network."""
    return np.array([name not in fixed for name in _OWNERS])


def encode(atmospheres: np.ndarray, center: np.ndarray, continuum: np.ndarray) -> np.ndarray:
    """(pixel, parameter) to (pixel, target), relative to the velocity and continuum that the inputs have lost."""
    field, inclination, azimuth, velocity, width, opacity, damping, source, gradient, filling, shift = atmospheres.T
    turn, share = np.radians(2 * azimuth), filling / continuum
    columns = [field, inclination, np.cos(turn), np.sin(turn), velocity - center, width, np.log(opacity + 0.1)]
    columns += [np.log(damping + 0.1), source * share, gradient * share, filling, shift - center]
    return np.stack(columns, axis=1).astype(np.float32)


def decode(targets: np.ndarray, center: np.ndarray, continuum: np.ndarray) -> np.ndarray:
    """The inverse of `encode`."""
    field, inclination, cos, sin, velocity, width, opacity, damping, source, gradient, filling, shift = targets.T
    filling = filling.clip(0.02, 1)
    opacity, damping = (np.exp(logarithm.clip(-20, 20)) - 0.1 for logarithm in (opacity, damping))
    columns = [field, inclination.clip(0, 180), np.degrees(np.arctan2(sin, cos)) / 2 % 180, velocity + center, width]
    columns += [opacity, damping, source * continuum / filling, gradient * continuum / filling, filling, shift + center]
    return np.stack(columns, axis=1).astype(np.float32)
