"""The three kinds of work that can be run, here or detached: a store, many stores, and any function."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from distributed import Client

from solarflow.errors import SolarflowError
from solarflow.jobs import replacing
from solarflow.jobs.cluster import MAX_WORKERS, connect
from solarflow.jobs.driver import RESUME, Driver
from solarflow.jobs.job import Job
from solarflow.jobs.output import Output
from solarflow.jobs.preflight import Requirements, UnfitWorkerError
from solarflow.jobs.runs import Heartbeat, JobError, OnProgress, Report, Run, check_free, claim, describe, unwatched
from solarflow.jobs.watching import sidecar
from solarflow.jobs.writer import Writer
from solarflow.storage.locations import JOB_FOLDER, Location

#: Enough for one scan's tiles to fill the gap while another is opened or finishes.
_SCANS_AT_ONCE = 4


@dataclass(frozen=True)
class Venue:
    """Where work runs, and who hears of it."""

    scheduler: str | Client | None = None
    workers: int | None = None
    on_progress: OnProgress = unwatched
    on_start: Callable[[], None] = lambda: None  # called, at least once, when all checks have passed


class Work(Protocol):
    """What can be pickled, and run anywhere that sees `output`."""

    @property
    def output(self) -> Location: ...

    def __call__(self, venue: Venue) -> Report: ...


@dataclass(frozen=True)
class StoreWork:
    """One job. An embedded cluster gets no more workers than there are `tiles`."""

    job: Job
    tiles: int = MAX_WORKERS

    @property
    def output(self) -> Location:
        return self.job.output

    def __call__(self, venue: Venue) -> Report:
        job, folder = self.job, self.output / JOB_FOLDER
        check_free(folder, self.output)
        damaged: set[str] = set()
        if not replacing.is_pending(self.output) and (found := Output(job)).finished and not found.replaces:
            found.look_for_damage()
            if not any(found.has_work(frame.name) for frame in job.frames):
                return self._nothing_to_do(found, venue)
            damaged = found.damaged
        with _started(folder, self.output, "pixels", job.frames[-1].inputs[:1], venue, self.tiles) as (run, client):
            replacing.settle(run, self.output)
            found = Output(job)  # again, as another run may have come between
            run.begin()
            if found.replaces:
                self._fill(replacing.open_draft(run, found), run, client, venue)
                self._require_success(run, "The earlier result is untouched")
                replacing.commit(run, Output(job))  # the user may have added to it meanwhile
                found = Output(replace(job, overwrite=False))
            else:
                replacing.discard_draft(self.output)
                found.damaged = damaged  # to find it takes a reading of the whole store
                self._fill(found, run, client, venue)
            unfinished = [name for name in found.records if found.has_work(name)]
            # Frames that were refused leave a series that was finished as it was.
            if not unfinished and (found.finished or not run.report.failures):
                Writer(found, run).finish()
            self._require_success(run, "The rest is written")
            if unfinished:
                raise JobError(f"The frame {unfinished[0]} was begun earlier and is unfinished. Give it again.")
        return run.report

    def _fill(self, found: Output, run: Run, client: Client, venue: Venue) -> None:
        writer = Writer(found, run)
        writer.reopen()
        if not found.damaged:
            found.look_for_damage()
        Driver(writer, client).drive(venue.on_start)

    def _require_success(self, run: Run, otherwise: str) -> None:
        if failures := run.report.failures:
            where, cause = next(iter(failures.items()))
            raise JobError(
                f"{len(failures)} part(s) of {self.output} failed. The first ({where}): {cause}\n"
                f"{otherwise}, and 'solarflow status' lists the failures. {RESUME}"
            )

    def _nothing_to_do(self, found: Output, venue: Venue) -> Report:
        counts = found.counts
        pixels = counts.pop("pixels")
        report = Report("finished", done=pixels, total=pixels, resumed=pixels, flags=dict(counts))
        if (last := Heartbeat.latest(found.folder)) and last.report.state != "finished":  # killed at the very end
            with claim(found.folder, self.output, "pixels", venue.on_progress) as run:
                run.begin()
                run.report = replace(report, state="running")
        return report


@dataclass(frozen=True)
class ScansWork:
    """A store in the folder `output` for each scan. One that fails does not stop the others."""

    output: Location
    scans: dict[str, Callable[[], StoreWork]]

    def __call__(self, venue: Venue) -> Report:
        with _started(sidecar(self.output), self.output, "scans", (), venue) as (run, client):
            run.begin()
            run.advance(0, len(self.scans))
            venue.on_start()
            with ThreadPoolExecutor(_SCANS_AT_ONCE) as pool:
                finished: list[str] = []
                futures = [pool.submit(self._scan, name, run, client, finished) for name in self.scans]
                try:
                    for future in futures:
                        future.result()
                except BaseException:
                    run.stop()
                    pool.shutdown(cancel_futures=True)
                    raise
            if failures := run.report.failures:
                name, cause = next(iter(failures.items()))
                raise JobError(f"{len(failures)} of {len(self.scans)} scans failed. The first ({name}): {cause}")
        return run.report

    def _scan(self, name: str, run: Run, client: Client, finished: list[str]) -> None:
        def heed(*_: int) -> None:
            run.advance(len(finished), len(self.scans))

        try:
            report = self.scans[name]()(Venue(client, None, heed))
            run.report.resumed += report.resumed == report.total
            finished.append(name)
        except UnfitWorkerError:
            raise
        except (SolarflowError, OSError) as error:
            heed()  # raises if the cause is that the whole submission was cancelled
            run.report.failures[name] = describe(error)
        heed()


@dataclass(frozen=True)
class FunctionWork:
    """``function(progress)``, with the cluster's client as the default one."""

    output: Location
    function: Callable[[OnProgress], Any]
    unit: str

    def __call__(self, venue: Venue) -> Report:
        with _started(sidecar(self.output), self.output, self.unit, (), venue) as (run, client), client.as_current():

            def progress(done: int, total: int) -> None:
                if not run.report.total:  # what the first call reports may have come from a checkpoint
                    run.report.resumed = max(done - 1, 0)
                run.advance(done, total)

            run.begin()
            venue.on_start()
            self.function(progress)
        return run.report


@contextmanager
def _started(
    folder: Location,
    output: Location,
    unit: str,
    inputs: tuple[Location, ...],
    venue: Venue,
    useful: int = MAX_WORKERS,
) -> Iterator[tuple[Run, Client]]:
    """Claim the output, reach the cluster, and check its workers. If that fails, nothing is left behind."""
    existed = output.exists()
    try:
        with (
            claim(folder, output, unit, venue.on_progress) as run,
            connect(venue.scheduler, venue.workers, useful) as client,
        ):
            Requirements(output, run.staging, inputs).check(client)
            yield run, client
    except BaseException:
        if not existed and isinstance(output, Path):
            with suppress(OSError):
                output.rmdir()
        raise
