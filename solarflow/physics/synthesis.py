"""Stokes profiles of arrays of parameters, by any atmosphere's kernel."""

import math
from collections.abc import Callable

import numpy as np

from solarflow.physics.kernel import STRIP, Kernel, Workspace, begin, observe
from solarflow.simd.arrays import lane_array, lanes, read_only
from solarflow.simd.compiling import inline, kernel
from solarflow.simd.lanes import LANES
from solarflow.simd.transpose import store_rows


def synthesize_profiles(model: Kernel, values: np.ndarray) -> np.ndarray:
    """(pixel, parameter) to (pixel, stokes, sample)."""
    return _synthesize(_profiles, model, values, 1)[:, :, 0]


def synthesize_jacobian(model: Kernel, values: np.ndarray) -> np.ndarray:
    """(pixel, parameter) to the derivatives of the profiles, as (pixel, stokes, parameter, sample)."""
    return _synthesize(_jacobian, model, values, 1 + values.shape[1])[:, :, 1:]


def _synthesize(sweep: Callable[..., None], model: Kernel, values: np.ndarray, columns: int) -> np.ndarray:
    shape = (4, columns, model.samples())
    out = np.empty((len(values), math.prod(shape)), np.float32)
    sweep(model, Workspace.of(model, values.shape[1]), read_only(values), lane_array(out.shape[1]), out)
    return out.reshape(len(out), *shape)


@kernel
def _profiles(model: Kernel, work: Workspace, values: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
    _sweep(model, work, values, 1, block, out)


@kernel
def _jacobian(model: Kernel, work: Workspace, values: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
    _sweep(model, work, values, 1 + values.shape[1], block, out)


@inline
def _sweep(
    model: Kernel, work: Workspace, values: np.ndarray, columns: int, block: np.ndarray, out: np.ndarray
) -> None:
    samples, strip = len(work.weight), lanes(work.strip)
    for first in range(0, len(values), LANES):
        for lane in range(LANES):
            for p in range(values.shape[1]):
                work.values[p, lane] = values[min(first + lane, len(values) - 1), p]
        begin(model, work)
        for start in range(0, samples, STRIP):
            count = min(STRIP, samples - start)
            observe(model, work, start, count, columns > 1)
            for slot in range(count):
                for s in range(4):
                    for column in range(columns):
                        lanes(block)[(s * columns + column) * samples + start + slot] = strip[s, column, slot]
        store_rows(block, out, first)
