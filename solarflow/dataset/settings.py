"""`Settings` in a result: the weights as a coordinate, and the rest as JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

import xarray as xr

from solarflow.atmospheres.registry import recorded_atmosphere
from solarflow.dataset.alignment import stokes_of
from solarflow.fitting.settings import Settings
from solarflow.variables import STOKES


def settings_entries(settings: Settings) -> xr.Dataset:
    """Their coordinate and attributes. The weights may be lazy."""
    weights = "stokes", settings.weights, {"long_name": "weight of residual / noise"}
    return xr.Dataset(
        coords={"weights": weights}, attrs={"method": settings.method, "settings": json.dumps(as_json(settings))}
    )


def read_settings(dataset: xr.Dataset) -> Settings | None:
    """None for maps that `invert` did not make. The weights are None unless they are there for one whole scan."""
    if not (recorded := recorded_settings(dataset)):
        return None
    weights = dataset.variables.get("weights")
    whole = weights is not None and weights.shape == (len(STOKES),) and weights.dims == ("stokes",)
    ordered = dataset.variables["weights"].data[list(map(stokes_of(dataset).index, STOKES))] if whole else None
    return from_json(recorded, ordered)


def recorded_settings(dataset: xr.Dataset) -> dict[str, Any]:
    """As `as_json` gave them, which takes no knowledge of their atmosphere. Empty if there are none."""
    return dict(json.loads(dataset.attrs.get("settings", "{}"))) if "solarflow_kind" in dataset.attrs else {}


def as_json(settings: Settings) -> dict[str, Any]:
    """All but the weights. JSON has no infinity."""
    return {
        "method": settings.method,
        "fixed": settings.fixed,
        "bounds": {
            name: [end if math.isfinite(end) else None for end in pair] for name, pair in settings.bounds.items()
        },
        "weak_polarization": settings.weak_polarization,
        "quiet_sun_velocity": settings.quiet_sun_velocity,
        **settings.atmosphere.record(),
    }


def from_json(recorded: Mapping[str, Any], weights: Any = None) -> Settings:
    """The inverse of `as_json`."""
    bounds = {
        name: (-math.inf if low is None else low, math.inf if high is None else high)
        for name, (low, high) in recorded["bounds"].items()
    }
    atmosphere = recorded_atmosphere(recorded)
    if recorded["fixed"].items() >= atmosphere.simplest.held.items():
        atmosphere = atmosphere.simplest
    numbers = recorded["weak_polarization"], recorded["quiet_sun_velocity"]
    return Settings(atmosphere, recorded["method"], weights, recorded["fixed"], bounds, *numbers)
