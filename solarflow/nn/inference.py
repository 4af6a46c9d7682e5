"""Running a trained network, on the same SIMD lanes as the fit.

Workers then never import torch, whose start-up takes longer than inverting a small scan, and a
pixel's output does not depend on the size of its tile.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solarflow.nn.features import N_AMPLITUDES, N_STEERING, normalise
from solarflow.simd.arrays import index, lane_array, lanes, local, read_only
from solarflow.simd.compiling import inline, kernel, routine
from solarflow.simd.functions import clip, polynomial
from solarflow.simd.lanes import LANES, Lanes, broadcast
from solarflow.simd.transpose import load_rows, store_rows

#: Neurons computed together, so that each input is loaded once for all of them.
GROUP = 8
_EXP = tuple(1 / math.factorial(n) for n in range(6, -1, -1))

Layer = tuple[np.ndarray, np.ndarray]  # weight (output, input) and bias


class Network(NamedTuple):
    """Weights as the kernel takes them: the projection of each Stokes parameter, then the layers."""

    weights: np.ndarray  # (row, neuron in the group): for each group, its bias and then a row per input
    shapes: np.ndarray  # (matrix, 3): first row, inputs, outputs


def pack(basis: np.ndarray, layers: Sequence[Layer]) -> Network:
    """`basis` is (stokes, component, sample). With no layers, the network returns its inputs."""
    blocks, shapes, row = [], [], 0
    for weight, bias in [(matrix, np.zeros(len(matrix))) for matrix in basis] + list(layers):
        padded = np.pad(np.column_stack([bias, weight]), ((0, -len(weight) % GROUP), (0, 0)))
        blocks.append(padded.reshape(-1, GROUP, padded.shape[1]).transpose(0, 2, 1).reshape(-1, GROUP))
        shapes.append((row, *weight.shape[::-1]))
        row += len(blocks[-1])
    return Network(read_only(np.concatenate(blocks)), np.array(shapes))


def run(network: Network, profiles: np.ndarray, samples: np.ndarray, used: np.ndarray, table: np.ndarray) -> np.ndarray:
    """(pixel, stokes, sample) to (pixel, output)."""
    rows = read_only(profiles).reshape(len(profiles), 4 * profiles.shape[2])
    inputs = 4 * network.shapes[0, 2] + N_AMPLITUDES + table.shape[1] - N_STEERING
    out = np.empty((len(rows), network.shapes[-1, 2] if len(network.shapes) > 4 else inputs), np.float32)
    widest = max(inputs, network.shapes[:, 2].max()) + GROUP
    buffers = (
        lane_array(rows.shape[1]),
        lane_array(table.shape[1]),
        lane_array(4, len(samples)),
        lane_array(2, widest),
    )
    _run(network, rows, read_only(table), np.arange(len(rows)), samples, used, buffers, out)
    return out


@kernel
def _run(
    network: Network,
    rows: np.ndarray,
    table: np.ndarray,
    pixels: np.ndarray,
    samples: np.ndarray,
    used: np.ndarray,
    buffers: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    stokes, context, spectra, neurons = buffers
    components, inputs = network.shapes[0, 2], lanes(neurons)[0]
    amplitudes = local(N_AMPLITUDES)
    for first in range(0, len(rows), LANES):
        load_rows(rows, pixels, first, stokes)
        load_rows(table, pixels, first, context)
        normalise(lanes(stokes), samples, used, lanes(context), lanes(spectra), amplitudes)
        for s in range(4):
            _dense(network, s, lanes(spectra)[s], inputs[s * components :], False)
        for k in range(N_AMPLITUDES):
            inputs[4 * components + k] = amplitudes[k]
        for k in range(N_STEERING, len(context)):
            inputs[4 * components + N_AMPLITUDES + k - N_STEERING] = lanes(context)[k]
        last = len(network.shapes) - 1
        for matrix in range(4, last + 1):
            _dense(network, matrix, lanes(neurons)[matrix % 2], lanes(neurons)[1 - matrix % 2], matrix < last)
        store_rows(neurons[1 - last % 2], out, first)


@routine
def _dense(network: Network, matrix: int, x: Lanes, y: Lanes, activate: bool) -> None:
    row, inputs, outputs = network.shapes[matrix, 0], network.shapes[matrix, 1], network.shapes[matrix, 2]
    total = local(GROUP)
    for first in range(0, outputs, GROUP):
        for n in range(GROUP):
            total[n] = broadcast(network.weights[row, n])
        for i in range(inputs):
            weights = network.weights[index(row + 1 + i)]
            for n in range(GROUP):
                total[n] += weights[n] * x[i]
        for n in range(GROUP):
            y[first + n] = _silu(total[n]) if activate else total[n]
        row += 1 + inputs


@inline
def _silu(x: Lanes) -> Lanes:
    """x / (1 + exp(−x)), with the exponential as a sixteenth power."""
    decay = polynomial(_EXP, clip(x, -20.0, 20.0) * (-1 / 16))
    for _ in range(4):
        decay *= decay
    return x / (1.0 + decay)
