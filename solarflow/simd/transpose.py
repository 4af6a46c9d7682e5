"""Moves between rows of pixels in memory and lanes, 16 × 16 numbers at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from solarflow.simd.arrays import lanes, local
from solarflow.simd.compiling import inline, routine
from solarflow.simd.lanes import LANES, REAL, Lanes


@routine
def load_rows(rows: np.ndarray, chosen: np.ndarray, first: int, out: np.ndarray) -> None:
    """Fill the lane array ``out[column]`` from ``rows[chosen[first:]]``, repeating the last if need be."""
    block, columns, last = local(LANES), rows.shape[1], len(chosen) - 1
    if columns < LANES:
        for lane in range(LANES):
            for column in range(columns):
                out[column, lane] = rows[chosen[min(first + lane, last)], column]
        return
    for stop in range(LANES, columns + LANES, LANES):
        start = min(stop, columns) - LANES
        for lane in range(LANES):
            block[lane] = _read(rows, chosen[min(first + lane, last)], start)
        _transpose(block)
        for column in range(LANES):
            lanes(out)[start + column] = block[column]


@routine
def store_rows(values: np.ndarray, rows: np.ndarray, first: int) -> None:
    """Write the lane array ``values[column]`` to as many of ``rows[first:]`` as there are."""
    block, columns, count = local(LANES), rows.shape[1], min(LANES, len(rows) - first)
    if columns < LANES:
        for lane in range(count):
            for column in range(columns):
                rows[first + lane, column] = values[column, lane]
        return
    for stop in range(LANES, columns + LANES, LANES):
        start = min(stop, columns) - LANES
        for column in range(LANES):
            block[column] = lanes(values)[start + column]
        _transpose(block)
        for lane in range(count):
            _write(rows, first + lane, start, block[lane])


@inline
def _transpose(block: Lanes) -> None:
    """Four perfect shuffles transpose a 16 × 16 block."""
    other = local(LANES)
    for _ in range(2):
        for k in range(LANES // 2):
            other[2 * k], other[2 * k + 1] = _interleave(block[k], block[k + LANES // 2])
        for k in range(LANES // 2):
            block[2 * k], block[2 * k + 1] = _interleave(other[k], other[k + LANES // 2])


@intrinsic
def _interleave(_: Any, x: Any, y: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = np.arange(2 * LANES).reshape(2, LANES).T.reshape(2, LANES).tolist()
        order = ir.VectorType(ir.IntType(32), LANES)
        return cgutils.pack_array(builder, [builder.shuffle_vector(*values, order(half)) for half in halves])

    return types.UniTuple(REAL, 2)(x, y), generate


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, values[1:3])
    return builder.bitcast(pointer, REAL.llvm_type.as_pointer())


@intrinsic
def _read(_: Any, rows: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    usable = (rows.dtype, rows.layout) == (types.float32, "C")
    return (REAL(rows, types.intp, types.intp), generate) if usable else None


@intrinsic
def _write(_: Any, rows: Any, row: Any, column: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=4)

    usable = (rows.dtype, rows.layout) == (types.float32, "C")
    return (types.void(rows, types.intp, types.intp, value), generate) if usable else None
