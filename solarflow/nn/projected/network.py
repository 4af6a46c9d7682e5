"""A trained network of the projected strategy."""

from functools import cached_property

import numpy as np

from solarflow.fitting.atmosphere import Atmosphere
from solarflow.fitting.problem import Problem
from solarflow.fitting.screening import Block
from solarflow.fitting.training import RestFrame, Training
from solarflow.nn.projected import inference
from solarflow.nn.projected.features import describe, noise_terms
from solarflow.nn.recipe import Prediction, Tensors
from solarflow.nn.samples import Match, Window


def count_outputs(atmosphere: Atmosphere) -> int:
    """The targets of its training, and then the logarithm of the error of each of its outcomes."""
    return len(atmosphere.training.importance) + len(atmosphere.training.usual_errors)


def decode(training: Training, outputs: np.ndarray, frame: RestFrame) -> tuple[np.ndarray, np.ndarray]:
    """(pixel, output) to the parameters and their errors."""
    targets, errors = np.split(np.ascontiguousarray(outputs.T).clip(-20, 20), [len(training.importance)])
    return training.decode(targets.T, frame), np.exp(errors).T * training.error_units(frame)


class GatedNetwork:
    """Residual blocks of gated units, which predict all parameters and their errors."""

    def __init__(self, atmosphere: Atmosphere, window: Window, tensors: Tensors) -> None:
        self.atmosphere, self.window, self.tensors = atmosphere, window, tensors
        self.packed = inference.pack(window, tensors)
        # The kernel does not check its indices.
        harmonics, basis, layers = (
            m.shapes[:, 1:] for m in (self.packed.harmonics, self.packed.basis, self.packed.layers)
        )
        width, calibrated = layers[-1, 0], (len(atmosphere.training.usual_errors), 4)
        if (
            (basis[:, 0] != (harmonics[:, 1].sum() or len(window.samples))).any()
            or (layers[1:, 0] != width).any()
            or (layers[:-1, 1] // 8 != (width + 3) // 4).any()
            or (layers[0, 0], layers[-1, 1]) != (self.packed.familiar.shape[1], count_outputs(atmosphere))
            or tensors.get("error_scale", np.empty(calibrated)).shape != calibrated
        ):
            raise ValueError("the shapes of its tensors do not agree")

    @cached_property
    def encoder(self) -> inference.Packed:
        """The kernel's first part, which gives the inputs."""
        return inference.pack(self.window, self.tensors, layers=False)

    def predict(self, problem: Problem, block: Block, match: Match, device: str) -> Prediction:
        """For every pixel of the block."""
        frame, table = describe(self.atmosphere, problem, block, self.window, match)
        pixels = (block.profiles, match.samples, problem.used, table)
        if device == "cpu":
            outputs = inference.run(self.packed, *pixels)
            outputs, novelty = outputs[:, :-1], outputs[:, -1]
        else:
            from solarflow.nn.training.devices import run_on
            from solarflow.nn.training.gated import forward

            inputs, (middle, half) = inference.run(self.encoder, *pixels), self.tensors["familiar"]
            outputs, novelty = run_on(device, forward, self.tensors, inputs), np.max(abs(inputs - middle) / half, 1)
        if (scale := self.tensors.get("error_scale")) is not None:
            terms = noise_terms(table)  # summed term by term, as a matrix product's rounding depends on the tile
            outputs[:, -len(scale) :] += sum(terms[:, [k]] * scale[:, k] for k in range(terms.shape[1]))
        parameters, errors = decode(self.atmosphere.training, outputs, frame)
        unfamiliar, places = (
            (novelty > 1) | self.atmosphere.training.beyond_prior(parameters),
            len(problem.atmosphere.names),
        )
        summary = self.atmosphere.training.summary(errors)
        return Prediction(parameters[:, :places], errors[:, :places], summary, unfamiliar)
