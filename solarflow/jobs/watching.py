"""Watching and cancelling a job. All that it takes is sight of the output."""

import time
from contextlib import suppress
from dataclasses import replace

from solarflow.errors import MissingInputError, SolarflowError
from solarflow.jobs.runs import HEARTBEAT_SECONDS, Heartbeat, OnProgress, Report, unwatched
from solarflow.storage.locations import JOB_FOLDER, Location, Place, create, locate


def status(output: Place) -> Report:
    """The state, progress, rate and failures of the job that writes, or wrote, `output`."""
    return _report(_find(locate(output))[1])


def wait(output: Place, timeout: float | None = None, on_progress: OnProgress = unwatched) -> Report:
    """The `status` once the job has stopped, for whatever reason. Raises TimeoutError after `timeout` seconds."""
    started = time.monotonic()
    while (report := status(output)).state == "running":
        on_progress(report.done, report.total)
        if timeout is not None and time.monotonic() - started > timeout:
            raise TimeoutError(f"The job that writes {output} is still running after {timeout:g} s.")
        time.sleep(HEARTBEAT_SECONDS / 4)
    return report


def cancel(output: Place, timeout: float | None = None) -> Report:
    """Stop the job that writes `output`, and `wait` until it has. Its finished work is kept for a rerun."""
    folder, last = _find(locate(output))
    if not last.alive:
        raise SolarflowError(f"No job is writing {output}: its state is '{_report(last).state}'.")
    with suppress(FileExistsError):
        create(folder / "runs" / f"{last.number}.cancel")
    return wait(output, timeout)


def sidecar(output: Location) -> Location:
    """Where a job keeps its records if its output is no store."""
    return output.with_name(f"{output.name}.job")


def _find(output: Location) -> tuple[Location, Heartbeat]:
    for folder in (output / JOB_FOLDER, sidecar(output)):
        if last := Heartbeat.latest(folder):
            return folder, last
    raise MissingInputError(f"No job has written {output}." if output.exists() else f"{output} does not exist.")


def _report(last: Heartbeat) -> Report:
    return (
        replace(last.report, state="interrupted") if last.report.state == "running" and not last.alive else last.report
    )
