"""The training loop, with its checkpoints."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from solarflow.errors import SolarflowError
from solarflow.nn import files
from solarflow.nn.feed import Feed
from solarflow.nn.recipe import Recipe, Tensors
from solarflow.nn.schedule import Schedule
from solarflow.nn.training.devices import to_host
from solarflow.nn.training.stage import Stage

_CHECKPOINT_SECONDS = 5
_REPORTS = 20
#: A validation loss this many times the untrained network's, or than 1, is divergence.
_DIVERGED = 3.0
log = logging.getLogger("solarflow")


@dataclass
class Run:
    """One training: its settings, where it keeps its checkpoint, and how far it has come."""

    settings: Mapping[str, Any]
    feed: Feed
    checkpoint: Path | None
    on_epoch: Callable[[int, int, float], None]
    #: One for each stage begun.
    schedules: list[Schedule] = field(default_factory=list)
    #: From the checkpoint: the recipe's tensors, and under "weights/" and "optimizer/" the current stage's.
    saved: Tensors = field(default_factory=dict)
    #: The header and tensors that the checkpoint is to hold next.
    latest: tuple[Mapping[str, Any], Tensors] | None = None
    written: float = field(default_factory=time.monotonic)

    def resume(self) -> None:
        """Take up the checkpoint, if there is one."""
        if self.checkpoint is None or not self.checkpoint.exists():
            return
        header, self.saved, _ = files.read(self.checkpoint, "checkpoint")
        if differing := [name for name, value in self.settings.items() if header["training"].get(name) != value]:
            raise SolarflowError(
                f"The checkpoint {self.checkpoint} is of a training with other settings ({', '.join(differing)}). "
                "Use those settings, choose another checkpoint, or delete it."
            )
        self.schedules = [Schedule(**schedule) for schedule in header["schedules"]]
        log.info("Resuming from %s after epoch %d", self.checkpoint, self.epochs)

    @property
    def epochs(self) -> int:
        """Those done, over all stages."""
        return sum(schedule.epoch for schedule in self.schedules)

    def train(self, recipe: Recipe, stages: Sequence[Callable[[Recipe], Stage]]) -> Tensors:
        """Train each stage on top of those before it, and return all their tensors."""
        if self.saved:
            recipe = recipe._replace(tensors={name: array for name, array in self.saved.items() if "/" not in name})
        for index in range(max(len(self.schedules) - 1, 0), len(stages)):
            stage = stages[index](recipe)
            if index < len(self.schedules):
                with torch.no_grad():
                    for name, tensor in _state(stage).items():
                        tensor.copy_(torch.tensor(self.saved[name]))
            else:
                self.schedules.append(Schedule(self.settings["epochs"], self.settings["learning_rate"]))
                self._keep(stage)
            try:
                trained = self._train_stage(stage, index, len(stages) - 1 - index)
                recipe = recipe._replace(tensors={**recipe.tensors, **trained})
            except BaseException:
                self._write()
                raise
        return recipe.tensors

    def _train_stage(self, stage: Stage, index: int, later: int) -> Tensors:
        schedule, budget = self.schedules[index], self.settings["epochs"]
        first = 1 + index * (budget + 100)  # of this stage's batch numbers, with room for those of `finish`
        # Batches depend on their number alone, so those that a resumed run has lost are made again.
        past = range(max(schedule.epoch - stage.memory, 0), schedule.epoch)
        with closing(self.feed.batches(stage.make_batch, range(first + past.start, first + budget))) as batches:
            for epoch, batch in zip(past, islice(batches, len(past)), strict=True):
                stage.remember(batch, epoch)
            while schedule.epoch < schedule.last:
                stage.remember(next(batches), schedule.epoch)
                self._epoch(stage, schedule, np.random.default_rng([stage.recipe.seed, first + schedule.epoch, 1]))
                planned = sum(begun.last for begun in self.schedules) + later * budget
                self.on_epoch(self.epochs, planned, schedule.losses[-1])
        return stage.finish(lambda make, n: list(self.feed.batches(make, range(first + budget, first + budget + n))))

    def _epoch(self, stage: Stage, schedule: Schedule, rng: np.random.Generator) -> None:
        ceiling = _DIVERGED * max(schedule.losses[0] if schedule.losses else stage.validate(), 1)
        stage.learn(rng, schedule.rate, schedule.next_rate())
        loss = stage.validate()
        if not loss < ceiling:
            kept = f" The last good state is in {self.checkpoint}." if self.checkpoint else ""
            raise SolarflowError(
                f"Training diverged in epoch {self.epochs + 1}: the validation loss is {loss:.3g}. "
                f"Lower the learning rate from {schedule.peak:g}.{kept}"
            )
        schedule.record(round(loss, 5))
        self._keep(stage)
        if time.monotonic() - self.written > _CHECKPOINT_SECONDS or schedule.epoch == 1:
            self._write()
        if schedule.epoch % math.ceil(schedule.last / _REPORTS) == 0 or schedule.epoch == schedule.last:
            log.info("Epoch %d of %d: validation loss %.4f", schedule.epoch, schedule.last, loss)

    def _keep(self, stage: Stage) -> None:
        if self.checkpoint:
            header = {"training": self.settings, "schedules": [asdict(schedule) for schedule in self.schedules]}
            self.latest = header, {**stage.recipe.tensors, **to_host(_state(stage))}

    def _write(self) -> None:
        if self.checkpoint and self.latest:
            files.write(self.checkpoint, "checkpoint", *self.latest, {})
            self.written = time.monotonic()


def _state(stage: Stage) -> dict[str, torch.Tensor]:
    parts = {"weights": stage.weights, "optimizer": stage.optimizer.state}
    return {f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}
