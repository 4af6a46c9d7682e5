"""The network's outputs: smooth, order-one functions of the parameters, then the logarithms of their errors."""

import numpy as np

from solarflow.nn.projected.features import Frame
from solarflow.variables import GRADIENT, N_PARAMETERS, SOURCE

N_TARGETS = 13
N_OUTPUTS = N_TARGETS + N_PARAMETERS
#: How much each target counts in training. The field matters most; the line's shape is degenerate.
IMPORTANCE = np.array([5, 2, 2, 1.5, 1.5, 0.8, 0.7, 0.4, 0.4, 2, 2, 1, 0.4], np.float32)
#: Errors are predicted in these units, so that their logarithms are small.
_ERROR_UNITS = np.array([30, 3, 3, 0.1, 2, 4, 0.05, 0.02, 0.02, 0.03, 0.3], np.float32)


def encode(atmospheres: np.ndarray, frame: Frame) -> np.ndarray:
    """(pixel, parameter) to (pixel, target). Nothing here wraps with the azimuth."""
    field, inclination, azimuth, velocity, width, opacity, damping, source, gradient, filling, shift = atmospheres.T
    root, gamma = np.sqrt(field / 1000), np.radians(inclination)
    turn, across = np.radians(2 * (azimuth - frame.azimuth)), root * np.sin(gamma)
    share = filling / frame.continuum
    columns = [
        root,
        root * np.cos(gamma) * frame.polarity,
        across,
        across * np.cos(turn),
        across * np.sin(turn) * frame.polarity,
        velocity - frame.velocity,
        np.log(width / 30),
        np.log((opacity + 0.1) / 20),
        np.log(damping + 0.1) + 1,
        source * share - 0.25,
        gradient * share - 0.5,
        np.sqrt(filling) * 2 - 1.5,
        shift / 2,
    ]
    return np.stack(columns, axis=1).astype(np.float32)


def decode(outputs: np.ndarray, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """(pixel, output) to the parameters and their errors, each (pixel, parameter)."""
    columns = np.ascontiguousarray(outputs.T).clip(-20, 20)
    root, along, across, cos, sin, velocity, width, opacity, damping, source, gradient, filling, shift = columns[
        :N_TARGETS
    ]
    filling = ((filling + 1.5) / 2).clip(0.1, 1) ** 2
    parameters = [
        1000 * root.clip(min=0.03) ** 2,
        np.degrees(np.arctan2(abs(across), along * frame.polarity)),
        _half_turn(frame.azimuth + np.degrees(np.arctan2(sin * frame.polarity, cos)) / 2),
        velocity + frame.velocity,
        30 * np.exp(width),
        20 * np.exp(opacity) - 0.1,
        np.exp(damping - 1) - 0.1,
        (source + 0.25) * frame.continuum / filling,
        (gradient + 0.5) * frame.continuum / filling,
        filling,
        2 * shift,
    ]
    return np.array(parameters).T, np.exp(columns[N_TARGETS:]).T * error_units(frame)


def error_units(frame: Frame) -> np.ndarray:
    """(pixel, parameter): the error that an output of zero stands for."""
    units = np.tile(_ERROR_UNITS, (len(frame.continuum), 1))
    units[:, SOURCE : GRADIENT + 1] *= frame.continuum[:, None]
    return units


def _half_turn(degrees: np.ndarray) -> np.ndarray:
    return degrees - 180 * np.floor(degrees / 180)  # several times faster than %
