"""The default model's flux, on profiles that other code has mixed."""

from dataclasses import replace

import mixed
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from mixed import BINS, FLUX, flux_ratio, within

import solarflow as sf
from solarflow.nn.cache import SHIPPED
from solarflow.operations.simulate import simulate_sunspot

import exact
from synthetic import HINODE, NOISE, PLAIN, as_dataset, atmospheres, coverage, observe, quiet_profile

FIELD = ["field_strength", "inclination", "azimuth"]


@pytest.fixture(scope="module")
def centre_to_limb():
    """One scan, so that most of it is far dimmer than its quiet Sun."""
    parts = {(mu, span): mixed.elements(200, span, mu, seed) for mu in (1, 0.6, 0.3) for seed, span in enumerate(BINS)}
    parts[1, 0] = mixed.weak_fields(200, 0)
    obs, truth = (xr.concat(part, "pixel") for part in zip(*parts.values(), strict=True))
    return obs, truth, {key: slice(200 * n, 200 * n + 200) for n, key in enumerate(parts) if key[1]}


@pytest.mark.parametrize("method", ["refined", "least-squares"])
def test_unresolved_elements_have_their_flux_everywhere(centre_to_limb, method):
    obs, truth, parts = centre_to_limb
    whole = sf.invert(obs, HINODE, method)
    for key, part in parts.items():
        atm, true = whole.isel(pixel=part), truth.isel(pixel=part)
        bright = sf.continuum(atm) > sf.continuum(atm).median()
        for among in (bright, ~bright):
            assert flux_ratio(atm, true, among) == pytest.approx(1, abs=0.05), key
        assert min(within(atm, true, name) for name in FLUX) >= 0.85, key
        assert atm.los_flux_density_error.median() < 10, key
        assert not sf.flagged(atm, "poor_fit").any()


@pytest.mark.parametrize("field", [0, 10, 30, 60, 120, 300])
def test_weak_fields_that_fill_the_pixel(field):
    obs, truth = mixed.weak_fields(300, field)
    atm = sf.invert(obs, HINODE)
    assert min(within(atm, truth, name) for name in (*FLUX, "field_strength")) >= 0.85
    assert atm.los_flux_density_error.max() < 10
    if field >= 30:
        assert flux_ratio(atm, truth) == pytest.approx(1, abs=0.03)
    if field <= 30:
        assert sf.flagged(atm, "weak_signal").mean() > 0.98
        assert (atm.field_strength_error / atm.field_strength).median() > 0.5
        assert atm.filling_factor_error.median() > 0.2


@pytest.mark.parametrize("inclination", [0, 90])
@pytest.mark.parametrize(("field", "filling"), [(60, 1), (1500, 0.02)])
def test_errors_hold_along_and_across_the_line_of_sight(field, filling, inclination):
    obs, truth = mixed.pixels(np.full(200, field), inclination, filling)
    atm = sf.invert(obs, HINODE)
    assert min(within(atm, truth, name) for name in FLUX) >= 0.85


def test_nothing_jumps_as_the_signal_fades():
    """The same pixel, without noise, from 0.3 to 30% of polarization."""
    filling = np.geomspace(0.01, 0.95, 300)
    element = np.array([[1400, 35, 60, 0.4, 30, 18, 0.25, 0.27, 0.73]])
    parts = [exact.stokes(element * (np.arange(9) >= first), HINODE.wavelength, HINODE.lines) for first in (0, 1)]
    profiles = parts[1] + filling[:, None, None] * (parts[0] - parts[1])
    obs = xr.DataArray(profiles, dims=("x", "stokes", "wavelength"))
    atm = sf.invert(obs, replace(HINODE, psf_fwhm=None), noise=NOISE)
    for name in FLUX:
        assert abs((atm[name] / filling).diff("x") / (atm[name] / filling)[1:]).max() < 0.03, name
    assert abs(atm.los_velocity - 0.4).max() < 0.01


