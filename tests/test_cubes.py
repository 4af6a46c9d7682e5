"""Cubes of any instrument, with a TOML description: one meaning, whatever the form."""

import gzip
import pickle

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import readsav

import solarflow as sf
from solarflow.dataset.layout import instrument_of
from solarflow.io import pointing

import archives
import slits

DIMS = ("y", "x", "stokes", "wavelength")
GRID = archives.CUBE_GRID
COUNTS = np.rint(40000 * archives.scene(GRID, ["6301", "6302"]))
CUBE = xr.DataArray(COUNTS, {"stokes": np.array(list("IQUV"), object), "wavelength": GRID}, DIMS, "data")
# Peck & Reeder's (1972) refractive index, not the formula that solarflow uses.
VACUUM = GRID * (1 + 1e-8 * (5791817 / (238.0185 - (1e4 / GRID) ** 2) + 167909 / (57.362 - (1e4 / GRID) ** 2)))
ON_GRID = "wavelength = {start = 6301.0, step = 0.03, count = 70}\n"


def opened(path, description=None):
    if description is not None:
        (toml := path.with_name("instrument.toml")).write_text(description, encoding="utf-8")
    return sf.open_stokes(path, description and toml)


def npy(path, array=COUNTS):
    with path.open("wb") as file:
        np.save(file, array)


def npz(path):
    with path.open("wb") as file:
        np.savez_compressed(file, cube=COUNTS[..., ::-1], wave=GRID[::-1] / 10)


def hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/stokes", data=COUNTS.astype(">f8"), chunks=(5, 3, 1, 16), compression="gzip")
        file["scan/dark"] = 0 * COUNTS
        file["scan/lambda"] = VACUUM
        file["scan/lambda"].attrs["medium"] = "vacuum"


def netcdf(path, engine="h5netcdf"):
    nanometres = ("wavelength", GRID / 10, {"units": "nm"})
    shuffled = CUBE.assign_coords(wavelength=nanometres).isel(stokes=[3, 0, 2, 1])
    shuffled.assign_coords(stokes=list("viuq")).transpose("wavelength", "x", "stokes", "y").to_netcdf(
        path, engine=engine
    )


def zarr_group(path, version):
    split = CUBE.rename(wavelength="Lambda").chunk(stokes=1, Lambda=20, y=5)
    split.to_zarr(path, zarr_format=version, consolidated=False)


def fits_with_axes(path, wavelength=GRID, kind=fits.PrimaryHDU):
    hdu = kind(COUNTS.astype("i4").transpose(2, 0, 1, 3))
    hdu.header.update(CTYPE1="WAVE", CUNIT1="Angstrom", CRPIX1=1, CRVAL1=wavelength[0], CDELT1=np.ptp(wavelength) / 69)
    hdu.writeto(path)


def fits_scaled_and_gzipped(path):
    hdus = fits.HDUList([fits.PrimaryHDU(2 * COUNTS.astype("i4") - 7), fits.ImageHDU(GRID, name="WAVELENGTH")])
    hdus[0].header.update(BSCALE=0.5, BZERO=3.5)
    hdus.writeto(path)
    path.write_bytes(gzip.compress(path.read_bytes()))


