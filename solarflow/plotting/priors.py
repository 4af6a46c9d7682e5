"""What a prior draws: figures 2 and 3 of Socas-Navarro (2005)."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from solarflow.atmospheres.milne_eddington.parameters import AZIMUTH, FIELD, NAMES, OPACITY
from solarflow.atmospheres.milne_eddington.prior import Prior
from solarflow.plotting.picture import Picture
from solarflow.plotting.styles import label_of
from solarflow.variables import PARAMETERS

_DRAWS, _BINS = 200_000, 50


def plot_prior(prior: Prior | None = None) -> Figure:
    """A histogram of each parameter, and below them each one against the field strength.

    The azimuth is uniform, and left out. By default the prior is `Prior.solar`.

    Examples
    --------
    >>> len(plot_prior().subfigs)
    2
    """
    drawn = (prior or Prior.solar()).draw(np.random.default_rng(0), _DRAWS)
    shown = [index for index in range(len(NAMES)) if index != AZIMUTH]
    edges = {index: _edges(drawn[:, index], logarithmic=index == OPACITY) for index in shown}
    figure = Picture(figsize=(14, 10), layout="constrained")
    upper, lower = figure.subfigures(2, 1, squeeze=False).flat

    upper.suptitle("Distributions")
    for axes, index in zip(upper.subplots(2, 5).flat, shown, strict=True):
        axes.stairs(100 * np.histogram(drawn[:, index], edges[index])[0] / _DRAWS, edges[index], fill=True, color="0.4")
        axes.set(xlabel=_label(index), xscale="log" if index == OPACITY else "linear")
        axes.set_ylabel("Draws (%)" if axes.get_subplotspec().is_first_col() else "")

    lower.suptitle("Correlations with the field strength")
    *panels, key = lower.subplots(2, 5).flat
    for axes, index in zip(panels, shown[1:], strict=True):
        counts = np.histogram2d(drawn[:, FIELD], drawn[:, index], (edges[FIELD], edges[index]))[0]
        mesh = axes.pcolormesh(
            edges[FIELD], edges[index], 100 * counts.T / _DRAWS, norm=LogNorm(1e-3, 3), cmap="magma_r"
        )
        axes.set(xlabel=_label(FIELD), ylabel=_label(index), yscale="log" if index == OPACITY else "linear")
    key.set_axis_off()
    lower.colorbar(mesh, cax=key.inset_axes((0.1, 0, 0.08, 1)), label="Draws (%)")
    return figure


def _edges(values: np.ndarray, logarithmic: bool) -> np.ndarray:
    low, high = np.quantile(values, [0.001, 0.999])
    return np.geomspace(low, 1.01 * high, _BINS) if logarithmic else np.linspace(low, high + 1e-6, _BINS)


def _label(index: int) -> str:
    return label_of(NAMES[index], {"units": PARAMETERS[NAMES[index]].units or "1"})
