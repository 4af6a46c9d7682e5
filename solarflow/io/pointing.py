"""A Dataset's pointing: where it lies, who saw it and when, and which way its azimuths point (see docs/data.md)."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.geometry import surface
from solarflow.geometry.grid import ARCSEC, Grid
from solarflow.geometry.observer import Pointing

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

Labelled = xr.Dataset | xr.DataArray


def pointing_entries(frames: Sequence[Pointing]) -> tuple[dict[Hashable, Any], dict[str, Any]]:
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
        sky = surface.on_sky(heliocentric(data, *grid.carrington(*pixels)), bare(data, "observer_distance"))
    else:
        sky = grid.sky(*pixels)
    order = (..., *dict.fromkeys(pixels[1].dims + pixels[0].dims))
    solar_x, solar_y = (part.transpose(*order).drop_attrs().assign_attrs(units="arcsec") for part in sky)
    return solar_x, solar_y


def heliocentric(data: Labelled, longitude: Any, latitude: Any) -> surface.Vector:
    """The unit vector to a Carrington position, in radians, in the frame of the observer of these data."""
    meridian, tilt = (np.radians(bare(data, f"observer_{name}")) for name in ("carrington_longitude", "latitude"))
    return surface.heliocentric(longitude - meridian, latitude, tilt)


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
