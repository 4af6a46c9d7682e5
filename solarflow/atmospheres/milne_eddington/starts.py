"""Atmospheres to start a descent from, other than a network's."""

from collections.abc import Iterator

import numpy as np

from solarflow.atmospheres.milne_eddington.parameters import (
    AZIMUTH,
    DAMPING,
    FIELD,
    FILLING,
    GRADIENT,
    INCLINATION,
    NAMES,
    OPACITY,
    SHIFT,
    SOURCE,
    VELOCITY,
    WIDTH,
)
from solarflow.fitting.estimates import Estimates

_KILOGAUSS = 1300.0


def classical(found: Estimates, stretch: float) -> np.ndarray:
    """A pixel filled by the field of the classical estimates. `stretch` scales the Doppler width."""
    start = np.tile(np.array([0, 0, 0, 0, 30 * stretch, 15, 0.3, 0, 0, 1, 0], np.float32), (len(found.peak), 1))
    for place in (FIELD, INCLINATION, AZIMUTH, VELOCITY):
        start[:, place] = getattr(found, NAMES[place])
    top = found.brightest
    with np.errstate(all="ignore"):  # in pixels that are not usable
        start[:, GRADIENT] = (1.15 * (top - found.darkest)).clip(0.5 * top, 0.9 * top)
        start[:, SOURCE] = top - start[:, GRADIENT]
    return start


def with_quiet_light(start: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """The same, where the continuum has this `contrast` to the quiet Sun's and some of it comes from there."""
    return _refilled(start, contrast, 1 - 0.3 * contrast.clip(max=1))


def alternatives(start: np.ndarray) -> Iterator[np.ndarray]:
    """Starts far enough from the classical one to end in other minima."""
    for field, width, opacity, damping, turn in ((1.4, 0.6, 3, 2, 0), (0.6, 1.5, 0.4, 0.6, 90)):
        other = start.copy()
        other[:, [FIELD, WIDTH, OPACITY, DAMPING]] *= field, width, opacity, damping
        other[:, FIELD] += 500 * (field > 1)
        other[:, AZIMUTH] = (other[:, AZIMUTH] + turn) % 180
        yield other
    for sign in (1, -1):
        other = start.copy()
        other[:, VELOCITY] += 3 * sign
        yield other


def rivals(fit: np.ndarray, contrast: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The minima that compete with a two-component fit of an asymmetric profile.

    Yields which rows of `fit` each applies to, and their starts.
    """
    # A faint quiet component, far to the red or blue, stands in for an extended wing.
    for shift in (4.5, -4.5):
        start = _refilled(fit, contrast, 1 - 0.06 * contrast.clip(max=1))
        start[:, SHIFT] = shift
        yield np.arange(len(fit)), start

    # The same polarization can come from a kilogauss field in a small part of the pixel.
    rows = np.flatnonzero(fit[:, FIELD] < 0.8 * _KILOGAUSS)
    field, filling, gamma = fit[rows, FIELD], fit[rows, FILLING], np.radians(fit[rows, INCLINATION])
    flux, linear = filling * field * np.cos(gamma), filling * (field * np.sin(gamma)) ** 2
    needed = (1.3 * (linear + np.hypot(linear, 2 * _KILOGAUSS * flux)) / (2 * _KILOGAUSS**2)).clip(0.04, 0.9)
    start = _refilled(fit[rows], contrast[rows], needed)
    start[:, FIELD], start[:, INCLINATION] = (
        _KILOGAUSS,
        np.degrees(np.arctan2(np.sqrt(linear * needed), flux)),
    )
    start[:, WIDTH] *= 0.7
    yield rows, start


def _refilled(atmospheres: np.ndarray, contrast: np.ndarray, filling: np.ndarray) -> np.ndarray:
    """Another filling factor, with about the same continuum and polarization."""
    out, old = atmospheres.copy(), atmospheres[:, FILLING]
    out[:, FIELD] *= (old / filling) ** np.where(out[:, FIELD] < 800, 0.7, 0.1)

    def element(share: np.ndarray) -> np.ndarray:
        return np.maximum((contrast - 1 + share) / share, 0.3 * contrast)

    out[:, [SOURCE, GRADIENT]] *= (element(filling) / element(old))[:, None]
    out[:, FILLING] = filling
    return out
