"""A `Calibration` in a Dataset: as coordinates, so that cutting and masking leave it as it is, and attributes."""

from collections.abc import Hashable, Mapping
from enum import StrEnum
from typing import Any

import numpy as np
import xarray as xr

from solarflow.dataset.alignment import locate, stokes_of, wavelengths_of
from solarflow.dataset.layout import spectral_coords
from solarflow.errors import SolarflowError
from solarflow.fitting.settings import Calibration
from solarflow.io.pointing import bare, observer_redshift
from solarflow.physics.instrument import Instrument
from solarflow.variables import SPECTRAL_DIMS, SPEED_OF_LIGHT, STOKES, ContinuumReference, VelocityReference

#: The coordinates that hold what is removed from the fitted velocities.
VELOCITY_OFFSETS = {"velocity_offset", "observer_velocity_west", "observer_velocity_north"}
_ATTRIBUTES = ("continuum_level", "continuum_reference", "velocity_reference", "quiet_pixels")
#: A measured centre this near a rest wavelength, in km/s, can be that line's.
_SAME_LINE = 6.0


def calibration_entries(calibration: Calibration, instrument: Instrument, units: str = "1") -> xr.Dataset:
    """Its coordinates and attributes, on an instrument's rising wavelengths. Its arrays may be lazy."""
    coords, noise = spectral_coords(instrument.wavelength), calibration.noise
    if noise is not None:
        described = {"units": units, "long_name": "standard deviation of the noise"}
        coords["noise"] = "stokes", noise[:, 0], described
        if noise.shape[1] > 1:
            coords["noise"] = "stokes", noise[:, ~instrument.mask].mean(axis=1), described
            coords["noise_spectrum"] = SPECTRAL_DIMS, noise, described
    if np.any(zero := calibration.velocity_zero):
        # Along the wavelengths, not on an axis of lines, which selecting the profiles would drop.
        centers = (instrument.rest_wavelengths * (1 + zero / SPEED_OF_LIGHT))[instrument.nearest_line]
        coords["line_center"] = "wavelength", centers, {"units": "Å", "long_name": "nearest line at zero velocity"}
    if (quiet := calibration.quiet_profile) is not None:
        coords["quiet_profile"] = "wavelength", quiet, {"units": units, "long_name": "non-magnetic intensity"}
    known = {name: value for name in _ATTRIBUTES if (value := getattr(calibration, name)) is not None}
    return xr.Dataset(coords=coords, attrs={k: str(v) if isinstance(v, StrEnum) else v for k, v in known.items()})


def read_calibration(dataset: xr.Dataset, instrument: Instrument) -> Calibration:
    """For an instrument's samples, however the Dataset has been cut or ordered. What is lazy there stays so.

    A spectrum that lacks any of those samples is None, and so is a noise that varies over the map.
    """
    for name in ("line_center", "quiet_profile"):
        if name in dataset and dataset.variables[name].dims != ("wavelength",):
            raise SolarflowError("This Dataset joins scans with different calibrations. Treat each scan by itself.")
    recorded = wavelengths_of(dataset) if "wavelength" in dataset.dims else None
    samples = None if recorded is None else locate(instrument.wavelength, recorded)
    if recorded is None and dataset.sizes.get("wavelength") == len(instrument.wavelength):
        samples = np.arange(len(instrument.wavelength))
    quiet, attrs = dataset.variables.get("quiet_profile"), dataset.attrs
    return Calibration(
        noise=_noise(dataset, samples),
        quiet_profile=None if quiet is None or samples is None else quiet.data[samples],
        velocity_zero=_velocity_zero(dataset, instrument),
        velocity_reference=_member(VelocityReference, attrs.get("velocity_reference")),
        continuum_level=attrs.get("continuum_level"),
        continuum_reference=_member(ContinuumReference, attrs.get("continuum_reference")),
        quiet_pixels=attrs.get("quiet_pixels"),
    )


def _member(kind: type[StrEnum], value: Any) -> Any:
    """None for a user's own words."""
    return next((member for member in kind if member == value), None)


def _noise(dataset: xr.Dataset, samples: np.ndarray | None) -> Any:
    noise = dataset.variables.get("noise_spectrum", dataset.variables.get("noise"))
    if noise is None or not {*noise.dims, "stokes"} <= set(SPECTRAL_DIMS) & set(dataset.dims):
        return None
    if "wavelength" in noise.dims:
        if samples is None:
            return None
        noise = noise.isel(wavelength=samples)
    labels = stokes_of(dataset)
    rows = noise.set_dims({"stokes": len(labels), "wavelength": noise.sizes.get("wavelength", 1)}).data
    return (
        rows[[labels.index(name) if name in labels else 0 for name in STOKES]]
        * np.where(np.isin(STOKES, labels), 1, np.nan)[:, None]
    )


def _velocity_zero(dataset: xr.Dataset, instrument: Instrument) -> np.ndarray:
    rest = instrument.rest_wavelengths
    if "line_center" not in dataset:
        return np.zeros(len(rest))
    apart = (np.unique(dataset["line_center"].values) / rest[:, None] - 1) * SPEED_OF_LIGHT
    lines, nearest = np.arange(len(rest)), abs(apart).argmin(axis=1)
    zero = apart[lines, nearest]
    measured = (abs(zero) < _SAME_LINE) & (abs(apart).argmin(axis=0)[nearest] == lines)
    return np.where(measured, zero, zero[measured].mean() if measured.any() else 0)


def velocity_offset(dataset: xr.Dataset, chunks: Mapping[Hashable, Any]) -> xr.Variable | None:
    """The redshift in km/s that is not the Sun's, lazily if the map has `chunks`, or None."""
    if not VELOCITY_OFFSETS & set(dataset.coords):
        return None
    offset = xr.DataArray(observer_redshift(dataset, chunks))
    if "velocity_offset" in dataset.coords:
        offset = offset + bare(dataset, "velocity_offset")
    redshift = offset.variable.astype(np.float32)
    return redshift.chunk({dim: chunks[dim] for dim in offset.dims}) if chunks else redshift.compute()
