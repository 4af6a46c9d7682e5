"""Continuum level, noise and quiet profile, from a sample of a scan."""

from typing import NamedTuple

import numpy as np

from solarflow.calibration.noise import measure_noise, noise_exponent
from solarflow.errors import SolarflowError
from solarflow.fitting.estimates import DETECTED, estimate
from solarflow.fitting.screening import NOISE_FLOOR, filled_with_zeros
from solarflow.physics.instrument import Instrument
from solarflow.simd.arrays import read_only
from solarflow.variables import STOKES

#: Peak polarization, as a share of the continuum, below which a pixel counts as quiet Sun.
QUIET_POLARIZATION = 0.01
#: Beyond this, the squares that a fit sums leave the range of float32.
_CONTINUUM_RANGE = (1e-10, 1e15)
#: More noise than this, for each Stokes parameter, is no simulation's rounding. In I the lines' wings add to it.
_NOISY = NOISE_FLOOR * np.array([10, 2, 2, 2])
#: Darker than this share of the disc, a pixel may be sky.
_DARKEST = 0.05
UNKNOWN_NOISE = "The noise cannot be told from the signal in so few pixels and wavelengths. Pass noise (--noise)."


class Measurement(NamedTuple):
    """In the units of the profiles. Without a usable pixel, the numbers are NaN; so is a noise that cannot be told."""

    continuum: float
    noise: np.ndarray  # (stokes,)
    quiet_profile: np.ndarray | None
    quiet_pixels: int
    quiet: np.ndarray | None = None  # which pixels those are
    noise_exponent: float = 0.0  # as in a `Calibration`


def measure(
    instrument: Instrument,
    sample: np.ndarray,
    used: np.ndarray,
    noise: np.ndarray | None = None,
    least: int = 1,
) -> Measurement:
    """Measure (..., stokes, sample) profiles, and their `noise` unless it is given.

    With fewer than `least` quiet pixels there is no quiet profile, and the continuum is that of the
    brightest tenth.
    """
    sample = read_only(sample.reshape(-1, *sample.shape[-2:]))
    found = estimate(instrument, sample, used)
    if not found.physical.any():
        return Measurement(np.nan, np.full(4, np.nan) if noise is None else noise, None, 0)
    # A high percentile, so that a field of view that is mostly sky or spot still finds the disc.
    bright = np.percentile(found.continuum[found.physical], 99, method="lower")
    if not _CONTINUUM_RANGE[0] <= bright <= _CONTINUUM_RANGE[1]:
        raise SolarflowError(
            f"The continuum is about {bright:.1g}; it must lie between {_CONTINUUM_RANGE[0]:g} and "
            f"{_CONTINUUM_RANGE[1]:g}. Divide the profiles by a typical value."
        )
    lit = found.physical & (found.continuum > 0.5 * bright)
    exponent, usual = 0.0, bright
    if noise is None:
        measured = lit & (found.power > 0)
        measured = measured if measured.any() else lit
        noise = _checked_noise(instrument, sample[measured], used, bright)
        if (noise > _NOISY * bright).any():
            on_disc = found.physical & (found.continuum > _DARKEST * bright) & ((found.power > 0) | ~used[1:].any())
            exponent = noise_exponent(instrument, sample[on_disc], used, found.continuum[on_disc])
            usual = np.median(found.continuum[measured])
    level = np.nan_to_num(noise[1:]).max(initial=0, where=used[1:])
    if (whole := lit & ~filled_with_zeros(found, used, level, bright)).any():
        lit = whole
    threshold = np.maximum(QUIET_POLARIZATION * found.continuum, DETECTED * level)
    quiet = lit & (found.peak < threshold)
    if quiet.sum() < least:
        result = Measurement(float(np.percentile(found.continuum[lit], 90)), noise, None, 0)
    else:
        profile = np.where(instrument.mask, np.nan, sample[quiet, 0].astype(np.float64)).mean(axis=0)
        result = Measurement(
            float(profile[instrument.continuum_samples].mean()), noise, profile, int(quiet.sum()), quiet
        )
    return result._replace(noise=noise * (result.continuum / usual) ** exponent, noise_exponent=exponent)


def _checked_noise(instrument: Instrument, sample: np.ndarray, used: np.ndarray, continuum: float) -> np.ndarray:
    """No lower than the kernel's accuracy. Refuses noisy profiles in which a Stokes parameter is all zeros."""
    empty = used & ~sample[..., ~instrument.mask].any(axis=(0, 2))
    noise = measure_noise(instrument, sample, used & ~empty, continuum)
    if empty.any() and (noise > _NOISY * continuum).any():
        names, others = ("".join(np.array(STOKES)[among]) for among in (empty, used & ~empty))
        raise SolarflowError(
            f"Stokes {', '.join(names)} is zero in every sampled pixel, which is no measurement. Leave it out: "
            f'stokes = "{others}" in a description (--instrument), or a weight of 0 for an array.'
        )
    return np.asarray(np.maximum(noise, NOISE_FLOOR * continuum))
