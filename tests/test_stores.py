import time

import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client

import solarflow as sf
from solarflow import Status
from solarflow.io.stores import check_output, create_store
from solarflow.jobs.cluster import connect
from solarflow.jobs.writing import write_store

import slits


@pytest.fixture(scope="module")
def obs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan")
    for second, index in enumerate([0, 1, 4, 0, 2]):
        slits.write(folder, slits.counts(20, seed=second), index, second)
    return sf.open_stokes(folder).chunk(time=1, y=12, x=2)


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


def test_cubes_and_maps_survive_the_store(obs, client, tmp_path):
    write_store(obs, tmp_path / "cube.zarr", client)
    stored = sf.open_stokes(tmp_path / "cube.zarr")
    xr.testing.assert_identical(stored.compute(), obs.compute())
    summary = write_store(sf.invert(stored), tmp_path / "maps.zarr", client)
    atm = xr.open_zarr(tmp_path / "maps.zarr").compute()
    xr.testing.assert_identical(atm, sf.invert(obs).compute())
    assert atm.status.dtype == np.uint16
    assert (summary.pixels, summary.flags["bad_input"], summary.flags["weak_signal"]) == (200, 100, 80)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cube.zarr", "maps.zarr"]
    with pytest.raises(sf.SolarflowError, match="inversion results"):
        sf.open_stokes(tmp_path / "maps.zarr")


def test_unwritten_pixels_read_as_not_processed(obs, tmp_path):
    create_store(sf.invert(obs), tmp_path / "ours.zarr")
    sf.invert(obs).to_zarr(tmp_path / "theirs.zarr", compute=False, consolidated=False)
    for name in ("ours.zarr", "theirs.zarr"):
        empty = xr.open_zarr(tmp_path / name, consolidated=False)
        assert (empty.status == Status.NOT_PROCESSED).all()
        assert empty.field_strength.isnull().all()


def test_a_failed_job_leaves_the_earlier_store_as_it_was(obs, client, tmp_path):
    write_store(obs, tmp_path / "cube.zarr", client)
    write_store(sf.invert(obs), tmp_path / "maps.zarr", client)
    before = xr.open_zarr(tmp_path / "maps.zarr").compute()
    (tmp_path / "cube.zarr/profiles/c/0/1/0/0/0").write_bytes(b"damaged chunk, of some length")
    with pytest.raises(sf.SolarflowError, match="A tile failed"):
        write_store(sf.invert(sf.open_stokes(tmp_path / "cube.zarr")), tmp_path / "maps.zarr", client, overwrite=True)
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "maps.zarr").compute(), before)
    while any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()):
        time.sleep(0.05)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cube.zarr", "maps.zarr"]


def test_overwrite_deletes_nothing_but_our_own_store(obs, tmp_path):
    ours, foreign, folder = (tmp_path / name for name in ("ours.zarr", "foreign.zarr", "folder"))
    create_store(obs, ours)
    xr.Dataset({"a": ("x", [1])}).to_zarr(foreign, consolidated=False)
    folder.mkdir()
    (folder / "thesis.tex").touch()
    check_output(ours, overwrite=True)
    for path in (foreign, folder, folder / "thesis.tex"):
        with pytest.raises(FileExistsError, match="not a solarflow store"):
            check_output(path, overwrite=True)
    for path in (ours, ours / "inner.zarr", tmp_path):
        with pytest.raises(FileExistsError, match="overlaps the input"):
            check_output(path, overwrite=True, inputs=[ours])
    (ours / "notes.txt").touch()
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        check_output(ours, overwrite=True)


def test_a_store_from_a_later_release_is_refused(obs, tmp_path):
    create_store(obs.assign_attrs(solarflow_format_version=99), tmp_path / "new.zarr")
    with pytest.raises(sf.SolarflowError, match="format 99"):
        sf.open_stokes(tmp_path / "new.zarr")


def test_the_embedded_cluster_listens_on_loopback_only():
    with connect(None, 1):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [s for p in processes if p.status() != psutil.STATUS_ZOMBIE for s in p.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
