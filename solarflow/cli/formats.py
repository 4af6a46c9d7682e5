"""The commands that describe, simulate and export data."""

import typer

commands = typer.Typer()
