"""`open_maps`: inversion results, ours or a mission's, in solarflow's names and conventions."""

from collections.abc import Iterable

import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.io.fits_files import read_image
from solarflow.io.hmi_products import open_hmi_products
from solarflow.io.jsoc import is_hmi
from solarflow.io.layout import check_version
from solarflow.io.merlin import open_merlin
from solarflow.io.sources import Source, find_inputs, leading_bytes, reading
from solarflow.io.stores import is_store, open_store


def open_maps(source: Source | Iterable[Source]) -> xr.Dataset:
    """Open maps of the atmosphere lazily.

    Parameters
    ----------
    source
        A result of solarflow, as a Zarr store or a netCDF file; a Hinode MERLIN Level-2 file; or
        the segments of an HMI vector product, as a folder, a glob pattern or a list.

    Returns
    -------
    xarray.Dataset
        Those of `invert`'s variables that the source has, with its pointing and ``positive_q``.
    """
    paths = find_inputs(source)
    first = paths[0]
    ours = is_store(first) or leading_bytes(first).startswith((b"\x89HDF", b"CDF"))
    if not ours and is_hmi(read_image(first)[1]):
        return open_hmi_products(paths)
    if len(paths) > 1:
        raise SolarflowError(f"Maps open one at a time; got {len(paths)} inputs, starting with {first}.")
    if not ours:
        return open_merlin(first)
    with reading(first, "a Zarr store or netCDF file"):
        atm = open_store(first) if is_store(first) else xr.open_dataset(first, chunks={})
        atm = atm.assign_coords(atm.coords.to_dataset().compute().coords)
    check_version(atm.attrs, str(first))
    if "profiles" in atm or not atm.data_vars:
        raise SolarflowError(f"{first} holds no maps. If it holds Stokes profiles, invert them first.")
    return atm.drop_encoding()
