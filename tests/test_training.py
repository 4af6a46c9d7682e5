"""Training: batches, workers, checkpoints, failures and adaptation."""

import logging
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

import solarflow as sf
from solarflow.atmospheres.registry import as_atmosphere
from solarflow.fitting.problem import Problem
from solarflow.fitting.settings import Settings
from solarflow.nn.cache import SHIPPED
from solarflow.nn.feed import Feed
from solarflow.nn.projected.batches import make_batch, with_basis
from solarflow.nn.recipe import Recipe
from solarflow.nn.samples import Window
from solarflow.nn.schedule import Schedule

from synthetic import NOISE, PLAIN, SIX_POINTS, at_noise_level, atmospheres, miss, observe

TINY = {"epochs": 4, "width": 8, "depth": 1, "cache": False}


@pytest.fixture(scope="module")
def tiny_model():
    return sf.train(SIX_POINTS, **TINY)


def stop_after(last):
    def on_epoch(epoch, epochs, loss):
        if epoch == last:
            raise KeyboardInterrupt

    return on_epoch


def test_a_batch_has_15000_profiles_and_500_more_and_depends_only_on_its_number():
    problem = Problem(SIX_POINTS, Settings.of(SIX_POINTS, as_atmosphere("milne-eddington"), weights=np.ones(4)))
    recipe = with_basis(Recipe(problem, sf.Prior.solar(), 1, Window.around_lines(SIX_POINTS), {}))
    batch = make_batch(recipe, 3)
    assert len(batch.inputs) == len(np.unique(batch.inputs, axis=0)) == 15_500
    assert not np.array_equal(make_batch(recipe, 4).targets[:100], batch.targets[:100])
    np.testing.assert_array_equal(make_batch(recipe, 3).targets, batch.targets)


def test_training_learns_and_invert_finds_the_network(cache, caplog):
    truth = atmospheres(2000)
    obs = observe(truth, SIX_POINTS)
    with pytest.raises(sf.SolarflowError, match="No network fits"):
        sf.invert(obs, SIX_POINTS, "network")
    with caplog.at_level(logging.INFO, "solarflow"):
        model = sf.train(SIX_POINTS, epochs=30, width=16, depth=1)
    assert "Epoch 30 of 30" in caplog.text and "waiting for batches" in caplog.text
    curve = model.settings["validation_loss"]
    assert len(curve) == 30 and curve[-1] < 0.7 * curve[0]
    assert 0 < model.report["waited_seconds"] <= model.report["seconds"]
    assert not any((cache / "checkpoints").iterdir())

    (cache / "junk.safetensors").write_text("junk")
    alone = sf.invert(obs, SIX_POINTS, "network", noise=NOISE)
    assert alone.model_hash == model.hash and "chi2" not in alone
    assert np.median(miss(alone, truth, "field_strength")) < 60
    refined = sf.invert(obs, SIX_POINTS, noise=NOISE, weights=[1, 1, 1, 1])
    assert at_noise_level(obs, sf.synthesize(refined)) >= 0.995
    assert sf.invert(obs[:5], SIX_POINTS, fixed={**PLAIN, "damping": 0.2}).model_hash == "none"


def test_workers_make_the_same_network_as_a_thread_though_one_is_lost(tiny_model):
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):

        def kill_a_worker(epoch, epochs, loss):
            if epoch == 1:
                cluster.workers[0].process.process._process.kill()

        assert sf.train(SIX_POINTS, **TINY, on_epoch=kill_a_worker).hash == tiny_model.hash
        assert "make_batch" in cluster.scheduler.task_prefixes
    assert sf.train(SIX_POINTS, seed=1, **TINY).hash != tiny_model.hash
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)


def test_an_interrupted_training_resumes_to_the_same_bits(tiny_model, tmp_path, cache):
    options, seen = {**TINY, "cache": True, "checkpoint": tmp_path / "state"}, []
    with pytest.raises(KeyboardInterrupt):
        sf.train(SIX_POINTS, **options, on_epoch=stop_after(2))
    assert not list(cache.glob("*.safetensors"))
    with pytest.raises(sf.SolarflowError, match=r"other settings \(seed\)"):
        sf.train(SIX_POINTS, seed=5, **options)
    with pytest.raises(sf.SolarflowError, match="holds a checkpoint"):
        sf.load_model(options["checkpoint"])
    assert sf.train(SIX_POINTS, **options, on_epoch=lambda *state: seen.append(state[:2])).hash == tiny_model.hash
    assert seen == [(3, 4), (4, 4)]
    assert not options["checkpoint"].exists()


