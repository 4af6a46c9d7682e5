from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import solarflow as sf
from solarflow import Status
from solarflow.atmospheres.milne_eddington.parameters import NAMES
from solarflow.dataset.layout import OBSERVATION, identity
from solarflow.fitting import search as solver
from solarflow.nn.projected.network import GatedNetwork
from solarflow.nn.recipe import Prediction

from synthetic import (
    HINODE,
    NOISE,
    PLAIN,
    SHARP,
    SIX_POINTS,
    at_noise_level,
    atmospheres,
    coverage,
    miss,
    observe,
    partly_filled,
    quiet_profile,
)

VECTOR_AND_FLOW = ["field_strength", "inclination", "azimuth", "los_velocity"]
UNEVEN = sf.Instrument(6302.4932 + np.sinh(np.linspace(-2, 2, 19)) / 10, ["6302"], psf_fwhm=0.055)


def plain_fit(obs, instrument=SHARP, **options):
    return sf.invert(obs, instrument, **{"method": "least-squares", "noise": NOISE, "fixed": PLAIN, **options})


def flagged(atm, flag):
    return (atm.status.values & flag) > 0


@pytest.mark.parametrize("instrument", [SHARP, HINODE, SIX_POINTS, UNEVEN], ids=["sharp", "psf", "six", "uneven"])
def test_fits_reach_the_noise(instrument):
    obs = observe(atmospheres(4000), instrument)
    atm = plain_fit(obs, instrument, weights=[1, 1, 1, 1])
    assert at_noise_level(obs, sf.synthesize(atm)) >= 0.995
    assert float(atm.chi2.mean()) == pytest.approx(1, abs=0.03)


def test_infrared_lines():
    instrument, truth = sf.Instrument(np.linspace(15645, 15656, 275), ["15648", "15652"]), atmospheres(500)
    truth = truth.assign(doppler_width=truth.doppler_width * 4, opacity_ratio=truth.opacity_ratio / 8)
    obs = observe(truth, instrument)
    assert at_noise_level(obs, sf.synthesize(plain_fit(obs, instrument, weights=[1, 1, 1, 1]))) >= 0.99


def test_fast_flows_and_very_strong_fields():
    truth = atmospheres(2000)
    truth = truth.assign(los_velocity=truth.los_velocity * 3.5, field_strength=truth.field_strength * 1.8)
    obs = observe(truth, HINODE)
    for method in ("least-squares", "refined"):
        atm = plain_fit(obs, HINODE, method=method, weights=[1, 1, 1, 1])
        assert at_noise_level(obs, sf.synthesize(atm)) >= 0.99


@pytest.mark.parametrize(
    ("instrument", "noise", "options"),
    [
        (SHARP, NOISE, {}),
        (SHARP, NOISE, {"weights": [1, 1, 1, 1]}),
        (SHARP, NOISE, {"weights": [0.05, 3, 1, 0.4]}),
        (SHARP, [5e-3, 1e-3, 2e-3, 5e-4], {"noise": None}),
        (HINODE, NOISE, {"method": "refined"}),
        (SIX_POINTS, NOISE, {}),
        (UNEVEN, NOISE, {"noise": None}),
    ],
)
def test_errors_cover_the_truth(instrument, noise, options):
    truth = atmospheres(5000, seed=3)
    atm = plain_fit(observe(truth, instrument, noise), instrument, **options)
    for name in VECTOR_AND_FLOW:
        assert coverage(atm, truth, name, truth.field_strength > 300) == pytest.approx(0.68, abs=0.04), name


@pytest.mark.parametrize("method", ["refined", "least-squares"])
def test_errors_of_all_eleven_parameters_cover_the_truth(method):
    truth, quiet = partly_filled(5000), quiet_profile(HINODE)
    atm = sf.invert(observe(truth, HINODE, quiet=quiet), HINODE, method, noise=NOISE, quiet_profile=quiet)
    measured = (truth.field_strength > 300) & ~flagged(atm, Status.WEAK_SIGNAL)
    assert float(atm.chi2[measured].mean()) == pytest.approx(1, abs=0.03)
    for name in NAMES:
        assert coverage(atm, truth, name, measured) == pytest.approx(0.68, abs=0.04), name


@pytest.mark.parametrize("atmosphere", ["milne-eddington", "quiet-profile"])
def test_errors_cover_the_truth_when_a_free_filling_factor_is_really_1(atmosphere):
    truth = atmospheres(5000, seed=4)
    atm = sf.invert(observe(truth, HINODE), HINODE, atmosphere=atmosphere)
    for name in VECTOR_AND_FLOW:
        assert coverage(atm, truth, name, truth.field_strength > 300) == pytest.approx(0.68, abs=0.04), name


def test_errors_grow_where_the_model_fits_badly():
    truth = atmospheres(300).assign(field_strength=lambda atm: atm.field_strength * 0 + 1200)
    clean = observe(truth, SHARP)
    mixed = 0.7 * clean + 0.3 * observe(truth.assign(los_velocity=truth.los_velocity + 4), SHARP, seed=1)
    good, bad = plain_fit(clean), plain_fit(mixed)
    assert bad.chi2.median() > 10
    assert (bad.field_strength_error / good.field_strength_error).median() > 3


