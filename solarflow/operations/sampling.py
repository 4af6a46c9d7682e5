"""A part of a map that stands for the whole."""

import math
from collections.abc import Hashable

import xarray as xr

from solarflow.io.layout import SPECTRAL_DIMS


def thinning(array: xr.DataArray, most: int) -> dict[Hashable, slice]:
    """For ``isel``: evenly spaced pixels, no more than `most`."""
    sizes, step = {dim: size for dim, size in array.sizes.items() if dim not in SPECTRAL_DIMS}, 1
    while math.prod(math.ceil(size / step) for size in sizes.values()) > most:
        step += 1
    return dict.fromkeys(sizes, slice(None, None, step))
