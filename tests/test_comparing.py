"""Comparing maps, and priors made from them."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import solarflow as sf
from solarflow import Status
from solarflow.atmospheres.milne_eddington.parameters import DAMPING, FIELD, FILLING, GRADIENT, OPACITY, SOURCE, WIDTH

from synthetic import as_dataset, atmospheres, partly_filled


@given(st.integers(0, 1000), st.integers(30, 300))
def test_statistics_are_numpy_s_whatever_the_chunks(seed, chunk):
    reference, miss = atmospheres(300, seed), np.random.default_rng(seed).normal(5, 20, 300)
    miss[7] = np.nan
    result = reference.assign(field_strength=reference.field_strength + miss, field_strength_error=15.0)
    result["field_strength_error"] = result.field_strength_error.broadcast_like(result.field_strength)
    found = sf.compare(
        result.chunk(pixel=chunk), reference, "field_strength", bins=3, ranges={"field_strength": (0, 3e3)}
    )
    found, field, miss = found.isel(parameter=0), np.delete(reference.field_strength.values, 7), np.delete(miss, 7)
    assert found.pixels == 299
    expected = [miss.mean(), np.sqrt(np.mean(miss**2)), np.mean(abs(miss) <= 15)]
    np.testing.assert_allclose([found.bias, found.rms, found.coverage], expected)
    assert found.median_error.item() == pytest.approx(np.median(abs(miss)), rel=2e-3)
    middle = (field >= 1000) & (field < 2000)
    np.testing.assert_allclose(
        [found.bin_mean[1], found.bin_scatter[1]], [(field + miss)[middle].mean(), miss[middle].std()]
    )


@given(st.floats(-80, 80))
def test_azimuths_are_compared_within_their_period(turn):
    reference = atmospheres(200)
    found = sf.compare(reference.assign(azimuth=(reference.azimuth + turn) % 180), reference, "azimuth").squeeze()
    assert found.bias.item() == pytest.approx(turn, abs=1e-9) and found.bin_scatter.max() < 1e-4
    assert found.pixels == (reference.field_strength * np.sin(np.radians(reference.inclination)) > 300).sum()


def test_weak_pixels_count_only_if_asked_and_axis_order_does_not_matter():
    field = xr.DataArray(np.arange(6.0).reshape(2, 3), dims=("y", "x"))
    result = xr.Dataset({"field_strength": field, "status": (field < 2) * Status.WEAK_SIGNAL.value})
    reference = xr.Dataset({"field_strength": field.T + 1})
    assert [sf.compare(result, reference, where=where).pixels.item() for where in (None, True, field > 4)] == [4, 6, 1]
    assert sf.compare(result, reference).rms == 1


def test_maps_that_cannot_be_compared_are_refused():
    maps = atmospheres(10).assign_coords(pixel=range(10)).assign_attrs(positive_q="+x")
    for other, message in (
        (maps.isel(pixel=slice(5)), "same pixels"),
        (maps.assign_coords(pixel=range(1, 11)), "coordinates differ"),
        (maps.assign_attrs(positive_q="+y"), "different directions"),
        (xr.Dataset(), "in both maps"),
    ):
        with pytest.raises(sf.SolarflowError, match=message):
            sf.compare(maps, other)


def test_the_comparison_figure_draws_the_binned_means():
    reference = atmospheres(400)
    figure = sf.plot_comparison(reference.assign(field_strength=2 * reference.field_strength), reference)
    x, y = next(axes for axes in figure.axes if axes.lines).lines[0].get_data()
    np.testing.assert_allclose(y, 2 * x)


def test_the_solar_prior_spans_what_real_fits_reach_and_keeps_its_correlations():
    drawn = sf.Prior.solar().draw(np.random.default_rng(0), 100_000)
    low, high = np.quantile(drawn, [0.001, 0.999], axis=0)
    assert high[FIELD] > 5000 and low[WIDTH] < 6 and high[WIDTH] > 75 and high[DAMPING] > 3 and high[OPACITY] > 120
    continuum = drawn[:, SOURCE] + drawn[:, GRADIENT]
    assert np.median(continuum[drawn[:, FIELD] > 2500]) < 0.3 < 0.9 < np.median(continuum[drawn[:, FIELD] < 500])


def test_a_prior_from_results_follows_them_whatever_their_units():
    maps = partly_filled(5000)
    rows = sf.build_prior(maps, widening=0).draw(np.random.default_rng(0), 20_000)
    assert np.median(rows[:, FIELD]) == pytest.approx(np.median(maps.field_strength), rel=0.1)
    assert rows[:, FILLING].mean() == pytest.approx(maps.filling_factor.values.mean(), abs=0.02)
    correlation = float(xr.corr(maps.field_strength, maps.source_gradient))
    assert np.corrcoef(rows[:, FIELD], rows[:, GRADIENT])[0, 1] == pytest.approx(correlation, abs=0.08)
    counts = maps.assign({name: 2e4 * maps[name] for name in ("source_function", "source_gradient")}).chunk(pixel=999)
    np.testing.assert_allclose(sf.build_prior(counts, 0).draw(np.random.default_rng(0), 20_000), rows, atol=1e-3)


def test_a_prior_needs_enough_sound_pixels():
    with pytest.raises(sf.SolarflowError, match="100 usable pixels"):
        sf.build_prior(atmospheres(500).assign(status=("pixel", np.full(500, Status.NOT_CONVERGED.value))))
    with pytest.raises(sf.SolarflowError, match="100 usable pixels"):
        sf.build_prior(as_dataset(np.full((500, 9), np.nan)))
