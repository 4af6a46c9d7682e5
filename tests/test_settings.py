"""A `Calibration` and `Settings` come out of a Dataset and out of a store as they went in."""

from dataclasses import fields

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from test_atmospheres import Toy

import solarflow as sf
from solarflow.atmospheres.registry import as_atmosphere
from solarflow.dataset.calibration import calibration_entries, read_calibration
from solarflow.dataset.layout import ATMOSPHERE, identity
from solarflow.dataset.settings import read_settings, settings_entries
from solarflow.fitting.settings import METHODS, Calibration, Settings
from solarflow.storage.locations import publish
from solarflow.storage.zarr_format import lay_out
from solarflow.variables import ContinuumReference, VelocityReference

from synthetic import HINODE

ASP = sf.Instrument.named("asp")
positive = st.floats(1e-9, 1e9)
calibrations = st.builds(
    Calibration,
    noise=st.none() | arrays(float, st.sampled_from([(4, 1), (4, 20)]), elements=positive | st.just(np.nan)),
    quiet_profile=st.none() | arrays(float, 20, elements=positive | st.just(np.nan)),
    velocity_zero=arrays(float, 2, elements=st.floats(-5.5, 5.5)),
    velocity_reference=st.none() | st.sampled_from(VelocityReference),
    continuum_level=st.none() | positive,
    continuum_reference=st.none() | st.sampled_from(ContinuumReference),
    quiet_pixels=st.none() | st.integers(0, 10**6),
)
toys = st.builds(Toy, st.lists(st.floats(-4, 1), min_size=1, max_size=5).map(tuple), st.none() | positive)


@st.composite
def any_settings(draw):
    atmosphere = draw(toys | st.sampled_from(["milne-eddington", "plain-milne-eddington"]).map(as_atmosphere))
    names = draw(st.permutations([name for name in atmosphere.by_name if name not in atmosphere.held]))
    fixed, bounds = {}, {}
    for name in names[: draw(st.integers(0, 4))]:
        low, high = np.clip(atmosphere.by_name[name].bounds, None, 1e4)
        value = draw(st.floats(low, high, exclude_max=True))
        if draw(st.booleans()):
            fixed[name] = draw(st.sampled_from([value, high]))
        else:
            bounds[name] = value, atmosphere.by_name[name].bounds[1]
    weights = [draw(positive), *draw(st.lists(st.floats(0, 10), min_size=3, max_size=3))]
    numbers = draw(st.floats(0, 1)), draw(st.floats(-1, 1))
    return Settings.of(ASP, atmosphere, draw(st.sampled_from(METHODS)), weights, fixed, bounds, *numbers)


def assert_same(found, expected):
    for field in fields(expected):
        one, other = (getattr(record, field.name) for record in (found, expected))
        if field.name == "velocity_zero":  # it is kept as a wavelength, in float64
            np.testing.assert_allclose(one, other, rtol=0, atol=1e-9)
        elif isinstance(other, np.ndarray):
            np.testing.assert_array_equal(np.asarray(one), other, strict=True)
        else:
            assert one == other and type(one) is type(other), field.name


@given(calibrations, any_settings())
def test_through_a_dataset_and_a_store(tmp_path_factory, calibration, settings):
    parts = [calibration_entries(calibration, ASP), settings_entries(settings), xr.Dataset({"chi2": ("x", [1.0, 2.0])})]
    dataset = xr.merge(parts, compat="no_conflicts", combine_attrs="no_conflicts").assign_attrs(
        identity(ATMOSPHERE, ASP)
    )
    # As a job writes it, but with no scheduler: that draws random numbers behind Hypothesis's back.
    store, (root, chunks) = tmp_path_factory.mktemp("settings"), lay_out(dataset, (), checksums=True)
    files = {store / chunk.key: data for chunk, data in chunks.items()} | root.array_files(store, root.arrays)
    publish(files | root.file(store), store)
    reordered = dataset.isel(stokes=[2, 0, 3, 1], wavelength=slice(None, None, -1))
    for holder in (dataset, reordered, dataset.where(dataset.chi2 > 1), dataset.chunk(), sf.open_maps(store)):
        assert_same(read_calibration(holder, ASP), calibration)
        assert_same(read_settings(holder), settings)


def test_a_result_gives_back_the_keywords_of_invert(inverted_spot):
    obs = inverted_spot[0].isel(x=slice(2))
    given = {"weights": [1, 2, 2, 4], "fixed": {"damping": 0.3}, "bounds": {"source_function": (0.1, np.inf)}}
    given |= {"method": "least-squares", "weak_polarization": 0.01, "quiet_sun_velocity": -0.3}
    assert_same(read_settings(sf.invert(obs, **given)), Settings.of(HINODE, as_atmosphere("quiet-profile"), **given))


def test_a_reinversion_keeps_the_zero_of_velocity_of_its_result(inverted_spot):
    obs = inverted_spot[0].isel(x=slice(4))
    atm = sf.invert(obs, quiet_sun_velocity=-0.3)
    again = sf.reinvert(atm, obs.profiles, {"x": slice(0, 3)}, weights=[1, 1, 1, 1])
    assert abs(again.los_velocity - atm.los_velocity).median() < 0.02


def test_joined_scans_are_refused_only_for_the_part_of_the_calibration_that_is_needed(inverted_spot):
    obs = inverted_spot[0].isel(x=slice(2))
    other = obs.assign_coords({name: obs[name] * (1 + 1e-6) for name in ("noise", "quiet_profile", "line_center")})
    joined = xr.concat([obs, other], "time", coords="different", compat="equals")
    xr.testing.assert_allclose(
        sf.deconvolve(joined).profiles[0].variable, sf.deconvolve(obs).profiles.variable, atol=1e-6
    )
    for scans in (joined, joined.drop_vars("line_center")):
        with pytest.raises(sf.SolarflowError, match="joins scans"):
            sf.invert(scans, atmosphere="quiet-profile")
    assert (sf.invert(joined.drop_vars("line_center")).chi2 > 0).all()


def test_no_decision_hangs_on_wording(inverted_spot):
    obs = inverted_spot[0]
    atm = sf.invert(obs.sel(stokes=["I", "V"]), method="least-squares")
    atm.azimuth.attrs["comment"] = "a user's own note"
    with pytest.raises(sf.SolarflowError, match="no azimuth"):
        sf.disambiguate(atm[["field_strength", "inclination", "azimuth"]], disc_centre=True)
    atm.azimuth.attrs = {"comment": "unconstrained by any prior"}
    assert "azimuth_disambiguated" in sf.disambiguate(atm)
    spelled = sf.relative_velocity(inverted_spot[1], "QUIET_SUN")
    assert VelocityReference(spelled.velocity_reference) is VelocityReference.QUIET_SUN
