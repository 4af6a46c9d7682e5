"""One bounded Levenberg-Marquardt step (kernel code)."""

from solarflow.fitting.normal_equations import RIDGE, factorize, quadratic_form, substitute
from solarflow.physics.kernel import Constraints, Kernel, move, reach
from solarflow.simd.arrays import local
from solarflow.simd.compiling import class_constant, inline, routine
from solarflow.simd.functions import clip, minimum
from solarflow.simd.lanes import Lanes, any_lane, broadcast, sqrt, where


@routine
def propose(model: Kernel, products: Lanes, best: Lanes, damping: Lanes, limits: Constraints, trial: Lanes) -> Lanes:
    """Put the next parameters to try in `trial`, and return the fall in χ² that they should bring."""
    n, most = limits.size, class_constant(model, "COLUMNS")
    longest, scale, diagonal, step, factor = local(most), local(most), local(most), local(most), local(most, most)
    reach(model, best, limits, longest)
    for p in range(n):
        curvature, gradient = products[1 + p, 1 + p], products[1 + p, 0]
        # This holds back a parameter that the data barely feel, and fades at the minimum.
        restraint = (0.3 * abs(gradient) + 0.01 / longest[p]) / longest[p]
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
        shrink = minimum(longest[p] / abs(step[p]), shrink)
    slope = broadcast(0.0)
    for p in range(n):
        slope += step[p] * products[1 + p, 0]
    promise = 2.0 * slope - quadratic_form(products, step, n, local(most))
    for p in range(len(best)):
        step[p] = shrink * step[p] if p < n else broadcast(0.0)
    move(model, best, step, limits, trial)
    for p in range(len(best)):
        trial[p] = clip(trial[p], limits.low[p], limits.high[p])
    return promise


@inline
def _blocked(value: Lanes, direction: Lanes, limits: Constraints, p: int) -> Lanes:
    """Whether a parameter stands at a bound and is not heading away from it."""
    return ((value <= limits.floor[p]) & (direction <= 0.0)) | ((value >= limits.ceiling[p]) & (direction >= 0.0))
