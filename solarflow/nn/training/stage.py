"""What the training loop needs of a network that is being trained."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch

from solarflow.nn.recipe import Recipe, Tensors
from solarflow.nn.training.devices import to_device, to_host
from solarflow.nn.training.soap import Soap


class Stage(ABC):
    """One network, trained epoch by epoch. A strategy is a list of stages."""

    #: Earlier batches that an epoch still learns from, its own included.
    memory: ClassVar[int] = 1
    weight_decay: ClassVar[float] = 0.0
    #: Makes the batch of a given number. It is sent to the workers, so it holds nothing of torch.
    make_batch: Callable[[int], Any]

    def __init__(self, recipe: Recipe, initial: Tensors, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.weights = to_device(initial, device)
        self.optimizer = Soap(self.weights, self.weight_decay)

    @abstractmethod
    def remember(self, batch: Any, epoch: int) -> None:
        """Take in an epoch's batch."""

    @abstractmethod
    def learn(self, rng: np.random.Generator, start: float, end: float) -> None:
        """One epoch, over which the learning rate goes from `start` to `end`."""

    @abstractmethod
    def validate(self) -> float:
        """The loss on the last batch's validation rows, which nothing learns from."""

    def finish(self, more: Callable[[Callable[[int], Any], int], list[Any]]) -> Tensors:
        """The tensors to keep. ``more(make_batch, count)`` has the workers make further batches."""
        return to_host(self.weights)
