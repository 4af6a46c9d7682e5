"""The solarflow command."""
