"""The customary colours of each quantity."""

from typing import Any, NamedTuple

import numpy as np

#: Behind masked pixels; no colour map here has it.
MASKED = "#9fb0a8"


class Style(NamedTuple):
    """`limits` are numbers, or "signed" (even about 0), "positive" (from 0) or "data"."""

    label: str
    colors: str
    limits: Any
    needs_signal: bool = False  # whether it means nothing where the polarization is weak


STYLES = {
    "continuum": Style("Continuum intensity", "gray", "data"),
    "field_strength": Style("Field strength", "inferno", "positive"),
    "filling_factor": Style("Filling factor", "viridis", (0, 1), True),
    "los_velocity": Style("Line-of-sight velocity", "RdBu_r", "signed"),
    "inclination": Style("Inclination", "PuOr", (0, 180), True),
    "azimuth": Style("Azimuth", "twilight", (0, 180), True),
    "los_flux_density": Style("Line-of-sight flux density", "PuOr_r", "signed"),
    "transverse_flux_density": Style("Transverse flux density", "inferno", "positive"),
    "azimuth_disambiguated": Style("Disambiguated azimuth", "twilight", (0, 360), True),
    "azimuth_confidence": Style("Confidence in the azimuth", "viridis", (0, 1)),
    "field_west": Style("Westward field", "PuOr_r", "signed"),
    "field_north": Style("Northward field", "PuOr_r", "signed"),
    "field_radial": Style("Radial field", "PuOr_r", "signed"),
    "vertical_current": Style("Vertical current", "PiYG_r", "signed", True),
    "quiet_shift": Style("Shift of the quiet profile", "RdBu_r", "signed", True),
    "quiet_broadening": Style("Quiet broadening", "viridis", "data", True),
    "doppler_width": Style("Doppler width", "viridis", "data"),
    "chi2": Style("Reduced χ²", "viridis", "positive"),
}


def style_of(name: str) -> Style:
    """That of a map, named or not."""
    if name.endswith("_error"):
        return Style(f"{style_of(name.removesuffix('_error')).label} error", "viridis", "positive")
    return STYLES.get(name, Style(name.replace("_", " ").capitalize(), "viridis", "data"))


def literal(text: str) -> str:
    """For whatever holds a user's words: matplotlib would read dollar signs as mathematics."""
    return text.replace("$", r"\$")


def unit_of(attrs: dict[Any, Any]) -> str:
    """As it is customarily written."""
    units = str(attrs.get("units", "1"))
    return {"1": "", "deg": "°", "mA/m2": "mA/m²"}.get(units, units)


def label_of(name: str, attrs: dict[Any, Any]) -> str:
    """The quantity and its unit, ready to draw."""
    label, unit = style_of(name).label, unit_of(attrs)
    return literal(f"{label} ({unit})" if unit else label)


def limits_of(name: str, values: np.ndarray) -> tuple[float, float]:
    """The range of the colours, which a few wild pixels do not stretch."""
    kind, finite = style_of(name).limits, values[np.isfinite(values)].astype(float)
    if not isinstance(kind, str):
        return kind
    # A spot can be under a thousandth of the full disc, and is what the viewer looks for.
    tail = min(2e-3, 100 / max(finite.size, 1)) if name != "los_velocity" else 2e-3
    low, high = np.quantile(finite, [tail, 1 - tail]) if finite.size else (0, 1)
    reach = max(-low, high) or 1
    return {"signed": (-reach, reach), "positive": (0, reach), "data": (low, high)}[kind]
