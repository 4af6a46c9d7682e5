"""Which cached networks are used without being asked for."""

import logging
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import solarflow as sf
from solarflow.cli.app import app
from solarflow.nn import cache as registry
from solarflow.nn.cache import SHIPPED, keep, pinned
from solarflow.nn.quality import shortcoming

from synthetic import NOISE, SIX_POINTS, atmospheres, observe

TRIAL = {"epochs": 3, "width": 12, "depth": 1}


@pytest.fixture
def good(monkeypatch, tmp_path):
    """A well-trained network in a file of the first release, which is then not among the shipped ones."""
    monkeypatch.setattr(registry, "SHIPPED", tmp_path / "nothing")
    return sf.load_model(SHIPPED / "hmi.safetensors")


def recorded_with(model, **settings):
    return replace(model, settings={**model.settings, **settings})


def chosen(instrument, **options):
    return sf.invert(observe(atmospheres(2), instrument), instrument, noise=NOISE, **options).model_hash


def test_a_trial_is_set_aside_and_used_only_when_asked_for(cache, caplog):
    model = sf.train(SIX_POINTS, **TRIAL)
    (path,) = cache.rglob("*.safetensors")
    assert "trained for 3 epochs, and needs at least 30" in caplog.text and str(path) in caplog.text
    assert chosen(SIX_POINTS) == "none"
    assert chosen(SIX_POINTS, model=path) == model.hash


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"validation_loss": [0.2, 0.15, 0.14]}, "3 epochs"),
        ({"validation_loss": [0.74] * 500}, "loss ended at 0.74"),
        ({"width": 2}, "width is 2"),
    ],
)
def test_a_poor_network_already_in_the_cache_is_passed_over_unless_a_job_began_with_it(
    good, cache, caplog, settings, reason
):
    poor = recorded_with(good, **settings)
    poor.save(cache / "poor.safetensors")
    assert chosen(good.instrument) == "none"
    assert reason in caplog.text and "poor.safetensors" in caplog.text
    good.save(cache / "good.safetensors")
    assert chosen(good.instrument) == good.hash
    with pinned(poor.hash):
        assert chosen(good.instrument) == poor.hash


def test_the_shipped_networks_pass_the_check():
    assert [shortcoming(sf.load_model(path)) for path in SHIPPED.glob("*.safetensors")] == [None] * 7


def test_other_files_in_the_cache_do_no_harm(good, cache, caplog):
    keep(good)
    (kept,) = cache.iterdir()
    for name in (".DS_Store", f"._{kept.name}", ".nfs0001"):
        (cache / name).write_bytes(b"\0\5\26\7")
    with caplog.at_level(logging.WARNING, "solarflow"):
        assert chosen(good.instrument) == good.hash
    assert not caplog.text
    (cache / "link.safetensors").symlink_to("gone")
    assert chosen(good.instrument) == good.hash


def test_training_again_repairs_a_damaged_file(good, cache):
    keep(good)
    next(cache.iterdir()).write_bytes(b"")
    keep(good)
    assert chosen(good.instrument) == good.hash


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()  # permissions would not bind root
    monkeypatch.setenv("SOLARFLOW_CACHE", str(tmp_path / "file/cache"))
    assert len(sf.train(SIX_POINTS, **TRIAL | {"epochs": 1}).settings["validation_loss"]) == 1
    assert "Set SOLARFLOW_CACHE" in caplog.text
    with pytest.raises(sf.SolarflowError, match="name a model file with -o"):
        CliRunner().invoke(app, ["train", "--instrument", "hmi"], catch_exceptions=False)


def test_a_user_without_a_home(monkeypatch):
    monkeypatch.delenv("SOLARFLOW_CACHE")
    monkeypatch.setattr("os.path.expanduser", lambda path: path)  # its answer where there is no home
    assert chosen(SIX_POINTS) == "none"
    assert "no home" in registry.cache_problem()
