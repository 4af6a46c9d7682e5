"""Any map by its name, whether it is stored or derived."""

from collections.abc import Callable

import xarray as xr

from solarflow.analysis.components import flux_density, heliographic, vertical_current
from solarflow.analysis.velocity import continuum
from solarflow.errors import SolarflowError
from solarflow.variables import FLUX_DENSITIES

_SOURCES: dict[str, Callable[[xr.Dataset], xr.Dataset]] = {
    "continuum": lambda atm: continuum(atm).to_dataset().assign_attrs(atm.attrs),
    **dict.fromkeys(FLUX_DENSITIES, flux_density),
    **dict.fromkeys(("field_west", "field_north", "field_radial"), heliographic),
    "vertical_current": vertical_current,
}


def named_maps(atm: xr.Dataset, name: str) -> xr.Dataset:
    """A Dataset that holds this map: `atm`, or one derived from it."""
    source = None if name in atm else _SOURCES.get(name.removesuffix("_error"))
    maps = source(atm) if source else atm
    if name not in maps:
        raise SolarflowError(f"There is no map {name!r}. There are {', '.join(map(str, [*atm, *_SOURCES]))}.")
    return maps
