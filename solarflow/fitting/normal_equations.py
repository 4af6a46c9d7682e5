"""χ², its gradient and the Gauss-Newton matrix, and linear algebra on them (kernel code).

All three live in one symmetric matrix, the products of the columns (residual, Jacobian): χ² at
[0, 0], the gradient below it, and JᵀJ from [1, 1] on. Only the lower triangle is kept.
"""

from typing import NamedTuple

import numpy as np

from solarflow.physics.kernel import STRIP, Kernel, Workspace, begin, observe
from solarflow.simd.arrays import lanes, local
from solarflow.simd.compiling import class_constant, inline, routine
from solarflow.simd.functions import log, maximum
from solarflow.simd.lanes import Lanes, broadcast, sqrt

#: Added to the unit diagonal of a scaled matrix: about the rounding error of its sums in float32.
RIDGE = 1e-6
#: The prior's products follow those of the four Stokes parameters.
PRIOR = 4


class GaussianPrior(NamedTuple):
    """What is known of the parameters before the data. With no rows, nothing is."""

    mean: np.ndarray
    precision: np.ndarray  # (parameter, parameter)
    logarithmic: np.ndarray  # the parameters for which those two are of the logarithm


@routine
def accumulate(model: Kernel, work: Workspace, observed: Lanes, columns: int, products: Lanes) -> None:
    """Fill ``products[stokes]`` at ``work.values``, given the weighted ``observed[sample, stokes]``."""
    strip, held = lanes(work.strip, class_constant(model, "COLUMNS"), STRIP), local(STRIP)
    for s in range(4):
        for i in range(columns):
            for j in range(i + 1):
                products[s, i, j] = broadcast(0.0)
    begin(model, work)
    for start in range(0, len(observed), STRIP):
        count = min(STRIP, len(observed) - start)
        observe(model, work, start, count, True)
        for s in range(4):
            rows, sums = strip[s], products[s]
            for slot in range(count):
                rows[0, slot] = observed[start + slot, s] - rows[0, slot]
            for slot in range(count, STRIP):
                for i in range(columns):
                    rows[i, slot] = broadcast(0.0)
            for i in range(columns):
                for slot in range(STRIP):
                    held[slot] = rows[i, slot]
                for j in range(i + 1):
                    total = sums[i, j]
                    for slot in range(STRIP):
                        total += held[slot] * rows[j, slot]
                    sums[i, j] = total


@inline
def weigh_prior(prior: GaussianPrior, values: Lanes, columns: int, apart: Lanes, slope: Lanes, sums: Lanes) -> None:
    """Fill `sums` with (mean − values)ᵀ precision (mean − values) and its derivatives. The two before are scratch."""
    for i in range(columns):
        for j in range(i + 1):
            sums[i, j] = broadcast(0.0)
    known = min(len(prior.mean), columns - 1)
    for i in range(known):
        apart[i], slope[i] = prior.mean[i] - values[i], broadcast(1.0)
        if prior.logarithmic[i]:
            positive = maximum(values[i], 1e-4)
            apart[i], slope[i] = prior.mean[i] - log(positive), 1.0 / positive
    for i in range(known):
        pull = broadcast(0.0)
        for j in range(known):
            pull += prior.precision[i, j] * apart[j]
        sums[0, 0] += apart[i] * pull
        sums[1 + i, 0] = slope[i] * pull
        for j in range(i + 1):
            sums[1 + i, 1 + j] = prior.precision[i, j] * slope[i] * slope[j]


@routine
def factorize(products: Lanes, scale: Lanes, diagonal: Lanes, n: int, factor: Lanes) -> None:
    """Cholesky factor of JᵀJ times `scale` on both sides, with `diagonal` in place of its own.

    The factor's diagonal is stored inverted. A scale of zero takes a parameter out of the problem.
    """
    for i in range(n):
        pivot = diagonal[i]
        for j in range(i):
            value = products[1 + i, 1 + j] * scale[i] * scale[j]
            for k in range(j):
                value -= factor[i, k] * factor[j, k]
            value *= factor[j, j]
            factor[i, j] = value
            pivot -= value * value
        factor[i, i] = 1.0 / sqrt(maximum(pivot, RIDGE))


@routine
def substitute(factor: Lanes, scale: Lanes, n: int, x: Lanes) -> None:
    """Replace `x` by the factorized matrix's inverse times `x`."""
    for i in range(n):
        value = x[i] * scale[i]
        for k in range(i):
            value -= factor[i, k] * x[k]
        x[i] = value * factor[i, i]
    for i in range(n - 1, -1, -1):
        value = x[i]
        for k in range(i + 1, n):
            value -= factor[k, i] * x[k]
        x[i] = value * factor[i, i]
    for i in range(n):
        x[i] *= scale[i]


@routine
def quadratic_form(products: Lanes, x: Lanes, n: int, half: Lanes) -> Lanes:
    """xᵀ JᵀJ x. `half` receives T x, for the triangular T with T + Tᵀ = JᵀJ."""
    total = broadcast(0.0)
    for i in range(n):
        row = 0.5 * products[1 + i, 1 + i] * x[i]
        for j in range(i):
            row += products[1 + i, 1 + j] * x[j]
        half[i] = row
        total += row * x[i]
    return 2.0 * total
