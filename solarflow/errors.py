"""Errors that name a mistake in the input; the command line prints them without a traceback."""


class SolarflowError(ValueError):
    """Input that solarflow cannot use. The message says what arrived and what to do."""


class MissingInputError(SolarflowError, FileNotFoundError):
    """A path that does not exist, or holds nothing to read."""


class OutputExistsError(SolarflowError, FileExistsError):
    """An output path that may not be replaced."""


def check_format(what: str, version: int, newest: int) -> None:
    """Refuse a store or model file from a later release."""
    if version > newest:
        raise SolarflowError(f"{what} has format {version}; this solarflow reads up to {newest}. Upgrade solarflow.")
