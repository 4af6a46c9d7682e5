"""The commands that train and judge networks."""

import typer

commands = typer.Typer()
