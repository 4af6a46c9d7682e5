"""Derived quantities against closed forms, sunpy's geometry, HMI's own components and Monte Carlo."""

import dask
import fields
import numpy as np
import pytest
import xarray as xr
from astropy import units as u
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st

import solarflow as sf

R_CM = 100 * fields.RADIUS
views = st.fixed_dictionaries(
    {
        "tilt": st.floats(-30, 30),
        "roll": st.floats(0, 360),
        "mirrored": st.booleans(),
        "positive_q": st.sampled_from([None, "solar north-south", "+x", "+y"]),
    }
)


def pole(tilt):
    return np.array([0, np.cos(np.radians(tilt)), np.sin(np.radians(tilt))])


@settings(max_examples=15)
@given(st.floats(-50, 50), st.floats(-30, 30), views)
def test_heliographic_components_at_a_known_place(longitude, latitude, view):
    axes = fields.local_axes(longitude, latitude, view["tilt"])
    west, north, towards = axes[2] - (0, 0, fields.DISTANCE / fields.RADIUS)
    centre = np.array([np.arctan2(west, -towards), np.arctan2(north, np.hypot(west, towards))]) / fields.ARCSEC
    atm = fields.observed_sun(lambda place: 0 * place + np.array([300, -700, 1100]) @ axes, centre, 1, 1, **view)
    found = sf.heliographic(atm.assign(filling_factor=0.5))
    assert [found[f"field_{name}"].item() for name in ("west", "north", "radial")] == pytest.approx(
        [150, -350, 550], abs=0.1
    )
    assert sf.heliographic(atm.assign(filling_factor=0.5), intrinsic=True).field_radial.item() == pytest.approx(
        1100, abs=0.1
    )


@settings(max_examples=6)
@given(views)
def test_current_of_a_rigidly_turning_field(view):
    """B = B₀ p × r has the curl 2B₀ p / R."""
    atm = fields.observed_sun(
        lambda place: 1000 * np.cross(pole(view["tilt"]), place) + 500 * place, (520, -430), 9, 8, **view
    )
    radial = fields.observed_sun(
        lambda place: (place @ pole(view["tilt"]))[..., None] * place, (520, -430), 9, 8, **view
    )
    expected = 1e3 * 2 * 0.1 / fields.RADIUS / (4e-7 * np.pi) * sf.heliographic(radial).field_radial
    inner = {"x": slice(1, -1), "y": slice(1, -1)}
    found = sf.vertical_current(atm).vertical_current
    np.testing.assert_allclose(found[inner], expected[inner], atol=1e-4)  # of up to 0.23; the differences are not exact
    assert found.isnull().sum() == 32


@pytest.mark.parametrize("field", ["vector", "line-of-sight"])
@pytest.mark.parametrize("mirrored", [False, True])
def test_flux_of_two_radial_caps(field, mirrored):
    caps = [(fields.local_axes(52, 20)[2], 2.0, 1500), (fields.local_axes(45, 24)[2], 2.5, -600)]

    def field_at(place):
        return place * sum(b * (place @ centre > np.cos(np.radians(size))) for centre, size, b in caps)[..., None]

    atm = fields.observed_sun(field_at, (665, 360), 400, 0.5, roll=25, mirrored=mirrored).assign(filling_factor=0.8)
    up, down = (0.8 * b * 2 * np.pi * R_CM**2 * (1 - np.cos(np.radians(size))) for _, size, b in caps)
    for maps in (atm, atm.isel(x=slice(None, None, -2))):
        flux = sf.magnetic_flux(maps, field=field)
        found = [flux[name].item() for name in ("positive", "negative", "unsigned")]
        assert found == pytest.approx([up, down, up - down], rel=2e-3)
        assert flux.signed.item() == pytest.approx(up + down, abs=2e-3 * up)


def test_a_horizontal_field_has_no_flux_but_seems_to():
    atm = fields.observed_sun(lambda place: 1000 * np.cross(pole(0), place), (600, 100), 8, 1)
    assert sf.magnetic_flux(atm).unsigned < 1e-4 * sf.magnetic_flux(atm, field="line-of-sight").unsigned
    assert sf.magnetic_flux(atm.drop_vars("azimuth_disambiguated")).flux_field == "line-of-sight"


