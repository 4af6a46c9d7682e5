"""The evidence of one α for many spectra, and its global maximum (kernel code).

With `gamma` and `power` = d² of the penalised modes, cost = −2 ln Z = Σ ln(1 + γ/α) + d² α/(α + γ).
"""

import math

import numpy as np

from solarflow.simd.compiling import kernel, routine

#: Of the grid in ln α. No term of the cost bends faster than over a unit, so no maximum hides between points.
STEP = 0.5
#: How far in ln α the search goes below the grid, where the cost has one minimum at most.
BELOW_GRID = 150.0


@kernel
def best_log_alpha(gamma: np.ndarray, power: np.ndarray, costs: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """For each spectrum, polish every minimum of its `costs` on the `grid` that could be the lowest."""
    found, work, last = np.full(len(power), np.nan), np.empty((2, len(gamma))), len(grid) - 1
    for spectrum in range(len(power)):
        cost, lowest, best = costs[spectrum], np.inf, np.nan
        for value in cost:
            lowest = min(lowest, value)
        for k in range(len(grid)):
            left, right = cost[max(k - 1, 0)], cost[min(k + 1, last)]
            bend = left + right - 2 * cost[k]
            if cost[k] > min(left, right) or (k and cost[k] - bend > lowest):
                continue
            start = grid[k] + (STEP * (left - right) / (2 * bend) if 0 < k < last and bend > 0 else 0)
            # Rounding in `costs` can put the minimum of a flat stretch some points off.
            low, high = grid[k] - (4 * STEP if k > 3 else BELOW_GRID), grid[min(k + 4, last)]
            trial = _polish(gamma, power[spectrum], start, low, high, work)
            if math.isnan(best) or _cost(gamma, power[spectrum], trial) < _cost(gamma, power[spectrum], best):
                best = trial
        found[spectrum] = best
    return found


@kernel
def shrink(
    gamma: np.ndarray, gain: np.ndarray, floor: np.ndarray, data: np.ndarray, alpha: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Replace (spectrum, mode) `data` by the posterior's mean, and fill in its `variance`.

    A mode's precision is gain² + α floor; the penalised ones come first. Returns χ² and the cost.
    """
    sums, work = np.empty((2, len(data))), np.empty(len(gamma))
    for spectrum in range(len(data)):
        d, spread, strength = data[spectrum], variance[spectrum], alpha[spectrum]
        for mode in range(len(gamma)):
            work[mode] = strength / (strength + gamma[mode])
        chi2, misfit = 0.0, 0.0
        for mode in range(len(gamma)):
            residual = d[mode] * work[mode]
            chi2 += residual * residual
            misfit += residual * d[mode]
        sums[0, spectrum], sums[1, spectrum] = chi2, misfit - _log_product(work)
        for mode in range(len(gain)):
            inverse = 1 / (gain[mode] * gain[mode] + strength * floor[mode])
            spread[mode], d[mode] = inverse, d[mode] * gain[mode] * inverse
    return sums


@routine
def _polish(gamma: np.ndarray, power: np.ndarray, start: float, low: float, high: float, work: np.ndarray) -> float:
    """Newton's method on the cost's slope, falling back on bisection."""
    slopes, bends, at = work[0], work[1], start
    for _ in range(80):
        alpha = math.exp(at)
        for mode in range(len(gamma)):
            inverse = 1 / (alpha + gamma[mode])
            kept, lost = gamma[mode] * inverse, alpha * inverse
            slopes[mode] = kept * (power[mode] * lost - 1)
            bends[mode] = kept * lost * (1 + power[mode] * (kept - lost))
        slope, bend = 0.0, 0.0
        for mode in range(len(gamma)):
            slope += slopes[mode]
            bend += bends[mode]
        low, high = (low, at) if slope > 0 else (at, high)
        step = -slope / bend
        if bend > 0 and low <= at + step <= high and (abs(step) < 0.9 or high - low < 4):
            at += step
            if abs(step) < 1e-3:  # the error that is left is about its square
                break
        else:
            at = (low + high) / 2
            if high - low < 1e-7:
                break
    return at


@routine
def _cost(gamma: np.ndarray, power: np.ndarray, log_alpha: float) -> float:
    alpha, total = math.exp(log_alpha), 0.0
    for mode in range(len(gamma)):
        total += math.log1p(gamma[mode] / alpha) + power[mode] * alpha / (alpha + gamma[mode])
    return total


@routine
def _log_product(factors: np.ndarray) -> float:
    """Σ ln of factors up to 1, with few logarithms."""
    total, product = 0.0, 1.0
    for factor in factors:
        product *= factor
        if product < 1e-150:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)
