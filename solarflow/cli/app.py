"""The commands. Each imports what it needs when it runs, so that ``--help`` is quick."""

import logging
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import solarflow as sf
from solarflow.cli import options
from solarflow.cli.options import assignments, numbers
from solarflow.cli.output import console, errors, print_summary, progress_bar
from solarflow.errors import OutputExistsError, SolarflowError

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _version(asked: bool) -> None:
    if asked:
        console.print(f"solarflow {sf.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Maps of magnetic field and velocity from solar Stokes spectra."""


@app.command()
def invert(
    inputs: options.Inputs,
    output: options.Store,
    method: Annotated[str, typer.Option(help="refined, least-squares or network.")] = "refined",
    model: Annotated[Path | None, typer.Option(help="A model file. Default: the network that fits.")] = None,
    noise: Annotated[
        str | None,
        typer.Option(metavar="SIGMA|I,Q,U,V", help="In units of the continuum. Default: measured."),
    ] = None,
    weights: options.Weights = None,
    fixed: options.Fixed = None,
    bounds: Annotated[list[str] | None, typer.Option(metavar="NAME=LOW,HIGH", help="Repeatable.")] = None,
    mask: Annotated[
        list[str] | None, typer.Option(metavar="START,STOP", help="Wavelengths to ignore, in Å. Repeatable.")
    ] = None,
    weak_polarization: Annotated[
        float | None,
        typer.Option(help="Hold the filling factor at 1 below this polarization. Default: 0.018."),
    ] = None,
    quiet_sun_velocity: Annotated[float, typer.Option(help="km/s; -0.295 adds the convective blueshift.")] = 0.0,
    chi2: Annotated[bool, typer.Option("--chi2", help="Give chi2 with --method network too.")] = False,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Invert Stokes profiles into a Zarr store of maps."""
    from dataclasses import replace

    from solarflow.fitting.problem import WEAK_POLARIZATION
    from solarflow.io.layout import instrument_of

    obs = _open(inputs, output, overwrite)
    atm = sf.invert(
        obs,
        replace(instrument_of(obs.attrs), mask=[numbers(text, "--mask") for text in mask]) if mask else None,
        method,
        model,
        numbers(noise, "--noise"),
        numbers(weights, "--weights"),
        assignments(fixed, "--fixed"),
        bounds=assignments(bounds, "--bounds"),
        weak_polarization=WEAK_POLARIZATION if weak_polarization is None else weak_polarization,
        quiet_sun_velocity=quiet_sun_velocity,
        chi2=chi2,
    )
    _run("Inverting", atm, output, overwrite, scheduler, workers)


@app.command()
def convert(
    inputs: options.Inputs,
    output: options.Store,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a scan, with its calibration, as a Zarr store of profiles."""
    _run("Converting", _open(inputs, output, overwrite), output, overwrite, scheduler, workers)


@app.command()
def train(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A model file, in place of the cache.")] = None,
    instrument: Annotated[str, typer.Option(help="A named instrument.")] = "hinode-sp",
    fixed: options.Fixed = None,
    weights: options.Weights = None,
    epochs: Annotated[int | None, typer.Option(help="Batches of 15000 profiles. Default: 150.")] = None,
    hidden: Annotated[
        list[int] | None, typer.Option(help="A hidden layer's width. Repeatable. Default: three of 128.")
    ] = None,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a network on profiles that Dask workers synthesize."""
    from solarflow.jobs.cluster import connect
    from solarflow.nn.model import check_destination
    from solarflow.operations.train import EPOCHS, HIDDEN

    if output:
        check_destination(output, overwrite)
    named, held = sf.Instrument.named(instrument), assignments(fixed, "--fixed")
    total = EPOCHS if epochs is None else epochs
    # A few workers keep one trainer fed.
    with connect(scheduler, workers, useful=4), progress_bar("Training") as advance:
        model = sf.train(
            named,
            fixed=held,
            seed=seed,
            weights=numbers(weights, "--weights"),
            epochs=total,
            hidden=hidden or HIDDEN,
            cache=output is None,
            on_epoch=lambda epoch, loss: advance(epoch, total),
        )
    if output:
        model.save(output, overwrite)
    console.print(f"Trained {model}; validation loss {model.settings['validation_loss'][-1]:.4f}")


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path("demo"),
    size: Annotated[int, typer.Option(help="Pixels along each side of the map.")] = 512,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Simulate a sunspot scan, invert it, and compare the maps with the truth."""
    import xarray as xr

    from solarflow.io.stores import check_output
    from solarflow.jobs.cluster import connect
    from solarflow.jobs.writing import count_tiles, write_store
    from solarflow.operations.compare import median_errors
    from solarflow.operations.simulate import simulate_sunspot
    from solarflow.plotting.maps import overview

    scan, truth_store, maps, picture = (output / name for name in ("scan.zarr", "truth.zarr", "maps.zarr", "maps.png"))
    for store in (scan, truth_store, maps):
        check_output(store, overwrite)
    if picture.exists() and not overwrite:
        raise OutputExistsError(f"{picture} already exists. Choose another folder, or pass --overwrite.")
    simulated, truth = simulate_sunspot(size, seed)
    with connect(scheduler, workers, count_tiles(simulated)) as client:
        write_store(truth, truth_store, client, overwrite)
        _write("Simulating", simulated, scan, overwrite, client)
        obs = sf.open_stokes(scan)
        _write("Inverting", sf.invert(obs), maps, overwrite, client)
    atm = xr.open_zarr(maps).compute()
    console.print("Median error against the truth, where the signal is not weak:")
    for name, error in median_errors(atm, xr.open_zarr(truth_store)).items():
        console.print(f"  {name:<16}{error:8.3g} {atm[name].attrs['units'].replace('1', '')}".rstrip())
    overview(atm, obs["profiles"].sel(stokes="I").isel(wavelength=-1).compute()).savefig(picture, dpi=130)
    console.print(f"Wrote {picture}")


def _open(inputs: list[str], output: Path, overwrite: bool) -> "xr.Dataset":
    from solarflow.io.opening import find_inputs
    from solarflow.io.stores import check_output
    from solarflow.jobs.writing import retile

    paths = find_inputs(inputs)
    check_output(output, overwrite, paths)
    return retile(sf.open_stokes(paths))


def _run(
    title: str,
    dataset: "xr.Dataset",
    output: Path,
    overwrite: bool,
    scheduler: str | None,
    workers: int | None,
) -> None:
    from solarflow.jobs.cluster import connect
    from solarflow.jobs.writing import count_tiles

    with connect(scheduler, workers, count_tiles(dataset)) as client:
        _write(title, dataset, output, overwrite, client)


def _write(title: str, dataset: "xr.Dataset", output: Path, overwrite: bool, client: "Client") -> None:
    from solarflow.jobs.writing import write_store

    with progress_bar(title) as advance:
        summary = write_store(dataset, output, client, overwrite, advance)
    print_summary(summary, output)


def main() -> None:
    """Run a command. Bad input ends in one message and exit status 1."""
    log = logging.getLogger("solarflow")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    # Unwind as on Ctrl-C, so that workers stop and no partial store is left.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (SolarflowError, OSError) as error:
        errors.print(f"Error: {error}")
        sys.exit(1)
