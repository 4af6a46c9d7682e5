"""One problem, in matrix or integral form."""

from typing import Any

import numpy as np

from solarflow.errors import SolarflowError, whole_number
from solarflow.turchin.bases import Basis, basis_for
from solarflow.turchin.checks import Noise, finite, kernel_matrix, numbers, present_points
from solarflow.turchin.kernels import discretize
from solarflow.turchin.likelihoods import Gaussian, Poisson, checked_likelihood
from solarflow.turchin.penalty import Penalty, penalties
from solarflow.turchin.posterior import Posterior, checked_alpha
from solarflow.turchin.result import Result


def solve(
    K: Any,
    f: Any,
    sigma: Any,
    omega: Any,
    alpha: Any = "evidence",
    *,
    basis: Basis | None = None,
    likelihood: Any = None,
    positive: bool | None = None,
    draws: int = 500,
    chains: int = 4,
    seed: int = 0,
) -> Result:
    """Solve f = Kφ + noise, under the prior P(φ) ∝ exp(−α φᵀΩφ / 2).

    For Gaussian errors the covariance is (KᵀΣ⁻¹K + αΩ)⁻¹, and the mean is that times KᵀΣ⁻¹f.

    Parameters
    ----------
    K
        (point, coefficient).
    f
        The measured values. NaN or a mask marks a missing one.
    sigma
        Their standard deviations (not variances), as one number or one each; or their covariance matrix.
    omega
        A symmetric, positive semidefinite matrix or a `Penalty`, or a list of them, each with its own α.
    alpha
        ``"evidence"`` takes the global maximum of the evidence, and ``"average"`` averages over the
        posterior of α. A number, or one for each Ω, gives Tikhonov's solution.
    basis
        The functions that the coefficients multiply, which makes the result a function.
    likelihood
        ``"poisson"``, ``"student"``, ``"gaussian"``, a `Likelihood` or its function. The posterior is then
        sampled, and α with it unless it is a number.
    positive
        Keep every coefficient positive, by sampling. The default for Poisson counts.
    draws, chains, seed
        Of the sampler. Each chain warms up before its `draws`.

    Examples
    --------
    >>> x = np.linspace(0, 1, 40)
    >>> K, differences = np.tri(40) / 40, np.diff(np.eye(40), 2, axis=0)
    >>> f = K @ np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.005, 40)
    >>> result = solve(K, f, 0.005, differences.T @ differences)
    >>> bool(abs(result.coefficients - np.sin(3 * x)).max() < 0.15), result.alpha_at_limit
    (True, False)
    """
    K, f = kernel_matrix(K), numbers(f, "f")
    present, parts = present_points(f, len(K)), penalties(omega, K.shape[1])
    alpha = checked_alpha(alpha, len(parts))
    if basis is not None and len(basis) != K.shape[1]:
        raise SolarflowError(f"The basis has {len(basis)} functions, but K has {K.shape[1]} columns.")
    if likelihood is None and not positive:
        return closed_form(K, f, Noise.of(sigma, present), parts, alpha, basis)

    from solarflow.turchin.sampling import Target, sample  # the sampler is slow to import

    errors = Gaussian() if likelihood is None else checked_likelihood(likelihood)
    if isinstance(errors, Poisson):
        sigma, positive = errors.rough_errors(f, sigma), positive is not False
    if positive and basis is not None and not basis.nonnegative:
        raise SolarflowError("Positivity needs a basis of positive functions: splines, Bernstein or bins.")
    draws, chains = whole_number(draws, "draws", 20, 10**6), whole_number(chains, "chains", 2, 64)
    noise = Noise.of(sigma, present)
    if noise.root.ndim == 1:
        design, data, scale = K[noise.used], f[noise.used], noise.root
    elif isinstance(errors, Gaussian):
        design, data, scale = noise.whiten(K), noise.whiten(f), np.ones(len(noise.root))
    else:
        raise SolarflowError("Only Gaussian errors can have a covariance matrix. Give one sigma for each point.")
    target = Target(design, data, scale, parts, alpha, errors, bool(positive))
    found = sample(target, draws, chains, seed)
    pooled = found.coefficients.reshape(-1, K.shape[1])
    mean, strength = pooled.mean(axis=0), np.prod(found.alpha ** (1 / len(pooled)), axis=(0, 1))
    scale = errors.width(data, design @ mean, scale) if isinstance(errors, Poisson) else scale
    chi2 = float((((data - design @ mean) / scale) ** 2).sum())
    covariance, limited = np.atleast_2d(np.cov(pooled.T)), _one_or_all(target.at_limit)
    return Result(mean, covariance, _one_or_all(strength), limited, np.nan, chi2, K @ mean, found.draw, basis, found)


def closed_form(
    K: np.ndarray, f: np.ndarray, noise: Noise, parts: list[Penalty], alpha: Any, basis: Basis | None = None
) -> Result:
    """`solve` for Gaussian errors, on checked input."""
    design, data = noise.whiten(K), noise.whiten(f)
    posterior = Posterior.of(design, data, parts, alpha)
    mean, covariance = posterior.moments()
    return Result(
        coefficients=mean,
        covariance=covariance,
        alpha=_one_or_all(posterior.alpha),
        alpha_at_limit=_one_or_all(posterior.at_limit),
        log_evidence=-float(posterior.family.at(posterior.alpha).cost + noise.log_norm) / 2,
        chi2=float(((data - design @ mean) ** 2).sum()),
        fitted=K @ mean,
        _draw=posterior.draw,
        basis=basis,
    )


def unfold(
    kernel: Any,
    y: Any,
    f: Any,
    sigma: Any,
    basis: Basis | None = None,
    omega: Any = 2,
    alpha: Any = "evidence",
    *,
    width: float | None = None,
    edges: str | None = None,
    **sampling: Any,
) -> Result:
    """Find the function φ in f(y) = ∫ K(x, y) φ(x) dx + noise.

    Parameters
    ----------
    kernel, width, edges
        A name from `KERNELS` with its width, or a function of ``(x, y)``; see `discretize`.
    y, f, sigma
        The measured points, in any order, the values there, and their errors as in `solve`.
    basis
        By default cubic splines with free ends, on even knots across the measured points.
    omega
        The order of the derivative to keep small, a matrix of your own, or a list of either.
    alpha, **sampling
        As in `solve`.

    Examples
    --------
    >>> y = np.linspace(0, 3, 40)
    >>> f = np.cos(y) - np.cos(3) + np.random.default_rng(0).normal(0, 0.002, 40)  # ∫ sin x dx above y
    >>> phi = unfold("heaviside", y, f, 0.002)
    >>> print(f"{phi(np.pi / 2):.1f} ± {phi.error(np.pi / 2):.2f}")
    1.0 ± 0.01
    """
    points = finite(y, "y", 1)
    if np.shape(f) != points.shape:
        raise SolarflowError(f"f has shape {np.shape(f)}, but there are {len(points)} points y.")
    basis = basis_for(points) if basis is None else basis
    listed = isinstance(omega, list | tuple) and not any(np.ndim(one) == 1 for one in omega)
    parts = [basis.penalty(one) if np.isscalar(one) else one for one in (omega if listed else [omega])]
    return solve(discretize(kernel, basis, points, width, edges), f, sigma, parts, alpha, basis=basis, **sampling)


def _one_or_all(values: np.ndarray) -> Any:
    return values.item() if len(values) == 1 else values
