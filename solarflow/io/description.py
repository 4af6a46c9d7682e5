"""TOML descriptions of an instrument, and of the cubes that hold its data (see docs/instruments.md)."""

import difflib
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any

import numpy as np
from astropy.units import Quantity

from solarflow.errors import SolarflowError, whole_number
from solarflow.io.pointing import Q_DIRECTIONS
from solarflow.io.setup import AXES, Setup
from solarflow.io.sources import AnyPath, Source, find_inputs, reading, stamp
from solarflow.physics.instrument import MAX_SAMPLES, Instrument
from solarflow.physics.lines import Line
from solarflow.physics.named import NAMED
from solarflow.physics.units import to_air, to_array, to_number, wavelength_unit

_MAX_BYTES = 2**24
_KEYS = (
    *("name", "base", "unit", "medium", "wavelength", "wavelength_shift", "lines", "psf_fwhm", "psf", "mask"),
    *("telluric", "stokes", "fixed", "drift", "axes", "variable", "positive_q", "velocity_reference"),
    *("pixel_size", "center", "date"),
)


def load_instrument(source: Source | Instrument) -> Instrument:
    """The instrument that a TOML file describes, or that has this name.

    Examples
    --------
    >>> load_instrument("phi")
    Instrument(phi: 6 samples from 6173.196 to 6173.636 Å, lines at 6173.336, response 106.0 mÅ)
    """
    if isinstance(source, Instrument):
        return source
    return read_setup(source).on_grid(None, source)[0]


def read_setup(source: Source | Instrument | Setup | None) -> Setup:
    """What the user says of an observation: an `Instrument`, the name of one, a TOML file, or nothing."""
    if source is None or isinstance(source, Setup):
        return source or Setup()
    if isinstance(source, Instrument):
        return Setup({field.name: getattr(source, field.name) for field in fields(source)}, telluric=False)
    if isinstance(source, str) and not set(source) & set("./\\"):
        return Setup(base=_named(source), telluric=False)
    path, *others = find_inputs(source)
    if others or stamp(path)[1] > _MAX_BYTES:
        raise SolarflowError(f"{source} is not an instrument's description: one TOML file of at most 16 MB.")
    with reading(path, "a TOML file in UTF-8"):
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    try:
        return _parse(_table(document, _KEYS, "the description"), path)
    except (ValueError, TypeError, OverflowError) as error:
        raise SolarflowError(f"{path}: {error}") from error


def _named(name: Any) -> dict[str, Any]:
    key = Instrument.named(str(name)).name
    return {**NAMED[key](), "name": key}


def _parse(given: dict[str, Any], path: AnyPath) -> Setup:
    medium = _choice(given, "medium", ("air", "vacuum"))
    scale = _Scale(wavelength_unit(given.get("unit", "Å")), medium == "vacuum", path.parent)
    parsers: dict[str, Any] = {
        "name": str,
        "wavelength": scale.grid,
        "lines": lambda lines: [scale.line(line) for line in (lines if isinstance(lines, list) else [lines])],
        "psf_fwhm": lambda width: float(scale.lengths(width, "psf_fwhm")),
        "psf": scale.response,
        "mask": scale.ranges,
        "stokes": lambda labels: [label for label in "".join(labels).upper() if label not in " ,"],
        "fixed": lambda held: {name.lower(): _quantity(value) for name, value in _table(held, None, "fixed").items()},
        "drift": _quantity,
    }
    if not isinstance(given.get("telluric", True), bool):
        raise SolarflowError(f"telluric must be true or false; got {given['telluric']!r}.")
    return Setup(
        settings={key: parse(given[key]) for key, parse in parsers.items() if key in given},
        base=_named(given["base"]) if "base" in given else {},
        telluric=given.get("telluric", False if "base" in given else None),
        unit=scale.unit if "unit" in given else None,
        medium=medium,
        shift=float(scale.lengths(given.get("wavelength_shift", 0), "wavelength_shift")),
        axes=_axes(given["axes"]) if "axes" in given else None,
        variable=str(given["variable"]) if "variable" in given else None,
        positive_q=_choice(given, "positive_q", (*Q_DIRECTIONS, "unknown")),
        velocity_reference=_choice(given, "velocity_reference", ("quiet sun", "wavelengths")),
        pixel_size=_pair(given, "pixel_size"),
        center=_pair(given, "center"),
        date=_date(given["date"]) if "date" in given else None,
    )


