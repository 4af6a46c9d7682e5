"""The posterior where it has no closed form, by the No-U-Turn sampler of Mici."""

import logging
from typing import Any

import mici
import numpy as np
from arviz_stats.base import array_stats
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from solarflow.errors import SolarflowError
from solarflow.turchin.likelihoods import Likelihood
from solarflow.turchin.penalty import Penalty
from solarflow.turchin.posterior import Penalties, Posterior
from solarflow.turchin.result import Chains

_REWEIGHTINGS, _WARM_UP = 6, 300
#: The reach of the softplus's bend, in standard deviations of its coefficient.
_SOFTNESS = 0.2
log = logging.getLogger("solarflow")


class Target:
    """The log posterior of unbounded coordinates: one for each coefficient, then one for each sampled α.

    A positive coefficient is a softplus of its coordinate, which is linear away from zero and so keeps
    the prior's correlations straight. ln α is a sigmoid of its coordinate, across its prior's support.
    """

    def __init__(
        self,
        K: np.ndarray,
        f: np.ndarray,
        sigma: np.ndarray,
        parts: list[Penalty],
        alpha: str | np.ndarray,
        likelihood: Likelihood,
        positive: bool,
    ) -> None:
        self.K, self.f, self.sigma, self.likelihood, self.positive = K, f, sigma, likelihood, positive
        self.prior, self.size, self.sampled = Penalties(parts), K.shape[1], len(parts) * isinstance(alpha, str)
        if positive and self.sampled > 1:
            # For one Ω the cone φ ≥ 0 holds the same share of the prior at every α; for several it does not.
            raise SolarflowError("With positivity and several omega, give each alpha as a number.")
        # A Gaussian stand-in tells where the posterior lies and what shape it has.
        self.width = sigma
        for _ in range(_REWEIGHTINGS):
            choice = "average" if self.sampled else alpha
            self.guide = Posterior.of(K / self.width[:, None], f / self.width, parts, choice)
            self.mean, root, _ = self.guide.family.at(self.guide.alpha)
            previous, self.width = self.width, likelihood.width(f, K @ self.mean, sigma)
            if np.allclose(previous, self.width, rtol=0.02, atol=0):
                break
        self.support, self.at_limit = self.guide.family.support, self.guide.at_limit
        self.scale = _SOFTNESS * np.linalg.norm(root, axis=1)

    def coefficients(self, u: np.ndarray) -> np.ndarray:
        own = u[..., : self.size]
        return self.scale * (np.logaddexp(0, own) if self.positive else own)

    def alpha(self, u: np.ndarray) -> np.ndarray:
        if not self.sampled:
            return np.broadcast_to(self.guide.alpha, (*u.shape[:-1], len(self.guide.alpha)))
        return np.exp(self.support[0] + (self.support[1] - self.support[0]) * expit(u[..., self.size :]))

    def __call__(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log density, and its gradient."""
        prior, phi, alpha = self.prior, self.coefficients(u), self.alpha(u)
        densities, slopes = self.likelihood(self.f, self.K @ phi, self.sigma)
        roughness = prior.rows @ phi
        pull = alpha[prior.owner] * roughness
        value = densities.sum() - pull @ roughness / 2
        gradient = (slopes @ self.K - pull @ prior.rows) * self.scale
        if self.positive:
            slope = expit(u[: self.size])
            value, gradient = value + log_expit(u[: self.size]).sum(), gradient * slope + 1 - slope
        if self.sampled:
            own, rank = u[self.size :], len(prior.rows)
            log_det, growth = prior.log_det(alpha) if self.sampled > 1 else (rank * np.log(alpha[0]), rank)
            share = expit(own)
            value += log_det / 2 + (log_expit(own) + log_expit(-own)).sum()
            by_log_alpha = (growth - prior.by_part(pull * roughness)) / 2
            stretch = (self.support[1] - self.support[0]) * share * (1 - share)
            gradient = np.concatenate([gradient, by_log_alpha * stretch + 1 - 2 * share])
        return (-value, -gradient) if np.isfinite(value) else (np.inf, np.zeros_like(u))

    def approximation(self) -> tuple[np.ndarray, np.ndarray]:
        """A centre, and a matrix that takes unit normal numbers to about the posterior's spread around it."""
        shares = (
            ((np.log(self.guide.alphas) - self.support[0]) / np.diff(self.support, axis=0)) if self.sampled else None
        )
        logits = np.empty((1, 0)) if shares is None else np.log(shares / (1 - shares))
        hyper = self.guide.weights @ logits
        spread = np.sqrt(self.guide.weights @ (logits - hyper) ** 2).clip(1e-3)
        start = np.maximum(self.mean / self.scale, 1) if self.positive else self.mean / self.scale
        if not np.isfinite(self(np.r_[start, hyper])[0]):
            raise SolarflowError(
                "The likelihood is zero or undefined at the Gaussian solution, so sampling cannot start. "
                "If it needs a positive Kφ, pass positive=True."
            )
        for _ in range(3):  # α stays put: the joint mode is at infinite α, far from the posterior's mass
            root = self._root(start)

            def cost(z: np.ndarray, start: np.ndarray = start, root: np.ndarray = root) -> tuple[float, np.ndarray]:
                value, gradient = self(np.r_[start + root @ z, hyper])
                return value, gradient[: self.size] @ root

            start = start + root @ minimize(cost, np.zeros(self.size), jac=True, method="L-BFGS-B").x
        return np.r_[start, hyper], block_diag(self._root(start), np.diag(spread))

    def _root(self, u: np.ndarray) -> np.ndarray:
        slope = expit(u) if self.positive else np.ones_like(u)
        rows = np.vstack([self.K / self.width[:, None], self.prior.root(self.guide.alpha)]) * self.scale * slope
        return np.linalg.inv(np.linalg.qr(np.vstack([rows, np.diag(np.sqrt(1 - slope))]), mode="r"))


def sample(target: Target, draws: int, chains: int, seed: int) -> Chains:
    """Run the chains, from scattered starts, in coordinates in which the posterior is nearly round."""
    rng = np.random.default_rng(seed)
    # A trajectory that leaves the support overflows, and the sampler then rejects it.
    with np.errstate(all="ignore"):
        centre, root = target.approximation()

        def gradient_and_value(z: np.ndarray) -> tuple[np.ndarray, float]:
            value, gradient = target(centre + root @ z)
            return gradient @ root, value

        def start() -> np.ndarray:
            z = rng.standard_normal(len(centre))
            while not np.isfinite(gradient_and_value(z)[1]):
                z /= 2
            return z

        system = mici.systems.EuclideanMetricSystem(
            lambda z: gradient_and_value(z)[1], grad_neg_log_dens=gradient_and_value
        )
        sampler = mici.samplers.DynamicMultinomialHMC(
            system, mici.integrators.LeapfrogIntegrator(system), rng, max_tree_depth=7
        )
        adapters: list[Any] = [
            mici.adapters.DualAveragingStepSizeAdapter(0.85),
            mici.adapters.OnlineVarianceMetricAdapter(),
        ]
        _, traces, statistics = sampler.sample_chains(
            min(draws, _WARM_UP), draws, [start() for _ in range(chains)], adapters=adapters, display_progress=False
        )
    u = centre + np.array(traces["pos"]) @ root.T
    by_quantity = np.moveaxis(u, -1, 0)
    found = Chains(
        coefficients=target.coefficients(u),
        alpha=target.alpha(u),
        r_hat=float(np.max(array_stats.rhat(by_quantity))),
        effective_sample_size=float(np.min(array_stats.ess(by_quantity))),
        divergences=int(np.sum(statistics["diverging"])),
    )
    if not found.converged:
        log.warning(
            "The chains have not converged, so do not trust the result: %s. Take more draws, or fix alpha.", found
        )
    return found
