"""Magnetic fields known in closed form, as an observer sees them. Nothing here uses solarflow's geometry.

Lengths are in solar radii, and vectors in the heliocentric frame: west, north, towards the observer.
"""

import numpy as np
import xarray as xr

RADIUS, DISTANCE = 6.957e8, 1.495978707e11  # m
ARCSEC = np.pi / 648_000


def local_axes(longitude, latitude, tilt=0.0):
    """West, north and up at a longitude from the central meridian, for an observer at latitude `tilt`."""
    lon, lat, b = np.radians(longitude), np.radians(latitude), np.radians(tilt)
    west = np.array([np.cos(lon), 0 * lon, -np.sin(lon)])
    up = np.array([np.cos(lat) * np.sin(lon), np.sin(lat), np.cos(lat) * np.cos(lon)])
    turn = np.array([[1, 0, 0], [0, np.cos(b), -np.sin(b)], [0, np.sin(b), np.cos(b)]])
    return np.array([west, np.cross(up, west), up]) @ turn.T


def look(x, y):
    """Where the lines of sight at these arcseconds meet the Sun, and their own (west, north, towards) axes."""
    tx, ty = x * ARCSEC, y * ARCSEC
    ray = np.stack([np.cos(ty) * np.sin(tx), np.sin(ty), -np.cos(ty) * np.cos(tx)], axis=-1)
    observer = np.array([0, 0, DISTANCE / RADIUS])
    nearest = -(ray @ observer)
    with np.errstate(invalid="ignore"):
        length = nearest - np.sqrt(nearest**2 - observer @ observer + 1)
    west = np.stack([np.cos(tx), 0 * tx, np.sin(tx)], axis=-1)
    return observer + length[..., None] * ray, np.stack([west, np.cross(-ray, west), -ray], axis=-2)


def sheared_region(x, y, z):
    """A twisted pair of spots, and an emerging rope that runs against their field. ∇·B = 0 exactly.

    The arguments are in units of the region's half-width, z upwards.
    """
    place, field = np.stack([x, y, z], axis=-1), 0
    for centre, flux, twist in (((-0.4, 0.05, -0.22), 130, 1.1), ((0.4, -0.1, -0.26), -150, -0.9)):
        apart = place - centre
        distance = np.linalg.norm(apart, axis=-1, keepdims=True)
        field = field + flux * (apart + twist * np.cross([0, 0, 1], apart)) / distance**3
    axis = np.array([0.45, -0.89, 0])  # the rope is a ring about this horizontal axis
    apart = place - (0.05, 0.35, -0.3)
    around = np.cross(axis, apart)
    ring = np.linalg.norm(around, axis=-1, keepdims=True)
    return field + 1500 * around / ring * np.exp(-((ring - 0.33) ** 2 + (apart @ axis)[..., None] ** 2) / 0.16**2)


def force_free_arcades(x, y, z):
    """A linear force-free field, sheared by up to 70°."""
    alpha, field = 3.3, 0
    for kx, ky, phase, strength in ((3.5, 0.3, 0, 900), (-1.2, 3.9, 1, 700), (5.0, 5.5, 2, 500), (8, -3, 4, 300)):
        k2, angle = kx**2 + ky**2, kx * x + ky * y + phase
        decay = np.sqrt(k2 - alpha**2)
        across = [(decay * kx - alpha * ky) / k2 * np.sin(angle), (decay * ky + alpha * kx) / k2 * np.sin(angle)]
        field = field + (strength * np.exp(-decay * z))[..., None] * np.stack([*across, np.cos(angle)], axis=-1)
    return field


def as_maps(field, zero=0.0, sense=1):
    """A result's maps for a (3, y, x) field, with the azimuth counted from the angle `zero` in this `sense`."""
    azimuth = sense * (np.degrees(np.arctan2(field[1], field[0])) - zero) % 360
    maps = {
        "field_strength": np.linalg.norm(field, axis=0),
        "inclination": np.degrees(np.arctan2(np.hypot(*field[:2]), field[2])),
        "azimuth": azimuth % 180,
        "azimuth_disambiguated": azimuth,
    }
    return xr.Dataset({name: (("y", "x"), values) for name, values in maps.items()})


def observed_sun(field_at, centre, pixels, step, tilt=0.0, roll=0.0, mirrored=False, positive_q=None, noise=0.0):
    """Maps with pointing of `field_at(places)`, on a square grid of `step` arcsec around `centre`."""
    sense, turn = -1 if mirrored else 1, np.radians(roll)
    matrix = step * np.array([[np.cos(turn), -sense * np.sin(turn)], [np.sin(turn), sense * np.cos(turn)]])
    offsets = np.mgrid[:pixels, :pixels][::-1] - (pixels - 1) / 2
    place, sight = look(*(np.einsum("ij,j...", matrix, offsets) + centre).transpose(2, 0, 1))
    field = np.einsum("...ij,...j->i...", sight, field_at(place))
    zeros = {"solar north-south": (90, 1), "+x": (roll, sense), "+y": (roll + 90 * sense, sense)}
    maps = as_maps(field + np.random.default_rng(0).normal(0, noise, field.shape), *zeros.get(positive_q, (0, 1)))
    grid = dict(zip(("crval1", "crval2", "cd1_1", "cd1_2", "cd2_1", "cd2_2"), (*centre, *matrix.flat), strict=True))
    return maps.assign_attrs(positive_q=positive_q or "solar east-west").assign_coords(
        **grid,
        **dict.fromkeys(("crpix1", "crpix2"), (pixels + 1) / 2),
        **dict.fromkeys("yx", np.arange(pixels)),
        date_obs=np.datetime64("2020-01-01T12:00", "ns"),
        observer_longitude=0.0,
        observer_latitude=tilt,
        observer_distance=DISTANCE,
    )


def observed(model, longitude, latitude, pixels, half_width=40.0, **view):
    """Maps of a `model` that is centred at this place, and would be `half_width` arcsec at disc centre."""
    axes, scale = local_axes(longitude, latitude, view.get("tilt", 0.0)), RADIUS / DISTANCE / ARCSEC

    def field_at(place):
        return model(*np.moveaxis((place - axes[2]) @ axes.T * scale / half_width, -1, 0)) @ axes

    return observed_sun(field_at, scale * axes[2, :2], pixels, 1.8 * half_width / pixels, **view)
