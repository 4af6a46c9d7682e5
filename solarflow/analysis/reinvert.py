"""`reinvert`: some of a result's pixels, fitted again with other settings."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from solarflow.analysis.flags import FAILED, Flags, flagged
from solarflow.analysis.pixel import Profiles, behind
from solarflow.errors import SolarflowError
from solarflow.io.frames import own_frame
from solarflow.io.layout import instrument_of
from solarflow.operations.disambiguate import without_disambiguation
from solarflow.operations.invert import invert
from solarflow.operations.maps import map_sizes, mask_for
from solarflow.variables import PARAMETERS, VELOCITY

#: The others would change the quiet profile or the zero of velocity, of which a result has one.
_SETTINGS = ("fixed", "bounds", "weights", "noise", "weak_polarization", "mask")
_CALIBRATION = ("noise", "weights", "quiet_profile")


def reinvert(
    atm: xr.Dataset, obs: Profiles, where: xr.DataArray | Mapping[str, slice] | Flags = FAILED, **settings: Any
) -> xr.Dataset:
    """Fit some pixels again, starting from the earlier result. The rest keep their values. Dask in, Dask out.

    Parameters
    ----------
    atm, obs
        A result of `invert`, or a cut-out of it, and its observation.
    where
        A boolean map, flags as for `flagged`, or slices of labels as for ``sel``. By default the failed fits.
    **settings
        ``fixed``, ``bounds``, ``weights``, ``noise`` and ``weak_polarization`` as for `invert`, and ``mask`` as
        for `Instrument`. What is not given is as in the first inversion.

    Returns
    -------
    xarray.Dataset
        Also ``reinversion``: 0, or the place in the attribute ``reinversions`` of the settings that a pixel has.

    Examples
    --------
    >>> import solarflow as sf
    >>> from solarflow.operations.simulate import simulate_sunspot
    >>> obs, _ = simulate_sunspot(32)
    >>> redone = reinvert(sf.invert(obs), obs, {"x": slice(10, 13)}, fixed={"filling_factor": 1})
    >>> int(redone.reinversion.sum())
    128
    """
    if unknown := set(settings) - set(_SETTINGS):
        raise SolarflowError(f"reinvert can change {', '.join(_SETTINGS)}; for {sorted(unknown)}, invert afresh.")
    atm = own_frame(atm)
    if "noise" in atm.coords and atm["noise"].ndim > 1:
        raise SolarflowError("Each frame of this series has its own calibration. Reinvert one at a time, with isel.")
    if "settings" not in atm.attrs or "noise" not in atm.coords:
        raise SolarflowError("reinvert needs a whole result of invert, with its calibration and attributes.")
    atm = without_disambiguation(atm)
    chosen, window = _chosen(atm, where)
    earlier, part = atm.isel(window), behind(atm, obs).isel(window)
    # Blanked pixels cost no fit.
    profiles = part["profiles"] if isinstance(part, xr.Dataset) else part
    profiles = profiles.copy(data=profiles.variable.where(chosen.isel(window)).transpose(*profiles.dims).data)
    if profiles.chunks is None and earlier.chunks:
        profiles = profiles.chunk({dim: earlier["status"].chunksizes[dim] for dim in chosen.dims})
    part = part.assign(profiles=profiles) if isinstance(part, xr.Dataset) else profiles
    instrument = instrument_of(atm.attrs)
    if "mask" in settings:
        instrument = replace(instrument, mask=settings["mask"])
    keywords = _earlier_settings(atm, settings) | {k: settings[k] for k in settings if k != "mask"}
    new = invert(part, instrument, "least-squares", start=earlier, **keywords)
    return _merged(atm, new, chosen, window, settings)


def _chosen(atm: xr.Dataset, where: Any) -> tuple[xr.Variable, dict[str, slice]]:
    """The pixels to fit, and a window around them beyond which nothing need be read."""
    sizes = map_sizes(atm)
    window = {dim: slice(0, size) for dim, size in sizes.items()}
    if isinstance(where, Mapping):
        if not all(dim in sizes and isinstance(span, slice) and span.step is None for dim, span in where.items()):
            raise SolarflowError(f"A region is a slice of labels for some of {list(sizes)}; got {dict(where)}.")
        chosen = xr.Variable((), True)
        for dim, span in where.items():
            inside = xr.DataArray(np.arange(sizes[dim]), dims=dim).assign_coords(atm[dim].coords).sel({dim: span})
            if not inside.size:
                raise SolarflowError(f"No {dim} of the map lies from {span.start} to {span.stop}.")
            window[dim] = slice(int(inside[0]), int(inside[-1]) + 1)
            chosen = chosen & xr.Variable(dim, np.isin(np.arange(sizes[dim]), inside))
    else:
        chosen = mask_for(atm, where if isinstance(where, xr.DataArray) else flagged(atm, where))
    return chosen.set_dims(sizes), window


def _earlier_settings(atm: xr.Dataset, settings: Mapping[str, Any]) -> dict[str, Any]:
    earlier = json.loads(atm.attrs["settings"])
    bounds = {
        name: (-np.inf if low is None else low, np.inf if high is None else high)
        for name, (low, high) in earlier["bounds"].items()
        if name not in (settings.get("fixed") or {})
    }
    if bounds.get("los_velocity") == PARAMETERS[VELOCITY].bounds:
        del bounds["los_velocity"]  # invert takes none where it removes an offset
    calibration = xr.Dataset({name: atm[name].variable for name in _CALIBRATION if name in atm}).compute()
    noise, weights, quiet = calibration["noise"], calibration["weights"], calibration.get("quiet_profile")
    if "noise" not in settings and np.isnan(noise).all():
        raise SolarflowError("The earlier noise varied between pixels, and results do not keep that. Pass noise again.")
    return {
        "fixed": earlier["fixed"],
        "bounds": bounds,
        "weak_polarization": earlier["weak_polarization"],
        "quiet_sun_velocity": earlier["quiet_sun_velocity"],
        "noise": noise.values,
        "weights": weights.values,
        "quiet_profile": None
        if quiet is None or quiet.isnull().all()
        else quiet.assign_coords(wavelength=atm["wavelength"].values),
    }


def _merged(
    atm: xr.Dataset, new: xr.Dataset, chosen: xr.Variable, window: dict[str, slice], settings: Mapping[str, Any]
) -> xr.Dataset:
    margins = {dim: (span.start, atm.sizes[dim] - span.stop) for dim, span in window.items()}
    history = json.loads(atm.attrs.get("reinversions", "[]"))
    masked = np.flatnonzero(instrument_of(new.attrs).mask).tolist()
    history.append(json.loads(new.attrs["settings"]) | {"changed": sorted(settings), "masked_samples": masked})
    like, maps = atm["status"].variable, {}
    new = new.assign(reinversion=xr.full_like(new["chi2"], len(history)).drop_attrs(deep=False))
    for name, values in new.items():
        # A network's result has no χ², and its errors count as uncorrelated.
        old = atm[name].variable if name in atm else xr.full_like(like, np.nan if name == "chi2" else 0, np.float32)
        padded = values.variable.pad(margins, constant_values=0)
        merged = xr.where(chosen, padded, old).transpose(*like.dims)
        merged = merged.chunk(like.chunksizes) if like.chunks else merged
        maps[name] = xr.Variable(like.dims, merged.data, values.attrs, values.encoding)
    maps["reinversion"].attrs = {"units": "1", "long_name": "number of the reinversion that gave the pixel"}
    quiet = (
        {"quiet_profile": new["quiet_profile"].variable} if "quiet_profile" in set(new.coords) - set(atm.coords) else {}
    )
    return atm.assign(maps).assign_coords(quiet).assign_attrs(reinversions=json.dumps(history))
