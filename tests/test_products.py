"""Other codes' maps in, and ours out."""

import numpy as np
import pytest
import sunpy.map
import xarray as xr
from astropy import units as u
from astropy.io import fits
from sunpy.coordinates import Helioprojective, get_earth
from typer.testing import CliRunner

import solarflow as sf
from solarflow.cli.app import app
from solarflow.geometry.observer import Observer
from solarflow.io import pointing

import archives
from archives import CENTER, SCALE, SHAPE


@pytest.fixture(scope="module")
def hmi_maps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    for minute in (0, 12):
        archives.hmi(folder, minute=minute)
    return sf.invert(sf.open_stokes(folder), method="least-squares").compute()


def test_fits_opens_in_sunpy_at_the_right_place(hmi_maps, tmp_path):
    part = hmi_maps.isel(x=slice(6, 0, -2), y=slice(2, None)).assign_attrs(source="Ångström's 'scan'\n" * 9)
    sf.export(part, tmp_path / "maps.fits", ["field_strength", "doppler_width", "los_velocity", "status"])
    maps = sunpy.map.Map(tmp_path / "maps.fits")
    assert [one.unit for one in maps[:3]] == [u.G, u.km / u.s, u.Unit("mAA")] and len(maps) == 8
    later = maps[4]
    np.testing.assert_array_equal(later.data, part.field_strength[1])
    # Pixel (1, 3) is column 4 and row 5 of an image that is upside down.
    place = later.pixel_to_world(1 * u.pix, 3 * u.pix)
    expected = CENTER[0] - SCALE * 0.5, CENTER[1] + SCALE * 0.5
    assert (place.Tx.arcsec, place.Ty.arcsec) == pytest.approx(expected, abs=1e-3)
    assert later.date.isot == "2022-03-07T09:12:00.000" and later.observer_coordinate.lat.deg == pytest.approx(-7.25)
    assert later.meta["method"] == "least-squares" and "filling_factor" in later.meta["settings"]


def test_the_earth_is_where_sunpy_has_it():
    for date in ("2007-02-27T00:20", "2012-09-04T12:00"):
        ours, earth = Observer.earth(np.datetime64(date)), get_earth(date)
        assert ours[1:] == (pytest.approx(earth.lat.deg, abs=1e-3), pytest.approx(earth.radius.to_value("m"), rel=1e-6))


def test_netcdf_keeps_everything(hmi_maps, tmp_path):
    sf.export(hmi_maps, tmp_path / "maps.nc")
    xr.testing.assert_equal(sf.open_maps(tmp_path / "maps.nc").compute(), hmi_maps)
    assert sf.open_maps(tmp_path / "maps.nc").attrs == hmi_maps.attrs


@pytest.mark.parametrize("name", ["maps.fits", "maps.nc"])
def test_export_replaces_only_its_own_files_and_only_if_asked(name, hmi_maps, tmp_path):
    (path := tmp_path / name).write_text("notes")
    with pytest.raises(FileExistsError, match="not written by solarflow"):
        sf.export(hmi_maps, path, overwrite=True)
    path.unlink()
    sf.export(hmi_maps, path, "chi2")
    with pytest.raises(FileExistsError, match="--overwrite"):
        sf.export(hmi_maps, path)
    sf.export(hmi_maps, path, "azimuth", overwrite=True)
    assert list(tmp_path.iterdir()) == [path]


def test_azimuths_need_a_known_direction_of_q(hmi_maps):
    frame = hmi_maps.isel(time=0)
    assert float(pointing.azimuth_on_sky(frame, 30)) % 360 == pytest.approx(210)
    mirrored = frame.assign_coords(cd1_1=-frame.cd1_1)
    assert float(pointing.azimuth_on_sky(mirrored, 30)) % 360 == pytest.approx(330)
    with pytest.raises(sf.SolarflowError, match="direction of \\+Q is unknown"):
        pointing.azimuth_on_array(frame.assign_attrs(positive_q="unknown"), 30)


