"""Flags, a pixel's fit, reinversion and the accessor."""

import inspect
import json
import subprocess
import sys
from dataclasses import replace

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import solarflow as sf
from solarflow.accessor import METHODS
from solarflow.operations.simulate import simulate_sunspot

PLAIN = {"filling_factor": 1}


@given(st.lists(st.integers(0, 255), min_size=1, max_size=30), st.sets(st.sampled_from(list(sf.Status))))
def test_flags_by_name(statuses, flags):
    atm = xr.Dataset({"status": ("x", np.array(statuses, np.uint16)), "chi2": ("x", np.ones(len(statuses)))})
    expected = np.array([any(status & flag for flag in flags) for status in statuses])
    names = [flag.name.title().replace("_", " ") for flag in flags]
    np.testing.assert_array_equal(sf.flagged(atm, names), expected)
    np.testing.assert_array_equal(sf.select(atm, without=names).chi2.isnull(), expected)
    np.testing.assert_array_equal(sf.select(atm, having=flags, without=()).chi2.notnull(), expected)
    counts = sf.quality(atm).pixels
    assert counts.sel(flag="good") == statuses.count(0)
    assert counts.sel(flag="at_bound") == sum(bool(status & 16) for status in statuses)


def test_flags_survive_where_and_name_the_alternatives(inverted_spot):
    _, atm = inverted_spot
    assert sf.flagged(atm.where(atm.x > 9), "not_processed").sum() == 320
    assert sf.select(atm, having="not_converged", without="not_converged").status.dtype == np.uint16
    with pytest.raises(sf.SolarflowError, match="weak_signal"):
        sf.flagged(atm, "faint")


def test_a_pixels_residual_gives_its_chi2(inverted_spot):
    obs, atm = inverted_spot
    plage = atm.filling_factor.argmin(...)
    pixel = {dim: int(index) for dim, index in plage.items()}
    shuffled = obs.isel(stokes=[3, 0, 2, 1], wavelength=slice(None, None, -1)).transpose("wavelength", "x", ...)
    fit = atm.isel(x=slice(3, None)).solarflow.pixel_fit(shuffled, **pixel)
    assert fit.filling_factor < 0.5
    expected = (fit.weights**2).sum() * 112 * (1 - 11 / 448)
    assert (((fit.residual * fit.weights / fit.noise) ** 2).sum() / expected).item() == pytest.approx(
        fit.chi2.item(), rel=0.01
    )
    np.testing.assert_array_equal(fit.observed, obs.profiles.sel(pixel))


def test_a_pixel_of_another_scan_or_outside_is_refused(inverted_spot):
    obs, atm = inverted_spot
    for other, pixel, message in [
        (obs, {"x": 40, "y": 0}, "runs from 0 to 31"),
        (obs, {"x": 4}, "one value for each"),
        (obs.assign_attrs(continuum_level=7.0), {"x": 4, "y": 0}, "another observation"),
        (obs.isel(x=slice(8)), {"x": 4, "y": 0}, "lacks pixels"),
    ]:
        with pytest.raises(sf.SolarflowError, match=message):
            sf.pixel_fit(atm, other, **pixel)


def test_the_fitted_continuum_is_the_observed_one(inverted_spot):
    obs, atm = inverted_spot
    seen = obs.profiles.sel(stokes="I").isel(wavelength=slice(-6, None)).mean("wavelength")
    assert abs(sf.continuum(atm) - seen).quantile(0.99) < 0.02


def test_reinverting_a_region_changes_it_alone(inverted_spot):
    obs, atm = inverted_spot
    region = {"x": slice(20, 29), "y": slice(4, 15)}
    stored = atm.chunk(x=12).assign_coords(atm.coords)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        lazy = sf.reinvert(stored, obs.assign(profiles=obs.profiles.variable.chunk({"x": 9})), region, fixed=PLAIN)
    redone = lazy.compute()
    inside = redone.reinversion == 1
    assert inside.sum() == 120
    assert inside.sel(region).all()
    assert redone.drop_vars("reinversion").where(~inside).equals(atm.where(~inside))
    afresh = sf.invert(obs.sel(region), method="least-squares", fixed=PLAIN)
    assert (redone.filling_factor.sel(region) == 1).all()
    assert (redone.chi2.sel(region) < 1.02 * afresh.chi2).all()
    assert json.loads(redone.reinversions)[0]["changed"] == ["fixed"]
    assert redone.status.dtype == np.uint16


def test_reinverting_starts_from_the_earlier_result_and_keeps_its_settings(inverted_spot):
    obs, _ = inverted_spot
    atm = sf.invert(obs, quiet_sun_velocity=-0.3, bounds={"field_strength": (0, 2000)}, weights=[0.5, 1, 1, 1])
    redone = sf.reinvert(atm, obs, atm.x >= 0)
    assert (redone.chi2 <= atm.chi2 * (1 + 1e-4)).all()
    assert abs(redone.los_velocity - atm.los_velocity).median() < 1e-3
    assert redone.field_strength.max() == 2000
    freed = sf.reinvert(redone, obs, "at_bound", bounds={})
    assert freed.field_strength.max() > 2300
    assert (freed.reinversion == 2).equals(sf.flagged(redone, "at_bound"))


