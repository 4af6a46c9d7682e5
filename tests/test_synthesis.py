from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import solarflow as sf
from solarflow.atmospheres.milne_eddington.forward import forward_model
from solarflow.physics.synthesis import synthesize_jacobian

import exact
from synthetic import HINODE, SHARP, SIX_POINTS, as_dataset, as_rows, atmospheres, partly_filled, quiet_profile

HALF_INTEGER = [sf.Line(5895.924, 0.5, 0.5, 2.0, 0.67), sf.Line(5896.6, 2.5, 3.5, 1.2, 1.43, -0.3)]
INSTRUMENTS = {
    "6302": SHARP,
    "six points": SIX_POINTS,
    "5250": sf.Instrument(np.linspace(5246.5, 5250.8, 301), ["5250", "5247"]),
    "infrared": sf.Instrument(np.linspace(15644, 15657, 330), ["15648", "15652"]),
    "half-integer J": sf.Instrument(np.linspace(5895.3, 5897.2, 99), HALF_INTEGER),
    "shuffled": sf.Instrument(np.random.default_rng(0).uniform(6301, 6303, 37), ["6301", "6302"]),
    "one sample": sf.Instrument([6302.45], ["6302"]),
}
any_atmosphere = st.tuples(
    *(st.floats(*pair) for pair in [(0, 6000), (0, 180), (0, 180), (-15, 15), (5, 100), (0.2, 200), (0, 3)]),
    st.just(0.1),
    st.just(0.9),
)


def one(parameters, instrument=SHARP):
    return sf.synthesize(as_dataset([parameters]), instrument).values[0]


@pytest.mark.parametrize("instrument", INSTRUMENTS.values(), ids=INSTRUMENTS)
def test_profiles_match_the_exact_calculation(instrument):
    atm = atmospheres(150)
    atm["doppler_width"] *= instrument.stretch
    expected = exact.stokes(as_rows(atm), instrument.wavelength, instrument.lines)
    assert abs(sf.synthesize(atm, instrument).values - expected).max() < 1e-4


@given(any_atmosphere)
def test_extreme_atmospheres_match_the_exact_calculation(parameters):
    assert abs(one(parameters) - exact.stokes([parameters], SHARP.wavelength, SHARP.lines)[0]).max() < 1e-4


@pytest.mark.parametrize("name", ["6302", "6173"])
def test_profiles_match_pymilne(reference, name):
    answers = np.load(reference / "synthesis_pymilne.npz")
    instrument = sf.Instrument(answers[f"wavelength_{name}"], [sf.Line(*row) for row in answers[f"lines_{name}"]])
    ours = sf.synthesize(as_dataset(answers["parameters"]), instrument).values
    # pyMilne gives both lines one Doppler width in Å.
    assert abs(ours - answers[f"profiles_{name}"]).max() < 3e-4


@pytest.mark.parametrize("fwhm", [0.01, 0.025, 0.06, 0.11])
@pytest.mark.parametrize("name", ["6302", "shuffled", "six points"])
def test_gaussian_response(name, fwhm):
    instrument, atm = replace(INSTRUMENTS[name], psf_fwhm=fwhm), atmospheres(25)
    expected = exact.convolved(as_rows(atm), instrument.wavelength, instrument.lines, exact.gaussian(fwhm), 3 * fwhm)
    assert abs(sf.synthesize(atm, instrument).values - expected).max() < 3e-4


def test_each_sample_can_have_its_own_lopsided_filter():
    widths = np.linspace(0.05, 0.09, 6)[:, None]

    def transmission(offset):
        return exact.gaussian(widths)(offset) + 0.2 * exact.gaussian(0.05)(offset - 0.12)

    offsets, atm = np.linspace(-0.3, 0.3, 301), atmospheres(25)
    instrument = replace(SIX_POINTS, psf=(offsets, transmission(offsets)))
    expected = exact.convolved(as_rows(atm), instrument.wavelength, instrument.lines, transmission, 0.3)
    assert abs(sf.synthesize(atm, instrument).values - expected).max() < 3e-4
    backwards = instrument.take(np.arange(6)[::-1])
    assert abs(sf.synthesize(atm, backwards).values[..., ::-1] - expected).max() < 3e-4


