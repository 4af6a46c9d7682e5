"""The valley of χ² along which field strength and filling factor trade against each other (kernel code).

Weak polarization measures the flux wB cos γ and the power w (B sin γ)², and little else. The profiles are nearly linear
in those two and in B², so the tangent at one point of the valley describes all of it.
"""

import math

from solarflow.atmospheres.milne_eddington.parameters import AZIMUTH, FIELD, FILLING, INCLINATION
from solarflow.fitting.normal_equations import RIDGE, factorize, quadratic_form, substitute
from solarflow.physics.kernel import Constraints, Curvature, Kernel
from solarflow.simd.arrays import local
from solarflow.simd.compiling import class_constant, inline
from solarflow.simd.functions import maximum, minimum, sin_cos
from solarflow.simd.lanes import Lanes, broadcast, sqrt, where

SIZE = 12
#: At the fit's strength: flux, power, and the power that is 45° round; then their variances, and their slopes by B.
FLUX, POWER, ROUND = range(3)
VARIANCE, SLOPE = 3, 6
#: The curvature and the slope of the logarithm of the likelihood, by B.
INFORMATION, SCORE = 9, 10
#: The share of those two that misfit has left, of what residuals of that size would if they were noise.
BELIEVED = 11


def summarize(model: Kernel, at: Curvature, best: Lanes, limits: Constraints, out: Lanes) -> None:
    """See `Kernel.summarize`. The prior on the strength only keeps the descent on the tangent, and is left out."""
    n, most, products = limits.size, class_constant(model, "COLUMNS"), at.products
    scale, diagonal, factor = local(most), local(most), local(most, most)
    step, direction, column, slopes, half = local(most), local(most), local(most), local(3, most), local(most)
    for p in range(n):
        scale[p] = (
            (p != FIELD and limits.low[p] < limits.high[p]) * 1.0 / sqrt(products[1 + p, 1 + p] * (1 + RIDGE) + 1e-12)
        )
        if p != FILLING:
            scale[p] = where((best[p] > limits.floor[p]) & (best[p] < limits.ceiling[p]), scale[p], 0.0)
        diagonal[p], step[p], direction[p] = broadcast(1.0), products[1 + p, 0], -products[1 + p, 1 + FIELD]
    factorize(products, scale, diagonal, n, factor)
    substitute(factor, scale, n, step)
    substitute(factor, scale, n, direction)
    direction[FIELD] = broadcast(1.0)

    _observables(best, n, out, slopes)
    for k in range(3):
        for p in range(n):
            column[p] = slopes[k, p]
        substitute(factor, scale, n, column)
        out[k] += _dot(slopes[k], step, n)
        out[VARIANCE + k] = maximum(quadratic_form(at.middle, column, n, half), at.least * _dot(slopes[k], column, n))
        out[SLOPE + k] = _dot(slopes[k], direction, n)

    guide, pull = at.prior[1 + FIELD, 1 + FIELD], -at.prior[1 + FIELD, 0]
    for p in range(n):
        pull += direction[p] * products[1 + p, 0]
    curvature = maximum(quadratic_form(products, direction, n, half) - guide, 1e-14)
    trust = curvature / maximum(quadratic_form(at.middle, direction, n, half) - guide, at.least * curvature)
    out[INFORMATION], out[SCORE] = trust * curvature, trust * pull
    out[BELIEVED] = minimum(trust * at.scatter, 1.0)


@inline
def _observables(best: Lanes, n: int, out: Lanes, slopes: Lanes) -> None:
    sin, cos = sin_cos(best[INCLINATION])
    w, along, across = best[FILLING], best[FIELD] * cos, best[FIELD] * sin
    out[FLUX], out[POWER], out[ROUND] = w * along, w * across * across, broadcast(0.0)
    for k in range(3):
        for p in range(n):
            slopes[k, p] = broadcast(0.0)
    slopes[FLUX, FIELD], slopes[POWER, FIELD] = w * cos, 2.0 * w * across * sin
    slopes[FLUX, INCLINATION] = -w * across * (math.pi / 180)
    slopes[POWER, INCLINATION] = w * across * along * (math.pi / 90)
    slopes[FLUX, FILLING], slopes[POWER, FILLING] = along, across * across
    slopes[ROUND, AZIMUTH] = out[POWER] * (math.pi / 90)


@inline
def _dot(x: Lanes, y: Lanes, n: int) -> Lanes:
    total = broadcast(0.0)
    for p in range(n):
        total += x[p] * y[p]
    return total
