"""Finding a network: among those shipped with the package, then in the user's cache."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

from solarflow.errors import SolarflowError
from solarflow.fitting.problem import Problem
from solarflow.nn.model import Model, load_model

SHIPPED = Path(__file__).parent / "weights"
_PINNED: ContextVar[str | None] = ContextVar("model_hash", default=None)
log = logging.getLogger("solarflow")


def cache_folder() -> Path:
    """Where `train` keeps its networks: ``$SOLARFLOW_CACHE``, or ``~/.cache/solarflow``."""
    return Path(os.environ.get("SOLARFLOW_CACHE") or "~/.cache/solarflow").expanduser()


def keep(model: Model) -> Path:
    """Put a trained network in the cache."""
    path = cache_folder() / f"{model.hash[:16]}.safetensors"
    if not path.exists():
        model.save(path)
    return path


@contextmanager
def pinned(model_hash: str | None) -> Iterator[None]:
    """Make `find_model` repeat a recorded choice: that network or, for ``"none"``, none."""
    token = _PINNED.set(model_hash)
    try:
        yield
    finally:
        _PINNED.reset(token)


def find_model(problem: Problem) -> Model | None:
    """The network that fits the problem; of several in one folder, the longest trained of those made for it."""
    if (wanted := _PINNED.get()) == "none":
        return None
    for folder in (SHIPPED, cache_folder()):
        loaded = (_load(path, path.stat().st_mtime_ns) for path in sorted(folder.glob("*.safetensors")))
        fitting = [model for model in loaded if model and model.strategy == "projected" and _fits(model, problem)]
        if fitting := [model for model in fitting if wanted in (None, model.hash)]:
            return max(
                fitting,
                key=lambda model: (model.instrument.fixed == problem.fixed, len(model.settings["validation_loss"])),
            )
    return None


@lru_cache(maxsize=64)
def _load(path: Path, modified: int) -> Model | None:
    try:
        return load_model(path)
    except SolarflowError as error:
        log.warning("Passing over a cached network: %s", error)
        return None


def _fits(model: Model, problem: Problem) -> bool:
    try:
        model.match(problem)
    except SolarflowError:
        return False
    return True
