import numpy as np
import pytest
from scipy import stats

from solarflow import turchin

from turchin_examples import Example

BLUR = Example("gaussian")
BASIS = turchin.CubicSplines(np.linspace(0, 6, 20), "dirichlet")
K, OMEGA = turchin.discretize(BLUR.kernel, BASIS, BLUR.y), BASIS.omega(2)
SMALL_K, SMALL_OMEGA = np.array([[1, 0.2], [0.6, 0.6], [0.2, 1]]), np.array([[1.0, -1], [-1, 1]])


def assert_agrees(sampled, mean, errors):
    """Within four standard errors of the chains' own means, and of their spreads."""
    assert sampled.chains.converged
    allowed = 4 / np.sqrt(sampled.chains.effective_sample_size)
    assert (abs(sampled.coefficients - mean) / errors).max() < allowed
    np.testing.assert_allclose(sampled.error(), errors, rtol=allowed)


@pytest.mark.parametrize(
    ("omega", "alpha"),
    [(OMEGA, 0.02), (OMEGA, "average"), ([OMEGA, BASIS.omega(0)], [0.02, 0.3])],
    ids=["fixed", "average", "two"],
)
def test_gaussian_errors_give_the_closed_form(omega, alpha):
    problem = K, BLUR.measure(), BLUR.sigma, omega, alpha
    exact, sampled = turchin.solve(*problem), turchin.solve(*problem, likelihood="gaussian", chains=2)
    assert_agrees(sampled, exact.coefficients, exact.error())
    np.testing.assert_allclose(sampled.alpha, exact.alpha, rtol=0.1)


def test_several_alphas_are_sampled_with_their_joint_determinant():
    problem = K, BLUR.measure(), BLUR.sigma, [np.diag(1.0 * (np.arange(18) < 12)), np.diag(1.0 * (np.arange(18) > 7))]
    exact, sampled = turchin.solve(*problem, "average"), turchin.solve(*problem, likelihood="gaussian", chains=2)
    assert_agrees(sampled, exact.coefficients, exact.error())


@pytest.mark.parametrize(
    ("f", "options", "log_density"),
    [
        ([3, 0, 1], {"sigma": None, "likelihood": "poisson"}, stats.poisson.logpmf),
        ([1, -0.5, -0.4], {"sigma": 1, "positive": True}, stats.norm.logpdf),
        ([1, 7, 0], {"sigma": 1, "likelihood": turchin.StudentT(5)}, lambda f, mu: stats.t.logpdf(f - mu, 5)),
        ([1, 4, 0], {"sigma": 1, "likelihood": lambda f, mu, s: -np.logaddexp(f - mu, mu - f)}, stats.hypsecant.logpdf),
    ],
    ids=["poisson", "positive", "student", "own"],
)
def test_two_coefficients_match_a_sum_over_their_plane(f, options, log_density):
    low = 0 if "positive" in options or options["sigma"] is None else -20
    axis = np.arange(low, 20, 0.1) + 0.05
    phi = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    weights = np.exp(log_density(np.array(f), phi @ SMALL_K.T).sum(axis=1) - 0.4 * np.diff(phi)[:, 0] ** 2 / 2)
    sampled = turchin.solve(SMALL_K, f, omega=SMALL_OMEGA, alpha=0.4, chains=2, draws=600, **options)
    errors = np.sqrt(np.diag(np.cov(phi.T, aweights=weights, ddof=0)))
    assert_agrees(sampled, np.average(phi, 0, weights), errors)


def test_counts_give_a_positive_function_near_the_truth():
    counts = np.random.default_rng(0).poisson(40 * BLUR.exact)
    result = turchin.unfold(BLUR.kernel, BLUR.y, counts, None, BASIS, likelihood="poisson", chains=2)
    low, high = result.band(BLUR.x, 0.95)
    assert result.chains.converged
    assert low.min() >= 0
    assert ((low - 2 < 40 * BLUR.truth(BLUR.x)) & (40 * BLUR.truth(BLUR.x) < high + 2)).mean() > 0.85


def test_heavy_tails_shrug_off_outliers():
    f = BLUR.measure() + 5 * np.isin(np.arange(50), [10, 30])
    result = turchin.solve(K, f, BLUR.sigma, OMEGA, basis=BASIS, likelihood="student", chains=2, draws=200)
    assert (result(BLUR.x) - BLUR.truth(BLUR.x)).std() < 0.3


def test_short_chains_say_that_they_have_not_converged(caplog):
    result = turchin.solve(K, BLUR.measure(), BLUR.sigma, OMEGA, positive=True, draws=20, chains=2)
    assert not result.chains.converged
    assert "not converged" in caplog.text