def test_with_a_quiet_profile_weak_pixels_hold_the_filling_factor():
    truth = atmospheres(1500)
    truth["field_strength"] = xr.where(truth.field_strength < 300, truth.field_strength / 15, truth.field_strength)
    atm = sf.invert(observe(truth, HINODE), HINODE, atmosphere="quiet-profile")
    weak = truth.field_strength.values < 10
    assert flagged(atm, Status.WEAK_SIGNAL)[weak].all()
    assert not flagged(atm, Status.WEAK_SIGNAL)[truth.field_strength > 500].any()
    assert (atm.filling_factor[weak] == 1).all()
    assert (atm.filling_factor_error[weak] > 0.25).all()
    assert atm.field_strength[weak].max() < 300
    assert miss(atm, truth, "los_velocity")[weak].max() < 0.05


def test_a_lack_of_quiet_sun_is_flagged_where_it_matters():
    obs = observe(atmospheres(200).where(lambda atm: atm.field_strength > 800, drop=True), HINODE)
    atm = sf.invert(obs, HINODE)
    np.testing.assert_array_equal(flagged(atm, Status.NO_QUIET_SUN), atm.filling_factor < 1)
    atm = sf.invert(obs, HINODE, atmosphere="quiet-profile")
    assert flagged(atm, Status.NO_QUIET_SUN).all()
    assert (atm.filling_factor == 1).all()
    assert atm.chi2.median() < 1.2
    with pytest.raises(sf.SolarflowError, match="quiet_profile"):
        sf.invert(obs, HINODE, fixed={"filling_factor": 0.5}, atmosphere="quiet-profile")


@given(st.sets(st.sampled_from(NAMES), min_size=1, max_size=6), st.booleans())
def test_any_parameters_can_be_fixed(names, own):
    values = dict(zip(NAMES, [1400, 55, 120, 0.8, 28, 14, 0.2, 0.25, 0.7, 0.6, -1], strict=True))
    quiet, fixed = None if own else quiet_profile(SHARP), {name: values[name] for name in names}
    atm = sf.invert(observe(values, SHARP, quiet=quiet), SHARP, noise=NOISE, fixed=fixed, quiet_profile=quiet)
    # A lone profile does not tell how bright any stray light is.
    assert atm.status.item() in {0, Status.NO_QUIET_SUN if own else 0}
    assert atm.chi2 < 1.3
    for name in NAMES:
        error = float(atm[f"{name}_error"])
        assert (error == 0) == (name in fixed)
        assert abs(float(atm[name]) - values[name]) <= 4 * error + 1e-6


def test_bounds_are_kept_and_flagged():
    truth = atmospheres(600)
    atm = plain_fit(observe(truth, SHARP), bounds={"field_strength": (0, 2000), "los_velocity": (-1, 1)})
    assert atm.field_strength.max() == 2000
    assert abs(atm.los_velocity).max() == 1
    outside = (truth.field_strength > 2100) | (abs(truth.los_velocity) > 1.1)
    inside = (truth.field_strength < 1900) & (abs(truth.los_velocity) < 0.9)
    assert flagged(atm, Status.AT_BOUND)[outside].all()
    assert flagged(atm, Status.AT_BOUND)[inside].mean() < 0.02


def test_a_fit_cut_short_is_flagged_and_finite(monkeypatch):
    for name in ("FROM_GUESS", "_RESTART"):
        monkeypatch.setattr(solver, name, getattr(solver, name)._replace(iterations=2))
    atm = plain_fit(observe(atmospheres(100), SHARP))
    assert flagged(atm, Status.NOT_CONVERGED).mean() > 0.9
    assert np.isfinite(atm.field_strength).all()


def test_restarts_rescue_a_hopeless_start(monkeypatch):
    hopeless = np.array([5500, 90, 0, 15, 8, 1, 0, 0.5, 0.5, 1, 0], np.float32)
    prediction = Prediction(*[np.tile(hopeless, (500, 1))] * 2, np.zeros((500, 0)), np.zeros(500, bool))
    monkeypatch.setattr(GatedNetwork, "predict", lambda *_: prediction)
    obs = observe(atmospheres(500), HINODE)
    atm = plain_fit(obs, HINODE, method="refined", weights=[1, 1, 1, 1])
    assert at_noise_level(obs, sf.synthesize(atm)) >= 0.98


@pytest.mark.parametrize("method", ["refined", "least-squares"])
def test_masked_wavelengths_have_no_effect(method):
    instrument, truth = replace(HINODE, mask=[(6301.95, 6302.05), (6302.7, 6302.82)]), atmospheres(300)
    obs = observe(truth, instrument)
    spoiled = obs.copy()
    spoiled[:150, :, instrument.mask], spoiled[150:, :, instrument.mask] = np.nan, 0.1
    atm = sf.invert(obs, instrument, method)
    xr.testing.assert_equal(sf.invert(spoiled, instrument, method).drop_dims("wavelength"), atm.drop_dims("wavelength"))
    assert float(atm.chi2.median()) == pytest.approx(1, abs=0.1)