def test_a_network_is_refused_on_a_grid_that_has_its_samples_among_others(tiny_model):
    finer = sf.Instrument(SIX_POINTS.wavelength[0] + 0.0344 * np.arange(11), ["6173"])
    with pytest.raises(sf.SolarflowError, match="other samples"):
        sf.invert(observe(atmospheres(2), finer), finer, "network", tiny_model)


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    with pytest.raises(sf.SolarflowError, match="not a solarflow checkpoint"):
        sf.train(SIX_POINTS, **TINY, checkpoint=notes)
    assert notes.read_text() == "mine"


def test_a_diverging_run_ends_in_an_error_and_keeps_its_last_good_state(tmp_path):
    from solarflow.nn import files

    with pytest.raises(sf.SolarflowError, match=r"diverged.*last good state"):
        sf.train(SIX_POINTS, **TINY, learning_rate=1e3, checkpoint=tmp_path / "state")
    assert all(np.isfinite(tensor).all() for tensor in files.read(tmp_path / "state", "checkpoint")[1].values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "other"}, "Unknown strategy"),
        ({"epochs": 0}, "epochs"),
        ({"width": 1.5}, "width"),
        ({"seed": -1}, "seed"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"strategy": "direct", "depth": 3}, "four layers"),
        ({"device": "abacus"}, "device"),
        ({"prior": "sun"}, "prior"),
        ({"fixed": {"damping": -1}}, "damping"),
    ],
)
def test_impossible_training_is_refused(options, message):
    with pytest.raises(sf.SolarflowError, match=message):
        sf.train(SIX_POINTS, **options)


def test_the_feed_keeps_a_bounded_number_ahead_and_makes_a_failed_batch_again():
    begun = []

    def make(number):
        begun.append(number)
        if number == 4 and begun.count(4) == 1 or number == 9:  # noqa: RUF021
            raise OSError("lost")
        return number

    with ThreadPoolExecutor(2) as executor:
        for expected, number in enumerate(Feed(executor, 3).batches(make, range(9))):
            assert number == expected and max(begun) <= number + 3
        with pytest.raises(sf.SolarflowError, match=r"failed 3 times.*lost"):
            list(Feed(executor, 3).batches(make, [9]))


@given(st.integers(1, 400), st.booleans())
def test_the_schedule_ends_at_rest_and_early_only_on_a_plateau(epochs, improving):
    schedule, rates = Schedule(epochs, 0.01), []
    while schedule.epoch < schedule.last:
        schedule.record(1 / (1 + schedule.epoch) if improving else 1.0)
        rates.append(schedule.rate)
    judged = max(40, math.ceil(epochs / 2))  # a plateau counts from here, and cooling takes a tenth more
    assert schedule.epoch == (epochs if improving else min(epochs, judged + round(0.1 * judged)))
    assert 0 <= min(rates) <= max(rates) <= 0.01
    assert rates[-1] == 0 or epochs == 1


@given(st.integers(0, 1000))
def test_noise_does_not_end_a_run_that_is_slowly_improving(seed):
    schedule, rng = Schedule(900, 0.01), np.random.default_rng(seed)
    while schedule.epoch < schedule.last:
        schedule.record((1 + schedule.epoch) ** -0.1 * rng.lognormal(0, 0.1))
    assert schedule.epoch == 900


def test_adapting_brings_a_network_nearer_to_the_fit_on_pixels_that_it_did_not_see(cache):
    def observed(seed):
        """A polarimeter that loses a quarter of Q and U, which no training has seen."""
        return observe(atmospheres(4000, seed), SIX_POINTS, seed=seed) * np.array([[1], [0.75], [0.75], [1]])

    model, unseen = sf.train(SIX_POINTS, epochs=6, width=24, depth=2, cache=False), observed(2)
    adapted = sf.adapt(model, observed(1), noise=NOISE, epochs=6)
    assert adapted.report["held_out_rms_after"] < adapted.report["held_out_rms_before"]
    before, after = (sf.evaluate(one, unseen, noise=NOISE).statistics.median_error[0] for one in (model, adapted))
    assert after < 0.9 * before
    assert adapted.settings["adapted"]["model"] == model.hash
    assert not list(cache.glob("*.safetensors"))


def test_adapting_needs_enough_pixels():
    model = sf.load_model(SHIPPED / "hinode-sp.safetensors")
    with pytest.raises(sf.SolarflowError, match="200 usable pixels"):
        sf.adapt(model, observe(atmospheres(50), model.instrument), noise=NOISE)
