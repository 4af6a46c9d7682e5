"""What released versions wrote opens whole, and is never mixed with another model. See released/README.md."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import solarflow as sf
from solarflow.atmospheres.milne_eddington.parameters import NAMES

import slits
from synthetic import PLAIN

pytestmark = pytest.mark.usefixtures("threads")


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).parent / "released" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def scan(folder, number):
    for index in range(4):
        slits.write(folder / f"scan{number}", slits.counts(8, seed=4 * number + index), index, 60 * number + index)
    return folder / f"scan{number}"


def assert_shows_the_spot(atm):
    spot = atm.isel(y=slice(4)).compute()
    assert abs(spot.field_strength - slits.SPOT[0]).max() < 30
    assert abs(spot.inclination - slits.SPOT[1]).max() < 1
    assert abs(spot.los_velocity - slits.SPOT[3]).max() < 0.05
    assert np.isfinite(atm.to_dataarray()).all()


def test_profiles(released):
    obs = sf.open_stokes(released / "profiles.zarr").compute()
    xr.testing.assert_identical(obs, xr.open_zarr(released / "profiles.zarr").compute())
    np.testing.assert_allclose(
        obs.profiles[:, 2] * obs.continuum_level, slits.counts(8, seed=2).swapaxes(0, 1), atol=0.51
    )
    assert_shows_the_spot(sf.invert(obs))


@pytest.mark.parametrize("name", ["maps.zarr", "series.zarr"])
def test_maps(released, name):
    atm = sf.open_maps(released / name).compute()
    xr.testing.assert_identical(atm, xr.open_zarr(released / name).compute())
    assert len(atm) == 30
    assert_shows_the_spot(atm)
    frame = sf.jobs.open_frame(atm, 0) if "time" in atm.dims else atm
    assert abs(sf.pixel_fit(frame, sf.open_stokes(released / "profiles.zarr"), x=1, y=2).residual).max() < 5e-3
    assert sf.jobs.status(released / name).state == "finished"


def test_a_half_finished_job_is_not_completed_with_another_model(released):
    store = released / "unfinished.zarr"
    assert sf.jobs.status(store).state == "interrupted"
    with pytest.raises(FileExistsError, match=r"other settings.*overwrite"):
        sf.jobs.invert(released / "profiles.zarr", store)
    assert sf.jobs.invert(released / "profiles.zarr", store, overwrite=True).done == 32
    assert_shows_the_spot(sf.open_maps(store))


def test_nor_is_a_series_extended(released):
    store = released / "series.zarr"
    before = sf.open_maps(store).compute()
    with pytest.raises(sf.SolarflowError, match="differs from"):
        sf.jobs.invert([scan(released, 2)], store, series=True)
    xr.testing.assert_equal(sf.open_maps(store).isel(time=slice(2)).compute(), before)


def test_its_model_gives_its_maps_again(released):
    obs, atm = sf.open_stokes(released / "profiles.zarr"), sf.open_maps(released / "maps.zarr").compute()
    again = sf.invert(obs, atmosphere="quiet-profile").compute()
    assert again.model_hash == atm.model_hash
    for name in NAMES:
        assert (abs(again[name] - atm[name]) <= 0.1 * atm[f"{name}_error"]).all(), name
    redone = sf.reinvert(atm, obs, atm.y >= 0, weights=[1, 1, 1, 1]).compute()
    assert set(redone) == {*atm, "reinversion"}
    assert_shows_the_spot(redone)
    np.testing.assert_allclose(sf.flux_density(atm).los_flux_density, again.los_flux_density, atol=1)


def test_a_model(released):
    model, answers = sf.load_model(released / "model.safetensors"), np.load(released / "model-answers.npz")
    assert model.hash == answers["hash"]
    atm = sf.invert(sf.open_stokes(released / "profiles.zarr"), method="network", model=model, fixed=PLAIN).compute()
    for name in ("field_strength", "inclination", "los_velocity", "field_strength_error"):
        # Processors round float32 sums differently.
        np.testing.assert_allclose(atm[name][:4], answers[name][:4], rtol=1e-3)


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-3])])
def test_a_lost_chunk_is_named(released, harm):
    store = released / "maps.zarr"
    harm(store / "inclination/c/0/2")
    with pytest.raises(sf.SolarflowError, match="damaged: inclination/c/0/2"):
        sf.open_maps(store).compute()


def test_overwriting(released):
    zarr.create_array(released / "maps.zarr", name="mine", data=np.ones((8, 4)), dimension_names=["y", "x"])
    with pytest.raises(FileExistsError, match="also holds mine"):
        sf.jobs.invert(released / "profiles.zarr", released / "maps.zarr", overwrite=True)
    shutil.rmtree(released / "maps.zarr/mine")
    sf.jobs.invert(released / "profiles.zarr", released / "maps.zarr", overwrite=True, method="network")
    assert "chi2" not in sf.open_maps(released / "maps.zarr")
    scans, series = [scan(released, number) for number in range(2)], released / "series.zarr"
    for given in (scans, scans[1:]):
        sf.jobs.invert(given, series, series=True, overwrite=True)
        assert sf.open_maps(series).sizes["time"] == 2
        assert_shows_the_spot(sf.open_maps(series))
