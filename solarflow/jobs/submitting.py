"""The public ways to start a job."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import xarray as xr
from distributed import Client, default_client
from upath import UPath

from solarflow.errors import SolarflowError
from solarflow.jobs import recipes
from solarflow.jobs.cluster import check_workers
from solarflow.jobs.detaching import launch
from solarflow.jobs.recipes import Recipe
from solarflow.jobs.runs import OnProgress, Report, unwatched
from solarflow.jobs.work import FunctionWork, Venue, Work
from solarflow.storage.locations import Place, locate
from solarflow.storage.stores import paths_within

Scheduler = str | Client | None


def write(
    dataset: xr.Dataset,
    output: Place,
    *,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    workers: int | None = None,
    detach: bool = False,
    on_progress: OnProgress = unwatched,
) -> Report:
    """Compute a lazy Dataset into a Zarr store, tile by tile. The same call resumes it.

    Parameters
    ----------
    dataset
        From any of solarflow's operations, with arithmetic of your own if you like. Its chunks are the tiles.
    output
        A path, or a URL such as ``s3://bucket/maps.zarr``.
    overwrite
        Replace a solarflow store that is finished, or was begun with other settings.
    scheduler
        An address or a client. By default the active client, else a cluster started on this machine.
    workers
        The size of that cluster. By default one worker for each core.
    detach
        Return once the job has started. It goes on without this process; see `status`, `wait` and `cancel`.
    on_progress
        Called with the work done and the total.

    Returns
    -------
    Report

    Raises
    ------
    JobError
        If tiles failed or the job was cancelled. What was written is kept.

    Examples
    --------
    >>> import tempfile, numpy as np, solarflow as sf
    >>> maps = xr.Dataset({"flux": (("y", "x"), np.ones((4, 6)))}).chunk(x=3)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report = sf.jobs.write(maps, f"{folder}/flux.zarr", workers=1)
    >>> report.state, report.done
    ('finished', 24)
    """
    store = locate(output)
    work = recipes.of_dataset(
        dataset, store, paths_within(dataset, store) if overwrite else (), overwrite, trace_graph=True
    )
    return start(work, scheduler, workers, detach, on_progress)


def invert(
    source: Place | Iterable[Place],
    output: Place,
    *,
    series: bool = False,
    each: bool = False,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    workers: int | None = None,
    detach: bool = False,
    on_progress: OnProgress = unwatched,
    **settings: Any,
) -> Report:
    """Invert files or a store into a store of maps, as ``solarflow invert`` does.

    Parameters
    ----------
    source
        What `open_stokes` opens.
    series
        Each source is a frame, calibrated by itself, of one store with a ``time`` dimension. A later
        call with further sources adds them.
    each
        Each source gets a store of its own name in the folder `output`.
    output, overwrite, scheduler, workers, detach, on_progress
        As for `write`.
    **settings
        The keywords of `solarflow.invert`, and `mask`: ranges of wavelength to ignore. The
        `instrument` is that of `open_stokes`.
    """
    work = plan(recipes.inversion(**settings), source, output, series, each, overwrite)
    return start(work, scheduler, workers, detach, on_progress)


def convert(
    source: Place | Iterable[Place],
    output: Place,
    *,
    instrument: Any = None,
    each: bool = False,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    workers: int | None = None,
    detach: bool = False,
    on_progress: OnProgress = unwatched,
) -> Report:
    """Write an observation, with its calibration, as a store of profiles. The parameters are those of `invert`."""
    work = plan(recipes.CONVERSION.described(instrument), source, output, False, each, overwrite)
    return start(work, scheduler, workers, detach, on_progress)


def run(
    function: Callable[[OnProgress], Any],
    output: Place,
    *,
    unit: str = "steps",
    scheduler: Scheduler = None,
    workers: int | None = None,
    detach: bool = False,
    on_progress: OnProgress = unwatched,
) -> Report:
    """Run any function, such as a training, as a job that can be detached, watched and cancelled.

    Parameters
    ----------
    function
        It is called with ``progress(done, total)``, which it should call in turn: that is where a
        cancelled job stops. The cluster's client is the active one meanwhile. A detached function
        runs in another folder, so give it absolute paths.
    output
        What it writes, by which `status` knows it. The job's records are kept in ``OUTPUT.job``.
    unit
        What it counts.
    scheduler, workers, detach, on_progress
        As for `write`.
    """
    return start(FunctionWork(locate(output), function, unit), scheduler, workers, detach, on_progress)


def plan(
    recipe: Recipe, source: Place | Iterable[Place], output: Place, series: bool, each: bool, overwrite: bool
) -> Work:
    """The work of applying a recipe to the sources."""
    sources = [source] if isinstance(source, str | os.PathLike | UPath) else list(source)
    if series and each:
        raise SolarflowError("Choose one of --series, for a single store, and --each, for a store of each input.")
    if each:
        return recipes.of_scans(recipe, [locate(one) for one in sources], locate(output), overwrite)
    return (recipes.of_series if series else recipes.of_scan)(recipe, sources, locate(output), overwrite)


def start(work: Work, scheduler: Scheduler, workers: int | None, detach: bool, on_progress: OnProgress) -> Report:
    """Do the work, or leave it to a process of its own."""
    check_workers(scheduler, workers)
    if scheduler is None and workers is None:
        with suppress(ValueError):
            scheduler = default_client()
    venue = Venue(scheduler, workers, on_progress)
    return launch(work, venue) if detach else work(venue)
