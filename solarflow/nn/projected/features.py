"""The network's inputs: principal components of normalised profiles, and a few numbers of context.

Three symmetries are taken out first, so that no capacity is spent on learning them. Q and U are
turned to the classical azimuth; a field that points away is mirrored (U, V → −U, −V); and on a fine
grid the lines are moved to rest, by turning the phases of their Fourier harmonics.
"""

import numpy as np

from solarflow.fitting.atmosphere import Atmosphere
from solarflow.fitting.problem import Problem
from solarflow.fitting.screening import Block
from solarflow.fitting.training import RestFrame
from solarflow.nn.samples import Match, Window, reach
from solarflow.simd.compiling import routine
from solarflow.simd.functions import sin_cos
from solarflow.simd.lanes import Lanes, broadcast, sqrt

#: Leading columns of `describe`'s table that steer the kernels. The rest are inputs as they stand.
_CONTINUUM, _AZIMUTH, _POLARITY, _VELOCITY = range(4)
N_STEERING, _NOISE = 4, 7
#: Inputs that `normalise` makes: the amplitudes that it divided out.
N_AMPLITUDES = 2
#: Cosine and sine amplitudes that describe one line.
N_HARMONIC = 32
#: A line with fewer samples than this has no spectrum to speak of, and stays where it is.
_FINE_GRID = 24


def harmonics(window: Window) -> list[np.ndarray]:
    """For each line a (harmonic, sample) matrix, or none if the grid is too coarse."""
    if np.diff(window.edges).min() < _FINE_GRID:
        return []
    half, matrices = reach(window.instrument), []
    for run in window.runs:
        offset = window.offsets[run]
        phase = np.pi * np.arange(N_HARMONIC // 2)[:, None] * offset / half
        # Tapered, as a shifted line would otherwise wrap round the window's edge.
        weight = np.gradient(offset) * np.exp(-((offset / (0.88 * half)) ** 8))
        matrices.append(np.stack([np.cos(phase), np.sin(phase)], axis=1).reshape(N_HARMONIC, -1) * weight)
    return matrices


def describe(
    atmosphere: Atmosphere, problem: Problem, block: Block, window: Window, match: Match
) -> tuple[RestFrame, np.ndarray]:
    """Each pixel's frame, and its row of the table that the inference kernel takes, for a network of `atmosphere`."""
    found, usable, shift = block.estimates, block.usable, np.float32(match.line_shifts.mean())
    continuum = np.where(usable, found.continuum, 1)
    azimuth = np.where(usable, found.azimuth, 0) * bool(problem.used[1:3].all())
    polarity = np.where(found.inclination > 90, np.float32(-1), np.float32(1))
    velocity = np.where(usable, found.los_velocity, 0) + shift  # on the network's grid
    zero = problem.calibration.velocity_zero + match.line_shifts
    with np.errstate(all="ignore"):  # in unusable pixels, whose outputs are discarded
        columns = [continuum, azimuth, polarity, velocity, velocity / 2]
        columns += [np.sqrt(found.field_strength / 1000), abs(np.cos(np.radians(found.inclination)))]
        columns += [*np.log(np.maximum(block.noise / continuum, 2e-4) / 2e-3), *(4 * (zero - zero.mean()))]
        columns += map(np.asarray, atmosphere.training.context(problem))
        if atmosphere.needs_quiet_profile:
            mixed = ~block.simple
            columns += [mixed, np.where(mixed, np.log(continuum / problem.quiet_continuum), 0)]
            columns += [mixed * value for value in _quiet_shape(problem, window, match)]
    table = np.empty((len(continuum), len(columns)), np.float32)
    for index, column in enumerate(columns):
        table[:, index] = column
    return RestFrame(continuum, azimuth, polarity, velocity - np.float32(zero.mean())), table


def noise_terms(table: np.ndarray) -> np.ndarray:
    """(pixel, term): what a network's errors are calibrated against. Its own follow the noise too little."""
    intensity, polarization = table[:, _NOISE].clip(-2.5, 3.5), table[:, _NOISE + 1].clip(-2.5, 2.5)
    return np.stack([np.ones_like(intensity), intensity, polarization, polarization**2], axis=1)


def _quiet_shape(problem: Problem, window: Window, match: Match) -> np.ndarray:
    """Depth, equivalent width and place of each line of the quiet profile, all of order 1."""
    shapes = np.zeros((len(window.runs), 3), np.float32)
    if problem.quiet_profile is not None:
        absorbed = 1 - problem.quiet_profile[match.samples] / problem.quiet_continuum
        for shape, run in zip(shapes, window.runs, strict=True):
            depth, offset = absorbed[run], window.offsets[run]
            power = depth @ depth + 1e-12
            shape[:] = 10 * depth.max() - 6, 2 * depth.sum() ** 2 / power / len(depth), depth**2 @ offset / power
    return shapes.ravel()


@routine
def normalise(
    stokes: Lanes, samples: np.ndarray, used: np.ndarray, table: Lanes, out: Lanes, amplitudes: Lanes
) -> None:
    """Fill ``out[stokes, k]`` from the `samples` of flattened profiles, turned, mirrored and scaled."""
    length, per_continuum, polarity = len(stokes) // 4, 1.0 / table[_CONTINUUM], table[_POLARITY]
    sin, cos = sin_cos(2.0 * table[_AZIMUTH])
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


@routine
def move_to_rest(spectra: Lanes, lines: int, table: Lanes, degrees_per_velocity: float) -> None:
    """Shift the `harmonics` in ``spectra[stokes, line · harmonic]`` by the pixel's velocity."""
    step_sin, step_cos = sin_cos(degrees_per_velocity * table[_VELOCITY])
    sin, cos = step_sin, step_cos
    for harmonic in range(2, N_HARMONIC, 2):
        for s in range(4):
            for k in range(harmonic, lines * N_HARMONIC, N_HARMONIC):
                even, odd = spectra[s, k], spectra[s, k + 1]
                spectra[s, k], spectra[s, k + 1] = cos * even + sin * odd, cos * odd - sin * even
        sin, cos = sin * step_cos + cos * step_sin, cos * step_cos - sin * step_sin
