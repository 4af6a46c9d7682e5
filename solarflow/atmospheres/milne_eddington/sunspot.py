"""A made-up active region: a spot with its fine structure, plage, network, internetwork and granulation."""

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import KDTree
from scipy.special import expit

from solarflow.atmospheres.milne_eddington.parameters import NAMES

#: Arcseconds across the map, whatever its number of pixels.
FIELD_OF_VIEW = 64.0
_UMBRA, _SPOT = 7.0, 16.5  # radii, arcsec
SOLAR_RADIUS = 945.6  # arcsec, in early June
#: The continuum near 6300 Å loses this share of itself from the centre to the limb, linearly in μ.
_LIMB_DARKENING = 0.6
#: The maps of `sunspot_atmosphere`: the default atmosphere's parameters, as a result has them.
MAPS = (*NAMES, "quiet_broadening", "quiet_contrast")


def sunspot_atmosphere(size: int, seed: int, stretch: float = 1.0, mu: float = 1.0) -> np.ndarray:
    """(y, x, map), with the quiet-Sun continuum near 1 at disc centre. `stretch` scales the Doppler widths.

    The middle lies at this `mu`, to the west. Field, flows and brightness are as seen there; shapes are as above.
    """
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

    # Elements gather in the lanes too, and more so at the borders of supergranules.
    borders = expit(5 * (0.25 - abs(texture(5.0))) / 0.25)
    crowding = (0.012 + 0.25 * borders * expit(3 * texture(0.9) - 3)) * np.exp(0.5 * texture(0.3))
    in_plage, is_network = plage > 0.12, granule + 0.5 * texture(0.3) < 1.3 * borders - 1.6
    strong = in_plage | is_network
    field = mix(np.where(strong, 1350 + 100 * texture(0.6), 25 * np.exp(0.8 * texture(0.4))), 0)
    field += spot * (2750 / (1 + (radius / 10.5) ** 2) - 130 * penumbra * filament - 150 * umbra * dots)
    spot_tilt = (82 * np.tanh(radius / 10) + 7 * penumbra * filament).clip(1, 100)
    upright = 4 + 10 * abs(texture(0.8))
    upright = np.where(in_plage | (texture(3.0) > 0), 180 - upright, upright)
    inclination = mix(np.where(strong, upright, 90 + 50 * np.tanh(texture(0.6))), spot_tilt)
    azimuth = np.where(spot > 0.5, np.degrees(angle) + 4 * texture(1), 90 * texture(0.8))
    filling = mix(
        np.where(in_plage, 0.08 + 0.45 * plage, np.where(strong, crowding.clip(0.01, 0.5), 1)), 0.985 - 0.09 * penumbra
    )

    west = np.arcsin(np.sqrt(1 - mu**2) + (x - FIELD_OF_VIEW / 2) / SOLAR_RADIUS)
    inclination, azimuth = _seen_from(west, np.radians(inclination), np.radians(azimuth))
    evershed = penumbra * (1.5 + 0.7 * filament) * np.cos(angle) * np.sin(np.radians(spot_tilt))
    velocity = (
        quiet * (1.0 * np.sin(west) * texture(0.5) - 0.75 * np.cos(west) * granule * (1 - 0.6 * in_plage)) + evershed
    )
    continuum = quiet * (1 + 0.07 * granule + 0.1 * plage + 0.1 * is_network * expit(4 * texture(0.3))) + penumbra * (
        0.72 + 0.08 * filament
    )
    continuum += umbra * (0.16 + 0.1 * (radius / _UMBRA) ** 2 + 0.1 * dots)
    # In the spot, the rest of a pixel is stray light.
    contrast = mix(1, (1 / continuum).clip(min=1))
    continuum *= (filling + (1 - filling) * contrast) * (1 - _LIMB_DARKENING * (1 - np.cos(west)))
    width = stretch * (30 - 10 * umbra + 3 * penumbra) * np.exp(0.06 * texture(0.5))
    opacity = (18 + 22 * umbra - 6 * in_plage * quiet) * np.exp(0.12 * texture(0.5))
    source = continuum * (0.28 + 0.12 * umbra)
    shift, broadening = -0.3 * quiet + 0.4 * texture(0.4), np.exp(0.08 * texture(0.4))
    maps = [field, inclination, azimuth, velocity, width, opacity, 0.28 + 0.3 * umbra, source, continuum - source]
    return np.stack([*maps, filling.clip(max=1), shift, broadening, contrast], axis=-1).astype(np.float32)


def _seen_from(west: np.ndarray, tilt: np.ndarray, turn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inclination and azimuth in degrees, of a field with these angles to the surface at this longitude."""
    x, y, up = np.sin(tilt) * np.cos(turn), np.sin(tilt) * np.sin(turn), np.cos(tilt)
    x, towards = x * np.cos(west) + up * np.sin(west), up * np.cos(west) - x * np.sin(west)
    return np.degrees(np.arctan2(np.hypot(x, y), towards)), np.degrees(np.arctan2(y, x)) % 180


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
