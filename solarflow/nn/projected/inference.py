"""Running the network, on the same SIMD lanes as the fit.

Workers then never import torch, whose start-up takes longer than inverting a small scan, and a
pixel's output does not depend on the size of its tile.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from solarflow.nn.projected.features import (
    N_AMPLITUDES,
    N_HARMONIC,
    N_STEERING,
    harmonics,
    move_to_rest,
    normalise,
)
from solarflow.nn.recipe import Tensors
from solarflow.nn.samples import Window, reach
from solarflow.simd.arrays import index, lane_array, lanes, local, read_only
from solarflow.simd.compiling import inline, kernel, routine
from solarflow.simd.functions import exp, maximum
from solarflow.simd.lanes import IN_REGISTERS, LANES, Lanes, broadcast, sqrt
from solarflow.simd.transpose import load_rows, store_rows
from solarflow.variables import STOKES

#: Neurons computed together, so that each input is loaded once for all of them.
_GROUP, _PAIRS = 8, 4


class _Matrices(NamedTuple):
    weights: np.ndarray  # (row, neuron in the group): for each group, its bias and then a row per input
    shapes: np.ndarray  # (matrix, 3): first row, inputs, outputs


class Packed(NamedTuple):
    """A network as the kernel takes it."""

    edges: np.ndarray  # of each line's samples
    degrees_per_velocity: float  # of the first harmonic's phase
    harmonics: _Matrices  # one for each line, or none
    basis: _Matrices  # one for each Stokes parameter
    layers: _Matrices  # the gated blocks and then the head, or none
    familiar: np.ndarray  # (2, input): the middle of the training range, and the inverse of its half width


def pack(window: Window, tensors: Tensors, layers: bool = True) -> Packed:
    """Without `layers`, `run` returns the network's inputs."""
    matrices = []
    if layers:
        blocks = [(tensors[f"{n}.weight"], tensors[f"{n}.bias"]) for n in range(count_blocks(tensors))]
        matrices = [_paired(np.column_stack([bias, weight])) for weight, bias in blocks]
        matrices.append(np.column_stack([tensors["head.bias"], tensors["head.weight"]]))
    middle, half = tensors["familiar"] if layers else np.ones((2, 0))
    return Packed(
        window.edges,
        180 / reach(window.instrument),
        _stacked(map(_unbiased, harmonics(window))),
        _stacked(_unbiased(tensors[f"basis.{name}"]) for name in STOKES),
        _stacked(matrices),
        read_only(np.array([middle, 1 / half])),
    )


def count_blocks(tensors: Iterable[str]) -> int:
    """The number of gated blocks among a network's tensors."""
    return sum(name.endswith(".weight") and name[0].isdigit() for name in tensors)


def run(network: Packed, profiles: np.ndarray, samples: np.ndarray, used: np.ndarray, table: np.ndarray) -> np.ndarray:
    """(pixel, stokes, sample) to (pixel, output), and a last column that passes 1 for an unfamiliar input."""
    rows, layers = read_only(profiles).reshape(len(profiles), 4 * profiles.shape[2]), network.layers.shapes
    inputs = network.basis.shapes[:, 2].sum() + N_AMPLITUDES + table.shape[1] - N_STEERING
    if len(layers) and inputs != layers[0, 1]:
        raise ValueError(f"The network takes {layers[0, 1]} inputs, not {inputs}.")
    out = np.empty((len(rows), layers[-1, 2] + 1 if len(layers) else inputs), np.float32)
    buffers = (
        lane_array(rows.shape[1]),
        lane_array(table.shape[1]),
        lane_array(2, 4, max(len(samples), N_HARMONIC * len(network.edges))),
        lane_array(2, layers[:, 1:].max(initial=inputs) + 2 * _GROUP),
    )
    _run(network, rows, read_only(table), np.arange(len(rows)), samples, used, buffers, out)
    return out


def _unbiased(matrix: np.ndarray) -> np.ndarray:
    return np.pad(matrix, ((0, 0), (1, 0)))


def _paired(matrix: np.ndarray) -> np.ndarray:
    """Reorder a block's gates and values so that each group holds four gates and then their values."""
    halves = matrix.reshape(2, -1, matrix.shape[1])
    halves = np.pad(halves, ((0, 0), (0, -halves.shape[1] % _PAIRS), (0, 0)))
    return halves.reshape(2, -1, _PAIRS, matrix.shape[1]).transpose(1, 0, 2, 3).reshape(-1, matrix.shape[1])


