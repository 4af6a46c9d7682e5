"""Bounded least squares on the forward kernel."""
