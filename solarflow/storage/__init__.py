"""Zarr stores, on a disk or in object storage."""
