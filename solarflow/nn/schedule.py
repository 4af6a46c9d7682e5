"""The learning rate, and when training ends."""

from dataclasses import dataclass, field

import numpy as np

_WARMUP, _COOLDOWN = 0.03, 0.1
#: One validation loss scatters by a tenth, and a long run gains little until its rate has fallen.
_LEAST_EPOCHS, _LEAST_SHARE = 40, 0.5
#: A run longer than this is judged long before its rate falls.
_LONG = 2000


@dataclass
class Schedule:
    """A rate that rises briefly and then falls linearly, to reach zero in the `last` epoch.

    Once validation stops improving, that epoch is brought forward.
    """

    last: int
    peak: float
    rate: float = 0.0
    cooling: bool = False
    losses: list[float] = field(default_factory=list)

    @property
    def epoch(self) -> int:
        """How many are done."""
        return len(self.losses)

    def next_rate(self) -> float:
        """The rate at the end of the coming epoch."""
        warmup = max(_WARMUP * self.last, min(4, self.last / 4))
        if self.epoch + 1 < self.last and self.epoch < warmup and not self.cooling:
            return self.peak * min((self.epoch + 1) / warmup, 1)
        return self.rate * (1 - 1 / (self.last - self.epoch)) if self.epoch else self.peak / 2

    def record(self, loss: float) -> None:
        """End an epoch. The last half of the run must have a lower mean loss than the quarter before it."""
        self.rate = self.next_rate()
        self.losses.append(loss)
        if self.epoch >= max(_LEAST_EPOCHS, _LEAST_SHARE * min(self.last, _LONG)) and not self.cooling:
            quarter = self.epoch // 4
            if np.mean(self.losses[2 * quarter :]) >= np.mean(self.losses[quarter : 2 * quarter]):
                self.cooling, self.last = True, min(self.last, self.epoch + round(_COOLDOWN * self.epoch))
