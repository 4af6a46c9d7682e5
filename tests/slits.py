"""Hinode Level-1 files: writing them from the format's description, and the real ones with their reference fits."""

import numpy as np
import xarray as xr
from astropy.io import fits
from scipy.io import readsav

import solarflow as sf

import exact

GRID = 6302.08 + (np.arange(112) + 1 - 56.5) * 0.021549
REFERENCE_NOISE = [5e-3, 1e-3, 1e-3, 1e-3]
SPOT = [1800, 40, 25, 1.5, 28, 15, 0.25, 0.15, 0.45]
QUIET = [0, 90, 0, 0, 30, 20, 0.25, 0.25, 0.75]


def counts(rows, level=20000.0, seed=0, drift=0.0):
    """(stokes, row, wavelength) data numbers: quiet Sun, with `SPOT` in the first four rows."""
    atmospheres = np.array([SPOT, QUIET], float)
    atmospheres[:, 3] += drift
    spot, quiet = exact.convolved(atmospheres, GRID, sf.Instrument.named("hinode-sp").lines, exact.gaussian(0.025), 0.1)
    profiles = np.array([spot if row < 4 else quiet for row in range(rows)]).transpose(1, 0, 2)
    return level * (profiles + np.random.default_rng(seed).normal(0, 1e-3, profiles.shape))


def write(folder, data, index=0, second=None, shift=0, name=None, **keywords):
    """Pack data numbers as the pipeline does: halved by `SPBSHFT`, then wrapped into 16 bits."""
    second = index if second is None else second
    halved = {0: [], 1: [0], 2: [0, 3], 3: [0, 1, 2, 3]}[shift]
    packed = np.array(data)
    packed[halved] /= 2
    hdu = fits.PrimaryHDU(np.rint(packed).astype(np.int64).astype(np.int16))
    time = np.datetime64("2012-07-04T10:00:00.000") + np.timedelta64(second, "s")
    hdu.header.update(
        {
            **{"TELESCOP": "HINODE", "INSTRUME": "SOT/SP", "DATE_OBS": str(time), "SLITINDX": index, "NSLITPOS": 500},
            **{
                "CRVAL1": 6302.08,
                "CRPIX1": 56.5,
                "CDELT1": 0.021549,
                "SPCCDIY0": 56,
                "SPCCDIY1": 167,
                "SPBSHFT": shift,
            },
            **{"XCEN": 100 + 0.3 * index, "YCEN": -50.0, "XSCALE": 0.297, "YSCALE": 0.32, "CROTA2": 0.4},
            **keywords,
        }
    )
    path = folder / (name or f"SP3D20120704_{second:06d}.0C.fits")
    folder.mkdir(parents=True, exist_ok=True)
    hdu.writeto(path)
    return path


def intensity_and_circular(data):
    """The real map of I and V: its profiles, and an instrument that holds what they cannot constrain."""
    saved = {name: values for path in (data / "hinode-iv-map").iterdir() for name, values in readsav(path).items()}
    cube = xr.DataArray([saved["sti"], saved["stv"]], {"stokes": ["I", "V"]}, ("stokes", "y", "x", "wavelength"))
    held = {"filling_factor": 1, "doppler_width": 30, "damping": 0.3}
    return cube, sf.Instrument(saved["lambda"], ["6301"], psf_fwhm=0.025, fixed=held)


def real(data):
    """All real slits on the scale of their reference fits: profiles, instrument, parameters and χ² / N."""
    lines = [sf.Line(*row) for row in np.load(data.parent / "reference" / "synthesis_pymilne.npz")["lines_6302"]]
    parts = []
    for path in sorted(data.glob("hinode-*/*.fits")):
        fit, obs = np.load(data.parent / "reference" / f"fit_{path.stem}.npz"), sf.open_stokes(path)
        profiles = obs.profiles.values[:, 0] * np.float32(obs.attrs["continuum_level"] / fit["continuum"])
        parts.append((profiles, fit["parameters"], fit["chi2"]))
    profiles, parameters, chi2 = map(np.concatenate, zip(*parts, strict=True))
    array = xr.DataArray(profiles, dims=("pixel", "stokes", "wavelength"))
    return array, sf.Instrument(fit["wavelength"], lines), parameters, chi2
