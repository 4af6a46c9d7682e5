"""The same observation, in any form, chunking or scheduler, gives the same maps."""

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st

import solarflow as sf
from solarflow.atmospheres.milne_eddington.parameters import NAMES
from solarflow.variables import CORRELATIONS

from synthetic import HINODE, NOISE, PLAIN, atmospheres, miss, observe


@pytest.fixture(scope="module")
def obs():
    flat = observe(atmospheres(12 * 20), HINODE)
    coords = {"y": np.arange(12) * 0.3, "x": np.arange(20), "stokes": flat.stokes, "wavelength": flat.wavelength}
    return xr.DataArray(flat.values.reshape(12, 20, 4, 112), coords)


@pytest.fixture(scope="module")
def expected(obs):
    return sf.invert(obs, HINODE)


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("computed while building the graph")


FORMS = {
    "transposed": lambda a: a.transpose("wavelength", "x", "stokes", "y"),
    "descending": lambda a: a.isel(wavelength=slice(None, None, -1)),
    "relabelled": lambda a: a.isel(stokes=[3, 0, 2, 1]).assign_coords(stokes=list("viuq")),
    "nanometres": lambda a: a.assign_coords(wavelength=("wavelength", a.wavelength.values / 10, {"units": "nm"})),
    "float32 wavelengths": lambda a: a.assign_coords(wavelength=a.wavelength.astype("f4")),
    "unlabelled": lambda a: a.drop_vars(["stokes", "wavelength"]),
    "big-endian doubles": lambda a: a.astype(">f8"),
    "dataset": lambda a: a.to_dataset(name="profiles"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_form_does_not_matter(obs, expected, form):
    xr.testing.assert_equal(sf.invert(form(obs), HINODE).transpose("y", "x", ...), expected)


@pytest.mark.parametrize("scale", [2e-10, 31000, 5e14])
def test_scale_does_not_matter(obs, expected, scale):
    atm = sf.invert(obs * scale, HINODE)
    for name in ("field_strength", "los_velocity"):
        assert np.percentile(miss(atm, expected, name) / expected[f"{name}_error"], 99) < 0.3
    np.testing.assert_allclose(atm.chi2, expected.chi2, rtol=2e-3)
    assert float((atm.source_gradient / expected.source_gradient).median()) == pytest.approx(scale, rel=1e-4)


def test_an_unlabelled_noise_array_follows_the_order_of_the_profiles(obs):
    noise = xr.DataArray([4e-3, 1e-3, 3e-3, 2e-3], dims="stokes")
    atm = sf.invert(obs.sel(stokes=list("VIUQ")), HINODE, noise=noise)
    np.testing.assert_allclose(atm.noise, [1e-3, 2e-3, 3e-3, 4e-3])


def test_one_pixel_and_none(obs):
    options = {"noise": NOISE, "fixed": PLAIN}
    whole = sf.invert(obs, HINODE, **options)
    xr.testing.assert_equal(sf.invert(obs[3, 4], HINODE, **options), whole.isel(y=3, x=4))
    xr.testing.assert_equal(sf.invert(obs[3, 4].chunk(), HINODE, **options).compute(), whole.isel(y=3, x=4))
    assert sf.invert(obs[:0], HINODE).field_strength.shape == (0, 20)


@settings(max_examples=6)
@given(st.integers(3, 12), st.integers(4, 20), st.sampled_from([2, 4]), st.sampled_from([50, 112]))
def test_chunking_does_not_change_a_bit(obs, expected, y, x, stokes, wavelength):
    chunked = obs.chunk(y=y, x=x, stokes=stokes, wavelength=wavelength)
    xr.testing.assert_identical(sf.invert(chunked, HINODE).compute(), expected)


def test_calibration_of_a_large_array_does_not_depend_on_chunks():
    big = observe(atmospheres(9000), HINODE)
    lazy = sf.invert(big.chunk(pixel=700), HINODE, "network").compute()
    xr.testing.assert_identical(lazy, sf.invert(big, HINODE, "network"))


@pytest.mark.parametrize("scheduler", ["synchronous", "threads", "processes"])
def test_local_schedulers(obs, expected, scheduler):
    atm = sf.invert(obs.chunk(y=5), HINODE).compute(scheduler=scheduler, num_workers=2)
    xr.testing.assert_identical(atm, expected)


def test_distributed_scheduler(obs, expected, cluster):
    with Client(cluster):
        xr.testing.assert_identical(sf.invert(obs.chunk(y=5).persist(), HINODE).compute(), expected)


def test_building_the_graph_computes_nothing(obs):
    with dask.config.set(scheduler=refuse_to_compute):
        atm = sf.invert(obs.chunk(y=5), HINODE)
        fit = sf.synthesize(atm)
    assert atm.field_strength.chunks == ((5, 5, 2), (20,))
    assert float(((fit - obs) / NOISE).std()) == pytest.approx(1, abs=0.05)


def test_the_network_is_in_the_graph_once(obs):
    import cloudpickle

    def graph_bytes(chunks):
        graph = sf.invert(obs.chunk(chunks), HINODE).field_strength.data.__dask_graph__()
        return sum(len(cloudpickle.dumps(task)) for task in dict(graph).values())

    assert graph_bytes({"y": 1}) < 1.3 * graph_bytes({"y": 12})


def test_the_input_is_left_untouched(obs):
    before = obs.copy(deep=True)
    sf.invert(obs, HINODE)
    xr.testing.assert_identical(obs, before)


def test_results_describe_themselves(expected, tmp_path):
    measured = (*NAMES, "quiet_broadening", "los_flux_density", "transverse_flux_density")
    others = (*CORRELATIONS, "flux_density_correlation", "quiet_contrast", "chi2", "status")
    assert set(expected.data_vars) == {*measured, *(f"{name}_error" for name in measured), *others}
    assert all("long_name" in variable.attrs for variable in expected.data_vars.values())
    assert (expected.field_strength.units, expected.los_velocity_error.units) == ("G", "km/s")
    assert expected.status.flag_meanings.split()[expected.status.flag_masks.index(4)] == "weak_signal"
    assert expected.solarflow_format_version == 1
    assert len(expected.model_hash) == 64
    for version in (2, 3):
        expected.to_zarr(tmp_path / f"{version}.zarr", zarr_format=version, consolidated=False)
        stored = xr.open_zarr(tmp_path / f"{version}.zarr", consolidated=False)
        xr.testing.assert_identical(stored.compute(), expected)
        xr.testing.assert_equal(sf.synthesize(stored).compute(), sf.synthesize(expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.values, "DataArray"),
        (lambda a: a * 1e-17, "Divide the profiles"),
        (lambda a: a.rename(wavelength="lam"), "dimensions"),
        (lambda a: a.assign_coords(wavelength=a.wavelength + 0.01), "not those of"),
        (lambda a: a.drop_vars("wavelength")[..., :100], "100 wavelengths"),
        (lambda a: a.assign_coords(stokes=list("IQUX")), "labels"),
        (lambda a: a.drop_vars("stokes")[:, :, :2], "needs labels"),
        (lambda a: a.sel(stokes=["Q", "U", "V"]), "lack Stokes I"),
    ],
)
def test_unusable_arrays_are_refused(obs, change, message):
    with pytest.raises(sf.SolarflowError, match=message):
        sf.invert(change(obs), HINODE)


def test_a_bare_array_needs_an_instrument(obs):
    with pytest.raises(sf.SolarflowError, match="Instrument"):
        sf.invert(obs)
