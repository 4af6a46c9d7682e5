import gzip
import shutil

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

import solarflow as sf
from solarflow import Status
from solarflow.instruments.hinode import scans as hinode

import slits

ROWS = 24
COUNTS = slits.counts(ROWS)


def decoded(obs):
    return (obs.profiles * obs.continuum_level).transpose("stokes", "y", ..., "wavelength").values


@pytest.fixture
def scan(tmp_path):
    for index in (10, 11, 14):
        slits.write(tmp_path / "scan", slits.counts(ROWS, seed=index, drift=0.5), index, shift=1)
    return tmp_path / "scan"


@given(st.sampled_from([0, 1, 2, 3]), st.floats(0.2, 3.1))
def test_wrapping_and_bit_shifts_are_undone(tmp_path_factory, shift, brightness):
    counts = COUNTS * brightness * (2 if shift else 1)
    obs = sf.open_stokes(slits.write(tmp_path_factory.mktemp("slit"), counts, shift=shift))
    assert abs(decoded(obs)[:, :, 0] - counts).max() < 1.1


def test_noise_off_the_limb_is_not_unwrapped(tmp_path):
    counts = COUNTS * 2.5
    counts[:, -3:] = np.random.default_rng(0).normal(5, 20, (4, 3, 112))
    counts[0, -4] = 300
    counts[1:, -4] = counts[1:, -3]
    obs = sf.open_stokes(slits.write(tmp_path, counts))
    assert abs(decoded(obs)[:, :, 0] - counts).max() < 0.6
    bad = sf.invert(obs).status.values[:, 0] == Status.BAD_INPUT
    assert bad.tolist() == [False] * (ROWS - 4) + [True] * 4


def test_old_headers_give_the_same_wavelengths(tmp_path):
    old = sf.open_stokes(slits.write(tmp_path, COUNTS, CRVAL1=6302.0, CDELT1=-0.02213))
    np.testing.assert_allclose(old.wavelength, slits.GRID, atol=2e-4, rtol=0)
    assert abs(decoded(old)[:, :, 0] - COUNTS).max() < 0.6
    assert (sf.synthesize(sf.invert(old), "hinode-sp") - old.profiles).sizes["wavelength"] == 112


def test_columns_are_placed_by_index_and_gaps_flagged(scan):
    obs = sf.open_stokes(scan)
    assert obs.profiles.dims == ("y", "x", "stokes", "wavelength")
    assert obs.x.values.tolist() == [10, 11, 12, 13, 14]
    np.testing.assert_allclose(obs.slit_x, [103, 103.3, np.nan, np.nan, 104.2])
    assert obs.slit_time.values[-1] == np.datetime64("2012-07-04T10:00:14")
    atm = sf.invert(obs).compute()
    assert ((atm.status == Status.BAD_INPUT) == atm.x.isin([12, 13])).all()
    xr.testing.assert_identical(atm.slit_time.variable, obs.slit_time.variable)


def test_a_known_field_and_flow_are_recovered_against_the_quiet_sun(scan):
    obs = sf.open_stokes(scan)
    assert obs.continuum_level == pytest.approx(20000, rel=0.02)
    np.testing.assert_allclose(obs.noise, 1e-3, rtol=0.1)
    atm = sf.invert(obs).compute()
    spot = atm.isel(y=slice(4)).median()
    assert [spot.field_strength, spot.inclination, spot.azimuth] == pytest.approx(slits.SPOT[:3], rel=0.01)
    assert float(spot.los_velocity) == pytest.approx(slits.SPOT[3], abs=0.02)
    assert abs(atm.los_velocity.isel(y=slice(4, None))).max() < 0.03
    blueshifted = sf.invert(obs, quiet_sun_velocity=-0.3)
    assert float((blueshifted.los_velocity - atm.los_velocity).compute().median()) == pytest.approx(-0.3, abs=0.005)
    assert float(((sf.synthesize(blueshifted) - obs.profiles) / obs.noise).std()) == pytest.approx(1, abs=0.1)


def test_cut_outs_and_masks_invert_as_in_the_full_map(scan):
    obs = sf.open_stokes(scan)
    atm = sf.invert(obs).compute()
    for cut in ({"y": slice(0, 3), "x": slice(0, 2)}, {"y": 2, "x": 4}, {"x": [4, 0]}):
        xr.testing.assert_identical(sf.invert(obs.isel(cut)).compute(), atm.isel(cut))
    xr.testing.assert_identical(sf.invert(obs[["profiles"]]).compute(), atm)
    masked = sf.invert(obs.where(obs.y < 4)).compute()
    xr.testing.assert_equal(masked.field_strength, atm.field_strength.where(atm.y < 4))
    one_line = sf.invert(obs.sel(wavelength=slice(6302, None))).isel(y=0, x=0).compute()
    assert float(one_line.los_velocity) == pytest.approx(slits.SPOT[3], abs=0.03)


