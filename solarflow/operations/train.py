"""`train`: a network for an instrument."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from solarflow import __version__
from solarflow.atmospheres.milne_eddington.prior import Prior
from solarflow.atmospheres.registry import DEFAULT, as_atmosphere, with_quiet_profile
from solarflow.dataset.layout import instrument_of
from solarflow.dataset.observation import Observation
from solarflow.errors import SolarflowError, whole_number
from solarflow.fitting.atmosphere import Atmosphere
from solarflow.fitting.problem import Problem
from solarflow.fitting.settings import Settings
from solarflow.nn import files
from solarflow.nn.cache import cache_folder, cache_problem, find_model, keep
from solarflow.nn.feed import Feed
from solarflow.nn.model import Model
from solarflow.nn.options import training_options
from solarflow.nn.paper.inputs import paper_window
from solarflow.nn.recipe import Recipe, Tensors
from solarflow.nn.samples import Window
from solarflow.physics.instrument import Instrument

_MAX_PREFETCH = 16
log = logging.getLogger("solarflow")

OnEpoch = Callable[[int, int, float], None]


def train(
    instrument: Instrument | xr.Dataset | str,
    strategy: str = "projected",
    fixed: Mapping[str, Any] | None = None,
    seed: int = 0,
    *,
    atmosphere: Atmosphere | str = DEFAULT,
    weights: Any = None,
    prior: Prior | None = None,
    epochs: int | None = None,
    width: int | None = None,
    depth: int | None = None,
    learning_rate: float | None = None,
    device: str = "cpu",
    cache: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    on_epoch: OnEpoch = lambda epoch, epochs, loss: None,
) -> Model:
    """Train a network on synthetic profiles, and keep it where `invert` will find it.

    Each epoch brings a new batch of 15000 profiles, and 500 more to validate on. The workers of the
    active Dask client make them, or a thread if there is no client.

    Parameters
    ----------
    instrument
        The grid, lines and response to train for: an `Instrument`, its name, or an observation.
    strategy
        ``"projected"`` learns the least-squares fit of distorted profiles. ``"direct"``,
        ``"autoassociative"`` and ``"regularized"`` are those of Socas-Navarro (2005).
    fixed, atmosphere, weights
        As in the inversions that will use the network.
    seed
        The same seed gives the same network with any number of workers, interrupted or not.
    prior
        Where the atmospheres come from. By default `Prior.solar`.
    epochs
        The most batches to learn from; more give a better network. Training ends sooner if
        validation stops improving. By default, what two cores do in under three minutes.
    width, depth
        Units in each block, and blocks: by default 96, or 32 on under 12 samples, and 4. The paper's
        perceptrons have four layers, as wide as their input by default.
    learning_rate
        At its peak.
    device
        Where torch trains, such as ``"cuda"``.
    cache
        Whether to keep a projected network, and until then its checkpoint, in ``$SOLARFLOW_CACHE``.
        `invert` takes it from there only if it passes a check on its quality, which a short trial does not.
    checkpoint
        Another file to keep the training's state in. The same call resumes from it, and removes it
        when done.
    on_epoch
        Called after each epoch with its number, the number planned, and the validation loss.
    """
    problem = _problem(
        instrument, fixed, weights, with_quiet_profile(as_atmosphere(atmosphere), strategy != "projected")
    )
    prior = problem.atmosphere.training.prior(prior)
    options = training_options(strategy, problem, epochs=epochs, width=width, depth=depth, learning_rate=learning_rate)
    window = Window.around_lines(problem.instrument) if strategy == "projected" else paper_window(problem.instrument)
    settings = {
        "solarflow_version": __version__,
        "instrument": problem.instrument.to_dict(),
        "weights": problem.settings.weights.tolist(),
        "default_weights": problem.default_weights,
        "prior": prior and prior.to_dict(),
        **problem.atmosphere.record(),
        "strategy": strategy,
        "seed": whole_number(seed, "seed", 0, 2**63 - 1),
        **options,
    }
    if cache and (obstacle := cache_problem()):
        log.warning("%s Training goes on without it.", obstacle)
        cache = False
    if checkpoint is None and cache:
        checkpoint = cache_folder() / "checkpoints" / files.digest(settings, {})[:16]

    from solarflow.nn.training.strategies import train_tensors  # torch takes seconds to import

    recipe = Recipe(problem, prior, settings["seed"], window, {})
    model = run_training(train_tensors, recipe, settings, device, checkpoint, on_epoch)
    if cache and strategy == "projected":
        try:
            keep(model)
        except OSError as error:  # the trained network is worth more than the cache
            log.warning("Could not keep the network in the cache: %s", error)
    return model


def existing_model(
    instrument: Instrument | xr.Dataset | str, fixed: Mapping[str, Any] | None, weights: Any, atmosphere: str
) -> Model | None:
    """The shipped or cached network that was trained with just these parameters held, if there is one."""
    problem = _problem(instrument, fixed, weights, atmosphere)
    model = find_model(problem)
    own = model and model.problem.settings
    return model if own and (own.atmosphere, own.fixed) == (problem.atmosphere, problem.settings.fixed) else None


def run_training(
    work: Callable[..., Tensors],
    recipe: Recipe,
    settings: Mapping[str, Any],
    device: str,
    checkpoint: str | os.PathLike[str] | None,
    on_epoch: OnEpoch,
) -> Model:
    """``work(run, recipe, device)``, fed by the workers and timed."""
    from solarflow.nn.training.devices import checked_device
    from solarflow.nn.training.loop import Run

    started, path = time.perf_counter(), None if checkpoint is None else Path(checkpoint).expanduser()
    with _feed() as feed:
        run = Run(json.loads(json.dumps(settings)), feed, path, on_epoch)
        run.resume()
        tensors = work(run, recipe, checked_device(device))
    report = {"seconds": round(time.perf_counter() - started, 1), "waited_seconds": round(feed.waited, 1)}
    log.info("Trained for %d epochs in %.0f s, of which %.0f s waiting for batches", run.epochs, *report.values())
    if path:
        path.unlink(missing_ok=True)
    curves = [schedule.losses for schedule in run.schedules]
    earlier = {"projector_validation_loss": curves[0]} if len(curves) > 1 else {}
    return Model({**run.settings, **earlier, "validation_loss": curves[-1]}, tensors, report)


def _problem(given: Any, fixed: Mapping[str, Any] | None, weights: Any, atmosphere: Atmosphere | str) -> Problem:
    if isinstance(given, xr.Dataset):
        observation = Observation.of(given)
        instrument, counted = observation.instrument, observation.weights(weights)
    elif isinstance(given, Instrument | str):
        instrument, counted = instrument_of({}, given).rising(), weights
    else:
        raise SolarflowError(f"train takes a solarflow.Instrument or an observation, not {type(given).__name__}.")
    settings = Settings.of(instrument, as_atmosphere(atmosphere), weights=counted, fixed=fixed)
    return Problem(replace(instrument, fixed=settings.fixed), settings, default_weights=weights is None)


@contextmanager
def _feed() -> Iterator[Feed]:
    from distributed import get_client

    try:
        client = get_client()
    except ValueError:
        client = None
    if client is None:
        with ThreadPoolExecutor(1) as executor:
            yield Feed(executor, 3)
    else:
        with client.get_executor(pure=False) as executor:
            yield Feed(executor, min(2 + 2 * sum(client.nthreads().values()), _MAX_PREFETCH))
