"""The command as users run it: a process of its own, outside the checkout."""

import json
import logging
import socket
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from distributed import Client, Event
from matplotlib.image import imread

import solarflow as sf
from solarflow.cli.app import main

import slits


@pytest.fixture
def run(tmp_path):
    def command(*arguments, fails=False):
        done = subprocess.run(
            [sys.executable, "-m", "solarflow", *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr
        assert (done.returncode != 0) == fails, done.stderr
        return done.stderr if fails else done.stdout

    return command


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    """The message of a command that fails, run by `main` in this process, which spares its imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("solarflow.cli.inverting.prepare_workers", lambda: None)
    monkeypatch.setattr(logging.getLogger("solarflow"), "handlers", [])

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["solarflow", *map(str, arguments)])
        with pytest.raises(SystemExit, match="1"):
            main()
        return capsys.readouterr().err

    yield command
    logging.getLogger("solarflow").setLevel(logging.NOTSET)


@pytest.fixture
def scan(tmp_path):
    for index in (0, 2):
        slits.write(tmp_path / "scan [bold]", slits.counts(20, seed=index), index)
    return tmp_path / "scan [bold]"


def test_the_main_job_on_real_files(run, real_data, tmp_path):
    printed = run("invert", real_data / "hinode-sunspot", "-o", "spot.zarr")
    assert "pixels/s" in printed
    assert "33.3%" in printed
    expected = sf.invert(sf.open_stokes(real_data / "hinode-sunspot")).compute()
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "spot.zarr").compute(), expected)


def test_convert_then_invert_on_a_running_scheduler(run, scan, cluster, tmp_path):
    remote = ("--scheduler", cluster.scheduler_address)
    run("convert", scan, "-o", "cube.zarr", *remote)
    run("invert", "cube.zarr", "-o", "maps.zarr", *remote)
    expected = sf.invert(sf.open_stokes(scan)).compute()
    assert "--overwrite" in run("invert", scan, "-o", "maps.zarr", "--method", "network", *remote, fails=True)
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "maps.zarr").compute(), expected)

    options = "--atmosphere plain-milne-eddington --fixed damping=0.2 --bounds field_strength=0,1000"
    options += " --weights 1,1,1,2 --noise 2e-3"
    run("invert", scan, "-o", "maps.zarr", "--overwrite", "--mask", "6302.7,6302.8", *options.split(), *remote)
    atm = xr.open_zarr(tmp_path / "maps.zarr").compute()
    assert atm.field_strength.max() == 1000
    assert json.loads(atm.settings)["fixed"] == {"damping": 0.2, "filling_factor": 1, "quiet_shift": 0}
    assert sum(json.loads(atm.instrument)["mask"]) == ((slits.GRID > 6302.7) & (slits.GRID < 6302.8)).sum()
    np.testing.assert_allclose([atm.weights, atm.noise], [[0.5, 0.5, 0.5, 1], [2e-3] * 4])


def test_detach_status_cancel_and_the_same_command_again(run, scan, cluster, tmp_path):
    command = ("invert", scan, "-o", "maps.zarr", "--scheduler", cluster.scheduler_address)
    with Client(cluster) as client:
        gate = Event(client=client)
        busy = [client.submit(gate.wait, workers=[worker], pure=False) for worker in client.nthreads()]
        try:
            assert "solarflow status" in run(*command, "--detach")
            assert "maps.zarr: running" in run("status", "maps.zarr")
            assert "maps.zarr: cancelled" in run("cancel", "maps.zarr")
        finally:
            gate.set()
        client.gather(busy)
    assert "60 pixels" in run(*command)
    report = json.loads(run("status", "maps.zarr", "--wait", "--json"))
    assert (report["state"], report["done"], report["flags"]["bad_input"]) == ("finished", 60, 20)
    assert "already finished" in run(*command)
    assert "nowhere does not exist" in run("status", "nowhere", fails=True)


def test_bad_input_gets_one_message_and_writes_nothing(refusal, scan, tmp_path):
    (tmp_path / "empty").mkdir()
    slits.write(tmp_path / "level0", np.zeros((4, 2, 8, 112)))
    slits.write(tmp_path / "elsewhere", slits.counts(20), CRVAL1=6310.0)
    cut = slits.write(tmp_path / "cut", slits.counts(20), name="[red]cut.fits")
    cut.write_bytes(cut.read_bytes()[:9000])
    (tmp_path / "other.safetensors").write_bytes(b"no network")
    before = set(tmp_path.rglob("*"))
    for arguments, message in [
        (["nowhere"], "nowhere does not exist"),
        (["empty"], "holds no FITS files"),
        (["level0"], "Level-0"),
        (["cut"], "[red]cut.fits is truncated"),
        (["elsewhere"], "none of the lines"),
        ([scan, "--model", "other.safetensors"], "other.safetensors"),
        ([scan, "--fixed", "filling_factor"], "NAME=VALUE"),
        ([scan, "--series", "--each"], "Choose one"),
        ([scan, "--workers", "0"], "--workers"),
    ]:
        assert message in refusal("invert", *arguments, "-o", "out.zarr")
    assert set(tmp_path.rglob("*")) == before


def test_a_scheduler_that_does_not_answer(refusal, scan, tmp_path, monkeypatch):
    monkeypatch.setattr("solarflow.jobs.cluster.CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert "No Dask scheduler answers" in refusal("invert", scan, "-o", "out.zarr", "--scheduler", address)
    assert list(tmp_path.iterdir()) == [scan]


def test_demo(run, tmp_path):
    printed = run("demo", "-o", "shown", "--size", "96")
    errors = {line.split()[0]: float(line.split()[1]) for line in printed.split("weak:\n")[1].splitlines()[:7]}
    assert errors["field_strength"] < 30
    assert errors["los_velocity"] < 0.1
    assert errors["los_flux_density"] < 5
    assert imread(tmp_path / "shown" / "maps.png").std() > 0.1
    assert "--overwrite" in run("demo", "-o", "shown", fails=True)


def test_starting_up_and_inverting_load_no_more_than_they_need(scan):
    script = (
        "import sys, solarflow as sf, solarflow.cli.app\n"
        "assert not {'numba', 'xarray', 'dask'} & set(sys.modules)\n"
        f"assert sf.invert(sf.open_stokes({str(scan)!r})).compute().model_hash != 'none'\n"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=scan).returncode == 0
