"""Store-to-store work on a Dask cluster."""
