"""Minimum-energy signs of the transverse field, from coarse copies of the map to the map itself."""

import numpy as np
from scipy import ndimage

from solarflow.ambiguity.annealing import sweep
from solarflow.ambiguity.continuity import continuous_signs
from solarflow.ambiguity.energy import coupled, energy_map, energy_terms, fuse
from solarflow.ambiguity.patch import Patch, windows
from solarflow.ambiguity.potential import potential_field
from solarflow.simd.arrays import lane_array
from solarflow.simd.lanes import LANES

#: Temperatures, in units of a pixel's transverse field. Above the first, a smooth field loses its order.
_COOLING, _POLISHING = np.geomspace(7, 2, 30), np.geomspace(4, 2, 8)
#: The temperature at which confidence is sampled, in units of the energy that is left around a pixel.
_DOUBT, _SAMPLES = 1.0, 16
_COARSEST, _TILE, _MARGIN, _BRIDGED, _DRAWS = 48, 768, 32, 2, 8192


def resolve(patch: Patch, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The sign to give the transverse field in each pixel, and the confidence in it, from 0 to 1.

    Narrow gaps in the patch's data are filled in place.
    """
    _bridge_gaps(patch)
    signs, confidence = _minimize(patch, np.random.default_rng(seed))
    if patch.weak.any():
        # Off disc centre the radial field, now known, makes a better boundary than the line-of-sight field.
        potential = potential_field(patch, np.where(patch.weak, 0, signs))
        signs = np.where(patch.weak, _acute(patch.transverse, potential.transverse), signs)
    return signs, confidence


def _minimize(patch: Patch, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    shape = patch.longitudinal.shape
    # From the line-of-sight field alone: one made from a trial solution would favour that solution.
    potential = potential_field(patch)
    acute = inherited = _acute(patch.transverse, potential.transverse)
    if max(shape) > _COARSEST:
        coarse = _halved(patch)
        solved = (coarse.transverse * _minimize(coarse, rng)[0]).repeat(2, 0).repeat(2, 1)
        inherited = np.where(patch.weak, acute, _acute(patch.transverse, solved[: shape[0], : shape[1]]))
    signs, confidence = np.empty(shape, np.int8), np.empty(shape, np.float32)
    for place, wide, inner in windows(shape, _TILE, _MARGIN):
        runs = _Runs(patch.cut(wide), potential.slope[wide], rng)
        best = runs.minimum(acute[wide], inherited[wide])
        signs[place], confidence[place] = (array[1:-1, 1:-1][inner] for array in (best, runs.confidence(best)))
    return signs, confidence


class _Runs:
    """Independent annealing runs on one tile. Its maps have a border of one pixel."""

    def __init__(self, patch: Patch, slope: np.ndarray, rng: np.random.Generator) -> None:
        self.patch, self.rng, self.terms = patch, rng, energy_terms(patch, slope)
        self.free = coupled(self.terms) & np.pad(~patch.weak, 1)
        self.signs, self.noise = lane_array(*self.free.shape), lane_array(_DRAWS + self.free.shape[1])
        self.noise[:] = rng.logistic(size=self.noise.shape)

    def minimum(self, acute: np.ndarray, inherited: np.ndarray) -> np.ndarray:
        """Cool half the runs from each start, then take the best domains of those and of the continuous field."""
        strength = np.linalg.norm(self.terms[..., :4], axis=-1) / np.sqrt(2)
        halves = np.split(self.signs, 2, axis=-1)
        for half, start in zip(halves, (acute, inherited), strict=True):
            half[1:-1, 1:-1] = start[..., None]
        self._sweep(strength, _COOLING)
        best = fuse(self.terms, *(_signs(_votes(half)) for half in halves))
        continuous = np.pad(continuous_signs(self.patch.transverse), 1)
        for rival in (continuous, -continuous):
            best = fuse(self.terms, best, np.where(self.free, rival, best))
        self.signs[:] = best[..., None]
        self._sweep(strength, _POLISHING)
        return _signs(_votes(self.signs))

    def confidence(self, best: np.ndarray) -> np.ndarray:
        """The mean of each sign, relative to `best`, when the map is shaken by as much as it misfits."""
        misfit, total = ndimage.uniform_filter(energy_map(self.terms, best), 5).clip(0), np.zeros(best.shape)
        for _ in range(_SAMPLES):
            self._sweep(misfit, np.array([_DOUBT]))
            total += _votes(self.signs)
        return np.where(self.free, best * total / (LANES * _SAMPLES), 0).clip(0)

    def _sweep(self, heat: np.ndarray, temperatures: np.ndarray) -> None:
        heat = np.where(self.free, heat, np.nan).astype(np.float32)
        for temperature in temperatures:
            sweep(self.terms, self.signs, heat, self.noise, self.rng.integers(_DRAWS, size=len(heat)), temperature)


def _votes(signs: np.ndarray) -> np.ndarray:
    return np.einsum("yxl->yx", signs)


def _signs(values: np.ndarray) -> np.ndarray:
    return np.where(values < 0, np.int8(-1), np.int8(1))


def _acute(transverse: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return _signs((transverse * reference.conj()).real)


def _halved(patch: Patch) -> Patch:
    """Means of 2 × 2 pixels. The transverse field is averaged at twice its angle, where it has no ambiguity."""
    known = np.isfinite(patch.longitudinal)

    def total(values: np.ndarray) -> np.ndarray:
        even = np.pad(np.where(known, values, 0), [(0, length % 2) for length in known.shape])
        return even[::2, ::2] + even[1::2, ::2] + even[::2, 1::2] + even[1::2, 1::2]

    count = total(np.ones(known.shape, np.float32))
    share = 1 / np.where(count > 0, count, np.nan)
    transverse = np.sqrt(total(patch.transverse**2) * share)
    geometry = patch.cut((slice(None, None, 2),) * 2)[3:]
    return Patch(transverse, total(patch.longitudinal) * share, total(~patch.weak) == 0, *geometry)


def _bridge_gaps(patch: Patch) -> None:
    """Fill narrow gaps, such as a lost slit position, from the nearest pixel, so that both sides stay in touch."""
    known = np.isfinite(patch.longitudinal)
    reach = range(-_BRIDGED, _BRIDGED + 1)
    rows, columns = np.nonzero(ndimage.binary_dilation(known, iterations=_BRIDGED) & ~known)
    for dy, dx in sorted(((dy, dx) for dy in reach for dx in reach), key=lambda step: -np.hypot(*step)):
        y, x = (rows + dy).clip(0, len(known) - 1), (columns + dx).clip(0, known.shape[1] - 1)
        found = known[y, x]
        for array in patch[:3]:
            array[rows[found], columns[found]] = array[y[found], x[found]]
