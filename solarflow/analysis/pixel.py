"""The observation behind a result, and the fit of one pixel."""

from typing import Any

import numpy as np
import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.io.frames import own_frame
from solarflow.io.layout import SPECTRAL_DIMS, instrument_of
from solarflow.operations.alignment import stokes_of
from solarflow.operations.inputs import Observation
from solarflow.operations.maps import map_sizes
from solarflow.operations.synthesize import synthesize
from solarflow.variables import STOKES

Profiles = xr.Dataset | xr.DataArray


def pixel_fit(atm: xr.Dataset, obs: Profiles, **pixel: Any) -> xr.Dataset:
    """One pixel's ``observed``, ``fitted`` and ``residual`` profiles, with its parameters and errors.

    The fit is synthesized with the result's own response, quiet profile and zero of velocity.

    Parameters
    ----------
    atm, obs
        A result, or a cut-out of it, and the observation that it was inverted from.
    **pixel
        A label for each dimension of the map, as for ``sel``. A whole number counts frames of ``time``.

    Examples
    --------
    >>> import solarflow as sf
    >>> from solarflow.operations.simulate import simulate_sunspot
    >>> obs, _ = simulate_sunspot(32)
    >>> pixel_fit(sf.invert(obs), obs, x=13, y=20).residual.shape
    (4, 112)
    """
    place = positions(atm, pixel)
    # The observation may be one frame of a series of maps.
    atm = own_frame(atm.isel({dim: place.pop(dim) for dim in list(place) if dim not in getattr(obs, "dims", ())}))
    parameters = own_frame(atm.isel(place)).compute()
    observation = Observation.of(own_frame(behind(atm, obs).isel(place)), instrument_of(parameters.attrs))
    fitted = synthesize(parameters, observation.instrument.rising())
    present = np.isin(STOKES, stokes_of(observation.given))[:, None]
    observed = fitted.copy(data=np.where(present, observation.profiles.values, np.nan))
    profiles = {"observed": observed, "fitted": fitted, "residual": observed - fitted}
    masked = ("wavelength", observation.instrument.rising().mask, {"long_name": "left out of the fit"})
    named = {name: values.assign_attrs(fitted.attrs, long_name=name).variable for name, values in profiles.items()}
    return parameters.reindex(wavelength=fitted["wavelength"].values).assign(named).assign_coords(masked=masked)


def positions(atm: xr.Dataset, pixel: dict[str, Any]) -> dict[str, int]:
    """For ``isel``: where the pixel with these labels is."""
    sizes = map_sizes(atm)
    if set(pixel) != set(sizes):
        raise SolarflowError(f"A pixel needs one value for each of {list(sizes)}; got {list(pixel)}.")
    return {dim: position(atm, dim, label) for dim, label in pixel.items()}


def position(atm: xr.Dataset, dim: str, label: Any) -> int:
    """Where a label is along a dimension. A whole number counts from 0, unless the labels are numbers too."""
    index = atm.get_index(dim)
    counts = isinstance(label, int | np.integer) and index.dtype.kind not in "iuf"
    try:
        return int(np.arange(len(index))[label if counts else index.get_loc(label)].item())
    except (KeyError, IndexError, TypeError, ValueError):
        raise SolarflowError(f"No single {dim} is {label!r}: it runs from {index[0]} to {index[-1]}.") from None


def behind(atm: xr.Dataset, obs: Profiles) -> Profiles:
    """The pixels of `obs` that `atm` covers, in its order."""
    if not isinstance(obs, Profiles):
        raise SolarflowError(f"Expected the observation, as from open_stokes; got {type(obs).__name__}.")
    levels = [dataset.attrs.get("continuum_level", 0) for dataset in (atm, obs)]
    if all(levels) and not np.isclose(levels[0], levels[1], rtol=1e-6):
        raise SolarflowError(f"These maps come from another observation: the continuum levels are {levels}.")
    labelled = [dim for dim in obs.indexes if dim in atm.coords and dim not in SPECTRAL_DIMS]
    try:
        obs = obs.sel({dim: atm[dim].values for dim in labelled if not atm[dim].variable.equals(obs[dim].variable)})
    except KeyError as error:
        raise SolarflowError(f"The observation lacks pixels that the maps have ({error}).") from error
    sizes = {dim: size for dim, size in obs.sizes.items() if dim not in SPECTRAL_DIMS}
    if sizes != map_sizes(atm):
        raise SolarflowError(f"The maps have the pixels {map_sizes(atm)}, and the observation {sizes}.")
    return own_frame(obs)
