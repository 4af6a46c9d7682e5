"""Stores that lose chunks, and inputs that change under a job."""

import os
import shutil

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import solarflow as sf
from solarflow.jobs import fingerprints
from solarflow.storage.zarr_format import ArrayFormat

import slits
from faults import assert_whole, computed, maps, stored

pytestmark = pytest.mark.usefixtures("threads", "hurried")


def flip(path):
    data = bytearray(path.read_bytes())
    data[-6] ^= 0x10
    path.write_bytes(data)


HARM = {"removed": os.remove, "flipped": flip, "emptied": lambda path: path.write_bytes(b"")}


@given(st.integers(1, 300), st.integers(0), st.integers(0, 7))
def test_any_flipped_bit_and_any_cut_is_noticed(size, place, bit):
    array = ArrayFormat(("x",), (size,), (size,), "float32", ("bytes", "blosc", "crc32c"))
    chunk = array.encode(np.random.default_rng(size).random(size))
    changed = bytearray(chunk)
    changed[place % len(chunk)] ^= 1 << bit
    verdicts = [array.is_sound(bytes(data)) for data in (chunk, changed, chunk[: place % len(chunk)])]
    assert verdicts == [True, False, False]


@pytest.mark.parametrize("harm", HARM)
def test_damage_is_named_and_just_those_tiles_are_computed_again(store, tmp_path, harm):
    first = sf.jobs.write(maps(tmp_path), store)
    before = stored(store)
    HARM[harm](store / "flux/c/0/3")
    HARM[harm](store / "status/c/0/7")
    with pytest.raises(sf.SolarflowError, match=r"maps\.zarr is damaged: flux/c/0/3 is"):
        sf.open_maps(store).flux.compute()
    computed(tmp_path)
    report = sf.jobs.write(maps(tmp_path), store)
    assert (computed(tmp_path), report.resumed, report.done, report.flags) == ([3, 7], 100, 120, first.flags)
    assert stored(store) == before


def test_a_chunk_that_is_lost_after_opening(store, tmp_path):
    sf.jobs.write(maps(tmp_path, 2), store)
    opened = sf.open_maps(store)
    (store / "double/c/0/1").unlink()
    with pytest.raises(sf.SolarflowError, match="double/c/0/1 is missing"):
        opened.compute()


def test_a_tile_that_is_damaged_before_the_job_resumes(store, tmp_path):
    (tmp_path / "break-0").touch()
    with pytest.raises(sf.jobs.JobError):
        sf.jobs.write(maps(tmp_path, 3), store)
    (tmp_path / "break-0").unlink()
    flip(store / "flux/c/0/2")
    sf.jobs.write(maps(tmp_path, 3), store)
    assert_whole(store, 3)


@pytest.mark.parametrize("series", [False, True])
def test_coordinates_metadata_and_whole_arrays(scans, store, series):
    source = scans[:2] if series else scans[0]
    sf.jobs.invert(source, store, series=series)
    before, frame = stored(store), "/1" * series
    for harm, key in [
        (os.remove, f"noise/c{frame}/0"),
        (flip, "wavelength/c/0"),
        (os.remove, f"azimuth/c{frame}/0/0"),
        (HARM["emptied"], "inclination/zarr.json"),
        (shutil.rmtree, "filling_factor"),
    ]:
        harm(store / key)
        with pytest.raises(sf.SolarflowError, match=f"is damaged: {key}"):
            sf.open_maps(store)
        sf.jobs.invert(source, store, series=series)
        assert stored(store) == before


def test_a_store_without_its_root_is_replaced_only_on_request(scans, store):
    sf.jobs.convert(scans[0], store)
    (store / "zarr.json").unlink()
    for attempt in (lambda: sf.open_stokes(store), lambda: sf.jobs.convert(scans[0], store)):
        with pytest.raises(sf.SolarflowError, match=r"damaged: zarr\.json"):
            attempt()
    sf.jobs.convert(scans[0], store, overwrite=True)
    flip(store / "profiles/c/0/0/0/0")
    with pytest.raises(sf.SolarflowError, match="profiles/c/0/0/0/0 is not as it was written"):
        sf.open_stokes(store).compute()
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(store).compute()


@pytest.mark.parametrize("way", ["invert", "series", "write"])
def test_an_input_that_changes_during_the_job(scans, store, way):
    def start(**options):
        if way == "write":
            return sf.jobs.write(sf.invert(sf.open_stokes(scans[0])), store, **options)
        return sf.jobs.invert(scans[0], store, series=way == "series", **options)

    def change(done, total):
        if not changed:
            changed.append(max(scans[0].iterdir()).unlink())
            slits.write(scans[0], slits.counts(20, 15000, seed=9), 1)

    changed = []
    with pytest.raises(sf.jobs.JobError, match="changed while the job was reading"):
        start(on_progress=change)
    with pytest.raises(sf.SolarflowError, match="unfinished"):
        sf.open_maps(store)
    assert start().resumed == 0
    np.testing.assert_array_equal(sf.open_maps(store).chi2.squeeze(), sf.invert(sf.open_stokes(scans[0])).chi2)


