"""The commands that train and judge networks."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread
from scipy.ndimage import median_filter
from typer.testing import CliRunner

import solarflow as sf
from solarflow.cli.app import app
from solarflow.nn import cache as registry
from solarflow.nn.training import rectangular
from solarflow.operations.simulate import simulate_sunspot

import slits
from synthetic import SIX_POINTS

TINY = ["--epochs", "2", "--width", "8"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """In this process, which has torch imported already."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).output


@pytest.fixture(scope="module")
def stores(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("stores")
    for dataset, name in zip(simulate_sunspot(40, 0, SIX_POINTS), ("scan.zarr", "truth.zarr"), strict=True):
        sf.jobs.write(dataset, folder / name, scheduler=cluster.scheduler_address)
    return folder / "scan.zarr", folder / "truth.zarr"


def test_train_like_an_observation_then_adapt_and_evaluate(run, stores, monkeypatch):
    monkeypatch.setattr(registry, "shortcoming", lambda model: None)  # so that a tiny network is found again
    monkeypatch.setattr("solarflow.operations.adapt.STEPS", 2)  # test_training.py sees that adapting learns
    scan, truth = stores
    run("train", "--like", scan, "--prior", truth, *TINY, "-o", "model")
    model = sf.load_model("model")
    assert sf.invert(sf.open_stokes(scan)).model_hash == model.hash
    assert model.settings["prior"] != sf.Prior.solar().to_dict()
    with pytest.raises(FileExistsError):
        run("train", "--like", scan, "-o", "model")

    run("train", "--like", scan, "--adapt", "-o", "adapted")
    assert sf.load_model("adapted").settings["adapted"]["model"] == model.hash

    assert "field_strength" in run("evaluate", scan, "--model", "adapted", "--reference", truth)
    expected = sf.evaluate("adapted", sf.open_stokes(scan), xr.open_zarr(truth)).statistics
    np.testing.assert_allclose(pd.read_csv("evaluation/table.csv")["rms"], expected.rms, rtol=1e-4)
    assert imread("evaluation/comparison.png").std() > 0.1
    with pytest.raises(FileExistsError):
        run("evaluate", "--model", "adapted")


def test_a_paper_strategy_trains_detached_and_inverts_on_a_cluster(stores, cluster, tmp_path):
    def command(*arguments):
        arguments = [*map(str, arguments), "--scheduler", cluster.scheduler_address]
        subprocess.run([sys.executable, "-m", "solarflow", *arguments], cwd=tmp_path, check=True, timeout=200)

    command("train", "--like", stores[0], "--strategy", "regularized", *TINY, "-o", "model", "--detach")
    assert sf.jobs.wait(tmp_path / "model").state == "finished"
    command("invert", stores[0], "--method", "network", "--model", "model", "-o", "maps.zarr")
    expected = sf.invert(sf.open_stokes(stores[0]), method="network", model=tmp_path / "model")
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "maps.zarr").field_strength, expected.field_strength, atol=0.1)


def test_the_paper_command_writes_its_figures_table_and_models(run, stores, tmp_path, monkeypatch):
    monkeypatch.setattr(rectangular, "MAX_ITERATIONS", 5)
    assert "autoassociative" in run("paper", stores[0], "--epochs", 1)
    assert np.isfinite(pd.read_csv("paper/table.csv")["rms"]).sum() == 8
    assert len(list(tmp_path.glob("paper/*.png"))) == 5
    assert sf.load_model("paper/direct.safetensors").strategy == "direct"


def test_the_prior_is_plotted(run, stores):
    run("prior", stores[1])
    assert imread("prior.png").std() > 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "--like"),
        (["train", "--instrument", "asp", "--adapt", "-o", "model"], "to adapt to"),
        (["train", "--instrument", "asp", "--strategy", "direct"], "-o"),
        (["train", "--instrument", "asp", "--epochs", "0"], "epochs"),
        (["evaluate"], "Give an observation"),
    ],
)
def test_incomplete_commands_are_refused(run, arguments, message, tmp_path):
    with pytest.raises(sf.SolarflowError, match=message):
        run(*arguments)
    assert not list(tmp_path.iterdir())


def test_a_map_with_only_i_and_v_is_trained_for_and_shows_its_sunspot(real_data):
    cube, instrument = slits.intensity_and_circular(real_data)
    model = sf.train(instrument, weights=[0.2, 0, 0, 1], epochs=4, width=32, depth=2)
    brightness = cube.values[0, ..., :5].mean(axis=-1) / np.median(cube.values[0, ..., 0])
    # Over four seeds the umbra has 1781 to 1787 G when refined, but 1591 to 1787 G from so brief a training alone.
    for method, least in (("network", 1500), ("refined", 1700)):
        atm = sf.invert(cube, instrument, method, model)
        field = atm.field_strength.values
        assert atm.model_hash == model.hash
        assert (atm.status & sf.Status.AZIMUTH_UNCONSTRAINED).all()
        assert least < np.median(field[brightness < 0.35]) < 2600 and np.median(field[brightness > 1.05]) < 600
        assert np.median(abs(field - median_filter(field, 3))[brightness < 0.8]) < 60