def test_hmis_own_products_agree_with_an_inversion_of_its_profiles(hmi_maps, tmp_path):
    # On the pipeline's terms: azimuth from +y, and cm/s from 6173.3433 Å with the observer's motion left in.
    velocity = 1e5 * (1.2 + 2.8 - 0.0305 - 0.374)
    segments = {"field": 1700, "inclination": 125, "azimuth": 125, "vlos_mag": velocity, "disambig": 7}
    for segment, value in segments.items():
        path = tmp_path / f"hmi.B_720s.20220307_090000_TAI.{segment}.fits"
        archives.jsoc_file(path, np.full(SHAPE, float(value)), 0.125, archives.hmi_header(SHAPE))
    theirs, ours = sf.open_maps(tmp_path).isel(y=0, x=0).compute(), hmi_maps.isel(time=0, y=0, x=0)
    for name, tolerance in {"field_strength": 30, "inclination": 1, "azimuth": 1, "los_velocity": 0.03}.items():
        assert float(theirs[name]) == pytest.approx(float(ours[name]), abs=tolerance)
    # Bx = −B sin γ sin ψ and By = B sin γ cos ψ on the CCD, for ψ = 125° + 180°.
    on_ccd = np.radians(float(pointing.azimuth_on_array(theirs, theirs.azimuth_disambiguated)))
    assert (np.cos(on_ccd), np.sin(on_ccd)) == pytest.approx((-np.sin(np.radians(305)), np.cos(np.radians(305))))
    path.with_name(path.name.replace("disambig", "azimuth")).unlink()
    with pytest.raises(sf.SolarflowError, match="lacks the segments azimuth"):
        sf.open_maps(tmp_path)


def test_a_sharp_on_the_ccd_is_disambiguated_once(real_data):
    atm, truth = sf.open_maps(real_data / "hmi-ccd-sharp").compute(), np.load(real_data / "hmi-ccd-sharp/truth.npz")
    for name in ("field_strength", "inclination"):
        np.testing.assert_allclose(atm[name], truth[name], atol=0.01)
    turn = pointing.azimuth_on_array(atm, atm.azimuth_disambiguated) - truth["azimuth_disambiguated"]
    np.testing.assert_allclose((turn + 180) % 360, 180, atol=0.01)


@pytest.mark.parametrize(
    ("keywords", "azimuth", "disambig", "from_y"),
    [
        ({}, [30, 30, 30, 180, 180], [3, 4, 7, 0, 4], [30, 210, 210, 180, 360]),
        ({"HARPNUM": 1, "AMBPATCH": 0}, [30, 210, 180, 180, 360], [3, 4, 0, 7, 7], [30, 210, 180, 180, 360]),
        ({"HARPNUM": 1, "AMBPATCH": 1}, [30, 210, 30, 210, 0], [0, 7, 4, 1, 0], [30, 210, 30, 210, 0]),
    ],
)
def test_hmi_takes_the_pipelines_own_solution(keywords, azimuth, disambig, from_y, tmp_path):
    for segment, values in {"field": 900, "inclination": 80, "azimuth": azimuth, "disambig": disambig}.items():
        header = archives.hmi_header((1, 5)) | keywords
        archives.jsoc_file(tmp_path / f"{segment}.fits", np.full((1, 5), values, float), 1, header)
    np.testing.assert_array_equal(sf.open_maps(tmp_path).azimuth_disambiguated[0], (np.array(from_y) + 90) % 360)


@pytest.mark.parametrize("name", ["hmi.B_720s.20220307_090000_TAI.{}.fits", "hmi_b_720s_20220307_090000_tai_{}.fits"])
def test_no_segment_is_taken_for_another(name, tmp_path):
    read = {"field": 900, "inclination": 80, "azimuth": 30, "disambig": 0, "field_err": 9, "inclination_err": 2}
    others = ["conf_disambig", "field_inclination_err", "inclin_azimuth_err", "field_az_err", "alpha_mag"]
    for segment, value in (read | dict.fromkeys(others, 60)).items():
        archives.jsoc_file(tmp_path / name.format(segment), np.full(SHAPE, value), 1, archives.hmi_header(SHAPE))
    atm = sf.open_maps(tmp_path).isel(y=0, x=0).compute()
    errors = {name: float(atm[name]) for name in atm if name.endswith("_error")}
    assert errors == {"field_strength_error": 9, "inclination_error": 2} and atm.azimuth_disambiguated == 120
    (tmp_path / name.format("disambig")).unlink()
    assert "azimuth_disambiguated" not in sf.open_maps(tmp_path)


def test_a_whole_sharp_opens_with_its_unparsable_card(real_data):
    with pytest.raises(fits.VerifyError):
        fits.getheader(next((real_data / "hmi-sharp-whole").glob("*Br.fits")), 1)["R_VALUE"]
    xr.testing.assert_identical(*(sf.open_maps(real_data / name) for name in ("hmi-sharp-whole", "hmi-sharp")))


