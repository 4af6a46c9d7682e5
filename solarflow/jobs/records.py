"""A job's records within its store, and whether they allow a job to go on there.

::

    solarflow_job/plan.json       the settings, the layout, the arrays, and the frames in their order
    solarflow_job/frames/N.json   a frame's fingerprint and, once it is whole, its counts
    solarflow_job/tiles/DIGEST/   the counts of each written tile, until its frame is whole
    solarflow_job/draft/          a store that is to replace this one
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from solarflow.errors import check_format
from solarflow.jobs import fingerprints
from solarflow.jobs.fingerprints import Fingerprint
from solarflow.jobs.job import Job
from solarflow.storage.locations import JOB_FOLDER, PLAN, UNFINISHED, Location, read_json

#: Format 1 has no checksums and no list of arrays. A store that was begun in it goes on in it.
FORMAT_VERSION = 2
_NOTICE = "Some tiles are not written yet. The command that began this store completes it."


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


def read_records(store: Location) -> tuple[dict[str, Any] | None, dict[str, FrameRecord]]:
    """The plan, if there is one, and the records of the frames that were begun."""
    if not (plan := read_json(store / JOB_FOLDER / PLAN)):
        return None, {}
    check_format(f"The job in {store}", plan["format"], FORMAT_VERSION)
    found = {name: read_json(store / JOB_FOLDER / "frames" / f"{at}.json") for at, name in enumerate(plan["frames"])}
    return plan, {name: FrameRecord(**record) for name, record in found.items() if record}


def unlisted_frames(plan: dict[str, Any] | None, records: dict[str, FrameRecord], listed: Iterable[str]) -> list[str]:
    """The frames of a series that a job does not give. It must leave them as they are."""
    return sorted(set(records) - set(listed)) if plan and plan["series"] else []


def other_job(plan: dict[str, Any], job: Job) -> str | None:
    """How a store's plan differs from the job, whatever their frames."""
    if plan["series"] != job.series:
        return f"is {'a' if plan['series'] else 'no'} series"
    differing = fingerprints.differences(plan["settings"], job.settings)
    return f"was made with other settings (they differ in: {differing})" if differing else None


def changed_frames(records: dict[str, FrameRecord], job: Job) -> list[str]:
    """Those of the job that were begun from other files."""
    return [frame.name for frame in job.frames if frame.name in records and records[frame.name].stamp != frame.stamp]


def marked(root: dict[str, Any]) -> dict[str, Any]:
    """A store's metadata, changed to say that it is unfinished."""
    root.setdefault("attributes", {})[UNFINISHED] = _NOTICE
    return root


def encoded(document: Any, sort: bool = False) -> bytes:
    """As a JSON file."""
    return json.dumps(document, indent=1, sort_keys=sort).encode()
