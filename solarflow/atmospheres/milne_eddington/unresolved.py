"""The kernel of an element that shares its pixel with its own atmosphere without a field.

The filling factor is here the element's share w of the light. Velocity and width are means over the two parts by those
shares, so that Stokes I fixes them however faint the element is. In a strong field the rest is stray light or stands in
for blends, and the velocity becomes the element's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from solarflow.atmospheres.milne_eddington import steps, valley
from solarflow.atmospheres.milne_eddington.parameters import (
    AZIMUTH,
    BROADENING,
    DAMPING,
    FIELD,
    FILLING,
    GRADIENT,
    INCLINATION,
    OPACITY,
    RATIO,
    SHIFT,
    SOURCE,
    VELOCITY,
    WIDTH,
)
from solarflow.atmospheres.milne_eddington.sampling import by_azimuth, convolve, find_angles, new_points, ring_for
from solarflow.atmospheres.milne_eddington.transfer import N_ROWS, RATIO_ROW, SOLUTION, emerge, emerge_without_field
from solarflow.physics.absorption import N_TERMS, ZeemanTables, absorb, absorb_without_field, zeeman_tables
from solarflow.physics.instrument import Instrument
from solarflow.physics.kernel import STRIP, Kernel, Workspace
from solarflow.physics.lines import excitations
from solarflow.simd.arrays import index, lane_array, lanes, local, local_complex
from solarflow.simd.compiling import class_constant, inline
from solarflow.simd.functions import clip, exp, log
from solarflow.simd.lanes import Lanes, broadcast

#: The field-free spectrum follows the element's four.
_REST = 4
#: Over these flux densities, in G, the rest loses its say in the velocity.
OWN_VELOCITY = (400.0, 900.0)


class _Tables(NamedTuple):
    zeeman: ZeemanTables
    band: np.ndarray  # (sample, 2): the range of grid points that each sample sees
    response: np.ndarray  # (sample, point in the band)
    powers: np.ndarray  # (line,): of the line ratio, in each line's strength


class _Scratch(NamedTuple):
    angles: np.ndarray
    say: np.ndarray  # the rest's in the velocity, and its derivatives by strength and by share
    strength: np.ndarray  # (line, 2)
    ring: np.ndarray


class UnresolvedModel(_Tables, Kernel):
    """For lines whose relative strengths are known."""

    __slots__ = ()
    COLUMNS, SPECTRA, ROWS, TERMS, SUMMARY = 2 + BROADENING, 5, N_ROWS, N_TERMS, valley.SIZE
    reach, move, summarize = steps.reach_unresolved, steps.move_unresolved, valley.summarize

    def samples(self) -> int:
        return len(self.band)

    def scratch(self) -> Any:
        return _Scratch(lane_array(4), lane_array(3), lane_array(len(self.powers), 2), ring_for(self))

    def begin(self, work: Workspace) -> None:
        values, strength = lanes(work.values), lanes(work.scratch.strength)
        find_angles(values, lanes(work.scratch.angles))
        _find_say(values[FIELD], values[FILLING], lanes(work.scratch.say))
        ratio = values[RATIO] if len(values) > RATIO else broadcast(1.0)
        for line in range(len(strength)):
            strength[line, 0] = self.zeeman.strength[line, 0] * exp(self.powers[line] * log(ratio))
            strength[line, 1] = strength[line, 0] * self.powers[line] / ratio

    def observe(self, work: Workspace, start: int, count: int, derivatives: bool) -> None:
        rows, terms = class_constant(self, "ROWS"), class_constant(self, "TERMS")
        values, angles, ring = lanes(work.values), lanes(work.scratch.angles), lanes(work.scratch.ring, 5, rows)
        profiles, profile, seen = local_complex(3, terms), local(terms), local(5, rows)
        strength, strip = lanes(work.scratch.strength, 2), lanes(work.strip, class_constant(self, "COLUMNS"), STRIP)
        say, weights = lanes(work.scratch.say), lanes(work.weight, 4)
        w, shift, broadening, a = values[FILLING], values[SHIFT], values[BROADENING], values[DAMPING]
        velocity, width = values[VELOCITY] - say[0] * shift, values[WIDTH] / (w + (1.0 - w) * broadening)
        for sample in range(start, start + count):
            first, stop = new_points(self.band, sample)
            for point in range(first, stop):
                at, out = index(point), ring[index(point & (len(ring) - 1))]
                absorb(self.zeeman, strength, at, values[FIELD], velocity, width, a, derivatives, profiles)
                emerge(profiles, values[OPACITY], angles[0], angles[1], derivatives, out)
                absorb_without_field(self.zeeman, strength, at, velocity + shift, width * broadening, a, profile)
                emerge_without_field(profile, values[OPACITY], out[_REST])
            convolve(self, sample, ring, angles, derivatives, seen)
            _assemble(seen, values, say, width, weights[index(sample)], strip, index(sample - start), derivatives)


class RatioModel(UnresolvedModel):
    """For lines of unlike excitation, with the derivative by their ratio."""

    __slots__ = ()
    COLUMNS, ROWS, TERMS = 2 + RATIO, N_ROWS + 1, N_TERMS + 1


def unresolved_model(instrument: Instrument, velocity_zero: Any = 0.0, ratio: bool = False) -> UnresolvedModel:
    """For an instrument with rising wavelengths. The `ratio` is that of the line most unlike the first."""
    (_, band, weights), levels = instrument.response, excitations(instrument.lines)
    powers = ratio * levels / (levels[abs(levels).argmax()] or 1)
    kind = RatioModel if ratio else UnresolvedModel
    return kind(zeeman_tables(instrument, velocity_zero), band, weights.astype(np.float32), powers.astype(np.float32))


@inline
def _find_say(field: Lanes, w: Lanes, say: Lanes) -> None:
    per_gauss = 1 / (OWN_VELOCITY[1] - OWN_VELOCITY[0])
    rise = clip((w * field - OWN_VELOCITY[0]) * per_gauss, 0.0, 1.0)
    left, slope = 1.0 - rise * rise * (3.0 - 2.0 * rise), (w - 1.0) * 6.0 * per_gauss * rise * (1.0 - rise)
    say[0], say[1], say[2] = (1.0 - w) * left, slope * w, slope * field - left


@inline
def _assemble(
    seen: Lanes, values: Lanes, say: Lanes, width: Lanes, weight: Lanes, strip: Lanes, slot: int, derivatives: bool
) -> None:
    """S₀ e₀ + μS₁ (w K⁻¹e₀ + (1 − w) e₀ / (1 + η₀φ)), weighted. `width` is the element's."""
    w, broadening, s1, zero = values[FILLING], values[BROADENING], values[GRADIENT], broadcast(0.0)
    for s in range(4):
        own, rest, out = seen[s], seen[_REST], strip[s]
        unpolarized = weight[0] if s == 0 else zero
        x, y = weight[s] * own[SOLUTION], unpolarized * rest[SOLUTION]
        mixed = y + w * (x - y)
        out[0, slot] = values[SOURCE] * unpolarized + s1 * mixed
        if not derivatives:
            continue
        gain, share = weight[s] * w * s1, unpolarized * (1.0 - w) * s1
        for row in (FIELD, INCLINATION, OPACITY, DAMPING):
            out[1 + row, slot] = gain * own[row] + share * rest[row]
        if len(own) > RATIO_ROW:
            out[1 + RATIO, slot] = gain * own[RATIO_ROW] + share * rest[RATIO_ROW]
        out[1 + AZIMUTH, slot] = gain * by_azimuth(seen, s) * (math.pi / 90)
        out[1 + SOURCE, slot], out[1 + GRADIENT, slot] = unpolarized, mixed
        out[1 + VELOCITY, slot] = moved = gain * own[VELOCITY] + share * rest[VELOCITY]
        widened = (gain * own[WIDTH] + share * broadening * rest[WIDTH]) * (width / values[WIDTH])
        out[1 + WIDTH, slot] = widened
        out[1 + SHIFT, slot] = share * rest[VELOCITY] - say[0] * moved
        out[1 + FIELD, slot] -= say[1] * values[SHIFT] * moved
        out[1 + BROADENING, slot] = width * (share * rest[WIDTH] - (1.0 - w) * widened)
        out[1 + FILLING, slot] = s1 * (x - y) - say[2] * values[SHIFT] * moved - width * (1.0 - broadening) * widened
