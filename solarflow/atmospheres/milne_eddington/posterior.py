"""The field where its strength and filling factor are not measured separately: a sum over the `valley`."""

import math
from typing import NamedTuple

import numpy as np

from solarflow.atmospheres.milne_eddington.steps import filling_for
from solarflow.atmospheres.milne_eddington.valley import FLUX, INFORMATION, POWER, ROUND, SCORE, SIZE, SLOPE, VARIANCE
from solarflow.simd.arrays import lane_array, lanes, local, read_only
from solarflow.simd.compiling import inline, kernel, routine
from solarflow.simd.functions import arctan2, clip, exp, log, maximum, minimum
from solarflow.simd.lanes import LANES, Lanes, broadcast, sqrt, where
from solarflow.simd.transpose import load_rows, store_rows

_STRENGTHS, _POWERS = 20, 10
_OWN, _OFFSET, _OFFSET_ERROR = range(SIZE, SIZE + 3)
#: The rms shift between the two parts of a pixel, and that between V and I of a single one, in km/s.
SHIFT_SCATTER, _GRADIENTS = 1.5, 0.5
#: The sum reaches this many standard deviations.
_REACH = 4.0
#: The prior ends at this filling factor, and at this strength in G.
LEAST_FILLING, _STRONGEST = 0.005, 2500.0


class Posterior(NamedTuple):
    """Per pixel, a field whose profiles fit, and the rms distances of the truth from it. NaN where there is none."""

    field_strength: np.ndarray
    inclination: np.ndarray
    filling: np.ndarray
    field_strength_error: np.ndarray
    inclination_error: np.ndarray
    filling_error: np.ndarray
    azimuth_error: np.ndarray
    along_error: np.ndarray
    across_error: np.ndarray
    #: Correlations: of those two flux densities, and of strength, inclination and filling factor in pairs.
    along_across: np.ndarray
    strength_inclination: np.ndarray
    strength_filling: np.ndarray
    inclination_filling: np.ndarray


_ALONG, _ACROSS, _FIELD, _TILT, _FILLING = range(5)
_MOMENTS = 5
_PAIRS = ((_ALONG, _ACROSS), (_FIELD, _TILT), (_FIELD, _FILLING), (_TILT, _FILLING))


def integrate(summary: np.ndarray, element: np.ndarray, bounds: np.ndarray, saturation: float) -> np.ndarray:
    """The rows of a `Posterior`, given the `valley` and the (2, 2) bounds of the strength and of the filling factor.

    The `element` is the fit's strength, its velocity less the pixel's, and the error of that.
    Above about `saturation`, in G, the profiles change ever less with the strength.
    """
    rows = read_only(np.column_stack([summary, element]))
    out = np.empty((len(rows), len(Posterior._fields)), np.float32)
    buffers = lane_array(rows.shape[1]), lane_array(out.shape[1])
    _integrate(rows, np.arange(len(rows)), read_only(bounds), 1.4 * saturation, *buffers, out)
    return np.ascontiguousarray(out.T)


@kernel
def _integrate(
    rows: np.ndarray,
    pixels: np.ndarray,
    bounds: np.ndarray,
    saturation: float,
    given: np.ndarray,
    found: np.ndarray,
    out: np.ndarray,
) -> None:
    for first in range(0, len(rows), LANES):
        load_rows(rows, pixels, first, given)
        _sum(lanes(given), bounds, saturation, lanes(found))
        store_rows(found, out, first)


@inline
def _prior(field: Lanes, filling: Lanes) -> Lanes:
    """Per unit of ln B, ln f and cos γ: weak fields that fill the pixel, kilogauss elements, and anything between."""
    apart = (field - 1400.0) * (1 / 350)
    kilogauss = field * (1 / (350 * math.sqrt(2 * math.pi))) * exp(-0.5 * apart * apart)
    fading = 1.0 / (1.0 + (field * (1 / 1500)) * (field * (1 / 1500)))
    cube = filling * filling * filling
    return kilogauss + (0.075 + 12.6 * cube * cube) * fading * field / (field + 100.0)


