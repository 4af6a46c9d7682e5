"""A job's records within its store, and the steps by which the store is made, cleared and finished.

::

    solarflow_job/plan.json       the settings, the layout, and the frames in their order
    solarflow_job/frames/N.json   a frame's fingerprint and, once it is whole, its counts
    solarflow_job/tiles/DIGEST/   the counts of each written tile, until its frame is whole

Chunk files are no record: a tile counts only when its record follows them. Each step leaves, if it
is cut short, a store that is marked unfinished or does not open.
"""

import json
from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

from solarflow.errors import OutputExistsError, check_format
from solarflow.io.chunks import ChunkFormat
from solarflow.io.locations import JOB_FOLDER, METADATA, UNFINISHED, Location, children, read_json, remove
from solarflow.io.stores import replaceable_arrays, store_objects
from solarflow.jobs import fingerprints, series
from solarflow.jobs.fingerprints import Fingerprint
from solarflow.jobs.job import Frame, Job
from solarflow.jobs.runs import Run
from solarflow.jobs.tiling import Index, Tiling

FORMAT_VERSION = 1
_NOTICE = "Some tiles are not written yet. The command that began this store completes it."
_ADVICE = "Choose another name, or pass --overwrite."


@dataclass
class FrameRecord:
    """What a frame was computed from."""

    stamp: str
    fingerprint: Fingerprint
    attrs: Fingerprint
    counts: dict[str, int] | None = None
    failed: bool = False


