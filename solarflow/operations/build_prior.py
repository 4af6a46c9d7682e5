"""`build_prior`: a prior for training, from inversion results."""

import numpy as np
import xarray as xr

from solarflow.atmospheres.milne_eddington.parameters import FIELD, GRADIENT, NAMES, SOURCE
from solarflow.atmospheres.milne_eddington.prior import Prior
from solarflow.dataset.layout import instrument_of
from solarflow.dataset.maps import Maps
from solarflow.dataset.sampling import thinning
from solarflow.physics.units import to_number
from solarflow.variables import FILLED

_MOST_PIXELS = 50_000


def build_prior(atm: xr.Dataset, widening: float = 0.3) -> Prior:
    """A prior that draws atmospheres like those of a result, correlations included.

    Parameters
    ----------
    atm
        Maps from `invert` or `open_maps`, of which up to 50,000 sound pixels are used. Parameters that
        they lack, other than the field, are distributed as in `Prior.solar`.
    widening
        The share of draws to take from a broad distribution instead, so that a network still knows
        what these maps do not show.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> maps = {"field_strength": ("x", rng.normal(1400, 100, 500)), "inclination": ("x", rng.uniform(0, 20, 500))}
    >>> drawn = build_prior(xr.Dataset(maps), widening=0).draw(rng, 1000)
    >>> round(float(drawn[:, 0].mean()), -2)
    1400.0
    """
    maps = Maps(atm)
    maps.require("field_strength", "inclination")
    stretch = instrument_of(maps.attrs).stretch if {"instrument", "solarflow_kind"} <= set(maps.attrs) else 1.0
    thin = Maps(maps.dataset.isel(thinning(maps["field_strength"].sizes, _MOST_PIXELS)))
    given = {name: thin[name] for name in NAMES if name in thin or name in FILLED}
    (sample,) = xr.broadcast(xr.Dataset({**given, "failed": thin.flagged()}).compute())
    sample = sample.transpose(..., "y", "x", missing_dims="ignore")  # the clusters depend on the rows' order
    rows = Prior.solar().draw(np.random.default_rng(0), sample["field_strength"].size, stretch)
    for index, name in enumerate(NAMES):
        if name in sample:
            rows[:, index] = sample[name].values.ravel()
    rows = rows[~sample["failed"].values.ravel()]
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) and "continuum_level" not in maps.attrs:
        quiet = rows[rows[:, FIELD] <= np.quantile(rows[:, FIELD], 0.3)]
        rows[:, SOURCE : GRADIENT + 1] /= np.median(quiet[:, SOURCE] + quiet[:, GRADIENT])
    return Prior.fit(rows, to_number(widening, "1", "widening"), stretch)
