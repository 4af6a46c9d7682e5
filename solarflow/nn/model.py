"""A trained network, and what it may be used for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from solarflow.atmospheres.registry import recorded_atmosphere
from solarflow.errors import OutputExistsError, SolarflowError
from solarflow.fitting.problem import Problem
from solarflow.fitting.settings import Settings
from solarflow.nn import files
from solarflow.nn.paper.network import PaperNetwork
from solarflow.nn.projected.network import GatedNetwork
from solarflow.nn.recipe import Tensors
from solarflow.nn.samples import Match, Window, place
from solarflow.physics.instrument import Instrument
from solarflow.variables import STOKES


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A network trained for one instrument. Get one from `train` or `load_model`.

    Attributes
    ----------
    settings
        The instrument, with the parameters held fixed; the weights, prior and training options; and
        the learning curve, as ``validation_loss``.
    tensors
        The weights, by name.
    report
        ``seconds`` that training took, and ``waited_seconds`` of them for batches.
    """

    settings: Mapping[str, Any]
    tensors: Tensors
    report: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def instrument(self) -> Instrument:
        """The instrument that it was trained for."""
        return Instrument.from_dict(self.settings["instrument"])

    @cached_property
    def problem(self) -> Problem:
        """The fit that it was trained to start."""
        settings = Settings.of(self.instrument, recorded_atmosphere(self.settings), weights=self.settings["weights"])
        return Problem(self.instrument, settings, default_weights=self.settings["default_weights"])

    @property
    def needs_quiet_profile(self) -> bool:
        """Whether its filling factor is that of a given quiet profile, as in the paper."""
        return self.problem.atmosphere.needs_quiet_profile

    @property
    def strategy(self) -> str:
        """How it was trained."""
        return str(self.settings["strategy"])

    @property
    def weights(self) -> list[float] | None:
        """Those of I, Q, U, V in the fits that it learnt, or None for the defaults of all four."""
        return None if self.settings["default_weights"] and all(self.settings["weights"]) else self.settings["weights"]

    @cached_property
    def hash(self) -> str:
        """SHA-256 of the weights and settings."""
        return files.digest(self.settings, self.tensors)

    @cached_property
    def window(self) -> Window:
        """The samples that it looks at."""
        return Window(self.instrument, self.tensors["samples"])

    @cached_property
    def network(self) -> GatedNetwork | PaperNetwork:
        """The weights, ready to run."""
        if self.strategy == "projected":
            return GatedNetwork(self.problem.atmosphere, self.window, self.tensors)
        return PaperNetwork(self.window, self.tensors)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write one safetensors file. `overwrite` replaces a solarflow model, and nothing else."""
        files.write(check_destination(path, overwrite), "model", self.settings, self.tensors, self.report)

    def match(self, problem: Problem) -> Match:
        """Place the network on a problem's grid, or raise an error that says why it does not fit."""
        own, asked, used = self.problem.settings, problem.settings, self.problem.used
        served = [own.fixed]
        taught = own.atmosphere.training.also_serves(own, asked.method) if self.strategy == "projected" else []
        if asked.atmosphere in taught:
            served = [{**own.fixed, **asked.atmosphere.held}]
        try:
            if asked.atmosphere not in (own.atmosphere, *taught):
                raise SolarflowError(
                    f"its atmosphere is {own.atmosphere.name!r}, and this fit's {asked.atmosphere.name!r}"
                )
            if asked.fixed not in served:
                raise SolarflowError(
                    f"it holds {own.fixed or 'nothing'} fixed, and this fit {asked.fixed or 'nothing'}"
                )
            if (problem.used != used).any():
                raise SolarflowError(f"it takes Stokes {', '.join(np.array(STOKES)[used])}")
            return place(self.window, problem.instrument)
        except SolarflowError as reason:
            raise SolarflowError(
                f"The model, trained for {self.instrument}, does not fit: {reason}. "
                "Train one with solarflow.train, or leave the model out."
            ) from None

    def __repr__(self) -> str:
        return f"Model({self.hash[:12]}, {self.strategy}, for {self.instrument})"


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model file. It holds numbers and JSON only, so nothing in it is ever executed."""
    model = Model(*files.read(Path(path).expanduser(), "model"))
    try:
        model.network  # noqa: B018
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise SolarflowError(f"{path} is damaged: it does not describe a whole network ({error}).") from error
    return model


def as_model(given: Model | str | os.PathLike[str]) -> Model:
    """A model, or the one in a file."""
    if not isinstance(given, Model | str | os.PathLike):
        raise SolarflowError(f"model must be a solarflow.Model or the path of one; got {type(given).__name__}.")
    return given if isinstance(given, Model) else load_model(given)


def check_destination(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Refuse a path where a model may not be saved."""
    path = Path(path).expanduser()
    if path.exists():
        if not overwrite:
            raise OutputExistsError(f"{path} already exists. Choose another name, or overwrite it (--overwrite).")
        try:
            load_model(path)
        except SolarflowError as error:
            raise OutputExistsError(f"{path} is not a solarflow model, so it will not be replaced.") from error
    return path
