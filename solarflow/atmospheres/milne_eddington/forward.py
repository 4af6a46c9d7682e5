"""The kernel of an element alone, or beside a given quiet profile: observed Stokes profiles and their Jacobian."""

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
    N_PARAMETERS,
    OPACITY,
    SHIFT,
    SOURCE,
    VELOCITY,
    WIDTH,
)
from solarflow.atmospheres.milne_eddington.quiet import shift_quiet_profile, tabulate_shifts
from solarflow.atmospheres.milne_eddington.sampling import by_azimuth, convolve, find_angles, new_points, ring_for
from solarflow.atmospheres.milne_eddington.transfer import N_ROWS, SOLUTION, emerge
from solarflow.physics.absorption import N_TERMS, ZeemanTables, absorb, zeeman_tables
from solarflow.physics.instrument import Instrument
from solarflow.physics.kernel import STRIP, Kernel, Workspace
from solarflow.simd.arrays import index, lane_array, lanes, local, local_complex
from solarflow.simd.compiling import inline
from solarflow.simd.lanes import LANES, Lanes, broadcast

N_COLUMNS = 1 + N_PARAMETERS


class _Tables(NamedTuple):
    zeeman: ZeemanTables
    band: np.ndarray  # (sample, 2): the range of grid points that each sample sees
    response: np.ndarray  # (sample, point in the band)
    quiet: np.ndarray  # (shift, sample), or no rows for a model without filling factor


class _Scratch(NamedTuple):
    angles: np.ndarray
    quiet: np.ndarray  # (sample, 2): the shifted quiet profile and its derivative
    ring: np.ndarray


class ForwardModel(_Tables, Kernel):
    """The plain and the full model share this kernel, so that it is compiled once."""

    __slots__ = ()
    COLUMNS, SPECTRA, ROWS = N_COLUMNS, 4, N_ROWS
    reach, move = steps.reach, steps.move

    def samples(self) -> int:
        return len(self.band)

    def scratch(self) -> Any:
        return _Scratch(lane_array(4), lane_array(len(self.band), 2), ring_for(self))

    def begin(self, work: Workspace) -> None:
        find_angles(lanes(work.values), lanes(work.scratch.angles))
        if len(self.quiet):
            for lane in range(LANES):
                shift_quiet_profile(self.quiet, work.values[SHIFT, lane], work.scratch.quiet, lane)

    def observe(self, work: Workspace, start: int, count: int, derivatives: bool) -> None:
        values, angles, ring = lanes(work.values), lanes(work.scratch.angles), lanes(work.scratch.ring, 4, N_ROWS)
        profiles, seen = local_complex(3, N_TERMS), local(4, N_ROWS)
        wrap = len(ring) - 1
        for sample in range(start, start + count):
            first, stop = new_points(self.band, sample)
            for point in range(first, stop):
                field, velocity, width, damping = values[FIELD], values[VELOCITY], values[WIDTH], values[DAMPING]
                absorb(
                    self.zeeman,
                    self.zeeman.strength,
                    index(point),
                    field,
                    velocity,
                    width,
                    damping,
                    derivatives,
                    profiles,
                )
                emerge(profiles, values[OPACITY], angles[0], angles[1], derivatives, ring[index(point & wrap)])
            convolve(self, sample, ring, angles, derivatives, seen)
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
def _assemble(seen: Lanes, work: Workspace, sample: int, slot: int, derivatives: bool) -> None:
    """α (S₀ e₀ + μS₁ K⁻¹e₀) + (1 − α) quiet, weighted."""
    values, strip = lanes(work.values), lanes(work.strip, N_COLUMNS, STRIP)
    weight, quiet = lanes(work.weight, 4)[sample], lanes(work.scratch.quiet, 2)[sample]
    alpha, s0, s1 = values[FILLING], values[SOURCE], values[GRADIENT]
    for s in range(4):
        x, gain = weight[s] * seen[s, SOLUTION], weight[s] * alpha * s1
        unpolarized = weight[0] if s == 0 else broadcast(0.0)
        magnetic = s0 * unpolarized + s1 * x
        strip[s, 0, slot] = alpha * magnetic + (1.0 - alpha) * quiet[0] * unpolarized
        if derivatives:
            for row in range(N_ROWS):
                strip[s, 1 + row, slot] = gain * seen[s, row]
            strip[s, 1 + AZIMUTH, slot] = gain * by_azimuth(seen, s) * (math.pi / 90)
            strip[s, 1 + SOURCE, slot] = alpha * unpolarized
            strip[s, 1 + GRADIENT, slot] = alpha * x
            strip[s, 1 + FILLING, slot] = magnetic - quiet[0] * unpolarized
            strip[s, 1 + SHIFT, slot] = (1.0 - alpha) * quiet[1] * unpolarized
