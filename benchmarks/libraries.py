"""Our Rice decoder and projections, beside astropy's in their place: python -m benchmarks.libraries"""

import logging
import tempfile
from pathlib import Path
from unittest.mock import patch

import dask
import numpy as np
import xarray as xr
from astropy.wcs import WCS

import solarflow as sf
from benchmarks.analysis import full_disc
from benchmarks.timing import REAL_DATA, header, machine, rate, row
from solarflow.geometry.grid import Grid
from solarflow.io.rice import RiceImage

import archives


def by_wcslib(projection, per_degree):
    """A stand-in for a projection of `Grid`."""

    def project(grid, x, y):
        def world(x, y):
            wcs = WCS(naxis=2)
            wcs.wcs.ctype, wcs.wcs.crpix = [f"HPLN-{projection}", f"HPLT-{projection}"], numbers[2:4]
            wcs.wcs.crval, wcs.wcs.cd = numbers[:2] / 3600, numbers[4:].reshape(2, 2) / 3600
            return tuple(per_degree * ((angle + 180) % 360 - 180) for angle in wcs.wcs_pix2world(x, y, 0))

        numbers = np.array(list(map(float, grid)))
        return xr.apply_ufunc(world, x, y, output_core_dims=[[], []], dask="parallelized", output_dtypes=[float] * 2)

    return project


def compare(name, work, *replaced):
    ours, expected = rate(work, 1)
    with patch.object(*replaced):
        theirs, found = rate(work, 1)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3)
    row(name, f"{1 / ours:.2f}", f"{1 / theirs:.2f}", f"{ours / theirs - 1:.0%}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    dask.config.set(scheduler="synchronous")
    print(machine())
    header("Work", "Seconds", "With astropy's", "Longer by")
    with tempfile.TemporaryDirectory() as folder:
        scan = archives.visp(Path(folder), (2555, 20))
        compare(
            "Inverting ViSP's files",
            lambda: sf.invert(sf.open_stokes(scan)).chi2.values,
            RiceImage,
            "of",
            lambda *_: None,
        )
    disc = full_disc(2048).compute()
    compare(
        "`heliographic`, 2048 × 2048", lambda: sf.heliographic(disc).field_radial, Grid, "sky", by_wcslib("TAN", 3600)
    )
    if REAL_DATA.is_dir():
        sharp = sf.open_maps(REAL_DATA / "hmi-sharp").compute()
        compare(
            "`pixel_area`, a remapped SHARP",
            lambda: sf.pixel_area(sharp),
            Grid,
            "carrington",
            by_wcslib("CEA", np.pi / 180),
        )
