"""Quantities that are derived from a result."""
