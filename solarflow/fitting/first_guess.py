"""A classical start for the fit: centres of gravity and moments of one line."""

import math

import numpy as np

from solarflow.physics.instrument import Instrument
from solarflow.physics.synthesis import LORENTZ
from solarflow.simd.compiling import kernel
from solarflow.variables import (
    AZIMUTH,
    DAMPING,
    FIELD,
    FILLING,
    GRADIENT,
    INCLINATION,
    N_PARAMETERS,
    OPACITY,
    SOURCE,
    SPEED_OF_LIGHT,
    VELOCITY,
    WIDTH,
)

_WINDOW = 20.0  # km/s on each side of the line


def first_guess(instrument: Instrument, profiles: np.ndarray, pixels: np.ndarray, used: np.ndarray) -> np.ndarray:
    """(pixel, parameter) for ``profiles[pixels]``, from the Stokes parameters marked in `used`.

    Velocity and longitudinal field come from the centres of gravity of I ± V (Rees & Semel 1979).
    The second moments of Q and U are, for an optically thin line, (g λ² B sin γ)² (cos 2χ, sin 2χ).
    """
    line = max(instrument.lines_in_view, key=lambda line: abs(line.effective_lande))
    offset = (instrument.wavelength / line.wavelength - 1) * SPEED_OF_LIGHT
    window = np.flatnonzero((abs(offset) < _WINDOW) & ~instrument.mask)
    widths = np.gradient(offset[window]) if len(window) > 1 else np.ones(1)
    moments = np.empty((len(pixels), 6))
    _moments(profiles, pixels, np.flatnonzero(~instrument.mask), window, offset[window], widths, used, moments)
    continuum, depth, center, circular, q, u = moments.T

    per_gauss = LORENTZ * line.wavelength * SPEED_OF_LIGHT * (line.effective_lande or 1.0)
    along, across = circular / per_gauss, np.sqrt(np.hypot(q, u)) / abs(per_gauss) + 20
    guess = np.zeros((len(pixels), N_PARAMETERS), np.float32)
    guess[:, FIELD] = np.hypot(along, across).clip(max=4000)
    guess[:, INCLINATION] = np.degrees(np.arctan2(across, along))
    guess[:, AZIMUTH] = np.degrees(np.arctan2(u, q)) / 2 % 180
    guess[:, VELOCITY] = center
    guess[:, WIDTH], guess[:, OPACITY], guess[:, DAMPING] = 30 * instrument.stretch, 15, 0.3
    guess[:, GRADIENT] = np.clip(1.15 * depth, 0.5 * continuum, 0.9 * continuum)
    guess[:, SOURCE] = continuum - guess[:, GRADIENT]
    guess[:, FILLING] = 1
    return guess


@kernel
def _moments(
    profiles: np.ndarray,
    pixels: np.ndarray,
    unmasked: np.ndarray,
    window: np.ndarray,
    offset: np.ndarray,
    widths: np.ndarray,
    used: np.ndarray,
    out: np.ndarray,
) -> None:
    for row, pixel in enumerate(pixels):
        stokes = profiles[pixel]
        continuum = 0.0
        for sample in unmasked:
            continuum = max(continuum, stokes[0, sample])
        depth, area, center = 0.0, 1e-6 * continuum, 0.0
        for k, sample in enumerate(window):
            absorbed = continuum - stokes[0, sample]
            depth = max(depth, absorbed)
            area += widths[k] * absorbed
            center += widths[k] * absorbed * offset[k]
        center /= area
        spread = 0.0
        for k, sample in enumerate(window):
            spread += widths[k] * (continuum - stokes[0, sample]) * (offset[k] - center) ** 2 / area
        q = u = v = 0.0
        for k, sample in enumerate(window):
            x = offset[k] - center
            # Tapered, or noise far from the line would outweigh the signal.
            curvature = (x * x - 0.3 * spread) * math.exp(-x * x / (4 * spread + 1e-6)) * 1.8
            q += widths[k] * curvature * stokes[1, sample] if used[1] else 0.0
            u += widths[k] * curvature * stokes[2, sample] if used[2] else 0.0
            v -= widths[k] * x * stokes[3, sample] if used[3] else 0.0
        out[row, 0], out[row, 1], out[row, 2] = continuum, depth, center
        out[row, 3], out[row, 4], out[row, 5] = v / area, 2 * q / area, 2 * u / area
