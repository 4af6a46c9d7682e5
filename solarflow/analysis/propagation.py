"""Errors of derived quantities, to first order in the fit's covariance, and the Datasets that hold them."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from solarflow.dataset.maps import Maps
from solarflow.variables import FIELD_PARAMETERS, SPECTRAL_DIMS


class Measured(NamedTuple):
    """A quantity and its standard deviation, which is None if the maps have no errors."""

    value: Any
    error: Any
    units: str
    long_name: str


def propagate(maps: Maps, slopes: Mapping[str, Any]) -> xr.DataArray | None:
    """√(gᵀ C g), for the derivatives g with respect to parameters. An absent correlation counts as 0."""
    if (spread := _spread(maps, slopes)) is None:
        return None
    variance: Any = sum(term**2 for term in spread.values())
    for a, b in combinations(spread, 2):
        if (name := f"{a}_{b}_correlation") in maps:
            variance = variance + 2 * maps[name].variable * spread[a].variable * spread[b].variable
    return variance.clip(min=0) ** 0.5


def with_azimuth(maps: Maps, slopes: Mapping[str, Any]) -> Any:
    """The covariance of such a quantity with the azimuth, over the azimuth's error."""
    pairs = {name: "_".join(sorted((name, "azimuth"), key=FIELD_PARAMETERS.index)) + "_correlation" for name in slopes}
    return sum(maps[pairs[name]] * term for name, term in (_spread(maps, slopes) or {}).items() if pairs[name] in maps)


def _spread(maps: Maps, slopes: Mapping[str, Any]) -> dict[str, Any] | None:
    needed = [name for name in slopes if name != "filling_factor" or "filling_factor_error" in maps]
    if not all(f"{name}_error" in maps for name in needed):
        return None
    spread = {name: slopes[name] * maps[f"{name}_error"] for name in sorted(needed, key=FIELD_PARAMETERS.index)}
    if "filling_factor" in spread:
        # Held or resting at 1 it does not scatter: the field's own error is then that of the flux density.
        spread["filling_factor"] = spread["filling_factor"].where(maps["filling_factor"] < 1, 0)
    return spread


def derived(source: xr.Dataset, quantities: Mapping[str, Measured]) -> xr.Dataset:
    """Each quantity and its ``_error``, with the pointing and the attributes of `source`."""
    variables, order = {}, list(Maps(source).sizes)
    for name, (value, error, units, long_name) in quantities.items():
        for suffix, prefix, values in (("", "", value), ("_error", "standard deviation of the ", error)):
            if values is not None:
                ordered = values.transpose(*(dim for dim in order if dim in values.dims), ...)
                if ordered.dtype.kind == "f" and {"y", "x"} <= set(ordered.dims):
                    ordered = ordered.astype(np.float32, copy=False)  # as the maps that it comes from
                variables[name + suffix] = (
                    ordered.dims,
                    ordered.data,
                    {"units": units, "long_name": prefix + long_name},
                )
    dims = {dim for variable in variables.values() for dim in variable[0]} - set(SPECTRAL_DIMS)
    coords = {name: c.variable for name, c in source.coords.items() if set(c.dims) <= dims}
    return xr.Dataset(variables, coords, dict(source.attrs))
