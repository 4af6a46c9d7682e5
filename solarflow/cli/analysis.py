"""The commands that plot and disambiguate results."""

import typer

commands = typer.Typer()
