"""Observations and maps, from store to store."""

import os

import numpy as np
import pytest
import xarray as xr

import solarflow as sf
from solarflow import Status
from solarflow.nn import cache as registry

import archives
import slits

pytestmark = pytest.mark.usefixtures("threads")


@pytest.fixture(scope="module")
def obs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan")
    for second, index in enumerate([0, 1, 4, 0, 2]):
        slits.write(folder, slits.counts(20, seed=second), index, second)
    return sf.open_stokes(folder).chunk(time=1, y=12, x=2)


def test_cubes_and_maps_survive_the_store(obs, tmp_path):
    sf.jobs.write(obs, tmp_path / "cube.zarr")
    stored = sf.open_stokes(tmp_path / "cube.zarr")
    xr.testing.assert_identical(stored.compute(), obs.compute())
    report = sf.jobs.write(sf.invert(stored), tmp_path / "maps.zarr")
    atm = xr.open_zarr(tmp_path / "maps.zarr").compute()
    xr.testing.assert_identical(atm, sf.invert(obs).compute())
    assert atm.status.dtype == np.uint16
    assert (report.done, report.flags["bad_input"], report.flags["weak_signal"]) == (200, 100, 80)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cube.zarr", "maps.zarr"]
    assert sf.jobs.write(sf.invert(sf.open_stokes(tmp_path / "cube.zarr")), tmp_path / "maps.zarr").resumed == 200
    with pytest.raises(sf.SolarflowError, match="inversion results"):
        sf.open_stokes(tmp_path / "maps.zarr")


def test_unwritten_pixels_read_as_not_processed(obs, tmp_path):
    sf.invert(obs).to_zarr(tmp_path / "theirs.zarr", compute=False, consolidated=False)
    empty = xr.open_zarr(tmp_path / "theirs.zarr", consolidated=False)
    assert (empty.status == Status.NOT_PROCESSED).all()
    assert empty.field_strength.isnull().all()


def test_a_repaired_input_completes_the_job_and_a_changed_one_is_refused(obs, tmp_path):
    cube, maps = tmp_path / "cube.zarr", tmp_path / "maps.zarr"
    sf.jobs.write(obs, cube)
    chunk = cube / "profiles/c/0/1/0/0/0"
    whole = chunk.read_bytes()
    chunk.write_bytes(b"damaged chunk, of some length")
    with pytest.raises(sf.jobs.JobError, match="failed"):
        sf.jobs.invert(cube, maps)
    chunk.write_bytes(whole)
    sf.jobs.invert(cube, maps)
    xr.testing.assert_identical(xr.open_zarr(maps).compute(), sf.invert(obs).compute())
    os.utime(chunk, (0, 0))
    with pytest.raises(FileExistsError, match="input has changed"):
        sf.jobs.invert(cube, maps)