def test_without_linear_polarization_the_azimuth_is_unconstrained():
    truth = atmospheres(1000)
    obs = observe(truth, SHARP)
    atm = plain_fit(obs.sel(stokes=["V", "I"]))
    assert (atm.azimuth_error > 50).all()
    assert coverage(atm, truth, "field_strength", truth.field_strength > 1000) == pytest.approx(0.68, abs=0.08)
    blanked = obs.where(obs.stokes.isin(["I", "V"]))
    xr.testing.assert_equal(plain_fit(blanked, weights=[0.2, 0, 0, 1]), atm)


def test_noise_may_vary_over_pixels_and_wavelengths():
    truth = atmospheres(3000)
    sigma = xr.DataArray(np.geomspace(3e-4, 4e-3, 3000), dims="pixel") * xr.DataArray(
        np.linspace(0.7, 1.5, 112), dims="wavelength"
    )
    clean = sf.synthesize(truth, SHARP)
    obs = clean + sigma * clean.copy(data=np.random.default_rng(0).normal(size=clean.shape))
    atm = plain_fit(obs, noise=sigma.where(np.arange(3000)[:, None] != 5))
    assert atm.status[5] == Status.BAD_INPUT
    assert float(atm.chi2.mean()) == pytest.approx(1, abs=0.02)
    assert coverage(atm, truth, "field_strength", truth.field_strength > 300) == pytest.approx(0.68, abs=0.04)


@pytest.mark.parametrize("quiet", [None, quiet_profile(HINODE)], ids=["own", "given"])
@pytest.mark.parametrize("method", ["refined", "least-squares", "network"])
def test_bad_pixels_are_flagged_and_leave_the_others_untouched(method, quiet):
    obs = observe(partly_filled(100), HINODE, quiet=quiet)
    spoiled, rng = obs.copy(), np.random.default_rng(0)
    spoiled[0], spoiled[5, 2, 40], spoiled[17, 0, 3], spoiled[18], spoiled[30, 3, 70] = np.nan, np.nan, np.inf, 0, 1e30
    spoiled[40] = rng.normal(0, NOISE, (4, 112))
    spoiled[41] = 0.008 * obs[41]
    spoiled[60, :, 50:] = 0
    spoiled[99] = -obs[99]
    bad = np.isin(range(100), [0, 5, 17, 18, 30, 40, 41, 60, 99])
    calibrated = {**identity(OBSERVATION, HINODE), "continuum_level": 1.0}
    scans = (xr.Dataset({"profiles": cube}, attrs=calibrated) for cube in (obs, spoiled))
    clean, atm = (sf.invert(scan, HINODE, method, noise=NOISE, quiet_profile=quiet) for scan in scans)
    assert (atm.status[bad] == Status.BAD_INPUT).all()
    assert atm.drop_vars("status").isel(pixel=bad).to_dataarray().isnull().all()
    xr.testing.assert_identical(atm.isel(pixel=~bad), clean.isel(pixel=~bad))
    assert np.isfinite(clean.to_dataarray()).all()


@given(st.integers(0, 2**32 - 1), st.sampled_from(["refined", "least-squares", "network"]), st.booleans())
def test_any_positive_spectrum_gets_finite_values(seed, method, own):
    rng = np.random.default_rng(seed)
    rubbish = rng.uniform(-1, 1, (8, 4, 112)) * 10 ** rng.uniform(-6, -0.5, (8, 4, 1))
    rubbish[:, 0] += 1
    obs = xr.DataArray(rubbish, dims=("pixel", "stokes", "wavelength"))
    atm = sf.invert(obs, HINODE, method, noise=NOISE, quiet_profile=None if own else quiet_profile(HINODE))
    assert np.isfinite(atm.to_dataarray()).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fast"}, "Unknown method"),
        ({"noise": 0}, "positive"),
        ({"noise": [1e-3, 1e-3]}, "one for each"),
        ({"noise": xr.DataArray([1e-3], dims="time")}, "time"),
        ({"weights": [0, 0, 0, 0]}, "not all zero"),
        ({"weights": [1, -1, 1, 1]}, "negative"),
        ({"fixed": {"filling_factor": 2}}, "range"),
        ({"fixed": {"doppler_width": 0.03}}, "range"),
        ({"fixed": {"los_flux_density": 100}}, "Unknown parameter"),
        ({"bounds": {"damping": (1, 0)}}, "rising"),
        ({"fixed": {}, "quiet_profile": np.ones(5)}, "112 samples"),
        ({"quiet_sun_velocity": -0.3}, "zero point"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(sf.SolarflowError, match=message):
        plain_fit(observe(atmospheres(2), SHARP), **options)


def test_more_parameters_than_data_are_refused():
    with pytest.raises(sf.SolarflowError, match="6 data points"):
        plain_fit(observe(atmospheres(2), SIX_POINTS).sel(stokes=["I"]), SIX_POINTS)
