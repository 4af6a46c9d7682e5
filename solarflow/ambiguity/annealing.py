"""Heat-bath sweeps over the signs of the transverse field (kernel code).

Each lane is an independent run. The energy is Σ |∇·B| + |Jₙ| over the four right triangles that
have their corner in each pixel, so it is the same under every turn and mirror of the map.
"""

import numpy as np

from solarflow.simd.arrays import lanes
from solarflow.simd.compiling import inline, kernel
from solarflow.simd.lanes import Lanes, broadcast, where

#: Columns of `terms`. The first four are the parts of the field whose differences along x and y
#: make the divergence, then the curl; they change sign with the transverse field. The next four
#: are the same parts of the line-of-sight field. Then come ∂Bₙ/∂n, and 1 where there are data.
DIV_X, DIV_Y, CURL_X, CURL_Y, FIXED, SOURCE, VALID, N_TERMS = 0, 1, 2, 3, 4, 8, 9, 10


@kernel
def sweep(
    terms: np.ndarray, signs: np.ndarray, heat: np.ndarray, noise: np.ndarray, offsets: np.ndarray, scale: float
) -> None:
    """Draw the sign of each pixel afresh, at the temperature ``scale * heat``, or not at all where that is NaN.

    The arrays have a border of invalid pixels. Each row reads logistic `noise` from its offset on.
    """
    sign, draws = lanes(signs), lanes(noise)
    for y in range(1, terms.shape[0] - 1):
        for x in range(1, terms.shape[1] - 1):
            if heat[y, x] >= 0:
                threshold = draws[offsets[y] + x] * (scale * heat[y, x])
                sign[y, x] = where(_cost_of_plus(terms, sign, y, x) < threshold, 1.0, -1.0)


@inline
def _cost_of_plus(terms: np.ndarray, sign: Lanes, y: int, x: int) -> Lanes:
    """The energy with this pixel's sign positive, less that with it negative."""
    cost, own = broadcast(0.0), terms[y, x]
    for dy in (-1, 1):
        for dx in (-1, 1):
            row, column, diagonal = terms[y, x + dx, VALID], terms[y + dy, x, VALID], terms[y + dy, x + dx, VALID]
            for along_x, along_y, share in ((DIV_X, DIV_Y, np.float32(1)), (CURL_X, CURL_Y, np.float32(0))):
                # Differences from this pixel to its neighbours, without its own transverse field.
                step_x = dx * (_part(terms, sign, y, x + dx, along_x) - own[FIXED + along_x])
                step_y = dy * (_part(terms, sign, y + dy, x, along_y) - own[FIXED + along_y])
                own_x, own_y = dx * own[along_x], dy * own[along_y]
                cost += row * column * _swing(step_x + step_y + share * own[SOURCE], own_x + own_y)
                far = dy * (_part(terms, sign, y + dy, x + dx, along_y) - _part(terms, sign, y, x + dx, along_y))
                cost += row * diagonal * _swing(step_x + far + share * terms[y, x + dx, SOURCE], own_x)
                far = dx * (_part(terms, sign, y + dy, x + dx, along_x) - _part(terms, sign, y + dy, x, along_x))
                cost += column * diagonal * _swing(step_y + far + share * terms[y + dy, x, SOURCE], own_y)
    return cost


@inline
def _part(terms: np.ndarray, sign: Lanes, y: int, x: int, which: int) -> Lanes:
    return sign[y, x] * terms[y, x, which] + terms[y, x, FIXED + which]


@inline
def _swing(rest: Lanes, own: float) -> Lanes:
    return abs(rest - own) - abs(rest + own)
