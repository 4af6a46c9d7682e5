"""`evaluate`: a network alone, against the truth or a least-squares fit."""

import os
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from solarflow.atmospheres.registry import recorded_atmosphere
from solarflow.dataset.maps import Maps
from solarflow.dataset.observation import Observation
from solarflow.dataset.sampling import thinning
from solarflow.dataset.settings import recorded_settings
from solarflow.errors import SolarflowError
from solarflow.nn.model import Model, as_model
from solarflow.operations.compare import COMPARED, compare
from solarflow.operations.invert import invert
from solarflow.operations.simulate import simulate_sunspot
from solarflow.variables import FLUX_DENSITIES

#: More pixels would change no statistic, and the maps are kept in memory.
MAX_PIXELS = 2**20
_SIMULATED_SIZE = 128


class Evaluation(NamedTuple):
    """The network's maps, those that it is judged by, and what `compare` makes of them."""

    result: xr.Dataset
    reference: xr.Dataset
    statistics: xr.Dataset


def evaluate(
    model: Model | str | os.PathLike[str] | None = None,
    obs: xr.Dataset | xr.DataArray | None = None,
    reference: xr.Dataset | None = None,
    **options: Any,
) -> Evaluation:
    """Run a network without refinement, and compare it with the truth or with a least-squares fit.

    Parameters
    ----------
    model
        A `Model` or its file. By default the network that `invert` would take for `obs`.
    obs
        By default a simulated sunspot with distorted profiles, seen by the model's instrument and judged
        by its truth. A scan of over a million pixels is thinned out.
    reference
        The truth, or another code's maps. By default the least-squares fit of `obs` from classical starts,
        which owes nothing to any network. If the network holds the filling factor at 1, the reference becomes the
        field that would give its polarization with a filling factor of 1.
    **options
        For `invert`. By default the parameters that the model was trained to hold are held.
    """
    if model is not None:
        model = as_model(model)
        own = {"atmosphere": recorded_atmosphere(model.settings), "fixed": model.instrument.fixed}
        options = {**own, "weights": model.weights, **options}
    if obs is None:
        if model is None or reference is not None:
            raise SolarflowError("Give an observation; or a model alone, to judge it on a simulated sunspot.")
        obs, reference = simulate_sunspot(_SIMULATED_SIZE, 0, model.instrument)
    elif model is not None and isinstance(obs, xr.DataArray):
        options.setdefault("instrument", model.instrument)
    thinned = thinning(Observation.of(obs, options.get("instrument")).sizes, MAX_PIXELS)
    result = invert(obs.isel(thinned), method="network", model=model, **options).compute()
    if reference is None:
        reference = invert(obs.isel(thinned), method="least-squares", **options).compute()
    else:
        reference = reference.isel(thinned, missing_dims="ignore").compute()
    if recorded_settings(result)["fixed"].get("filling_factor") == 1:
        reference = _as_if_filled(reference)
    names = [name for name in COMPARED if name in result and name in reference]
    names += FLUX_DENSITIES if {"field_strength", "inclination"} <= set(names) else ()
    return Evaluation(result, reference, compare(result, reference, names or None))


def _as_if_filled(reference: xr.Dataset) -> xr.Dataset:
    """The field that fills its pixel and has the same polarization, which is the one that a plain model measures."""
    maps = Maps(reference)
    if not all(name in maps for name in ("field_strength", "inclination", "filling_factor")):
        return reference
    along, across = maps.flux_densities
    across = across / np.sqrt(maps["filling_factor"])
    apparent: dict[str, Any] = {
        "field_strength": np.hypot(along, across),
        "inclination": np.degrees(np.arctan2(across, along)),
        "filling_factor": 1 + 0 * along,
    }
    stale = [name for name in map(str, reference) if name.startswith((*apparent, *FLUX_DENSITIES))]
    return reference.drop_vars(stale).assign(
        {name: maps.as_given(name, new.variable) for name, new in apparent.items()}
    )
