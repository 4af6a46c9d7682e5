"""Errors of the fitted parameters (kernel code)."""

import math
from typing import NamedTuple

import numpy as np

from solarflow.fitting.normal_equations import PRIOR, RIDGE, factorize, quadratic_form, substitute
from solarflow.physics.kernel import Constraints, Curvature, Kernel, ignorance
from solarflow.simd.arrays import local
from solarflow.simd.compiling import class_constant, inline, routine
from solarflow.simd.functions import clip, maximum, minimum
from solarflow.simd.lanes import Lanes, any_lane, broadcast, sqrt, where

#: Residuals count as misfit from this many standard deviations above those of noise.
_CHANCE = 3.0
#: Each fitted parameter passes up to this much of the others' noise into the χ² of a Stokes parameter of low weight.
_LEAK = 0.3
#: What misfit adds to the variance of I, Q, U and V, set so that errors hold on simulated distorted profiles.
_OF_MISFIT = (0.02, 0.05, 0.05, 0.018)


class NoiseModel(NamedTuple):
    """What noise alone does to a fit, and what is to be said of its errors."""

    variance: np.ndarray  # (stokes,): of a weighted residual, which is the weight squared
    samples: float  # in each Stokes parameter
    points: float  # in all that are used
    chi2: float  # of noise alone
    pairs: np.ndarray  # (pair, 2): the parameters whose errors' correlation is wanted
    has_prior: bool


@routine
def weigh_residuals(
    by_stokes: Lanes, observed: Lanes, weight: Lanes, trust: Lanes, n: int, noise: NoiseModel, middle: Lanes
) -> Lanes:
    """Fill `middle` with M = Σ varianceₛ Hₛ, the covariance of χ²'s gradient. Returns the least of those variances.

    Residuals above the noise are not spread over all samples, as noise is, but lie in a few shapes like those that the
    fit takes up. They also show what share of any signal is not the model's, even where the fit takes all of that up.
    """
    variance, signal, excess = local(4), local(4), local(4)
    white = least = broadcast(np.inf)
    for s in range(4):
        variance[s] = noise.variance[s] * (broadcast(1.0) if s else trust * trust)
        if noise.variance[s] > 0:  # what all share is a noise that was understated
            white = minimum(by_stokes[s, 0, 0] / variance[s], white)
    scatter, white = math.sqrt(2 / noise.samples), white / noise.samples
    white = maximum(minimum(white * (1 + scatter), 2.0 * white - 1.0), 1.0)  # the least of four is a low one
    by_chance = noise.samples * (1 + _CHANCE * scatter)
    for s in range(4):
        allowed = white * (variance[s] * by_chance + _LEAK * n * (1.0 - variance[s]))
        signal[s], excess[s] = broadcast(1e-20), maximum(by_stokes[s, 0, 0] - allowed, 0.0)
    if any_lane(excess[0] + excess[1] + excess[2] + excess[3] > 0.0):
        _measure_signal(observed, weight, signal)
    share = excess[0] / signal[0] + (excess[1] + excess[2] + excess[3]) / (signal[1] + signal[2] + signal[3])
    # A spread within the pixel biases the fit in proportion, and leaves a residual that goes as its square.
    share, linear = sqrt(share), signal[1] + signal[2]
    # Which of Q and U a field shows in depends on the frame, and a spread of inclinations mixes them with V.
    signal[1] = signal[2] = linear + 0.5 * sqrt(linear * signal[3])
    signal[3] += linear
    # One standard deviation above the mean, so that chance seldom passes for misfit.
    allowance = noise.samples + math.sqrt(2 * noise.samples)
    for s in range(4):
        variance[s] = maximum(by_stokes[s, 0, 0] / allowance, variance[s])
        variance[s] += _OF_MISFIT[s] * (share * signal[s] if s else excess[0])
        if noise.variance[s] > 0:
            least = minimum(variance[s], least)
    for i in range(1, n + 1):
        for j in range(1, i + 1):
            total = by_stokes[PRIOR, i, j]
            for s in range(4):
                total += variance[s] * by_stokes[s, i, j]
            middle[i, j] = total
    return minimum(least, 1.0) if noise.has_prior else least


@inline
def _measure_signal(observed: Lanes, weight: Lanes, signal: Lanes) -> None:
    """Add each Stokes parameter's weighted sum of squares: of I, about its mean."""
    overlap, norm = broadcast(0.0), broadcast(1e-20)
    for sample in range(len(observed)):
        overlap += observed[sample, 0] * weight[sample, 0]
        norm += weight[sample, 0] * weight[sample, 0]
        for s in range(4):
            signal[s] += observed[sample, s] * observed[sample, s]
    signal[0] = maximum(signal[0] - overlap * (overlap / norm), 1e-5 * signal[0])


@routine
def estimate_errors(
    model: Kernel,
    at: Curvature,
    best: Lanes,
    limits: Constraints,
    pairs: np.ndarray,
    errors: Lanes,
    correlations: Lanes,
) -> None:
    """Errors and correlations from the covariance H⁻¹ M H⁻¹, with H = Σ Hₛ. Weights make H⁻¹ alone wrong."""
    n, most, f = limits.size, class_constant(model, "COLUMNS"), limits.filling
    products, middle, least = at.products, at.middle, at.least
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
    _correlate(pairs, columns, halves, deviation, n, correlations)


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
