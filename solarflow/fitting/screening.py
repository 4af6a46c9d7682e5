"""Which pixels can be fitted, and with which model."""

from typing import NamedTuple

import numpy as np

from solarflow.fitting.estimates import Estimates, estimate
from solarflow.fitting.problem import Problem
from solarflow.variables import Status

#: Share of the quiet continuum below which a pixel is off the limb. The darkest umbrae have 0.05.
OFF_LIMB = 0.02
#: The kernel's own accuracy, as a share of the continuum. No noise estimate is lower.
NOISE_FLOOR = 5e-5


class Block(NamedTuple):
    """Pixels ready to fit."""

    profiles: np.ndarray  # (pixel, stokes, sample)
    weight: np.ndarray  # (pixel or 1, stokes, sample): weight / noise, and 0 where masked
    gain: np.ndarray  # (pixel or 1,): multiplies it, where the noise follows the brightness
    noise: np.ndarray  # (2, pixel or 1): typical of I, and of the polarization
    estimates: Estimates
    usable: np.ndarray
    simple: np.ndarray  # where the atmosphere's simplest form is fitted
    status: np.ndarray


def filled_with_zeros(found: Estimates, used: np.ndarray, noise: np.ndarray | float, continuum: float) -> np.ndarray:
    """Where Q, U and V are exactly 0, which no measurement with `noise` gives. A simulation without any does."""
    return np.asarray((found.power == 0) & used[1:].any() & (noise > 2 * NOISE_FLOOR * continuum))


def screen(problem: Problem, profiles: np.ndarray, noise: np.ndarray) -> Block:
    """Sort (pixel, stokes, sample) profiles, whose `noise` has three axes that broadcast with them."""
    found = estimate(problem.instrument, profiles, problem.used)
    counted = problem.used[:, None] & ~problem.instrument.mask
    noise = np.broadcast_to(noise, (len(noise), *counted.shape))
    known = (noise > 0) & np.isfinite(noise)
    weight = np.divide(
        problem.settings.weights[:, None], noise, np.zeros(noise.shape, np.float32), where=known & counted
    )
    by_stokes = np.mean(noise, axis=2, where=~problem.instrument.mask)
    typical = by_stokes[:, 1:][:, problem.used[1:]].mean(axis=1) if problem.used[1:].any() else by_stokes[:, 0]
    intensity = by_stokes[:, 0] if problem.used[0] else typical

    bright = found.continuum > np.maximum(OFF_LIMB * problem.continuum, 3 * typical)
    usable = found.physical & bright & known.all(axis=(1, 2), where=counted)
    usable &= ~filled_with_zeros(found, problem.used, typical, problem.continuum)
    gain = np.ones(1, np.float32)
    if exponent := float(problem.calibration.noise_exponent):
        gain = np.where(usable, found.continuum / np.float32(problem.continuum), 1) ** np.float32(-exponent)
        intensity, typical = intensity / gain, typical / gain
    simple, status = problem.atmosphere.simplify(problem, found, typical)
    status[~usable] = Status.BAD_INPUT
    return Block(profiles, weight, gain, np.stack([intensity, typical]), found, usable, simple, status)
