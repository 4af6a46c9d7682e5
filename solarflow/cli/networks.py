"""The commands that train and judge networks."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    pass

commands = typer.Typer()
Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")]
Observed = Annotated[list[str] | None, typer.Argument(metavar="[INPUT...]", help="Default: a simulated sunspot.")]
Epochs = Annotated[int | None, typer.Option(help="The most batches to learn from. More give a better network.")]
