import dask
import fields
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st

import solarflow as sf
from solarflow.ambiguity import minimum_energy as solver
from solarflow.ambiguity.annealing import sweep
from solarflow.ambiguity.energy import energy_map
from solarflow.simd.arrays import lane_array


def agreement(found, truth, among):
    return float(
        (np.cos(np.radians(found.azimuth_disambiguated - truth.azimuth_disambiguated)) > 0).where(among).mean()
    )


def recovered(truth, **options):
    found = sf.disambiguate(truth.drop_vars("azimuth_disambiguated"), **options)
    return agreement(found, truth, sf.flux_density(truth).transverse_flux_density > 300)


@pytest.fixture(scope="module")
def sharp(real_data):
    west, south, radial = (
        fits.getdata(next((real_data / "hmi-sharp").glob(f"*.{name}.fits")), 1) for name in ("Bp", "Bt", "Br")
    )
    return np.array([west, -south, radial])


@pytest.mark.parametrize("turned", [False, True])
def test_agrees_with_hmi(sharp, turned):
    # A mirror image about the diagonal, and then one about y.
    field = sharp[[1, 0, 2]].swapaxes(1, 2)[:, :, ::-1] * [[[-1]], [[1]], [[1]]] if turned else sharp
    assert recovered(fields.as_maps(field), disc_centre=True) > 0.99


def test_agrees_with_hmi_on_its_remapped_grid(real_data):
    assert recovered(sf.open_maps(real_data / "hmi-sharp").isel(y=slice(60, 340), x=slice(160, 480)).compute()) > 0.99


@settings(max_examples=12)
@given(
    st.sampled_from([fields.sheared_region, fields.force_free_arcades]),
    st.sampled_from([-58, -35, 0, 20, 55]),
    st.sampled_from([-30, 0, 25]),
    st.floats(0, 360),
    st.booleans(),
)
def test_recovers_sheared_fields_anywhere_in_any_orientation(model, longitude, latitude, roll, mirrored):
    assert recovered(fields.observed(model, longitude, latitude, 72, roll=roll, mirrored=mirrored)) > 0.99


def test_those_fields_defeat_the_acute_angle():
    truth = fields.observed(fields.sheared_region, 55, 25, 72)
    assert recovered(truth, weak_field=1e9) < 0.9
    assert recovered(truth) > 0.999


@pytest.mark.parametrize("positive_q", ["solar north-south", "+x", "+y"])
def test_follows_the_zero_of_the_azimuth(positive_q):
    truth = fields.observed(fields.sheared_region, 40, -20, 64, roll=70, mirrored=True, positive_q=positive_q)
    assert recovered(truth) > 0.99


def test_tiles_and_planes_join_without_seams(monkeypatch):
    monkeypatch.setattr(solver, "_TILE", 50)
    assert recovered(fields.observed(fields.sheared_region, 20, 10, 140, half_width=300)) > 0.99


def test_confidence_tells_right_from_doubtful():
    truth = fields.observed(fields.sheared_region, 30, 20, 128)
    found = sf.disambiguate(fields.observed(fields.sheared_region, 30, 20, 128, noise=100))
    assert agreement(found, truth, found.azimuth_confidence > 0.9) > 0.99
    assert agreement(found, truth, found.azimuth_confidence < 0.3) < 0.9
    assert (found.azimuth_confidence > 0.9).mean() > 0.3


def test_weak_pixels_have_no_confidence_and_follow_the_potential_field():
    y, x = np.mgrid[-24.5:25, -24.5:25]
    truth = fields.as_maps(5e4 * np.array([x, y, 4 + 0 * x]) / (x**2 + y**2 + 16) ** 1.5)
    weak = (np.hypot(x, y) > 15) & (np.hypot(x, y) < 20)
    found = sf.disambiguate(truth.assign(azimuth_error=(("y", "x"), np.where(weak, 40, 1))), disc_centre=True)
    assert not found.azimuth_confidence.values[weak].any()
    assert found.azimuth_confidence.values[~weak].mean() > 0.9
    np.testing.assert_allclose(found.azimuth_disambiguated, truth.azimuth_disambiguated)


def test_gaps_and_the_limb_are_nan_and_spoil_nothing():
    truth = fields.observed(fields.sheared_region, 35, 10, 80)
    gappy = truth.where(truth.x % 9 != 4)
    found = sf.disambiguate(gappy)
    assert found.azimuth_disambiguated.isnull().equals(gappy.azimuth.isnull())
    assert recovered(gappy) > 0.99
    limb = truth.assign_coords(crval1=930.0)
    assert sf.disambiguate(limb).azimuth_confidence.isnull().equals(sf.mu(limb).isnull())
    marked = truth.assign(
        field_strength=gappy.field_strength.fillna(1e30), inclination=gappy.inclination.fillna(np.inf)
    )
    assert sf.disambiguate(marked).azimuth_disambiguated.equals(found.azimuth_disambiguated)
    assert sf.disambiguate(truth * np.nan).azimuth_disambiguated.isnull().all()


def test_is_lazy_and_blind_to_chunks_axis_order_and_units():
    frames = [fields.observed(fields.sheared_region, longitude, 10, 40, noise=60) for longitude in (-30, 45)]
    series = xr.concat(frames, "time", coords="different", compat="equals").transpose("x", "time", "y")
    series["field_strength"] = (series.field_strength / 1000).assign_attrs(units="kG")
    series["azimuth"].attrs["units"] = "Degrees"
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        found = sf.disambiguate(series.chunk(x=13, y=17))
    assert found.azimuth_disambiguated.chunks == found.field_strength.chunks
    for time, frame in enumerate(frames):
        expected = sf.disambiguate(frame).azimuth_disambiguated
        np.testing.assert_array_equal(found.azimuth_disambiguated.isel(time=time).transpose("y", "x"), expected)


RELEASED_MARK = "unconstrained: Stokes Q and U were not used"


def test_refuses_what_it_cannot_place():
    pointed = fields.observed(fields.sheared_region, 0, 0, 16)
    for atm, message in [
        (pointed.reset_coords(drop=True), "disc_centre=True"),
        (pointed.assign_attrs(positive_q="unknown"), r"direction of \+Q"),
        (pointed.drop_vars("observer_distance"), "where the observer was"),
        (pointed.drop_vars("inclination"), "lack inclination"),
        (pointed.isel(x=3), "at least 2 pixels"),
        (pointed.isel(x=[0, 1, 5]), "evenly spaced"),
        (pointed.assign(azimuth=pointed.azimuth.assign_attrs(comment=RELEASED_MARK)), "without Stokes Q and U"),
    ]:
        with pytest.raises(sf.SolarflowError, match=message):
            sf.disambiguate(atm)


def test_a_cold_sweep_never_raises_the_energy_as_numpy_counts_it():
    rng = np.random.default_rng(0)
    terms = np.pad(rng.normal(size=(6, 7, 10)).astype(np.float32), ((1, 1), (1, 1), (0, 0)))
    terms[1:-1, 1:-1, -1] = rng.random((6, 7)) > 0.15
    signs = lane_array(8, 9)
    for y, x in np.ndindex(6, 7):
        signs[:] = rng.choice([-1, 1], signs.shape)
        heat = np.full((8, 9), np.nan, np.float32)
        heat[y + 1, x + 1] = 0
        sweep(terms, signs, heat, lane_array(9), np.zeros(8, int), 1.0)
        flipped = signs[..., 0].copy()
        flipped[y + 1, x + 1] *= -1
        assert energy_map(terms, signs[..., 0]).sum() <= energy_map(terms, flipped).sum() + 1e-3
