"""`train`: a network for an instrument."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from solarflow.errors import SolarflowError
from solarflow.fitting.problem import Problem, checked_weights
from solarflow.nn.model import Model
from solarflow.nn.registry import keep
from solarflow.physics.instrument import Instrument

EPOCHS = 150
HIDDEN = (128, 128, 128)
_MAX_EPOCHS, _MAX_LAYERS, _MAX_WIDTH, _MAX_PREFETCH = 100_000, 12, 2048, 16
log = logging.getLogger("solarflow")


def train(
    instrument: Instrument,
    strategy: str = "projected",
    fixed: Mapping[str, Any] | None = None,
    seed: int = 0,
    *,
    weights: Any = None,
    epochs: int = EPOCHS,
    hidden: Sequence[int] = HIDDEN,
    cache: bool = True,
    on_epoch: Callable[[int, float], None] = lambda epoch, loss: None,
) -> Model:
    """Train a network on synthetic profiles, and keep it where `invert` will find it.

    Each epoch brings a new batch of 15000 distorted profiles and their least-squares fits. The
    workers of the active Dask client make them, or a thread if there is no client.

    Parameters
    ----------
    instrument
        The grid, lines and response to train for.
    strategy
        ``"projected"``: the targets are the least-squares fits of the distorted profiles.
    fixed, weights
        As in the inversions that will use the network.
    seed
        The same seed gives the same network with any number of workers.
    epochs, hidden
        The number of batches, and the width of each hidden layer.
    cache
        Whether to keep the network in ``$SOLARFLOW_CACHE``.
    on_epoch
        Called after each epoch with its number and the validation loss.
    """
    if not isinstance(instrument, Instrument):
        raise SolarflowError(f"train takes a solarflow.Instrument, not {type(instrument).__name__}.")
    if strategy != "projected":
        raise SolarflowError(f"Unknown strategy {strategy!r}. The strategies are: projected.")
    limits = [
        ("seed", seed, 0, 2**63 - 1),
        ("epochs", epochs, 1, _MAX_EPOCHS),
        ("layers", len(hidden), 1, _MAX_LAYERS),
    ]
    for name, value, low, high in limits + [("a layer's width", width, 1, _MAX_WIDTH) for width in hidden]:
        if not isinstance(value, Integral) or not low <= value <= high:
            raise SolarflowError(f"{name} must be a whole number from {low} to {high}; got {value!r}.")
    problem = Problem(
        instrument.rising(), checked_weights(weights), instrument.held(fixed), default_weights=weights is None
    )

    from solarflow.nn.training import train_network  # torch takes seconds to import

    with _batch_makers() as (executor, prefetch):
        model = train_network(
            problem,
            executor,
            prefetch,
            seed=int(seed),
            epochs=int(epochs),
            hidden=tuple(map(int, hidden)),
            on_epoch=on_epoch,
        )
    if cache:
        try:
            log.info("Kept the network at %s", keep(model))
        except OSError as error:  # the trained network is worth more than the cache
            log.warning("Could not keep the network in the cache: %s", error)
    return model


@contextmanager
def _batch_makers() -> Iterator[tuple[Executor, int]]:
    """An executor, and how many batches to ask of it ahead of time."""
    from distributed import default_client

    try:
        client = default_client()
    except ValueError:
        client = None
    if client is None:
        with ThreadPoolExecutor(1) as executor:
            yield executor, 3
    else:
        with client.get_executor(pure=False) as executor:
            yield executor, min(2 + 2 * sum(client.nthreads().values()), _MAX_PREFETCH)
