"""Training the paper's perceptrons (its sections 2.1 to 5)."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from solarflow.atmospheres.milne_eddington.parameters import GRADIENT, SOURCE
from solarflow.nn.paper import network
from solarflow.nn.paper.batches import Batch, make_batch
from solarflow.nn.paper.network import BOTTLENECK, LAYERS, propagate, standardise
from solarflow.nn.paper.targets import decode, free_targets
from solarflow.nn.recipe import BATCH_SIZE, ONE_SIGMA, Recipe, Tensors, familiar_range
from solarflow.nn.training.devices import to_host
from solarflow.nn.training.stage import Stage

MAX_ITERATIONS, PATIENCE = 500, 50
#: Rows of one iteration. Descending on all 15000 at once, as the paper did, took it two days.
_MINIBATCH = 256
_ERROR_BINS = 12


def with_scales(recipe: Recipe, distorted: bool) -> Recipe:
    """Add the means and standard deviations that standardise inputs and targets."""
    batch, used = make_batch(recipe, 0, distorted), recipe.problem.used
    polarized = np.repeat(np.arange(4)[used] > 0, batch.inputs.shape[1] // used.sum())
    scales = {"input_scale": _scale(batch.inputs), "target_scale": _scale(batch.targets)}
    return recipe._replace(tensors={**scales, "polarized": polarized})


def initial_weights(rng: np.random.Generator, name: str, count: int, sizes: Sequence[int]) -> Tensors:
    """`count` perceptrons, normal with an amplitude of one over the neurons of the layer that feeds them."""
    return {
        f"{name}.{layer}.{part}": rng.normal(0, 1 / inputs, (count, rows, outputs)).astype(np.float32)
        for layer, (inputs, outputs) in enumerate(pairwise(sizes))
        for part, rows in (("weight", inputs), ("bias", 1))
    }


class _Perceptrons(Stage):
    """Least squares on one batch at a time."""

    name: str

    def __init__(self, recipe: Recipe, initial: Tensors, device: torch.device, distorted: bool) -> None:
        super().__init__(recipe, initial, device)
        self.make_batch = partial(make_batch, recipe, distorted=distorted)

    @abstractmethod
    def pairs(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Standardised (pixel, input) and (perceptron, pixel, output)."""

    def remember(self, batch: Batch, epoch: int) -> None:
        """Only this batch is learnt from."""
        self.inputs, self.targets = (torch.tensor(array, device=self.device) for array in self.pairs(batch))

    def learn(self, rng: np.random.Generator, start: float, end: float) -> None:
        """Up to 500 iterations, or until 50 bring no improvement in the running mean of the loss."""
        best, best_iteration, running = np.inf, 0, 0.0
        for iteration in range(MAX_ITERATIONS):
            loss = self._loss(torch.from_numpy(rng.integers(BATCH_SIZE, size=_MINIBATCH)))
            self.optimizer.step(loss, (start + end) / 2)
            running += (float(loss.detach()) - running) / min(iteration + 1, 20)
            if running < best:
                best, best_iteration = running, iteration
            if iteration - best_iteration >= PATIENCE:
                break

    @torch.no_grad()
    def validate(self) -> float:
        """The mean squared error of the standardised outputs."""
        return float(self._loss(slice(BATCH_SIZE, None)))

    def _loss(self, rows: torch.Tensor | slice) -> torch.Tensor:
        return torch.nn.functional.mse_loss(
            propagate(self.weights, self.name, self.inputs[rows]), self.targets[:, rows]
        )


class ProjectorStage(_Perceptrons):
    """The auto-associative network, from distorted profiles through the bottleneck to clean ones."""

    name = "projector"

    def __init__(self, recipe: Recipe, width: int | None, device: torch.device) -> None:
        inputs = recipe.tensors["input_scale"].shape[1]
        sizes = (inputs, width or inputs, BOTTLENECK, width or inputs, inputs)
        super().__init__(recipe, initial_weights(recipe.generator(0), self.name, 1, sizes), device, True)

    def pairs(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Both on the inputs' scale."""
        scale = self.recipe.tensors["input_scale"]
        return standardise(batch.inputs, scale), standardise(batch.clean, scale)[None]

    def finish(self, more: Callable[[Callable[[int], Any], int], list[Any]]) -> Tensors:
        """The bottleneck is standardised in its turn."""
        weights, inputs = to_host(self.weights), self.pairs(more(self.make_batch, 1)[0])[0]
        return {**weights, "feature_scale": _scale(propagate(weights, self.name, inputs, range(LAYERS // 2))[0])}


class InverterStage(_Perceptrons):
    """One network for each free parameter. They share nothing but their batches."""

    name = "inverter"

    def __init__(self, recipe: Recipe, width: int | None, device: torch.device, distorted: bool) -> None:
        self.free, inputs = free_targets(recipe.problem.settings.fixed), recipe.tensors["input_scale"].shape[1]
        sizes = (BOTTLENECK if "feature_scale" in recipe.tensors else inputs, *[width or inputs] * (LAYERS - 1), 1)
        initial = initial_weights(recipe.generator(0), self.name, self.free.sum(), sizes)
        super().__init__(recipe, initial, device, distorted)

    def pairs(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each target goes to its own perceptron."""
        targets = standardise(batch.targets, self.recipe.tensors["target_scale"])[:, self.free]
        return network.features(self.recipe.tensors, batch.inputs), np.ascontiguousarray(targets.T[:, :, None])

    def finish(self, more: Callable[[Callable[[int], Any], int], list[Any]]) -> Tensors:
        """The errors are the 68% quantile of the misses on new profiles, in bins of polarization."""
        tensors = {**self.recipe.tensors, **to_host(self.weights)}
        batch = Batch(*map(np.concatenate, zip(*more(self.make_batch, 3), strict=True)))
        outputs, frame = network.forward(tensors, batch.inputs), batch.frame.T
        miss = self.recipe.problem.atmosphere.training.misses(
            network.atmospheres(tensors, self.recipe.problem.settings.fixed, outputs, frame),
            decode(batch.targets, *frame),
        )
        miss[:, SOURCE : GRADIENT + 1] /= frame[1, :, None]
        signal = network.signal_of(tensors, batch.inputs)
        bins = np.array_split(np.argsort(signal), _ERROR_BINS)
        errors = [[np.median(signal[rows]), *np.quantile(miss[rows], ONE_SIGMA, axis=0)] for rows in bins]
        return {**tensors, "errors": np.array(errors, np.float32).T, "familiar": familiar_range(batch.inputs)}


def _scale(rows: np.ndarray) -> np.ndarray:
    return np.array([rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float) + 1e-6], np.float32)
