"""Training batches for the projected method.

The input is a distorted, noisy profile. The target is its least-squares fit, started from the
atmosphere that made it, so the network learns the projection onto the model that the fit performs.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solarflow.fitting.levenberg_marquardt import Stopping
from solarflow.fitting.problem import WEAK_POLARIZATION, Problem
from solarflow.fitting.solver import fit_block
from solarflow.fitting.triage import Block, triage
from solarflow.nn import inference
from solarflow.nn.features import describe
from solarflow.nn.targets import encode
from solarflow.physics.synthesis import forward_model, synthesize_profiles
from solarflow.simulation.distortions import add_noise, distorted_profiles
from solarflow.simulation.prior import draw_atmospheres, draw_quiet_sun, log_uniform
from solarflow.variables import FILLING, NAMES

BATCH_SIZE = 15_000
#: Profiles that share a quiet profile, a noise level and line shifts, as those of one scan do.
_SCAN_SIZE = 500
_PROJECTION = Stopping(damping=3e-3, iterations=15, tolerance=0.2)
_CLEAN_SHARE = 0.25
_MAX_SAMPLES, _COMPONENTS = 512, 28
#: The network sees samples this near a line, in km/s.
_REACH = 23.8


class Recipe(NamedTuple):
    """All that a worker needs to make any batch."""

    problem: Problem
    seed: int
    samples: np.ndarray
    basis: np.ndarray  # (stokes, component, sample)


class Batch(NamedTuple):
    """Rows of training data."""

    inputs: np.ndarray
    targets: np.ndarray
    #: What errors are calibrated against: the truth if the model has one, else the fit plus a draw of its error.
    plausible: np.ndarray
    frame: np.ndarray  # (pixel, 4): the fields of `Frame`


def new_recipe(problem: Problem, seed: int) -> Recipe:
    """Choose the samples, and find the principal components of simulated profiles on them."""
    instrument = problem.instrument
    samples = np.flatnonzero((abs(instrument.line_offset) < _REACH) & ~instrument.mask)
    samples = samples[:: 1 + (len(samples) - 1) // _MAX_SAMPLES]
    identity = np.tile(np.eye(len(samples)), (4, 1, 1))
    spectra = make_batch(Recipe(problem, seed, samples, identity), 0, 5000).inputs[:, : 4 * len(samples)]
    basis = []
    for stokes in np.split(spectra.astype(float), 4, axis=1):
        power, vectors = np.linalg.eigh(stokes.T @ stokes / len(stokes))
        spread = np.sqrt(power[::-1][:_COMPONENTS].clip(min=0))
        # Whitened only in part: the last components are mostly noise.
        basis.append((vectors[:, ::-1][:, :_COMPONENTS] / (spread + 0.05 * spread[0] + 1e-6)).T)
    return Recipe(problem, seed, samples, np.array(basis, np.float32))


def make_batch(recipe: Recipe, number: int, size: int = BATCH_SIZE, clean_share: float = _CLEAN_SHARE) -> Batch:
    """Batch `number` of a recipe. It is the same wherever it is made."""
    rng = np.random.default_rng([recipe.seed, number])
    projection = inference.pack(recipe.basis, [])
    parts = []
    for first in range(0, size, _SCAN_SIZE):
        distorted = rng.random() >= clean_share
        problem, block, truth = _simulate_scan(rng, recipe.problem, min(_SCAN_SIZE, size - first), distorted)
        # The truth is a poor start for a fit that has lost its filling factor.
        lost = block.plain & (truth[:, FILLING] < 1)
        fits = fit_block(problem, block, np.where(lost[:, None], block.survey.guess, truth), _PROJECTION)
        frame, table = describe(problem, block)
        with np.errstate(all="ignore"):  # in unusable pixels, which are dropped
            targets = encode(fits.parameters, frame)
        if not problem.used[1:3].any():
            targets[:, 3:5] = 0  # no azimuth to learn
        plausible = fits.parameters + fits.errors * rng.standard_normal(fits.errors.shape)
        if not distorted:
            plausible[~lost] = truth[~lost]
        part = Batch(
            inference.run(projection, block.profiles, recipe.samples, problem.used, table),
            targets,
            plausible.astype(np.float32),
            np.column_stack(frame),
        )
        kept = block.usable & np.isfinite(np.concatenate(part, axis=1)).all(axis=1)
        parts.append([array[kept] for array in part])
    order = rng.permutation(sum(len(part[0]) for part in parts))
    return Batch(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))


def _simulate_scan(
    rng: np.random.Generator, base: Problem, count: int, distorted: bool
) -> tuple[Problem, Block, np.ndarray]:
    instrument, lines = base.instrument, len(base.instrument.lines)
    zero = rng.normal(0, 0.4) + rng.normal(0, 0.1, lines)
    # Real lines are not quite where, or quite as strong as, the model takes them to be.
    actual = replace(instrument, lines=[replace(x, log_gf=x.log_gf + rng.normal(0, 0.04)) for x in instrument.lines])
    actual_zero = zero + rng.normal(0, 0.05, lines)

    granules = draw_quiet_sun(rng, 32, instrument.stretch)
    granulation = synthesize_profiles(forward_model(actual, None, actual_zero + rng.normal(0, 0.15)), granules)[:, 0]
    quiet = granulation.mean(axis=0)
    problem = replace(
        base,
        quiet_profile=quiet if base.two_components else None,
        velocity_zero=zero,
        weak_polarization=WEAK_POLARIZATION * rng.uniform(0.5, 1.5),
    )
    truth = draw_atmospheres(rng, count, instrument.stretch)
    filling = truth[:, FILLING].copy()
    for name, value in base.fixed.items():
        truth[:, NAMES.index(name)] = value

    if not distorted:
        profiles = synthesize_profiles(problem.forward_model(plain=False), truth)
    else:
        if not base.two_components:  # a one-component fit, too, meets unresolved fields on the Sun
            truth[:, FILLING] = np.where(rng.random(count) < 0.5, filling, 1)
        model = forward_model(actual, granulation[:3].mean(axis=0), actual_zero)
        profiles = distorted_profiles(rng, instrument, model, truth, rng.uniform(0.2, 2.2, count))
    noise = np.repeat(log_uniform(rng, 2.5e-4, 4e-3, 1), 4)
    if rng.random() < (0.7 if distorted else 0.2):  # lossy compression and flat fields spoil I
        noise[0] = max(noise[0], log_uniform(rng, 2e-3, 1.2e-2, 1)[0])
    problem = problem.for_noise(noise)
    block = triage(problem, add_noise(rng, profiles, noise[:, None]), noise[None, :, None])
    if problem.may_hold_filling:
        block.plain[:] |= rng.random(count) < 0.1
    return problem, block, truth
