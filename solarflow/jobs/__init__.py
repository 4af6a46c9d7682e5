"""Store-to-store jobs on a Dask cluster: resumable, detachable and watchable (see docs/jobs.md)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from solarflow.jobs.cluster import connect as connect
    from solarflow.jobs.runs import JobError as JobError
    from solarflow.jobs.runs import Report as Report
    from solarflow.jobs.series import open_frame as open_frame
    from solarflow.jobs.submitting import convert as convert
    from solarflow.jobs.submitting import invert as invert
    from solarflow.jobs.submitting import run as run
    from solarflow.jobs.submitting import write as write
    from solarflow.jobs.watching import cancel as cancel
    from solarflow.jobs.watching import status as status
    from solarflow.jobs.watching import wait as wait

# Imported on first use, so that watching a job loads neither Dask nor the kernels.
_MODULES = {
    "JobError": "runs",
    "Report": "runs",
    "cancel": "watching",
    "connect": "cluster",
    "convert": "submitting",
    "invert": "submitting",
    "open_frame": "series",
    "run": "submitting",
    "status": "watching",
    "wait": "watching",
    "write": "submitting",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'solarflow.jobs' has no attribute {name!r}")
    return getattr(import_module(f"solarflow.jobs.{_MODULES[name]}"), name)
