"""The Faddeeva function w(z) = exp(−z²) erfc(−iz) in the upper half plane."""

import math

from solarflow.simd.compiling import inline
from solarflow.simd.lanes import ComplexLanes, Lanes, broadcast, complex_lanes

INVERSE_ROOT_PI = 1 / math.sqrt(math.pi)

# The form is that of Hui, Armstrong & Wray (1978), a ratio of polynomials in t = −iz. The
# coefficients are a minimax fit on the real axis of the error that reaches the emergent intensity,
# |δw| η₀ / (1 + η₀ Re w / 2)², which stays below 2e-5 for η₀ up to 500.
_NUMERATOR = (
    *(INVERSE_ROOT_PI, 5.528476234, 28.08610283, 87.26865603),
    *(173.3536145, 209.0663634, 124.2151678),
)
_DENOMINATOR = (
    *(1.0, 9.798979242, 50.28111792, 159.5817719),
    *(331.6282573, 443.1659910, 349.2446339, 124.2112198),
)


@inline
def faddeeva(u: Lanes, a: Lanes) -> ComplexLanes:
    """w(u + ia): the Voigt profile plus i times the Faraday-Voigt profile, for |u + ia| < 400."""
    return _polynomial(_NUMERATOR, u, a) / _polynomial(_DENOMINATOR, u, a)


@inline
def _polynomial(coefficients: tuple[float, ...], u: Lanes, a: Lanes) -> ComplexLanes:
    """A real polynomial at t = a − iu, by division by (x − t)(x − t̄): half the work of Horner's rule."""
    trace, norm = a + a, a * a + u * u
    slope, constant = broadcast(coefficients[0]), broadcast(coefficients[1])
    for coefficient in coefficients[2:]:
        slope, constant = constant + trace * slope, coefficient - norm * slope
    return complex_lanes(constant + a * slope, -u * slope)
