"""The two ways from a checked problem to its result."""

from typing import Any

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.turchin.bases import Basis
from solarflow.turchin.checks import Noise
from solarflow.turchin.likelihoods import Gaussian, Likelihood, Poisson
from solarflow.turchin.penalty import Penalty
from solarflow.turchin.posterior import Posterior
from solarflow.turchin.result import Result


def closed_form(
    K: np.ndarray, f: np.ndarray, noise: Noise, parts: list[Penalty], alpha: Any, basis: Basis | None = None
) -> Result:
    """For Gaussian errors."""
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


def sampled(
    K: np.ndarray,
    f: np.ndarray,
    noise: Noise,
    parts: list[Penalty],
    alpha: Any,
    errors: Likelihood,
    positive: bool,
    plan: tuple[int, int, int],
) -> Result:
    """By Markov chains. The `plan` is the draws, the chains and the seed."""
    from solarflow.turchin.sampling import Target, sample  # the sampler is slow to import

    if noise.root.ndim == 1:
        design, data, scale = K[noise.used], f[noise.used], noise.root
    elif isinstance(errors, Gaussian):
        design, data, scale = noise.whiten(K), noise.whiten(f), np.ones(len(noise.root))
    else:
        raise SolarflowError("Only Gaussian errors can have a covariance matrix. Give one sigma for each point.")
    target = Target(design, data, scale, parts, alpha, errors, positive)
    found = sample(target, *plan)
    pooled = found.coefficients.reshape(-1, K.shape[1])
    mean, strength = pooled.mean(axis=0), np.prod(found.alpha ** (1 / len(pooled)), axis=(0, 1))
    scale = errors.width(data, design @ mean, scale) if isinstance(errors, Poisson) else scale
    chi2 = float((((data - design @ mean) / scale) ** 2).sum())
    covariance, limited = np.atleast_2d(np.cov(pooled.T)), _one_or_all(target.at_limit)
    return Result(mean, covariance, _one_or_all(strength), limited, np.nan, chi2, K @ mean, found.draw, None, found)


def _one_or_all(values: np.ndarray) -> Any:
    return values.item() if len(values) == 1 else values
