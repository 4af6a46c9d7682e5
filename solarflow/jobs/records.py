"""A job's records within its store.

::

    solarflow_job/plan.json       the settings, the layout, the arrays, and the frames in their order
    solarflow_job/frames/N.json   a frame's fingerprint and, once it is whole, its counts
    solarflow_job/tiles/DIGEST/   the counts of each written tile, until its frame is whole
    solarflow_job/draft/          a store that is to replace this one
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from solarflow.errors import check_format
from solarflow.jobs.fingerprints import Fingerprint
from solarflow.storage.locations import JOB_FOLDER, PLAN, Location, read_json

#: Format 1 has no checksums and no list of arrays. A store that was begun in it goes on in it.
FORMAT_VERSION = 2


@dataclass
class FrameRecord:
    """What a frame was computed from."""

    stamp: str
    fingerprint: Fingerprint
    attrs: Fingerprint
    counts: dict[str, int] | None = None
    failed: bool = False


def draft_of(store: Location) -> Location:
    """Where a store's replacement is written."""
    return store / JOB_FOLDER / "draft"


def read_records(store: Location) -> tuple[dict[str, Any], dict[str, FrameRecord]]:
    """The plan, which is empty if there is none, and the records of the frames that were begun."""
    if not (plan := read_json(store / JOB_FOLDER / PLAN)):
        return {}, {}
    check_format(f"The job in {store}", plan["format"], FORMAT_VERSION)
    found = {name: read_json(store / JOB_FOLDER / "frames" / f"{at}.json") for at, name in enumerate(plan["frames"])}
    return plan, {name: FrameRecord(**record) for name, record in found.items() if record}


def unlisted_frames(plan: dict[str, Any], records: dict[str, FrameRecord], listed: Iterable[str]) -> list[str]:
    """The frames of a series that a job does not give. It must leave them as they are."""
    return sorted(set(records) - set(listed)) if plan.get("series") else []