FORMS = {
    "npy": (npy, ON_GRID),
    "npy in Fortran order": (lambda path: npy(path, np.asfortranarray(COUNTS.astype(">i4"))), ON_GRID),
    "npy reordered": (
        lambda path: npy(path, COUNTS[:, :, [3, 2, 1, 0], ::-1].transpose(3, 1, 2, 0) / 40000),
        'axes = "wavelength, X, stokes, y"\nstokes = "vuqi"\nunit = "nm"\n'
        'wavelength = {start = 630.307, step = "-30 mA", count = 70}',
    ),
    "npy in vacuum": (npy, f'medium = "Vacuum"\nwavelength = {VACUUM.tolist()}'),
    "npy with a single axis": (lambda path: npy(path, COUNTS[None, None]), ON_GRID),
    "npz": (npz, 'unit = "nm"'),
    "hdf5": (hdf5, 'variable = "scan/stokes"'),
    "netcdf": (netcdf, None),
    "netcdf described the other way": (netcdf, "wavelength = {start = 6303.07, step = -0.03, count = 70}"),
    "classic netcdf": (lambda path: netcdf(path, "scipy"), None),
    "zarr 2": (lambda path: zarr_group(path, 2), None),
    "zarr 3": (lambda path: zarr_group(path, 3), None),
    "zarr array": (lambda path: zarr.create_array(path, data=COUNTS, chunks=(4, 4, 2, 9)), ON_GRID),
    "fits": (fits_with_axes, None),
    "fits in vacuum": (lambda path: fits_with_axes(path, VACUUM), None),
    "fits in tiles": (lambda path: fits_with_axes(path, kind=fits.CompImageHDU), None),
    "fits scaled and gzipped": (fits_scaled_and_gzipped, None),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    npy(path := tmp_path_factory.mktemp("clean") / "cube.npy")
    return opened(path, ON_GRID).compute()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_observation(form, clean, tmp_path):
    write, description = FORMS[form]
    write(tmp_path / "cube")  # no suffix: the content alone tells the format
    obs = pickle.loads(pickle.dumps(opened(tmp_path / "cube", description)))
    np.testing.assert_allclose(obs.profiles, clean.profiles, atol=1e-6)
    np.testing.assert_allclose(obs.noise, clean.noise, rtol=1e-3)
    # The two refractive indices differ by 0.2 mÅ.
    np.testing.assert_allclose(obs.wavelength, GRID, atol=3e-4, rtol=0)
    np.testing.assert_allclose(obs.line_center - obs.wavelength, clean.line_center - GRID, atol=1e-5)


@pytest.mark.parametrize("form", ["npy", "netcdf", "zarr 3"])
def test_a_cube_at_a_url(form, clean, tmp_path):
    write, description = FORMS[form]
    write(tmp_path / "cube")
    (tmp_path / "mine.toml").write_text(description or "", encoding="utf-8")
    fsspec.filesystem("memory").put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
    obs = sf.open_stokes(f"memory://{tmp_path.name}/cube", f"memory://{tmp_path.name}/mine.toml")
    np.testing.assert_allclose(obs.profiles, clean.profiles, atol=1e-6)


@given(order=st.permutations(range(4)), stokes=st.permutations(range(4)), step=st.sampled_from([1, -1]))
def test_any_order_of_axes_and_labels(order, stokes, step, clean, tmp_path_factory):
    npy(path := tmp_path_factory.mktemp("order") / "cube.npy", COUNTS[:, :, stokes, ::step].transpose(order))
    description = f"axes = {[DIMS[i] for i in order]}\nstokes = {['IQUV'[s] for s in stokes]}\n"
    obs = opened(path, description + f"wavelength = {GRID[::step].tolist()}")
    np.testing.assert_array_equal(obs.profiles, clean.profiles)


def test_a_bare_array_in_vacuum_is_known_by_its_mark():
    instrument, spot = sf.Instrument(GRID, ["6301", "6302"]), CUBE[0, 0]
    marked = spot.assign_coords(wavelength=("wavelength", VACUUM / 10, {"units": "nm", "medium": "vacuum"}))
    maps = [
        sf.invert(one, instrument, "least-squares", noise=20, fixed={"filling_factor": 1}) for one in (spot, marked)
    ]
    assert maps[0].los_velocity == maps[1].los_velocity == pytest.approx(archives.SPOT[3], abs=0.03)


@pytest.mark.parametrize(
    ("array", "description", "advice"),
    [
        (COUNTS, None, "has no wavelengths. Give wavelength"),
        (COUNTS[:, :4], ON_GRID, "2 axes of length 4 that could be stokes.*axes = "),
        (COUNTS[:, :, [0, 3]], ON_GRID + 'axes = "y x stokes wavelength"', 'stokes = "IV"'),
        (COUNTS[..., 1:], ON_GRID + 'axes = "y x stokes wavelength"', "has 69 wavelengths"),
        (COUNTS, f"wavelength = {VACUUM.tolist()}\nlines = [6302]", "medium"),
        (COUNTS, f"wavelength = {(GRID / 10).tolist()}", "none of the lines.*unit"),
        (np.array([[{}]]), ON_GRID, "pickled"),
        (COUNTS.astype(complex), ON_GRID, "real numbers"),
    ],
)
def test_what_is_ambiguous_is_asked_for(array, description, advice, tmp_path):
    npy(tmp_path / "cube.npy", array)
    with pytest.raises(sf.SolarflowError, match=f"cube.npy.*{advice}"):
        opened(tmp_path / "cube.npy", description)


@pytest.mark.parametrize("form", ["npy", "npz", "hdf5", "classic netcdf", "fits scaled and gzipped"])
def test_truncated_cubes_are_named(form, tmp_path):
    write, description = FORMS[form]
    write(path := tmp_path / "short")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(sf.SolarflowError, match="short is truncated"):
        opened(path, description)


def test_an_empty_store_of_absurd_size_is_refused(tmp_path):
    zarr.create_array(tmp_path / "vast", shape=(10**7, 10**7, 4, 70), chunks=(9, 9, 4, 70), dtype="f4")
    with pytest.raises(sf.SolarflowError, match="vast claims"):
        opened(tmp_path / "vast", ON_GRID)


def test_a_description_gives_the_instrument_and_the_pointing(tmp_path):
    (tmp_path / "response.txt").write_text("# mÅ, weight\n-40 0\n-10 1\n10 1\n40 0\n", encoding="utf-8")
    description = ON_GRID + (
        'name = "mine"\ntelluric = false\nmask = [6301.1, 6301.2]\npsf = {file = "response.txt", unit = "mA"}\n'
        'lines = [6301, {wavelength = "630.24931 nm", j_lower = 1, j_upper = 0, g_lower = 2.49, g_upper = 0}]\n'
        'positive_q = "solar north-south"\ncenter = [100, "-1 arcmin"]\npixel_size = 0.5\n'
        "date = 2022-03-07T10:00:00+01:00\n[fixed]\ndamping = 0.3\n"
    )
    npy(tmp_path / "cube.npy")
    obs, instrument = opened(tmp_path / "cube.npy", description), sf.load_instrument(tmp_path / "instrument.toml")
    assert instrument_of(obs.attrs).to_dict() == instrument.to_dict()
    assert (instrument.name, instrument.fixed) == ("mine", {"damping": 0.3})
    assert instrument.lines[1].wavelength == pytest.approx(6302.4931, abs=1e-6)
    assert instrument.mask.nonzero()[0].tolist() == [4, 5, 6]
    np.testing.assert_allclose(instrument.psf[0], [-0.04, -0.01, 0.01, 0.04])
    assert [float(angle[0, 0]) for angle in pointing.helioprojective(obs)] == pytest.approx([98.25, -62.75], abs=1e-3)
    assert obs.date_obs == np.datetime64("2022-03-07T09:00") and pointing.azimuth_on_sky(obs, 10) == 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("psf_fwmh = 0.02", "Did you mean psf_fwhm"),
        ("psf_fwhm = 25", "is in Å"),
        ('psf_fwhm = "25 km/s"', "psf_fwhm must be numeric"),
        ('telluric = "no"', "true or false"),
        ('stokes = "QUV"', "must hold I"),
        ('positive_q = "up"', "positive_q must be one of"),
        ("lines = [{wavelength = 6302.5}]", "lacks g_lower"),
        ("lines = [", "not a TOML file"),
    ],
)
def test_mistakes_in_a_description_are_named(text, message, tmp_path):
    (tmp_path / "mine.toml").write_text(ON_GRID + text, encoding="utf-8")
    with pytest.raises(sf.SolarflowError, match=f"mine.toml.*{message}"):
        sf.load_instrument(tmp_path / "mine.toml")