def test_reinverting_refines_a_networks_answer_and_drops_a_stale_disambiguation(inverted_spot):
    obs, atm = inverted_spot
    quick = sf.disambiguate(sf.invert(obs, method="network"), disc_centre=True)
    strong = ~sf.flagged(quick, "weak_signal")
    redone = sf.reinvert(quick, obs, strong)
    assert "azimuth_disambiguated" not in redone
    assert redone.chi2.notnull().equals(strong)
    assert (redone.chi2 / atm.chi2).median() == pytest.approx(1, abs=0.01)


def test_reinverting_a_bare_array_with_a_mask(inverted_spot):
    obs, _ = inverted_spot
    profiles = obs.profiles.reset_coords(drop=True).isel(y=17).copy()
    profiles[10:14, 0, 88:91] *= 0.6  # a blend
    atm = sf.invert(profiles, "hinode-sp", fixed=PLAIN, method="least-squares", noise=1e-3)
    blend = (float(obs.wavelength[87]), float(obs.wavelength[91]))
    redone = sf.reinvert(atm, profiles, {"x": slice(10, 13)}, mask=[blend])
    masking = replace(sf.Instrument.named("hinode-sp"), mask=[blend])
    afresh = sf.invert(profiles, masking, fixed=PLAIN, method="least-squares", noise=1e-3)
    np.testing.assert_allclose(redone.chi2[10:14], afresh.chi2[10:14], rtol=0.02)
    assert (redone.chi2 < atm.chi2)[10:14].all()


def test_reinverting_refuses_what_would_spoil_the_result(inverted_spot):
    obs, atm = inverted_spot
    for keywords, message in [
        ({"quiet_sun_velocity": 1}, "invert afresh"),
        ({"where": {"x": slice(50, 60)}}, "No x"),
        ({"where": {"x": 5}}, "slice of labels"),
        ({"where": atm.chi2}, "boolean"),
        ({"where": (atm.chi2 > 1).isel(x=slice(5))}, "does not line up"),
    ]:
        with pytest.raises(sf.SolarflowError, match=message):
            sf.reinvert(atm, obs, **keywords)


def test_the_accessor_has_every_function_of_a_dataset(inverted_spot):
    obs, atm = inverted_spot
    assert set(METHODS) <= set(sf.__all__)
    assert "atm" not in inspect.signature(atm.solarflow.select).parameters
    assert atm.solarflow.select.__doc__ == sf.select.__doc__
    assert atm.solarflow.compare(atm).rms.max() == 0
    assert obs.solarflow.polarization().equals(sf.polarization(obs))
    with pytest.raises(AttributeError, match="flux_density"):
        atm.solarflow.flux  # noqa: B018


@pytest.mark.parametrize("imports", ["solarflow, xarray", "xarray, solarflow"])
def test_the_accessor_is_there_in_either_order_of_imports(imports):
    script = (
        f"import sys, {imports}; assert 'select' in dir(xarray.Dataset().solarflow); assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_stored_series_is_analysed_with_each_frames_own_calibration(inverted_spot, cluster, tmp_path):
    scans = [inverted_spot[0], simulate_sunspot(32, seed=1)[0].compute()]
    paths = [tmp_path / f"scan{number}.zarr" for number in range(2)]
    for minute, (scan, path) in enumerate(zip(scans, paths, strict=True)):
        scan.assign_coords(date_obs=np.datetime64(f"2020-01-01T12:0{minute}", "ns")).to_zarr(path, consolidated=False)
    sf.jobs.invert(paths, tmp_path / "maps.zarr", series=True, scheduler=cluster.scheduler_address)
    series, alone = sf.open_maps(tmp_path / "maps.zarr"), sf.invert(scans[1])
    fit = sf.pixel_fit(series, scans[1], time=1, x=26, y=10)
    np.testing.assert_array_equal(fit.residual, sf.pixel_fit(alone, scans[1], x=26, y=10).residual)
    np.testing.assert_array_equal(sf.continuum(series)[1], sf.continuum(alone))
    assert sf.reinvert(series.isel(time=1), scans[1], "weak_signal").reinversion.sum() > 100
    with pytest.raises(sf.SolarflowError, match="another observation"):
        sf.pixel_fit(series, scans[1], time=0, x=26, y=10)
    with pytest.raises(sf.SolarflowError, match="one at a time"):
        sf.reinvert(series, scans[1])


def test_a_filtergraph_with_offsets_in_its_velocities():
    obs = simulate_sunspot(32, instrument=sf.Instrument.named("hmi"))[0].compute()
    obs = obs.assign_coords(
        velocity_offset=0.1 * obs.x.variable, observer_velocity_west=30.0, observer_velocity_north=5.0
    )
    atm = sf.invert(obs, method="least-squares")
    assert abs(sf.pixel_fit(atm, obs, x=20, y=17).residual).max() < 0.02
    redone = sf.reinvert(atm, obs, {"x": slice(18, 22)})
    assert json.loads(redone.reinversions)[0]["bounds"] == json.loads(atm.settings)["bounds"]
    assert abs(redone.los_velocity - atm.los_velocity).sel(x=20).median() < 0.01
