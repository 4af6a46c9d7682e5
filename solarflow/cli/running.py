"""Running work and reporting on it, for every command that writes a store or may be detached."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import solarflow as sf
from solarflow.cli.output import print_outcome, progress_bar

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client

    from solarflow.jobs.runs import OnProgress
    from solarflow.jobs.work import Work
    from solarflow.storage.locations import Place


def open_input(inputs: Sequence["Place"], output: "Place", instrument: str | None = None) -> "xr.Dataset":
    """The observation, in tiles fit for a job."""
    from solarflow.jobs.tiling import retile
    from solarflow.operations.open_stokes import find_inputs
    from solarflow.storage.locations import locate
    from solarflow.storage.stores import check_apart

    paths = find_inputs(inputs)
    check_apart(locate(output), paths)
    return retile(sf.open_stokes(paths, instrument))


def run_job(
    title: str,
    dataset: "xr.Dataset",
    output: "Place",
    inputs: Sequence["Place"],
    overwrite: bool,
    scheduler: "str | Client | None",
    workers: int | None,
    detach: bool = False,
) -> None:
    """Write a lazy Dataset that was made from `inputs`, and whose attributes hold all its settings."""
    from solarflow.jobs.recipes import of_dataset
    from solarflow.operations.open_stokes import find_inputs
    from solarflow.storage.locations import locate

    paths = find_inputs(inputs) if inputs else []
    run_work(title, of_dataset(dataset, locate(output), paths, overwrite), scheduler, workers, detach)


def run_function(
    title: str,
    function: Callable[["OnProgress"], Any],
    output: "Place",
    unit: str,
    scheduler: str | None,
    workers: int | None,
    detach: bool,
) -> None:
    """Run ``function(progress)`` as `solarflow.jobs.run` does."""
    from solarflow.jobs.work import FunctionWork
    from solarflow.storage.locations import locate

    run_work(title, FunctionWork(locate(output), function, unit), scheduler, workers, detach)


def run_work(title: str, work: "Work", scheduler: "str | Client | None", workers: int | None, detach: bool) -> None:
    """Run or detach any work, with a progress bar and a summary."""
    from solarflow.jobs.submitting import start

    with progress_bar(title) as advance:
        report = start(work, scheduler, workers, detach, advance)
    print_outcome(report, work.output)
