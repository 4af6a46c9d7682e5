"""`compare`: how near one set of maps comes to another."""

from collections.abc import Mapping, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr

from solarflow.dataset.maps import Maps, our_units
from solarflow.errors import SolarflowError, whole_number
from solarflow.physics.units import to_number
from solarflow.variables import FLUX_DENSITIES, PARAMETERS, Status, parameter_named

COMPARED = ("field_strength", "inclination", "azimuth", "los_velocity", "filling_factor")
#: Below this transverse field, in G, the azimuth is mostly noise.
_LEAST_TRANSVERSE = 300
_RANGES = {"inclination": (0, 180), "azimuth": (0, 180), "filling_factor": (0, 1)}
#: The median comes from a histogram of the logarithm of the misses, which chunks can share. Its bins are 0.2% wide.
_DECADES, _MISS_BINS = (-10, 10), 20_000
_STATISTICS = {
    "pixels": "pixels compared",
    "bias": "mean of result − reference",
    "rms": "root mean square of result − reference",
    "median_error": "median of |result − reference|",
    "coverage": "share of pixels within the result's own error of the reference",
    "bin_pixels": "pixels in each bin of the reference",
    "bin_reference": "mean of the reference",
    "bin_mean": "mean of the result",
    "bin_scatter": "standard deviation of result − reference",
    "bin_rms": "root mean square of result − reference",
}