@given(st.floats(0, 2500), st.floats(0, 180), st.floats(0.005, 1), st.floats(0.2, 1.3), st.integers(0, 99))
def test_a_result_agrees_with_itself(field, inclination, filling, brightness, seed):
    obs = mixed.pixels([field, 0], inclination, filling, [brightness, 1], seed)[0]
    atm = sf.invert(obs, HINODE, noise=NOISE, weights=[1, 1, 1, 1])
    again = sf.flux_density(atm)
    for name in again:
        np.testing.assert_allclose(again[name], atm[name], rtol=1e-4, atol=1e-3)
    chi2 = (((sf.synthesize(atm) - obs) / NOISE) ** 2).sum(["stokes", "wavelength"]) / (448 - 12)
    np.testing.assert_allclose(atm.chi2, chi2, rtol=1e-3)
    assert atm.chi2[0] < 1.3 or field * filling < 400


def test_synthesis_mixes_the_pixel_s_own_atmosphere():
    element = np.array([[1400, 35, 60, 0.4, 30, 18, 0.25, 0.27, 0.73]])
    rest, sharp = element * [0, 1, 1, 1, 1.2, 1, 1, 2, 2], replace(HINODE, psf_fwhm=None)
    rest[:, 3] += 1.5
    expected = sum(f * exact.stokes(p, sharp.wavelength, sharp.lines) for f, p in ((0.25, element), (0.75, rest)))
    light = np.array([0.25, 1.5]) / 1.75
    pixel = element.copy()
    pixel[0, 3:5], pixel[0, 7:] = light @ [element[0, 3:5], rest[0, 3:5]], 1.75 * element[0, 7:]
    atm = as_dataset(pixel).assign(filling_factor=0.25, quiet_shift=1.5, quiet_broadening=1.2, quiet_contrast=2.0)
    np.testing.assert_allclose(sf.synthesize(atm, sharp), expected, atol=2e-4)


def test_what_chooses_the_model_with_a_quiet_profile():
    obs, quiet = mixed.elements(20, BINS[2])[0], quiet_profile(HINODE)
    named = sf.invert(obs, HINODE, quiet_profile=quiet, atmosphere="quiet-profile")
    xr.testing.assert_identical(sf.invert(obs, HINODE, quiet_profile=quiet), named)
    assert "quiet_broadening" not in named
    assert "quiet_profile" in sf.invert(obs, HINODE, weak_polarization=0.03).coords
    released = sf.load_model(SHIPPED / "hinode-sp-quiet-profile.safetensors")
    assert named.model_hash == released.hash
    assert "quiet_profile" in sf.invert(obs, HINODE, model=released).coords
    assert "quiet_profile" not in sf.invert(obs, HINODE).coords
    with pytest.raises(sf.SolarflowError, match="Pass a finite quiet_profile"):
        sf.synthesize(named.drop_vars("quiet_profile"))


def test_the_default_s_network_starts_the_other_models_too():
    obs, quiet = mixed.elements(100, BINS[3])[0], quiet_profile(HINODE)
    model = sf.load_model(SHIPPED / "hinode-sp.safetensors")
    for options in ({"fixed": PLAIN}, {"quiet_profile": quiet}):
        ours, usual = (sf.invert(obs, HINODE, model=one, **options) for one in (model, None))
        assert (ours.chi2 < 1.02 * usual.chi2).mean() > 0.95
    alone = sf.invert(obs, HINODE, "network", model, fixed=PLAIN)
    assert abs(alone.field_strength - sf.invert(obs, HINODE, fixed=PLAIN).field_strength).median() < 30
    with pytest.raises(sf.SolarflowError, match="its atmosphere is 'milne-eddington'"):
        sf.invert(obs, HINODE, "network", model, quiet_profile=quiet)