def test_a_refused_frame_leaves_the_series_open_and_its_place_to_the_corrected_one(scans, store, tmp_path):
    first = min(scans[1].iterdir())
    shutil.move(first, tmp_path)  # so that the frame has another shape, and another name
    sf.jobs.invert(scans[0], store, series=True)
    with pytest.raises(sf.jobs.JobError, match="differs from the series"):
        sf.jobs.invert(scans[1], store, series=True)
    assert sf.open_maps(store).sizes["time"] == 1
    with pytest.raises(sf.jobs.JobError, match="differs from the series"):
        sf.jobs.invert(scans, store, series=True)
    shutil.move(tmp_path / first.name, first)
    assert sf.jobs.invert(scans, store, series=True).resumed == 80
    assert sf.open_maps(store).frame.values.tolist() == [min(scan.iterdir()).name for scan in scans]


def test_a_series_opens_with_an_empty_place(scans, store):
    min(scans[1].iterdir()).write_bytes(b"SIMPLE  =")
    with pytest.raises(sf.SolarflowError):
        sf.jobs.invert(scans, store, series=True)
    shutil.rmtree(scans[1])
    slits.write(scans[1], slits.counts(24), 0, 60)
    with pytest.raises(sf.jobs.JobError):
        sf.jobs.invert(scans, store, series=True)
    sf.jobs.invert(scans[::2], store, series=True)
    assert sf.open_maps(store).chi2.notnull().all(["y", "x"]).values.tolist() == [True, False, True]


@pytest.mark.parametrize("name", ["cube.zarr", "corrected.zarr"])
def test_a_frame_that_failed_binds_the_series_to_nothing(scans, store, tmp_path, name):
    slits.write(tmp_path / "taller", slits.counts(24), 0)
    sf.jobs.convert(tmp_path / "taller", tmp_path / "cube.zarr")
    flip(tmp_path / "cube.zarr/profiles/c/0/0/0/0")
    with pytest.raises(sf.jobs.JobError, match="is damaged"):
        sf.jobs.invert(tmp_path / "cube.zarr", store, series=True)
    sf.jobs.convert(scans[0], tmp_path / name, overwrite=True)
    sf.jobs.invert(tmp_path / name, store, series=True)
    assert sf.open_maps(store).frame.values.tolist() == [name]


def test_hidden_files_change_nothing(scans, store, tmp_path):
    cube = tmp_path / "cube.zarr"
    sf.jobs.convert(scans[0], cube)
    sf.jobs.invert(cube, store)
    for folder in [path for top in (cube, store) for path in (top, *top.rglob("*")) if path.is_dir()]:
        for name in (".DS_Store", "._1.json"):
            (folder / name).touch()
    assert sf.jobs.status(store).state == "finished"
    assert sf.jobs.invert(cube, store).resumed == 40
    assert sf.jobs.invert(cube, store, overwrite=True).resumed == 0


@pytest.mark.parametrize("odd", ["run[12]", "a::b", "what?*"])
def test_names_that_are_syntax_elsewhere(scans, tmp_path, odd):
    folder = tmp_path / odd
    shutil.copytree(scans[0], folder / "scan[0]")
    shutil.copytree(scans[1], tmp_path / "run1" / "scan0")
    expected = sf.open_stokes(scans[0]).compute()
    for pattern in (folder / "scan[0]" / "*.fits", folder / "s*" / "SP3D*_00000[01].*", folder / "**" / "*.fits"):
        xr.testing.assert_identical(sf.open_stokes(str(pattern)).compute(), expected)
    sf.jobs.convert(folder / "scan[0]", folder / "cube.zarr")
    for overwrite in (False, True):
        sf.jobs.invert(str(folder / "cube.zarr"), str(folder / "maps.zarr"), overwrite=overwrite)
    atm = sf.open_maps(folder / "maps.zarr")
    sf.export(atm, folder / "maps.nc")
    np.testing.assert_array_equal(sf.open_maps(folder / "maps.nc").chi2, sf.invert(expected).chi2)
    stamp = fingerprints.of_files([folder / "cube.zarr"])
    os.utime(folder / "cube.zarr/zarr.json", (1, 1))
    assert fingerprints.of_files([folder / "cube.zarr"]) != stamp
