"""A made-up active region: a spot with umbra, light dots and filaments, plage, and granulation."""

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import KDTree
from scipy.special import expit

#: Arcseconds across the map, whatever its number of pixels.
FIELD_OF_VIEW = 64.0
_UMBRA, _SPOT = 7.0, 16.5  # radii, arcsec


def sunspot_atmosphere(size: int, seed: int, stretch: float = 1.0) -> np.ndarray:
    """(y, x, parameter), with the quiet-Sun continuum near 1. `stretch` scales the Doppler widths."""
    rng = np.random.default_rng(seed)
    y, x = (np.mgrid[:size, :size] + 0.5) * FIELD_OF_VIEW / size

    def texture(arcsec: float) -> np.ndarray:
        """A smooth random map of unit variance."""
        field = gaussian_filter(rng.normal(size=(size, size)), arcsec * size / FIELD_OF_VIEW, mode="wrap")
        return (field - field.mean()) / field.std()

    granule = _granulation(rng, y + 0.15 * texture(0.5), x + 0.15 * texture(0.5)) + 0.25 * texture(0.25)
    angle = np.arctan2(y - 35, x - 27)
    radius = np.hypot(y - 35, x - 27) * (1 + 0.04 * texture(4))
    filament = _filaments(rng, angle + 0.015 * texture(2), radius)
    umbra = expit((_UMBRA + 0.5 * filament - radius) / 0.5)
    spot = expit((_SPOT + 0.6 * filament - radius) / 0.35)
    penumbra, dots = spot - umbra, expit(4 * (texture(0.25) - 1.5))
    # Flux of the opposite polarity gathers in the lanes between granules.
    patches = np.exp(-((x - 53) ** 2 / 90 + (y - 20) ** 2 / 260)) + 0.17 * texture(2.0)
    plage = (1 - spot) * expit(12 * (patches - 0.52)) * expit(-2 * granule - 0.5)
    quiet = 1 - spot

    def mix(outside: np.ndarray | float, inside: np.ndarray | float) -> np.ndarray:
        return quiet * outside + spot * inside

    strong = expit(40 * (plage - 0.12))
    field = mix(strong * (1350 + 100 * texture(0.6)) + (1 - strong) * 45 * abs(texture(0.4)), 0)
    field += spot * (2750 / (1 + (radius / 10.5) ** 2) - 130 * penumbra * filament - 150 * umbra * dots)
    spot_tilt = (82 * np.tanh(radius / 10) + 7 * penumbra * filament).clip(1, 100)
    inclination = mix(
        strong * (165 - 8 * abs(texture(0.8))) + (1 - strong) * (90 + 50 * np.tanh(texture(0.6))), spot_tilt
    )
    azimuth = np.where(spot > 0.5, np.degrees(angle) + 4 * texture(1), 90 * texture(0.8)) % 180
    evershed = penumbra * (1.5 + 0.7 * filament) * np.cos(angle) * np.sin(np.radians(spot_tilt))
    velocity = quiet * (-0.75 * granule * (1 - 0.6 * strong)) + evershed
    continuum = quiet * (1 + 0.07 * granule + 0.1 * plage) + penumbra * (0.72 + 0.08 * filament)
    continuum += umbra * (0.16 + 0.1 * (radius / _UMBRA) ** 2 + 0.1 * dots)
    width = stretch * (30 - 10 * umbra + 3 * penumbra) * np.exp(0.06 * texture(0.5))
    opacity = (18 + 22 * umbra - 9 * strong * quiet) * np.exp(0.12 * texture(0.5))
    source = continuum * (0.28 + 0.12 * umbra)
    filling = mix(np.where(strong > 0.5, 0.08 + 0.45 * plage, 1), 0.985 - 0.09 * penumbra)
    shift = np.where(filling < 1, -0.4 * granule * quiet, 0)
    maps = [
        field,
        inclination,
        azimuth,
        velocity,
        width,
        opacity,
        0.28 + 0.3 * umbra,
        source,
        continuum - source,
    ]
    return np.stack([*maps, filling.clip(max=1), shift], axis=-1).astype(np.float32)


def _granulation(rng: np.random.Generator, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Bright cells and dark lanes, of zero mean and unit variance: the distance to a Voronoi edge."""
    lattice = np.mgrid[-2 : FIELD_OF_VIEW + 2 : 1.7, -2 : FIELD_OF_VIEW + 2 : 1.7].reshape(2, -1).T
    distances, _ = KDTree(lattice + rng.normal(0, 0.55, lattice.shape)).query(np.stack([y, x], axis=-1), k=2)
    cells = gaussian_filter(np.tanh(2.2 * np.diff(distances)[..., 0]), 0.13 * len(y) / FIELD_OF_VIEW)
    return (cells - cells.mean()) / cells.std()


def _filaments(rng: np.random.Generator, angle: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """A texture that is narrow around the spot and long along its radius."""
    polar = gaussian_filter(rng.normal(size=(720, 128)), (1.3, 5), mode="wrap")
    return map_coordinates(polar / polar.std(), [angle * 360 / np.pi, radius * 2], order=1, mode="grid-wrap")