def test_a_job_keeps_to_the_network_that_it_began_with(scans, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(registry, "SHIPPED", tmp_path)
        sf.jobs.invert(scans[:1], tmp_path / "maps.zarr", series=True)
    sf.jobs.invert(scans[:2], tmp_path / "maps.zarr", series=True)
    assert xr.open_zarr(tmp_path / "maps.zarr").model_hash == "none"
    sf.jobs.invert(scans[:1], tmp_path / "maps.zarr", series=True, overwrite=True)  # beside a frame that stays
    assert xr.open_zarr(tmp_path / "maps.zarr").model_hash == "none"
    sf.jobs.invert(scans[:2], tmp_path / "maps.zarr", series=True, overwrite=True)
    assert xr.open_zarr(tmp_path / "maps.zarr").model_hash != "none"


def test_a_series_grows_and_each_frame_is_as_if_alone(scans, tmp_path):
    store = tmp_path / "series.zarr"
    sf.jobs.invert(scans[:1], store, series=True)
    first = (store / "field_strength/c/0/0/0").stat().st_mtime_ns
    assert sf.jobs.invert(scans[:2], store, series=True, method="refined").resumed == 40
    report = sf.jobs.invert(scans[2:], store, series=True)
    assert (report.resumed, report.done, (store / "field_strength/c/0/0/0").stat().st_mtime_ns) == (80, 120, first)
    series = xr.open_zarr(store).compute()
    xr.testing.assert_identical(series, xr.open_zarr(store, consolidated=False).compute())
    assert (np.diff(series.time) == np.timedelta64(60, "s")).all()
    assert "continuum_level" not in series.attrs
    for index, scan in enumerate(scans):
        alone = sf.invert(sf.open_stokes(scan)).compute()
        frame = sf.jobs.open_frame(series, index)
        xr.testing.assert_identical(frame.drop_vars({"time"} - set(alone.coords)), alone)
    with pytest.raises(FileExistsError, match="differ in: weights"):
        sf.jobs.invert(scans, store, series=True, weights=[1, 1, 1, 2])
    with pytest.raises(FileExistsError, match="is a series"):
        sf.jobs.invert(scans[0], store)


def test_a_folder_of_hmi_records_grows(tmp_path):
    folder, store = tmp_path / "hmi", tmp_path / "series.zarr"
    folder.mkdir()
    archives.hmi(folder)
    alone = sf.invert(sf.open_stokes(folder)).compute()
    first = sf.jobs.invert(folder, store, series=True).done
    archives.hmi(folder, minute=12, receding=-1500.0)
    report = sf.jobs.invert(folder, store, series=True)
    assert (report.resumed, report.done) == (first, 2 * first)
    series = sf.open_maps(store).compute()
    np.testing.assert_array_equal(series.los_velocity[0], alone.los_velocity)
    assert abs((series.los_velocity[1] - alone.los_velocity).median()) < 0.1  # the observer's differs by 4.3 km/s


def test_a_bad_frame_is_reported_and_filled_in_later(scans, tmp_path):
    store, file = tmp_path / "series.zarr", max(scans[0].iterdir())
    whole = file.read_bytes()
    file.write_bytes(whole[:9000])
    with pytest.raises(sf.jobs.JobError, match="truncated"):
        sf.jobs.invert(scans, store, series=True)
    assert xr.open_zarr(store).field_strength.notnull().all(["y", "x"]).values.tolist() == [False, True, True]
    file.write_bytes(whole)
    assert sf.jobs.invert(scans, store, series=True).resumed == 80
    assert sf.open_maps(store).field_strength.notnull().all()


def test_a_frame_that_does_not_stack_leaves_the_series_usable(scans, tmp_path):
    store = tmp_path / "series.zarr"
    slits.write(tmp_path / "taller", slits.counts(24), 0, 500)
    sf.jobs.invert(scans[:1], store, series=True)
    with pytest.raises(sf.jobs.JobError, match="differs from the series"):
        sf.jobs.invert([scans[0], tmp_path / "taller"], store, series=True)
    sf.jobs.invert(scans[:2], store, series=True)
    assert sf.open_maps(store).sizes["time"] == 2


def test_many_scans_in_one_submission(scans, tmp_path):
    next(scans[1].iterdir()).write_bytes(b"SIMPLE  =")
    with pytest.raises(sf.jobs.JobError, match=r"1 of 3 scans failed.*scan1\.zarr"):
        sf.jobs.invert(scans, tmp_path / "night", each=True)
    report = sf.jobs.status(tmp_path / "night")
    assert (report.done, report.total, list(report.failures)) == (2, 3, ["scan1.zarr"])
    for scan in scans[::2]:
        stored = xr.open_zarr(tmp_path / "night" / f"{scan.name}.zarr").compute()
        xr.testing.assert_identical(stored, sf.invert(sf.open_stokes(scan)).compute())
    with pytest.raises(sf.SolarflowError, match="Give each input once"):
        sf.jobs.convert([scans[0], scans[0]], tmp_path / "night", each=True)


def test_overwrite_deletes_nothing_but_our_own_store(obs, tmp_path):
    ours, foreign, folder = (tmp_path / name for name in ("ours.zarr", "foreign.zarr", "folder"))
    small = obs.isel(time=0, x=[0])
    sf.jobs.write(small, ours)
    xr.Dataset({"a": ("x", [1])}).to_zarr(foreign, consolidated=False)
    folder.mkdir()
    (folder / "thesis.tex").touch()
    (tmp_path / "link.zarr").symlink_to(ours)
    before = set(tmp_path.rglob("*"))
    for path in (foreign, folder, folder / "thesis.tex"):
        with pytest.raises(FileExistsError, match="not a solarflow store"):
            sf.jobs.write(small, path, overwrite=True)
    for path in (ours, ours / "inner.zarr", tmp_path, tmp_path / "link.zarr"):
        with pytest.raises(FileExistsError, match="overlaps the input"):
            sf.jobs.convert(ours, path, overwrite=True)
    with pytest.raises(FileExistsError, match="overlaps the input"):
        sf.jobs.write(sf.invert(sf.open_stokes(ours)), ours, overwrite=True)
    assert set(tmp_path.rglob("*")) == before
    (ours / "notes.txt").touch()
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        sf.jobs.write(small, ours, overwrite=True)


def test_a_store_from_a_later_release_is_refused(obs, tmp_path):
    sf.jobs.write(obs.isel(time=0, x=[0]).assign_attrs(solarflow_format_version=99), tmp_path / "new.zarr")
    with pytest.raises(sf.SolarflowError, match="format 99"):
        sf.open_stokes(tmp_path / "new.zarr")
