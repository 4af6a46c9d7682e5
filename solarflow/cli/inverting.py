"""The commands that invert and convert."""

from pathlib import Path
from typing import Annotated

import typer

import solarflow as sf
from solarflow.cli import options
from solarflow.cli.options import assignments, numbers
from solarflow.cli.output import console
from solarflow.cli.running import open_input, run_job, write_with_progress
from solarflow.errors import OutputExistsError

commands = typer.Typer()


@commands.command()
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
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    detach: options.Detach = False,
) -> None:
    """Invert Stokes profiles into a Zarr store of maps."""
    from dataclasses import replace

    from solarflow.fitting.problem import WEAK_POLARIZATION
    from solarflow.io.layout import instrument_of

    obs = open_input(inputs, output, overwrite)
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
        device=device,
    )
    run_job("Inverting", atm, output, inputs, overwrite, scheduler, workers, detach)


@commands.command()
def convert(
    inputs: options.Inputs,
    output: options.Store,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    detach: options.Detach = False,
) -> None:
    """Write a scan, with its calibration, as a Zarr store of profiles."""
    run_job("Converting", open_input(inputs, output, overwrite), output, inputs, overwrite, scheduler, workers, detach)


@commands.command()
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
        write_with_progress("Simulating", simulated, scan, overwrite, client)
        obs = sf.open_stokes(scan)
        write_with_progress("Inverting", sf.invert(obs), maps, overwrite, client)
    atm = xr.open_zarr(maps).compute()
    console.print("Median error against the truth, where the signal is not weak:")
    for name, error in median_errors(atm, xr.open_zarr(truth_store)).items():
        console.print(f"  {name:<16}{error:8.3g} {atm[name].attrs['units'].replace('1', '')}".rstrip())
    overview(atm, obs["profiles"].sel(stokes="I").isel(wavelength=-1).compute()).savefig(picture, dpi=130)
    console.print(f"Wrote {picture}")
