"""The Unno-Rachkovsky solution K⁻¹e₀ and its derivatives (kernel code).

Symbols and signs are those of Landi Degl'Innocenti & Landolfi (2004). The work is done
at zero azimuth, where η_U = ρ_U = 0; `forward` rotates the result.
"""

import math

from solarflow.atmospheres.milne_eddington.parameters import DAMPING, FIELD, INCLINATION, OPACITY, VELOCITY, WIDTH
from solarflow.physics.absorption import BLUE, BY_DAMPING, BY_FIELD, BY_RATIO, BY_VELOCITY, BY_WIDTH, PI, RED, VALUE
from solarflow.simd.compiling import inline
from solarflow.simd.lanes import ComplexLanes, Lanes, imag, real

#: `emerge` returns a row for the derivative by each parameter up to the damping. The azimuth needs
#: none, so its place holds the solution itself.
N_ROWS = DAMPING + 1
SOLUTION = 2
#: A further row, where there is room for it.
RATIO_ROW = N_ROWS

_SHAPING = ((FIELD, BY_FIELD), (VELOCITY, BY_VELOCITY), (WIDTH, BY_WIDTH), (DAMPING, BY_DAMPING))


@inline
def emerge(profiles: ComplexLanes, eta0: Lanes, sin: Lanes, cos: Lanes, derivatives: bool, out: Lanes) -> None:
    """Fill ``out[stokes, row]`` from the group profiles and the sine and cosine of the inclination."""
    linear = 0.5 * sin * sin
    sigma, anisotropy, circular = _combine(profiles, VALUE)
    q, v = (eta0 * linear) * anisotropy, (eta0 * cos) * circular
    inverse = _inverse(1.0 + eta0 * sigma + real(q), real(q), real(v), imag(q), imag(v))
    x = (inverse[0][0], inverse[1][0], inverse[2][0], inverse[3][0])
    for s in range(4):
        out[s, SOLUTION] = x[s]
    if not derivatives:
        return

    gains = (_gain(inverse[0], x), _gain(inverse[1], x), _gain(inverse[2], x), _gain(inverse[3], x))
    _respond(gains, sigma, linear * anisotropy, cos * circular, out, OPACITY)
    turn = eta0 * sin * (math.pi / 180)
    _respond(gains, 0.0 * sigma, (turn * cos) * anisotropy, -turn * circular, out, INCLINATION)
    for row, term in _SHAPING:
        sigma, anisotropy, circular = _combine(profiles, term)
        _respond(gains, eta0 * sigma, (eta0 * linear) * anisotropy, (eta0 * cos) * circular, out, row)
    if len(out[0]) > RATIO_ROW:  # within the loop, this would keep it from being unrolled
        sigma, anisotropy, circular = _combine(profiles, BY_RATIO)
        _respond(gains, eta0 * sigma, (eta0 * linear) * anisotropy, (eta0 * cos) * circular, out, RATIO_ROW)


@inline
def emerge_without_field(profile: Lanes, eta0: Lanes, out: Lanes) -> None:
    """Fill ``out[row]`` for Stokes I, which is 1 / (1 + η₀φ)."""
    out[SOLUTION] = x = 1.0 / (1.0 + eta0 * profile[VALUE])
    out[OPACITY], out[INCLINATION] = -x * x * profile[VALUE], 0.0 * x
    for row, term in _SHAPING:
        out[row] = -x * x * eta0 * profile[term]
    if len(out) > RATIO_ROW:
        out[RATIO_ROW] = -x * x * eta0 * profile[BY_RATIO]


@inline
def _combine(profiles: ComplexLanes, term: int) -> tuple[Lanes, ComplexLanes, ComplexLanes]:
    """With these three, η_Q + iρ_Q = η₀ anisotropy sin²γ / 2, η_V + iρ_V = η₀ circular cos γ, and
    η_I = 1 + η₀ sigma + η_Q."""
    sigma = 0.5 * (profiles[BLUE, term] + profiles[RED, term])
    return real(sigma), profiles[PI, term] - sigma, 0.5 * (profiles[RED, term] - profiles[BLUE, term])


@inline
def _inverse(eta_i: Lanes, eta_q: Lanes, eta_v: Lanes, rho_q: Lanes, rho_v: Lanes) -> Lanes:
    """The rows of K⁻¹."""
    dot = eta_q * rho_q + eta_v * rho_v
    cross = eta_q * rho_v - eta_v * rho_q
    square = eta_i * eta_i
    rho2 = rho_q * rho_q + rho_v * rho_v
    excess = square - eta_q * eta_q - eta_v * eta_v
    scale = 1.0 / (square * (excess + rho2) - dot * dot)
    even, square, dot = eta_i * scale, square * scale, dot * scale

    iq, iu, iv = -(square * eta_q + dot * rho_q), -even * cross, -(square * eta_v + dot * rho_v)
    qu, uv = dot * eta_v - square * rho_v, dot * eta_q - square * rho_q
    qv = even * (eta_q * eta_v + rho_q * rho_v)
    return (
        (even * (eta_i * eta_i + rho2), iq, -iu, iv),
        (iq, even * (excess + eta_q * eta_q + rho_q * rho_q), qu, qv),
        (iu, -qu, even * excess, uv),
        (iv, qv, -uv, even * (excess + eta_v * eta_v + rho_v * rho_v)),
    )


@inline
def _gain(row: Lanes, x: Lanes) -> Lanes:
    """One Stokes parameter of dx = −K⁻¹ dK x, per unit of η_I − η_Q, η_Q, ρ_Q, η_V and ρ_V."""
    diagonal = -(row[0] * x[0] + row[1] * x[1] + row[2] * x[2] + row[3] * x[3])
    return (
        diagonal,
        diagonal - row[0] * x[1] - row[1] * x[0],
        row[3] * x[2] - row[2] * x[3],
        -(row[0] * x[3] + row[3] * x[0]),
        row[2] * x[1] - row[1] * x[2],
    )


@inline
def _respond(gains: Lanes, sigma: Lanes, q: ComplexLanes, v: ComplexLanes, out: Lanes, row: int) -> None:
    for s in range(4):
        g = gains[s]
        out[s, row] = g[0] * sigma + g[1] * real(q) + g[2] * imag(q) + g[3] * real(v) + g[4] * imag(v)
