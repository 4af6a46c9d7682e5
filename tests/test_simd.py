import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from solarflow.simd.arrays import lane_array, lanes
from solarflow.simd.functions import arctan2, sin_cos
from solarflow.simd.transpose import load_rows, store_rows


@njit
def trigonometry(values):
    view = lanes(values)
    view[1], view[2] = sin_cos(view[0])
    view[3] = arctan2(view[1], view[2])


@njit
def through_lanes(rows, chosen, block, out):
    for first in range(0, len(chosen), 16):
        load_rows(rows, chosen, first, block)
        store_rows(block, out, first)


@given(st.lists(st.floats(-179.875, 180, width=32), min_size=16, max_size=16))
def test_trigonometry(degrees):
    values = lane_array(4)
    values[0] = degrees
    trigonometry(values)
    np.testing.assert_allclose(values[1:3], [np.sin(np.radians(degrees)), np.cos(np.radians(degrees))], atol=1e-6)
    np.testing.assert_allclose(values[3], degrees, atol=1e-4)


@given(st.integers(1, 50), st.integers(1, 50))
def test_rows_of_any_shape_pass_through_lanes(count, columns):
    rng = np.random.default_rng(0)
    rows, chosen = rng.random((count, columns), np.float32), rng.permutation(count)
    out, block = np.zeros((count + 1, columns), np.float32), lane_array(columns)
    through_lanes(rows, chosen, block, out[:-1])
    np.testing.assert_array_equal(out[:-1], rows[chosen])
    np.testing.assert_array_equal(block[:, (count - 1) % 16], rows[chosen[-1]])
    assert not out[-1].any()