@dataclass(frozen=True)
class _Scale:
    """Reads wavelengths in the description's unit and medium."""

    unit: str
    vacuum: bool
    folder: AnyPath

    def lengths(self, value: Any, what: str, unit: str | None = None) -> np.ndarray:
        """In Å, from numbers, texts such as "25 mÅ", or lists of them."""
        if isinstance(value, list) and any(isinstance(item, str | list) for item in value):
            return np.array([self.lengths(item, what, unit) for item in value])
        if isinstance(value, str):
            value, _, written = value.strip().partition(" ")
            value, unit = float(value), written or unit
        return to_array(value, "Å", what, wavelength_unit(unit or self.unit))

    def in_air(self, wavelength: np.ndarray) -> np.ndarray:
        return to_air(wavelength) if self.vacuum else wavelength

    def grid(self, given: Any) -> np.ndarray:
        if not isinstance(given, dict):
            return self.in_air(self.lengths(given, "wavelength"))
        table = _table(given, ("start", "step", "count", "center", "offsets", "file", "unit"), "wavelength")
        unit = table.pop("unit", None)
        values = {key: self.lengths(table[key], key, unit) for key in set(table) - {"count", "file"}}
        if set(table) == {"start", "step", "count"}:
            count = whole_number(table["count"], "count", 1, MAX_SAMPLES)
            return self.in_air(values["start"] + values["step"] * np.arange(count))
        if set(table) == {"center", "offsets"}:
            return self.in_air(values["center"] + values["offsets"])
        if set(table) == {"file"}:
            return self.in_air(self.lengths(self.columns(table["file"])[0], "wavelength", unit))
        raise SolarflowError("wavelength is a list, or has start, step and count, or center and offsets, or file.")

    def line(self, given: Any) -> Line:
        if not isinstance(given, dict):
            return Line.named(str(given).strip())
        names = [field.name for field in fields(Line)]
        if missing := set(names[:-1]) - set(table := _table(given, names, "a line")):
            raise SolarflowError(f"A line lacks {', '.join(sorted(missing))}.")
        return Line(**{**table, "wavelength": self.in_air(self.lengths(table["wavelength"], "A line's wavelength"))})

    def response(self, given: Any) -> tuple[np.ndarray, np.ndarray]:
        table = _table(given, ("offsets", "transmission", "file", "unit"), "psf")
        unit = table.pop("unit", None)
        if set(table) == {"file"}:
            offsets, *rows = self.columns(table["file"])
            transmission = np.squeeze(rows)
        elif set(table) == {"offsets", "transmission"}:
            offsets, transmission = table["offsets"], to_array(table["transmission"], "1", "psf transmission")
        else:
            raise SolarflowError("psf has offsets and transmission, or file.")
        return self.lengths(offsets, "psf offsets", unit), transmission

    def ranges(self, given: Any) -> np.ndarray:
        ranges = self.lengths(given, "mask")
        if ranges.size and ranges.shape[-1:] != (2,):
            raise SolarflowError("mask is a list of [start, stop] ranges of wavelength.")
        return self.in_air(ranges.reshape(-1, 2))

    def columns(self, name: str) -> np.ndarray:
        """Of a text file beside the description, separated by blanks."""
        path = self.folder / name
        if stamp(path)[1] > _MAX_BYTES:
            raise SolarflowError(f"{path} is over the limit of 16 MB.")
        with reading(path, "columns of numbers, separated by blanks"):
            return np.loadtxt(path.read_text(encoding="utf-8-sig").splitlines(), ndmin=2).T


def _table(given: Any, keys: Collection[str] | None, what: str) -> dict[str, Any]:
    """With its keys in lower case. A mistyped key must not leave a default in force."""
    if not isinstance(given, dict):
        raise SolarflowError(f"{what} must be a table; got {given!r}.")
    table = {key.lower().replace("-", "_"): value for key, value in given.items()}
    if len(table) < len(given):
        raise SolarflowError(f"{what} has the same key twice, in different spellings.")
    for key in table:
        if keys is not None and key not in keys:
            near = difflib.get_close_matches(key, keys, 1)
            advice = f"Did you mean {near[0]}?" if near else f"The keys are {', '.join(keys)}."
            raise SolarflowError(f"Unknown key {key!r} in {what}. {advice}")
    return table


def _choice(given: Mapping[str, Any], key: str, choices: Collection[str]) -> str | None:
    if key not in given:
        return None
    if (value := str(given[key]).strip().lower()) not in choices:
        raise SolarflowError(f"{key} must be one of {', '.join(choices)}; got {given[key]!r}.")
    return value


def _quantity(value: Any) -> Any:
    return Quantity(value) if isinstance(value, str) else value


def _axes(given: Any) -> tuple[str, ...]:
    names = given.replace(",", " ").split() if isinstance(given, str) else given
    axes = tuple(AXES.get(str(name).strip().lower(), "") for name in names)
    if "" in axes or len(set(axes)) < len(axes) or not {"stokes", "wavelength"} <= set(axes):
        raise SolarflowError(f"axes names stokes, wavelength and any of time, y and x, each once; got {given!r}.")
    return axes


def _pair(given: Mapping[str, Any], key: str) -> tuple[float, float] | None:
    if key not in given:
        return None
    values = given[key] if isinstance(given[key], list) else [given[key]] * 2
    if len(values) != 2:
        raise SolarflowError(f"{key} is [x, y], in arcsec; got {given[key]!r}.")
    x, y = (to_number(_quantity(value), "arcsec", key) for value in values)
    if key == "pixel_size" and min(x, y) <= 0:
        raise SolarflowError(f"pixel_size must be positive; got {given[key]!r}.")
    return x, y


def _date(given: Any) -> np.datetime64:
    time = datetime.fromisoformat(str(given))
    return np.datetime64(time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time, "us")