@routine
def _sum(valley: Lanes, bounds: np.ndarray, saturation: float, out: Lanes) -> None:
    sums, squares, crossed, node = local(_MOMENTS), local(_MOMENTS), local(4), local(_MOMENTS)
    for k in range(_MOMENTS):
        sums[k] = squares[k] = broadcast(0.0)
    for k in range(4):
        crossed[k] = broadcast(0.0)
    total = logarithm = root = broadcast(0.0)
    low, high, peak = _strengths(valley, bounds, saturation)
    radial, around, noise = valley[VARIANCE + POWER], valley[VARIANCE + ROUND], valley[VARIANCE + FLUX]
    ratio = exp(log(high / low) * (0.5 / _STRENGTHS))
    field = low * ratio
    for _ in range(_STRENGTHS):
        apart = _along_valley(valley, field, saturation)
        flux, measured = _at(valley, apart)
        size = sqrt(flux * flux + noise)
        likelihood = exp((apart - peak) * (valley[SCORE] - 0.5 * valley[INFORMATION] * (apart + peak)))
        # The powers that the data and the bounds of the filling factor allow, as their roots.
        least, most = _power_for(size, field, max(bounds[1, 0], LEAST_FILLING)), _power_for(size, field, bounds[1, 1])
        first = sqrt(maximum(maximum(measured - _REACH * sqrt(radial), least), 0.0))
        span = maximum(sqrt(maximum(minimum(measured + _REACH * sqrt(radial), most), 0.0)) - first, 0.0)
        for n in range(_POWERS):
            x = (n + 0.5) / _POWERS
            t = first + span * (x * math.sqrt(x))
            power, miss = t * t, t * t - measured
            filling = filling_for(size, power, field)
            across, cos = sqrt(filling) * t, size / (filling * field)
            misfit = miss * miss / radial + _displacement(valley, filling)
            # The azimuth is summed over in closed form.
            weight = likelihood * exp(-0.5 * misfit) * _bessel(power * abs(measured) / around)
            width, jacobian = span * math.sqrt(x) * t, cos * cos / (size * size * field * (1.0 + cos * cos))
            weight *= _prior(field, filling) * width * jacobian
            node[_ALONG], node[_ACROSS], node[_FIELD], node[_FILLING] = flux - valley[FLUX], across, field, filling
            node[_TILT] = arctan2(abs(flux), across)
            total, logarithm, root = total + weight, logarithm + weight * log(filling), root + weight * t
            for k in range(_MOMENTS):
                sums[k] += weight * node[k]
                squares[k] += weight * node[k] * node[k]
            for k, (a, b) in enumerate(_PAIRS):
                crossed[k] += weight * node[a] * node[b]
        field *= ratio * ratio
    for k in range(_MOMENTS):
        sums[k], squares[k] = sums[k] / total, squares[k] / total
    for k in range(4):
        crossed[k] /= total
    _conclude(valley, exp(logarithm / total), root / total, sums, squares, crossed, out)


@inline
def _conclude(
    valley: Lanes, filling: Lanes, root: Lanes, sums: Lanes, squares: Lanes, crossed: Lanes, out: Lanes
) -> None:
    """The fields of a `Posterior`: the mean flux and mean root of the power, at the geometric mean filling factor."""
    chosen, error, noise = local(_MOMENTS), local(_MOMENTS), valley[VARIANCE + FLUX]
    flux, across = valley[FLUX] + sums[_ALONG], sqrt(filling) * root
    chosen[_ALONG], chosen[_ACROSS], chosen[_FILLING] = sums[_ALONG], across, filling
    chosen[_FIELD], chosen[_TILT] = sqrt(flux * flux + across * across) / filling, arctan2(abs(flux), across)
    for k in range(_MOMENTS):
        error[k] = maximum(squares[k] + chosen[k] * (chosen[k] - 2.0 * sums[k]), 1e-12)
    error[_ALONG] += noise
    unseen = _unseen(valley, filling, sqrt(error[_FILLING]), across)
    error[_ACROSS] = maximum(unseen * unseen, error[_ACROSS])
    square = flux * flux + across * across + noise
    by_noise, by_across = noise * across * across, unseen * unseen * flux * flux
    per_square = (180 / math.pi) ** 2 / (square * square)
    error[_TILT] = maximum(by_across * per_square, error[_TILT]) + by_noise * per_square
    for k, (a, b) in enumerate(_PAIRS):
        covariance = crossed[k] - chosen[a] * sums[b] - chosen[b] * (sums[a] - chosen[a])
        crossed[k] = clip(covariance / sqrt(error[a] * error[b]), -1.0, 1.0)
    # The tilt is the angle to the plane of the sky, towards the side that the flux has.
    sense = where(flux < 0.0, 1.0, broadcast(-1.0))
    concentration = root * root * abs(valley[POWER]) / valley[VARIANCE + ROUND]
    turn = (180 / math.pi) / sqrt(4.0 * concentration + 12 / math.pi**2)
    fields = (
        chosen[_FIELD],
        90.0 + sense * chosen[_TILT],
        filling,
        sqrt(error[_FIELD]),
        sqrt(error[_TILT]),
        sqrt(error[_FILLING]),
        turn,
        sqrt(error[_ALONG]),
        sqrt(error[_ACROSS]),
        crossed[0],
        sense * crossed[1],
        crossed[2],
        sense * crossed[3],
    )
    for k, value in enumerate(fields):
        out[k] = value


