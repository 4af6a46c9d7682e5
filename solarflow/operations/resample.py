"""`resample`: an observation as a coarser instrument would have made it."""

from functools import partial

import numpy as np
import xarray as xr

from solarflow.io import layout
from solarflow.operations.alignment import stokes_of, velocity_zero_for
from solarflow.operations.blocks import map_pixels
from solarflow.operations.inputs import Observation
from solarflow.physics.instrument import Instrument
from solarflow.physics.resampling import resampling_matrix
from solarflow.variables import STOKES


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
    profiles, calibration = observation.profiles, observation.calibration
    matrix = resampling_matrix(observation.instrument.rising(), target)
    shape = (4, len(matrix))
    data = map_pixels(partial(_apply, matrix), [profiles.data], profiles.ndim - 2, np.float32, shape, "resample")

    labels = stokes_of(observation.given)
    noise, quiet = observation.noise(None, np.isin(STOKES, labels)), observation.quiet_profile(None)
    gain = np.sqrt(np.mean((matrix[~target.mask] ** 2).sum(axis=1)))
    coords = layout.calibration_coords(
        target,
        gain * noise.mean(axis=1) if isinstance(noise, np.ndarray) else np.full(4, np.nan),
        np.full(len(matrix), np.nan) if quiet is None else _apply(matrix, quiet),
        velocity_zero_for(calibration, target),
        observation.given.attrs.get("units", "1"),
    )
    measured = {"noise": isinstance(noise, np.ndarray), "quiet_profile": "quiet_profile" in calibration}
    coords = {name: values for name, values in coords.items() if measured.get(name, True)}
    coords |= observation.map_coords
    attrs = {**calibration.attrs, **layout.identity(layout.OBSERVATION, target)}
    resampled = xr.Dataset({"profiles": (profiles.dims, data, observation.given.attrs)}, coords, attrs)
    return resampled if len(labels) == 4 else resampled.sel(stokes=[name for name in STOKES if name in labels])


def _apply(matrix: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    used = matrix.any(axis=0)  # what is masked may be NaN
    with np.errstate(invalid="ignore"):  # a bad pixel stays bad
        return np.tensordot(spectra[..., used], matrix[:, used].T.astype(np.float32), 1)
