"""What the commands print."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

if TYPE_CHECKING:
    from solarflow.jobs.writing import Summary

# Paths and header values are text, never markup.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes how much is done, and of how much."""
    with Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=errors) as progress:
        task = progress.add_task(title, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


def print_summary(summary: "Summary", path: Path) -> None:
    """The rate, and the share of pixels with each flag."""
    rate = summary.pixels / summary.seconds
    console.print(f"Wrote {path}: {summary.pixels:,} pixels in {summary.seconds:.1f} s ({rate:,.0f} pixels/s)")
    for name, count in summary.flags.items():
        if count or name not in ("not_processed", "no_quiet_sun"):
            console.print(f"  {name.replace('_', ' '):<14}{count / summary.pixels:7.1%}{count:>14,}")
