"""Trained networks: the kernel, the shipped ones, which is chosen, and their files."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import solarflow as sf
from solarflow import Status
from solarflow.atmospheres.registry import as_atmosphere
from solarflow.fitting.problem import Problem
from solarflow.fitting.screening import screen
from solarflow.fitting.settings import Settings
from solarflow.fitting.training import RestFrame
from solarflow.nn import files
from solarflow.nn.cache import SHIPPED
from solarflow.nn.projected import inference
from solarflow.nn.projected.features import describe
from solarflow.nn.projected.network import count_outputs
from solarflow.nn.training import gated
from solarflow.nn.training.devices import run_on

from synthetic import HINODE, NOISE, PLAIN, SHARP, SIX_POINTS, at_noise_level, atmospheres, coverage, miss, observe

FULL = as_atmosphere("milne-eddington")
SHIPPED_FILE = SHIPPED / "hinode-sp.safetensors"
ANGLES_AND_FLOW = ("field_strength", "inclination", "azimuth", "los_velocity")


def alone(obs, instrument=HINODE, **options):
    return sf.invert(obs, instrument, "network", **{"noise": NOISE, "fixed": PLAIN, **options})


@pytest.mark.parametrize(("width", "depth"), [(37, 3), (8, 1)])
def test_the_kernel_computes_what_torch_does(width, depth):
    model = sf.load_model(SHIPPED_FILE)
    problem = Problem(HINODE, Settings.of(HINODE, FULL, weights=np.ones(4), fixed=PLAIN))
    block = screen(problem, observe(atmospheres(50), HINODE).values, np.full((1, 1, 1), NOISE))
    match = model.match(problem)
    pixels = (block.profiles, match.samples, problem.used, describe(FULL, problem, block, model.window, match)[1])
    inputs = inference.run(model.network.encoder, *pixels)
    weights = gated.initial_weights(np.random.default_rng(0), inputs.shape[1], count_outputs(FULL), width, depth)
    preprocessing = {name: array for name, array in model.tensors.items() if not name.endswith(("weight", "bias"))}
    outputs = inference.run(inference.pack(model.window, preprocessing | weights), *pixels)[:, :-1]
    np.testing.assert_allclose(outputs, run_on("cpu", gated.forward, weights, inputs), atol=5e-5)


@pytest.mark.parametrize("device", ["cpu:0", "cuda"])
def test_torch_devices_give_the_kernel_s_answer(device):
    obs = observe(atmospheres(200), HINODE)
    if device == "cuda" and not torch.cuda.is_available():
        with pytest.raises(sf.SolarflowError, match="cannot use the device 'cuda'"):
            alone(obs, device=device)
        return
    ours, theirs = alone(obs), alone(obs, device=device)
    np.testing.assert_allclose(theirs.field_strength, ours.field_strength, atol=0.5)
    np.testing.assert_array_equal(theirs.status, ours.status)


@pytest.mark.parametrize("name", ["milne-eddington", "quiet-profile"])
@given(st.integers(0, 2**32), st.floats(0, 180), st.sampled_from([-1, 1]), st.floats(-5, 5), st.floats(0.1, 1e4))
def test_targets_decode_to_their_atmospheres_in_any_frame(name, seed, azimuth, polarity, velocity, continuum):
    atmosphere = as_atmosphere(name)
    rows, training = atmosphere.completed(sf.Prior.solar().draw(np.random.default_rng(seed), 20)), atmosphere.training
    rows[:, :2] = rows[:, :2].clip([5, 1], [6000, 179])
    rows[:, 7:9] *= continuum
    frame = RestFrame(*np.outer([continuum, azimuth, polarity, velocity], np.ones(20)))
    decoded, true = training.decode(training.encode(rows, frame, True), frame), training.outcomes(rows)
    assert (training.misses(decoded, true) <= 1e-4 * (abs(true) + max(continuum, 10))).all()


@pytest.mark.parametrize("shift", [0, 0.008, 3 * 0.021549])
def test_the_shipped_network_alone_is_accurate_on_any_window(shift):
    instrument, truth = replace(HINODE, wavelength=HINODE.wavelength + shift), atmospheres(2000)
    atm = alone(observe(truth, instrument), instrument, chi2=True)
    strong = truth.field_strength.values > 300
    for name, limit in zip(ANGLES_AND_FLOW, (15, 1, 1.5, 0.03), strict=True):
        assert np.median(miss(atm, truth, name)[strong]) < limit, name
    assert 1 < atm.chi2.median() < 3


def test_the_shipped_network_knows_its_errors():
    truth = atmospheres(60_000)  # enough to measure a coverage to 0.3%
    atm = alone(observe(truth, HINODE))
    for name in ANGLES_AND_FLOW:
        assert coverage(atm, truth, name, truth.field_strength > 300) == pytest.approx(0.68, abs=0.04), name
    assert (atm.status & Status.OUT_OF_TRAINING > 0).mean() < 0.002


@pytest.mark.parametrize(("noise", "scale", "flow"), [(3e-4, 1, 0), (3e-3, 1, 0), (1e-3, 2e4, 0), (1e-3, 1, 5)])
def test_the_shipped_network_copes_with_noise_brightness_and_flows(noise, scale, flow):
    truth = atmospheres(1000)
    truth["los_velocity"] += flow
    atm = alone(scale * observe(truth, HINODE, noise), noise=scale * noise)
    assert np.median(miss(atm, truth, "field_strength")[truth.field_strength > 500]) < 25


def test_pixels_unlike_any_in_training_are_flagged_and_finite():
    usual = atmospheres(1).assign(field_strength=("pixel", [1500.0]), inclination=("pixel", [50.0]))
    profiles = observe(usual, HINODE)
    emitting = profiles.copy()
    emitting[:, 0] = 2 * profiles[0, 0, 0] - profiles[:, 0]
    strange = [
        observe(usual.assign(field_strength=("pixel", [7000.0])), HINODE),
        observe(usual.assign(los_velocity=("pixel", [19.0])), HINODE),
        observe(usual.assign(doppler_width=("pixel", [220.0])), HINODE),
        emitting,
    ]
    assert not alone(profiles).status & Status.OUT_OF_TRAINING
    for number, obs in enumerate(strange):
        atm = alone(obs)
        assert atm.status & Status.OUT_OF_TRAINING, number
        assert np.isfinite(atm.field_strength)


def test_the_shipped_files_are_small():
    assert all(path.stat().st_size <= 2_000_000 for path in [SHIPPED_FILE, *SHIPPED.iterdir()])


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


def test_models_are_saved_whole_and_replace_nothing_unasked(tmp_path):
    model, path, notes = sf.load_model(SHIPPED_FILE), tmp_path / "model", tmp_path / "notes.txt"
    model.save(path)
    assert sf.load_model(path).hash == model.hash
    with pytest.raises(FileExistsError):
        model.save(path)
    model.save(path, overwrite=True)
    notes.write_text("mine")
    with pytest.raises(FileExistsError):
        model.save(notes, overwrite=True)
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
    model = sf.load_model(SHIPPED_FILE)
    files.write(path, "model", model.settings, {**model.tensors, "1.weight": model.tensors["1.weight"][:, 1:]}, {})
    with pytest.raises(sf.SolarflowError, match="whole network"):
        sf.load_model(path)


@pytest.mark.parametrize(("name", "shift"), [("hmi", -3.5), ("hmi", 3.5), ("phi", 2), ("phi-blue", -2), ("asp", 0)])
def test_the_other_shipped_networks_tolerate_their_orbits(name, shift):
    instrument, truth = sf.Instrument.named(name), atmospheres(2000)
    truth["los_velocity"] += shift
    obs, strong = observe(truth, instrument), truth.field_strength.values > 500
    atm = alone(obs, instrument)
    assert atm.model_hash == sf.load_model(SHIPPED / f"{name}{'-quiet-profile' * (name == 'asp')}.safetensors").hash
    assert np.median(miss(atm, truth, "field_strength")[strong]) < 50
    assert np.median(miss(atm, truth, "los_velocity")) < 0.15
    assert (atm.status & Status.OUT_OF_TRAINING > 0).mean() < 0.01
    refined = sf.invert(obs, instrument, noise=NOISE, weights=[1, 1, 1, 1], fixed=PLAIN)
    assert at_noise_level(obs, sf.synthesize(refined)) >= 0.995
