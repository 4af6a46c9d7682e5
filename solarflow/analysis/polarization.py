"""Degrees of polarization, straight from the profiles."""

from typing import Any

import numpy as np
import xarray as xr

from solarflow.analysis.propagation import Measured, derived
from solarflow.dataset.alignment import picked, stokes_of
from solarflow.dataset.observation import Observation, Profiles, profiles_of

_DEGREES = {"total": "QUV", "linear": "QU", "circular": "V"}


def polarization(obs: Profiles) -> xr.Dataset:
    """The ``total``, ``linear``, ``circular`` and ``net_circular`` degrees of polarization. Dask in, Dask out.

    They are Σ√(Q² + U² + V²), Σ√(Q² + U²), Σ|V| and ΣV over ΣI, summed over the unmasked samples, as far as
    those Stokes parameters were observed. Each has an ``_error`` if the profiles carry their ``noise``. Noise
    raises all but the last, by about its own size where there is no signal.

    Examples
    --------
    >>> obs = xr.DataArray([[1.0, 1.0], [0.03, 0.0], [0.04, 0.0], [0.1, -0.1]], dims=("stokes", "wavelength"))
    >>> degrees = polarization(obs)
    >>> round(degrees.linear.item(), 3), degrees.circular.item(), degrees.net_circular.item()
    (0.025, 0.1, 0.0)
    """
    profiles = profiles_of(obs)
    if isinstance(obs, xr.Dataset) and "instrument" in obs.attrs:
        observation = Observation.of(obs)
        profiles = picked(profiles, wavelength=np.sort(observation.order[~observation.instrument.mask]))
    profiles = profiles.astype(np.result_type(profiles.dtype, np.float32), copy=False)
    stokes = {name: profiles.isel(stokes=place) for place, name in enumerate(stokes_of(profiles))}
    noise = {name: one["noise"].variable for name, one in stokes.items() if "noise" in one.coords}
    signal = {name: one.variable for name, one in stokes.items()}

    def total(values: xr.Variable) -> xr.Variable:
        return values.sum("wavelength", skipna=False)

    intensity = total(signal["I"])
    intensity, degrees = intensity.where(intensity > 0), {}
    for name, parts in (_DEGREES | {"net_circular": "V"}).items():
        if not set(parts) <= set(signal):
            continue
        power: Any = sum(signal[part] ** 2 for part in parts)
        degree, error = total(signal["V"] if name == "net_circular" else power**0.5) / intensity, None
        if noise:
            variance = sum((noise[part] * signal[part]) ** 2 for part in parts) / power.where(power > 0)
            variance = variance.fillna(noise[parts[0]] ** 2) + (degree * noise["I"]) ** 2
            error = total(variance) ** 0.5 / intensity
        degrees[name] = Measured(degree, error, "1", f"degree of {name.replace('_', ' ')} polarization")
    pixels = xr.Dataset(coords=profiles.coords, attrs=obs.attrs if isinstance(obs, xr.Dataset) else {})
    return derived(pixels, degrees)
