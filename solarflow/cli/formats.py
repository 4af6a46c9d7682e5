"""The commands that describe, simulate and export data."""

from typing import Annotated

import typer

import solarflow as sf
from solarflow.cli import options
from solarflow.cli.output import console
from solarflow.cli.running import run_job

commands = typer.Typer()


@commands.command()
def info(inputs: options.Inputs, instrument: options.Instrument = None) -> None:
    """Say what was recognised, calibrated and assumed, and which network would be used."""
    from solarflow.operations.summarize import open_any, summarize

    for heading, text in summarize(open_any(inputs, instrument)).items():
        # Headers are the user's text, and must not steer the terminal.
        console.print(f"{heading + ':':<15}{''.join(c if c.isprintable() else '?' for c in str(text))}")


@commands.command()
def simulate(
    output: options.Store,
    instrument: options.Instrument = None,
    size: Annotated[int, typer.Option(help="Pixels along each side of the map.")] = 512,
    seed: options.Seed = 0,
    noise: Annotated[float, typer.Option(help="In units of the continuum.")] = 1e-3,
    truth: Annotated[str | None, typer.Option(metavar="STORE", help="Also write the true maps there.")] = None,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    detach: options.Detach = False,
) -> None:
    """Write the Stokes profiles of a simulated sunspot, as Hinode or another instrument would see it."""
    from solarflow.operations.simulate import simulate_sunspot
    from solarflow.storage.locations import locate
    from solarflow.storage.stores import check_apart

    obs, maps = simulate_sunspot(size, seed, sf.load_instrument(instrument or "hinode-sp"), noise)
    if truth is not None:
        check_apart(locate(truth), [locate(output)])
        run_job("Writing the truth", maps, truth, [], overwrite, scheduler, workers, detach)
    run_job("Simulating", obs, output, [], overwrite, scheduler, workers, detach)


@commands.command()
def export(
    inputs: options.Inputs,
    output: Annotated[str, typer.Option("--output", "-o", help="The file to write, ending in .fits or .nc.")],
    variable: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A map to write. Repeatable. Default: all.")
    ] = None,
    instrument: options.Instrument = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write maps as FITS with world coordinates, or maps or profiles as netCDF."""
    from solarflow.io.sources import find_inputs
    from solarflow.operations.summarize import open_any
    from solarflow.storage.locations import locate
    from solarflow.storage.stores import check_apart

    check_apart(locate(output), find_inputs(inputs))
    sf.export(open_any(inputs, instrument), output, variable or None, overwrite)
    console.print(f"Wrote {output}")
