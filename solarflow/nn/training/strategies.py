"""Each strategy's stages, put through the loop."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from solarflow.nn.projected.batches import Batch, make_batch, with_basis
from solarflow.nn.projected.network import count_outputs
from solarflow.nn.recipe import Recipe, Tensors
from solarflow.nn.training import gated
from solarflow.nn.training.devices import one_thread
from solarflow.nn.training.loop import Run
from solarflow.nn.training.rectangular import InverterStage, ProjectorStage, with_scales
from solarflow.nn.training.stage import Stage


def train_tensors(run: Run, recipe: Recipe, device: torch.device) -> Tensors:
    """Train a new network by the strategy in the run's settings."""
    strategy, width = run.settings["strategy"], run.settings["width"]
    stages: list[Callable[[Recipe], Stage]]
    if strategy == "projected":
        recipe, stages = with_basis(recipe), [partial(_new_gated, run.settings, device)]
    else:
        distorted = strategy != "direct"
        recipe = with_scales(recipe, distorted)
        stages = [partial(InverterStage, width=width, device=device, distorted=distorted)]
        if strategy == "autoassociative":
            stages.insert(0, partial(ProjectorStage, width=width, device=device))
    with one_thread():
        return {**run.train(recipe, stages), "samples": recipe.window.samples}


def adapt_tensors(run: Run, recipe: Recipe, device: torch.device, real: Batch) -> Tensors:
    """Go on training the projected network in the recipe's tensors, with real rows among the simulated ones."""
    weights = {name: array for name, array in recipe.tensors.items() if name.endswith((".weight", ".bias"))}
    preprocessing = {name: array for name, array in recipe.tensors.items() if name not in weights}
    stage = partial(gated.GatedStage, initial=weights, device=device, steps=run.settings["steps"], real=real)
    with one_thread():
        return run.train(recipe._replace(tensors=preprocessing), [stage])


def _new_gated(settings: Mapping[str, Any], device: torch.device, recipe: Recipe) -> Stage:
    inputs = make_batch(recipe, 0, 1).inputs.shape[1]
    outputs = count_outputs(recipe.problem.atmosphere)
    initial = gated.initial_weights(recipe.generator(0), inputs, outputs, settings["width"], settings["depth"])
    return gated.GatedStage(recipe, initial, device, settings["steps"])
