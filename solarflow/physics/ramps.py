"""A step without an edge."""

from typing import Any


def ramp(x: Any, low: float, high: float) -> Any:
    """0 up to `low` and 1 from `high`, with no jump in its slope."""
    rise = ((x - low) / (high - low)).clip(0, 1)
    return rise * rise * (3 - 2 * rise)
