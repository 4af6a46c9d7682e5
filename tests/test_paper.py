"""The networks of Socas-Navarro (2005), and their inputs."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import solarflow as sf
from solarflow.nn.paper.inputs import Binner, paper_window
from solarflow.nn.paper.network import propagate
from solarflow.nn.training import rectangular
from solarflow.operations.simulate import simulate_sunspot
from solarflow.physics.lines import TELLURIC_RANGES

from synthetic import HINODE, SIX_POINTS, atmospheres, observe

ASP = sf.Instrument.named("asp")
FEW = {"epochs": 2, "width": 16, "cache": False}


@pytest.fixture(scope="module")
def experiment():
    return sf.paper_experiment(sf.resample(simulate_sunspot(48)[0]), epochs=2, width=16)


@pytest.mark.parametrize("instrument", [ASP, HINODE])
def test_the_inputs_are_ten_bins_of_52_milliangstrom_on_each_line_clear_of_telluric_lines(instrument):
    wavelength = Binner(paper_window(instrument)).wavelength.reshape(2, 10)
    np.testing.assert_allclose(np.diff(wavelength), 0.052, atol=1e-4)
    assert not any(
        ((wavelength + 0.026 > start) & (wavelength - 0.026 < stop)).any() for start, stop in TELLURIC_RANGES
    )


@given(st.floats(-3, 3))
def test_the_bulk_velocity_is_removed(velocity):
    window, truth = paper_window(HINODE), atmospheres(8).assign(field_strength=("pixel", np.linspace(0, 1200, 8)))
    binner = Binner(window)
    rest, moving = (
        sf.synthesize(truth.assign(los_velocity=0 * truth.los_velocity + v), HINODE).values[..., window.samples]
        for v in (0, velocity)
    )
    np.testing.assert_allclose(binner.center(moving), velocity, atol=0.1)
    found, expected = binner.bin(moving, binner.center(moving)), binner.bin(rest, np.zeros(8))
    # A redshift takes the last bin into the telluric range, where there are no samples.
    np.testing.assert_allclose(found[..., :-1], expected[..., :-1], atol=0.015)


def test_a_perceptron_follows_the_paper_s_equations():
    weights, x = rectangular.initial_weights(np.random.default_rng(0), "net", 1, (80, 80, 80, 80, 1)), np.ones(80)
    assert weights["net.1.weight"].std() == pytest.approx(1 / 80, rel=0.05)
    y = x
    for layer, activation in enumerate([lambda z: 1.72 * np.tanh(0.67 * z), lambda z: z] * 2):
        y = activation(weights[f"net.{layer}.weight"][0].T @ y + weights[f"net.{layer}.bias"][0, 0])
    np.testing.assert_allclose(propagate(weights, "net", x[None]).ravel(), y, rtol=1e-6)


def test_the_default_networks_are_rectangular_and_one_for_each_parameter(monkeypatch):
    monkeypatch.setattr(rectangular, "MAX_ITERATIONS", 2)
    tensors = sf.train("asp", "autoassociative", epochs=1).tensors
    assert [tensors[f"projector.{n}.weight"].shape[1:] for n in range(4)] == [(80, 80), (80, 11), (11, 80), (80, 80)]
    assert tensors["inverter.0.weight"].shape == (12, 11, 80)  # the azimuth has two
    assert sf.train("asp", "direct", {"filling_factor": 1}, epochs=1).tensors["inverter.1.weight"].shape == (10, 80, 80)


def test_every_strategy_learns_the_field(experiment):
    strong = experiment.fit.field_strength.where(experiment.fit.status & sf.Status.WEAK_SIGNAL == 0)
    assert experiment.table.shape == (8, 10)
    assert (experiment.statistics.rms < 0.75 * strong.std()).all()


@pytest.mark.parametrize("strategy", ["direct", "autoassociative", "regularized"])
def test_every_strategy_is_saved_runs_lazily_and_starts_a_fit(experiment, strategy, tmp_path, cache):
    experiment.models[strategy].save(tmp_path / "model")
    obs = experiment.obs.copy(deep=True)
    obs.profiles[0, 0] = np.nan
    lazy = sf.invert(obs.chunk(y=20), method="network", model=tmp_path / "model")
    assert lazy.field_strength.chunks and np.isnan(lazy.field_strength[0, 0])
    expected = experiment.results[strategy]["observed"].field_strength
    np.testing.assert_allclose(lazy.field_strength[1:], expected[1:], atol=0.1)
    refined = sf.invert(experiment.obs, model=tmp_path / "model")
    assert (refined.chi2 < 1.02 * experiment.fit.chi2).mean() > 0.95


def test_a_two_stage_training_resumes_in_either_stage_and_is_not_cached(tmp_path, cache, monkeypatch):
    def interrupt(epoch, epochs, loss):
        if epoch % 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(rectangular, "MAX_ITERATIONS", 5)
    options = {**FEW, "cache": True, "checkpoint": tmp_path / "state"}
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            sf.train(SIX_POINTS, "autoassociative", **options, on_epoch=interrupt)
    assert (
        sf.train(SIX_POINTS, "autoassociative", **options).hash == sf.train(SIX_POINTS, "autoassociative", **FEW).hash
    )
    assert not list(cache.glob("*.safetensors"))


def test_projected_profiles_follow_the_observed_ones(experiment):
    both = sf.project(experiment.obs.chunk(y=20), experiment.models["autoassociative"])
    assert both.projected.chunks and both.projected.shape == (48, 48, 4, 20)
    for name in "IV":
        one = both.sel(stokes=name)
        assert (one.projected - one.observed).std() < 0.5 * one.observed.std()
    with pytest.raises(sf.SolarflowError, match="autoassociative"):
        sf.project(experiment.obs, experiment.models["direct"])


@pytest.mark.parametrize(
    "fine", [HINODE, replace(HINODE, wavelength=np.arange(6303.2, 6300.8, -0.0126), psf_fwhm=None)]
)
def test_resampling_gives_what_the_coarser_instrument_would_see(fine):
    truth = atmospheres(200)
    resampled = sf.resample(sf.synthesize(truth, fine), "asp", fine)
    np.testing.assert_allclose(resampled.profiles, sf.synthesize(truth, ASP), atol=5e-4)


def test_resampling_carries_the_calibration_and_is_lazy():
    obs = simulate_sunspot(48)[0]
    coarse = sf.resample(obs)
    assert coarse.profiles.chunks
    assert (0.4 * obs.noise < coarse.noise).all() and (coarse.noise < 0.8 * obs.noise).all()
    statistics = sf.compare(sf.invert(coarse), sf.invert(obs), ["field_strength", "los_velocity"])
    assert (statistics.median_error < [40, 0.05]).all()


@pytest.mark.parametrize(
    "source",
    [
        replace(HINODE, psf_fwhm=0.09),
        replace(HINODE, wavelength=HINODE.wavelength[::5]),
        replace(HINODE, wavelength=HINODE.wavelength[:60]),
        replace(HINODE, mask=[(6302.4, 6302.6)]),
        SIX_POINTS,
    ],
)
def test_resampling_never_invents_detail(source):
    with pytest.raises(sf.SolarflowError, match="cannot be resampled"):
        sf.resample(observe(atmospheres(2), source), "asp", source)


def test_resampling_keeps_to_the_stokes_parameters_that_there_are():
    profiles = sf.synthesize(atmospheres(3), HINODE)
    partial = sf.resample(profiles.sel(stokes=["V", "I"]), "asp", HINODE).profiles
    xr.testing.assert_allclose(partial, sf.resample(profiles, "asp", HINODE).profiles.sel(stokes=["I", "V"]))
