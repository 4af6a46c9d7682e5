"""A network's inputs: principal components of normalised profiles, and a few numbers of context.

Two exact symmetries are taken out first, so that no capacity is spent on learning them. Q and U are
turned to the classical azimuth, and a field that points away is mirrored (U, V → −U, −V).
"""

from typing import NamedTuple

import numpy as np

from solarflow.fitting.problem import Problem
from solarflow.fitting.triage import Block
from solarflow.simd.compiling import routine
from solarflow.simd.lanes import Lanes, broadcast, sqrt
from solarflow.variables import AZIMUTH, FIELD, INCLINATION, SPEED_OF_LIGHT, VELOCITY

#: Leading columns of `describe`'s table that steer `normalise`. The rest are inputs as they stand.
_CONTINUUM, _SIN, _COS, _POLARITY = range(4)
N_STEERING = 4
#: Inputs that `normalise` makes: the amplitudes that it divided out.
N_AMPLITUDES = 2


class Frame(NamedTuple):
    """Per pixel, how the network's view relates to the observer's."""

    continuum: np.ndarray
    azimuth: np.ndarray
    polarity: np.ndarray  # ±1
    velocity_zero: np.ndarray


def describe(problem: Problem, block: Block, line_shifts: np.ndarray | float = 0.0) -> tuple[Frame, np.ndarray]:
    """Each pixel's frame, and its row of the table that the inference kernel takes.

    `line_shifts`, in km/s, is how much further to the red the lines fall than on the network's grid.
    """
    guess, usable = block.survey.guess, block.usable
    continuum = np.where(usable, block.survey.continuum, 1)
    azimuth = np.where(usable, guess[:, AZIMUTH], 0) * bool(problem.used[1:3].all())
    polarity = np.where(guess[:, INCLINATION] > 90, np.float32(-1), np.float32(1))
    zero = np.broadcast_to(problem.velocity_zero + line_shifts, len(problem.instrument.lines))
    mixed = ~block.plain
    with np.errstate(all="ignore"):  # in unusable pixels, whose outputs are discarded
        columns = [
            continuum,
            np.sin(np.radians(2 * azimuth)),
            np.cos(np.radians(2 * azimuth)),
            polarity,
            np.sqrt(guess[:, FIELD] / 1000),
            abs(np.cos(np.radians(guess[:, INCLINATION]))),
            guess[:, VELOCITY] / 2,
            *np.log((block.noise / continuum).clip(2e-4, 5e-2) / 2e-3),
            mixed,
            np.where(mixed, np.log(continuum / problem.quiet_continuum), 0),
            *(mixed * value for value in _quiet_shape(problem, zero.mean() - np.mean(line_shifts))),
            *(4 * (zero - zero.mean())),
        ]
    table = np.empty((len(continuum), len(columns)), np.float32)
    for index, column in enumerate(columns):
        table[:, index] = column
    return Frame(continuum, azimuth, polarity, np.full_like(continuum, zero.mean())), table


def _quiet_shape(problem: Problem, zero: float) -> np.ndarray:
    """Depth, equivalent width and velocity of the quiet profile's lines, each of order 1."""
    if problem.quiet_profile is None:
        return np.zeros(3, np.float32)
    instrument, shapes = problem.instrument, []
    for line in instrument.lines_in_view:
        offset = (instrument.wavelength / line.wavelength - 1) * SPEED_OF_LIGHT - zero
        near = (abs(offset) < 13) & ~instrument.mask
        depth = 1 - problem.quiet_profile[near] / problem.quiet_continuum
        center = depth**2 @ offset[near] / (depth @ depth + 1e-12)
        shapes.append((10 * depth.max() - 6, 20 * depth.mean() - 4, center))
    return np.mean(shapes, axis=0).astype(np.float32)


@routine
def normalise(
    stokes: Lanes, samples: np.ndarray, used: np.ndarray, table: Lanes, out: Lanes, amplitudes: Lanes
) -> None:
    """Fill ``out[stokes, k]`` from the `samples` of flattened profiles, turned, mirrored and scaled."""
    length, per_continuum = len(stokes) // 4, 1.0 / table[_CONTINUUM]
    sin, cos, polarity = table[_SIN], table[_COS], table[_POLARITY]
    linear = circular = broadcast(1e-8 * len(samples))
    for k, sample in enumerate(samples):
        for s in range(4):
            out[s, k] = stokes[s * length + sample] * per_continuum if used[s] else broadcast(0.0)
        q, u, v = out[1, k], out[2, k], out[3, k]
        out[0, k] -= 1.0
        out[1, k], out[2, k], out[3, k] = cos * q + sin * u, polarity * (cos * u - sin * q), polarity * v
        linear, circular = linear + q * q + u * u, circular + v * v
    linear, circular = sqrt(linear / len(samples)), sqrt(circular / len(samples))
    amplitudes[0], amplitudes[1] = 8.0 * sqrt(sqrt(linear)) - 2.5, 8.0 * sqrt(sqrt(circular)) - 2.5
    per_linear, per_circular = 1.0 / linear, 1.0 / circular
    for k in range(len(samples)):
        out[1, k] *= per_linear
        out[2, k] *= per_linear
        out[3, k] *= per_circular