def compare(
    result: xr.Dataset,
    reference: xr.Dataset,
    names: Sequence[str] | str | None = None,
    where: xr.DataArray | bool | None = None,
    bins: int = 12,
    ranges: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Statistics of ``result − reference``, over all and in bins of the reference. Chunks are read one at a time.

    Azimuths differ by at most 90°, and count only where the reference's transverse field exceeds 300 G.
    Whatever the ``units`` of the maps, the statistics are in those of `invert`.

    Parameters
    ----------
    result, reference
        Maps of the same pixels, as from `invert` or `open_maps`.
    names
        The parameters, or flux densities. By default the field, velocity and filling factor, as far as both have them.
    where
        The pixels to count. By default those that neither flags as weak, and for a flux density all; True for all.
    bins, ranges
        The number of equal bins, and ``{name: (low, high)}`` for them to span in place of the reference's
        range: quantities, or numbers in the units of the statistics. Pixels beyond count in the outer bins.

    Returns
    -------
    xarray.Dataset
        Along ``parameter``: ``pixels``, ``bias``, ``rms``, ``median_error`` and ``coverage``, the share within one
        stated error. Along ``bin`` too: ``bin_pixels``, ``bin_reference``, ``bin_mean``, ``bin_scatter``, ``bin_rms``.

    Examples
    --------
    >>> one, other = ({"los_velocity": ("x", values)} for values in ([1.0, 2.5], [1.0, 1.5]))
    >>> compare(xr.Dataset(one), xr.Dataset(other)).bias.item()
    0.5
    """
    maps = Maps(result)
    bins, pairs = whole_number(bins, "bins", 1, 1000), _counted_pairs(maps, Maps(reference), names, where)
    ends = {name: (pair.reference.min(), pair.reference.max()) for name, pair in pairs.items()}
    spans = dask.compute(ends | _RANGES | {name: _span(name, given) for name, given in (ranges or {}).items()})[0]
    tallies = {name: _tallies(pair, float(spans[name][0]), float(spans[name][1]), bins) for name, pair in pairs.items()}
    rows = [_statistics(*tally) for tally in dask.compute(tallies)[0].values()]
    variables = {
        key: (("parameter", "bin")[: 1 + key.startswith("bin")], [row[key] for row in rows], {"long_name": meaning})
        for key, meaning in _STATISTICS.items()
    }
    units = [our_units(name) or maps.units(name) or "" for name in pairs]
    return xr.Dataset(variables, {"parameter": list(pairs), "units": ("parameter", units)})


def _counted_pairs(
    result: Maps, reference: Maps, names: Sequence[str] | str | None, where: Any
) -> dict[str, xr.Dataset]:
    """For each parameter its ``reference``, NaN where the pixel does not count, its ``difference`` and ``error``."""
    chosen = _checked_names(result, reference, names)
    if (sizes := [dict(maps[chosen[0]].sizes) for maps in (result, reference)])[0] != sizes[1]:
        raise SolarflowError(f"The maps must have the same pixels; their sizes are {sizes[0]} and {sizes[1]}.")
    try:
        xr.align(
            *(maps.dataset[[*maps.dataset]] for maps in (result, reference)),
            join="exact",
            exclude=["wavelength"],
            copy=False,
        )
    except ValueError as error:
        raise SolarflowError(f"The maps must have the same pixels; their coordinates differ ({error}).") from error
    counted = _clear(result, reference, Status.WEAK_SIGNAL) if where is None else where
    counted = result.mask(where) if isinstance(where, xr.DataArray) else counted
    pairs = {}
    for name in chosen:
        expected = reference[name]
        difference = result[name].astype(float) - expected
        among = True if where is None and name in FLUX_DENSITIES else counted
        if name == "azimuth":
            difference = (difference + 90) % 180 - 90
            among = among & _clear(result, reference, Status.AZIMUTH_UNCONSTRAINED)
            if "field_strength" in reference and "inclination" in reference:
                transverse = reference["field_strength"] * np.sin(np.radians(reference["inclination"]))
                among = among & (transverse > _LEAST_TRANSVERSE)
        if isinstance(among, xr.DataArray):  # as where the field varies with height, and the azimuth does not
            among = among.any([dim for dim in among.dims if dim not in difference.dims])
        columns = {
            "reference": expected.where(np.isfinite(difference) & among),
            "difference": difference,
            "error": result[f"{name}_error"] if f"{name}_error" in result else difference * np.nan,
        }
        pairs[name] = xr.Dataset({key: column.variable for key, column in columns.items()}).transpose(*difference.dims)
    return pairs


def _checked_names(result: Maps, reference: Maps, names: Sequence[str] | str | None) -> list[str]:
    shared = [name for name in PARAMETERS if _has(result, name) and _has(reference, name)]
    if names is None:
        chosen = [name for name in shared if name in COMPARED] or shared
    else:
        chosen = [parameter_named(name).name for name in ([names] if isinstance(names, str) else names)]
    if not chosen or not set(chosen) <= set(shared):
        raise SolarflowError(f"Cannot compare {chosen or 'anything'}: the parameters in both maps are {shared}.")
    for name in (name for name in chosen if not our_units(name)):
        if len(units := {maps.units(name) or "" for maps in (result, reference)} - {""}) > 1:
            raise SolarflowError(
                f"The maps of {name} have the units {sorted(units)}. Bring them to one intensity scale."
            )
    directions = {maps.attrs.get("positive_q", "unknown") for maps in (result, reference)} - {"unknown"}
    if "azimuth" in chosen and len(directions) > 1:
        raise SolarflowError(
            f"The azimuths start from different directions ({' and '.join(sorted(directions))}). Leave the azimuth "
            "out of names."
        )
    return chosen


def _has(maps: Maps, name: str) -> bool:
    return name in maps or (name in FLUX_DENSITIES and "field_strength" in maps and "inclination" in maps)


def _span(name: str, given: Any) -> tuple[float, float]:
    units = parameter_named(name).units or "1"
    ends = [to_number(end, units, f"The range of {name}") for end in (given if np.iterable(given) else [given])]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise SolarflowError(f"The range of {name} must be (low, high); got {given!r}.")
    return ends[0], ends[1]


def _clear(result: Maps, reference: Maps, flag: Status) -> Any:
    one, other = (~maps.flagged(flag) if "status" in maps else True for maps in (result, reference))
    return one & other


def _tallies(pair: xr.Dataset, low: float, high: float, bins: int) -> Any:
    """Sums over all chunks, still to be computed."""
    columns = pair.chunk().unify_chunks()
    chunks = zip(*(columns[key].data.to_delayed().ravel() for key in ("reference", "difference", "error")), strict=True)
    tallies = [dask.delayed(_tally)(*chunk, low, high, bins) for chunk in chunks]
    while len(tallies) > 1:
        tallies = [dask.delayed(_added)(tallies[first : first + 8]) for first in range(0, len(tallies), 8)]
    return tallies[0]


def _tally(reference: Any, difference: Any, error: Any, low: float, high: float, bins: int) -> list[np.ndarray]:
    counted = np.isfinite(reference)
    reference, difference, error = (np.asarray(column, float)[counted] for column in (reference, difference, error))
    place = ((reference - low) / ((high - low) or 1) * bins).clip(0, bins - 1).astype(int)
    terms = (None, reference, difference, difference**2, abs(difference) <= error, np.isfinite(error))
    misses = np.log10(abs(difference).clip(*10.0 ** np.array(_DECADES)))
    return [np.array([np.bincount(place, term, bins) for term in terms]), np.histogram(misses, _MISS_BINS, _DECADES)[0]]


def _added(tallies: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.sum(parts, axis=0) for parts in zip(*tallies, strict=True)]


def _statistics(sums: np.ndarray, misses: np.ndarray) -> dict[str, Any]:
    count, reference, difference, square, covered, judged = sums
    total = count.sum()
    middle = np.searchsorted(misses.cumsum(), [total / 2, (total + 1) / 2])
    medians = np.where(middle, 10 ** np.interp(middle + 0.5, [0, _MISS_BINS], _DECADES), 0)
    with np.errstate(invalid="ignore"):  # empty bins are NaN
        return {
            "pixels": int(total),
            "bias": difference.sum() / total,
            "rms": np.sqrt(square.sum() / total),
            "median_error": medians.mean() if total else np.nan,
            "coverage": covered.sum() / judged.sum(),
            "bin_pixels": count.astype(int),
            "bin_reference": reference / count,
            "bin_mean": (reference + difference) / count,
            "bin_scatter": np.sqrt((square / count - (difference / count) ** 2).clip(min=0)),
            "bin_rms": np.sqrt(square / count),
        }
