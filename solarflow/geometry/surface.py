"""The Sun's surface as an observer sees it.

Vectors are triples: west, north, and towards the observer. Angles are in radians but for those on the sky, which are
in arcsec, and distances are in metres.
"""

from typing import Any

import numpy as np

from solarflow.geometry.grid import ARCSEC

SOLAR_RADIUS = 6.957e8  # m

Vector = tuple[Any, Any, Any]


def heliocentric(longitude: Any, latitude: Any, tilt: Any) -> Vector:
    """The unit vector to a place, by its longitude from the observer's meridian. `tilt` is the observer's latitude."""
    up, forward = np.sin(latitude), np.cos(latitude) * np.cos(longitude)
    west = np.cos(latitude) * np.sin(longitude)
    return west, up * np.cos(tilt) - forward * np.sin(tilt), up * np.sin(tilt) + forward * np.cos(tilt)


def on_sky(place: Vector, distance: Any) -> tuple[Any, Any]:
    """Solar X and Y of a `heliocentric` unit vector."""
    west, north, depth = place[0], place[1], distance / SOLAR_RADIUS - place[2]
    return np.arctan2(west, depth) / ARCSEC, np.arctan2(north, np.hypot(west, depth)) / ARCSEC


def normal_at(sky: tuple[Any, Any], distance: Any) -> Vector:
    """The outward normal, in the frame of each line of sight. Its last component is μ, which is NaN beyond the limb."""
    west, north, _ = _seen(sky, 0, distance / SOLAR_RADIUS)
    square = 1 - west**2 - north**2
    return west, north, np.sqrt(square.where(square > 0))


def heliographic_axes(sky: tuple[Any, Any], normal: Vector, tilt: Any) -> tuple[Vector, Vector, Vector]:
    """Unit vectors along the surface to the west and the north, and the normal."""
    along = _cross(_seen(sky, np.cos(tilt), np.sin(tilt)), normal)
    length = np.sqrt(along[0] ** 2 + along[1] ** 2 + along[2] ** 2)
    west = along[0] / length, along[1] / length, along[2] / length
    return west, _cross(normal, west), normal


def on_surface(steps: list[tuple[Any, Any]], normal: Vector, distance: Any) -> list[Vector]:
    """What small steps west and north on the sky are on the surface."""
    west, north, mu = normal
    reach = ARCSEC * (np.sqrt(distance**2 - SOLAR_RADIUS**2 * (1 - mu**2)) - SOLAR_RADIUS * mu)
    return [(reach * dx, reach * dy, -reach * (west * dx + north * dy) / mu) for dx, dy in steps]


def _seen(sky: tuple[Any, Any], north: Any, towards: Any) -> Vector:
    """A heliocentric vector in the observer's meridian, from each line of sight."""
    x, y = ARCSEC * sky[0], ARCSEC * sky[1]
    forward = towards * np.cos(x)
    return towards * np.sin(x), north * np.cos(y) + forward * np.sin(y), forward * np.cos(y) - north * np.sin(y)


def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
