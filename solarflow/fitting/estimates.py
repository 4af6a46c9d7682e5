"""One pass over the profiles before any fit: their extremes, and the classical estimates of field and velocity."""

from typing import NamedTuple

import numpy as np

from solarflow.physics.absorption import LORENTZ
from solarflow.physics.instrument import Instrument
from solarflow.simd.arrays import lane_array, lanes, read_only
from solarflow.simd.compiling import inline, kernel
from solarflow.simd.functions import arctan2, maximum, minimum, modulo
from solarflow.simd.lanes import LANES, Lanes, broadcast, sqrt, where
from solarflow.simd.transpose import load_rows, store_rows
from solarflow.variables import SPEED_OF_LIGHT

#: Noise alone peaks at 3.5 standard deviations in 112 samples, and passes 5 in 0.2% of pixels.
DETECTED = 5.0
_WINDOW = 20.0  # km/s on each side of the line
_CONTINUUM, _DARKEST, _BRIGHTEST, _PEAK, _POWER, _FIELD, _INCLINATION, _AZIMUTH, _VELOCITY = range(9)


class Estimates(NamedTuple):
    """Per pixel, over the samples and Stokes parameters in use."""

    continuum: np.ndarray
    darkest: np.ndarray
    brightest: np.ndarray
    peak: np.ndarray  # the largest √(Q² + U² + V²)
    power: np.ndarray  # the sum of Q² + U² + V²
    field_strength: np.ndarray
    inclination: np.ndarray
    azimuth: np.ndarray
    los_velocity: np.ndarray

    @property
    def physical(self) -> np.ndarray:
        """Finite, with I above zero and no more polarized light than light."""
        return np.asarray((self.darkest > 0) & (self.peak <= self.brightest))


class _Layout(NamedTuple):
    used: np.ndarray  # (stokes,)
    unmasked: np.ndarray
    continuum: np.ndarray
    window: np.ndarray  # the samples around the most sensitive line
    offset: np.ndarray  # their distances from it, km/s
    widths: np.ndarray  # and their shares of the axis
    gauss_per_velocity: float


def estimate(instrument: Instrument, profiles: np.ndarray, used: np.ndarray) -> Estimates:
    """Of (pixel, stokes, sample) profiles on rising wavelengths. `used` marks Stokes parameters."""
    line = max(instrument.lines_in_view, key=lambda line: abs(line.effective_lande))
    offset = (instrument.wavelength / line.wavelength - 1) * SPEED_OF_LIGHT
    window = np.flatnonzero((abs(offset) < _WINDOW) & ~instrument.mask)
    layout = _Layout(
        used=np.array(used),
        unmasked=np.flatnonzero(~instrument.mask),
        continuum=instrument.continuum_samples,
        window=window,
        offset=offset[window].astype(np.float32),
        widths=(np.gradient(offset[window]) if len(window) > 1 else np.ones(1)).astype(np.float32),
        gauss_per_velocity=1 / (LORENTZ * line.wavelength * SPEED_OF_LIGHT * (line.effective_lande or 1)),
    )
    rows = read_only(profiles).reshape(len(profiles), 4 * len(offset))
    out = np.empty((len(rows), len(Estimates._fields)), np.float32)
    _estimate(layout, rows, np.arange(len(rows)), lane_array(rows.shape[1]), lane_array(out.shape[1]), out)
    return Estimates(*np.ascontiguousarray(out.T))


@kernel
def _estimate(
    layout: _Layout,
    rows: np.ndarray,
    pixels: np.ndarray,
    block: np.ndarray,
    found: np.ndarray,
    out: np.ndarray,
) -> None:
    stokes, samples = lanes(block), len(block) // 4
    for first in range(0, len(rows), LANES):
        load_rows(rows, pixels, first, block)
        for s in range(1, 4):
            for sample in range(0 if layout.used[s] else samples):
                stokes[s * samples + sample] = broadcast(0.0)
        _extremes(layout, stokes, samples, lanes(found))
        _guess(layout, stokes, samples, lanes(found))
        store_rows(found, out, first)


@inline
def _extremes(layout: _Layout, stokes: Lanes, samples: int, out: Lanes) -> None:
    darkest, brightest = broadcast(np.inf), broadcast(0.0)
    peak = power = total = continuum = broadcast(0.0)
    for k in layout.unmasked:
        i, q, u, v = stokes[k], stokes[samples + k], stokes[2 * samples + k], stokes[3 * samples + k]
        square = q * q + u * u + v * v
        darkest, brightest, peak = minimum(i, darkest), maximum(i, brightest), maximum(square, peak)
        power, total = power + square, total + i
    for k in layout.continuum:
        continuum += stokes[k]
    out[_CONTINUUM] = continuum / len(layout.continuum)
    out[_DARKEST] = where(abs(total) + power < np.inf, darkest, np.nan)
    out[_BRIGHTEST], out[_PEAK], out[_POWER] = brightest, sqrt(peak), power


@inline
def _guess(layout: _Layout, stokes: Lanes, samples: int, out: Lanes) -> None:
    """Velocity and longitudinal field are from the centres of gravity of I ± V (Rees & Semel 1979).
    The second moments of Q and U go, in an optically thin line, as (B sin γ)² (cos 2χ, sin 2χ)."""
    top, area = out[_BRIGHTEST], 1e-6 * out[_BRIGHTEST]
    center = spread = q = u = v = broadcast(0.0)
    for n, k in enumerate(layout.window):
        absorbed = layout.widths[n] * (top - stokes[k])
        area += absorbed
        center += absorbed * layout.offset[n]
        spread += absorbed * layout.offset[n] * layout.offset[n]
    center /= area
    spread = maximum(spread / area - center * center, 1.0)
    per_spread = 1.0 / spread
    for n, k in enumerate(layout.window):
        x = layout.offset[n] - center
        # Tapered, or noise far from the line would outweigh the signal.
        taper = maximum(1.0 - 0.06 * x * x * per_spread, 0.0)
        curvature = layout.widths[n] * (x * x - 0.3 * spread) * (taper * taper) * (taper * taper)
        q += curvature * stokes[samples + k]
        u += curvature * stokes[2 * samples + k]
        v -= layout.widths[n] * x * stokes[3 * samples + k]
    q, u = q / area, u / area

    along = layout.gauss_per_velocity * v / area
    across = 1.9 * abs(layout.gauss_per_velocity) * sqrt(sqrt(q * q + u * u)) + 20.0
    out[_FIELD] = minimum(sqrt(along * along + across * across), 4000.0)
    out[_INCLINATION], out[_AZIMUTH] = arctan2(across, along), modulo(0.5 * arctan2(u, q), 180.0)
    out[_VELOCITY] = center
