"""The Milne-Eddington kernel: observed Stokes profiles and their Jacobian."""

import math
from typing import Any, NamedTuple

import numpy as np

from solarflow.atmospheres.milne_eddington import steps
from solarflow.atmospheres.milne_eddington.parameters import (
    AZIMUTH,
    DAMPING,
    FIELD,
    FILLING,
    GRADIENT,
    INCLINATION,
    N_PARAMETERS,
    OPACITY,
    SHIFT,
    SOURCE,
    VELOCITY,
    WIDTH,
)
from solarflow.atmospheres.milne_eddington.quiet import shift_quiet_profile, tabulate_shifts
from solarflow.atmospheres.milne_eddington.transfer import N_ROWS, SOLUTION, emerge
from solarflow.physics.absorption import N_TERMS, ZeemanTables, absorb, zeeman_tables
from solarflow.physics.instrument import Instrument
from solarflow.physics.kernel import STRIP, Kernel, Workspace
from solarflow.simd.arrays import index, lane_array, lanes, local, local_complex
from solarflow.simd.compiling import inline
from solarflow.simd.functions import sin_cos
from solarflow.simd.lanes import LANES, Lanes, broadcast

N_COLUMNS = 1 + N_PARAMETERS


class _Tables(NamedTuple):
    zeeman: ZeemanTables
    band: np.ndarray  # (sample, 2): the range of grid points that each sample sees
    response: np.ndarray  # (sample, point in the band)
    quiet: np.ndarray  # (shift, sample), or no rows for a model without filling factor


class _Scratch(NamedTuple):
    angles: np.ndarray  # sine and cosine of the inclination, and of twice the azimuth
    quiet: np.ndarray  # (sample, 2): the shifted quiet profile and its derivative
    ring: np.ndarray  # (grid point modulo a power of two, stokes, row)


class ForwardModel(_Tables, Kernel):
    """The plain and the full model share this kernel, so that it is compiled once."""

    __slots__ = ()
    COLUMNS = N_COLUMNS
    reach, move = steps.reach, steps.move

    def samples(self) -> int:
        return len(self.band)

    def scratch(self) -> Any:
        ring = lane_array(2 ** math.ceil(math.log2(self.response.shape[1])), 4, N_ROWS)
        return _Scratch(lane_array(4), lane_array(len(self.band), 2), ring)

    def begin(self, work: Workspace) -> None:
        values, angles = lanes(work.values), lanes(work.scratch.angles)
        angles[0], angles[1] = sin_cos(values[INCLINATION])
        angles[2], angles[3] = sin_cos(2.0 * values[AZIMUTH])
        if len(self.quiet):
            for lane in range(LANES):
                shift_quiet_profile(self.quiet, work.values[SHIFT, lane], work.scratch.quiet, lane)

    def observe(self, work: Workspace, start: int, count: int, derivatives: bool) -> None:
        """Neighbouring samples share grid points, which wait in the ring."""
        values, angles, ring = lanes(work.values), lanes(work.scratch.angles), lanes(work.scratch.ring, 4, N_ROWS)
        profiles, seen = local_complex(3, N_TERMS), local(4, N_ROWS)
        wrap = len(ring) - 1
        for sample in range(start, start + count):
            first, stop = self.band[sample, 0], self.band[sample, 1]
            for point in range(max(first, self.band[sample - 1, 1]) if sample else first, stop):
                field, velocity, width, damping = values[FIELD], values[VELOCITY], values[WIDTH], values[DAMPING]
                absorb(self.zeeman, index(point), field, velocity, width, damping, derivatives, profiles)
                emerge(profiles, values[OPACITY], angles[0], angles[1], derivatives, ring[index(point & wrap)])
            _convolve(self.response[sample], ring, first, stop, derivatives, seen)
            _assemble(seen, work, index(sample), index(sample - start), derivatives)


def forward_model(
    instrument: Instrument, quiet_profile: np.ndarray | None = None, velocity_zero: np.ndarray | float = 0.0
) -> ForwardModel:
    """For an instrument with rising wavelengths. The quiet profile may be NaN at masked samples."""
    _, band, weights = instrument.response
    quiet = np.empty((0, len(band)), np.float32)
    if quiet_profile is not None:
        known = np.isfinite(quiet_profile)
        filled = np.interp(instrument.wavelength, instrument.wavelength[known], quiet_profile[known])
        quiet = tabulate_shifts(instrument.wavelength, filled)
    return ForwardModel(zeeman_tables(instrument, velocity_zero), band, weights.astype(np.float32), quiet)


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
    values, angles, strip = lanes(work.values), lanes(work.scratch.angles), lanes(work.strip, N_COLUMNS, STRIP)
    weight, quiet = lanes(work.weight, 4)[sample], lanes(work.scratch.quiet, 2)[sample]
    alpha, s0, s1 = values[FILLING], values[SOURCE], values[GRADIENT]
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