def test_a_real_sharp_is_turned_to_the_line_of_sight(real_data, tmp_path):
    atm = sf.open_maps(real_data / "hmi-sharp").compute()
    radial = sunpy.map.Map(next((real_data / "hmi-sharp").glob("*Br.fits")))
    y, x = np.indices(radial.data.shape)
    seen = Helioprojective(observer=radial.observer_coordinate, obstime=radial.reference_date)
    place = radial.pixel_to_world(x[::9, ::9] * u.pix, y[::9, ::9] * u.pix).transform_to(seen)
    west, north = pointing.helioprojective(atm)
    np.testing.assert_allclose([west[::9, ::9], north[::9, ::9]], [place.Tx.arcsec, place.Ty.arcsec], atol=0.3)

    # The component along the radius through each pixel must be the file's Br.
    inclination, azimuth = np.radians(atm.inclination), np.radians(atm.azimuth_disambiguated)
    sideways = (np.cos(azimuth) * west + np.sin(azimuth) * north) / radial.meta["rsun_obs"]
    mu = np.sqrt(1 - (west**2 + north**2) / radial.meta["rsun_obs"] ** 2)
    along = atm.field_strength * (np.sin(inclination) * sideways + np.cos(inclination) * mu)
    np.testing.assert_allclose(along, radial.data, atol=10)

    sf.export(atm, tmp_path / "field.fits", "field_strength")
    corner = [m.pixel_to_world(0 * u.pix, 0 * u.pix) for m in (radial, sunpy.map.Map(tmp_path / "field.fits"))]
    assert (corner[1].lon.deg, corner[1].lat.deg) == pytest.approx((corner[0].lon.deg, corner[0].lat.deg))


def test_merlin(tmp_path):
    y, x = np.indices(SHAPE)
    extensions = {
        **{"Field_Strength": 1700, "Field_Inclination": 125, "Field_Azimuth": 35, "Field_Strength_Error": 9},
        **{"Doppler_Shift1": 1.1, "Doppler_Shift2": 1.3, "Stray_Light_Fill_Factor": 0.9},
        **{"Source_Function": 5000, "Source_Function_Gradient": 15000},
        **{"X_Coordinate": 200 + 0.3 * x, "Y_Coordinate": -100 + 0.32 * y},
    }
    primary = fits.PrimaryHDU(
        header=fits.Header({"INVCODE": "MERLIN", "INSTRUME": "SOT/SP", "DATE_OBS": archives.DATE})
    )
    images = [fits.ImageHDU((value * (x != 3)).astype("f4"), name=name) for name, value in extensions.items()]
    fits.HDUList([primary, *images]).writeto(path := tmp_path / "20220307_090000.fits")
    atm = sf.open_maps(path).compute()
    expected = {"azimuth": 35, "los_velocity": 1.2, "filling_factor": 0.9, "source_gradient": 0.75, "status": 0}
    assert {name: float(atm[name][5, 5]) for name in expected} == pytest.approx(expected)
    assert atm.field_strength[:, 3].isnull().all() and (atm.status[:, 3] == sf.Status.BAD_INPUT).all()
    assert [float(angle[5, 3]) for angle in pointing.helioprojective(atm)] == pytest.approx([200.9, -98.4], abs=1e-3)
    assert "MERLIN" in run("info", path)
    fits.setval(path, "POLCANGL", value=30)
    with pytest.raises(sf.SolarflowError, match="POLCANGL = 30"):
        sf.open_maps(path)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_the_commands_share_one_description(cluster, tmp_path):
    (toml := tmp_path / "mine.toml").write_text(
        'stokes = "IV"\nwavelength = {start = 6302.01, step = 0.03, count = 34}'
    )
    scan, cube, maps = tmp_path / "scan.zarr", tmp_path / "cube.npy", tmp_path / "maps.zarr"
    on_cluster = "--scheduler", cluster.scheduler_address
    run("simulate", "-o", scan, "--size", 32, "--instrument", toml, "--truth", tmp_path / "truth.zarr", *on_cluster)
    np.save(cube, xr.open_zarr(scan).profiles.values)
    report = run("info", cube, "--instrument", toml)
    assert "1,024 pixels" in report and "5 of 34 wavelengths" in report and "none fits" in report
    run("invert", cube, "-o", maps, "--instrument", toml, "--fixed", "filling_factor=1", *on_cluster)
    run("export", maps, "-o", tmp_path / "maps.fits")
    truth = sf.open_maps(tmp_path / "truth.zarr").field_strength.values
    found = fits.getdata(tmp_path / "maps.fits", "FIELD_STRENGTH")
    assert np.median((found / truth)[truth > 2000]) == pytest.approx(1, abs=0.1)


def test_info_names_the_shipped_network(real_data):
    assert "trained for hinode-sp" in run("info", real_data / "hinode-sunspot")
