"""Instrument readers, calibration and Zarr stores."""
