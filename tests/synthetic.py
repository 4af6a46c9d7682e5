"""Synthetic atmospheres and observations for tests and benchmarks, independent of the training prior."""

from dataclasses import replace

import numpy as np
import xarray as xr

import solarflow as sf
from solarflow.atmospheres.milne_eddington.parameters import NAMES

NOISE = 1e-3
PLAIN = {"filling_factor": 1}
HINODE = sf.Instrument.named("hinode-sp")
SHARP = replace(HINODE, psf_fwhm=None, name="custom")
SIX_POINTS = sf.Instrument(6173.3356 + 0.0688 * (np.arange(6) - 2.5), ["6173"])


def atmospheres(count, seed=0):
    """Fields of 0–300, 300–1500 and 1500–3000 G in shares of 40, 35 and 25%, dimming above 1.2 kG."""
    rng = np.random.default_rng(seed)
    edges = np.array([0, 300, 1500, 3000])
    kind = rng.choice(3, count, p=[0.40, 0.35, 0.25])
    field = rng.uniform(edges[kind], edges[kind + 1])
    continuum = rng.uniform(0.85, 1.15, count) * np.interp(field, [1200, 3000], [1, 0.3])
    source = continuum * rng.uniform(0.1, 0.35, count)
    columns = [
        field,
        np.degrees(np.arccos(rng.uniform(-1, 1, count))),
        rng.uniform(0, 180, count),
        rng.normal(0, 1.2, count),
        rng.uniform(22, 40, count),
        np.exp(rng.uniform(np.log(5), np.log(50), count)),
        rng.uniform(0.05, 0.5, count),
        source,
        continuum - source,
    ]
    return as_dataset(np.stack(columns, axis=1))


def partly_filled(count, seed=0):
    """The same atmospheres, in 20 to 95% of each pixel."""
    rng = np.random.default_rng([seed, 1])
    filling, shift = rng.uniform(0.2, 0.95, count), rng.normal(0, 1, count)
    return atmospheres(count, seed).assign(filling_factor=("pixel", filling), quiet_shift=("pixel", shift))


def quiet_profile(instrument):
    atmosphere = as_dataset(np.array([[0, 0, 0, 0, 32, 18, 0.25, 0.25, 0.75]]))
    return sf.synthesize(atmosphere, instrument).values[0, 0]


def observe(atm, instrument, noise=NOISE, seed=0, quiet=None):
    """Noisy profiles. `noise` is one number, or one for each Stokes parameter."""
    clean = sf.synthesize(atm, instrument, quiet)
    sigma = np.reshape(noise, (-1, 1)).astype(np.float32)
    return clean + sigma * np.random.default_rng([seed, 2]).standard_normal(clean.shape, dtype=np.float32)


def as_dataset(rows):
    return xr.Dataset({name: ("pixel", column) for name, column in zip(NAMES, np.transpose(rows), strict=False)})


def as_rows(atm):
    return np.stack([atm[name].values.ravel() for name in NAMES if name in atm], axis=1).astype(float)


def mean_square(obs, fit, noise=NOISE):
    """χ² / N of each pixel."""
    return (((np.asarray(obs) - np.asarray(fit)) / np.reshape(noise, (-1, 1))) ** 2).mean(axis=(-2, -1))


def at_noise_level(obs, fit):
    """The share of pixels with χ² / N < 1 + 3 √(2 / N)."""
    return (mean_square(obs, fit) < 1 + 3 * np.sqrt(2 / (4 * obs.shape[-1]))).mean()


def miss(atm, truth, name):
    difference = atm[name].values - truth[name].values
    return abs((difference + 90) % 180 - 90 if name == "azimuth" else difference)


def coverage(atm, truth, name, among):
    """The share of the chosen pixels whose truth lies within one stated error."""
    return (miss(atm, truth, name) < atm[f"{name}_error"].values)[np.asarray(among)].mean()
