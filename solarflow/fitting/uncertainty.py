"""Errors of the fitted parameters (kernel code)."""

import math
from typing import NamedTuple

import numpy as np

from solarflow.fitting.normal_equations import RIDGE, factorize, quadratic_form, substitute
from solarflow.physics.kernel import Constraints, Kernel, ignorance
from solarflow.simd.arrays import local
from solarflow.simd.compiling import class_constant, inline, routine
from solarflow.simd.functions import clip, maximum, minimum
from solarflow.simd.lanes import Lanes, broadcast, sqrt, where


class NoiseModel(NamedTuple):
    """What noise alone does to a fit, and what is to be said of its errors."""

    variance: np.ndarray  # (stokes,): of a weighted residual, which is the weight squared
    samples: float  # in each Stokes parameter
    points: float  # in all that are used
    chi2: float  # of noise alone
    pairs: np.ndarray  # (pair, 2): the parameters whose errors' correlation is wanted


@routine
def estimate_errors(
    model: Kernel,
    by_stokes: Lanes,
    products: Lanes,
    best: Lanes,
    limits: Constraints,
    noise: NoiseModel,
    errors: Lanes,
    correlations: Lanes,
) -> None:
    """Errors and correlations from the covariance H⁻¹ M H⁻¹, with H = Σ Hₛ and M = Σ varianceₛ Hₛ.

    Weights make H⁻¹ alone wrong. A Stokes parameter's variance is that of its noise or of its
    residuals, whichever is larger, so errors grow where the model fits badly.
    """
    n, most, f = limits.size, class_constant(model, "COLUMNS"), limits.filling
    variance, middle = local(4), local(most, most)
    least = broadcast(np.inf)
    # One standard deviation above the mean, so that chance seldom passes for misfit.
    allowance = noise.samples + math.sqrt(2 * noise.samples)
    for s in range(4):
        variance[s] = maximum(by_stokes[s, 0, 0] / allowance, noise.variance[s])
        if noise.variance[s] > 0:
            least = minimum(variance[s], least)
    for i in range(1, n + 1):
        for j in range(1, i + 1):
            total = broadcast(0.0)
            for s in range(4):
                total += variance[s] * by_stokes[s, i, j]
            middle[i, j] = total

    scale, diagonal, widest = local(most), local(most), local(most)
    ignorance(best, limits, widest)
    for p in range(n):
        prior = RIDGE * products[1 + p, 1 + p] + least / (widest[p] * widest[p])
        middle[1 + p, 1 + p] += least * prior
        scale[p] = (limits.low[p] < limits.high[p]) * 1.0 / sqrt(products[1 + p, 1 + p] + prior)
        diagonal[p] = broadcast(1.0)

    factor, filling, deviation = local(most, most), local(most), local(most)
    columns, halves = local(most, most), local(most, most)
    factorize(products, scale, diagonal, n, factor)
    for p in range(len(best)):
        errors[p] = broadcast(0.0)
    if n > f:
        _inverse_column(factor, scale, n, f, filling)
    for p in range(n):
        column = columns[p]
        _inverse_column(factor, scale, n, p, column)
        if n > f and p != f:
            # A filling factor that rests at 1 cannot scatter, so the others do not scatter with it.
            resting = (best[f] >= 1.0) & (filling[f] > 0.0)
            share = where(resting, column[f] / filling[f], 0.0)
            for k in range(n):
                column[k] -= share * filling[k]
        # M ≥ least · H, which holds the result up where cancellation eats the quadratic form.
        deviation[p] = sqrt(maximum(quadratic_form(middle, column, n, halves[p]), least * abs(column[p])))
        errors[p] = minimum(deviation[p], widest[p])
    _correlate(noise.pairs, columns, halves, deviation, n, correlations)


@inline
def _correlate(pairs: np.ndarray, columns: Lanes, halves: Lanes, deviation: Lanes, n: int, correlations: Lanes) -> None:
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0], pairs[pair, 1]
        correlations[pair] = covariance = broadcast(0.0)
        if max(a, b) < n:
            for k in range(n):
                covariance += columns[a, k] * halves[b, k] + columns[b, k] * halves[a, k]
            correlations[pair] = clip(covariance / maximum(deviation[a] * deviation[b], 1e-30), -1.0, 1.0)


@inline
def _inverse_column(factor: Lanes, scale: Lanes, n: int, p: int, out: Lanes) -> None:
    for k in range(n):
        out[k] = broadcast(1.0 if k == p else 0.0)
    substitute(factor, scale, n, out)
