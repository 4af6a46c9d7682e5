"""Files and their formats: FITS and its world coordinates, tables, NumPy, HDF5 and netCDF."""
