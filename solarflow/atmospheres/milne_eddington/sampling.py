"""From the synthesis grid to an instrument's samples (kernel code).

Neighbouring samples share grid points, which wait in a ring: (grid point modulo a power of two, Stokes, row).
"""

import math
from typing import Any

import numpy as np

from solarflow.atmospheres.milne_eddington.parameters import AZIMUTH, INCLINATION
from solarflow.atmospheres.milne_eddington.transfer import SOLUTION
from solarflow.simd.arrays import index, lane_array, local
from solarflow.simd.compiling import class_constant, inline
from solarflow.simd.functions import sin_cos
from solarflow.simd.lanes import Lanes, broadcast


def ring_for(model: Any) -> np.ndarray:
    """With room for one sample's band."""
    return lane_array(2 ** math.ceil(math.log2(model.response.shape[1])), model.SPECTRA, model.ROWS)


@inline
def new_points(band: np.ndarray, sample: int) -> tuple[int, int]:
    """The range of grid points that a sample sees, and the one before it did not."""
    return max(band[sample, 0], band[sample - 1, 1]) if sample else band[sample, 0], band[sample, 1]


@inline
def find_angles(values: Lanes, angles: Lanes) -> None:
    """Sine and cosine of the inclination, and of twice the azimuth."""
    angles[0], angles[1] = sin_cos(values[INCLINATION])
    angles[2], angles[3] = sin_cos(2.0 * values[AZIMUTH])


@inline
def convolve(model: Any, sample: int, ring: Lanes, angles: Lanes, derivatives: bool, seen: Lanes) -> None:
    """Fill ``seen[spectrum, row]`` for one sample, turned to the field's azimuth."""
    rows = class_constant(model, "ROWS")  # as a length of `seen`, it would keep these loops from being unrolled
    total, response, first, stop = local(rows), model.response[sample], model.band[sample, 0], model.band[sample, 1]
    low, high = (0, rows) if derivatives else (SOLUTION, SOLUTION + 1)
    for s in range(class_constant(model, "SPECTRA")):
        for row in range(low, high):
            total[row] = broadcast(0.0)
        for point in range(first, stop):
            values = ring[index(point & (len(ring) - 1)), s]
            for row in range(low, high):
                total[row] += response[index(point - first)] * values[row]
        for row in range(low, high):
            seen[s, row] = total[row]
    sin, cos = angles[2], angles[3]
    for row in range(rows):
        if derivatives or row == SOLUTION:
            q, u = seen[1, row], seen[2, row]
            seen[1, row], seen[2, row] = cos * q - sin * u, sin * q + cos * u


@inline
def by_azimuth(seen: Lanes, s: int) -> Lanes:
    """The solution's derivative, per radian of twice the azimuth."""
    return seen[1, SOLUTION] if s == 2 else -seen[2, SOLUTION] if s == 1 else broadcast(0.0)
