"""The solarflow command. Each subcommand imports what it needs when it runs, so that ``--help`` is quick."""

import atexit
import gc
import logging
import signal
import sys
from typing import Annotated

import typer

import solarflow as sf
from solarflow.cli import analysis, formats, inverting, networks, regularization, watching
from solarflow.cli import evaluation as judging
from solarflow.cli.output import console, errors
from solarflow.errors import SolarflowError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in (inverting, formats, networks, judging, regularization, analysis, watching):
    app.add_typer(module.commands)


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


def main() -> None:
    """Run a command. Bad input ends in one message and exit status 1."""
    # Searching the imported modules for cycles, as they load and at the exit, would take a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("solarflow")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    # Unwind as on Ctrl-C, so that workers stop and the job's state is recorded.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (SolarflowError, OSError) as error:
        errors.print(f"Error: {error}")
        sys.exit(1)
