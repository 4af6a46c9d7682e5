"""The training loop. This is the one module that imports torch."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from itertools import chain, islice, pairwise

import numpy as np
import torch
from torch import nn

from solarflow import __version__
from solarflow.errors import SolarflowError
from solarflow.fitting.problem import Problem
from solarflow.nn.batches import BATCH_SIZE, Batch, Recipe, make_batch, new_recipe
from solarflow.nn.features import Frame
from solarflow.nn.model import Model
from solarflow.nn.targets import IMPORTANCE, N_OUTPUTS, N_TARGETS, decode, error_units
from solarflow.variables import AZIMUTH, FIELD

VALIDATION_SIZE = 500
_MINIBATCH, _STEPS_PER_EPOCH, _LEARNING_RATE = 512, 150, 4e-3
#: A batch costs more to make than to learn from, so steps draw on this many of the latest.
_REPLAY = 40
_ONE_SIGMA = 0.6827


def train_network(
    problem: Problem,
    executor: Executor,
    prefetch: int,
    *,
    seed: int,
    epochs: int,
    hidden: tuple[int, ...],
    on_epoch: Callable[[int, float], None],
) -> Model:
    """Train by the projected method, on batches that `executor` makes, `prefetch` at a time."""
    recipe = new_recipe(problem, seed)
    threads = torch.get_num_threads()
    # Matrices this small gain little from threads, and the other cores are making batches.
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(seed)
            network, curve = _learn(recipe, _prefetched(executor, recipe, epochs, prefetch), epochs, hidden, on_epoch)
    finally:
        torch.set_num_threads(threads)
    settings = {
        "solarflow_version": __version__,
        "instrument": problem.instrument.to_dict(),
        "fixed": dict(problem.fixed),
        "weights": problem.weights.tolist(),
        "strategy": "projected",
        "seed": seed,
        "epochs": epochs,
        "hidden": list(hidden),
        "validation_loss": curve,
    }
    return Model(settings, {"samples": recipe.samples, "basis": recipe.basis, **export(network)})


def perceptron(inputs: int, hidden: tuple[int, ...]) -> nn.Sequential:
    """Linear layers with SiLU between them."""
    layers = [(nn.Linear(*sizes), nn.SiLU()) for sizes in pairwise((inputs, *hidden, N_OUTPUTS))]
    return nn.Sequential(*[module for pair in layers for module in pair][:-1]).float()


def export(network: nn.Sequential) -> dict[str, np.ndarray]:
    """The weights, named as in a model file."""
    return {
        f"{number}.{name}": tensor.detach().numpy().copy()
        for number, layer in enumerate(list(network)[::2])
        for name, tensor in layer.named_parameters()
    }


def _prefetched(executor: Executor, recipe: Recipe, epochs: int, depth: int) -> Iterator[Batch]:
    """Batches in order, whichever worker finishes first."""
    size = BATCH_SIZE + VALIDATION_SIZE
    submitted = (executor.submit(make_batch, recipe, number, size) for number in range(1, epochs + 1))
    pending = deque(islice(submitted, depth))
    try:
        while pending:
            batch = pending.popleft().result()
            pending.extend(islice(submitted, 1))
            yield batch
    finally:
        for future in pending:
            future.cancel()


def _learn(
    recipe: Recipe,
    batches: Iterator[Batch],
    epochs: int,
    hidden: tuple[int, ...],
    on_epoch: Callable[[int, float], None],
) -> tuple[nn.Sequential, list[float]]:
    rng = np.random.default_rng(recipe.seed)
    first = next(batches)
    network = perceptron(first.inputs.shape[1], hidden)
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        _LEARNING_RATE,
        epochs * _STEPS_PER_EPOCH,
        pct_start=0.05,
        anneal_strategy="linear",
        cycle_momentum=False,
    )
    capacity = min(epochs, _REPLAY) * BATCH_SIZE
    replay = Batch(*(np.empty((capacity, array.shape[1]), np.float32) for array in first))
    written, curve = 0, []
    for batch in chain([first], batches):
        fresh = len(batch.inputs) - VALIDATION_SIZE
        if fresh < _MINIBATCH:
            raise SolarflowError("Almost no simulated profile is usable with these fixed parameters.")
        for stored, new in zip(replay, batch, strict=True):
            stored[np.arange(written, written + fresh) % capacity] = new[:fresh]
        written += fresh
        for _ in range(_STEPS_PER_EPOCH):
            rows = rng.integers(min(written, capacity), size=_MINIBATCH)
            optimizer.zero_grad()
            torch.add(*_losses(network, Batch(*(array[rows] for array in replay)))).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            curve.append(round(float(_losses(network, Batch(*(array[fresh:] for array in batch)))[0]), 5))
        if not np.isfinite(curve[-1]):
            raise SolarflowError(f"Training diverged in epoch {len(curve)}. Try another seed.")
        on_epoch(len(curve), curve[-1])
    _calibrate_errors(network, recipe, epochs + 1)
    return network, curve


def _losses(network: nn.Sequential, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """Of the parameters, and of their errors: the 68% quantile of the network's own misses."""
    outputs = network(torch.from_numpy(batch.inputs))
    misfit = nn.functional.smooth_l1_loss(
        outputs[:, :N_TARGETS], torch.from_numpy(batch.targets), reduction="none", beta=0.02
    )

    excess = _excess(outputs, batch)
    pinball = torch.maximum(_ONE_SIGMA * excess, (_ONE_SIGMA - 1) * excess)
    return (misfit * torch.from_numpy(IMPORTANCE)).mean(), 0.3 * pinball.mean()


def _excess(outputs: torch.Tensor, batch: Batch) -> torch.Tensor:
    """The logarithm of each miss over its predicted error. Only the errors get a gradient from it."""
    frame = Frame(*batch.frame.T)
    miss = decode(outputs.detach().numpy(), frame)[0] - batch.plausible
    miss[:, AZIMUTH] = (miss[:, AZIMUTH] + 90) % 180 - 90
    return torch.from_numpy(np.log(abs(miss) / error_units(frame) + 1e-4)) - outputs[:, N_TARGETS:]


@torch.no_grad()
def _calibrate_errors(network: nn.Sequential, recipe: Recipe, number: int) -> None:
    """Scale each parameter's errors to cover the truth of 68% of new, undistorted profiles.

    Weak fields are left out, as their errors are far from normal. One batch would hold too few
    noise levels for better than 2% in the coverage.
    """
    clean = make_batch(recipe, number, 4 * BATCH_SIZE, clean_share=1)
    field = clean.plausible[:, FIELD]
    clean = Batch(*(array[field >= min(300, np.median(field))] for array in clean))
    excess = _excess(network(torch.from_numpy(clean.inputs)), clean)
    *_, bias = network.parameters()
    bias[N_TARGETS:] += excess.quantile(_ONE_SIGMA, dim=0)
