"""What a job is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import xarray as xr

from solarflow.jobs import fingerprints
from solarflow.jobs.fingerprints import Fingerprint
from solarflow.storage.locations import Location


@dataclass(frozen=True)
class Frame:
    """A Dataset with a calibration and a fingerprint of its own: all of a plain job, or one step of a series.

    It is built only if it has work left.
    """

    name: str
    inputs: tuple[Location, ...]
    build: Callable[[], xr.Dataset]
    #: The `stamp`, for a Dataset that is built already.
    stamped: str | None = None

    @cached_property
    def stamp(self) -> str:
        """The state of the input files before they were first read."""
        return self.stamped or fingerprints.of_files(self.inputs)


@dataclass(frozen=True)
class Job:
    """Frames to compute into one store. Those of a `series` are stacked along ``time``."""

    output: Location
    frames: tuple[Frame, ...]
    settings: Fingerprint = field(default_factory=dict)
    series: bool = False
    overwrite: bool = False
