"""`adapt`: a network tuned to one scan."""

import logging
import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from solarflow.atmospheres.milne_eddington.prior import Prior
from solarflow.dataset.observation import Observation
from solarflow.dataset.sampling import thinning
from solarflow.errors import SolarflowError, whole_number
from solarflow.fitting.search import fit_block
from solarflow.nn import files
from solarflow.nn.model import Model, as_model
from solarflow.nn.options import STEPS
from solarflow.nn.projected.batches import draw_plausible, training_rows
from solarflow.nn.projected.network import GatedNetwork
from solarflow.nn.recipe import Recipe
from solarflow.operations.inverter import Inverter
from solarflow.operations.train import OnEpoch, run_training
from solarflow.physics.instrument import Instrument
from solarflow.variables import Status

LEAST_PIXELS, MOST_PIXELS = 200, 200_000
#: Every fifth run of this many pixels is held out. Single pixels would have their neighbours in training.
_RUN = 16
_LEARNING_RATE = 1e-3
log = logging.getLogger("solarflow")


def adapt(
    model: Model | str | os.PathLike[str],
    obs: xr.Dataset | xr.DataArray,
    instrument: Instrument | str | None = None,
    *,
    noise: Any = None,
    pixels: int = 20_000,
    epochs: int = 20,
    seed: int = 0,
    device: str = "cpu",
    checkpoint: str | os.PathLike[str] | None = None,
    on_epoch: OnEpoch = lambda epoch, epochs, loss: None,
) -> Model:
    """Fit a sample of a scan by least squares, and train a projected network further on those fits.

    A fifth of the sample is held out. The new model's ``report`` gives the rms difference in field strength
    from the fit on those pixels, as ``held_out_rms_before`` and ``held_out_rms_after``. The model suits this
    scan, so it is not put in the cache: pass it to `invert`.

    Parameters
    ----------
    model
        The network to start from, or its file. It is left as it is.
    obs, instrument, noise
        As for `invert`. A bare array is taken to come from the model's instrument.
    pixels
        The most to fit, evenly spaced.
    epochs, seed, device, checkpoint, on_epoch
        As for `train`.
    """
    model = as_model(model)
    if not isinstance(model.network, GatedNetwork):
        raise SolarflowError(f"Only a projected network can be adapted; this one is {model.strategy}.")
    epochs, seed = whole_number(epochs, "epochs", 1, 100_000), whole_number(seed, "seed", 0, 2**63 - 1)
    observation = Observation.of(obs, instrument or (None if isinstance(obs, xr.Dataset) else model.instrument))
    profiles, inverter = observation.profiles, Inverter.of_model(observation, model, noise, lazy=False)
    sample = profiles.isel(
        thinning(observation.sizes, whole_number(pixels, "pixels", LEAST_PIXELS, MOST_PIXELS))
    ).values
    sample = sample.reshape(-1, *sample.shape[-2:])
    held_out = np.arange(len(sample)) // _RUN % 5 == 2

    problem, match, block = inverter.problem, inverter.match, inverter.block(sample[~held_out])
    fits = fit_block(problem, block)
    plausible = draw_plausible(np.random.default_rng(seed), problem.atmosphere, fits)
    rows = training_rows(
        problem.atmosphere, problem, block, fits, plausible, model.network.encoder, model.window, match
    )
    if len(rows.inputs) < 0.8 * LEAST_PIXELS:
        raise SolarflowError(
            f"Adapting needs {LEAST_PIXELS} usable pixels or more; this has {len(rows.inputs) / 0.8:.0f}."
        )

    from solarflow.nn.training.strategies import adapt_tensors  # torch takes seconds to import

    origin = {"model": model.hash, "pixels": len(rows.inputs), "data": files.digest(None, rows._asdict())}
    options = {"seed": seed, "epochs": epochs, "steps": STEPS, "learning_rate": _LEARNING_RATE, "adapted": origin}
    settings = {**model.settings, **options}
    work = partial(adapt_tensors, real=rows)
    # Batches like those of its own training keep it from forgetting.
    prior = model.settings["prior"] and Prior.from_dict(model.settings["prior"])
    adapted = run_training(
        work, Recipe(model.problem, prior, seed, model.window, model.tensors), settings, device, checkpoint, on_epoch
    )

    before, after = (_field_rms(replace(inverter, model=one), sample[held_out]) for one in (model, adapted))
    log.info("On held-out pixels the field is %.0f G rms from the fit's; before adapting, %.0f G", after, before)
    return replace(adapted, report={**adapted.report, "held_out_rms_before": before, "held_out_rms_after": after})


def _field_rms(inverter: Inverter, profiles: np.ndarray) -> float:
    """Over pixels whose signal is not weak, if there are any."""
    block = inverter.block(profiles)
    difference = inverter.predict(block).parameters.astype(float) - fit_block(inverter.problem, block).parameters
    difference = difference[:, inverter.problem.atmosphere.where("field_strength")]
    strong = block.usable & (block.status & Status.WEAK_SIGNAL.value == 0)
    counted = difference[strong if strong.any() else block.usable]
    return round(float(np.sqrt(np.mean(counted**2))), 1) if counted.size else float("nan")
