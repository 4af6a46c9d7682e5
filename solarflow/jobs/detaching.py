"""Leaving work to a driver process of its own: beside the scheduler, or on this machine if there is none.

Beside the scheduler it outlives the client and any worker, and an adaptive cluster may shrink to nothing.
"""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Any

import cloudpickle
from distributed import Client, Security

from solarflow.errors import SolarflowError
from solarflow.jobs.cluster import CONNECT_SECONDS, connect
from solarflow.jobs.preflight import Requirements
from solarflow.jobs.runs import JobError, Report, describe
from solarflow.jobs.watching import status
from solarflow.jobs.work import Venue, Work

# With -P, a file in the scheduler's folder cannot stand in for a module.
_DRIVER = (sys.executable, "-P", "-m", __name__)


def launch(work: Work, venue: Venue) -> Report:
    """Start the work, and return once it has passed its checks. What they refuse is raised here."""
    payload = cloudpickle.dumps(work)
    if venue.scheduler is None:
        answer = _spawn(payload, None, venue.workers, subprocess.DEVNULL)
    else:
        nearest = next((folder for folder in work.output.parents if folder.exists()), work.output)
        with connect(venue.scheduler, venue.workers) as client:
            try:
                problem = client.run_on_scheduler(Requirements(nearest, nearest).problem)
            except (ImportError, AttributeError) as error:
                problem = f"lacks this solarflow ({describe(error)})"
            if problem:
                raise JobError(f"The scheduler, beside which a detached job runs, {problem}.")
            answer = client.run_on_scheduler(_spawn_beside, payload)
    if isinstance(answer, BaseException):
        raise answer
    return answer or status(work.output)


async def _spawn_beside(payload: bytes, dask_scheduler: Any) -> Report | BaseException | None:
    own = dask_scheduler.security
    security = Security(
        require_encryption=own.require_encryption,
        tls_ca_file=own.tls_ca_file,
        tls_client_cert=own.tls_scheduler_cert,
        tls_client_key=own.tls_scheduler_key,
    )
    return await asyncio.to_thread(_spawn, payload, (dask_scheduler.address, security), None, None)


def _spawn(
    payload: bytes, scheduler: tuple[str, Security] | None, workers: int | None, log: int | None
) -> Report | BaseException | None:
    """The driver's first word: None once it is under way, else how it ended."""
    process = subprocess.Popen(
        _DRIVER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, start_new_session=True
    )
    threading.Thread(target=process.wait, daemon=True).start()
    assert process.stdin is not None
    assert process.stdout is not None
    with process.stdout as words:
        with process.stdin as orders:
            pickle.dump((payload, scheduler, workers, sys.path), orders)
        try:
            return pickle.load(words)
        except EOFError:
            return JobError(f"The driver process ended with status {process.wait()} before it began.")


def _drive() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    payload, scheduler, workers, sys.path = pickle.load(sys.stdin.buffer)
    words = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing else may print into the pipe

    def say(word: Report | BaseException | None = None) -> None:
        if not words.closed:
            with suppress(BrokenPipeError), words:  # whoever asked has gone already, which is allowed
                cloudpickle.dump(word, words)

    try:
        with ExitStack() as stack:
            client = None
            if scheduler:
                client = stack.enter_context(Client(scheduler[0], security=scheduler[1], timeout=CONNECT_SECONDS))
            say(pickle.loads(payload)(Venue(client, workers, on_start=say)))
    except Exception as error:
        say(error if isinstance(error, SolarflowError) else JobError(describe(error)))
        sys.exit(f"solarflow: {describe(error)}")


if __name__ == "__main__":
    _drive()
