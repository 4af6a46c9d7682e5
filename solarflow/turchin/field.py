"""Regularization of the magnetic field, in the quantities that the polarization measures.

For weak fields V is linear in f B cos γ, and Q and U in f B² sin²γ (cos 2χ, sin 2χ). These do not wrap with the
azimuth, noise does not bias them, and they do not jump where a fit starts to hold the filling factor f at 1.
"""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import erfcx, exprel

from solarflow.turchin.maps import smooth_map
from solarflow.variables import FILLING, PARAMETERS

#: From G, degrees, degrees and a fraction.
_TO_RADIANS = np.array([1, np.pi / 180, np.pi / 180, 1])
#: The standard deviation of an angle about which nothing is known.
_IGNORANCE = np.pi / np.sqrt(12)
_DETECTED = 2.5  # standard deviations


def smooth_field(values: np.ndarray, covariance: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `smooth_map`, for (y, x, 4) strength, inclination, azimuth and filling factor.

    Where the azimuth has no variance it is left out, and the transverse field is smoothed as a number.
    """
    values, covariance = values * _TO_RADIANS, covariance * np.outer(_TO_RADIANS, _TO_RADIANS)
    turning = covariance[..., 2, 2] > 0
    values[~turning, 2] = 0
    measured, jacobian = _observables(values)
    noise = _evened(measured, _transformed(jacobian, covariance), turning & (region >= 0))
    mean, narrowed = smooth_map(measured, noise, np.where(region < 0, -1, 2 * region + turning), (0, 1, 1))
    # A fit that rests near a bound of the filling factor cannot be pushed through it.
    mean[..., 3] = mean[..., 3].clip(np.minimum(values[..., 3], PARAMETERS[FILLING].bounds[0]), 1)
    found, inverse = _field(mean, narrowed, turning)
    return found / _TO_RADIANS, _capped(_transformed(inverse, narrowed)) / np.outer(_TO_RADIANS, _TO_RADIANS)


def _observables(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The three linear quantities and the filling factor, and their Jacobian."""
    strength, inclination, azimuth, filling = np.moveaxis(values, -1, 0)
    sin, cos, zero = np.sin(inclination), np.cos(inclination), np.zeros_like(strength)
    along, across = strength * cos, strength * sin
    c, s, power = np.cos(2 * azimuth), np.sin(2 * azimuth), filling * across**2
    by_strength, by_inclination = 2 * filling * across * sin, 2 * filling * across * along
    jacobian = [
        [filling * cos, -filling * across, zero, along],
        [by_strength * c, by_inclination * c, -2 * power * s, across**2 * c],
        [by_strength * s, by_inclination * s, 2 * power * c, across**2 * s],
        [zero, zero, zero, zero + 1],
    ]
    return np.stack([filling * along, power * c, power * s, filling], axis=-1), _matrices(jacobian)


def _evened(measured: np.ndarray, noise: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Give pixels whose transverse field is lost in noise the round error that is usual around them.

    Their own is linearised about noise, and is too small wherever an angle's error has reached its cap.
    """
    # The larger axis of the ellipse is the one that no cap has cut.
    largest = (noise[..., 1, 1] + noise[..., 2, 2]) / 2
    largest += np.hypot((noise[..., 1, 1] - noise[..., 2, 2]) / 2, noise[..., 1, 2])
    power = measured[..., 1] ** 2 + measured[..., 2] ** 2
    faint = among & (power < (2 * _DETECTED) ** 2 * largest)
    weight, total = (gaussian_filter(part, 2.0, mode="constant") for part in (faint * 1.0, faint * np.sqrt(largest)))
    usual = np.divide(total, weight, np.zeros_like(total), where=faint) ** 2
    lost = faint & (power < _DETECTED**2 * usual)
    noise = noise.copy()
    noise[lost, 1:3], noise[lost, :, 1:3] = 0, 0
    noise[lost, 1, 1] = noise[lost, 2, 2] = np.maximum(usual, largest)[lost]
    return noise


def _field(mean: np.ndarray, covariance: np.ndarray, turning: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `_observables`, without the bias of the noise that is left, and its Jacobian."""
    flux, q, u, filling = np.moveaxis(mean, -1, 0)
    filling, zero = np.maximum(filling, 1e-6), np.zeros_like(flux)
    power, spread = np.hypot(q, u), (covariance[..., 1, 1] + covariance[..., 2, 2]).clip(1e-12) / 2
    unbiased = np.where(turning, _length(power, spread), _positive_mean(q, np.sqrt(2 * spread)))
    along, across, double = flux / filling, np.sqrt(unbiased / filling), np.arctan2(u, q) * turning
    values = np.stack([np.hypot(along, across), np.arctan2(across, along), double / 2 % np.pi, filling], axis=-1)

    # The root's slope is infinite at zero, so it is taken no nearer to zero than the error allows.
    power = np.maximum(np.where(turning, power, unbiased), np.sqrt(spread / 2))
    across, c, s = np.sqrt(power / filling), np.cos(double), np.sin(double)
    strength = np.hypot(along, across)
    d_along = np.array([1 / filling, zero, zero, -along / filling])
    d_across = np.array([zero, c / across, s / across, -across]) / (2 * filling)
    jacobian = [
        (along * d_along + across * d_across) / strength,
        (along * d_across - across * d_along) / strength**2,
        [zero, -s / (2 * power), c / (2 * power), zero],
        [zero, zero, zero, zero + 1],
    ]
    return values, _matrices(jacobian)


def _length(measured: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The length of a plane vector, less the bias that noise of this variance in each component gives it."""
    return measured * (1 - exprel(-(measured**2) / variance) / 2)


def _positive_mean(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The mean of the part of a normal distribution that lies above zero."""
    return (mean + deviation * np.sqrt(2 / np.pi) / erfcx(-mean / (deviation * np.sqrt(2)))).clip(0)


def _capped(covariance: np.ndarray) -> np.ndarray:
    """With no angle less certain than one that is unknown."""
    scale = np.ones(covariance.shape[:-1])
    for angle in (1, 2):
        scale[..., angle] = _IGNORANCE / np.sqrt(np.maximum(covariance[..., angle, angle], _IGNORANCE**2))
    return covariance * scale[..., None] * scale[..., None, :]


def _transformed(jacobian: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return jacobian @ covariance @ np.swapaxes(jacobian, -1, -2)


def _matrices(rows: list) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(np.array(rows), (0, 1), (-2, -1)))
