"""Running a lazy Dataset into a store, for every command that writes one."""

from pathlib import Path
from typing import TYPE_CHECKING

import solarflow as sf
from solarflow.cli.output import print_summary, progress_bar

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client


def open_input(inputs: list[str], output: Path, overwrite: bool) -> "xr.Dataset":
    from solarflow.io.opening import find_inputs
    from solarflow.io.stores import check_output
    from solarflow.jobs.writing import retile

    paths = find_inputs(inputs)
    check_output(output, overwrite, paths)
    return retile(sf.open_stokes(paths))


def run_job(
    title: str,
    dataset: "xr.Dataset",
    output: Path,
    inputs: list[str],
    overwrite: bool,
    scheduler: str | None,
    workers: int | None,
    detach: bool = False,
) -> None:
    from solarflow.jobs.cluster import connect
    from solarflow.jobs.writing import count_tiles

    with connect(scheduler, workers, count_tiles(dataset)) as client:
        write_with_progress(title, dataset, output, overwrite, client)


def write_with_progress(title: str, dataset: "xr.Dataset", output: Path, overwrite: bool, client: "Client") -> None:
    from solarflow.jobs.writing import write_store

    with progress_bar(title) as advance:
        summary = write_store(dataset, output, client, overwrite, advance)
    print_summary(summary, output)
