"""The paper's perceptrons (its section 2), and a trained set of them.

The functions take NumPy arrays or torch tensors alike, so training and inference share them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from solarflow.atmospheres.milne_eddington.parameters import GRADIENT, SOURCE
from solarflow.fitting.problem import Problem
from solarflow.fitting.screening import Block
from solarflow.nn.paper.inputs import Binner
from solarflow.nn.paper.targets import decode, free_targets
from solarflow.nn.recipe import Prediction, Tensors
from solarflow.nn.samples import Match, Window

BOTTLENECK = 11
#: Layers of each perceptron. They are non-linear and linear in turn.
LAYERS = 4
_PIXELS_AT_ONCE = 1024


def propagate(tensors: Mapping[str, Any], name: str, x: Any, layers: range = range(LAYERS)) -> Any:
    """Equations 1 and 2, for a stack of perceptrons: (pixel, neuron) to (perceptron, pixel, neuron)."""
    for layer in layers:
        x = x @ tensors[f"{name}.{layer}.weight"] + tensors[f"{name}.{layer}.bias"]
        if layer % 2 == 0:
            x = 1.72 * (np.tanh(0.67 * x) if isinstance(x, np.ndarray) else (0.67 * x).tanh())
    return x


def standardise(values: Any, scale: Any) -> Any:
    """With the (2, column) mean and standard deviation of the training set."""
    return (values - scale[0]) / scale[1]


def features(tensors: Mapping[str, Any], inputs: Any) -> Any:
    """What the inverting networks see: the standardised inputs, or the bottleneck that they give."""
    x = standardise(inputs, tensors["input_scale"])
    if "projector.0.weight" not in tensors:
        return x
    return standardise(propagate(tensors, "projector", x, range(LAYERS // 2))[0], tensors["feature_scale"])


def forward(tensors: Mapping[str, Any], inputs: Any) -> Any:
    """(pixel, input) to the standardised (pixel, free target)."""
    return propagate(tensors, "inverter", features(tensors, inputs))[:, :, 0].T


def signal_of(tensors: Tensors, inputs: np.ndarray) -> np.ndarray:
    """The logarithm of the polarization's amplitude, on which the errors mostly depend."""
    return np.log(1e-4 + abs(inputs[:, tensors["polarized"]]).max(axis=1, initial=0))


def atmospheres(tensors: Tensors, fixed: Mapping[str, float], outputs: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """(pixel, parameter) from the networks' outputs, and the (2, pixel) centre and continuum."""
    mean, spread = tensors["target_scale"]
    targets = np.tile(mean, (len(outputs), 1))
    targets[:, free_targets(fixed)] += spread[free_targets(fixed)] * outputs
    return decode(targets, *frame)


class PaperNetwork:
    """One perceptron for each free parameter, behind an auto-associative one or not."""

    def __init__(self, window: Window, tensors: Tensors) -> None:
        self.binner, self.tensors, self.fixed = Binner(window), tensors, window.instrument.fixed
        trial = np.zeros((1, tensors["familiar"].shape[1]), np.float32)
        atmospheres(tensors, self.fixed, forward(tensors, trial), np.ones((2, 1)))  # fails if shapes disagree

    def predict(self, problem: Problem, block: Block, match: Match, device: str) -> Prediction:
        """For every pixel of the block."""
        tensors, (inputs, center, continuum) = self.tensors, self._inputs(problem, block, match)
        if device == "cpu":
            parts = np.array_split(inputs, 1 + len(inputs) // _PIXELS_AT_ONCE)
            outputs = np.concatenate([forward(tensors, part) for part in parts])
        else:
            from solarflow.nn.training.devices import run_on

            outputs = run_on(device, forward, tensors, inputs)
        zero = np.mean(problem.calibration.velocity_zero + match.line_shifts)
        parameters = atmospheres(tensors, self.fixed, outputs, np.array([center - zero, continuum]))
        signal, (levels, *scatter) = signal_of(tensors, inputs), tensors["errors"]
        errors = np.stack([np.interp(signal, levels, row) for row in scatter], axis=1).astype(np.float32)
        errors[:, SOURCE : GRADIENT + 1] *= continuum[:, None]
        return Prediction(
            parameters, errors, errors[:, :0], (abs(standardise(inputs, tensors["familiar"])) > 1).any(axis=1)
        )

    def project(self, problem: Problem, block: Block, match: Match) -> np.ndarray:
        """(pixel, 2, stokes, bin): the auto-associative network's input and output."""
        inputs, (mean, spread) = self._inputs(problem, block, match)[0], self.tensors["input_scale"]
        outputs = propagate(self.tensors, "projector", (inputs - mean) / spread)[0] * spread + mean
        out = np.full((len(inputs), 2, 4, len(self.binner.wavelength)), np.nan, np.float32)
        out[:, :, problem.used] = np.stack([inputs, outputs], axis=1).reshape(out[:, :, problem.used].shape)
        out[~block.usable] = np.nan
        return out

    def _inputs(self, problem: Problem, block: Block, match: Match) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        continuum = np.where(block.usable, block.estimates.continuum, 1)
        counted = block.usable[:, None, None] & problem.used[:, None]
        profiles = np.where(counted, block.profiles[..., match.samples], 0) / continuum[:, None, None]
        center = self.binner.center(profiles)
        binned = self.binner.bin(profiles, center)[:, problem.used]
        return binned.reshape(len(binned), binned.shape[1] * binned.shape[2]), center, continuum