def test_the_quiet_profile_is_shifted_and_mixed_in():
    def quiet(wavelength):
        return 1 - 0.6 * np.exp(-(((wavelength - 6302.49) / 0.09) ** 2))

    atm = partly_filled(40)
    atm["quiet_shift"] *= 4
    alpha, shift = (atm[name].values[:, None] for name in ("filling_factor", "quiet_shift"))
    expected = alpha[..., None] * exact.stokes(as_rows(atm), SHARP.wavelength, SHARP.lines)
    expected[:, 0] += (1 - alpha) * quiet(SHARP.wavelength / (1 + shift / exact.C))
    assert abs(sf.synthesize(atm, SHARP, quiet(SHARP.wavelength)).values - expected).max() < 1e-4
    with pytest.raises(sf.SolarflowError, match="quiet_profile"):
        sf.synthesize(atm, SHARP, atmosphere="quiet-profile")


@pytest.mark.parametrize("instrument", [SHARP, INSTRUMENTS["half-integer J"]], ids=["6302", "half-integer J"])
def test_jacobian_matches_differences_of_the_exact_calculation(instrument):
    rows = as_rows(atmospheres(30).assign(filling_factor=("pixel", np.ones(30)), quiet_shift=("pixel", np.zeros(30))))
    jacobian = synthesize_jacobian(forward_model(instrument), rows)
    for p, step in enumerate(1e-5 * np.eye(11)[:9]):
        up, down = (exact.stokes(rows + sign * step, instrument.wavelength, instrument.lines) for sign in (1, -1))
        expected = (up - down) / 2e-5
        assert abs(jacobian[:, :, p] - expected).max() < 5e-4 * abs(expected).max(), p


def test_jacobian_of_the_full_model_matches_finite_differences():
    rows, quiet = as_rows(partly_filled(30)), quiet_profile(HINODE)
    jacobian = synthesize_jacobian(forward_model(HINODE, quiet), rows)
    for p, step in enumerate(np.diag([3, 0.3, 0.3, 0.03, 0.2, 0.1, 0.01, 0.01, 0.01, 0.01, 0.03])):
        up, down = (sf.synthesize(as_dataset(rows + sign * step), HINODE, quiet).values for sign in (1, -1))
        expected = (up - down) / (2 * step[p])
        # Differences of float32 profiles are good to a few parts in a thousand.
        assert np.nanmax(abs(jacobian[:, :, p] - expected)) < 5e-3 * np.nanmax(abs(expected)), p


@given(any_atmosphere)
def test_symmetries(parameters):
    field, inclination, azimuth, *rest = parameters
    profiles = one(parameters)
    assert abs(one([0, inclination, azimuth, *rest])[1:]).max() < 2e-5
    np.testing.assert_allclose(one([field, inclination, azimuth + 180, *rest]), profiles, atol=2e-5)
    mirrored = one([field, 180 - inclination, -azimuth, *rest])
    np.testing.assert_allclose(mirrored * [[1], [1], [-1], [-1]], profiles, atol=5e-5)


def test_signs():
    i, _, _, v = one([500, 20, 0, 3, 30, 10, 0.1, 0.2, 0.8], sf.Instrument(SHARP.wavelength, ["6302"]))
    assert SHARP.wavelength[i.argmin()] > 6302.53
    assert v.argmax() < v.argmin()


def test_units_of_the_atmosphere_are_honoured():
    atm = atmospheres(5)
    other = atm.assign(
        field_strength=(atm.field_strength / 1e4).assign_attrs(units="T"),
        inclination=np.radians(atm.inclination).assign_attrs(units="rad"),
        los_velocity=("pixel", atm.los_velocity.values * 1e3 * u.m / u.s),
    )
    np.testing.assert_allclose(sf.synthesize(other, SHARP), sf.synthesize(atm, SHARP), atol=1e-5)
    single = {name: float(atm[name][0]) for name in atm}
    with_quantity = {**single, "field_strength": single["field_strength"] / 1e3 * u.kG}
    np.testing.assert_allclose(sf.synthesize(with_quantity, SHARP), sf.synthesize(atm, SHARP)[0], atol=1e-5)


def test_impossible_atmospheres_give_nan_in_their_own_pixel_only():
    atm = atmospheres(20)
    spoiled = atm.copy(deep=True)
    spoiled.field_strength[3], spoiled.doppler_width[7], spoiled.damping[9] = np.nan, 0.03, -1
    expected = sf.synthesize(atm, HINODE).values
    expected[[3, 7, 9]] = np.nan
    np.testing.assert_array_equal(sf.synthesize(spoiled, HINODE), expected)


def test_a_missing_parameter_is_named():
    with pytest.raises(sf.SolarflowError, match="lacks damping"):
        sf.synthesize(atmospheres(2).drop_vars("damping"), SHARP)
