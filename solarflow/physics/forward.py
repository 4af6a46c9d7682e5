"""The forward kernel: observed Stokes profiles and their Jacobian, for 16 pixels at a time.

Synthesis, fitting and training all call `observe`.
"""

import math
from typing import NamedTuple

import numpy as np

from solarflow.physics.absorption import N_TERMS, ZeemanTables, absorb
from solarflow.physics.quiet import shift_quiet_profile
from solarflow.physics.transfer import N_ROWS, SOLUTION, emerge
from solarflow.simd.arrays import index, lane_array, lanes, local, local_complex
from solarflow.simd.compiling import inline
from solarflow.simd.functions import sin_cos
from solarflow.simd.lanes import IN_REGISTERS, LANES, Lanes, broadcast
from solarflow.variables import (
    AZIMUTH,
    FILLING,
    GRADIENT,
    INCLINATION,
    N_PARAMETERS,
    OPACITY,
    SHIFT,
    SOURCE,
)

#: `observe` returns the profile, then its derivative by each parameter.
N_COLUMNS = 1 + N_PARAMETERS
#: Samples per call of `observe`: few enough for a column of their Jacobian to stay in registers.
STRIP = IN_REGISTERS


class ForwardModel(NamedTuple):
    """An instrument and a quiet profile as the kernels take them."""

    zeeman: ZeemanTables
    band: np.ndarray  # (sample, 2): the range of grid points that each sample sees
    response: np.ndarray  # (sample, point in the band)
    quiet: np.ndarray  # (shift, sample), or no rows for a model without filling factor


class Workspace(NamedTuple):
    """One thread's lane arrays."""

    atmosphere: np.ndarray  # (parameter,): the input
    weight: np.ndarray  # (sample, stokes): multiplies the output
    strip: np.ndarray  # (stokes, column, sample in the strip): the output
    angles: np.ndarray  # sine and cosine of the inclination, and of twice the azimuth
    quiet: np.ndarray  # (sample, 2): the shifted quiet profile and its derivative
    ring: np.ndarray  # (grid point modulo a power of two, stokes, row)


def new_workspace(model: ForwardModel) -> Workspace:
    """Allocate what `observe` needs, with weights of 1."""
    samples, band = model.response.shape
    weight = lane_array(samples, 4)
    weight[:] = 1
    return Workspace(
        atmosphere=lane_array(N_PARAMETERS),
        weight=weight,
        strip=lane_array(4, N_COLUMNS, STRIP),
        angles=lane_array(4),
        quiet=lane_array(samples, 2),
        ring=lane_array(2 ** math.ceil(math.log2(band)), 4, N_ROWS),
    )


@inline
def begin(model: ForwardModel, work: Workspace) -> None:
    """Prepare for a new ``work.atmosphere``."""
    atmosphere, angles = lanes(work.atmosphere), lanes(work.angles)
    angles[0], angles[1] = sin_cos(atmosphere[INCLINATION])
    angles[2], angles[3] = sin_cos(2.0 * atmosphere[AZIMUTH])
    if len(model.quiet):
        for lane in range(LANES):
            shift_quiet_profile(model.quiet, work.atmosphere[SHIFT, lane], work.quiet, lane)


@inline
def observe(model: ForwardModel, work: Workspace, start: int, derivatives: bool) -> int:
    """Fill ``work.strip`` for the samples from `start`, and return how many there were.

    Call it for consecutive strips from sample 0: neighbouring samples share grid points, which
    wait in ``work.ring``.
    """
    atmosphere, angles, ring = lanes(work.atmosphere), lanes(work.angles), lanes(work.ring, 4, N_ROWS)
    profiles, seen = local_complex(3, N_TERMS), local(4, N_ROWS)
    wrap = len(ring) - 1
    count = min(STRIP, len(model.band) - start)
    for sample in range(start, start + count):
        first, stop = model.band[sample, 0], model.band[sample, 1]
        for point in range(max(first, model.band[sample - 1, 1]) if sample else first, stop):
            absorb(model.zeeman, index(point), atmosphere, derivatives, profiles)
            emerge(profiles, atmosphere[OPACITY], angles[0], angles[1], derivatives, ring[index(point & wrap)])
        _convolve(model.response[sample], ring, first, stop, derivatives, seen)
        _assemble(seen, work, index(sample), index(sample - start), derivatives)
    return count


@inline
def _convolve(response: np.ndarray, ring: Lanes, first: int, stop: int, derivatives: bool, seen: Lanes) -> None:
    total = local(N_ROWS)
    low, high = (0, N_ROWS) if derivatives else (SOLUTION, SOLUTION + 1)
    for s in range(4):
        for row in range(low, high):
            total[row] = broadcast(0.0)
        for point in range(first, stop):
            values = ring[index(point & (len(ring) - 1)), s]
            for row in range(low, high):
                total[row] += response[index(point - first)] * values[row]
        for row in range(low, high):
            seen[s, row] = total[row]


@inline
def _assemble(seen: Lanes, work: Workspace, sample: int, slot: int, derivatives: bool) -> None:
    """α (S₀ e₀ + μS₁ K⁻¹e₀) + (1 − α) quiet, turned to the field's azimuth and weighted."""
    atmosphere, angles, strip = lanes(work.atmosphere), lanes(work.angles), lanes(work.strip, N_COLUMNS, STRIP)
    weight, quiet = lanes(work.weight, 4)[sample], lanes(work.quiet, 2)[sample]
    alpha, s0, s1 = atmosphere[FILLING], atmosphere[SOURCE], atmosphere[GRADIENT]
    sin, cos = angles[2], angles[3]
    for row in range(N_ROWS):
        if derivatives or row == SOLUTION:
            q, u = seen[1, row], seen[2, row]
            seen[1, row], seen[2, row] = cos * q - sin * u, sin * q + cos * u

    for s in range(4):
        x, gain = weight[s] * seen[s, SOLUTION], weight[s] * alpha * s1
        unpolarized = weight[0] if s == 0 else broadcast(0.0)
        magnetic = s0 * unpolarized + s1 * x
        strip[s, 0, slot] = alpha * magnetic + (1.0 - alpha) * quiet[0] * unpolarized
        if derivatives:
            for row in range(N_ROWS):
                strip[s, 1 + row, slot] = gain * seen[s, row]
            turned = seen[1, SOLUTION] if s == 2 else -seen[2, SOLUTION] if s == 1 else broadcast(0.0)
            strip[s, 1 + AZIMUTH, slot] = gain * turned * (math.pi / 90)
            strip[s, 1 + SOURCE, slot] = alpha * unpolarized
            strip[s, 1 + GRADIENT, slot] = alpha * x
            strip[s, 1 + FILLING, slot] = magnetic - quiet[0] * unpolarized
            strip[s, 1 + SHIFT, slot] = (1.0 - alpha) * quiet[1] * unpolarized