@pytest.mark.parametrize("mu", [1, 0.4])
def test_unsigned_flux_of_the_simulated_network(mu):
    obs, truth = (one.isel(y=slice(80, None)).compute() for one in simulate_sunspot(96, 3, mu=mu))
    assert truth.filling_factor.min() < 0.02
    assert float(sf.mu(truth).mean()) == pytest.approx(mu, abs=0.02)
    assert float(xr.corr(sf.continuum(truth) / sf.continuum(truth).mean("y"), truth.los_velocity)) < -0.15
    atm, true = sf.invert(obs), sf.magnetic_flux(truth)
    before = sf.magnetic_flux(atm)
    for name in ("unsigned", "positive", "negative"):
        assert float(before[name] / true[name]) == pytest.approx(1, abs=0.05), name
    if mu == 1:
        assert float(sf.magnetic_flux(sf.disambiguate(atm)).unsigned / before.unsigned) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("fixed", [None, PLAIN])
def test_a_map_without_field_has_no_flux(fixed):
    obs = simulate_sunspot(32)[0]
    profiles = mixed.weak_fields(32 * 32, 0)[0].values.reshape(obs.profiles.shape)
    obs = obs.assign(profiles=(obs.profiles.dims, profiles)).assign_coords(crval1=150.0)
    atm = sf.invert(obs, fixed=fixed)
    assert abs(atm.los_flux_density).mean() > 0.6
    for maps in (atm, sf.disambiguate(atm)):
        flux = sf.magnetic_flux(maps)
        assert 0 <= flux.unsigned / flux.area < 0.3
        assert flux.negative <= 0 <= flux.positive


def test_errors_hold_on_distorted_profiles_and_on_clean_ones():
    obs, truth = (one.compute() for one in simulate_sunspot(96, 4))
    distorted, clean = (sf.invert(one) for one in (obs, mixed.clean_twin(obs, truth)))
    assert (sf.compare(distorted, truth, FIELD).coverage >= 0.6).all()
    np.testing.assert_allclose(sf.compare(clean, truth, FIELD).coverage, 0.68, atol=0.04)
    assert sf.flagged(distorted, "poor_fit").mean() < 0.002


def test_an_understated_noise_is_not_taken_for_misfit():
    truth = atmospheres(3000)
    atm = sf.invert(observe(truth, HINODE), HINODE, noise=NOISE / 2, fixed=PLAIN)
    for name in FIELD:
        assert coverage(atm, truth, name, truth.field_strength > 300) == pytest.approx(0.68, abs=0.05), name


def test_a_poor_fit_is_flagged():
    one, other = (mixed.pixels(np.full(50, 1500), angle, 0.9, seed=angle)[0] for angle in (20, 160))
    opposed = (one + other.roll(wavelength=4)) / 2
    assert sf.flagged(sf.invert(opposed, HINODE, noise=NOISE), "poor_fit").mean() > 0.9
    assert not sf.flagged(sf.invert(one, HINODE, noise=NOISE), "poor_fit").any()


@pytest.mark.parametrize("instrument", [HINODE, sf.Instrument.named("phi")], ids=["spectrograph", "filtergraph"])
@pytest.mark.parametrize("exponent", [0, 0.5])
def test_noise_follows_the_brightness_where_the_sample_shows_it(instrument, exponent):
    truth = atmospheres(4000)
    clean, brightness = sf.synthesize(truth, instrument), sf.continuum(truth)
    obs = clean + (NOISE * brightness**exponent) * clean.copy(data=np.random.default_rng(0).normal(size=clean.shape))
    atm = sf.invert(obs.chunk(pixel=1500), instrument, fixed=PLAIN).compute()
    assert float(atm.noise_exponent) == pytest.approx(exponent, abs=0.08)
    assert float(atm.chi2[brightness < 0.5].mean()) == pytest.approx(1, abs=0.12)
    assert coverage(atm, truth, "field_strength", brightness < 0.5) == pytest.approx(0.68, abs=0.06)
    assert sf.invert(obs[:200], instrument, noise=NOISE, fixed=PLAIN).noise_exponent == 0
    same = sf.reinvert(atm, obs, atm.status >= 0, fixed=PLAIN)
    xr.testing.assert_equal(same.field_strength, atm.field_strength)


