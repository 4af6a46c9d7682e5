"""Conversion of users' numbers and astropy quantities, once, on entry."""

from typing import Any

import numpy as np

from solarflow.errors import SolarflowError


def to_array(value: Any, units: str, what: str, given_units: str | None = None) -> np.ndarray:
    """A float64 copy of `value` in `units`. Bare numbers are in `given_units`, or in `units` already."""
    try:
        if hasattr(value, "unit") or given_units not in (None, units):
            from astropy.units import Quantity  # slow to import, and seldom needed

            value = Quantity(value, given_units, dtype=float).to_value("" if units == "1" else units)
        return np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        unit_text = "" if units == "1" else f" in {units}"
        raise SolarflowError(f"{what} must be numeric{unit_text}: {error}") from error


def to_number(value: Any, units: str, what: str) -> float:
    """One finite number in `units`."""
    number = to_array(value, units, what)
    if number.ndim or not np.isfinite(number):
        raise SolarflowError(f"{what} must be one finite number, not {value!r}.")
    return float(number)
