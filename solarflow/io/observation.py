"""A calibrated observation, from a reader's lazy profiles and a sample of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.fitting.calibration import calibrate, line_velocities
from solarflow.io.layout import OBSERVATION, calibration_coords, identity
from solarflow.physics.instrument import Instrument
from solarflow.variables import SPEED_OF_LIGHT

#: Fewer quiet pixels would leave the zero point uncertain by over 0.15 km/s, from granulation alone.
_LEAST_QUIET = 16
#: The quiet Sun's line is sought this far from its rest wavelength, in km/s, and is at least this deep.
_SEARCHED, _LEAST_DEPTH = 5.0, 0.05


@dataclass(frozen=True)
class Reference:
    """Where an observation's zero of velocity comes from."""

    quiet_sun: bool = True
    #: Otherwise, or if there is no quiet Sun: its name, and each line's zero point in km/s.
    name: str = "the instrument's wavelengths"
    zero: np.ndarray | float = 0.0
    #: Whether a spectrum that lacks its lines is refused: it has wrong wavelengths, or wrong axes.
    doubted: bool = False

    def chosen(self, wish: str | None) -> "Reference":
        """As a description's ``velocity_reference`` has it."""
        return self if wish is None else replace(self, quiet_sun=wish == "quiet sun")


def calibrated_observation(
    counts: xr.DataArray,
    sample: np.ndarray,
    instrument: Instrument,
    reference: Reference,
    attrs: Mapping[str, Any],
    offsets: np.ndarray | None = None,
) -> xr.Dataset:
    """Scale `counts` to the quiet-Sun continuum, and attach what (pixel, stokes, sample) `sample` shows.

    `offsets` are the sample's velocity offsets. Without quiet Sun the quiet profile is NaN.
    """
    found = calibrate(instrument, sample, instrument.observed, least=_LEAST_QUIET)
    if np.isnan(found.continuum):
        raise SolarflowError("No sampled pixel of this scan has a usable spectrum: is it dark, or off the limb?")
    level, quiet = np.float32(found.continuum), found.quiet_profile
    on_quiet_sun = reference.quiet_sun and quiet is not None
    zero = np.broadcast_to(reference.zero, len(instrument.lines))
    if reference.doubted:
        _require_absorption(instrument, np.nansum(sample[:, 0], axis=0, dtype=float) if quiet is None else quiet)
    if quiet is not None and on_quiet_sun:
        _require_nearness(instrument, quiet)
        zero = line_velocities(instrument, quiet) - (0 if offsets is None else np.nanmean(offsets[found.quiet]))
    profile = np.full(len(instrument.wavelength), np.nan) if quiet is None else quiet / level
    calibration = xr.Dataset(coords=calibration_coords(instrument, found.noise / level, profile, zero, "1"))
    profiles = (counts / level).assign_attrs(units="1", long_name="Stokes profiles over the continuum level")
    return xr.Dataset(
        {"profiles": profiles},
        calibration.isel(stokes=instrument.observed).coords,
        {
            **attrs,
            **identity(OBSERVATION, instrument),
            "continuum_level": float(level),
            "continuum_reference": "brightest tenth" if quiet is None else "quiet Sun",
            "velocity_reference": "quiet Sun" if on_quiet_sun else reference.name,
            "quiet_pixels": found.quiet_pixels,
        },
    )


def _require_absorption(instrument: Instrument, profile: np.ndarray) -> None:
    known = ~instrument.mask
    near = known & (abs(instrument.line_offset) < max(2 * _SEARCHED, abs(instrument.line_offset[known]).min() + 1))
    if profile[near].min() > (1 - _LEAST_DEPTH) * profile[known].max():
        raise SolarflowError(
            f"Stokes I has no absorption line at {instrument.lines_in_view[0].wavelength:.3f} Å. The axes or the "
            "wavelengths are wrong: correct them in a description (--instrument), by axes, medium or wavelength_shift."
        )


def _require_nearness(instrument: Instrument, quiet: np.ndarray) -> None:
    """Refuse a line beyond the search for its centre, whose velocities would all be wrong."""
    for index, line in enumerate(instrument.lines):
        own = np.flatnonzero((instrument.nearest_line == index) & ~instrument.mask)
        if line not in instrument.lines_in_view or len(own) < 3:
            continue
        darkest = own[quiet[own].argmin()]
        is_line = quiet[darkest] < (1 - 2 * _LEAST_DEPTH) * min(quiet[own[0]], quiet[own[-1]])
        if is_line and abs(offset := instrument.line_offset[darkest]) > _SEARCHED:
            shift = -offset * line.wavelength / SPEED_OF_LIGHT
            raise SolarflowError(
                f"The quiet Sun's line lies {offset:+.1f} km/s from {line.wavelength:.3f} Å. Correct the wavelengths "
                f'in a description (--instrument): wavelength_shift = "{shift:.3f} Å".'
            )
