"""Solar Orbiter PHI."""
