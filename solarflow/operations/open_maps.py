"""`open_maps`: inversion results, ours or a mission's, in solarflow's names and conventions."""

from collections.abc import Iterable

import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.instruments.hinode.merlin import open_merlin
from solarflow.instruments.hmi.jsoc import is_hmi
from solarflow.instruments.hmi.products import open_hmi_products
from solarflow.io.containers import is_labelled, open_labelled
from solarflow.io.fits_files import read_image
from solarflow.io.sources import Source, find_inputs, only_file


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
    if not is_labelled(paths[0]):
        hmi = is_hmi(read_image(paths[0])[1])
        return open_hmi_products(paths) if hmi else open_merlin(only_file(paths, "A MERLIN file"))
    atm = open_labelled(only_file(paths, "A result"))
    if "profiles" in atm or not atm.data_vars:
        raise SolarflowError(f"{paths[0]} holds no maps. If it holds Stokes profiles, invert them first.")
    return atm
