"""The current-free field above a map, by Fourier transforms on planes tangent to the Sun."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from solarflow.ambiguity.patch import Patch, along_surface, windows

#: One plane stands for the surface while the normal's components on the sky vary by less than this.
_FLAT = 0.25
_SMALLEST_PLANE, _LARGEST_PLANE, _TAPER = 32, 1024, 8


class Potential(NamedTuple):
    """What the disambiguation takes from a potential field."""

    transverse: np.ndarray  # complex, as `Patch.transverse`
    slope: np.ndarray  # ∂Bₙ/∂n, in the length unit of `Patch.gradients`


def potential_field(patch: Patch, signs: np.ndarray | None = None) -> Potential:
    """The one with the map's radial field for these `signs` or, without any, with its line-of-sight field."""
    boundary = np.nan_to_num(patch.longitudinal if signs is None else patch.radial(signs))
    known = np.isfinite(patch.longitudinal)
    found = Potential(np.zeros(known.shape, np.complex64), np.zeros(known.shape, np.float32))
    if not known.any():
        return found
    spread = max(np.ptp(component[known]) for component in patch.normal[:2])
    size = int(np.clip(max(known.shape) * _FLAT / max(spread, 1e-6), _SMALLEST_PLANE, _LARGEST_PLANE))
    for place, wide, inner in windows(known.shape, size, size // 2):
        if known[place].any():
            normal, gradients = (array.mean((-2, -1), float, where=known[place]) for array in patch.cut(place)[3:])
            plane = _on_plane(boundary[wide], normal / np.linalg.norm(normal), gradients, signs is None)
            found.transverse[place], found.slope[place] = plane.transverse[inner], plane.slope[inner]
    return found


def _on_plane(boundary: np.ndarray, normal: np.ndarray, gradients: np.ndarray, line_of_sight: bool) -> Potential:
    """B = −∇φ, where each Fourier mode of φ decays as exp(−|k| height) (Alissandrakis 1981)."""
    # The taper spares the edge a step, and the zeros beyond keep the periodic copies away.
    tapered = np.pad(boundary, _TAPER, "linear_ramp")
    shape = [fft.next_fast_len(length * 3 // 2, real=True) for length in tapered.shape]
    frequencies = fft.rfftfreq(shape[1]), fft.fftfreq(shape[0])[:, None]
    by_column, by_row = (2 * np.pi * along_surface(gradient, normal) for gradient in gradients)
    k = [(a * frequencies[0] + b * frequencies[1]).astype(np.float32) for a, b in zip(by_column, by_row, strict=True)]
    decay = np.sqrt(k[0] ** 2 + k[1] ** 2 + k[2] ** 2)
    length = np.where(decay > 0, decay, 1)

    def per_radial(axis: int) -> np.ndarray:
        return float(normal[axis]) - 1j * k[axis] / length

    radial = fft.rfft2(tapered, shape)
    if line_of_sight:
        radial /= per_radial(2)

    def image(factor: np.ndarray) -> np.ndarray:
        return fft.irfft2(radial * factor, shape)[_TAPER:, _TAPER:][: len(boundary), : boundary.shape[1]]

    return Potential(image(per_radial(0)) + 1j * image(per_radial(1)), image(-decay))
