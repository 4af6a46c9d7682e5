"""Resuming, refusing and reporting, on a Dataset that costs nothing."""

import errno
import json
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, get_client
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import solarflow as sf
from solarflow.errors import MissingInputError, OutputExistsError
from solarflow.jobs import graphs, preflight, runs, tile
from solarflow.storage.locations import publish
from solarflow.storage.zarr_format import UNFINISHED

import faults
from faults import assert_whole, computed, maps, until

pytestmark = pytest.mark.usefixtures("threads", "hurried")


def files(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")  # it is the cluster's threads that do
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.integers(1, 7), st.integers(2, 5)), max_size=3),
    st.sampled_from(["<f4", ">f4", "f8", ">i2", "u1", "?"]),
)
def test_any_shape_chunks_and_type_read_back(tmp_path_factory, axes, dtype):
    shape, dims = [length for length, _ in axes], [f"axis{n}" for n in range(len(axes))]
    values = (np.random.default_rng(0).random((*shape, 4)) * 3 // 1).astype(dtype)
    dataset = xr.Dataset(
        {"cube": ((*dims, "stokes"), values), "turned": (dims[::-1], values[..., 0].T), "scalar": 1.5},
        {"stokes": list("IQUV"), "when": np.datetime64("2020-02-02", "ns")},
    )
    store = tmp_path_factory.mktemp("any") / "out.zarr"
    sf.jobs.write(dataset.chunk({dim: chunk for dim, (_, chunk) in zip(dims, axes, strict=True)}), store)
    xr.testing.assert_identical(xr.open_zarr(store).compute(), dataset)


def test_what_tiles_share_is_computed_once_and_the_graph_stays_small(store, tmp_path, threads, monkeypatch):
    monkeypatch.setattr(graphs, "_WINDOW", 16)
    flux = maps(tmp_path, 65).flux.data
    smooth = flux.map_overlap(lambda a: np.roll(a, 1, 1), depth={1: 1}, boundary="nearest", meta=flux._meta)
    scale = da.from_delayed(dask.delayed(faults._tile)(tmp_path, 0, 0, (0, 99)), (5, 2), np.float32).max()
    dataset, sizes = xr.Dataset({"smooth": (("y", "x"), smooth * scale)}), []
    sf.jobs.write(dataset, store, on_progress=lambda *_: sizes.append(len(threads.cluster.scheduler.tasks)))
    begun = computed(tmp_path)
    assert begun.count(99) == 1
    assert len(begun) <= 66 + 2 * 4  # the neighbours across the windows' four edges
    assert max(sizes) < 60  # of over 600 in the whole graph
    xr.testing.assert_identical(xr.open_zarr(store).compute(), dataset.compute())


def test_a_persisted_dataset(store, tmp_path):
    sf.jobs.write(maps(tmp_path, 3).persist(), store)
    assert computed(tmp_path) == [0, 1, 2]
    assert_whole(store, 3)


def test_a_failing_tile_is_retried_then_reported_and_alone_left_to_do(store, tmp_path):
    (tmp_path / "break-3").touch()
    (tmp_path / "break-once-7").touch()
    with pytest.raises(sf.jobs.JobError, match=r"y 0:5, x 6:8.*ZeroDivisionError: as arranged"):
        sf.jobs.write(maps(tmp_path), store)
    assert computed(tmp_path) == sorted([*range(12), 3, 3, 7])
    report, partial = sf.jobs.status(store), xr.open_zarr(store).compute()
    assert (report.state, report.done, report.total, list(report.failures)) == ("failed", 110, 120, ["y 0:5, x 6:8"])
    assert UNFINISHED in partial.attrs
    assert (partial.status[:, 6:8] == sf.Status.NOT_PROCESSED).all()
    assert partial.flux.isnull().sum() == 10
    for opener in (sf.open_stokes, sf.open_maps):
        with pytest.raises(sf.SolarflowError, match="is unfinished"):
            opener(store)

    (tmp_path / "break-3").unlink()
    report = sf.jobs.write(maps(tmp_path), store)
    assert (computed(tmp_path), report.resumed, report.flags["good"] + report.flags["weak_signal"]) == ([3], 110, 120)
    assert_whole(store)
    before = files(store)
    assert sf.jobs.write(maps(tmp_path), store).resumed == 120
    assert (computed(tmp_path), files(store)) == ([], before)


@pytest.mark.parametrize("finished", [False, True])
def test_other_settings_are_refused_unless_they_overwrite(store, tmp_path, finished):
    if finished:
        sf.jobs.write(maps(tmp_path), store)
    else:
        (tmp_path / "break-0").touch()
        with pytest.raises(sf.jobs.JobError):
            sf.jobs.write(maps(tmp_path), store)
        (tmp_path / "break-0").unlink()
    before, same = files(store), maps(tmp_path)
    for other, named in [
        (maps(tmp_path, seed=1), "seed"),
        (same.assign(flux=same.flux + 1), "computation"),
        (same.chunk(x=4), "chunks"),
        (same.assign_coords(noise=1e-3), "noise"),
    ]:
        with pytest.raises(FileExistsError, match=f"other settings.*{named}.*--overwrite"):
            sf.jobs.write(other, store)
    assert files(store) == before
    sf.jobs.write(maps(tmp_path, 5, seed=1), store, overwrite=True)
    assert_whole(store, 5, seed=1)
    assert len(list((store / "flux/c/0").iterdir())) == 5


def test_a_second_job_is_refused_and_a_cancelled_one_resumes(store, tmp_path):
    (tmp_path / "hold").touch()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(sf.jobs.write, maps(tmp_path), store)
        try:
            until(lambda: faults.done(store) > 0)
            report = sf.jobs.status(store)
            assert (report.state, report.total) == ("running", 120)
            assert report.seconds_left == pytest.approx((120 - report.done) / report.done * report.seconds)
            for seed in (0, 1):
                with pytest.raises(sf.SolarflowError, match="Another job is writing"):
                    sf.jobs.write(maps(tmp_path, seed=seed), store, overwrite=True)
            assert sf.jobs.cancel(store).state == "cancelled"
        finally:
            (tmp_path / "hold").unlink()
        assert "cancelled" in str(first.exception())
    with pytest.raises(sf.SolarflowError, match="No job is writing"):
        sf.jobs.cancel(store)
    assert sf.jobs.write(maps(tmp_path), store, overwrite=True).resumed >= report.done
    assert_whole(store)


def test_a_run_on_another_machine_holds_the_output_until_it_falls_silent(store, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "LEASE_SECONDS", 0.5)
    folder = store / "solarflow_job"
    with monkeypatch.context() as patch:
        patch.setattr(runs, "_host", lambda: "elsewhere")
        asleep = runs._take_over(folder, store, "pixels", lambda *_: None)
    started = time.time()
    sf.jobs.write(maps(tmp_path), store)
    assert time.time() - started > 0.4
    with pytest.raises(FileNotFoundError):
        asleep.write({store / "flux/c/0/0": b"written on waking"})
    assert_whole(store)


def test_a_full_disk_stops_the_job_and_loses_nothing(store, tmp_path, monkeypatch):
    def fill_up(files, staging):
        if any(path.name == "6" for path in files):
            publish(dict([next(iter(files.items()))]), staging)
            raise OSError(errno.ENOSPC, "No space left on device")
        publish(files, staging)

    with monkeypatch.context() as patch:
        patch.setattr(tile, "publish", fill_up)
        with pytest.raises(sf.jobs.JobError, match="no room left"):
            sf.jobs.write(maps(tmp_path), store)
    assert sf.jobs.write(maps(tmp_path), store).resumed > 0
    assert_whole(store)


@pytest.mark.parametrize("room", [0, 2, 5])
def test_a_disk_that_fills_up_while_the_store_is_being_made(store, tmp_path, monkeypatch, room):
    left = iter(range(room))

    def fill_up(files, staging):
        for path, data in files.items():
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            publish({path: data}, staging)

    with monkeypatch.context() as patch:
        patch.setattr(runs, "publish", fill_up)
        with pytest.raises(OSError, match="No space"):
            sf.jobs.write(maps(tmp_path, 2), store)
    assert sf.jobs.status(store).state == "failed"
    sf.jobs.write(maps(tmp_path, 2), store)
    assert_whole(store, 2)


def test_a_job_killed_after_its_last_write_is_finished_by_a_rerun(store, tmp_path):
    sf.jobs.write(maps(tmp_path, 1), store)
    word = store / "solarflow_job/runs/1.json"
    word.write_text(json.dumps(json.loads(word.read_text()) | {"state": "running", "time": 0}))
    assert sf.jobs.status(store).state == "interrupted"
    sf.jobs.write(maps(tmp_path, 1), store)
    assert (sf.jobs.status(store).state, computed(tmp_path)) == ("finished", [0])


def test_a_store_of_a_later_job_format_is_refused(store, tmp_path):
    sf.jobs.write(maps(tmp_path, 1), store)
    (store / "solarflow_job/plan.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(sf.SolarflowError, match="format 99"):
        sf.jobs.write(maps(tmp_path, 1), store)


def test_a_worker_that_joins_late_is_checked_by_its_first_tile(store, tmp_path, monkeypatch):
    def upgrade(done, total):
        if done:
            monkeypatch.setattr(preflight, "versions", lambda: {"numba": "0.1"})

    with pytest.raises(sf.jobs.JobError, match=r"has numba 0\.1"):
        sf.jobs.write(maps(tmp_path, 40), store, on_progress=upgrade)


def test_a_function_as_a_job(tmp_path, threads):
    def count(progress):
        assert get_client() is threads
        for step in range(1, 2000):
            progress(step, 2000)
            time.sleep(0.01)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(sf.jobs.run, count, tmp_path / "net", unit="epochs")
        until(lambda: faults.done(tmp_path / "net"))
        report = sf.jobs.cancel(tmp_path / "net")
        assert (report.state, report.unit, report.total) == ("cancelled", "epochs", 2000)
        assert isinstance(running.exception(), sf.jobs.JobError)


@pytest.mark.parametrize("kind", [MissingInputError, OutputExistsError])
def test_our_errors_reach_the_client_as_they_are(kind, cluster):
    def fail():
        raise kind("the cause")

    with Client(cluster) as client, pytest.raises(kind, match=r"^the cause$"):
        client.submit(fail).result()
