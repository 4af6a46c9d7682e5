"""Overwriting: the new result is a draft within the old store, and takes its place only once it is whole.

The exchange is journalled. If it is cut short the store is marked unfinished, and the next run completes it.
"""

from solarflow.errors import OutputExistsError
from solarflow.jobs import fingerprints
from solarflow.jobs.output import Output
from solarflow.jobs.records import draft_of
from solarflow.jobs.runs import Run
from solarflow.storage.locations import JOB_FOLDER, PLAN, Location, children, encoded, read_json, remove, transfer
from solarflow.storage.zarr_format import METADATA, Root

_PURPOSE, _JOURNAL = "purpose.json", "journal.json"


def open_draft(run: Run, old: Output) -> Output:
    """The replacement, with what earlier runs of the same command wrote of it."""
    job, place = old.job, draft_of(old.store)
    purpose = fingerprints.digest([job.settings, job.series, [frame.name for frame in job.frames], old.kept])
    try:
        if read_json(place / _PURPOSE) == purpose:
            return Output(job, old)
    except OutputExistsError:  # an input has changed since
        pass
    discard_draft(old.store)
    if old.kept:  # the new frames must fit beside those
        assert old.root
        run.write({**old.root.marked().file(place), place / JOB_FOLDER / PLAN: encoded(old.plan)})
    run.write({place / _PURPOSE: encoded(purpose)})
    return Output(job, old)


def discard_draft(store: Location) -> None:
    """Its marks go first, so that what is left if this is cut short passes for no draft."""
    place = draft_of(store)
    for path in (place / _PURPOSE, place / _JOURNAL, place):
        remove(path)


def commit(run: Run, old: Output) -> None:
    """Put the whole draft in the place of the old result, or of those of its frames that it has."""
    place, stale = draft_of(old.store), []
    if not old.kept:
        stale = [*(array.name for array in old.replaceable()), f"{JOB_FOLDER}/frames", f"{JOB_FOLDER}/tiles"]
        root = Root.read(place)
        assert root
        root.attributes.update(old.added_attributes() | root.attributes)
        run.write(root.file(place))
    run.write({place / _JOURNAL: encoded(stale)})
    settle(run, old.store)


def is_pending(store: Location) -> bool:
    """Whether an exchange was begun and not completed."""
    return (draft_of(store) / _JOURNAL).exists()


def settle(run: Run, store: Location) -> None:
    """Carry out what is left of an exchange. The store then has all its tiles, and is still marked unfinished."""
    place = draft_of(store)
    if (stale := read_json(place / _JOURNAL)) is None:
        return
    run.write({store / METADATA: (place / METADATA).read_bytes()})
    for name in stale:
        remove(store / name)
    run.write({place / _JOURNAL: encoded([])})
    for folder in children(place):
        if folder.is_dir():
            transfer(folder, store / folder.name)
    discard_draft(store)
