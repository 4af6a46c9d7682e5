"""Random atmospheres and the distortions that real profiles have."""
