"""Taking maps out of a result, whoever made it and however it was cut."""

from typing import Any

import numpy as np
import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.io.layout import SPECTRAL_DIMS
from solarflow.physics.units import to_array
from solarflow.variables import NAMES, PARAMETERS

#: As other codes write them, and astropy does not read them.
_SPELLINGS = {"degrees": "deg", "degree": "deg", "deg": "deg", "°": "deg", "radians": "rad", "gauss": "G"}


def parameter(atm: xr.Dataset, name: str) -> xr.DataArray:
    """A map, such as ``inclination`` or its ``_error``, in our units and without coordinates.

    An absent filling factor is 1.
    """
    if not isinstance(atm, xr.Dataset):
        raise SolarflowError(f"Expected a Dataset of maps, as from invert or open_maps; got {type(atm).__name__}.")
    if name not in atm:
        if name == "filling_factor":
            return xr.DataArray(np.float32(1))
        raise SolarflowError(f"These maps lack {name}." + " Invert the profiles first." * ("profiles" in atm))
    variable = atm[name].variable
    ours = PARAMETERS[NAMES.index(name.removesuffix("_error").removesuffix("_disambiguated"))].units
    values, units = xr.DataArray(variable).drop_attrs(), variable.attrs.get("units")
    units = _SPELLINGS.get(str(units).strip().lower(), units)
    if not units or ours in (None, "1", units):
        return values
    return float(to_array(1, str(ours), name, str(units))) * values


def map_sizes(atm: xr.Dataset) -> dict[str, int]:
    """The dimensions of the maps."""
    return {str(dim): size for values in atm.values() for dim, size in values.sizes.items() if dim not in SPECTRAL_DIMS}


def image_dims(atm: xr.Dataset) -> list[str]:
    """The dimensions that make one frame: ``y`` and ``x`` or, without those, all."""
    dims = list(map_sizes(atm))
    return [dim for dim in dims if dim in ("y", "x")] or dims


def mask_for(atm: xr.Dataset, where: Any) -> xr.Variable:
    """A user's boolean map, checked to have the result's pixels."""
    if not isinstance(where, xr.DataArray) or where.dtype != bool or not set(where.dims) <= set(map_sizes(atm)):
        raise SolarflowError(f"where must be a boolean DataArray along some of {list(map_sizes(atm))}.")
    try:
        where = where.sel(
            {dim: atm[dim].values for dim in where.indexes if dim in atm.indexes and _differ(atm, where, dim)}
        )
        xr.align(atm, where, join="exact", copy=False)
    except (KeyError, ValueError) as error:
        raise SolarflowError(f"where does not line up with the maps: {error}") from error
    return where.variable


def _differ(atm: xr.Dataset, where: xr.DataArray, dim: Any) -> bool:
    return not atm.indexes[dim].equals(where.indexes[dim])
