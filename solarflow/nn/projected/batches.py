"""Training batches for the projected strategy.

The input is a distorted, noisy profile. The target is its least-squares fit, started from the
atmosphere that made it, so the network learns the projection onto the model that the fit performs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solarflow.fitting.levenberg_marquardt import Fits
from solarflow.fitting.problem import Problem
from solarflow.fitting.solver import fit_block
from solarflow.fitting.triage import Block
from solarflow.nn.projected import inference
from solarflow.nn.projected.features import N_HARMONIC, describe, harmonics
from solarflow.nn.projected.scans import simulate_scan
from solarflow.nn.projected.targets import encode
from solarflow.nn.recipe import BATCH_SIZE, VALIDATION_SIZE, Recipe
from solarflow.nn.window import Match, Window
from solarflow.variables import FILLING, STOKES

_SCAN_SIZE, _CLEAN_SHARE = 500, 0.2
#: Principal components kept of I, Q, U, V. Once turned, U holds little but the magneto-optical signal.
_COMPONENTS = (24, 24, 16, 32)


class Batch(NamedTuple):
    """Rows of training data."""

    inputs: np.ndarray
    targets: np.ndarray
    #: What errors are calibrated against: the truth if the model has one, else the fit plus a draw of its error.
    plausible: np.ndarray
    frame: np.ndarray  # (pixel, 4): the fields of `Frame`
    emphasis: np.ndarray  # (pixel, 1): how often to learn from the row

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        """All their rows."""
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, rows: np.ndarray | slice) -> "Batch":
        """Some of the rows."""
        return Batch(*(array[rows] for array in self))


def with_basis(recipe: Recipe) -> Recipe:
    """Add the principal components of simulated profiles."""
    length = N_HARMONIC * len(harmonics(recipe.window)) or len(recipe.window.samples)
    identity = {f"basis.{name}": np.eye(length) for name in STOKES}
    spectra = make_batch(recipe._replace(tensors=identity), 0, 10_000).inputs[:, : 4 * length].astype(float)
    counts, basis = recipe.problem.used * _COMPONENTS, {}
    for name, count, stokes in zip(identity, counts, np.split(spectra, 4, axis=1), strict=True):
        power, vectors = np.linalg.eigh(stokes.T @ stokes / len(stokes))
        spread = np.sqrt(power[::-1].clip(min=0))
        # Whitened only in part: the last components are mostly noise.
        basis[name] = np.array((vectors[:, ::-1] / (spread + 0.01 * spread[0] + 1e-6)).T[:count], np.float32, order="C")
    return recipe._replace(tensors=basis)


def make_batch(
    recipe: Recipe, number: int, size: int = BATCH_SIZE + VALIDATION_SIZE, clean_share: float = _CLEAN_SHARE
) -> Batch:
    """Batch `number` of a recipe, shuffled."""
    rng, window = recipe.generator(number), recipe.window
    encoder = inference.pack(window, recipe.tensors, layers=False)
    parts: list[Batch] = []
    while (missing := size - sum(len(part.inputs) for part in parts)) > 0 and len(parts) < 2 + size // 50:
        distorted = rng.random() >= clean_share
        problem, block, truth = simulate_scan(rng, recipe, min(_SCAN_SIZE, missing + 50), distorted)
        # The truth is a poor start for a fit that has lost its filling factor.
        lost = block.plain & (truth[:, FILLING] < 1)
        fits = fit_block(problem, block, np.where(lost[:, None], block.survey.guess, truth))
        plausible = draw_plausible(rng, fits)
        if not distorted:
            plausible[~lost] = truth[~lost]
        parts.append(training_rows(problem, block, fits, plausible, encoder, window, Match.own(window)))
    whole = Batch.join(parts)
    return whole.take(rng.permutation(len(whole.inputs))[:size])


def draw_plausible(rng: np.random.Generator, fits: Fits) -> np.ndarray:
    """Atmospheres that the fitted profiles could have come from."""
    return fits.parameters + fits.errors * rng.standard_normal(fits.errors.shape, np.float32)


def training_rows(
    problem: Problem,
    block: Block,
    fits: Fits,
    plausible: np.ndarray,
    encoder: inference.Packed,
    window: Window,
    match: Match,
) -> Batch:
    """A row for each usable pixel of a fitted block."""
    frame, table = describe(problem, block, window, match)
    with np.errstate(all="ignore"):  # in unusable pixels, which are dropped
        targets = encode(fits.parameters, frame)
    if not problem.used[1:3].any():
        targets[:, 3:5] = 0  # no azimuth to learn
    # One component is learnt long before two are, and those are hardest where the signal is faint.
    faint = block.survey.peak < 0.08 * block.survey.continuum
    emphasis = np.where(block.plain, 0.35, 1 + faint).astype(np.float32)[:, None]
    inputs = inference.run(encoder, block.profiles, match.samples, problem.used, table)
    rows = Batch(inputs, targets, plausible, np.column_stack(frame), emphasis)
    return rows.take(block.usable & np.isfinite(np.concatenate(rows, axis=1)).all(axis=1))
