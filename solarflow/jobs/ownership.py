"""Which parts of an output solarflow wrote. Nothing else there is ever deleted."""

from collections.abc import Collection

from solarflow.errors import OutputExistsError
from solarflow.storage.locations import JOB_FOLDER, METADATA, Location, children, read_json


def require_ours(store: Location) -> None:
    """Refuse a place that holds something, and is no store of solarflow's."""
    attributes = (root.get("attributes") or {}) if isinstance(root := read_json(store / METADATA), dict) else {}
    if store.is_file() or (
        children(store) and "solarflow_kind" not in attributes and not (store / JOB_FOLDER).exists()
    ):
        raise OutputExistsError(f"{store} already exists and is not a solarflow store, so it will not be replaced.")


def replaceable_arrays(store: Location, ours: Collection[str] | None) -> list[Location]:
    """The arrays to delete when `store` is written afresh. Refuses one that holds anything of the user's.

    Those named `ours` may go. With None any array may, as in what a run left before it had a plan.
    """
    arrays = [entry for entry in children(store) if entry.name not in (METADATA, JOB_FOLDER)]
    for array in arrays:
        names = {entry.name for entry in children(array)}
        if array.is_file() or not names <= {METADATA, "c"} or (names and ours is not None and array.name not in ours):
            raise OutputExistsError(
                f"{store} also holds {array.name}, which solarflow has no record of writing. Move it first."
            )
    return arrays
