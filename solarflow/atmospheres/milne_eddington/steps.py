"""How far, and along which curves, a fit moves the Milne-Eddington parameters (kernel code)."""

import math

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
from solarflow.physics.kernel import Constraints, Kernel
from solarflow.simd.compiling import inline
from solarflow.simd.functions import arctan2, clip, maximum, minimum, modulo, sin_cos
from solarflow.simd.lanes import Lanes, broadcast, sqrt, where

# Width, opacity and damping trade against each other along power laws, so steps are taken in their
# logarithms. The damping's is of its value plus this, which lets it reach zero.
_DAMPING_OFFSET = 0.1
_WEAK_FIELD = 500.0  # G
#: A share of the light below which an element hardly shows in Stokes I.
_FAINT = 0.1


def reach(model: Kernel, best: Lanes, limits: Constraints, out: Lanes) -> None:
    """See `Kernel.reach`."""
    _reach(best, out)


def reach_unresolved(model: Kernel, best: Lanes, limits: Constraints, out: Lanes) -> None:
    """The polarization of a faint element is linear along `move_unresolved`, however far that turns its field."""
    _reach(best, out)
    faintness = maximum(_FAINT / best[FILLING], 1.0)
    for p in (INCLINATION, AZIMUTH, FILLING):
        out[p] *= faintness
    if limits.low[FILLING] < limits.high[FILLING]:
        out[FIELD] = minimum(best[FIELD] + 1.0, out[FIELD])
    out[BROADENING] = broadcast(0.3)
    if len(best) > RATIO:
        out[RATIO] = 0.7 * best[RATIO]


def move(model: Kernel, best: Lanes, step: Lanes, limits: Constraints, trial: Lanes) -> None:
    """Follow the step along the curves on which the model is most nearly linear."""
    _move_each(best, step, trial)
    # The profiles are linear in α S₀ and α μS₁.
    filling = clip(trial[FILLING], limits.low[FILLING], limits.high[FILLING])
    for p in (SOURCE, GRADIENT):
        trial[p] = best[p] + step[p] * (best[FILLING] / filling)
    if limits.floor[FIELD] < 0:
        _move_field(best, step, trial)
    _wrap(limits, trial)


def move_unresolved(model: Kernel, best: Lanes, step: Lanes, limits: Constraints, trial: Lanes) -> None:
    """The same. Unless they saturate, the profiles are linear in wB cos γ and w (B sin γ)² (cos 2χ, sin 2χ)."""
    _move_each(best, step, trial)
    if limits.floor[FIELD] < 0:
        sin, cos = sin_cos(best[INCLINATION])
        field, w = best[FIELD], best[FILLING]
        turn, across = field * step[INCLINATION] * (math.pi / 180), field * sin
        flux = (w * (field + step[FIELD]) + step[FILLING] * field) * cos - w * turn * sin
        q = across * ((w + step[FILLING]) * across + 2.0 * w * (step[FIELD] * sin + turn * cos))
        u = w * across * across * step[AZIMUTH] * (math.pi / 90)
        power, strength = sqrt(q * q + u * u), field + step[FIELD] / (1.0 - 0.5 * step[FIELD] / (field + 1.0))
        filling = clip(filling_for(flux, power, strength), limits.low[FILLING], limits.high[FILLING])
        filling = where(abs(step[FILLING]) > 0.0, filling, w)
        along, across = flux / filling, sqrt(power / filling)
        weak = w * field < _WEAK_FIELD
        trial[FIELD] = where(weak, sqrt(along * along + across * across), trial[FIELD])
        trial[INCLINATION] = where(weak, arctan2(across, along), trial[INCLINATION])
        trial[AZIMUTH] = where(weak, best[AZIMUTH] + 0.5 * arctan2(u, q), trial[AZIMUTH])
        trial[FILLING] = where(weak, filling, trial[FILLING])
    _wrap(limits, trial)


@inline
def filling_for(flux: Lanes, power: Lanes, field: Lanes) -> Lanes:
    """The w that gives a field of this strength the flux wB cos γ and the power w (B sin γ)²."""
    square = field * field
    return (power + sqrt(power * power + 4.0 * square * flux * flux)) / (2.0 * square)


@inline
def _reach(best: Lanes, out: Lanes) -> None:
    out[FIELD] = 300.0 + 0.3 * best[FIELD]
    out[INCLINATION] = broadcast(45.0)
    out[AZIMUTH] = broadcast(45.0)
    out[VELOCITY] = broadcast(1.5)
    out[WIDTH] = 0.5 * best[WIDTH]
    out[OPACITY] = 0.01 + best[OPACITY]
    out[DAMPING] = _DAMPING_OFFSET + best[DAMPING]
    out[SOURCE] = out[GRADIENT] = 0.5 * (abs(best[SOURCE]) + abs(best[GRADIENT]))
    out[FILLING] = 0.5 * best[FILLING]
    out[SHIFT] = broadcast(2.0)


@inline
def _move_each(best: Lanes, step: Lanes, trial: Lanes) -> None:
    for p in range(len(best)):
        trial[p] = best[p] + step[p]
    for p, offset in ((WIDTH, 0.0), (OPACITY, 1e-3), (DAMPING, _DAMPING_OFFSET)):
        trial[p] = best[p] + step[p] / (1.0 - 0.5 * step[p] / (best[p] + offset))


@inline
def _wrap(limits: Constraints, trial: Lanes) -> None:
    if limits.floor[INCLINATION] < 0:
        trial[INCLINATION] = 180.0 - abs(modulo(trial[INCLINATION], 360.0) - 180.0)
    if limits.floor[AZIMUTH] < 0:
        trial[AZIMUTH] = modulo(trial[AZIMUTH], 180.0)


@inline
def _move_field(best: Lanes, step: Lanes, trial: Lanes) -> None:
    """A weak field's profiles are linear in B cos γ and (B sin γ)² (cos 2χ, sin 2χ)."""
    sin, cos = sin_cos(best[INCLINATION])
    turn = best[FIELD] * step[INCLINATION] * (math.pi / 180)
    along = (best[FIELD] + step[FIELD]) * cos - turn * sin
    across = best[FIELD] * sin
    q = across * (across + 2.0 * (step[FIELD] * sin + turn * cos))
    u = across * across * step[AZIMUTH] * (math.pi / 90)
    across = sqrt(sqrt(q * q + u * u))
    weak = best[FIELD] < _WEAK_FIELD
    trial[FIELD] = where(weak, sqrt(along * along + across * across), trial[FIELD])
    trial[INCLINATION] = where(weak, arctan2(across, along), trial[INCLINATION])
    trial[AZIMUTH] = where(weak, best[AZIMUTH] + 0.5 * arctan2(u, q), trial[AZIMUTH])
