"""Selecting pixels by their status flags, and summing up a result's quality."""

import numpy as np
import xarray as xr

from solarflow.dataset.maps import Flags, Maps, flag_bits
from solarflow.variables import FAILED, Status


def flagged(atm: xr.Dataset, flags: Flags = FAILED) -> xr.DataArray:
    """True where any of the flags is set: names such as ``"weak_signal"``, or `Status` members.

    The default is the failed fits. Maps without a ``status`` have no flags.

    Examples
    --------
    >>> flagged(xr.Dataset({"status": ("x", [0, 4, 8])}), "weak_signal").values.tolist()
    [False, True, False]
    """
    found = Maps(atm).flagged(flags).rename("flagged")
    return found.assign_coords({name: c.variable for name, c in atm.coords.items() if set(c.dims) <= set(found.dims)})


def select(atm: xr.Dataset, having: Flags | None = None, without: Flags = FAILED) -> xr.Dataset:
    """The maps, NaN but for the pixels that have one of the flags `having` and none of those `without`.

    ``status`` and the calibration are kept as they are. A flag that is asked for is never excluded.

    Examples
    --------
    >>> atm = xr.Dataset({"status": ("x", [0, 4, 8]), "field_strength": ("x", [900.0, 50.0, 10.0])})
    >>> select(atm, without=["weak_signal", "not_converged"]).field_strength.values.tolist()
    [900.0, nan, nan]
    """
    given = Maps(atm)
    kept = ~given.flagged(Status(flag_bits(without) & ~flag_bits(having or ())))
    if having is not None:
        kept &= given.flagged(having)
    maps = {name: values for name, values in atm.items() if name != "status" and set(kept.dims) <= set(values.dims)}
    return atm.assign({name: values.variable.where(kept.variable) for name, values in maps.items()})


def quality(atm: xr.Dataset) -> xr.Dataset:
    """For the ``good`` pixels and for each flag: ``pixels``, their ``share`` of the map and their ``mean_chi2``.

    It stays lazy; ``.to_pandas()`` makes it a table.

    Examples
    --------
    >>> quality(xr.Dataset({"status": ("x", [0, 0, 4, 12])})).share.sel(flag="weak_signal").item()
    0.5
    """
    maps = Maps(atm)
    status = maps.status
    groups = {"good": status == 0} | {name.lower(): maps.flagged(flag) for name, flag in Status.__members__.items()}
    member = xr.concat(list(groups.values()), "flag")
    pixels = member.sum(status.dims)
    chi2 = atm["chi2"].variable.astype(float) if "chi2" in atm else np.nan
    measured = (member & np.isfinite(chi2)).sum(status.dims)
    mean = (member * chi2).sum(status.dims) / measured.where(measured > 0)
    summary = xr.Dataset({"pixels": pixels, "share": pixels / status.size, "mean_chi2": mean}, {"flag": list(groups)})
    return summary.drop_attrs()