def test_a_sample_of_all_but_one_brightness_shows_no_trend_of_the_noise():
    obs = observe(atmospheres(100), HINODE)
    assert sf.invert(obs[np.arange(-300, 100).clip(min=0)], HINODE, fixed=PLAIN).noise_exponent == 0
    counts = 2e4 * observe(atmospheres(1).isel(pixel=np.zeros(4000, int)), HINODE)
    counts *= np.linspace(0.997, 1.003, 4000, dtype="f4")[:, None, None]
    assert sf.invert(counts, HINODE, fixed=PLAIN).noise_exponent == 0


@pytest.mark.parametrize("fixed", [None, PLAIN])
@pytest.mark.parametrize("temperature", [4500, 6500])
def test_lines_of_unlike_excitation(temperature, fixed):
    instrument = sf.Instrument(np.linspace(15645, 15656, 275), ["15648", "15652"])
    lines = [
        replace(line, log_gf=line.log_gf - line.excitation * 5040 / temperature, excitation=None)
        for line in instrument.lines
    ]
    rows = np.tile([500, 45, 30, 0.3, 110, 1.5, 0.3, 0.5, 0.5], (200, 1))
    profiles = exact.stokes(rows, instrument.wavelength, lines) + np.random.default_rng(0).normal(
        0, 3e-4, (200, 4, 275)
    )
    atm = sf.invert(xr.DataArray(profiles, dims=("x", "stokes", "wavelength")), instrument, fixed=fixed)
    assert abs(atm.field_strength - 500).max() < 10
    assert abs(atm.inclination - 45).max() < 1
    assert float(atm.line_ratio.median()) == pytest.approx(10 ** (0.82 * 5040 * (1 / 5500 - 1 / temperature)), rel=0.02)
    assert float(abs(sf.synthesize(atm) - profiles).max()) < 2e-3


def test_excitation_scales_the_opacities():
    def profiles(first, second, log_gf=-1.0):
        lines = [sf.Line(6301.5, 1, 0, 2, 0, -1.0, first), sf.Line(6302.5, 1, 0, 2, 0, log_gf, second)]
        return sf.synthesize(atmospheres(3), sf.Instrument(HINODE.wavelength, lines))

    np.testing.assert_allclose(profiles(3.0, 3.15), profiles(None, None, -1 - 0.15 * 5040 / 5500), atol=1e-6)
    xr.testing.assert_equal(profiles(None, 5.0), profiles(None, None))
    with pytest.raises(sf.SolarflowError, match="excitation is in eV"):
        sf.Line(6302.5, 1, 0, 2, 0, excitation=29733)


def test_evaluate_judges_a_plain_network_by_the_field_that_would_fill_the_pixel():
    obs, truth = (one.compute() for one in simulate_sunspot(64, 0, sf.Instrument.named("hmi")))
    result, reference, statistics = sf.evaluate(obs=obs, reference=truth)
    plage = (truth.filling_factor < 0.6) & (truth.filling_factor > 0.1)
    assert (truth.field_strength - result.field_strength).where(plage).median() > 700
    assert abs(reference.field_strength - result.field_strength).where(plage).median() < 100
    assert statistics.rms.sel(parameter="field_strength") < 100
    assert set(FLUX) < set(statistics.parameter.values)


@pytest.mark.parametrize("fixed", [None, PLAIN])
def test_a_field_along_the_line_of_sight_has_a_small_error_across_it(fixed):
    atm = sf.invert(mixed.pixels(np.full(200, 1500), 0, 1.0)[0], HINODE, fixed=fixed)
    assert atm.transverse_flux_density_error.max() < 100
    assert (atm.transverse_flux_density < 2 * atm.transverse_flux_density_error).mean() > 0.85


def test_without_v_the_polarity_is_unknown():
    obs, truth = mixed.pixels(np.full(50, 2500), np.linspace(20, 160, 50), 1.0)
    atm = sf.invert(obs.sel(stokes=[0]).assign_coords(stokes=["I"]), HINODE, noise=NOISE)
    assert abs(atm.field_strength - 2500).median() < 30 and atm.chi2.median() < 1.3
    assert within(atm, truth, "los_flux_density", 2.1) > 0.9
