"""The commands that apply Turchin's regularization."""

import typer

commands = typer.Typer()
