"""Whether a network is good enough to be used without being asked for.

It is judged by what its file records, so the verdict is the same on every machine and costs nothing.
"""

import math

import numpy as np

from solarflow.nn.model import Model
from solarflow.nn.options import LEAST_EPOCHS, training_options

#: An untrained network has about 0.8, and a trained one from 0.02 on a spectrograph to 0.2 on few samples of I and V.
MAX_LOSS = 0.3
#: Of the default epochs and width. The loss alone cannot tell a trial: one on a spectrograph has half the loss
#: of a finished network on a filtergraph.
_LEAST_SHARE = 1 / 3


def shortcoming(model: Model) -> str | None:
    """Why a projected network fails the check, if it does."""
    settings = model.settings
    default = training_options("projected", model.problem, epochs=None, width=None, depth=None, learning_rate=None)
    curve = settings["validation_loss"]
    if len(curve) < (epochs := max(math.ceil(_LEAST_SHARE * default["epochs"]), LEAST_EPOCHS)):
        return f"it was trained for {len(curve)} epochs, and needs at least {epochs}"
    if settings["width"] < (width := math.ceil(_LEAST_SHARE * default["width"])):
        return f"its width is {settings['width']}, and must be at least {width}"
    if not (loss := np.mean(curve[-3:])) <= MAX_LOSS:
        return f"its validation loss ended at {loss:.2f}, and must be at most {MAX_LOSS}"
    return None
