"""Two results side by side, with the binned plots of Socas-Navarro (2005)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from solarflow.dataset.maps import Maps
from solarflow.dataset.sampling import thinning
from solarflow.operations.compare import compare
from solarflow.plotting.picture import Picture
from solarflow.plotting.styles import MASKED, label_of, limits_of, literal, style_of, unit_of
from solarflow.variables import STOKES

_MOST_PIXELS = 2**20
#: A bin with fewer pixels has no scatter worth drawing.
_LEAST_IN_BIN = 3


def plot_comparison(
    result: xr.Dataset,
    reference: xr.Dataset,
    names: Sequence[str] | str | None = None,
    where: xr.DataArray | bool | None = None,
    labels: tuple[str, str] = ("Result", "Reference"),
) -> Figure:
    """For each parameter both maps, and the result's mean and scatter in bins of the reference.

    `names` and `where` are as for `compare`. Maps with more than two dimensions show their first frame.
    """
    statistics = compare(result, reference, names, where, bins=16)
    figure = Picture(figsize=(13, 3.6 * statistics.sizes["parameter"]), layout="constrained")
    rows = figure.subplots(statistics.sizes["parameter"], 3, squeeze=False)
    for row, name in zip(rows, statistics["parameter"].values.tolist(), strict=True):
        _draw_row(row, name, result, reference, statistics.sel(parameter=name), labels)
    return figure


def plot_tests(results: Mapping[str, xr.Dataset], fit: xr.Dataset, title: str) -> Figure:
    """Figures 5, 7 and 8 of the paper: one network's field strength in each test, against the fit's."""
    figure = Picture(figsize=(13, 3.8 * len(results)), layout="constrained")
    figure.suptitle(literal(title))
    for row, (test, result) in zip(figure.subplots(len(results), 3, squeeze=False), results.items(), strict=True):
        statistics = compare(result.drop_vars("status"), fit, "field_strength", bins=16).isel(parameter=0)
        labels = (f"Network, {test} profiles", "Least-squares fit")
        _draw_row(row, "field_strength", result, fit, statistics, labels)
    return figure


def plot_region(obs: xr.Dataset, fit: xr.Dataset) -> Figure:
    """Figure 4 of the paper: continuum, field strength, circular polarization and filling factor."""
    intensity, circular = (obs["profiles"].sel(stokes=name, drop=True) for name in STOKES[::3])
    continuum = intensity.max("wavelength")
    # The peak of V, with the sign of the field along the line of sight.
    polarization = 100 * abs(circular).max("wavelength") / continuum * np.sign(90 - fit["inclination"])
    panels = [
        (continuum, "Continuum / quiet Sun", "gray", 0, None),
        (fit["field_strength"], "Field strength (G)", "inferno", 0, None),
        (polarization, "Circular polarization (%)", "gray", -10, 10),
        (fit["filling_factor"], "Filling factor", "viridis", 0, 1),
    ]
    figure = Picture(figsize=(10, 8), layout="constrained")
    for axes, (values, title, colors, low, high) in zip(figure.subplots(2, 2).flat, panels, strict=True):
        figure.colorbar(_draw_map(axes, values, title, cmap=colors, vmin=low, vmax=high), ax=axes)
    return figure


def _draw_row(
    row: Sequence[Axes],
    name: str,
    result: xr.Dataset,
    reference: xr.Dataset,
    statistics: xr.Dataset,
    labels: tuple[str, str],
) -> None:
    attrs = {"units": statistics["units"].item()}
    quantity, unit = label_of(name, attrs), unit_of(attrs)
    shown = [_frame(Maps(maps).labelled(name).transpose(*result[name].dims)) for maps in (reference, result)]
    low, high = limits_of(name, shown[0].values)
    for axes, values, label in zip(row, shown, labels[::-1], strict=False):
        image = _draw_map(axes, values, label, cmap=style_of(name).colors, vmin=low, vmax=high)
    row[1].figure.colorbar(image, ax=row[1], label=quantity)

    axes, bins = row[2], statistics.where(statistics["bin_pixels"] >= _LEAST_IN_BIN)
    place, mean, scatter = (bins[key].values for key in ("bin_reference", "bin_mean", "bin_scatter"))
    axes.plot(place, mean, "*", color="C0", label="mean")
    axes.plot(place, np.transpose([mean - scatter, mean + scatter]), "--", color="C0", lw=1, label=["± scatter", None])
    axes.axline((low, low), slope=1, ls=":", color="k", lw=1)
    summary = f"rms {float(statistics['rms']):.3g} {unit} in {int(statistics['pixels']):,} pixels"
    axes.set(title=literal(summary), xlabel=f"{quantity}: {literal(labels[1].lower())}", ylabel=literal(labels[0]))
    axes.legend(frameon=False, loc="upper left")


def _frame(values: xr.DataArray) -> xr.DataArray:
    """At most two dimensions, the longest, and few enough pixels to draw."""
    values = values.isel(dict.fromkeys(sorted(values.dims, key=values.sizes.__getitem__)[:-2], 0))
    return values.isel(thinning(values.sizes, _MOST_PIXELS)).compute()


def _draw_map(axes: Axes, values: xr.DataArray, title: str, **style: Any) -> Any:
    values = _frame(values).transpose(..., "y", "x", missing_dims="ignore")
    image = np.atleast_2d(values.values)
    aspect: Any = "equal" if max(image.shape) < 4 * min(image.shape) else "auto"
    names = [literal(f"{dim} (pixels)") for dim in values.dims]
    axes.set(title=literal(title), facecolor=MASKED, **dict(zip(("xlabel", "ylabel"), names[::-1], strict=False)))
    axes.locator_params(integer=True)
    return axes.imshow(image, origin="lower", aspect=aspect, interpolation="nearest", **style)