@inline
def _unseen(valley: Lanes, filling: Lanes, filling_error: Lanes, across: Lanes) -> Lanes:
    """Half the way to the furthest transverse flux density that the data allow, whatever the prior."""
    power, noise = abs(valley[POWER]), sqrt(valley[VARIANCE + POWER])
    most = sqrt(minimum(filling + 2.0 * filling_error, 1.0) * (power + noise))
    return maximum(
        0.5 * (most - across), 0.55 * across * exp(3.0 - maximum(power * power / (2.0 * noise * noise), 3.0))
    )


@inline
def _along_valley(valley: Lanes, field: Lanes, saturation: float) -> Lanes:
    """How far a strength lies from the fit's, in the measure in which the profiles are linear. Nearby, it is in G."""
    own, limit = valley[_OWN], saturation * saturation
    return (field * field - own * own) * (limit + own * own) / ((limit + field * field) * 2.0 * own)


@inline
def _strength_at(valley: Lanes, apart: Lanes, saturation: float) -> Lanes:
    """The inverse of `_along_valley`."""
    own, limit = valley[_OWN], saturation * saturation
    share = 2.0 * own * apart / (limit + own * own)
    return sqrt(maximum(own * own + share * limit, 0.0) / maximum(1.0 - share, 1e-6))


@inline
def _at(valley: Lanes, apart: Lanes) -> tuple[Lanes, Lanes]:
    """The flux and the power that fit best there."""
    return valley[FLUX] + apart * valley[SLOPE + FLUX], valley[POWER] + apart * valley[SLOPE + POWER]


@inline
def _strengths(valley: Lanes, bounds: np.ndarray, saturation: float) -> tuple[Lanes, Lanes, Lanes]:
    """The range of strengths that the data and the prior allow, and where in the valley the best of them lies."""
    low, noise, spread = broadcast(0.0), valley[VARIANCE + FLUX], _REACH * sqrt(valley[VARIANCE + POWER])
    for _ in range(2):
        flux, power = _at(valley, _along_valley(valley, low, saturation))
        low = sqrt((flux * flux + noise) / bounds[1, 1] ** 2 + maximum(power - 0.75 * spread, 0.0) / bounds[1, 1])
    low, least = maximum(low, bounds[0, 0]), max(bounds[1, 0], LEAST_FILLING)
    high = sqrt(4.0 * (flux * flux + noise) / least**2 + 2.0 * maximum(power + spread, 0.0) / least)
    high = maximum(minimum(high, minimum(maximum(1.5 * valley[_OWN], _STRONGEST), bounds[0, 1])), 1.01 * low)
    first, last = _along_valley(valley, low, saturation), _along_valley(valley, high, saturation)
    peak = clip(valley[SCORE] / valley[INFORMATION], first, last)
    slope = valley[SCORE] - valley[INFORMATION] * peak
    root = sqrt(slope * slope + _REACH**2 * valley[INFORMATION])
    first = maximum(peak - _REACH**2 / maximum(root + slope, 1e-12), first)
    last = minimum(peak + _REACH**2 / maximum(root - slope, 1e-12), last)
    return maximum(_strength_at(valley, first, saturation), low), _strength_at(valley, last, saturation), peak


@inline
def _displacement(valley: Lanes, filling: Lanes) -> Lanes:
    """What it adds to χ² that an element which moves against its pixel gives this much of the light."""
    square, doubt = valley[_OFFSET] * valley[_OFFSET], valley[_OFFSET_ERROR] * valley[_OFFSET_ERROR] + _GRADIENTS**2
    room = SHIFT_SCATTER * (1.0 - filling)
    return square / (doubt + room * room) - square / (doubt + SHIFT_SCATTER**2)


@inline
def _power_for(flux: Lanes, field: Lanes, filling: float) -> Lanes:
    return filling * field * field - flux * flux / filling


@inline
def _bessel(x: Lanes) -> Lanes:
    """exp(−x) I₀(x), to 3%."""
    return sqrt((1.0 + 0.24 * x) / (1.0 + x * (2.24 + x * (0.48 * math.pi))))
