"""The commands that watch and stop jobs."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

import solarflow as sf
from solarflow.cli.output import console, print_status, progress_bar

commands = typer.Typer()
Output = Annotated[str, typer.Argument(metavar="OUTPUT", help="What the job writes.")]


@commands.command()
def status(
    output: Output,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job; fail unless it finishes.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show a job's progress, rate, time left and failed tiles."""
    with progress_bar("Running") as advance:
        report = sf.jobs.wait(output, on_progress=advance) if wait else sf.jobs.status(output)
    if as_json:
        console.print(json.dumps({**asdict(report), "rate": report.rate, "seconds_left": report.seconds_left}))
    else:
        print_status(report, output)
    if wait and report.state != "finished":
        raise typer.Exit(1)


@commands.command()
def cancel(output: Output) -> None:
    """Stop a job. Its finished tiles are kept, and the command that began it resumes it."""
    print_status(sf.jobs.cancel(output), output)
