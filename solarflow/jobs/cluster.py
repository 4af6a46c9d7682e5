"""The cluster that a command runs on."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster, Security

from solarflow.errors import SolarflowError
from solarflow.jobs.dask_internals import CPU_COUNT, rpc, silence_logging_cmgr
from solarflow.jobs.forkserver import ALLOCATOR, start_method

CONNECT_SECONDS = 10
MAX_WORKERS = 1024
_LOOPBACK = "127.0.0.1"
_EMBEDDED_CONFIG = {
    **{f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in ALLOCATOR.items()},
    # It samples for a dashboard that is not there.
    "distributed.worker.profile.enabled": False,
}
log = logging.getLogger("solarflow")


@contextmanager
def connect(
    scheduler: str | Client | None = None, workers: int | None = None, useful: int = MAX_WORKERS
) -> Iterator[Client]:
    """A client of the scheduler at an address, or of a cluster started here and stopped afterwards.

    By default that cluster has a worker for each core, but no more than are `useful`. A client that
    is given is used as it is, and left open.
    """
    check_workers(scheduler, workers)
    if isinstance(scheduler, Client):
        yield scheduler
        return
    if scheduler:
        with silence_logging_cmgr(logging.CRITICAL), _remote(scheduler) as client:
            if not client.nthreads():
                log.warning("The scheduler has no workers yet. Waiting for some to join.")
            yield client
        return
    # Whoever reaches a scheduler can run code on it, so nothing listens beyond loopback. The
    # scheduler serves HTTP even without a dashboard, on every interface unless told otherwise.
    with (
        dask.config.set({**_EMBEDDED_CONFIG, "distributed.worker.multiprocessing-method": start_method()}),
        LocalCluster(
            n_workers=workers or max(min(CPU_COUNT, useful), 1),
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,  # a task's error reaches the client, which reports it once
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def check_workers(scheduler: str | Client | None, workers: int | None) -> None:
    """Refuse a size that no embedded cluster can have."""
    if workers is not None and (scheduler or not 1 <= workers <= MAX_WORKERS):
        raise SolarflowError(f"--workers takes 1 to {MAX_WORKERS}, and only without --scheduler; got {workers}.")


def _remote(address: str) -> Client:
    try:
        # Client's own timeout ends once a port accepts, and then it waits for ever for a greeting.
        with ThreadPoolExecutor(1) as thread:  # in a notebook, this thread already runs an event loop
            thread.submit(asyncio.run, asyncio.wait_for(_greet(address), CONNECT_SECONDS)).result()
        return Client(address, timeout=CONNECT_SECONDS)
    except Exception as error:
        raise SolarflowError(
            f"No Dask scheduler answers at {address} ({str(error) or 'timed out'}). Check the address and, for "
            "tls://, your certificate; or leave out --scheduler to run on this machine."
        ) from error


async def _greet(address: str) -> None:
    async with rpc(address, connection_args=Security().get_connection_args("client")) as server:
        if (kind := (await server.identity())["type"]) != "Scheduler":
            raise OSError(f"that is a {kind}")
