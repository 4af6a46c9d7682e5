"""A calibrated observation, from a reader's lazy profiles and a sample of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.fitting.calibration import calibrate, line_velocities
from solarflow.io.layout import OBSERVATION, calibration_coords, identity
from solarflow.physics.instrument import Instrument

#: Fewer quiet pixels would leave the zero point uncertain by over 0.15 km/s, from granulation alone.
_LEAST_QUIET = 16


def calibrated_observation(
    counts: xr.DataArray,
    sample: np.ndarray,
    instrument: Instrument,
    registration: np.ndarray,
    attrs: Mapping[str, Any],
) -> xr.Dataset:
    """Scale `counts` to the quiet-Sun continuum, and attach what (pixel, stokes, sample) `sample` shows.

    `registration` is the velocity zero point of each line to use if there is no quiet Sun. The
    quiet profile is then NaN.
    """
    found = calibrate(instrument, sample, np.ones(4, bool), least=_LEAST_QUIET)
    if np.isnan(found.continuum):
        raise SolarflowError("No sampled pixel of this scan has a usable spectrum: is it dark, or off the limb?")
    level, quiet = np.float32(found.continuum), found.quiet_profile
    zero = registration if quiet is None else line_velocities(instrument, quiet)
    profile = np.full(len(instrument.wavelength), np.nan) if quiet is None else quiet / level
    coords = calibration_coords(instrument, found.noise / level, profile, zero, "1")
    profiles = (counts / level).assign_attrs(units="1", long_name="Stokes profiles over the continuum level")
    return xr.Dataset(
        {"profiles": profiles},
        coords,
        {
            **attrs,
            **identity(OBSERVATION, instrument),
            "continuum_level": float(level),
            "continuum_reference": "brightest tenth" if quiet is None else "quiet Sun",
            "velocity_reference": "pipeline registration" if quiet is None else "quiet Sun",
            "quiet_pixels": found.quiet_pixels,
        },
    )
