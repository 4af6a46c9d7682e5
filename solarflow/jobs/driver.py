"""The driver: it keeps a few tiles in flight for each worker thread, and accounts for what comes back."""

import errno
import pickle
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from distributed import Client, Future

from solarflow.errors import SolarflowError
from solarflow.io.lazy_arrays import files_read
from solarflow.jobs import fingerprints
from solarflow.jobs.dask_internals import CommClosedError
from solarflow.jobs.graphs import TileGraph, tile_graphs
from solarflow.jobs.job import Frame
from solarflow.jobs.preflight import Requirements, UnfitWorkerError
from solarflow.jobs.runs import HEARTBEAT_SECONDS, JobError, describe
from solarflow.jobs.tile import Destination, TileTask
from solarflow.jobs.tiling import Index, Tiling
from solarflow.jobs.writer import Writer
from solarflow.storage.locations import Location, read_json

ATTEMPTS = 3
#: So many tiles failing in a row are no bad luck, and the rest would fail too.
MAX_FAILURES_IN_A_ROW = 500
#: One computing, one being written and two waiting hide the round trip to the driver,
#: and show an adaptive cluster that there is more.
_IN_FLIGHT_PER_THREAD = 4
_RETRY_SECONDS, _RESULT_SECONDS = 1.0, 5.0
RESUME = "The same command resumes the job."
_GONE = f"The scheduler went away, or dropped the job's tasks. {RESUME}"


@dataclass(eq=False)
class _Open:
    """A frame with tiles outstanding."""

    frame: Frame
    tiling: Tiling
    destination: Destination
    #: Digests of the inputs, and of what else it reads, from when it was opened.
    stamps: dict[str, Sequence[Location]]
    counts: Counter[str] = field(default_factory=Counter)
    computed: list[Index] = field(default_factory=list)
    task_name: str = field(default_factory=lambda: f"tile-{uuid.uuid4().hex}")


@dataclass(eq=False)
class _Tile:
    owner: _Open
    index: Index
    attempt: int = 1
    due: float = 0.0

    @property
    def label(self) -> str:
        return self.owner.tiling.label(self.index)


