"""The steps by which a job's store is made, mended and finished.

Chunk files are no record: a tile counts only when its record follows them. Each step leaves, if it
is cut short, a store that is marked unfinished or does not open.
"""

import json
import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from solarflow.errors import OutputExistsError, SolarflowError
from solarflow.jobs import fingerprints, series
from solarflow.jobs.job import Frame, Job
from solarflow.jobs.ownership import replaceable_arrays, require_ours
from solarflow.jobs.records import (
    FORMAT_VERSION,
    FrameRecord,
    changed_frames,
    draft_of,
    encoded,
    marked,
    other_job,
    read_records,
    unlisted_frames,
)
from solarflow.jobs.runs import Run
from solarflow.jobs.tiling import Index, Tiling
from solarflow.storage.chunks import ChunkFormat, chunk_key
from solarflow.storage.integrity import Inventory, consolidated_arrays
from solarflow.storage.locations import JOB_FOLDER, METADATA, PLAN, UNFINISHED, Location, children, read_json, remove
from solarflow.storage.stores import store_objects
from solarflow.variables import map_attributes

_ADVICE = "Choose another name, or pass --overwrite."
log = logging.getLogger("solarflow")


class Ledger:
    """The records of a job's store. Making one reads them, and refuses a store that the job may not write.

    Given the `old` ledger of a store that the job replaces, it is that of the draft within it.
    """

    store: Location
    kept: list[str]

    def __init__(self, job: Job, old: "Ledger | None" = None) -> None:
        self.job, self.store = job, job.output if old is None else draft_of(old.store)
        self.folder = self.store / JOB_FOLDER
        self.root = root if isinstance(root := read_json(self.store / METADATA), dict) else None
        self.finished = self.root is not None and UNFINISHED not in self.root.get("attributes", {})
        self.plan, self.records = read_records(self.store)
        #: Whether this is a draft of only some frames of a series.
        self.partial = old is not None and bool(old.kept)
        #: The whole frames that have lost chunks, once `look_for_damage` has been called.
        self.damaged: set[str] = set()
        listed = [frame.name for frame in job.frames]
        given = set(listed)
        # Nothing of a failed frame is worth a series' waiting for it.
        self.abandoned = [n for n, r in self.records.items() if n not in given and r.failed and r.counts is None]

        conflict = self._conflict()
        if conflict and (old is not None or not job.overwrite):
            raise OutputExistsError(f"{self.store} {conflict}. {_ADVICE}")
        #: Whether the job is to be written as a draft, and the frames of the series that it then leaves alone.
        self.replaces = job.overwrite and bool(conflict or self.finished)
        self.kept = unlisted_frames(self.plan, self.records, listed) if self.replaces and job.series else []
        if self.kept and (mismatch := self._mismatch()):
            raise OutputExistsError(
                f"{self.store} {mismatch}, and holds {len(self.kept)} frame(s) that are not given, such as "
                f"{self.kept[0]}. Give them all, or choose another name."
            )
        self.fresh = not self.replaces and not self.partial and (self.root is None or not self._has_lasting_work())
        if old is None and (self.fresh or (self.replaces and not self.kept)):
            require_ours(self.store)
            self.replaceable()
        earlier = self.plan["frames"] if self.plan and not self.fresh else []
        taken = set(self.records) - set(self.abandoned)
        self.slots: dict[str, int] = old.slots if old and self.partial else series.places(earlier, taken, listed)

    def _conflict(self) -> str | None:
        """Why the job cannot go on with what the store holds."""
        if not self.records:
            return "already exists" if self.finished else None
        if mismatch := self._mismatch():
            return mismatch
        for name in changed_frames(self.records, self.job):
            record = self.records[name]
            # A frame that failed may have had its input repaired since. It then starts again.
            if record.counts or not (record.failed or self.job.series):
                return f"was made from another input, or {name} has changed since"
        return None

    def _mismatch(self) -> str | None:
        assert self.plan is not None
        return other_job(self.plan, self.job) if self.root else f"is damaged: {METADATA} is missing or unreadable"

    def _has_lasting_work(self) -> bool:
        """Without any, the store's layout binds nothing."""
        return bool(set(self.records) - {*changed_frames(self.records, self.job), *self.abandoned})

    def replaceable(self) -> list[Location]:
        """The store's arrays. Raises if it also holds anything of the user's."""
        if self.plan is None and not self.finished:
            return replaceable_arrays(self.store, None)
        if self.plan and "arrays" in self.plan:
            return replaceable_arrays(self.store, self.plan["arrays"])
        # Without a list: the coordinates that the records name, and what goes by the names of solarflow's own.
        names = {"profiles", *map_attributes("1"), *(name for r in self.records.values() for name in r.fingerprint)}
        if self.plan and self.plan["series"]:
            names |= set(series.OWN_COORDINATES)
        if not self.job.series:
            names |= set(map(str, self.job.frames[0].build().variables))
        return replaceable_arrays(self.store, names)

    def added_attributes(self) -> dict[str, Any]:
        """Those of the store that no frame brought."""
        ours = {UNFINISHED, *(name for record in self.records.values() for name in record.attrs)}
        attributes = self.root.get("attributes", {}) if self.root and self.records else {}
        return {name: value for name, value in attributes.items() if name not in ours}

    def is_whole(self, name: str) -> bool:
        """Whether all of a frame's tiles are written."""
        return name in self.records and self.records[name].counts is not None

    def has_work(self, name: str) -> bool:
        """Whether a frame has tiles to compute."""
        return not self.is_whole(name) or name in self.damaged

    def look_for_damage(self) -> None:
        """Read all chunks of the job's frames, unless there are frames to add: a series would be read ever again."""
        if not all(self.is_whole(frame.name) for frame in self.job.frames):
            return
        inventory = Inventory.of(self.store)
        own = [name for name in inventory.arrays if not self.job.series or inventory.along_time(name)]
        for frame in self.job.frames:
            slot = self.slots[frame.name] if self.job.series else None
            if any(inventory.damaged(key for name in own for key in inventory.keys(name, slot))):
                self.damaged.add(frame.name)
        axes = (key for name in set(inventory.arrays) - set(own) for key in inventory.keys(name))
        if not self.partial and (inventory.lost or any(inventory.damaged(axes))):
            self.damaged.add(self.job.frames[0].name)

    @property
    def counts(self) -> Counter[str]:
        """Of the frames that are whole and sound."""
        total = Counter[str]()
        for name, record in self.records.items():
            total.update(None if name in self.damaged else record.counts)
        return total

    def reopen(self, run: Run) -> None:
        """Mark an existing store as unfinished, and make room for new frames."""
        if self.fresh:
            self._clear()
            return
        assert self.root is not None
        run.write({self.store / METADATA: encoded(marked(self.root))})
        for name in self.abandoned:
            log.warning("The frame %s failed earlier and is not given again, so it leaves the series.", name)
            self.erase(name)
        self._write_plan(run, self.root)

    def open_frame(self, run: Run, frame: Frame, tiling: Tiling, also_read: str) -> tuple[ChunkFormat, ...]:
        """Write all of a frame but its tiles, and before that the store itself if this is its first.

        `also_read` is the state of any files that it takes values from, besides its inputs.
        """
        fingerprint = fingerprints.of_dataset(tiling) | ({"files read": also_read} if also_read else {})
        record = FrameRecord(frame.stamp, fingerprint, series.attribute_digests(tiling))
        known = self.records.get(frame.name)
        dataset = series.as_frame(tiling, frame.name) if self.job.series else tiling.dataset
        objects = store_objects(dataset, tiling.names, checksums=self.plan is None or self.plan["format"] > 1)
        layout = series.layout(tiling) if self.job.series else {}
        if self.plan is None:
            self._create(run, objects, {"layout": layout, "pixels": tiling.pixels})
        assert self.plan is not None
        series.check_layout(frame.name, layout, self.plan["layout"])
        values = {key: data for key, data in objects.items() if not key.endswith(METADATA)}
        own = series.at_slot(values, self.slots[frame.name], dataset) if self.job.series else values
        if known and (known.stamp, known.fingerprint) != (record.stamp, record.fingerprint):
            remove(self._tile_folder(frame.name))
            known = None
        run.write({self.store / key: data for key, data in own.items()})
        if known is None:
            self._keep(run, frame.name, record)
        inventory = self._inventory
        if frame.name in self.damaged and not self.partial:
            axes = inventory.damaged(key for key in values if not inventory.along_time(key.split("/")[0]))
            run.write({self.store / key: values[key] for key in axes})
            run.write({self.store / name / METADATA: encoded(inventory.arrays[name]) for name in inventory.lost})
        arrays = {**consolidated_arrays(self.root or {}), **inventory.arrays}
        if gone := [name for name in tiling.names if name not in arrays]:
            raise SolarflowError(f"{gone[0]} has been removed from {self.store}. {_ADVICE}")
        return tuple(ChunkFormat.of(str(name), arrays[str(name)]) for name in tiling.names)

    @cached_property
    def _inventory(self) -> Inventory:
        """Of the store once it exists. No place counts as vacant, as frames fill them meanwhile."""
        return replace(Inventory.of(self.store), vacant=())

    def chunks(self, name: str, tiling: Tiling, index: Index) -> list[Index]:
        """Where a frame's tile lies in each tiled array."""
        slot = (self.slots[name],) if self.job.series else ()
        return [(*slot, *block) for block in tiling.blocks(index)]

    def _keys(self, name: str, tiling: Tiling, index: Index) -> list[str]:
        places = zip(tiling.names, self.chunks(name, tiling, index), strict=True)
        return [chunk_key(str(array), place) for array, place in places]

    def written_tiles(self, name: str, tiling: Tiling) -> dict[Index, dict[str, int]]:
        """The counts of each tile that earlier runs wrote, and that is still sound. A whole frame's are its pixels."""
        if self.is_whole(name):
            tiles = {index: {"pixels": tiling.pixels_in(index)} for index in tiling.indices()}
        else:
            found = {path.name: read_json(path) for path in children(self._tile_folder(name))}
            tiles = {tuple(map(int, key.split("-")[1:])): counts for key, counts in found.items() if counts}
        damaged = set(self._inventory.damaged(key for index in tiles for key in self._keys(name, tiling, index)))
        return {index: n for index, n in tiles.items() if damaged.isdisjoint(self._keys(name, tiling, index))}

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
        self._keep(run, name, replace(self.records[name], counts=self.records[name].counts or dict(counts)))
        self.damaged.discard(name)
        remove(self._tile_folder(name))

    def retract(self, name: str, tiling: Tiling, computed: Iterable[Index]) -> None:
        """Take back tiles that are not to be trusted: those `computed` to mend a whole frame, or else all."""
        if not self.is_whole(name):
            self.erase(name)
            return
        for index in computed:
            for key in self._keys(name, tiling, index):
                remove(self.store / key)

    def erase(self, name: str) -> None:
        """Leave an unfinished frame's place empty."""
        assert self.plan is not None
        slot = self.plan["frames"].index(name)
        remove(self._tile_folder(name))
        for array in self._inventory.arrays if self.job.series else ():
            if self._inventory.along_time(array):
                remove(self.store / chunk_key(array, [slot]))
        remove(self._record_path(slot))
        del self.records[name]

    def finish(self, run: Run) -> None:
        """Take away the mark, and from a series its empty last places and the attributes in which its frames differ."""
        root = read_json(self.store / METADATA)
        if len(slots := series.places(list(self.slots), self.records, [])) < len(self.slots):
            self.slots = slots
            self._write_plan(run, root)
        del root["attributes"][UNFINISHED]
        root["attributes"] = series.common_attributes(root["attributes"], [r.attrs for r in self.records.values()])
        remove(self.folder / "tiles")
        run.write({self.store / METADATA: encoded(root)})

    def _clear(self) -> None:
        """Remove what runs that achieved nothing have left. The plan, which says what is ours, goes last."""
        in_draft = self.store != self.job.output
        arrays = (
            [a for a in children(self.store) if a.is_dir() and a != self.folder] if in_draft else self.replaceable()
        )
        for path in [self.folder / "frames", self.folder / "tiles", self.store / METADATA, *arrays, self.folder / PLAN]:
            remove(path)
        self.plan, self.records, self.root = None, {}, None

    def _create(self, run: Run, objects: dict[str, bytes], plan: dict[str, Any]) -> None:
        self.root = root = marked(json.loads(objects[METADATA]))
        arrays = root["consolidated_metadata"]["metadata"]
        axes = {name for name, array in arrays.items() if array.get("dimension_names") == [name] != [series.TIME]}
        files = {
            self.store / key: data
            for key, data in objects.items()
            if key.endswith(f"/{METADATA}") or key.split("/")[0] in axes
        }
        # As a group, the job's folder is something that Zarr's readers pass over in silence.
        run.write(
            {self.folder / METADATA: encoded({"zarr_format": 3, "node_type": "group", "attributes": {}}), **files}
        )
        run.write({self.store / METADATA: encoded(root)})
        self.plan = {"format": FORMAT_VERSION, "series": self.job.series, "settings": self.job.settings, **plan}
        self.plan["arrays"] = list(arrays)
        self._write_plan(run, root)

    def _write_plan(self, run: Run, root: dict[str, Any]) -> None:
        assert self.plan is not None
        if self.job.series:
            arrays = series.lengthen(root, len(self.slots))
            run.write({self.store / name / METADATA: encoded(metadata) for name, metadata in arrays.items()})
            run.write({self.store / METADATA: encoded(root)})
        self.plan["frames"] = list(self.slots)
        run.write({self.folder / PLAN: encoded(self.plan, sort=True)})

    def _keep(self, run: Run, name: str, record: FrameRecord) -> None:
        run.write({self._record_path(self.slots[name]): encoded(asdict(record), sort=True)})
        self.records[name] = record

    def _record_path(self, slot: int) -> Location:
        return self.folder / "frames" / f"{slot}.json"

    def _tile_folder(self, name: str) -> Location:
        record = self.records[name]
        return self.folder / "tiles" / fingerprints.digest([name, record.stamp, record.fingerprint])
