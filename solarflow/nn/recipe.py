"""What every strategy's batches and networks have in common."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from solarflow.fitting.problem import Problem
from solarflow.nn.samples import Window

BATCH_SIZE, VALIDATION_SIZE = 15_000, 500
#: The share of a normal distribution within one standard deviation.
ONE_SIGMA = 0.6827
#: Inputs this far beyond those of training, as a share of their half range, still count as familiar.
_MARGIN = 0.15

Tensors = Mapping[str, np.ndarray]


class Recipe(NamedTuple):
    """All that a worker needs to make any batch."""

    problem: Problem
    prior: Any  # as the atmosphere's `Training` takes it
    seed: int
    window: Window
    #: The strategy's fixed preprocessing, as it is saved with the weights.
    tensors: Tensors

    def generator(self, number: int) -> np.random.Generator:
        """The random numbers of one batch, which is then the same wherever it is made."""
        return np.random.default_rng([self.seed, number])


class Prediction(NamedTuple):
    """A network's answer for a block of pixels."""

    parameters: np.ndarray
    errors: np.ndarray
    summary: np.ndarray  # as in `Fits`, or with no columns
    unfamiliar: np.ndarray  # outside what it was trained on


def familiar_range(inputs: np.ndarray) -> np.ndarray:
    """(2, input): the middle of each input's range over these rows, and how far from it is still familiar."""
    low, high = inputs.min(axis=0), inputs.max(axis=0)
    return np.array([(low + high) / 2, (1 + _MARGIN) * (high - low) / 2 + 0.05], np.float32)