class Driver:
    """Runs what is missing of a job."""

    def __init__(self, writer: Writer, client: Client) -> None:
        self.writer, self.output, self.run, self.client = writer, writer.output, writer.run, client
        self.job, self.counts = self.output.job, self.output.counts
        self.flying: dict[Future, _Tile] = {}
        self.landed: SimpleQueue[Future] = SimpleQueue()
        self.retries: deque[_Tile] = deque()
        self.failures_in_a_row = 0
        self.threads, self.counted = 0, -HEARTBEAT_SECONDS

    def drive(self, on_start: Callable[[], None]) -> None:
        """Return once each tile is written or among the failures. `on_start` is called whenever a tile leaves."""
        self.run.report.resumed = self.counts["pixels"]
        fresh = self._missing_tiles()
        try:
            while True:
                while len(self.flying) < self._room() and (work := self._due_retry() or next(fresh, None)):
                    self._submit(*work)
                    on_start()
                if not self.flying and not self.retries:
                    break
                self._collect()
        except Exception as error:
            if isinstance(error, CommClosedError) or self.client.status != "running":
                raise JobError(_GONE) from error
            raise
        finally:
            if self.flying and self.client.status == "running":
                with suppress(OSError):
                    self.client.cancel(list(self.flying))
        if not self.run.report.failures:
            self.counts = self.output.counts  # with the flags of mended frames
        self._report()

    def _missing_tiles(self) -> Iterator[tuple[_Tile, TileGraph]]:
        for frame in self.job.frames:
            if not self.output.has_work(frame.name) or not (opened := self._open(frame)):
                continue
            written = self.writer.written_tiles(frame.name, opened.tiling)
            for counts in written.values():
                self.run.report.resumed += counts["pixels"]
                self._count(opened, counts)
            self._report()
            missing = (index for index in opened.tiling.indices() if index not in written)
            for graph in tile_graphs(opened.tiling, missing, self.client):
                yield _Tile(opened, graph.index), graph

    def _open(self, frame: Frame) -> _Open | None:
        try:
            stamps: dict[str, Sequence[Location]] = {frame.stamp: frame.inputs}
            dataset = frame.build()
            others = list(set(files_read(dataset)) - set(frame.inputs))
            also_read = fingerprints.of_files(others) if others else ""
            stamps |= {also_read: others} if others else {}
            tiling = Tiling.of(dataset).loaded(self.client)
            formats = self.writer.open_frame(frame, tiling, also_read)
        except SolarflowError as error:
            if not self.job.series:
                raise
            self.run.report.failures[frame.name] = str(error)
            self._report()
            return None
        requirements = Requirements(self.job.output, self.run.staging, frame.inputs[:1])
        return _Open(frame, tiling, Destination(self.writer.store, formats, requirements), stamps)

    def _room(self) -> int:
        if time.monotonic() - self.counted > HEARTBEAT_SECONDS:
            self.threads, self.counted = sum(self.client.nthreads().values()), time.monotonic()
        return _IN_FLIGHT_PER_THREAD * max(self.threads, 2)

    def _due_retry(self) -> tuple[_Tile, TileGraph] | None:
        if not self.retries or self.retries[0].due > time.monotonic():
            return None
        tile = self.retries.popleft()
        # Alone, a tile computes for itself what it had shared, so a failure there is tried again too.
        return tile, next(tile_graphs(tile.owner.tiling, [tile.index], self.client))

    def _submit(self, tile: _Tile, graph: TileGraph) -> None:
        owner, name = tile.owner, tile.owner.frame.name
        chunks = self.writer.chunks(name, owner.tiling, tile.index)
        owner.computed.append(tile.index)
        record, pixels = self.writer.tile_record(name, tile.index), owner.tiling.pixels_in(tile.index)
        future = self.client.submit(
            TileTask(owner.destination, graph.private, graph.keys, chunks, record, pixels),
            pickle.dumps(list(graph.shared)),  # in the open, Dask would put the values in their place
            *graph.shared.values(),
            key=(owner.task_name, tile.attempt, *tile.index),
        )
        self.flying[future] = tile
        future.add_done_callback(self.landed.put)

    def _collect(self) -> None:
        try:
            futures = [self.landed.get(timeout=HEARTBEAT_SECONDS / 4)]
        except Empty:
            futures = []
        futures += [self.landed.get() for _ in range(self.landed.qsize())]
        for future in futures:
            tile = self.flying.pop(future)
            if future.status == "cancelled":
                raise JobError(_GONE)
            if future.status == "error":
                self._fail(tile, future.exception())
                continue
            try:
                counts = future.result(timeout=_RESULT_SECONDS)
            except Exception as error:  # the result has left with its worker, but the record is in the store
                if not (counts := read_json(self.writer.tile_record(tile.owner.frame.name, tile.index))):
                    self._fail(tile, error)
                    continue
            self.failures_in_a_row = 0
            self._count(tile.owner, counts)
        self._report()

    def _count(self, owner: _Open, counts: dict[str, int]) -> None:
        owner.counts.update(counts)
        self.counts.update(counts)
        if owner.counts["pixels"] < owner.tiling.pixels:
            return
        name = owner.frame.name
        if all(stamp == fingerprints.of_files(files) for stamp, files in owner.stamps.items()):
            self.writer.close_frame(name, owner.counts)
        else:
            self.writer.retract(name, owner.tiling, owner.computed)
            self.counts.subtract(owner.counts)
            self.run.report.failures[name] = "A file changed while the job was reading it, so its tiles are discarded."

    def _fail(self, tile: _Tile, error: BaseException) -> None:
        cause = describe(error)
        if isinstance(error, UnfitWorkerError):
            raise error
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise JobError(f"There is no room left for {self.job.output}. Once there is, {RESUME.lower()}")
        if tile.attempt < ATTEMPTS:
            due = time.monotonic() + _RETRY_SECONDS * tile.attempt
            self.retries.append(_Tile(tile.owner, tile.index, tile.attempt + 1, due))
        else:
            where = f"{tile.owner.frame.name}: {tile.label}" if self.job.series else tile.label
            self.run.report.failures[where] = cause
            self.writer.note_failure(tile.owner.frame.name)
        self.failures_in_a_row += 1
        if self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            raise JobError(f"{MAX_FAILURES_IN_A_ROW} tiles failed in a row, the last with {cause} {RESUME}")

    def _report(self) -> None:
        plan, frames = self.output.plan, len(self.job.frames if self.output.partial else self.output.slots)
        self.run.report.flags = {name: count for name, count in self.counts.items() if name != "pixels"}
        self.run.advance(self.counts["pixels"], plan["pixels"] * frames if plan else 0)
