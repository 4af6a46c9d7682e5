"""Bounded least squares with errors, for any `Atmosphere`."""
