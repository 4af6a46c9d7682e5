"""Absorption and dispersion profiles φ + iψ of the π, blue and red Zeeman groups (kernel code)."""

from typing import NamedTuple

import numpy as np

from solarflow.physics.faddeeva import INVERSE_ROOT_PI, faddeeva
from solarflow.physics.instrument import Instrument
from solarflow.physics.lines import log_opacities
from solarflow.simd.arrays import index, local_complex
from solarflow.simd.compiling import inline
from solarflow.simd.lanes import ComplexLanes, Lanes, any_lane, broadcast, complex_lanes, imag, real, times_i, where
from solarflow.variables import SPEED_OF_LIGHT

#: e / (4π mₑ c²), in Å⁻¹ G⁻¹.
LORENTZ = 4.668645e-13

PI, BLUE, RED = range(3)
#: Each profile comes with its derivatives by the parameters that shape it.
VALUE, BY_FIELD, BY_VELOCITY, BY_WIDTH, BY_DAMPING = range(5)
N_TERMS = 5
#: A further term, where there is room for it: by the parameter that sets the lines' relative strengths.
BY_RATIO = N_TERMS

# Further than this many Doppler widths, plus this many times a group's own spread, the two-pole
# form of `_far_wing` changes the Stokes profiles by under 3e-5.
_CORE_WIDTHS, _CORE_SPREADS = 9.0, 6.0


class ZeemanTables(NamedTuple):
    """Atomic data. Wavelength offsets are velocities, and splittings are in km/s per gauss."""

    offset: np.ndarray  # (grid point, line): distance from the line's rest wavelength
    strength: np.ndarray  # (line, 2): opacity relative to the first line, and its derivative, which is 0
    first: np.ndarray  # (3 × line + 1,): where each group's components begin
    components: np.ndarray  # (component, 4): splitting s, and strength × (1, s, s²)
    groups: np.ndarray  # (3 × line, 2): mean and standard deviation of s
    velocity_per_width: np.float32  # km/s per mÅ at the first line


def zeeman_tables(instrument: Instrument, velocity_zero: np.ndarray | float) -> ZeemanTables:
    """On an instrument's synthesis grid. Each line is at rest at its `velocity_zero`, in km/s."""
    rest = instrument.rest_wavelengths
    components, groups, first = [], [], [0]
    for line in instrument.lines:
        for q in (0, 1, -1):
            splitting, strength = line.zeeman_pattern(q)
            s = splitting * LORENTZ * line.wavelength * SPEED_OF_LIGHT
            components.append(np.stack([s, strength, strength * s, strength * s**2], axis=1))
            groups.append([strength @ s, np.sqrt(strength @ (s - strength @ s) ** 2)])
            first.append(first[-1] + len(s))
    return ZeemanTables(
        # Differences are taken in float64: at 6302 Å a float32 has steps of 23 m/s.
        offset=((instrument.response.grid[:, None] / rest - 1) * SPEED_OF_LIGHT - velocity_zero).astype(np.float32),
        strength=np.outer(10 ** log_opacities(instrument.lines), [1, 0]).astype(np.float32),
        first=np.array(first),
        components=np.concatenate(components).astype(np.float32),
        groups=np.array(groups, np.float32),
        velocity_per_width=np.float32(1e-3 * SPEED_OF_LIGHT / rest[0]),
    )


@inline
def absorb(
    tables: ZeemanTables,
    strength: Lanes,
    point: int,
    field: Lanes,
    velocity: Lanes,
    width: Lanes,
    a: Lanes,
    derivatives: bool,
    profiles: ComplexLanes,
) -> None:
    """Fill ``profiles[group, term]`` at one grid point, summed over the lines.

    `strength` is as the tables have it, for all pixels or for each. `a` is the damping.
    """
    per_width = 1.0 / width
    per_velocity = per_width * (1.0 / tables.velocity_per_width)
    b = field * per_velocity
    for group in range(3):
        for term in range(N_TERMS if derivatives else 1):
            profiles[group, term] = complex_lanes(0.0, 0.0)
        if profiles.shape[1] > BY_RATIO:
            profiles[group, BY_RATIO] = complex_lanes(0.0, 0.0)

    for line in range(len(tables.strength)):
        u = (tables.offset[point, line] - velocity) * per_velocity
        gf = strength[line, 0]
        for group in range(3):
            w, by_u, by_b = _group(tables, index(3 * line + group), u, a, b)
            profiles[group, VALUE] += gf * w
            if derivatives:
                profiles[group, BY_FIELD] += (gf * per_velocity) * by_b
                profiles[group, BY_VELOCITY] -= (gf * per_velocity) * by_u
                profiles[group, BY_WIDTH] -= (gf * per_width) * (u * by_u + b * by_b)
                profiles[group, BY_DAMPING] += gf * times_i(by_u)
                if profiles.shape[1] > BY_RATIO:
                    profiles[group, BY_RATIO] += strength[line, 1] * w


