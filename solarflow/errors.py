"""Errors that name a mistake in the input; the command line prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral


class SolarflowError(ValueError):
    """Input that solarflow cannot use. The message says what arrived and what to do."""


class MapsNotProfilesError(SolarflowError):
    """Files of maps, given where Stokes profiles were expected."""


# OSError comes first, or Dask cannot rebuild these when they travel from a worker or a scheduler.
class MissingInputError(FileNotFoundError, SolarflowError):
    """A path that does not exist, or holds nothing to read."""


class OutputExistsError(FileExistsError, SolarflowError):
    """An output path that may not be replaced."""


def check_format(what: str, version: int, newest: int) -> None:
    """Refuse a store or model file from a later release."""
    if version > newest:
        raise SolarflowError(f"{what} has format {version}; this solarflow reads up to {newest}. Upgrade solarflow.")


def whole_number(value: object, name: str, low: int, high: int) -> int:
    """`value`, if it is a whole number in the range."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise SolarflowError(f"{name} must be a whole number from {low} to {high}; got {value!r}.")
    return int(value)


@contextmanager
def naming(place: object, *others: type[Exception]) -> Iterator[None]:
    """Say in which file, or under which key, a mistake lies. `others` are libraries' errors that mean one."""
    kinds: tuple[type[Exception], ...] = (SolarflowError, *others)
    try:
        yield
    except kinds as error:
        raise SolarflowError(f"{place}: {error}") from error
