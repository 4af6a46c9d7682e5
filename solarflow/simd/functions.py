"""Elementary functions of lanes, to float32 accuracy."""

import math

from solarflow.simd.compiling import inline
from solarflow.simd.lanes import Lanes, broadcast, floor, sqrt, where

_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(6, -1, -1))
_ARCTAN = tuple((-1) ** n / (2 * n + 1) for n in range(4, -1, -1))
_EXP = tuple(1 / math.factorial(n) for n in range(6, -1, -1))


@inline
def maximum(x: Lanes, y: Lanes) -> Lanes:
    """The larger of the two; y where x is NaN."""
    return where(x > y, x, y)


@inline
def minimum(x: Lanes, y: Lanes) -> Lanes:
    """The smaller of the two; y where x is NaN."""
    return where(x < y, x, y)


@inline
def clip(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """x, brought into the interval."""
    return minimum(maximum(x, low), high)


@inline
def modulo(x: Lanes, period: float) -> Lanes:
    """x less a whole number of periods, between 0 and the period."""
    return clip(x - period * floor(x * (1 / period)), 0.0, period)


@inline
def polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """Horner's rule, highest power first."""
    total = broadcast(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@inline
def sin_cos(degrees: Lanes) -> tuple[Lanes, Lanes]:
    """Sine and cosine of an angle in degrees."""
    return _sine(degrees), _sine(degrees + 90.0)


@inline
def _sine(degrees: Lanes) -> Lanes:
    folded = 90.0 - abs(modulo(degrees + 90.0, 360.0) - 180.0)
    x = folded * (math.pi / 180)
    return x * polynomial(_SINE, x * x)


@inline
def arctan2(y: Lanes, x: Lanes) -> Lanes:
    """The angle of the point (x, y) in degrees, from −180 to 180."""
    steep = abs(y) > abs(x)
    t = minimum(abs(x), abs(y)) / maximum(maximum(abs(x), abs(y)), 1e-30)
    for _ in range(2):  # halve the angle, so that the series converges fast
        t = t / (1.0 + sqrt(1.0 + t * t))
    angle = (720 / math.pi) * t * polynomial(_ARCTAN, t * t)
    angle = where(steep, 90.0 - angle, angle)
    angle = where(x < 0.0, 180.0 - angle, angle)
    return where(y < 0.0, -angle, angle)


@inline
def exp(x: Lanes) -> Lanes:
    """As a sixteenth power: good to 1e-5 for |x| < 8, and constant beyond 20."""
    power = polynomial(_EXP, clip(x, -20.0, 20.0) * (1 / 16))
    for _ in range(4):
        power *= power
    return power


@inline
def log(x: Lanes) -> Lanes:
    """From the sixteenth root: good to 1e-5 between 1e-4 and 1e4."""
    for _ in range(4):
        x = sqrt(x)
    t = (x - 1.0) / (x + 1.0)
    return 32.0 * t * polynomial(_ARCTAN, -t * t)
