"""How near an inversion comes to a known truth."""

import numpy as np
import xarray as xr

from solarflow.variables import Status

COMPARED = ("field_strength", "inclination", "azimuth", "los_velocity", "filling_factor")


def median_errors(atm: xr.Dataset, truth: xr.Dataset) -> dict[str, float]:
    """The median absolute error of each of `COMPARED`, where the signal is not flagged as weak.

    The azimuth is judged only where the true transverse field exceeds 300 G.
    """
    measured = (atm["status"] & (Status.WEAK_SIGNAL | Status.BAD_INPUT).value) == 0
    errors = {}
    for name in COMPARED:
        error = (atm[name] - truth[name]).where(measured)
        if name == "azimuth":
            transverse = truth["field_strength"] * np.sin(np.radians(truth["inclination"]))
            error = ((error + 90) % 180 - 90).where(transverse > 300)
        errors[name] = float(abs(error).compute().median())
    return errors
