"""A map for sunpy."""

from typing import Any

import xarray as xr

from solarflow.analysis.by_name import named_maps
from solarflow.dataset.maps import Maps
from solarflow.errors import SolarflowError
from solarflow.io.pointing import grid_of
from solarflow.io.times import bundled_time_tables
from solarflow.io.wcs import fits_header


def to_map(atm: xr.Dataset, name: str) -> Any:
    """One frame of a map as a `sunpy.map.Map`, at its place on the Sun. It needs the extra ``sunpy``.

    `name` is a variable of `atm`, or of what `flux_density`, `heliographic`, `vertical_current` or `continuum` give.
    ``.save("map.fits")`` writes it.
    """
    atm = Maps(atm).dataset
    grid_of(atm)
    if missing := [key for key in ("date_obs", "observer_distance") if key not in atm.coords]:
        raise SolarflowError(f"sunpy needs the time and the observer, and these maps lack {' and '.join(missing)}.")
    maps = named_maps(atm, name)
    return _sunpy_map(maps[name].transpose("y", "x").values, fits_header(maps, name))


@bundled_time_tables()
def _sunpy_map(values: Any, header: Any) -> Any:
    try:
        from sunpy.map import Map
    except ImportError as error:
        raise SolarflowError('to_map needs sunpy: install solarflow with the extra, as in ".[sunpy]".') from error
    return Map(values, header)
