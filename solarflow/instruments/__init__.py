"""Each instrument's reader, spectral response and defaults."""
