"""One bounded Levenberg-Marquardt step (kernel code)."""

import math
from typing import NamedTuple

import numpy as np

from solarflow.fitting.normal_equations import RIDGE, factorize, quadratic_form, substitute
from solarflow.simd.arrays import local
from solarflow.simd.compiling import inline, routine
from solarflow.simd.functions import arctan2, clip, minimum, modulo, sin_cos
from solarflow.simd.lanes import Lanes, any_lane, broadcast, sqrt, where
from solarflow.variables import (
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

# Width, opacity and damping trade against each other along power laws, so steps are taken in their
# logarithms. The damping's is of its value plus this, which lets it reach zero.
_DAMPING_OFFSET = 0.1
_WEAK_FIELD = 500.0  # G


class Constraints(NamedTuple):
    """Where the parameters may go. A parameter is fixed where its bounds are equal."""

    low: np.ndarray
    high: np.ndarray
    #: The bounds that are walls. They are infinite where a parameter passes through instead: an angle
    #: with its whole range comes round again, and a field free to turn reverses.
    floor: np.ndarray
    ceiling: np.ndarray
    #: The number of leading parameters that the fit considers.
    size: int


@routine
def propose(products: Lanes, best: Lanes, damping: Lanes, limits: Constraints, trial: Lanes) -> Lanes:
    """Put the next atmosphere to try in `trial`, and return the fall in χ² that it should bring."""
    n = limits.size
    reach, scale, diagonal = local(N_PARAMETERS), local(N_PARAMETERS), local(N_PARAMETERS)
    step, factor = local(N_PARAMETERS), local(N_PARAMETERS, N_PARAMETERS)
    _reach(best, reach)
    for p in range(n):
        curvature, gradient = products[1 + p, 1 + p], products[1 + p, 0]
        # This holds back a parameter that the data barely feel, and fades at the minimum.
        restraint = (0.3 * abs(gradient) + 0.01 / reach[p]) / reach[p]
        total = curvature * (1.0 + damping + RIDGE) + restraint
        scale[p] = where(_blocked(best[p], gradient, limits, p), 0.0, 1.0 / sqrt(total))
        diagonal[p] = broadcast(1.0)
        step[p] = gradient

    for attempt in range(2):
        factorize(products, scale, diagonal, n, factor)
        substitute(factor, scale, n, step)
        again = False
        for p in range(n):
            blocked = _blocked(best[p], step[p], limits, p) & (scale[p] > 0.0)
            scale[p] = where(blocked, 0.0, scale[p])
            again |= any_lane(blocked)
        if attempt or not again:
            break
        for p in range(n):
            step[p] = products[1 + p, 0]

    shrink = broadcast(1.0)
    for p in range(n):
        shrink = minimum(reach[p] / abs(step[p]), shrink)
    slope = broadcast(0.0)
    for p in range(n):
        slope += step[p] * products[1 + p, 0]
    promise = 2.0 * slope - quadratic_form(products, step, n, local(N_PARAMETERS))
    for p in range(N_PARAMETERS):
        step[p] = shrink * step[p] if p < n else broadcast(0.0)
    _move(best, step, limits, trial)
    return promise


@inline
def _reach(best: Lanes, reach: Lanes) -> None:
    """The longest step in each parameter over which the linear model is of any use."""
    reach[FIELD] = 300.0 + 0.3 * best[FIELD]
    reach[INCLINATION] = broadcast(45.0)
    reach[AZIMUTH] = broadcast(45.0)
    reach[VELOCITY] = broadcast(1.5)
    reach[WIDTH] = 0.5 * best[WIDTH]
    reach[OPACITY] = 0.01 + best[OPACITY]
    reach[DAMPING] = _DAMPING_OFFSET + best[DAMPING]
    reach[SOURCE] = reach[GRADIENT] = 0.5 * (abs(best[SOURCE]) + abs(best[GRADIENT]))
    reach[FILLING] = 0.5 * best[FILLING]
    reach[SHIFT] = broadcast(2.0)


@inline
def _blocked(value: Lanes, direction: Lanes, limits: Constraints, p: int) -> Lanes:
    """Whether a parameter stands at a bound and is not heading away from it."""
    return ((value <= limits.floor[p]) & (direction <= 0.0)) | ((value >= limits.ceiling[p]) & (direction >= 0.0))


@inline
def _move(best: Lanes, step: Lanes, limits: Constraints, trial: Lanes) -> None:
    """Follow the step along the curves on which the model is most nearly linear."""
    for p in range(N_PARAMETERS):
        trial[p] = best[p] + step[p]
    for p, offset in ((WIDTH, 0.0), (OPACITY, 1e-3), (DAMPING, _DAMPING_OFFSET)):
        trial[p] = best[p] + step[p] / (1.0 - 0.5 * step[p] / (best[p] + offset))
    # The profiles are linear in α S₀ and α μS₁.
    filling = clip(trial[FILLING], limits.low[FILLING], limits.high[FILLING])
    for p in (SOURCE, GRADIENT):
        trial[p] = best[p] + step[p] * (best[FILLING] / filling)
    if limits.floor[FIELD] < 0:
        _move_field(best, step, trial)
    if limits.floor[INCLINATION] < 0:
        trial[INCLINATION] = 180.0 - abs(modulo(trial[INCLINATION], 360.0) - 180.0)
    if limits.floor[AZIMUTH] < 0:
        trial[AZIMUTH] = modulo(trial[AZIMUTH], 180.0)
    for p in range(N_PARAMETERS):
        trial[p] = clip(trial[p], limits.low[p], limits.high[p])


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
