"""An overview figure of an inverted map."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from solarflow.variables import Status


def overview(atm: xr.Dataset, continuum: xr.DataArray) -> Figure:
    """Six (y, x) maps. Angles and filling factor are grey where the signal is too weak to give them."""
    strong = (atm["status"] & Status.WEAK_SIGNAL.value) == 0
    speed = float(np.nanpercentile(abs(atm["los_velocity"]), 99.5))
    panels = [
        (continuum, "Continuum / quiet Sun", "gray", (0.1, 1.25)),
        (atm["field_strength"], "Field strength (G)", "inferno", (0, None)),
        (atm["filling_factor"].where(strong), "Filling factor", "viridis", (0, 1)),
        (atm["los_velocity"], "Line-of-sight velocity (km/s)", "RdBu_r", (-speed, speed)),
        (atm["inclination"].where(strong), "Inclination (deg)", "PuOr", (0, 180)),
        (atm["azimuth"].where(strong), "Azimuth (deg)", "twilight", (0, 180)),
    ]
    extent = (0, atm.sizes["x"] * atm.attrs["pixel_size_x"], 0, atm.sizes["y"] * atm.attrs["pixel_size_y"])
    figure = Figure(figsize=(13, 7.6), layout="constrained")
    grid = figure.subplots(2, 3, sharex=True, sharey=True)
    for axes, (values, title, colors, (low, high)) in zip(grid.flat, panels, strict=True):
        image = axes.imshow(values.transpose("y", "x"), colors, vmin=low, vmax=high, origin="lower", extent=extent)
        axes.set(title=title, xlabel="x (arcsec)", ylabel="y (arcsec)", facecolor="0.6")
        axes.label_outer()
        figure.colorbar(image, ax=axes, pad=0.02)
    return figure