def test_flux_counts_what_is_missing_and_takes_a_mask():
    atm = fields.as_maps(np.ones((3, 4, 5)) * [[[0]], [[0]], [[100]]]).assign_attrs(pixel_size_x=1, pixel_size_y=2)
    atm = atm.assign(field_strength_error=3.0, inclination_error=1.0, azimuth_error=1.0).assign_coords(x=range(5))
    flux = sf.magnetic_flux(atm.where(atm.x != 1), atm.x < 3, disc_centre=True)
    area = 2 * (100 * (fields.DISTANCE - fields.RADIUS) * fields.ARCSEC) ** 2
    assert (flux.signed.item(), flux.signed_error.item()) == pytest.approx((800 * area, 3 * 8**0.5 * area))
    assert flux.missing_pixels == 4


def test_mu_and_the_map_agree_with_sunpy():
    from sunpy.map import all_coordinates_from_map, solar_angular_radius

    atm = fields.observed(fields.sheared_region, -50, 25, 12, roll=200, tilt=6.0).isel(x=slice(2, None, 2))
    image = atm.solarflow.to_map("field_radial")
    sky = all_coordinates_from_map(image)
    sine = np.sin(np.hypot(sky.Tx, sky.Ty)) / np.sin(solar_angular_radius(sky))
    np.testing.assert_allclose(sf.mu(atm), np.sqrt(1 - sine**2), atol=1e-4)
    middle = sky.heliographic_stonyhurst[6, 2]
    assert (middle.lon.deg, middle.lat.deg) == pytest.approx((-50, 25), abs=0.8)
    assert image.unit == u.G
    np.testing.assert_array_equal(image.data, sf.heliographic(atm).field_radial)


def test_hmis_components_and_flux_come_back(real_data):
    atm = sf.open_maps(real_data / "hmi-sharp")
    found = sf.heliographic(atm).compute()
    for name, segment, sign in (("west", "Bp", 1), ("north", "Bt", -1), ("radial", "Br", 1)):
        stored = fits.getdata(next((real_data / "hmi-sharp").glob(f"*.{segment}.fits")), 1)
        np.testing.assert_allclose(found[f"field_{name}"], sign * stored, atol=5)
    area = (np.radians(0.03) * R_CM) ** 2  # of every pixel, in this projection
    assert sf.magnetic_flux(atm).unsigned.values == pytest.approx(abs(stored).sum() * area, rel=1e-3)


def test_errors_match_monte_carlo():
    names = ["field_strength", "inclination", "azimuth", "filling_factor"]
    errors = np.array([6, 0.3, 0.4, 0.003])  # small, as the propagation is of first order
    correlation = np.array([[1, 0.3, 0.2, -0.8], [0.3, 1, -0.5, -0.2], [0.2, -0.5, 1, 0], [-0.8, -0.2, 0, 1]])
    atm = fields.observed(fields.sheared_region, 45, 20, 3, 5.0, roll=40, mirrored=True, positive_q="+y")
    atm = atm.assign({f"{name}_error": error for name, error in zip(names, errors, strict=True)}).assign(
        filling_factor=0.6
    )
    atm = atm.assign(
        {f"{names[a]}_{names[b]}_correlation": correlation[a, b] for a in range(4) for b in range(a + 1, 4)}
    )
    draws = np.random.default_rng(0).multivariate_normal(
        [0] * 4, correlation * np.outer(errors, errors), (20_000, 3, 3)
    )
    names[2] = "azimuth_disambiguated"
    noisy = atm.assign(
        {name: atm[name] + xr.Variable(("draw", "y", "x"), draws[..., i]) for i, name in enumerate(names)}
    )
    for derive in (sf.flux_density, sf.heliographic, sf.vertical_current, sf.magnetic_flux):
        stated, scatter = derive(atm), derive(noisy)
        measured = [
            name for name in stated if f"{name}_error" in stated and name not in ("positive", "negative", "unsigned")
        ]
        assert measured
        for name in measured:
            spread = scatter[name].variable.astype(float).std("draw", skipna=False)
            np.testing.assert_allclose(stated[f"{name}_error"], spread, rtol=0.03, err_msg=name)


