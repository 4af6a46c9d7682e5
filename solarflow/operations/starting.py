"""An earlier result as the start of a fit."""

from typing import Any

import numpy as np
import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.variables import NAMES, PLAIN_MODEL


def starting_maps(start: xr.Dataset, profiles: xr.DataArray, method: str) -> Any:
    """(..., parameter), on the axes of the (..., stokes, wavelength) `profiles`. An absent parameter is NaN."""
    if method != "least-squares":
        raise SolarflowError(
            f"A start takes the place of a network, so it needs method='least-squares', not {method!r}."
        )
    sizes = dict(list(profiles.sizes.items())[:-2])
    given = [name for name in NAMES if name in start]
    if not given or any(start[name].sizes != sizes for name in given):
        raise SolarflowError(f"The start must be maps of the profiles' pixels, {sizes}; it has {dict(start.sizes)}.")
    first = start[given[0]].variable
    maps = [
        start[name].variable if name in given else xr.full_like(first, PLAIN_MODEL.get(name, np.nan), np.float32)
        for name in NAMES
    ]
    return xr.Variable.concat(maps, "parameter").transpose(*sizes, "parameter").data
