"""Second differences on a map: the thin plate's Ω = Σ φ_yy² + φ_xx² + 2 φ_xy²."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

#: For each stencil, (rows down, columns right, coefficient) from the pixel under which it is filed.
_STENCILS = (
    ((0, 0, 1), (1, 0, -2), (2, 0, 1)),
    ((0, 0, 1), (0, 1, -2), (0, 2, 1)),
    ((0, 0, 2**0.5), (0, 1, -(2**0.5)), (1, 0, -(2**0.5)), (1, 1, 2**0.5)),
)
#: (stencil, 1, 1): the sum of its squared coefficients.
NORMS = np.array([6.0, 6.0, 8.0])[:, None, None]
_BORDER = 2


class Lattice:
    """A map flattened, inside a border of gaps, so that every stencil is a few shifts along the last axis."""

    def __init__(self, region: np.ndarray) -> None:
        self.shape = tuple(length + 2 * _BORDER for length in region.shape)
        self.width = self.shape[1]
        labels = self.flatten(region + 1)
        #: (stencil, 1, pixel): whether all its pixels are of one region.
        self.whole = np.tile(labels > 0, (3, 1, 1))
        for stencil, offset, _ in self._terms():
            self.whole[stencil] &= np.roll(labels, -offset) == labels

    def flatten(self, values: np.ndarray) -> np.ndarray:
        """From (y, x, …) to (…, pixel)."""
        padded = np.pad(np.moveaxis(values, (0, 1), (-2, -1)), [(0, 0)] * (values.ndim - 2) + [(_BORDER, _BORDER)] * 2)
        return np.ascontiguousarray(padded.reshape(*padded.shape[:-2], -1))

    def restore(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `flatten`."""
        inner = values.reshape(*values.shape[:-1], *self.shape)[..., _BORDER:-_BORDER, _BORDER:-_BORDER]
        return np.moveaxis(inner, (-2, -1), (0, 1))

    def gather(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        """(stencil, component, pixel): sums over each stencil, with its coefficients raised to `power`."""
        out, pixels = np.zeros((3, *values.shape), values.dtype), values.shape[-1]
        for stencil, offset, coefficient in self._terms():
            out[stencil, :, : pixels - offset] += coefficient**power * values[:, offset:]
        return out

    def scatter(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        """The transpose of `gather`."""
        out, pixels = np.zeros(values.shape[1:], values.dtype), values.shape[-1]
        for stencil, offset, coefficient in self._terms():
            out[:, offset:] += coefficient**power * values[stencil, :, : pixels - offset]
        return out

    def local_ratio(self, numerator: np.ndarray, denominator: np.ndarray, window: float) -> np.ndarray:
        """The ratio of two sums over a Gaussian window about each pixel, or 0."""
        both = np.stack([numerator, denominator]).reshape(2, -1, *self.shape)
        above, below = gaussian_filter(both, window, mode="constant", truncate=2.5, axes=(2, 3))
        return np.divide(above, below, np.zeros_like(above), where=below > 0).reshape(numerator.shape)

    def _terms(self) -> Iterator[tuple[int, int, float]]:
        for number, stencil in enumerate(_STENCILS):
            for down, right, coefficient in stencil:
                yield number, down * self.width + right, coefficient


def efficiency(stiffness: np.ndarray) -> np.ndarray:
    """The precision with which all other pixels predict one, over what it would be if they were exact.

    This is for an even, endless lattice with α σ² = `stiffness`.
    """
    return np.interp(np.log(stiffness.clip(1e-9)), *_efficiencies())


@cache
def _efficiencies() -> tuple[np.ndarray, np.ndarray]:
    stiffness, waves = np.geomspace(1e-4, 1e4, 40), 2 - 2 * np.cos(np.pi * (np.arange(64) + 0.5) / 64)
    leverage = (1 / (1 + stiffness[:, None, None] * (waves[:, None] + waves) ** 2)).mean(axis=(1, 2))
    return np.log(stiffness), (1 / leverage - 1) / (NORMS.sum() * stiffness)
