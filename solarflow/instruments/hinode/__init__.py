"""Hinode SOT/SP."""
