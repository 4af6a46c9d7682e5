"""Pixels that a magnetic element shares with field-free light, mixed by `exact` and not by the package."""

import numpy as np
import xarray as xr

import solarflow as sf

import exact
from synthetic import HINODE, NOISE

FLUX = ("los_flux_density", "transverse_flux_density")
BINS = ((0.01, 0.03), (0.03, 0.1), (0.1, 0.3), (0.3, 0.7))
_FINE = np.arange(HINODE.wavelength[0] - 0.05, HINODE.wavelength[-1] + 0.05, 0.008)
_RESPONSE = exact.gaussian(HINODE.psf_fwhm)(_FINE - HINODE.wavelength[:, None])


def pixels(field, inclination, filling, brightness=1.0, seed=0, noise=NOISE):
    """Hinode's profiles, and their truth. An element moves against the rest of its pixel, and has another width."""
    field, inclination, filling, brightness = np.broadcast_arrays(field, inclination, filling, brightness)
    rng, count = np.random.default_rng(seed), len(field)
    azimuth, surface = rng.uniform(0, 180, count), rng.uniform(0.2, 0.35, count)
    shape = [rng.uniform(26, 36, count), rng.uniform(10, 28, count), rng.uniform(0.15, 0.35, count)]
    light = [surface * brightness, (1 - surface) * brightness]
    element = np.column_stack([field, inclination, azimuth, rng.normal(0, 0.8, count), *shape, *light])
    rest = element * (np.arange(9) > 0)
    element[:, 3] += rng.normal(0, 0.7, count)
    element[:, 4] *= rng.lognormal(0, 0.1, count)
    share = filling[:, None, None]
    fine = share * exact.stokes(element, _FINE, HINODE.lines) + (1 - share) * exact.stokes(rest, _FINE, HINODE.lines)
    profiles = fine @ (_RESPONSE / _RESPONSE.sum(axis=1, keepdims=True)).T + rng.normal(0, noise, (count, 4, 112))
    density, angle = filling * field, np.radians(inclination)
    truth = {"field_strength": field, "inclination": inclination, "azimuth": azimuth, "filling_factor": filling}
    truth |= dict(zip(FLUX, (density * np.cos(angle), density * np.sin(angle)), strict=True))
    return (
        xr.DataArray(profiles.astype("f4"), dims=("pixel", "stokes", "wavelength")),
        xr.Dataset({name: ("pixel", values.astype(float)) for name, values in truth.items()}),
    )


def elements(count, filling, mu=1.0, seed=0):
    """Upright kilogauss fields in a range of filling factors, in pixels of 0.8 to 1.2 times the local brightness."""
    rng = np.random.default_rng([seed, 1])
    tilt = abs(np.degrees(np.arccos(mu)) + rng.normal(0, 8, count)).clip(max=82)
    inclination = np.where(rng.random(count) < 0.5, tilt, 180 - tilt)
    brightness = rng.uniform(0.8, 1.2, count) * (0.4 + 0.6 * mu)
    return pixels(rng.uniform(1200, 1700, count), inclination, np.geomspace(*filling, count), brightness, seed)


def weak_fields(count, field, seed=0):
    """Of any direction, filling their pixels."""
    rng = np.random.default_rng([seed, 1])
    return pixels(field, np.degrees(np.arccos(rng.uniform(-1, 1, count))), 1.0, rng.uniform(0.8, 1.2, count), seed)


def flux_ratio(atm, truth, among=True):
    """The measured line-of-sight flux over the true, with each pixel's counted in its true direction."""
    true = truth.los_flux_density.where(among)
    return float((atm.los_flux_density * np.sign(true)).sum() / abs(true).sum())


def within(atm, truth, name, errors=2):
    return float((abs(atm[name] - truth[name]) < errors * atm[f"{name}_error"]).mean())


def clean_twin(obs, truth, seed=0):
    """A simulated scan again, without its distortions."""
    clean = sf.synthesize(truth, HINODE)
    noisy = clean + np.random.default_rng(seed).normal(0, float(obs.noise.mean()), clean.shape).astype("f4")
    return obs.assign(profiles=noisy.variable).drop_vars("line_center")
