"""`disambiguate`: the azimuth over the full circle."""

import json
from typing import Any

import numpy as np
import xarray as xr

from solarflow.ambiguity.minimum_energy import resolve
from solarflow.ambiguity.patch import Patch
from solarflow.dataset import layout
from solarflow.dataset.maps import Maps
from solarflow.dataset.placement import Geometry, knows_azimuth, require_grid
from solarflow.errors import SolarflowError, whole_number
from solarflow.physics.units import to_number
from solarflow.variables import DISAMBIGUATED, Status

MAX_PIXELS = 8192 * 4096
#: An azimuth this uncertain (degrees) comes from a linear polarization of under twice its noise.
_UNMEASURED = 15.0
#: A transverse flux density above this (G) is measured, whatever error a bad fit gave its azimuth.
_STRONG = 300.0
#: Beyond this a value is some file's mark for missing data.
_ABSURD = 1e5


def disambiguate(atm: xr.Dataset, *, disc_centre: bool = False, weak_field: Any = 0.0, seed: int = 0) -> xr.Dataset:
    """Resolve the azimuth's 180° ambiguity by minimum energy. Dask in, Dask out: one task for each frame.

    The energy is Σ |∇·B| + |Jₙ| (Metcalf 1994; Leka et al. 2009), with the vertical derivative from a
    potential field, and the search starts from the acute angle to that field.

    Parameters
    ----------
    atm
        Maps of ``field_strength``, ``inclination`` and ``azimuth`` along ``y``, ``x`` and any other
        dimensions. ``filling_factor`` and ``azimuth_error`` are used if they are there.
    disc_centre
        Take the map to lie at disc centre, with the azimuth from +x towards +y unless it records
        another zero. Maps without pointing are refused otherwise.
    weak_field
        Below this transverse flux density, in G, a pixel is weak. So is one under 300 G whose azimuth
        has an error above 15°, and one fitted without Q and U. Weak pixels take the acute angle to the
        potential field.
    seed
        Of the annealing. The result does not depend on the chunks.

    Returns
    -------
    xarray.Dataset
        `atm` with ``azimuth_disambiguated``, 0 to 360° from the same zero as ``azimuth``, and
        ``azimuth_confidence``, from 0 (weak, or a toss-up) to 1.

    Examples
    --------
    The field of a positive pole points away from it.

    >>> y, x = np.mgrid[-15.5:16, -15.5:16]
    >>> maps = dict(field_strength=5e4 / (x**2 + y**2 + 25), inclination=np.degrees(np.arctan2(np.hypot(x, y), 5)),
    ...             azimuth=np.degrees(np.arctan2(y, x)) % 180)
    >>> atm = xr.Dataset({name: (("y", "x"), values) for name, values in maps.items()})
    >>> disambiguate(atm, disc_centre=True).azimuth_disambiguated.values[[20, 11], [20, 11]].tolist()
    [45.0, 225.0]
    """
    maps = Maps(atm)
    given = (maps[name] for name in ("field_strength", "inclination", "azimuth"))
    strength, inclination, azimuth = (values.where(abs(values) < _ABSURD) for values in given)
    _check(maps, strength)
    seed, threshold = whole_number(seed, "seed", 0, 2**63 - 1), to_number(weak_field, "G", "weak_field")
    geometry = Geometry.of(maps.dataset, disc_centre)
    strength, inclination = strength * maps["filling_factor"], inclination * (np.pi / 180)
    across, azimuth = strength * np.sin(inclination), azimuth % 180
    weak = abs(across) <= threshold
    if "azimuth_error" in atm:
        weak = weak | (maps["azimuth_error"] > _UNMEASURED) & (abs(across) < _STRONG)
    if "status" in atm:
        weak = weak | maps.flagged(Status.AZIMUTH_UNCONSTRAINED)
    field = [across, np.radians(geometry.azimuth(azimuth)), strength * np.cos(inclination)]
    numbers = [*field, *geometry.normal, *(part for step in geometry.steps() for part in step)]
    signs, confidence = _by_frame(seed, weak, *(values.astype(np.float32) for values in numbers))

    like = atm["field_strength"].variable
    result = atm.assign_attrs(disambiguation=json.dumps({"weak_field": threshold, "seed": seed}))
    result.attrs["geometry"] = "disc centre" if geometry.centred else "pointing"
    if not knows_azimuth(maps.dataset):
        result.attrs["positive_q"] = "+x"
    for name, values in zip(DISAMBIGUATED, ((azimuth + 90 * (1 - signs)) % 360, confidence), strict=True):
        variable = values.variable.transpose(*like.dims)
        data = variable.chunk(like.chunksizes).data if like.chunks else variable.data
        result[name] = layout.stored_map(name, like.dims, data, DISAMBIGUATED[name])
    return result


def without_disambiguation(atm: xr.Dataset) -> xr.Dataset:
    """For whatever changes the azimuth, which leaves an earlier disambiguation stale."""
    result = atm.drop_vars(list(DISAMBIGUATED), errors="ignore")
    result.attrs = {key: value for key, value in atm.attrs.items() if key not in ("disambiguation", "geometry")}
    return result


def _check(maps: Maps, strength: xr.DataArray) -> None:
    require_grid(maps.dataset, "Disambiguation")
    if not {"y", "x"} <= set(strength.dims):
        raise SolarflowError(f"Disambiguation needs a field_strength along y and x; it has {strength.dims}.")
    if (pixels := strength.sizes["y"] * strength.sizes["x"]) > MAX_PIXELS:
        raise SolarflowError(f"A frame of {pixels:,} pixels exceeds the limit of {MAX_PIXELS:,}. Take a part of it.")
    if not maps.has_azimuth:
        raise SolarflowError("There is no azimuth to disambiguate: these maps were made without Stokes Q and U.")


def _by_frame(seed: int, *arrays: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    # What is the same in every pixel stays a single number, which saves a full-disc map half a gigabyte.
    core = [[dim for dim in "yx" if dim in array.dims] for array in arrays]
    whole = [a.chunk({dim: -1 if dim in ("y", "x") else 1 for dim in a.dims}) if a.chunks else a for a in arrays]
    return xr.apply_ufunc(
        _resolve_frame,
        *whole,
        input_core_dims=core,
        output_core_dims=[["y", "x"]] * 2,
        kwargs={"seed": seed},
        vectorize=True,
        dask="parallelized",
        output_dtypes=[np.float32] * 2,
    )


def _resolve_frame(weak: Any, across: Any, angle: Any, longitudinal: Any, *geometry: Any, seed: int) -> tuple[Any, Any]:
    """Signs and confidence, NaN where there are no data or no Sun."""
    known = np.isfinite(across + angle + longitudinal + geometry[2])
    normal = np.nan_to_num(np.stack(np.broadcast_arrays(*map(np.atleast_2d, geometry[:3]))), copy=False)
    a, c, b, d = map(np.atleast_2d, geometry[3:])
    gradients = np.array([[d, -b], [-c, a]]) / (a * d - b * c)
    patch = Patch(
        np.where(known, across * np.exp(1j * angle), np.nan),
        np.where(known, longitudinal, np.nan),
        weak & known,
        np.broadcast_to(normal, (3, *known.shape)),
        np.broadcast_to(gradients / abs(gradients).max(), (2, 2, *known.shape)),
    )
    signs, confidence = resolve(patch, seed)
    return np.where(known, signs, np.float32(np.nan)), np.where(known, confidence, np.nan)
