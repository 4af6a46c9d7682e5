"""A trained network, what it may be used for, and its file."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from solarflow.errors import MissingInputError, OutputExistsError, SolarflowError, check_format
from solarflow.fitting.problem import Problem
from solarflow.fitting.triage import Block
from solarflow.nn import inference
from solarflow.nn.features import describe
from solarflow.nn.targets import decode
from solarflow.physics.instrument import Instrument
from solarflow.variables import PLAIN_MODEL, SPEED_OF_LIGHT, STOKES

FORMAT_VERSION = 1
MAX_FILE_BYTES = 256 * 2**20
# What training covers: a shift of all lines on the grid, and of one against the others, in km/s.
_COMMON_SHIFT, _RELATIVE_SHIFT = 1.0, 0.25


class Match(NamedTuple):
    """How an observation's grid relates to a network's."""

    samples: np.ndarray  # the observation's index of each of the network's samples
    line_shifts: np.ndarray  # km/s


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A network trained for one instrument. Get one from `train` or `load_model`.

    Attributes
    ----------
    settings
        The instrument, fixed parameters, weights and training options, and the learning curve.
    tensors
        The weights, by name.
    """

    settings: Mapping[str, Any]
    tensors: Mapping[str, np.ndarray]

    @cached_property
    def instrument(self) -> Instrument:
        """The instrument that it was trained for."""
        return Instrument.from_dict(self.settings["instrument"])

    @cached_property
    def hash(self) -> str:
        """SHA-256 of the weights and settings."""
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode())
        for name in sorted(self.tensors):
            digest.update(f"{name}{self.tensors[name].shape}".encode() + self.tensors[name].tobytes())
        return digest.hexdigest()

    @cached_property
    def network(self) -> inference.Network:
        """The weights, packed for the kernel."""
        count = sum(name.endswith(".weight") for name in self.tensors)
        layers = [(self.tensors[f"{n}.weight"], self.tensors[f"{n}.bias"]) for n in range(count)]
        return inference.pack(self.tensors["basis"], layers)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write one safetensors file. `overwrite` replaces a solarflow model, and nothing else."""
        path = check_destination(path, overwrite)
        header = {"format_version": FORMAT_VERSION, "hash": self.hash, "settings": self.settings}
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(save(dict(self.tensors), {"solarflow": json.dumps(header)}))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def match(self, problem: Problem) -> Match:
        """Place the network on a problem's grid, or raise an error that says why it does not fit."""
        own, other = self.instrument, problem.instrument
        fixed = self.settings["fixed"]
        # Weak pixels have taught a network with a free filling factor the plain model as well.
        if problem.fixed not in [fixed] + [{**fixed, **PLAIN_MODEL}] * ("filling_factor" not in fixed):
            raise self._misfit(f"it holds {fixed or 'nothing'} fixed, and this fit holds {problem.fixed or 'nothing'}")
        if (problem.used != (np.array(self.settings["weights"]) > 0)).any():
            needed = ", ".join(name for name, w in zip(STOKES, self.settings["weights"], strict=True) if w)
            raise self._misfit(f"it takes Stokes {needed}")
        if not _same_atoms(own, other):
            raise self._misfit(f"its lines are not those of {other}")

        wanted = own.wavelength[self.tensors["samples"]]
        samples = abs(other.wavelength - wanted[:, None]).argmin(axis=1)
        grid_shift = (other.wavelength[samples] / wanted - 1) * SPEED_OF_LIGHT
        shifts = (other.rest_wavelengths / own.rest_wavelengths - 1) * SPEED_OF_LIGHT - grid_shift.mean()
        if np.ptp(grid_shift) > 0.05 or abs(shifts).max() > _COMMON_SHIFT or np.ptp(shifts) > _RELATIVE_SHIFT:
            raise self._misfit(f"its wavelengths are not those of {other}")
        if other.mask[samples].any():
            raise self._misfit("it needs wavelengths that are masked")
        if not _same_response(own.take(self.tensors["samples"]), other.take(samples)):
            raise self._misfit(f"its spectral response is not that of {other}")
        return Match(samples, shifts)

    def predict(self, problem: Problem, block: Block, match: Match) -> tuple[np.ndarray, np.ndarray]:
        """Parameters and errors, each (pixel, parameter)."""
        frame, table = describe(problem, block, match.line_shifts)
        return decode(inference.run(self.network, block.profiles, match.samples, problem.used, table), frame)

    def _misfit(self, reason: str) -> SolarflowError:
        return SolarflowError(
            f"The model, trained for {self.instrument}, does not fit: {reason}. "
            "Train one with solarflow.train, or leave the model out."
        )

    def __repr__(self) -> str:
        return f"Model({self.hash[:12]}, {self.settings['strategy']}, for {self.instrument})"


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model file. It holds numbers and JSON only, so nothing in it is ever executed."""
    path = Path(path)
    if not path.is_file():
        raise MissingInputError(f"There is no model file at {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SolarflowError(f"{path} is larger than a model file may be ({MAX_FILE_BYTES // 2**20} MiB).")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["solarflow"])
            version, stated = int(header["format_version"]), header.get("hash")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise SolarflowError(f"{path} is damaged, or is not a solarflow model file ({error}).") from error
    check_format(str(path), version, FORMAT_VERSION)
    model = Model(header.get("settings"), tensors)
    if model.hash != stated:
        raise SolarflowError(f"{path} is damaged: its contents do not match its checksum.")
    return model


def check_destination(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Refuse a path where a model may not be saved."""
    path = Path(path)
    if path.exists():
        if not overwrite:
            raise OutputExistsError(f"{path} already exists. Choose another name, or overwrite it (--overwrite).")
        try:
            load_model(path)
        except SolarflowError as error:
            raise OutputExistsError(f"{path} is not a solarflow model, so it will not be replaced.") from error
    return path


def _same_atoms(one: Instrument, other: Instrument) -> bool:
    """To within the differences between line lists."""

    def table(instrument: Instrument) -> np.ndarray:
        first = instrument.lines[0].log_gf
        return np.array([[x.j_lower, x.j_upper, x.effective_lande, x.log_gf - first] for x in instrument.lines])

    return len(one.lines) == len(other.lines) and bool((abs(table(one) - table(other)) <= [0, 0, 0.015, 0.05]).all())


def _same_response(one: Instrument, other: Instrument) -> bool:
    if one.psf or other.psf:
        return one.to_dict()["psf"] == other.to_dict()["psf"]
    return bool(np.isclose(one.psf_fwhm or 0, other.psf_fwhm or 0, rtol=0.05))