def test_flux_density_errors_cover_the_truth_of_fitted_plage():
    """Field and filling factor trade against each other, so this holds only with their correlation."""
    instrument = sf.Instrument.named("hinode-sp")
    thermal = dict(
        los_velocity=0, doppler_width=30, opacity_ratio=12, damping=0.2, source_function=0.25, source_gradient=0.75
    )
    quiet = sf.synthesize(dict(thermal, field_strength=0, inclination=0, azimuth=0), instrument).sel(stokes="I")
    clean = sf.synthesize(
        dict(thermal, field_strength=600, inclination=40, azimuth=30, filling_factor=0.5), instrument, quiet
    )
    obs = clean + xr.Variable(("x", *clean.dims), np.random.default_rng(0).normal(0, 1e-3, (600, *clean.shape)))
    density = sf.flux_density(sf.invert(obs, instrument, noise=1e-3, quiet_profile=quiet))
    misses = (density.los_flux_density - 300 * np.cos(np.radians(40))) / density.los_flux_density_error
    assert (abs(misses) < 1).mean().item() == pytest.approx(0.68, abs=0.08)


def test_a_filling_factor_held_at_one_adds_no_error():
    atm = xr.Dataset({"field_strength": 50.0, "inclination": 0.0, "filling_factor": 1.0})
    atm = atm.assign(field_strength_error=4.0, inclination_error=9.0, filling_factor_error=0.28)
    assert sf.flux_density(atm).los_flux_density_error == 4


def test_polarization_and_its_errors():
    profiles = np.array([[1.0, 0.6], [0.03, 0.0], [0.04, 0.05], [0.12, -0.06]])
    noise = np.array([4e-3, 1e-3, 2e-3, 1.5e-3])
    clean = xr.DataArray(profiles, {"stokes": list("IQUV"), "noise": ("stokes", noise)}, ("stokes", "wavelength"))
    found = sf.polarization(clean.isel(stokes=[3, 1, 0, 2]))
    expected = {
        "total": (0.13 + 0.0061**0.5) / 1.6,
        "linear": 0.1 / 1.6,
        "circular": 0.18 / 1.6,
        "net_circular": 0.06 / 1.6,
    }
    draws = xr.Variable(("x", *clean.dims), np.random.default_rng(0).normal(size=(20_000, 4, 2)) * noise[:, None])
    for name, value in expected.items():
        assert found[name].item() == pytest.approx(value)
        assert found[f"{name}_error"].item() == pytest.approx(
            sf.polarization(clean + draws)[name].std().item(), rel=0.03
        )
    assert "linear" not in sf.polarization(clean.sel(stokes=["I", "V"]))


def test_velocity_zero_points_frame_by_frame():
    umbra = xr.DataArray(np.arange(20) < 8, dims="x")
    drift = xr.DataArray([0.0, 2.0], dims="time")
    maps = {
        "field_strength": 2500.0 * umbra,
        "inclination": 10.0,
        "source_function": 0.1,
        "source_gradient": 0.9 - 0.8 * umbra,
    }
    atm = xr.Dataset({**maps, "los_velocity": drift + 0.4 * umbra, "status": 8 * (umbra.x == 19)})
    atm["los_velocity"][{"x": 19}] = 50  # a failed fit
    np.testing.assert_allclose(sf.relative_velocity(atm, "umbra").zero_point, [0.4, 2.4])
    np.testing.assert_allclose(sf.relative_velocity(atm, "quiet_sun", -300 * u.m / u.s).los_velocity.isel(x=0), 0.1)
    with pytest.raises(sf.SolarflowError, match="too few"):
        sf.relative_velocity(atm.isel(x=slice(8, None)), "umbra")


def test_vectors_are_refused_while_ambiguous_or_unplaced():
    atm = fields.observed(fields.sheared_region, 0, 0, 4)
    for derive in (sf.heliographic, sf.vertical_current):
        for maps, message in [
            (atm.drop_vars("azimuth_disambiguated"), "Call disambiguate"),
            (atm.assign_attrs(positive_q="unknown"), "zero"),
            (atm.reset_coords(drop=True), "no pointing"),
        ]:
            with pytest.raises(sf.SolarflowError, match=message):
                derive(maps)
    with pytest.raises(sf.SolarflowError, match="size is unknown"):
        sf.magnetic_flux(atm.reset_coords(drop=True), disc_centre=True)


def test_everything_stays_lazy():
    atm = fields.observed(fields.sheared_region, 30, 0, 12).assign(los_velocity=lambda maps: maps.azimuth)
    derivations = [
        sf.flux_density,
        sf.heliographic,
        sf.vertical_current,
        sf.magnetic_flux,
        sf.mu,
        sf.pixel_area,
        sf.quality,
    ]
    for derive in [*derivations, lambda maps: sf.relative_velocity(maps, maps.azimuth > 90)]:
        with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
            lazy = derive(atm.chunk(x=5, y=7))
        assert dask.is_dask_collection(lazy)
        xr.testing.assert_allclose(lazy, derive(atm))
