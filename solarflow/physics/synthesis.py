"""Stokes profiles of arrays of atmospheres."""

import math
from collections.abc import Callable

import numpy as np

from solarflow.physics.absorption import ZeemanTables
from solarflow.physics.forward import N_COLUMNS, STRIP, ForwardModel, Workspace, begin, new_workspace, observe
from solarflow.physics.instrument import Instrument
from solarflow.physics.quiet import tabulate_shifts
from solarflow.simd.arrays import lane_array, lanes, read_only
from solarflow.simd.compiling import inline, kernel
from solarflow.simd.lanes import LANES
from solarflow.simd.transpose import store_rows
from solarflow.variables import N_PARAMETERS, SPEED_OF_LIGHT

#: e / (4π mₑ c²), in Å⁻¹ G⁻¹.
LORENTZ = 4.668645e-13


def forward_model(
    instrument: Instrument, quiet_profile: np.ndarray | None = None, velocity_zero: np.ndarray | float = 0.0
) -> ForwardModel:
    """Tabulate an instrument with rising wavelengths for the kernels.

    `velocity_zero` is the velocity, in km/s on the instrument's wavelengths, at which each line
    counts as at rest. The quiet profile may be NaN at masked samples.
    """
    grid, band, weights = instrument.response
    rest = instrument.rest_wavelengths
    log_gf = np.array([line.log_gf for line in instrument.lines])
    components, groups, first = [], [], [0]
    for line in instrument.lines:
        for q in (0, 1, -1):
            splitting, strength = line.zeeman_pattern(q)
            s = splitting * LORENTZ * line.wavelength * SPEED_OF_LIGHT
            components.append(np.stack([s, strength, strength * s, strength * s**2], axis=1))
            groups.append([strength @ s, np.sqrt(strength @ (s - strength @ s) ** 2)])
            first.append(first[-1] + len(s))
    zeeman = ZeemanTables(
        # Differences are taken in float64: at 6302 Å a float32 has steps of 23 m/s.
        offset=((grid[:, None] / rest - 1) * SPEED_OF_LIGHT - velocity_zero).astype(np.float32),
        strength=(10 ** (log_gf - log_gf[0])).astype(np.float32),
        first=np.array(first),
        components=np.concatenate(components).astype(np.float32),
        groups=np.array(groups, np.float32),
        velocity_per_width=np.float32(1e-3 * SPEED_OF_LIGHT / rest[0]),
    )
    quiet = np.empty((0, len(band)), np.float32)
    if quiet_profile is not None:
        known = np.isfinite(quiet_profile)
        filled = np.interp(instrument.wavelength, instrument.wavelength[known], quiet_profile[known])
        quiet = tabulate_shifts(instrument.wavelength, filled)
    return ForwardModel(zeeman, band, weights.astype(np.float32), quiet)


def synthesize_profiles(model: ForwardModel, atmospheres: np.ndarray) -> np.ndarray:
    """(pixel, parameter) to (pixel, stokes, sample)."""
    return _synthesize(_profiles, model, atmospheres, 1)[:, :, 0]


def synthesize_jacobian(model: ForwardModel, atmospheres: np.ndarray) -> np.ndarray:
    """(pixel, parameter) to the derivatives of the profiles, as (pixel, stokes, parameter, sample)."""
    return _synthesize(_jacobian, model, atmospheres, N_COLUMNS)[:, :, 1:]


def _synthesize(sweep: Callable[..., None], model: ForwardModel, atmospheres: np.ndarray, columns: int) -> np.ndarray:
    shape = (4, columns, len(model.band))
    out = np.empty((len(atmospheres), math.prod(shape)), np.float32)
    sweep(model, new_workspace(model), read_only(atmospheres), lane_array(out.shape[1]), out)
    return out.reshape(len(out), *shape)


@kernel
def _profiles(
    model: ForwardModel, work: Workspace, atmospheres: np.ndarray, block: np.ndarray, out: np.ndarray
) -> None:
    _sweep(model, work, atmospheres, 1, block, out)


@kernel
def _jacobian(
    model: ForwardModel, work: Workspace, atmospheres: np.ndarray, block: np.ndarray, out: np.ndarray
) -> None:
    _sweep(model, work, atmospheres, N_COLUMNS, block, out)


@inline
def _sweep(
    model: ForwardModel,
    work: Workspace,
    atmospheres: np.ndarray,
    columns: int,
    block: np.ndarray,
    out: np.ndarray,
) -> None:
    samples, strip = len(model.band), lanes(work.strip)
    for first in range(0, len(atmospheres), LANES):
        for lane in range(LANES):
            for p in range(N_PARAMETERS):
                work.atmosphere[p, lane] = atmospheres[min(first + lane, len(atmospheres) - 1), p]
        begin(model, work)
        for start in range(0, samples, STRIP):
            for slot in range(observe(model, work, start, columns > 1)):
                for s in range(4):
                    for column in range(columns):
                        lanes(block)[(s * columns + column) * samples + start + slot] = strip[s, column, slot]
        store_rows(block, out, first)