def test_a_description_overrides_a_reader_and_a_store(tmp_path):
    (toml := tmp_path / "mine.toml").write_text('psf_fwhm = "60 mÅ"\npositive_q = "+y"', encoding="utf-8")
    original = archives.crisp(tmp_path)
    sf.export(sf.open_stokes(original), tmp_path / "profiles.nc")
    for source in (original, tmp_path / "profiles.nc"):
        obs = sf.open_stokes(source, toml)
        instrument = instrument_of(obs.attrs)
        assert (instrument.psf, instrument.psf_fwhm, obs.attrs["positive_q"]) == (None, pytest.approx(0.06), "+y")
        assert instrument.mask.any()


def test_a_real_map_of_only_i_and_v(real_data, tmp_path):
    arrays = {
        name: values for path in (real_data / "hinode-iv-map").iterdir() for name, values in readsav(path).items()
    }
    np.savez(tmp_path / "spot.npz", data=np.stack([arrays["sti"], arrays["stv"]]), wavelength=arrays["lambda"])
    obs = opened(tmp_path / "spot.npz", 'stokes = "IV"\ntelluric = false\npsf_fwhm = "25 mÅ"').isel(y=slice(38, 39))
    atm = sf.invert(obs, method="least-squares").compute()
    continuum = obs.profiles.sel(stokes="I").isel(wavelength=0).compute()
    assert obs.stokes.values.tolist() == ["I", "V"] and (atm.status & sf.Status.AZIMUTH_UNCONSTRAINED).all()
    assert 2000 < atm.field_strength.where(continuum < 0.2).median() < 3500
    assert abs(atm.los_velocity.where(continuum > 0.95).median()) < 0.5


def test_opening_spells_out_no_task_for_each_tile(tmp_path):
    cube = zarr.create_array(
        tmp_path / "huge.zarr", shape=(2**16, 2**16, 4, 112), chunks=(128, 128, 4, 112), dtype="f4"
    )
    cube[8190:8194, 8190:8194] = np.tile(slits.counts(8)[:, 5], (4, 4, 1, 1))
    profiles = sf.open_stokes(tmp_path / "huge.zarr", "hinode-sp").profiles.data
    assert profiles.npartitions == 2**18
    assert sum(len(layer) for layer in profiles.dask.layers.values() if layer.is_materialized()) < 10