def _stacked(matrices: Iterable[np.ndarray]) -> _Matrices:
    """From (output, 1 + input) matrices with the bias first."""
    blocks, shapes, row = [np.empty((0, _GROUP))], [], 0
    for matrix in matrices:
        padded = np.pad(matrix, ((0, -len(matrix) % _GROUP), (0, 0)))
        blocks.append(padded.reshape(-1, _GROUP, matrix.shape[1]).transpose(0, 2, 1).reshape(-1, _GROUP))
        shapes.append((row, matrix.shape[1] - 1, len(matrix)))
        row += len(blocks[-1])
    return _Matrices(read_only(np.concatenate(blocks)), np.array(shapes, np.int64).reshape(-1, 3))


@kernel
def _run(
    network: Packed,
    rows: np.ndarray,
    table: np.ndarray,
    pixels: np.ndarray,
    samples: np.ndarray,
    used: np.ndarray,
    buffers: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    stokes, context, spectra, neurons = buffers
    blocks = len(network.layers.shapes) - 1
    for first in range(0, len(rows), LANES):
        load_rows(rows, pixels, first, stokes)
        load_rows(table, pixels, first, context)
        _encode(network, lanes(stokes), samples, used, lanes(context), lanes(spectra), lanes(neurons)[0])
        if blocks < 0:
            store_rows(neurons[0], out, first)
            continue
        novelty = broadcast(0.0)
        for k in range(network.familiar.shape[1]):
            novelty = maximum(abs(lanes(neurons)[0, k] - network.familiar[0, k]) * network.familiar[1, k], novelty)
        for n in range(blocks):
            _gated(network.layers, n, lanes(neurons)[0], lanes(neurons)[1])
            _damp(lanes(neurons)[1], network.layers.shapes[n + 1, 1], lanes(neurons)[0])
        _linear(network.layers, blocks, lanes(neurons)[1], lanes(neurons)[0])
        lanes(neurons)[0, out.shape[1] - 1] = novelty
        store_rows(neurons[0], out, first)


@routine
def _encode(
    network: Packed, stokes: Lanes, samples: np.ndarray, used: np.ndarray, table: Lanes, spectra: Lanes, inputs: Lanes
) -> None:
    amplitudes, lines = local(N_AMPLITUDES), len(network.harmonics.shapes)
    normalise(stokes, samples, used, table, spectra[0], amplitudes)
    for line in range(lines):
        for s in range(4):
            _linear(network.harmonics, line, spectra[0, s, network.edges[line] :], spectra[1, s, line * N_HARMONIC :])
    if lines:
        move_to_rest(spectra[1], lines, table, network.degrees_per_velocity)
    filled = 0
    for s in range(4):
        _linear(network.basis, s, spectra[min(lines, 1), s], inputs[filled:])
        filled += network.basis.shapes[s, 2]
    for k in range(N_AMPLITUDES):
        inputs[filled + k] = amplitudes[k]
    for k in range(N_STEERING, len(table)):
        inputs[filled + N_AMPLITUDES + k - N_STEERING] = table[k]


@routine
def _linear(matrices: _Matrices, matrix: int, x: Lanes, y: Lanes) -> None:
    total = local(_GROUP)
    for first in range(0, matrices.shapes[matrix, 2], _GROUP):
        _group(matrices, matrix, first // _GROUP, x, total)
        for n in range(_GROUP):
            y[first + n] = total[n]


@routine
def _gated(matrices: _Matrices, matrix: int, x: Lanes, y: Lanes) -> None:
    """Add SiLU(Ax) · Bx to y, or in the first block start y with it."""
    total = local(_GROUP)
    for first in range(0, matrices.shapes[matrix, 2] // 2, _PAIRS):
        _group(matrices, matrix, first // _PAIRS, x, total)
        for n in range(_PAIRS):
            y[first + n] = total[n] / (1.0 + exp(-total[n])) * total[_PAIRS + n] + (
                y[first + n] if matrix else broadcast(0.0)
            )


@inline
def _damp(x: Lanes, length: int, y: Lanes) -> None:
    """y = x / √(1 + mean x²)."""
    power = broadcast(0.0)
    for k in range(length):
        power += x[k] * x[k]
    scale = 1.0 / sqrt(1.0 + power / length)
    for k in range(length):
        y[k] = scale * x[k]


@inline
def _group(matrices: _Matrices, matrix: int, group: int, x: Lanes, total: Lanes) -> None:
    inputs = matrices.shapes[matrix, 1]
    row = matrices.shapes[matrix, 0] + group * (1 + inputs)
    sums = local(IN_REGISTERS)
    for first in range(0, _GROUP, IN_REGISTERS):
        for n in range(IN_REGISTERS):
            sums[n] = broadcast(matrices.weights[row, index(first + n)])
        for i in range(inputs):
            weights = matrices.weights[index(row + 1 + i)]
            for n in range(IN_REGISTERS):
                sums[n] += weights[index(first + n)] * x[i]
        for n in range(IN_REGISTERS):
            total[first + n] = sums[n]
