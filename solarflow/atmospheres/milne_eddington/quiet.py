"""The non-magnetic profile, Doppler-shifted by a different amount in each pixel."""

import numpy as np
from scipy.interpolate import CubicSpline

from solarflow.simd.compiling import inline
from solarflow.variables import PARAMETERS, SPEED_OF_LIGHT

_STEP = 0.125  # km/s; interpolating between the rows errs by 1e-5
_ROWS_EACH_SIDE = round(PARAMETERS["quiet_shift"].limits[1] / _STEP) + 2


def tabulate_shifts(wavelength: np.ndarray, profile: np.ndarray) -> np.ndarray:
    """The profile at a ladder of shifts, as (shift, sample). Beyond the grid it is constant."""
    if len(wavelength) == 1:
        return np.full((2 * _ROWS_EACH_SIDE + 1, 1), profile[0], np.float32)
    shifts = _STEP * np.arange(-_ROWS_EACH_SIDE, _ROWS_EACH_SIDE + 1)
    emitted = wavelength / (1 + shifts[:, None] / SPEED_OF_LIGHT)
    spline = CubicSpline(wavelength, profile, bc_type="natural")
    return spline(emitted.clip(wavelength[0], wavelength[-1])).astype(np.float32)


@inline
def shift_quiet_profile(table: np.ndarray, shift: float, out: np.ndarray, lane: int) -> None:
    """Put the profile and its derivative by the shift in one lane of ``out[sample, :]`` (Catmull-Rom)."""
    position = shift / _STEP + _ROWS_EACH_SIDE
    row = min(max(int(position) if position > 0 else 0, 1), len(table) - 3)
    t, per_step = np.float32(position - row), np.float32(1 / _STEP)
    half, two, three = np.float32(0.5), np.float32(2), np.float32(3)
    for sample in range(table.shape[1]):
        value = table[row, sample]
        rise = table[row + 1, sample] - value
        slope = half * (table[row + 1, sample] - table[row - 1, sample])
        cubic = slope + half * (table[row + 2, sample] - value) - two * rise
        square = rise - slope - cubic
        out[sample, 0, lane] = value + t * (slope + t * (square + t * cubic))
        out[sample, 1, lane] = (slope + t * (two * square + three * t * cubic)) * per_step
