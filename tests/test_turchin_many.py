import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

from solarflow import SolarflowError, turchin

from turchin_examples import Example

BLUR = Example("gaussian")
BASIS = turchin.CubicSplines(np.linspace(0, 6, 60))
K, OMEGA = turchin.discretize(BLUR.kernel, BASIS, BLUR.y), BASIS.omega(2)
F = BLUR.measure(shape=[6])
RNG = np.random.default_rng(1)
SCALE = RNG.uniform(0.5, 3, (6, 1))


def assert_as_one_by_one(found, f, sigmas, omega=OMEGA, alpha="evidence"):
    for row, sigma in enumerate(sigmas):
        one = turchin.solve(K, f[row], sigma, omega, alpha)
        np.testing.assert_allclose(found.coefficients[row], one.coefficients, atol=1e-5)
        np.testing.assert_allclose(found.errors[row], one.error(), rtol=1e-5)
        for name in ("alpha", "chi2", "log_evidence", "alpha_at_limit"):
            np.testing.assert_allclose(found[name][row], getattr(one, name), rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("alpha", ["evidence", "average", 0.03])
@pytest.mark.parametrize(
    "sigma",
    [0.1, BLUR.sigma, 0.1 * SCALE, SCALE * BLUR.sigma, RNG.uniform(0.05, 0.2, F.shape)],
    ids=["one", "by point", "by spectrum", "product", "by both"],
)
def test_each_spectrum_is_solved_as_it_is_alone(sigma, alpha):
    f = F.copy()
    f[[2, 4], 7] = f[3, 20:25] = np.nan
    assert_as_one_by_one(turchin.solve_many(K, f, sigma, OMEGA, alpha), f, np.broadcast_to(sigma, F.shape), alpha=alpha)


def test_a_shared_covariance_and_several_priors():
    covariance = 0.01 * 0.4 ** abs(np.subtract.outer(*[np.arange(50)] * 2))
    found = turchin.solve_many(K, F, SCALE, OMEGA, covariance=covariance)
    assert_as_one_by_one(found, F, SCALE[..., None] ** 2 * covariance)
    assert_as_one_by_one(turchin.solve(K, F, covariance, OMEGA), F, [covariance] * 6)
    both = [OMEGA, BASIS.omega(0)]
    assert_as_one_by_one(turchin.solve_many(K, F, 0.1, both, [0.1, 2]), F, [0.1] * 6, both, [0.1, 2])


def test_a_spectrum_that_cannot_be_solved_is_blank():
    f = F.copy()
    f[0], f[1, 1:] = np.nan, np.nan
    found = turchin.solve_many(K, f, BLUR.sigma, OMEGA, output=BASIS(BLUR.x))
    assert found.phi.isnull().all("output").values.tolist() == [True, True] + [False] * 4
    np.testing.assert_allclose(found.errors[5], turchin.solve(K, F[5], BLUR.sigma, OMEGA, basis=BASIS).error(BLUR.x))


def test_labelled_and_lazy_input_stays_so():
    f = xr.DataArray(F.T.reshape(50, 2, 3), {"point": BLUR.y, "time": [10, 20]}, ("point", "time", "x"))
    sigma = xr.DataArray(BLUR.sigma, {"point": BLUR.y})[::-1]
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed early")):
        lazy = turchin.solve_many(K, f.chunk(x=2, point=20), sigma.chunk(), OMEGA, dim="point")
        bare = turchin.solve_many(K, da.from_array(F, (4, 50)), BLUR.sigma, OMEGA)
    expected = turchin.solve_many(K, F, BLUR.sigma, OMEGA)
    assert lazy.alpha.dims == ("time", "x")
    assert lazy.time.values.tolist() == [10, 20]
    np.testing.assert_allclose(lazy.coefficients.values.reshape(6, -1), expected.coefficients, atol=1e-6)
    xr.testing.assert_allclose(bare.compute(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("f", "sigma", "message"),
    [
        (F[:, :49], 1, "50 rows"),
        (F, np.ones(6), "broadcast"),
        (F, np.ones((2, 6, 50)), "broadcast"),
        (F, 0, "positive"),
    ],
)
def test_bad_input_names_its_cause(f, sigma, message):
    with pytest.raises(SolarflowError, match=message):
        turchin.solve_many(K, f, sigma, OMEGA)
