import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from distributed import Client
from safetensors.numpy import save_file

import solarflow as sf
from solarflow.fitting.problem import Problem
from solarflow.fitting.triage import triage
from solarflow.nn import inference
from solarflow.nn.batches import BATCH_SIZE, make_batch, new_recipe
from solarflow.nn.features import describe
from solarflow.nn.registry import SHIPPED
from solarflow.nn.training import export, perceptron

from synthetic import HINODE, NOISE, PLAIN, SHARP, SIX_POINTS, at_noise_level, atmospheres, coverage, miss, observe

SHIPPED_FILE = SHIPPED / "hinode-sp.safetensors"


@pytest.fixture(scope="module")
def small_model():
    return sf.train(SIX_POINTS, epochs=8, hidden=(48, 48), cache=False)


def test_the_kernel_computes_what_torch_does():
    problem = Problem(SHARP, np.ones(4), SHARP.held(PLAIN))
    block = triage(problem, observe(atmospheres(50), SHARP).values, np.full((1, 1, 1), NOISE))
    basis, samples = np.random.default_rng(0).normal(size=(4, 13, 112)), np.arange(112)
    arguments = (block.profiles, samples, problem.used, describe(problem, block)[1])
    inputs = inference.run(inference.pack(basis, []), *arguments)
    torch.manual_seed(0)
    network = perceptron(inputs.shape[1], (37, 64, 20))
    tensors = export(network)
    packed = inference.pack(basis, [(tensors[f"{n}.weight"], tensors[f"{n}.bias"]) for n in range(4)])
    expected = network(torch.from_numpy(inputs)).detach().numpy()
    np.testing.assert_allclose(inference.run(packed, *arguments), expected, atol=2e-5)


def test_a_batch_has_15000_profiles_and_depends_only_on_its_number():
    recipe = new_recipe(Problem(SIX_POINTS, np.ones(4), SIX_POINTS.held(None)), seed=1)
    batch = make_batch(recipe, 3)
    assert 0.99 * BATCH_SIZE < len(batch.inputs) <= BATCH_SIZE == 15000
    assert not np.array_equal(make_batch(recipe, 4).targets[:100], batch.targets[:100])
    np.testing.assert_array_equal(make_batch(recipe, 3).targets, batch.targets)


def test_training_learns(small_model):
    truth = atmospheres(2000)
    obs = observe(truth, SIX_POINTS)
    alone = sf.invert(obs, SIX_POINTS, "network", small_model, NOISE)
    assert "chi2" not in alone
    assert np.median(miss(alone, truth, "field_strength")) < 60
    refined = sf.invert(obs, SIX_POINTS, model=small_model, noise=NOISE, weights=[1, 1, 1, 1])
    assert at_noise_level(obs, sf.synthesize(refined)) >= 0.995


def test_workers_make_the_same_network_as_a_thread(cluster):
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    options = {"epochs": 2, "hidden": (16,), "cache": False}
    alone = sf.train(SIX_POINTS, **options)
    with Client(cluster):
        assert sf.train(SIX_POINTS, **options).hash == alone.hash
        assert "make_batch" in cluster.scheduler.task_prefixes
    assert sf.train(SIX_POINTS, seed=1, **options).hash != alone.hash
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)


def test_invert_finds_a_network_in_the_cache(cache):
    obs = observe(atmospheres(5), SIX_POINTS)
    assert sf.invert(obs, SIX_POINTS).model_hash == "none"
    with pytest.raises(sf.SolarflowError, match="No network fits"):
        sf.invert(obs, SIX_POINTS, "network")
    model = sf.train(SIX_POINTS, epochs=1, hidden=(8,))
    (cache / "junk.safetensors").write_text("junk")
    assert sf.invert(obs, SIX_POINTS).model_hash == model.hash
    assert sf.invert(obs, SIX_POINTS, fixed={**PLAIN, "damping": 0.2}).model_hash == "none"


@pytest.mark.parametrize("shift", [0, 0.008, 3 * 0.021549])
def test_the_shipped_network_alone_is_accurate_on_any_window(shift):
    instrument, truth = replace(HINODE, wavelength=HINODE.wavelength + shift), atmospheres(2000)
    atm = sf.invert(observe(truth, instrument), instrument, "network", noise=NOISE, fixed=PLAIN, chi2=True)
    strong = truth.field_strength.values > 300
    for name, limit in {"field_strength": 15, "inclination": 1, "azimuth": 1.5, "los_velocity": 0.03}.items():
        assert np.median(miss(atm, truth, name)[strong]) < limit, name
    assert 1 < atm.chi2.median() < 3


def test_the_shipped_network_knows_its_errors():
    truth = atmospheres(60_000)  # enough to measure a coverage to 0.3%
    atm = sf.invert(observe(truth, HINODE), HINODE, "network", noise=NOISE, fixed=PLAIN)
    for name in ("field_strength", "inclination", "azimuth", "los_velocity"):
        assert coverage(atm, truth, name, truth.field_strength > 300) == pytest.approx(0.68, abs=0.04), name


def test_the_shipped_file_is_small():
    assert SHIPPED_FILE.stat().st_size <= 2_000_000


@pytest.mark.parametrize(
    ("instrument", "options", "reason"),
    [
        (SIX_POINTS, {}, "lines"),
        (SHARP, {}, "response"),
        (replace(HINODE, wavelength=np.linspace(6301, 6303, 112)), {}, "wavelengths"),
        (replace(HINODE, mask=[(6302.7, 6302.8)]), {}, "masked"),
        (HINODE, {"fixed": {"damping": 0.2}}, "fixed"),
        (HINODE, {"weights": [1, 0, 0, 1]}, "Stokes"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(instrument, options, reason):
    with pytest.raises(sf.SolarflowError, match=f"does not fit: .*{reason}"):
        sf.invert(observe(atmospheres(2), instrument), instrument, model=SHIPPED_FILE, **options)


def test_models_are_saved_whole_and_replace_nothing_unasked(small_model, tmp_path):
    path, notes = tmp_path / "model", tmp_path / "notes.txt"
    small_model.save(path)
    assert sf.load_model(path).hash == small_model.hash
    with pytest.raises(FileExistsError):
        small_model.save(path)
    small_model.save(path, overwrite=True)
    notes.write_text("mine")
    with pytest.raises(FileExistsError):
        small_model.save(notes, overwrite=True)
    assert notes.read_text() == "mine"


def test_bad_model_files_are_refused(tmp_path):
    whole, path = SHIPPED_FILE.read_bytes(), tmp_path / "model"
    flipped = whole[:-5] + bytes([whole[-5] ^ 1]) + whole[-4:]
    for content, message in ((whole[:-100], "damaged"), (flipped, "checksum"), (pickle.dumps({}), "not a solarflow")):
        path.write_bytes(content)
        with pytest.raises(sf.SolarflowError, match=message):
            sf.load_model(path)
    for metadata, message in (
        (None, "not a solarflow"),
        ({"solarflow": json.dumps({"format_version": 9})}, "format 9"),
    ):
        save_file({"weight": np.ones(3)}, path, metadata)
        with pytest.raises(sf.SolarflowError, match=message):
            sf.load_model(path)


@pytest.mark.parametrize("options", [{"strategy": "other"}, {"epochs": 0}, {"hidden": ()}, {"seed": -1}])
def test_impossible_training_is_refused(options):
    with pytest.raises(sf.SolarflowError):
        sf.train(SIX_POINTS, **options)
