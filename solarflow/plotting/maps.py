"""Maps, an overview of them, and the vector magnetogram."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from solarflow.dataset.layout import instrument_of
from solarflow.dataset.maps import Flags, Maps
from solarflow.dataset.settings import recorded_settings
from solarflow.errors import SolarflowError, whole_number
from solarflow.io import pointing
from solarflow.plotting.canvas import Canvas, one_frame
from solarflow.plotting.picture import Picture
from solarflow.plotting.styles import limits_of
from solarflow.variables import FAILED

_PANEL = 3.0  # inches
_ARROW_COLOR = "#ff9d00"


def plot_overview(
    atm: xr.Dataset, names: Sequence[str] | str | None = None, *, without: Flags = FAILED, **frame: Any
) -> Figure:
    """Continuum, velocity and field on arcsecond axes, north up. Save it with ``.savefig``.

    Parameters
    ----------
    names
        The maps to draw instead: any variable, or a derived one as for `to_map`.
    without
        The flags of the pixels to mask, in grey-green. Angles and the filling factor are masked where the signal
        is weak, too. ``()`` masks nothing.
    **frame
        Which frame of a series, as in ``time=3``. By default the first.

    Examples
    --------
    >>> import solarflow as sf
    >>> from solarflow.operations.simulate import simulate_sunspot
    >>> len(plot_overview(sf.invert(simulate_sunspot(32)[0])).axes)
    6
    """
    maps = one_frame(atm, frame)
    names = [names] if isinstance(names, str) else list(names or overview_names(maps))
    canvas = Canvas.of(maps, names, without)
    aspect, title = canvas.aspect or 1, _date(maps)
    columns = min(len(names), 2 if aspect < 0.6 or len(names) == 4 else 3)
    rows, width = -(-len(names) // columns), _PANEL / aspect**0.5
    figure = Picture(
        figsize=(columns * (width + 0.85) + 0.6, rows * (width * aspect + 0.35) + 0.7 + 0.2 * bool(title)),
        layout="compressed",
    )
    for place, name in enumerate(names):
        axes = figure.add_subplot(rows, columns, place + 1)
        canvas.draw(axes, name, titled=True)
        if place % columns:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)
        if place + columns < len(names):
            axes.set_xlabel("")
            axes.tick_params(labelbottom=False)
    if title:
        figure.suptitle(title, fontsize="medium")
    return figure


def plot_map(atm: xr.Dataset, name: str, *, ax: Axes | None = None, without: Flags = FAILED, **style: Any) -> Figure:
    """One map in its customary colours, in a new figure or on the axes `ax`.

    Keywords that name a dimension choose the frame. The others, such as ``vmax`` and ``cmap``, go to ``imshow``.

    Examples
    --------
    >>> atm = xr.Dataset({"los_velocity": (("y", "x"), [[-1.0, 0.5], [0.0, 1.0]])})
    >>> plot_map(atm, "los_velocity", vmin=-2, vmax=2).axes[0].images[0].get_clim()
    (-2.0, 2.0)
    """
    maps = one_frame(atm, {dim: style.pop(dim) for dim in list(style) if dim in atm.dims})
    canvas = Canvas.of(maps, [name], without)
    axes = ax or _new_axes(canvas, _date(maps))
    canvas.draw(axes, name, **style)
    return _figure_of(axes)


def plot_magnetogram(
    atm: xr.Dataset,
    *,
    arrows: int = 40,
    least_transverse: float = 200.0,
    disc_centre: bool = False,
    ax: Axes | None = None,
    without: Flags = FAILED,
    **frame: Any,
) -> Figure:
    """The line-of-sight flux density in grey, white towards the observer, under the transverse one.

    That is drawn as arrows once the maps are disambiguated, and as lines without heads before. A map that was
    remapped to the Sun's surface shows its radial and horizontal field.

    Parameters
    ----------
    arrows, least_transverse
        How many fit along the side of a square map, and the flux density in G below which there is none.
    disc_centre
        If the azimuth's zero is unknown, take it to run from +x towards +y.
    ax, without, **frame
        As for `plot_map` and `plot_overview`.

    Examples
    --------
    >>> from solarflow.operations.simulate import simulate_sunspot
    >>> plot_magnetogram(simulate_sunspot(32)[1]).axes[0].get_xlabel()[-8:]
    '(arcsec)'
    """
    maps, count = one_frame(atm, frame), whole_number(arrows, "arrows", 1, 500)
    if disc_centre and maps.attrs.get("positive_q") not in pointing.Q_DIRECTIONS:
        maps = maps.assign_attrs(positive_q="+x")
    resolved = "azimuth_disambiguated" in maps
    if maps.attrs.get("projection") == "CEA":
        canvas = Canvas.of(maps, ["field_radial", "field_west", "field_north"], without)
        vectors = canvas.maps["field_west"].values + 1j * canvas.maps["field_north"].values
    else:
        to_axes = pointing.azimuth_on_sky if pointing.has_pointing(maps) else pointing.azimuth_on_array
        angle = to_axes(maps, Maps(maps)["azimuth_disambiguated" if resolved else "azimuth"])
        if not Maps(maps).has_azimuth:
            raise SolarflowError("These maps were made without Stokes Q and U. Use plot_map(atm, 'los_flux_density').")
        canvas = Canvas.of(maps.assign(angle=angle), ["los_flux_density", "transverse_flux_density", "angle"], without)
        vectors = canvas.maps["transverse_flux_density"].values * np.exp(1j * np.radians(canvas.maps["angle"].values))
    axes, background = ax or _new_axes(canvas, _date(maps)), str(next(iter(canvas.maps)))
    # Saturated, as is the custom, so that plage shows beside the spots.
    reach = 0.7 * limits_of(background, canvas.maps[background].values)[1]
    canvas.draw(axes, background, cmap="gray", vmin=-reach, vmax=reach)
    _draw_vectors(axes, canvas, vectors, count, least_transverse, resolved)
    return _figure_of(axes)


def overview_names(atm: xr.Dataset) -> list[str]:
    """The customary panels, as far as the maps have them. A filling factor that was fixed gives way."""
    settings, described = recorded_settings(atm), {"solarflow_kind", "instrument"} <= set(atm.attrs)
    fixed = settings["fixed"] if settings else instrument_of(atm.attrs).fixed if described else {}
    third = "filling_factor" if "filling_factor" in atm and "filling_factor" not in fixed else "los_flux_density"
    azimuth = "azimuth_disambiguated" if "azimuth_disambiguated" in atm else "azimuth"
    available = set(atm) | ({"continuum"} if {"source_function", "source_gradient"} <= set(atm) else set())
    available |= {"los_flux_density"} if {"field_strength", "inclination"} <= set(atm) else set()
    wanted = ("continuum", "field_strength", third, "los_velocity", "inclination", azimuth)
    names = [name for name in wanted if name in available]
    others = settings["bounds"] if settings else () if names else (str(name) for name in atm if atm[name].ndim >= 2)
    return list(dict.fromkeys([*names, *(name for name in others if name in atm)]))[:6]


def _draw_vectors(axes: Axes, canvas: Canvas, vectors: np.ndarray, count: int, least: float, heads: bool) -> None:
    pixel = np.hypot(*canvas.to_axes.get_matrix()[:2, :2])  # along columns and rows
    extent = pixel * vectors.shape[::-1]
    apart = (np.sqrt(extent.prod()) if canvas.aspect else extent) / count
    steps = (apart / pixel).round().clip(1, vectors.shape[::-1]).astype(int)
    rows, columns = np.mgrid[steps[1] // 2 : len(vectors) : steps[1], steps[0] // 2 : vectors.shape[1] : steps[0]]
    strong = abs(vectors[rows, columns]) >= least
    if not strong.any():
        return
    places, shown = (
        canvas.to_axes.transform(np.stack([columns[strong], rows[strong]], 1)),
        vectors[rows, columns][strong],
    )
    key = float(f"{np.quantile(abs(shown), 0.9):.1g}")
    head = {"headwidth": 3.2, "headlength": 3.6, "headaxislength": 3.3}
    quiver = axes.quiver(
        *places.T,
        shown.real,
        shown.imag,
        pivot="middle",
        scale=key * count / 1.2 / (canvas.aspect or 1) ** 0.5,
        scale_units="width",
        units="inches",
        width=0.017,
        color=_ARROW_COLOR,
        edgecolor="black",
        linewidth=0.25,
        **(head if heads else {"headwidth": 1, "headlength": 0, "headaxislength": 0}),
    )
    axes.quiverkey(quiver, 0.97, 1.025, key, f"{key:g} G", labelpos="W", labelsep=0.15)


def _new_axes(canvas: Canvas, title: str) -> Axes:
    aspect = canvas.aspect or 1
    width = 5.2 / aspect**0.5
    axes = Picture(figsize=(width + 1.9, width * aspect + 1), layout="compressed").add_subplot()
    axes.set_title(title or " ", loc="left", fontsize="medium")
    return axes


def _figure_of(axes: Axes) -> Figure:
    figure = axes.figure.figure  # through any subfigure
    assert isinstance(figure, Figure)
    return figure


def _date(maps: xr.Dataset) -> str:
    if "date_obs" not in maps.coords:
        return ""
    return f"{np.datetime_as_string(maps['date_obs'].values, 'm')} UTC".replace("T", " ", 1)