def test_with_no_quiet_sun_the_pipeline_sets_the_zero_point(tmp_path):
    obs = sf.open_stokes(slits.write(tmp_path, COUNTS[:, :4]))
    atm = sf.invert(obs).compute()
    assert atm.velocity_reference == "pipeline registration"
    assert (atm.status & Status.NO_QUIET_SUN).all()
    assert float(atm.los_velocity.mean()) == pytest.approx(slits.SPOT[3] - 0.5, abs=0.05)


def test_repeated_rasters_become_time(tmp_path):
    for second, index in enumerate([0, 1, 2, 0, 2, 1, 2]):
        slits.write(tmp_path, COUNTS * (1 + second / 10), index, second, name=f"{9 - second}.fits")
    obs = sf.open_stokes(tmp_path)
    assert obs.profiles.dims[:3] == ("time", "y", "x")
    assert obs.time.dt.second.values.tolist() == [0, 3, 5]
    brightness = decoded(obs)[0, -1, ..., 0] / COUNTS[0, -1, 0]
    np.testing.assert_allclose(brightness, [[1, 1.1, 1.2], [1.3, np.nan, 1.4], [np.nan, 1.5, 1.6]], atol=1e-3)
    assert sf.invert(obs).compute().field_strength.shape == (3, ROWS, 3)


def test_every_way_of_naming_a_scan(scan, tmp_path):
    expected, files = sf.open_stokes(scan).compute(), sorted(scan.iterdir())
    (scan / "index.html").write_text("listing")
    (scan / "._SP3D.fits").write_bytes(b"\0" * 10)
    packed = tmp_path / "packed [1]"
    packed.mkdir()
    for file in files:
        (packed / f"{file.stem}.FITS.gz").write_bytes(gzip.compress(file.read_bytes()))
    for source in (str(scan), f"{scan}/SP3D*", files[::-1], [scan, files[0]], packed):
        xr.testing.assert_equal(sf.open_stokes(source).compute(), expected)


def test_opening_reads_only_a_bounded_sample(tmp_path, monkeypatch):
    for index in range(60):
        slits.write(tmp_path, COUNTS, index)
    read, original = [], hinode.read_counts
    monkeypatch.setattr(hinode, "read_counts", lambda slit, rows: read.append(slit) or original(slit, rows))
    obs = sf.open_stokes(tmp_path)
    sf.invert(obs)
    assert len(read) <= 24


def truncate(folder):
    path = slits.write(folder, COUNTS, 12, name="odd.fits")
    path.write_bytes(path.read_bytes()[:-4000])


def truncate_gzip(folder):
    data = gzip.compress(next(folder.iterdir()).read_bytes())
    (folder / "odd.fits.gz").write_bytes(data[: len(data) // 2])


SPOILERS = {
    "truncated": truncate,
    "truncated, damaged": truncate_gzip,
    "not a FITS file": lambda folder: (folder / "odd.fits").write_text("<html>404</html>"),
    "damaged or not": lambda folder: (folder / "odd.fits").touch(),
    "not a Hinode": lambda folder: fits.writeto(folder / "odd.fits", np.zeros((8, 8))),
    "Level-0": lambda folder: slits.write(folder, np.stack([COUNTS] * 2, axis=1), 12, name="odd.fits"),
    "number of rows": lambda folder: slits.write(folder, COUNTS[:, :9], 12, name="odd.fits"),
    "differ in wavelengths": lambda folder: slits.write(folder, COUNTS, 12, name="odd.fits", CRVAL1=6302.2),
    "SPBSHFT = 7": lambda folder: slits.write(folder, COUNTS, 12, name="odd.fits", SPBSHFT=7),
    "keyword SLITINDX": lambda folder: slits.write(folder, COUNTS, 12, name="odd.fits", SLITINDX=None),
    "the limit": lambda folder: slits.write(folder, COUNTS, 12, name="odd.fits", SLITINDX=10**9),
    "same exposure": lambda folder: shutil.copy(next(folder.iterdir()), folder / "odd.fits"),
}


@pytest.mark.parametrize("cause", SPOILERS)
def test_a_bad_file_is_named_with_its_cause(scan, cause):
    SPOILERS[cause](scan)
    with pytest.raises(sf.SolarflowError, match=cause) as raised:
        sf.open_stokes(scan)
    assert "odd.fits" in str(raised.value)


def test_missing_input(tmp_path):
    for source, message in ((tmp_path / "no", "does not exist"), (tmp_path, "no FITS"), (f"{tmp_path}/*", "matches")):
        with pytest.raises(FileNotFoundError, match=message):
            sf.open_stokes(source)


def test_a_file_that_vanishes_is_an_error_not_a_gap(scan):
    obs = sf.open_stokes(scan)
    next(scan.iterdir()).unlink()
    with pytest.raises(sf.SolarflowError, match="cannot be read"):
        obs.compute()
