"""The steps by which a job's store is made, mended and finished.

Chunk files are no record: a tile counts only when its record follows them. Each step leaves, if it
is cut short, a store that is marked unfinished or does not open.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from solarflow.errors import SolarflowError
from solarflow.jobs import fingerprints, series
from solarflow.jobs.job import Frame
from solarflow.jobs.output import ADVICE, Output
from solarflow.jobs.records import FORMAT_VERSION, FrameRecord
from solarflow.jobs.runs import Run
from solarflow.jobs.tiling import Index, Tiling
from solarflow.storage.integrity import Inventory
from solarflow.storage.locations import PLAN, Location, children, encoded, read_json, remove
from solarflow.storage.zarr_format import EMPTY_GROUP, METADATA, UNFINISHED, ArrayFormat, Chunk, Root, lay_out

log = logging.getLogger("solarflow")


class Writer:
    """One run's changes to an `Output`, which it keeps up to date."""

    def __init__(self, output: Output, run: Run) -> None:
        self.output, self.run, self.store, self.is_series = output, run, output.store, output.job.series

    def reopen(self) -> None:
        """Mark an existing store as unfinished, and make room for new frames."""
        if self.output.fresh:
            self._clear()
            return
        assert self.output.root
        self.run.write(self.output.root.marked().file(self.store))
        for name in self.output.abandoned:
            log.warning("The frame %s failed earlier and is not given again, so it leaves the series.", name)
            self._erase(name)
        self._write_plan(self.output.root)

    def open_frame(self, frame: Frame, tiling: Tiling, also_read: str) -> tuple[ArrayFormat, ...]:
        """Write all of a frame but its tiles, and before that the store itself if this is its first.

        `also_read` is the state of any files that it takes values from, besides its inputs.
        """
        output, known = self.output, self.output.records.get(frame.name)
        fingerprint = fingerprints.of_dataset(tiling) | ({"files read": also_read} if also_read else {})
        record = FrameRecord(frame.stamp, fingerprint, fingerprints.of_attributes(tiling))
        dataset = series.as_frame(tiling, frame.name) if self.is_series else tiling.dataset
        root, chunks = lay_out(dataset, tiling.names, checksums=output.plan.get("format") != 1)
        layout = series.layout(tiling) if self.is_series else {}
        if not output.plan:
            self._create(root, chunks, {"layout": layout, "pixels": tiling.pixels})
        if differing := fingerprints.differences(layout, output.plan["layout"]):
            raise SolarflowError(f"{frame.name} differs from the series in: {differing}. Use --each for unlike scans.")
        if known and (known.stamp, known.fingerprint) != (record.stamp, record.fingerprint):
            remove(self._tile_folder(frame.name))
            known = None
        self._write(series.at_slot(chunks, output.slots[frame.name], dataset) if self.is_series else chunks)
        if known is None:
            self._keep(frame.name, record)

        assert output.root
        inventory = self._inventory
        if frame.name in output.damaged and not output.partial:
            axes = inventory.damaged(chunk for chunk in chunks if not inventory.along_time(chunk.array))
            self._write({chunk: chunks[chunk] for chunk in axes})
            self.run.write(output.root.array_files(self.store, inventory.lost))
        arrays = {**output.root.arrays, **inventory.arrays}
        if gone := [name for name in tiling.names if name not in arrays]:
            raise SolarflowError(f"{gone[0]} has been removed from {self.store}. {ADVICE}")
        return tuple(arrays[name] for name in tiling.names)

    @cached_property
    def _inventory(self) -> Inventory:
        """Of the store once it exists. No place counts as vacant, as frames fill them meanwhile."""
        return replace(Inventory.of(self.store), vacant=())

    def chunks(self, name: str, tiling: Tiling, index: Index) -> list[Chunk]:
        """Where a frame's tile lies in each tiled array."""
        slot = (self.output.slots[name],) if self.is_series else ()
        return [Chunk(array, (*slot, *block)) for array, block in tiling.blocks(index).items()]

    def written_tiles(self, name: str, tiling: Tiling) -> dict[Index, dict[str, int]]:
        """The counts of each tile that earlier runs wrote, and that is still sound. A whole frame's are its pixels."""
        if self.output.is_whole(name):
            tiles = {index: {"pixels": tiling.pixels_in(index)} for index in tiling.indices()}
        else:
            found = {path.name: read_json(path) for path in children(self._tile_folder(name))}
            tiles = {tuple(map(int, key.split("-")[1:])): counts for key, counts in found.items() if counts}
        damaged = set(self._inventory.damaged(chunk for index in tiles for chunk in self.chunks(name, tiling, index)))
        return {index: n for index, n in tiles.items() if damaged.isdisjoint(self.chunks(name, tiling, index))}

    def tile_record(self, name: str, index: Index) -> Location:
        """The file that says that a tile is written, with its counts."""
        return self._tile_folder(name) / "-".join(["tile", *map(str, index)])

    def note_failure(self, name: str) -> None:
        """A tile of this frame was given up."""
        if not (record := self.output.records[name]).failed:
            self._keep(name, replace(record, failed=True))

    def close_frame(self, name: str, counts: Counter[str]) -> None:
        """One record takes the place of those of the frame's tiles."""
        record = self.output.records[name]
        self._keep(name, replace(record, counts=record.counts or dict(counts)))
        self.output.damaged.discard(name)
        remove(self._tile_folder(name))

    def retract(self, name: str, tiling: Tiling, computed: Iterable[Index]) -> None:
        """Take back tiles that are not to be trusted: those `computed` to mend a whole frame, or else all."""
        if not self.output.is_whole(name):
            self._erase(name)
            return
        for index in computed:
            for chunk in self.chunks(name, tiling, index):
                remove(self.store / chunk.key)

    def finish(self) -> None:
        """Take away the mark, and from a series its empty last places and the attributes in which its frames differ."""
        output, root = self.output, Root.read(self.store)
        assert root
        if len(slots := series.places(list(output.slots), output.records, [])) < len(output.slots):
            output.slots = slots
            self._write_plan(root)
        # One frame's date or pointing must not pass for all.
        for name in list(root.attributes):
            if name == UNFINISHED or len({record.attrs.get(name) for record in output.records.values()}) != 1:
                del root.attributes[name]
        remove(output.folder / "tiles")
        self.run.write(root.file(self.store))

    def _erase(self, name: str) -> None:
        """Leave an unfinished frame's place empty."""
        slot = self.output.plan["frames"].index(name)
        remove(self._tile_folder(name))
        for array in filter(self._inventory.along_time, self._inventory.arrays) if self.is_series else ():
            remove(self.store / Chunk(array, (slot,)).key)
        remove(self._record_path(slot))
        del self.output.records[name]

    def _clear(self) -> None:
        """Remove what runs that achieved nothing have left. The plan, which says what is ours, goes last."""
        output, folder = self.output, self.output.folder
        in_draft = self.store != output.job.output
        arrays = [a for a in children(self.store) if a.is_dir() and a != folder] if in_draft else output.replaceable()
        for path in [folder / "frames", folder / "tiles", self.store / METADATA, *arrays, folder / PLAN]:
            remove(path)
        output.plan, output.records, output.root = {}, {}, None

    def _create(self, root: Root, chunks: dict[Chunk, bytes], plan: dict[str, Any]) -> None:
        output, arrays = self.output, root.arrays
        self.run.write({output.folder / METADATA: EMPTY_GROUP, **root.array_files(self.store, arrays)})
        self._write({c: data for c, data in chunks.items() if arrays[c.array].dims == (c.array,) != (series.TIME,)})
        self.run.write(root.marked().file(self.store))
        output.root, output.plan = root, {"format": FORMAT_VERSION, "series": self.is_series, "arrays": list(arrays)}
        output.plan |= {"settings": output.job.settings, **plan}
        self._write_plan(root)

    def _write_plan(self, root: Root) -> None:
        if self.is_series:
            self.run.write(root.array_files(self.store, root.lengthen(series.TIME, len(self.output.slots))))
            self.run.write(root.file(self.store))
        self.output.plan["frames"] = list(self.output.slots)
        self.run.write({self.output.folder / PLAN: encoded(self.output.plan, sort=True)})

    def _write(self, chunks: dict[Chunk, bytes]) -> None:
        self.run.write({self.store / chunk.key: data for chunk, data in chunks.items()})

    def _keep(self, name: str, record: FrameRecord) -> None:
        self.run.write({self._record_path(self.output.slots[name]): encoded(asdict(record), sort=True)})
        self.output.records[name] = record

    def _record_path(self, slot: int) -> Location:
        return self.output.folder / "frames" / f"{slot}.json"

    def _tile_folder(self, name: str) -> Location:
        record = self.output.records[name]
        return self.output.folder / "tiles" / fingerprints.digest([name, record.stamp, record.fingerprint])
