"""Training the projected strategy's network."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from solarflow.errors import SolarflowError
from solarflow.fitting.training import RestFrame
from solarflow.nn.projected.batches import Batch, make_batch
from solarflow.nn.projected.features import N_AMPLITUDES, N_STEERING, noise_terms
from solarflow.nn.projected.inference import count_blocks
from solarflow.nn.projected.network import decode
from solarflow.nn.recipe import BATCH_SIZE, ONE_SIGMA, VALIDATION_SIZE, Recipe, Tensors, familiar_range
from solarflow.nn.training.devices import reduced_precision, to_host
from solarflow.nn.training.stage import Stage
from solarflow.variables import STOKES

_MINIBATCH = 1024
#: In adaptation, the share of each minibatch that is real. The rest keeps the network from forgetting.
_REAL_SHARE = 0.25


def forward(weights: Mapping[str, torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """The network: (pixel, input) to (pixel, output). `solarflow.nn.projected.inference` is its CPU kernel."""
    stream: Any = 0.0
    for n in range(count_blocks(weights)):
        gate, value = functional.linear(x, weights[f"{n}.weight"], weights[f"{n}.bias"]).chunk(2, dim=1)
        stream = stream + (functional.silu(gate) * value).float()
        # Each block would otherwise square its input, and one unusual pixel would wreck a run.
        x = stream * torch.rsqrt(1 + stream.square().mean(dim=1, keepdim=True))
    with torch.autocast("cpu", enabled=False):
        return functional.linear(stream, weights["head.weight"], weights["head.bias"])


def initial_weights(rng: np.random.Generator, inputs: int, outputs: int, width: int, depth: int) -> Tensors:
    """Uniform within ±1/√inputs."""
    shapes = {str(n): (2 * width, width if n else inputs) for n in range(depth)} | {"head": (outputs, width)}
    return {
        f"{name}.{part}": (rng.uniform(-1, 1, size) / np.sqrt(shape[1])).astype(np.float32)
        for name, shape in shapes.items()
        for part, size in (("weight", shape), ("bias", shape[0]))
    }


class GatedStage(Stage):
    """Minibatches from the latest batches, as one costs more to make than to learn from."""

    memory, weight_decay = 40, 0.02

    def __init__(
        self, recipe: Recipe, initial: Tensors, device: torch.device, steps: int, real: Batch | None = None
    ) -> None:
        super().__init__(recipe, initial, device)
        self.make_batch, self.steps, self.real, self.filled = partial(make_batch, recipe), steps, real, 0
        self.training = recipe.problem.atmosphere.training
        self.importance = torch.tensor(self.training.importance, device=device)
        self.targets, self.errors = slice(len(self.importance)), slice(len(self.importance), None)

    def remember(self, batch: Batch, epoch: int) -> None:
        """Replace the oldest batch."""
        if len(batch.inputs) < BATCH_SIZE + VALIDATION_SIZE:
            raise SolarflowError("Almost no simulated profile is usable with these fixed parameters and this prior.")
        if not self.filled:
            self.replay = Batch(*(np.empty((self.memory * BATCH_SIZE, array.shape[1]), np.float32) for array in batch))
        first = epoch % self.memory * BATCH_SIZE
        for stored, new in zip(self.replay, batch, strict=True):
            stored[first : first + BATCH_SIZE] = new[:BATCH_SIZE]
        self.filled, self.validation = max(self.filled, first + BATCH_SIZE), batch.take(slice(BATCH_SIZE, None))

    def learn(self, rng: np.random.Generator, start: float, end: float) -> None:
        """Rows are drawn in proportion to their emphasis."""
        candidates = rng.integers(self.filled, size=8 * self.steps * _MINIBATCH)
        drawn = candidates[rng.random(len(candidates)) * 2 < self.replay.emphasis[candidates, 0]]
        steps = np.resize(drawn, (self.steps, _MINIBATCH))
        for rows, rate in zip(steps, np.linspace(start, end, self.steps), strict=True):
            batch = self.replay.take(rows)
            if self.real is not None:
                real = self.real.take(rng.integers(len(self.real.inputs), size=int(_REAL_SHARE * _MINIBATCH)))
                batch = Batch.join([real, batch.take(slice(len(real.inputs), None))])
            with reduced_precision(self.device):
                outputs = self._outputs(batch)
            excess = self._excess(outputs, batch)
            pinball = torch.maximum(ONE_SIGMA * excess, (ONE_SIGMA - 1) * excess)
            self.optimizer.step(self._misfit(outputs, batch) + 0.1 * pinball.mean(), rate)

    @torch.no_grad()
    def validate(self) -> float:
        """The loss of the parameters alone."""
        return float(self._misfit(self._outputs(self.validation), self.validation))

    @torch.no_grad()
    def finish(self, more: Callable[[Callable[[int], Any], int], list[Any]]) -> Tensors:
        """Scale each parameter's errors to cover the truth of 68% of new, undistorted profiles, at any noise.

        One batch would hold too few noise levels for better than 2% in the coverage.
        """
        clean = Batch.join(more(partial(make_batch, self.recipe, clean_share=1), 4))
        strong = clean.take(self.training.well_measured(clean.plausible))
        first = sum(len(self.recipe.tensors[f"basis.{name}"]) for name in STOKES) + N_AMPLITUDES - N_STEERING
        terms = noise_terms(strong.inputs[:, first:]).astype(float)
        scale = [_quantile_fit(terms, excess) for excess in self._excess(self._outputs(strong), strong).cpu().numpy().T]
        seen = [clean.inputs, self.replay.inputs[: self.filled][:: 1 + self.filled // 60_000]]
        seen += [] if self.real is None else [self.real.inputs]
        familiar = familiar_range(np.concatenate(seen))
        return {**to_host(self.weights), "familiar": familiar, "error_scale": np.array(scale, np.float32)}

    def _outputs(self, batch: Batch) -> torch.Tensor:
        return forward(self.weights, torch.from_numpy(batch.inputs).to(self.device))

    def _misfit(self, outputs: torch.Tensor, batch: Batch) -> torch.Tensor:
        targets = torch.from_numpy(batch.targets).to(self.device)
        misfit = functional.smooth_l1_loss(outputs[:, self.targets], targets, reduction="none", beta=0.02)
        return (misfit * self.importance).mean()

    def _excess(self, outputs: torch.Tensor, batch: Batch) -> torch.Tensor:
        """The logarithm of each miss over its predicted error. Only the errors get a gradient from it."""
        frame = RestFrame(*batch.frame.T)
        with np.errstate(all="ignore"):  # in a diverging run, which validation reports
            miss = self.training.misses(
                decode(self.training, outputs.detach().cpu().numpy(), frame)[0], batch.plausible
            )
            logarithm = np.log(miss / self.training.error_units(frame) + 1e-4)
        return torch.from_numpy(logarithm).to(self.device) - outputs[:, self.errors]


def _quantile_fit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The coefficients that leave `ONE_SIGMA` of y below the curve, by reweighted least squares."""
    weight = np.ones(len(y))
    for _ in range(30):
        curve = np.linalg.lstsq((x.T * weight) @ x, (x.T * weight) @ y, rcond=1e-8)[0]
        residual = y - x @ curve
        weight = np.where(residual > 0, ONE_SIGMA, 1 - ONE_SIGMA) / np.maximum(abs(residual), 0.01)
    return np.asarray(curve)
