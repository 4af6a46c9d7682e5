"""The energy Σ |∇·B| + |Jₙ| of Metcalf (1994) and Leka et al. (2009), and moves that lower it."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from solarflow.ambiguity.annealing import CURL_X, CURL_Y, DIV_X, DIV_Y, FIXED, N_TERMS, SOURCE, VALID
from solarflow.ambiguity.patch import Patch, Window, along_surface


def energy_terms(patch: Patch, slope: np.ndarray) -> np.ndarray:
    """(y, x, term) as `annealing.sweep` takes them, with a border of one pixel. `slope` is ∂Bₙ/∂n."""
    known = np.isfinite(patch.longitudinal)
    terms = np.zeros((*known.shape, N_TERMS), np.float32)
    for gradient, div, curl in zip(patch.gradients, (DIV_X, DIV_Y), (CURL_X, CURL_Y), strict=True):
        tangent = along_surface(gradient, patch.normal)
        for column, direction in ((div, tangent), (curl, np.cross(patch.normal, tangent, axis=0))):
            terms[..., column] = direction[0] * patch.transverse.real + direction[1] * patch.transverse.imag
            terms[..., FIXED + column] = direction[2] * patch.longitudinal
    terms[..., SOURCE], terms[..., VALID] = slope, 1
    terms[~known] = 0
    return np.pad(terms, ((1, 1), (1, 1), (0, 0)))


def coupled(terms: np.ndarray) -> np.ndarray:
    """Which pixels are part of some triangle with data at all its corners."""
    found = np.zeros(terms.shape[:2], bool)
    for _, _, corners in _triangles(found.shape):
        whole = np.logical_and.reduce([terms[*corner, VALID] for corner in corners])
        for corner in corners:
            found[corner] |= whole
    return found


def energy_map(terms: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The energy of the four triangles that have their right angle in each pixel."""
    return np.pad(sum(_energy(terms, signs, *triangles) for triangles in _triangles(signs.shape)), 1)


def fuse(terms: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of two maps of signs, take the one with less energy in each connected domain where they differ.

    This turns whole domains over, which single flips would take very long to do.
    """
    domains, count = ndimage.label(first != second, np.ones((3, 3)))
    gain = np.zeros(count + 1)
    for dy, dx, corners in _triangles(first.shape):
        # A triangle's corners all touch, so it meets one domain at most.
        touched = np.maximum.reduce([domains[corner] for corner in corners])
        change = _energy(terms, first, dy, dx, corners) - _energy(terms, second, dy, dx, corners)
        gain += np.bincount(touched.ravel(), change.ravel(), count + 1)
    return np.where(gain[domains] > 0, second, first)


def _triangles(shape: tuple[int, ...]) -> Iterator[tuple[int, int, list[Window]]]:
    """For each of the four kinds: its directions, and its right-angled corners and their two neighbours."""
    for dy, dx in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        steps = ((0, 0), (0, dx), (dy, 0))
        yield dy, dx, [(slice(1 + y, shape[0] - 1 + y), slice(1 + x, shape[1] - 1 + x)) for y, x in steps]


def _energy(terms: np.ndarray, signs: np.ndarray, dy: int, dx: int, corners: list[Window]) -> np.ndarray:
    here, beside, above = corners

    def derivative(along_x: int, along_y: int) -> np.ndarray:
        x, y = (signs * terms[..., which] + terms[..., FIXED + which] for which in (along_x, along_y))
        return dx * (x[beside] - x[here]) + dy * (y[above] - y[here])

    energy = abs(derivative(DIV_X, DIV_Y) + terms[*here, SOURCE]) + abs(derivative(CURL_X, CURL_Y))
    return energy * terms[*here, VALID] * terms[*beside, VALID] * terms[*above, VALID]
