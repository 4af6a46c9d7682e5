"""`resample`: an observation as a coarser instrument would have made it."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from solarflow.dataset import layout
from solarflow.dataset.alignment import picked
from solarflow.dataset.blocks import map_pixels
from solarflow.dataset.calibration import calibration_entries, read_calibration
from solarflow.dataset.observation import Observation
from solarflow.physics.instrument import Instrument
from solarflow.physics.resampling import resampling_matrix


def resample(
    obs: xr.Dataset | xr.DataArray, to: Instrument | str = "asp", instrument: Instrument | str | None = None
) -> xr.Dataset:
    """Bring profiles onto a coarser grid and a broader response, with their calibration. Dask in, Dask out.

    Parameters
    ----------
    obs, instrument
        As for `invert`.
    to
        By default the grid of Socas-Navarro (2005): ten samples of 52 mÅ on each line of the 6302 pair.
        One that `obs` cannot give without sharpening or extrapolating is refused.

    Examples
    --------
    >>> fine = Instrument.named("hinode-sp")
    >>> resample(xr.DataArray(np.ones((4, 112)), dims=("stokes", "wavelength")), "asp", fine).profiles.shape
    (4, 20)
    """
    observation, target = Observation.of(obs, instrument), layout.instrument_of({}, to).rising()
    profiles, matrix = observation.profiles, resampling_matrix(observation.instrument, target)
    data = map_pixels(
        partial(_apply, matrix), [profiles.data], profiles.ndim - 2, np.float32, (4, len(matrix)), "resample"
    )
    noise, quiet = observation.calibration.noise, observation.calibration.quiet_profile
    gain = np.sqrt(np.mean((matrix[~target.mask] ** 2).sum(axis=1)))
    calibration = replace(
        read_calibration(observation.dataset, target),
        noise=None if noise is None else gain * noise.mean(axis=1, keepdims=True),
        quiet_profile=None if quiet is None else _apply(matrix, quiet),
    )
    coords = dict(calibration_entries(calibration, target, observation.units).variables) | observation.map_coords
    attrs = {**observation.dataset.attrs, **layout.identity(layout.OBSERVATION, target)}
    resampled = xr.Dataset({"profiles": (profiles.dims, data, observation.given.attrs)}, coords, attrs)
    return picked(resampled, stokes=np.flatnonzero(observation.present))


def _apply(matrix: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    used = matrix.any(axis=0)  # what is masked may be NaN
    with np.errstate(invalid="ignore"):  # a bad pixel stays bad
        return np.tensordot(spectra[..., used], matrix[:, used].T.astype(np.float32), 1)
