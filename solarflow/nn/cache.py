"""Finding a network: among those shipped with the package, then in the user's cache."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

from solarflow.errors import SolarflowError
from solarflow.fitting.problem import Problem
from solarflow.nn import files
from solarflow.nn.model import Model, load_model
from solarflow.nn.quality import shortcoming

SHIPPED = Path(__file__).parent / "weights"
_PINNED: ContextVar[str | None] = ContextVar("model_hash", default=None)
log = logging.getLogger("solarflow")


def cache_folder() -> Path:
    """Where `train` keeps its networks: ``$SOLARFLOW_CACHE``, or ``~/.cache/solarflow``."""
    try:
        return Path(os.environ.get("SOLARFLOW_CACHE") or "~/.cache/solarflow").expanduser()
    except RuntimeError as error:
        raise FileNotFoundError("this user has no home folder") from error


def cache_problem() -> str | None:
    """Why nothing can be kept in the cache, if that is so."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        return f"The cache of networks cannot be written ({error}). Set SOLARFLOW_CACHE to a writable folder."
    return None


def keep(model: Model) -> None:
    """Put a trained network in the cache: where `find_model` looks, if it passes the check on its quality."""
    fault = shortcoming(model)
    path = (cache_folder() / "trials" if fault else cache_folder()) / f"{model.hash[:16]}.safetensors"
    files.write(path, "model", model.settings, model.tensors, model.report)
    if fault:
        log.warning(
            "invert will not choose this network: %s. To use it all the same, give %s as the model.", fault, path
        )
    else:
        log.info("Kept the network at %s", path)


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
    for folder in _folders():
        fitting = {path: model for path, model in _models_in(folder) if _fits(model, problem)}
        if wanted:  # whatever its quality: one store must not hold the answers of two networks
            usable = [model for model in fitting.values() if model.hash == wanted]
        else:
            usable = [model for path, model in fitting.items() if folder == SHIPPED or _passes(model, path)]
        if usable:
            return max(
                usable,
                key=lambda model: (
                    problem.atmosphere in model.problem.atmosphere.forms,
                    model.instrument.fixed == problem.settings.fixed,
                    len(model.settings["validation_loss"]),
                ),
            )
    return None


def _folders() -> Iterator[Path]:
    yield SHIPPED
    with suppress(FileNotFoundError):
        yield cache_folder()


def _models_in(folder: Path) -> Iterator[tuple[Path, Model]]:
    try:
        paths = sorted(folder.glob("[!.]*.safetensors"))  # macOS leaves a ._NAME beside each file
    except OSError as error:
        log.warning("Passing over the cached networks: %s", error)
        return
    for path in paths:
        try:
            model = _load(path, path.stat().st_mtime_ns)
        except (SolarflowError, OSError) as error:
            log.warning("Passing over a cached network: %s", error)
            continue
        if model.strategy == "projected":
            yield path, model


@lru_cache(maxsize=64)
def _load(path: Path, modified: int) -> Model:
    return load_model(path)


def _passes(model: Model, path: Path) -> bool:
    if fault := shortcoming(model):
        log.warning("Passing over the cached network %s: %s. Delete it, or give it as the model.", path, fault)
    return not fault


def _fits(model: Model, problem: Problem) -> bool:
    try:
        model.match(problem)
    except SolarflowError:
        return False
    return True
