"""`project`: observed profiles as the auto-associative network rebuilds them."""

import os
from functools import partial

import numpy as np
import xarray as xr

from solarflow.dataset.blocks import map_pixels, prepared
from solarflow.dataset.layout import spectral_coords
from solarflow.dataset.observation import Observation
from solarflow.errors import SolarflowError
from solarflow.nn.model import Model, as_model
from solarflow.nn.paper.network import PaperNetwork
from solarflow.operations.inverter import Inverter
from solarflow.physics.instrument import Instrument


def project(
    obs: xr.Dataset | xr.DataArray, model: Model | str | os.PathLike[str], instrument: Instrument | str | None = None
) -> xr.Dataset:
    """The nearest Milne-Eddington profiles, by section 4 of Socas-Navarro (2005). Dask in, Dask out.

    Parameters
    ----------
    obs, instrument
        As for `invert`. A bare array is taken to come from the model's instrument.
    model
        One trained with ``strategy="autoassociative"``, or its file.

    Returns
    -------
    xarray.Dataset
        ``observed``, the network's input, and ``projected``, its output. Both are on the paper's bins,
        moved to rest and divided by the pixel's continuum.
    """
    model = as_model(model)
    if model.strategy != "autoassociative" or not isinstance(model.network, PaperNetwork):
        raise SolarflowError(f"Projecting needs a model of the autoassociative strategy; this one is {model.strategy}.")
    observation = Observation.of(obs, instrument or (None if isinstance(obs, xr.Dataset) else model.instrument))
    profiles, wavelength = observation.profiles, model.network.binner.wavelength
    lazy = bool(profiles.chunks)
    function = prepared(partial, _project, Inverter.of_model(observation, model, None, lazy), lazy=lazy)
    both = map_pixels(function, [profiles.data], profiles.ndim - 2, np.float32, (2, 4, len(wavelength)), "project")
    variables = {
        name: (profiles.dims, both[..., index, :, :], {"units": "1", "long_name": f"{name} profiles at rest"})
        for index, name in enumerate(("observed", "projected"))
    }
    return xr.Dataset(variables, {**observation.map_coords, **spectral_coords(wavelength)}, {"model_hash": model.hash})


def _project(inverter: Inverter, profiles: np.ndarray) -> np.ndarray:
    return np.asarray(inverter.model.network.project(inverter.problem, inverter.block(profiles), inverter.match))
