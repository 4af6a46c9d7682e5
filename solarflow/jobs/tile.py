"""What a worker does: compute one tile, write its chunks, record it, and return a few counts."""

import json
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import secede

from solarflow.jobs.dask_internals import Key, run_graph
from solarflow.jobs.preflight import Requirements
from solarflow.storage.locations import Location, publish
from solarflow.storage.zarr_format import ArrayFormat, Chunk
from solarflow.variables import Status


@dataclass(frozen=True)
class Destination:
    """Where the tiles of a frame go."""

    store: Location
    formats: tuple[ArrayFormat, ...]
    requirements: Requirements


@dataclass(frozen=True)
class TileTask:
    """One task owns all the stored objects of its tile, so no two ever write the same one."""

    destination: Destination
    graph: bytes
    keys: list[Key]
    chunks: list[Chunk]
    record: Location
    pixels: int

    def __call__(self, shared_keys: bytes, *shared: Any) -> dict[str, int]:
        requirements = self.destination.requirements
        requirements.enforce()
        files, counts = self._compute(dict(zip(pickle.loads(shared_keys), shared, strict=True)))
        secede()  # the next tile computes while this one waits for the disk or the network
        publish(files, requirements.staging)
        publish({self.record: json.dumps(counts).encode()}, requirements.staging)
        return counts

    def _compute(self, known: dict[Key, Any]) -> tuple[dict[Location, bytes], dict[str, int]]:
        destination = self.destination
        # A block that the tiles have in common, as of a broadcast array, is among the known.
        wanted = [key for key in self.keys if key not in known]
        known |= zip(wanted, run_graph(pickle.loads(self.graph), wanted, dict(known)), strict=True)
        blocks = [known[key] for key in self.keys]
        counts, files = {"pixels": self.pixels}, {}
        for form, chunk, block in zip(destination.formats, self.chunks, blocks, strict=True):
            files[destination.store / chunk.key] = form.encode(block)
            if chunk.array == "status":
                counts |= _count_flags(block)
        return files, counts


def _count_flags(status: np.ndarray) -> dict[str, int]:
    counts = {name.lower(): int(np.count_nonzero(status & flag.value)) for name, flag in Status.__members__.items()}
    return {"good": int(np.count_nonzero(status == 0)), **counts}
