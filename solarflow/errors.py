"""Errors that name a mistake in the input; the command line prints them without a traceback."""


class SolarflowError(ValueError):
    """Input that solarflow cannot use. The message says what arrived and what to do."""


class MissingInputError(SolarflowError, FileNotFoundError):
    """A path that does not exist, or holds nothing to read."""


class OutputExistsError(SolarflowError, FileExistsError):
    """An output path that may not be replaced."""