class Ledger:
    """The records of a job's store. Making one reads them, and refuses a store that the job may not write."""

    def __init__(self, job: Job) -> None:
        self.job, self.store, self.folder = job, job.output, job.output / JOB_FOLDER
        root = read_json(self.store / METADATA)
        self.plan: dict[str, Any] | None = read_json(self.folder / "plan.json") if root else None
        self.finished = isinstance(root, dict) and UNFINISHED not in root.get("attributes", {})
        self.records: dict[str, FrameRecord] = {}
        if self.plan:
            check_format(f"The job in {self.store}", self.plan["format"], FORMAT_VERSION)
            found = ((name, read_json(self._record_path(slot))) for slot, name in enumerate(self.plan["frames"]))
            self.records = {name: FrameRecord(**record) for name, record in found if record}
        conflict = self._conflict() if self.plan else "already exists" if self.finished else None
        if not self.plan or (job.overwrite and (conflict or self.finished)):
            self.plan, self.records = None, {}
            replaceable_arrays(self.store)
        if conflict and not job.overwrite:
            raise OutputExistsError(f"{self.store} {conflict}. {_ADVICE}")
        # Frames that were never opened give up their places, unless a later one has been written.
        names = list(self.plan["frames"]) if self.plan else []
        while names and names[-1] not in self.records:
            names.pop()
        self.slots = {name: slot for slot, name in enumerate(dict.fromkeys([*names, *(f.name for f in job.frames)]))}

    def _conflict(self) -> str | None:
        assert self.plan is not None
        if self.plan["series"] != self.job.series:
            return f"is {'a' if self.plan['series'] else 'no'} series"
        if differing := fingerprints.differences(self.plan["settings"], self.job.settings):
            return f"was made with other settings (they differ in: {differing})"
        for frame in self.job.frames:
            record = self.records.get(frame.name)
            # A frame that failed may have had its input repaired since. It then starts again.
            if record and record.stamp != frame.stamp and (record.counts or not record.failed):
                return f"was made from another input, or {frame.name} has changed since"
        return None

    def is_whole(self, name: str) -> bool:
        """Whether all of a frame's tiles are written."""
        return name in self.records and self.records[name].counts is not None

    @property
    def complete(self) -> bool:
        """Whether nothing is left to do."""
        return self.finished and all(self.is_whole(frame.name) for frame in self.job.frames)

    @property
    def counts(self) -> Counter[str]:
        """Of the whole frames."""
        total = Counter[str]()
        for record in self.records.values():
            total.update(record.counts)
        return total

    def reopen(self, run: Run) -> None:
        """Mark an existing store as unfinished, and make room for new frames."""
        if self.plan is not None:
            root = read_json(self.store / METADATA)
            root["attributes"][UNFINISHED] = _NOTICE
            run.write({self.store / METADATA: _json(root)})
            self._write_plan(run, root)

    def open_frame(self, run: Run, frame: Frame, tiling: Tiling) -> tuple[ChunkFormat, ...]:
        """Write all of a frame but its tiles, and before that the store itself if this is its first."""
        record = FrameRecord(frame.stamp, fingerprints.of_dataset(tiling), series.attribute_digests(tiling))
        known = self.records.get(frame.name)
        if known is None or (known.stamp, known.fingerprint) != (record.stamp, record.fingerprint):
            dataset = series.as_frame(tiling, frame.name) if self.job.series else tiling.dataset
            objects = store_objects(dataset, tiling.names)
            layout = series.layout(tiling) if self.job.series else {}
            if self.plan is None:
                self._create(run, objects, {"layout": layout, "pixels": tiling.pixels})
            assert self.plan is not None
            series.check_layout(frame.name, layout, self.plan["layout"])
            if known:
                remove(self._tile_folder(frame.name))
            values = {key: data for key, data in objects.items() if not key.endswith(METADATA)}
            if self.job.series:
                values = series.at_slot(values, self.slots[frame.name], dataset)
            run.write({self.store / key: data for key, data in values.items()})
            self._keep(run, frame.name, record)
        arrays = read_json(self.store / METADATA)["consolidated_metadata"]["metadata"]
        return tuple(ChunkFormat.of(str(name), arrays[name]) for name in tiling.names)

    def written_tiles(self, name: str) -> dict[Index, dict[str, int]]:
        """The counts of each tile that earlier runs wrote."""
        found = {path.name: read_json(path) for path in children(self._tile_folder(name))}
        return {tuple(map(int, key.split("-")[1:])): counts for key, counts in found.items() if counts}

    def read_tile(self, name: str, index: Index) -> dict[str, int] | None:
        """The counts of a tile, if it is written."""
        return read_json(self.tile_record(name, index))

    def tile_record(self, name: str, index: Index) -> Location:
        """The file that says that a tile is written."""
        return self._tile_folder(name) / "-".join(["tile", *map(str, index)])

    def note_failure(self, run: Run, name: str) -> None:
        """A tile of this frame was given up."""
        if not self.records[name].failed:
            self._keep(run, name, replace(self.records[name], failed=True))

    def close_frame(self, run: Run, name: str, counts: Counter[str]) -> None:
        """One record takes the place of those of the frame's tiles."""
        self.records[name].counts = dict(counts)
        self._keep(run, name, self.records[name])
        remove(self._tile_folder(name))

    def finish(self, run: Run) -> None:
        """Take away the mark, and from a series the attributes in which its frames differ."""
        root = read_json(self.store / METADATA)
        del root["attributes"][UNFINISHED]
        root["attributes"] = series.common_attributes(root["attributes"], [r.attrs for r in self.records.values()])
        remove(self.folder / "tiles")
        run.write({self.store / METADATA: _json(root)})

    def _create(self, run: Run, objects: dict[str, bytes], plan: dict[str, Any]) -> None:
        records = (self.folder / name for name in ("plan.json", "frames", "tiles"))
        for path in [self.store / METADATA, *records, *replaceable_arrays(self.store)]:
            remove(path)
        root = json.loads(objects[METADATA])
        root["attributes"][UNFINISHED] = _NOTICE
        arrays = root["consolidated_metadata"]["metadata"]
        axes = {name for name, array in arrays.items() if array.get("dimension_names") == [name] != [series.TIME]}
        files = {
            self.store / key: data
            for key, data in objects.items()
            if key.endswith(f"/{METADATA}") or key.split("/")[0] in axes
        }
        # As a group, the job's folder is something that Zarr's readers pass over in silence.
        run.write({self.folder / METADATA: _json({"zarr_format": 3, "node_type": "group", "attributes": {}}), **files})
        run.write({self.store / METADATA: _json(root)})
        self.plan = {"format": FORMAT_VERSION, "series": self.job.series, "settings": self.job.settings, **plan}
        self._write_plan(run, root)

    def _write_plan(self, run: Run, root: dict[str, Any]) -> None:
        assert self.plan is not None
        if self.job.series:
            arrays = series.lengthen(root, len(self.slots))
            run.write({self.store / name / METADATA: _json(metadata) for name, metadata in arrays.items()})
            run.write({self.store / METADATA: _json(root)})
        self.plan["frames"] = list(self.slots)
        run.write({self.folder / "plan.json": _json(self.plan, sort=True)})

    def _keep(self, run: Run, name: str, record: FrameRecord) -> None:
        run.write({self._record_path(self.slots[name]): _json(asdict(record), sort=True)})
        self.records[name] = record

    def _record_path(self, slot: int) -> Location:
        return self.folder / "frames" / f"{slot}.json"

    def _tile_folder(self, name: str) -> Location:
        record = self.records[name]
        return self.folder / "tiles" / fingerprints.digest([name, record.stamp, record.fingerprint])


def _json(document: Any, sort: bool = False) -> bytes:
    return json.dumps(document, indent=1, sort_keys=sort).encode()
