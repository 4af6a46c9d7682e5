"""How large a network is, and how long it trains, unless the user says."""

from typing import Any

from solarflow.atmospheres.milne_eddington.models import QuietProfileMilneEddington
from solarflow.errors import SolarflowError, whole_number
from solarflow.fitting.problem import Problem
from solarflow.physics.instrument import SPECTROGRAPH_SAMPLES
from solarflow.physics.units import to_number

STRATEGIES = ("direct", "autoassociative", "regularized", "projected")
#: Minibatches that a projected network learns from in an epoch, and the epochs, where batches are cheap.
STEPS, _EPOCHS = 96, 90
LEAST_EPOCHS, _PAPER_EPOCHS = 8, 30
#: For making batches on one AVX2 core. It leaves time within three minutes to compile and to calibrate.
_SECONDS = 120
_LIMITS = {"epochs": 100_000, "width": 512, "depth": 12}


def training_options(strategy: str, problem: Problem, **given: Any) -> dict[str, Any]:
    """The options that are not None, checked, and defaults for the rest."""
    if strategy not in STRATEGIES:
        raise SolarflowError(f"Unknown strategy {strategy!r}. The strategies are {', '.join(STRATEGIES)}.")
    if strategy != "projected" and given["depth"] is not None:
        raise SolarflowError("The paper's perceptrons always have four layers. Leave out depth.")
    if strategy != "projected" and problem.atmosphere not in QuietProfileMilneEddington().forms:
        raise SolarflowError(f"The paper's strategies are for Milne-Eddington atmospheres, not {problem.atmosphere}.")
    defaults = _defaults(strategy, problem)
    options = defaults | {name: value for name, value in given.items() if value is not None}
    for name, most in _LIMITS.items():
        if options[name] is not None:
            options[name] = whole_number(options[name], name, 1, most)
    options["learning_rate"] = to_number(options["learning_rate"], "1", "learning_rate")
    if options["learning_rate"] <= 0:
        raise SolarflowError(f"learning_rate must be positive; got {options['learning_rate']:g}.")
    if strategy == "projected":  # where batches are dear there are fewer, and more is learnt from each
        steps = _EPOCHS * STEPS // max(options["epochs"], defaults["epochs"])
        options["steps"] = min(max(steps, STEPS), 6 * STEPS)
    return options


def _defaults(strategy: str, problem: Problem) -> dict[str, Any]:
    """The cost of a batch is estimated and never timed, so that a seed gives the same network on a busy machine."""
    instrument = problem.instrument
    seconds = 0.2 + 0.005 * len(instrument.wavelength) + 0.003 * len(instrument.response.grid)
    seconds *= 1.4 if "filling_factor" in problem.settings.bounds else 1
    affordable = max(int(_SECONDS / seconds), LEAST_EPOCHS)
    if strategy != "projected":
        return {"epochs": min(affordable, _PAPER_EPOCHS), "width": None, "depth": None, "learning_rate": 4e-3}
    # On a filtergraph a large network would cost half as much as the fit. Elsewhere a small one overstates its errors.
    width = 32 if len(instrument.wavelength) < SPECTROGRAPH_SAMPLES else 96
    return {"epochs": min(affordable, _EPOCHS), "width": width, "depth": 4, "learning_rate": 1e-2}
