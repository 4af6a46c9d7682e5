"""Measuring a scan's continuum, noise, quiet profile and zero of velocity."""
