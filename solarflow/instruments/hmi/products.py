"""HMI's vector products: ``hmi.ME_720s_fd10``, ``hmi.B_720s`` and the SHARPs, on the CCD's grid or remapped."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.geometry.surface import SOLAR_RADIUS
from solarflow.instruments.hmi.jsoc import REFERENCE, Record, read_records, receding
from solarflow.io import pointing
from solarflow.io.sources import AnyPath
from solarflow.physics.instrument import Instrument
from solarflow.reading.foreign_maps import foreign_maps, lazy_images, pointed
from solarflow.variables import SPEED_OF_LIGHT, VelocityReference

_SEGMENTS = {
    "field": "field_strength",
    "inclination": "inclination",
    "azimuth": "azimuth",
    "vlos_mag": "los_velocity",
    "dop_width": "doppler_width",
    "eta_0": "opacity_ratio",
    "damping": "damping",
    "src_continuum": "source_function",
    "src_grad": "source_gradient",
    "field_err": "field_strength_error",
    "inclination_err": "inclination_error",
    "azimuth_err": "azimuth_error",
    "vlos_err": "los_velocity_error",
}
_REMAPPED = ("Bp", "Bt", "Br")
_CM_PER_KM = 1e5


def open_hmi_products(paths: Sequence[AnyPath]) -> xr.Dataset:
    """The field, and whatever other segments all the records have."""
    records = read_records(paths, [*_SEGMENTS, *_REMAPPED, "disambig"])
    if not records:
        raise SolarflowError(
            f"{paths[0]} is no HMI vector product, whose segments are field, inclination and azimuth, or Bp, Bt and Br."
        )
    remapped = any(name.lower() in records[0].images for name in _REMAPPED)
    for record in records:
        record.require(_REMAPPED if remapped else list(_SEGMENTS)[:3])
    stored = {
        name: lazy_images([record.images[name] for record in records])
        for name in records[0].images
        if all(name in record.images for record in records)
    }
    frames = [record.frame() for record in records]
    placed = pointed(next(iter(stored.values())), frames)
    attrs: dict[str, Any] = {
        "source": f"SDO/HMI vector field, from {records[0].keywords.path.name}",
        "telescope": "SDO",
        "method": "VFISV",
        "velocity_reference": str(VelocityReference.LABORATORY),
    }
    if remapped:
        if not pointing.has_pointing(placed) or "observer_carrington_longitude" not in placed.coords:
            raise SolarflowError(f"{paths[0]} lacks the world coordinates or CRLN_OBS that its vectors depend on.")
        maps = _from_components(stored, placed)
        # The grid's steps are angles at the Sun's centre.
        seen = SOLAR_RADIUS / float(placed["observer_distance"].mean())
        attrs |= {name: size * seen for name, size in placed.attrs.items()}
        attrs |= {"projection": "CEA", "positive_q": "solar east-west"}
    else:
        maps, attrs["positive_q"] = _from_angles(stored, records, placed), "+x"
    maps["filling_factor"] = xr.ones_like(maps["field_strength"]).where(maps["field_strength"].notnull())
    return foreign_maps(maps, frames, Instrument.named("hmi"), attrs)


def _from_angles(stored: dict[str, xr.DataArray], records: list[Record], placed: xr.Dataset) -> dict[str, Any]:
    maps: dict[str, Any] = {ours: stored[its] for its, ours in _SEGMENTS.items() if its in stored}
    # The pipeline turns its azimuths by 90°, so that they count from the CCD's +y and not from +Q.
    maps["azimuth"] = (stored["azimuth"] + 90) % 180
    if "disambig" in stored:
        maps["azimuth_disambiguated"] = (_resolved(stored["azimuth"], stored["disambig"], records) + 90) % 360
    maps |= {name: values / _CM_PER_KM for name, values in maps.items() if name.startswith("los_velocity")}
    if "los_velocity" in maps:
        motion = receding(records).squeeze() + pointing.observer_redshift(placed, maps["azimuth"].chunksizes)
        zero = (REFERENCE / Instrument.named("hmi").lines[0].wavelength - 1) * SPEED_OF_LIGHT
        maps["los_velocity"] = maps["los_velocity"] + zero - motion
    if "source_function" in maps and "source_gradient" in maps:
        middle = {"y": placed.sizes["y"] // 2}
        level = float((maps["source_function"] + maps["source_gradient"]).isel(middle).compute().median())
        maps |= {name: values / level for name, values in maps.items() if name.startswith("source_")}
    return maps


def _resolved(azimuth: xr.DataArray, disambig: xr.DataArray, records: list[Record]) -> xr.DataArray:
    """The azimuth that JSOC's ``sharp.c`` chooses. A SHARP's has had its 180° added already, and a full disc's not."""
    # Of the three solutions, which agree in strong fields: the first if a patch was solved alone, or else the third.
    bit = xr.DataArray([1 if record.keywords.number("AMBPATCH", 0) else 4 for record in records], dims="time")
    lacks_turn = azimuth < 180 if records[0].keywords.text("HARPNUM") else azimuth <= 180
    return azimuth + 180 * (disambig // bit.squeeze() % 2) * lacks_turn


def _from_components(stored: dict[str, xr.DataArray], placed: xr.Dataset) -> dict[str, Any]:
    """Turn the westward, southward and radial components to the observer's frame."""
    pixels = (pointing.bare(placed, axis).chunk({axis: stored["br"].chunksizes[axis]}) for axis in "xy")
    longitude, latitude = pointing.grid_of(placed).carrington(*pixels)
    bases = {
        "bp": pointing.heliocentric(placed, longitude + math.pi / 2, 0 * latitude),
        "bt": pointing.heliocentric(placed, longitude, latitude - math.pi / 2),
        "br": pointing.heliocentric(placed, longitude, latitude),
    }
    west, north, towards = (sum(stored[name] * basis[axis] for name, basis in bases.items()) for axis in range(3))
    across, azimuth = np.hypot(west, north), np.degrees(np.arctan2(north, west))
    return {
        "field_strength": np.hypot(across, towards),
        "inclination": np.degrees(np.arctan2(across, towards)),
        "azimuth": azimuth % 180,
        "azimuth_disambiguated": azimuth % 360,
    }
