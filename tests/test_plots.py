"""What the figures show and where, and the commands that draw and disambiguate."""

import dask
import dask.array as da
import fields
import numpy as np
import pytest
import xarray as xr
from matplotlib.quiver import Quiver
from typer.testing import CliRunner

import solarflow as sf
from solarflow.cli.app import app
from solarflow.io.pointing import helioprojective


def images(figure):
    return {axes.get_title(): axes.images[0] for axes in figure.axes}


def test_overview_has_the_customary_colours_units_and_masks(inverted_spot):
    _, atm = inverted_spot
    atm = atm.assign(status=atm.status.where(atm.x != 3, 8))
    panels = images(atm.solarflow.plot_overview())
    velocity, azimuth = panels["Line-of-sight velocity (km/s)"], panels["Azimuth (°)"]
    assert sum(velocity.get_clim()) == 0
    red, _, blue, _ = velocity.to_rgba(1.0)
    assert red > blue
    np.testing.assert_allclose(azimuth.to_rgba(0.0), azimuth.to_rgba(180.0), atol=0.01)
    np.testing.assert_array_equal(velocity.get_array().mask, sf.flagged(atm))
    np.testing.assert_array_equal(azimuth.get_array().mask, sf.flagged(atm) | sf.flagged(atm, "weak_signal"))
    assert not np.ma.is_masked(images(sf.plot_overview(atm, "azimuth", without=()))["Azimuth (°)"].get_array())
    assert np.ptp(velocity.axes.get_xlim()) == pytest.approx(64)


def test_pixels_and_arrows_are_drawn_where_they_are_on_the_sky():
    view = {"roll": 160, "mirrored": True, "positive_q": "+y"}
    atm = fields.observed_sun(lambda place: 0 * place + (600, -800, 50), (300, -200), 20, 1.5, **view)
    atm = atm.isel(x=slice(17, 2, -2)).transpose("x", "y")
    axes = sf.plot_magnetogram(atm).axes[0]
    drawn = (axes.images[0].get_transform() - axes.transData).transform((5, 3))
    assert drawn == pytest.approx([angle.isel(x=5, y=3).item() for angle in helioprojective(atm)], abs=1e-3)
    (arrows,) = axes.findobj(Quiver)
    assert (arrows.U.mean(), arrows.V.mean()) == pytest.approx((600, -800), abs=1)
    assert arrows.headlength > 0
    assert sf.plot_magnetogram(atm.drop_vars("azimuth_disambiguated")).axes[0].findobj(Quiver)[0].headlength == 0
    with pytest.raises(sf.SolarflowError, match=r"direction of \+Q"):
        sf.plot_magnetogram(atm.assign_attrs(positive_q="unknown"))


def test_a_huge_series_is_thinned_and_only_one_frame_is_read():
    def tile(block_id=None):
        assert block_id[0] == 7
        return np.full((1, 1024, 1024), block_id[2], np.float32)

    data = da.map_blocks(tile, chunks=((1,) * 500, (1024,) * 4, (1024,) * 4), meta=np.empty((0, 0, 0), np.float32))
    atm = xr.Dataset({"los_velocity": (("time", "y", "x"), data)})
    axes = sf.plot_map(atm, "los_velocity", time=7).axes[0]
    assert axes.images[0].get_array().shape == (1024, 1024)
    assert np.ptp(axes.get_xlim()) == 4096


def test_a_lazy_result_is_computed_once_for_a_figure(inverted_spot):
    calls = []
    with dask.config.set(scheduler=lambda graph, keys, **options: calls.append(keys) or dask.get(graph, keys)):
        sf.plot_overview(inverted_spot[1].chunk(x=16))
    assert len(calls) == 1


def test_dropped_columns_stay_in_their_places(inverted_spot):
    atm = inverted_spot[1]
    shown = sf.plot_map(atm.drop_sel(x=[4, 5]), "field_strength").axes[0].images[0].get_array()
    np.testing.assert_array_equal(shown.filled(np.nan), atm.field_strength.where(~atm.x.isin([4, 5])))


def test_pixel_figure_shows_the_fit_and_its_errors(inverted_spot):
    obs, atm = inverted_spot
    figure, pixel = sf.plot_pixel(atm, obs, x=13, y=20), atm.sel(x=13, y=20)
    observed, fitted = figure.axes[6].lines
    np.testing.assert_array_equal(observed.get_ydata(), obs.profiles.sel(x=13, y=20, stokes="V"))
    np.testing.assert_array_equal(fitted.get_ydata(), sf.synthesize(pixel).sel(stokes="V"))
    value, _, error, unit = figure.axes[-1].texts[1].get_text().split()
    assert (float(value), unit) == (pytest.approx(pixel.field_strength.item(), abs=0.5), "G")
    assert float(error) == pytest.approx(pixel.field_strength_error.item(), rel=0.05)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_real_slits_with_a_missing_column(real_data, tmp_path):
    obs = sf.open_stokes(real_data / "hinode-sunspot")
    atm = sf.invert(obs).compute()
    magnetogram = sf.plot_magnetogram(atm)
    assert magnetogram.axes[0].findobj(Quiver)[0].N > 10
    for figure in (magnetogram, sf.plot_pixel(atm, obs, x=353, y=150)):
        figure.savefig(tmp_path / "figure.png", dpi=30)


def test_commands(inverted_spot, cluster, tmp_path, monkeypatch):
    def run(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    atm = inverted_spot[1].drop_vars("crval1")
    atm.chunk(x=16).to_zarr("maps.zarr", consolidated=False)
    job = f"disambiguate maps.zarr -o vector.zarr --scheduler {cluster.scheduler_address}"
    with pytest.raises(sf.SolarflowError, match="no pointing"):
        run(job)
    run(f"{job} --disc-centre")
    stored = xr.open_zarr("vector.zarr").azimuth_disambiguated
    np.testing.assert_array_equal(stored, sf.disambiguate(atm, disc_centre=True).azimuth_disambiguated)
    run("plot vector.zarr -o new/current.png --map vertical_current --dpi 40")
    run("plot vector.zarr -o arrows.pdf --kind magnetogram")
    assert (tmp_path / "arrows.pdf").read_bytes().startswith(b"%PDF")
    for line, message in [
        ("-o new/current.png", "exists"),
        ("-o maps.fits", "must end in"),
        ("-o a.png --map speed", "no map"),
        ("-o a.png --time 2", "no .'time'"),
    ]:
        with pytest.raises(sf.SolarflowError, match=message):
            run(f"plot vector.zarr {line}")
