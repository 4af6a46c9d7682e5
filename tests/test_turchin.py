import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.linalg import block_diag
from scipy.signal import find_peaks
from scipy.special import softmax

from solarflow import SolarflowError, turchin

from turchin_examples import Example, troitsk

CASES = ["gaussian", "gaussian_correlated", "heaviside", "heaviside_free_ends", "line112", "weak112_two_maxima"]
STEP, BLUR = Example("heaviside"), Example("gaussian")


def close(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def textbook(K, f, sigma, precision):
    """Mean, covariance and log evidence, for a prior of full rank."""
    covariance = np.linalg.inv((K.T / sigma**2) @ K + precision)
    marginal = K @ np.linalg.inv(precision) @ K.T + np.diag(sigma**2)
    evidence = -(np.linalg.slogdet(2 * np.pi * marginal)[1] + f @ np.linalg.solve(marginal, f)) / 2
    return covariance @ K.T @ (f / sigma**2), covariance, evidence


@pytest.mark.parametrize("name", CASES)
def test_reference_answers(reference, name):
    case = dict(np.load(reference / "turchin" / f"{name}.npz"))
    problem = case["K"], case["f"], case.get("data_covariance", case["sigma"]), case["omega"]
    fixed, best = turchin.solve(*problem, case["alpha_fixed"]), turchin.solve(*problem)
    close(fixed.coefficients, case["phi_statreg"], 1e-9)
    close(fixed.covariance, case["covariance_statreg"], 1e-9)
    assert best.alpha == pytest.approx(case["alpha_eb_own"], rel=1e-5)
    close(best.coefficients, case["phi_eb_own"], 1e-5)
    close(best.covariance, case["covariance_eb_own"], 1e-5)
    evidence = [turchin.solve(*problem, alpha).log_evidence for alpha in case["alpha_grid"]]
    assert np.ptp(evidence - case["log_evidence_own"]) < 1e-6
    assert turchin.Penalty.of(case["omega"]).rank == case["omega_rank"]

    basis = turchin.CubicSplines(case["knots"], "free" if len(case["knots"]) == len(case["omega"]) else "dirichlet")
    close(basis(case["x"]), case["basis_at_x"], 1e-12)
    close(basis.omega(2), case["omega"], 1e-12)
    if "112" not in name:
        close(turchin.discretize((STEP if "heaviside" in name else BLUR).kernel, basis, case["y"]), case["K"], 1e-8)


@pytest.mark.parametrize("example", [STEP, BLUR], ids=["heaviside", "gaussian"])
def test_the_worked_examples_are_accurate_and_their_bands_cover(example):
    error, within_one, within_two = example.accuracy(500)
    assert error <= 0.25
    assert 0.65 < within_one < 0.8
    assert 0.92 < within_two < 0.98


def test_least_squares_fails_where_regularization_does_not():
    plain = turchin.solve(STEP.K, STEP.measure(), STEP.sigma, STEP.omega, alpha=0, basis=STEP.basis)
    close(plain.coefficients, np.linalg.lstsq(STEP.K / STEP.sigma[:, None], STEP.measure() / STEP.sigma)[0], 1e-8)
    assert (plain(STEP.x) - STEP.truth(STEP.x)).std() > 2


def test_the_troitsk_spectrum_has_its_three_maxima(real_data):
    phi, loss = troitsk(real_data / "troitsk"), np.arange(10, 34, 0.05)
    np.testing.assert_allclose(loss[find_peaks(phi(loss))[0]], [12.8, 25.4, 30.3], atol=0.2)


@given(st.floats(-12, 12), st.floats(-20, 20), st.floats(-9, 9), st.sampled_from(["free", "dirichlet"]))
def test_nothing_depends_on_units(log_x, log_omega, log_f, ends):
    def solved(x, omega, f):
        basis = turchin.CubicSplines(x * BLUR.y, ends)
        data = x * BLUR.y, f * BLUR.measure(), f * BLUR.sigma
        return turchin.unfold("gaussian", *data, basis, omega * basis.omega(2), width=x)

    x, omega, f = 10.0 ** np.array([log_x, log_omega, log_f])
    plain, scaled = solved(1, 1, 1), solved(x, omega, f)
    assert scaled.alpha * omega * f**2 / x**3 == pytest.approx(plain.alpha, rel=1e-5)
    close(scaled(x * BLUR.x) / f, plain(BLUR.x), 1e-6)


@given(st.integers(0, 10**6), st.integers(3, 25), st.integers(2, 25), st.floats(-2, 5))
def test_any_problem_gives_the_textbook_answer_at_the_global_maximum(seed, points, size, log_signal):
    rng = np.random.default_rng(seed)
    K, root = rng.normal(size=(points, size)) * np.geomspace(1, 0.01, size), rng.normal(size=(2 * size, size))
    sigma, omega = rng.uniform(0.5, 2, points), root.T @ root
    f = 10 ** (log_signal / 2) * K @ rng.normal(size=size) + sigma * rng.normal(size=points)
    result = turchin.solve(K, f, sigma, omega)
    mean, covariance, evidence = textbook(K, f, sigma, result.alpha * omega)
    close(result.coefficients, mean, 1e-6)
    close(result.covariance, covariance, 1e-6)
    assert result.log_evidence == pytest.approx(evidence, abs=1e-5)
    assert max(textbook(K, f, sigma, alpha * omega)[2] for alpha in np.geomspace(1e-7, 1e6, 60)) < evidence + 1e-4


def test_very_precise_data_put_alpha_far_below_every_mode():
    result = turchin.solve(np.eye(5), np.full(5, 1e9), 1.0, np.eye(5))
    assert result.alpha == pytest.approx(1e-18, rel=1e-5)
    assert not result.alpha_at_limit


def test_data_without_structure_flag_alpha():
    basis = turchin.CubicSplines(BLUR.y)
    result = turchin.unfold("gaussian", BLUR.y, np.ones(50), 0.1, basis, width=1)
    assert result.alpha_at_limit
    close(result(BLUR.x), np.ones(100), 1e-8)  # also at the edges, where the kernel leaves the window


def test_data_that_contradict_their_errors_flag_alpha():
    f = BLUR.measure() + 5 * (np.arange(50) == 30)
    assert turchin.solve(BLUR.K, f, BLUR.sigma, BLUR.omega).alpha_at_limit


def test_averaging_matches_a_plain_sum_over_alpha():
    f, alphas = BLUR.measure(), np.geomspace(1e-4, 10, 300)
    means, covariances, evidence = zip(*(textbook(BLUR.K, f, BLUR.sigma, a * BLUR.omega) for a in alphas), strict=True)
    weights = softmax(evidence)
    result = turchin.solve(BLUR.K, f, BLUR.sigma, BLUR.omega, "average")
    close(result.coefficients, weights @ means, 1e-5)
    scatter = np.cov(np.transpose(means), aweights=weights, ddof=0)
    close(result.covariance, np.tensordot(weights, covariances, 1) + scatter, 1e-4)
    close(np.cov(result.samples(20000).T), result.covariance, 0.05)


def test_several_priors_each_get_their_alpha():
    f, first = BLUR.measure(3), BLUR.basis.omega(1)
    alphas = np.stack(np.meshgrid(np.geomspace(1e-5, 1, 25), np.geomspace(1e-4, 3, 25)), axis=-1).reshape(-1, 2)
    result = turchin.unfold(BLUR.kernel, BLUR.y, f, BLUR.sigma, BLUR.basis, omega=[2, first])
    mean, _, evidence = textbook(BLUR.K, f, BLUR.sigma, result.alpha[0] * BLUR.omega + result.alpha[1] * first)
    close(result.coefficients, mean, 1e-6)
    assert result.log_evidence == pytest.approx(evidence, abs=1e-5)
    assert max(textbook(BLUR.K, f, BLUR.sigma, a * BLUR.omega + b * first)[2] for a, b in alphas) < evidence + 1e-4


@pytest.mark.parametrize("alpha", ["evidence", "average"])
def test_priors_of_separate_problems_act_separately(alpha):
    examples, zero = (STEP, BLUR), np.zeros((48, 48))
    f, sigma = np.concatenate([e.measure() for e in examples]), np.concatenate([e.sigma for e in examples])
    omegas = [block_diag(STEP.omega, zero), block_diag(zero, BLUR.omega)]
    both = turchin.solve(block_diag(STEP.K, BLUR.K), f, sigma, omegas, alpha)
    apart = [turchin.solve(e.K, e.measure(), e.sigma, e.omega, alpha) for e in examples]
    np.testing.assert_allclose(both.alpha, [one.alpha for one in apart], rtol=0.03)
    np.testing.assert_allclose(both.error(), np.concatenate([one.error() for one in apart]), rtol=0.02)


@pytest.mark.parametrize("correlated", [False, True])
def test_missing_points_are_left_out(correlated):
    kept = np.arange(50) % 7 > 0
    sigma = np.outer(BLUR.sigma, BLUR.sigma) * 0.5 ** abs(np.subtract.outer(*[np.arange(50)] * 2))
    whole, cut = (sigma, sigma[np.ix_(kept, kept)]) if correlated else (BLUR.sigma, BLUR.sigma[kept])
    expected = turchin.solve(BLUR.K[kept], BLUR.measure()[kept], cut, BLUR.omega)
    for f in (np.where(kept, BLUR.measure(), np.nan), np.ma.array(BLUR.measure(), mask=~kept)):
        close(turchin.solve(BLUR.K, f, whole, BLUR.omega).coefficients, expected.coefficients, 1e-9)


def test_the_result_is_a_function_with_bands_samples_and_a_plot():
    result = pickle.loads(pickle.dumps(turchin.unfold(STEP.kernel, STEP.y, STEP.measure(), STEP.sigma, STEP.basis)))
    x = STEP.x[1:-1]
    draws, (low, high) = result.samples(8000, x), result.band(x, 0.9)
    np.testing.assert_allclose(draws.std(axis=0), result.error(x), rtol=0.04)
    assert ((draws > low) & (draws < high)).mean() == pytest.approx(0.9, abs=0.01)
    assert result.chi2 == pytest.approx((((STEP.measure() - result.fitted) / STEP.sigma) ** 2).sum())
    assert np.isnan([result(-0.1), result.error(5.1)]).all()
    curve = result.plot(ax=Figure().subplots()).lines[0]
    close(curve.get_ydata(), result(curve.get_xdata()), 1e-12)


DIFFERENCES = np.diff(np.eye(6), axis=0)
GOOD = {"K": np.eye(6), "f": np.arange(6.0), "sigma": 0.1, "omega": DIFFERENCES.T @ DIFFERENCES}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"f": np.ones(5)}, "K has 6 rows"),
        ({"f": np.ones((6, 6)), "sigma": np.eye(6)}, "covariance, or the errors"),
        ({"f": np.ones((6, 1))}, "K has 6 rows"),
        ({"f": np.full(6, np.nan)}, "missing"),
        ({"f": np.full(6, np.inf)}, "infinite"),
        ({"K": np.full((6, 6), np.nan)}, "K must be finite"),
        ({"K": np.zeros((6, 6))}, "unconstrained"),
        ({"K": np.zeros((6, 5000))}, "too many"),
        ({"K": GOOD["omega"]}, "null space of omega unconstrained"),
        ({"K": np.ones((6, 6)), "alpha": 0}, "least squares"),
        ({"sigma": np.ones(5)}, "sigma has shape"),
        ({"sigma": [1, 1, 0, 1, 1, 1]}, "positive; it is 0 at point 2"),
        ({"sigma": -1}, "positive"),
        ({"sigma": np.ones((6, 6))}, "not positive definite"),
        ({"sigma": np.tri(6)}, "not symmetric"),
        ({"omega": np.eye(5)}, "K has 6 columns"),
        ({"omega": -np.eye(6)}, "positive semidefinite"),
        ({"omega": [np.eye(6), np.eye(5)]}, "K has 6 columns"),
        ({"omega": [np.eye(6)] * 2, "alpha": 1}, "each of 2"),
        ({"alpha": -1}, "not negative"),
        ({"alpha": "best"}, "'evidence'"),
        ({"likelihood": "poisson"}, "sigma=None"),
        ({"likelihood": "poisson", "sigma": None, "f": np.full(6, 0.5)}, "counts"),
        ({"likelihood": "student", "sigma": np.eye(6)}, "Only Gaussian"),
        ({"positive": True, "basis": turchin.Legendre(0, 1, 5)}, "positive functions"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(SolarflowError, match=message):
        turchin.solve(**{**GOOD, **change})