@inline
def absorb_without_field(
    tables: ZeemanTables, strength: Lanes, point: int, velocity: Lanes, width: Lanes, a: Lanes, profile: Lanes
) -> None:
    """The same for no field, where the groups coincide and only φ counts: fill ``profile[term]``."""
    per_width = 1.0 / width
    per_velocity = per_width * (1.0 / tables.velocity_per_width)
    for term in range(N_TERMS):
        profile[term] = broadcast(0.0)
    if len(profile) > BY_RATIO:
        profile[BY_RATIO] = broadcast(0.0)
    for line in range(len(tables.strength)):
        u = (tables.offset[point, line] - velocity) * per_velocity
        z, near = complex_lanes(u, a), u * u + a * a < _CORE_WIDTHS**2
        w, by_u, _ = _far_wing(z, broadcast(0.0), 0.0, 0.0)
        if any_lane(near):
            core = faddeeva(u, a)
            w, by_u = where(near, core, w), where(near, 2.0 * (complex_lanes(0.0, INVERSE_ROOT_PI) - z * core), by_u)
        gf = strength[line, 0]
        profile[VALUE] += gf * real(w)
        profile[BY_VELOCITY] -= gf * per_velocity * real(by_u)
        profile[BY_WIDTH] -= gf * per_width * u * real(by_u)
        profile[BY_DAMPING] -= gf * imag(by_u)
        if len(profile) > BY_RATIO:
            profile[BY_RATIO] += strength[line, 1] * real(w)


@inline
def _group(tables: ZeemanTables, group: int, u: Lanes, a: Lanes, b: Lanes) -> ComplexLanes:
    """Σ strength · w(u + ia − b s) over a group's components, and its derivatives by u and b."""
    mean, spread = tables.groups[group, 0], tables.groups[group, 1]
    distance = u - b * mean
    radius = _CORE_WIDTHS + _CORE_SPREADS * spread * b
    near = distance * distance + a * a < radius * radius
    if not any_lane(near):
        return _far_wing(complex_lanes(distance, a), b, mean, spread)
    w, by_u, by_b = _core(tables, group, u, a, b)
    if any_lane(~near):
        # Each lane keeps the formula it would take alone, so that no pixel depends on another.
        far = _far_wing(complex_lanes(distance, a), b, mean, spread)
        return where(near, w, far[0]), where(near, by_u, far[1]), where(near, by_b, far[2])
    return w, by_u, by_b


@inline
def _core(tables: ZeemanTables, group: int, u: Lanes, a: Lanes, b: Lanes) -> ComplexLanes:
    """Component by component. As w′ = 2i/√π − 2zw, the derivatives follow from three moments of w."""
    moments = local_complex(3)
    for n in range(3):
        moments[n] = complex_lanes(0.0, 0.0)
    for k in range(tables.first[group], tables.first[index(group + 1)]):
        component = tables.components[index(k)]
        w = faddeeva(u - b * component[0], a)
        for n in range(3):
            moments[n] += component[1 + n] * w
    z, constant = complex_lanes(u, a), complex_lanes(0.0, INVERSE_ROOT_PI)
    by_u = 2.0 * (constant - z * moments[0] + b * moments[1])
    by_b = 2.0 * (z * moments[1] - b * moments[2] - tables.groups[group, 0] * constant)
    return moments[0], by_u, by_b


@inline
def _far_wing(z: ComplexLanes, b: Lanes, mean: float, spread: float) -> ComplexLanes:
    """The whole group as (i/√π) z / (z² − m₂), which has its centre and its second moment m₂."""
    m2 = 0.5 + (spread * b) * (spread * b)
    pole = 1.0 / (z * z - m2)
    scaled = times_i(INVERSE_ROOT_PI * pole)
    w = z * scaled
    by_u = scaled * (-1.0 - (m2 + m2) * pole)
    return w, by_u, (b * (spread * (spread + spread))) * (w * pole) - mean * by_u
