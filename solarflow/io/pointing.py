"""Where a map lies on the Sun, who saw it and when, and which way its azimuths point (see docs/data.md)."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import erfa
import numpy as np
import xarray as xr

from solarflow.errors import SolarflowError

SOLAR_RADIUS = 6.957e8  # m
ARCSEC = math.radians(1 / 3600)
#: Each known direction of +Q: whether it is fixed on the sky or on the array, and its angle there in degrees.
Q_DIRECTIONS = {
    "solar east-west": ("sky", 0),
    "solar north-south": ("sky", 90),
    "+x": ("array", 0),
    "+y": ("array", 90),
}
_UNITS = {
    **dict.fromkeys(("crval1", "crval2", "cd1_1", "cd1_2", "cd2_1", "cd2_2"), "arcsec"),
    **dict.fromkeys(("observer_longitude", "observer_latitude", "observer_carrington_longitude"), "deg"),
    "observer_distance": "m",
}
# The Sun's north pole in the ICRS, as the IAU defines it.
_POLE = erfa.s2c(math.radians(286.13), math.radians(63.87))

Labelled = xr.Dataset | xr.DataArray


class Grid(NamedTuple):
    """A FITS world coordinate system in arcsec. `crpix` counts from 1, where ``x`` and ``y`` count from 0."""

    crval1: float
    crval2: float
    crpix1: float
    crpix2: float
    cd1_1: float
    cd1_2: float
    cd2_1: float
    cd2_2: float

    @classmethod
    def fitted(cls, x: np.ndarray, y: np.ndarray, sky: np.ndarray) -> "Grid | None":
        """The grid nearest to these pixels' (point, 2) positions, or None if they span no area."""
        known = np.isfinite(sky).all(axis=1)
        if known.sum() < 3:
            return None
        x, y, sky = x[known], y[known], sky[known]
        terms = np.stack([np.ones(len(x)), x - x.mean(), y - y.mean()], axis=1)
        center, *steps = np.linalg.lstsq(terms, sky)[0]
        if abs(np.linalg.det(steps)) < 1e-10:
            return None
        return cls._make([*center, x.mean() + 1, y.mean() + 1, *np.transpose(steps).ravel()])

    @classmethod
    def of_slits(cls, x: np.ndarray, middles: np.ndarray, rows: int, along: Any, across: Any) -> "Grid | None":
        """From the (slit, 2) positions of slits' middles, and the nominal steps along and across them."""
        known = np.isfinite(middles).all(axis=1)
        if not known.any() or not np.isfinite([along, across]).all():
            return None
        x, middles = x[known], middles[known]
        measured = np.polyfit(x, middles, 1)[0] if np.ptp(x) else np.zeros(2)
        # A slit that stands still gives no second axis.
        step = measured if np.hypot(*measured) > 0.25 * np.hypot(*across) else across
        return cls._make([*middles.mean(axis=0), x.mean() + 1, (rows + 1) / 2, step[0], along[0], step[1], along[1]])

    def sky(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Helioprojective longitude and latitude, in arcsec, by the gnomonic projection."""
        xi, eta = (ARCSEC * offset for offset in self.plane(x, y))
        sin, cos = np.sin(ARCSEC * self.crval2), np.cos(ARCSEC * self.crval2)
        depth = cos - eta * sin
        return self.crval1 + np.arctan2(xi, depth) / ARCSEC, np.arctan2(sin + eta * cos, np.hypot(xi, depth)) / ARCSEC

    def plane(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Offsets from the reference point in the plane of the projection, in arcsec."""
        dx, dy = x + 1 - self.crpix1, y + 1 - self.crpix2
        return self.cd1_1 * dx + self.cd1_2 * dy, self.cd2_1 * dx + self.cd2_2 * dy


class Observer(NamedTuple):
    """Stonyhurst coordinates in degrees, and the distance from the Sun's centre in metres."""

    observer_longitude: float
    observer_latitude: float
    observer_distance: float

    @classmethod
    def earth(cls, time: np.datetime64) -> "Observer":
        """The Earth's centre. Taking UTC for dynamical time moves it by under 0.0001° in latitude."""
        days = (time - np.datetime64("2000-01-01T12:00")) / np.timedelta64(1, "D")
        distance, direction = erfa.pn(erfa.ufunc.epv00(erfa.DJ00, days)[0]["p"])
        return cls(0.0, math.degrees(math.asin(direction @ _POLE)), float(distance * erfa.DAU))


class Frame(NamedTuple):
    """One image or raster of a series. What a file does not say is None."""

    time: np.datetime64 | None = None
    grid: Grid | None = None
    observer: Observer | None = None
    extras: Mapping[str, float] = {}


def frame_metadata(frames: Sequence[Frame]) -> tuple[dict[Hashable, Any], dict[str, Any]]:
    """Coordinates and attributes for what all the frames know: along ``time`` if there are several."""
    rows = [
        {
            **({} if frame.time is None else {"date_obs": frame.time.astype("datetime64[ns]")}),
            **(frame.grid._asdict() if frame.grid else {}),
            **(frame.observer._asdict() if frame.observer else {}),
            **frame.extras,
        }
        for frame in frames
    ]
    coords: dict[Hashable, Any] = {}
    for name in (name for name in rows[0] if all(name in row for row in rows)):
        values = np.array([row[name] for row in rows])
        units = "km/s" if "velocity" in name else _UNITS.get(name)
        described = {"units": units} if units else {}
        coords[name] = ("time", values, described) if len(rows) > 1 else ((), values[0], described)
    if len(rows) > 1 and "date_obs" in coords:
        coords["time"] = coords["date_obs"]
    if (grid := frames[0].grid) is None:
        return coords, {}
    return coords, {
        "pixel_size_x": math.hypot(grid.cd1_1, grid.cd2_1),
        "pixel_size_y": math.hypot(grid.cd1_2, grid.cd2_2),
    }


def has_pointing(data: Labelled) -> bool:
    """Whether the pixels' places on the sky are known."""
    return all(name in data.coords for name in (*Grid._fields, "x", "y"))


def grid_of(data: Labelled) -> Grid:
    """The grid, each of whose fields is a DataArray: a scalar, or along ``time``."""
    if not has_pointing(data):
        raise SolarflowError(
            "These data have no pointing (the coordinates x, y, crval1, crpix1, cd1_1 and so on). "
            "For a cube of your own, give center and pixel_size in its description."
        )
    return Grid(*(bare(data, name) for name in Grid._fields))


def bare(data: Labelled, name: str) -> Any:
    """A coordinate without coordinates of its own, which would clash in arithmetic."""
    return xr.DataArray(data.coords[name].variable.to_base_variable())


def helioprojective(data: Labelled, chunks: Mapping[Hashable, Any] | None = None) -> tuple[xr.DataArray, xr.DataArray]:
    """Each pixel's solar X (west) and Y (north) in arcsec, lazily if `chunks` are given by dimension."""
    grid, pixels = grid_of(data), [bare(data, name) for name in "xy"]
    if chunks:
        pixels = [axis.chunk({dim: chunks[dim] for dim in axis.dims}) for axis in pixels]
    if data.attrs.get("projection") == "CEA":
        west, north, towards = heliocentric(data, *equal_area_position(grid, *pixels))
        depth = bare(data, "observer_distance") / SOLAR_RADIUS - towards
        sky: Any = np.arctan2(west, depth) / ARCSEC, np.arctan2(north, np.hypot(west, depth)) / ARCSEC
    else:
        sky = grid.sky(*pixels)
    order = (..., *dict.fromkeys(pixels[1].dims + pixels[0].dims))
    solar_x, solar_y = (part.transpose(*order).drop_attrs().assign_attrs(units="arcsec") for part in sky)
    return solar_x, solar_y


def equal_area_position(grid: Grid, x: Any, y: Any) -> tuple[Any, Any]:
    """Carrington longitude and latitude, in radians, in HMI's cylindrical equal-area projection."""
    longitude, height = (ARCSEC * offset for offset in grid.plane(x, y))
    sin, cos, ring = np.sin(ARCSEC * grid.crval2), np.cos(ARCSEC * grid.crval2), np.sqrt(1 - height**2)
    forward, sideways = ring * np.cos(longitude), ring * np.sin(longitude)
    turn = np.arctan2(sideways, forward * cos - height * sin)
    return ARCSEC * grid.crval1 + turn, np.arcsin(forward * sin + height * cos)


def heliocentric(data: Labelled, longitude: Any, latitude: Any) -> tuple[Any, Any, Any]:
    """The unit vector to a Carrington position (radians), as west, north, and towards the observer."""
    longitude = longitude - np.radians(bare(data, "observer_carrington_longitude"))
    tilt = np.radians(bare(data, "observer_latitude"))
    up, forward = np.sin(latitude), np.cos(latitude) * np.cos(longitude)
    west = np.cos(latitude) * np.sin(longitude)
    return west, up * np.cos(tilt) - forward * np.sin(tilt), up * np.sin(tilt) + forward * np.cos(tilt)


def azimuth_on_sky(data: Labelled, azimuth: Any) -> Any:
    """Azimuths from +Q, as degrees from solar west towards solar north."""
    frame, zero = _positive_q(data)
    if frame == "sky":
        return azimuth + zero
    turn, handedness = _orientation(data)
    return turn + handedness * (azimuth + zero)


def azimuth_on_array(data: Labelled, azimuth: Any) -> Any:
    """Azimuths from +Q, as degrees from rising ``x`` towards rising ``y``.

    If +Q is known on the sky alone and there is no pointing, ``x`` is taken to rise to the west and ``y`` to the north.
    """
    frame, zero = _positive_q(data)
    if frame == "array" or not has_pointing(data):
        return azimuth + zero
    turn, handedness = _orientation(data)
    return handedness * (azimuth + zero - turn)


def _positive_q(data: Labelled) -> tuple[str, float]:
    if (direction := data.attrs.get("positive_q", "unknown")) not in Q_DIRECTIONS:
        raise SolarflowError(
            f"The direction of +Q is {direction}, so the azimuth has no known direction. If you know it, set "
            f"positive_q, in the attributes or the instrument's description, to one of: {', '.join(Q_DIRECTIONS)}."
        )
    return Q_DIRECTIONS[direction]


def _orientation(data: Labelled) -> tuple[Any, Any]:
    """The angle of rising ``x`` from solar west, and −1 for a mirrored array. A slit, not its steps, sets it."""
    grid = grid_of(data)
    handedness = np.sign(grid.cd1_1 * grid.cd2_2 - grid.cd1_2 * grid.cd2_1)
    return np.degrees(np.arctan2(grid.cd2_2, grid.cd1_2)) - 90 * handedness, handedness


def observer_redshift(data: Labelled, chunks: Mapping[Hashable, Any] | None = None) -> Any:
    """The redshift, in km/s, that the observer's motion across the line to the Sun's centre gives each pixel."""
    if "observer_velocity_west" not in data.coords or not has_pointing(data):
        return 0.0
    west, north = (ARCSEC * angle for angle in helioprojective(data, chunks))
    return -west * bare(data, "observer_velocity_west") - north * bare(data, "observer_velocity_north")
