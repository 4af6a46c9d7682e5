"""Continuum level, noise, quiet profile and velocity zero point, from a sample of a scan."""

from typing import NamedTuple

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.fitting.problem import Problem
from solarflow.fitting.solver import FROM_GUESS, fit_block
from solarflow.fitting.survey import survey
from solarflow.fitting.triage import DETECTED, triage
from solarflow.physics.instrument import Instrument
from solarflow.physics.symmetry import flank_differences, lowest
from solarflow.variables import N_PLAIN, PLAIN_MODEL, SPEED_OF_LIGHT

#: Peak polarization, as a share of the continuum, below which a pixel counts as quiet Sun.
QUIET_POLARIZATION = 0.01
#: The kernel's own accuracy, as a share of the continuum. No noise estimate is lower.
_NOISE_FLOOR = 5e-5
#: Beyond this, the squares that a fit sums leave the range of float32.
_CONTINUUM_RANGE = (1e-10, 1e15)
#: Further from every line than this, in km/s, a profile has little curvature.
_SMOOTH = 14.0


class Calibration(NamedTuple):
    """In the units of the profiles. Without a usable pixel, the numbers are NaN."""

    continuum: float
    noise: np.ndarray  # (stokes,)
    quiet_profile: np.ndarray | None
    quiet_pixels: int
    quiet: np.ndarray | None = None  # which pixels those are


def calibrate(
    instrument: Instrument,
    sample: np.ndarray,
    used: np.ndarray,
    noise: np.ndarray | None = None,
    least: int = 1,
) -> Calibration:
    """Calibrate on (pixel, stokes, sample) profiles, and measure their `noise` unless it is given.

    With fewer than `least` quiet pixels there is no quiet profile, and the continuum is that of the
    brightest tenth.
    """
    found = survey(instrument, sample, used)
    if not found.physical.any():
        return Calibration(np.nan, np.full(4, np.nan) if noise is None else noise, None, 0)
    # A high percentile, so that a field of view that is mostly sky or spot still finds the disc.
    bright = np.percentile(found.continuum[found.physical], 99, method="lower")
    if not _CONTINUUM_RANGE[0] <= bright <= _CONTINUUM_RANGE[1]:
        raise SolarflowError(
            f"The continuum is about {bright:.1g}; it must lie between {_CONTINUUM_RANGE[0]:g} and "
            f"{_CONTINUUM_RANGE[1]:g}. Divide the profiles by a typical value."
        )
    lit = found.physical & (found.continuum > 0.5 * bright)
    if noise is None:
        noise = np.maximum(_measure_noise(instrument, sample[lit], used, bright), _NOISE_FLOOR * bright)
    threshold = np.maximum(QUIET_POLARIZATION * found.continuum, DETECTED * noise[1:].max(initial=0, where=used[1:]))
    quiet = lit & (found.peak < threshold)
    if quiet.sum() < least:
        return Calibration(float(np.percentile(found.continuum[lit], 90)), noise, None, 0)
    profile = np.where(instrument.mask, np.nan, sample[quiet, 0].astype(np.float64)).mean(axis=0)
    return Calibration(float(profile[instrument.continuum_samples].mean()), noise, profile, int(quiet.sum()), quiet)


def line_velocities(instrument: Instrument, profile: np.ndarray) -> np.ndarray:
    """The velocity, in km/s, of each line's centre of symmetry in a well-sampled intensity profile."""
    trials = np.arange(-5, 5, 0.02)
    offsets = (instrument.wavelength / instrument.rest_wavelengths[:, None] - 1) * SPEED_OF_LIGHT
    known = ~instrument.mask
    differences = np.array([flank_differences(offset[known], profile[known], trials) for offset in offsets])
    return lowest((differences**2).sum(axis=2), trials)


def _measure_noise(instrument: Instrument, sample: np.ndarray, used: np.ndarray, continuum: float) -> np.ndarray:
    """From second differences in the continuum or, on a grid that has none, from a fit's residuals."""
    smooth = (abs(instrument.line_offset) > _SMOOTH) & ~instrument.mask
    # Two samples apart: resampling in a pipeline correlates the noise of neighbours.
    x = instrument.wavelength
    even = abs(x[:-4] - 2 * x[2:-2] + x[4:]) < 0.02 * (x[4:] - x[:-4])
    centers = 2 + np.flatnonzero(smooth[:-4] & smooth[2:-2] & smooth[4:] & even)
    if len(centers) < 4:
        return np.full(4, _residual_noise(instrument, sample[:: 1 + len(sample) // 1000], used, continuum))
    rows = sample[:, used]
    curvature = (rows[..., centers - 2] - 2 * rows[..., centers] + rows[..., centers + 2]).astype(np.float64)
    if len(rows) > 100:
        curvature -= curvature.mean(axis=0)  # weak lines, which all pixels share
    variance = (curvature**2).mean(axis=2) / 6
    # Particle hits and the wings of strong fields stand far above the median.
    typical = variance <= 4 * np.median(variance, axis=0)
    noise = np.zeros(4)
    noise[used] = np.sqrt(variance.mean(axis=0, where=typical))
    return noise


def _residual_noise(instrument: Instrument, sample: np.ndarray, used: np.ndarray, continuum: float) -> float:
    problem, assumed = Problem(instrument, used.astype(float), PLAIN_MODEL), 1e-3 * continuum
    block = triage(problem, sample, np.full((1, 1, 1), assumed))
    chi2 = fit_block(problem, block, stopping=FROM_GUESS).chi2[block.usable]
    freedom = problem.noise_model.points - N_PLAIN
    return float(assumed * np.sqrt(np.median(chi2) / (freedom - 2 / 3)))  # the median of a χ² distribution
