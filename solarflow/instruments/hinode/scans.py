"""Hinode SOT/SP Level-1 scans: one file for each slit position."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from solarflow.geometry.grid import Grid
from solarflow.geometry.observer import Observer, Pointing
from solarflow.instruments.hinode.slit import REGISTERED_CENTER, Slit, read_counts, read_header
from solarflow.io.fits_files import Keywords
from solarflow.io.sources import AnyPath
from solarflow.physics.instrument import Instrument
from solarflow.physics.lines import Line
from solarflow.reading.calibrating import Reference
from solarflow.reading.description import Description
from solarflow.reading.scan import Scan
from solarflow.reading.slits import Slits, middle_time, place_columns, require_one_scan, split_rasters
from solarflow.variables import SPEED_OF_LIGHT, VelocityReference

#: On Hinode's wavelengths the quiet Sun's lines lie this much further apart than at rest, in km/s.
_SEPARATION = 0.2


def recognises(keywords: Keywords) -> bool:
    """Whether the header is one of this instrument's."""
    return keywords.text("INSTRUME").upper() == "SOT/SP"


def read(paths: Sequence[AnyPath], description: Description) -> Scan:
    """Read every header. Columns go by ``SLITINDX``, and repeated indices make a series."""
    slits = list(map(read_header, paths))
    first = slits[0]
    for slit in slits:
        require_one_scan(first, slit, _differences(first, slit))
    wavelength = first.first_wavelength + first.dispersion * np.arange(first.samples)
    named = Instrument.named("hinode-sp")
    instrument, samples = description.on_grid(wavelength, first.path, False, name=named.name, psf_fwhm=named.psf_fwhm)
    rasters = split_rasters(slits)
    columns, x = place_columns(rasters)
    read_column = partial(_read_column, stokes=instrument.observed, samples=samples)
    cube = Slits(columns, read_column, (len(rasters), first.rows, len(x)), (len(instrument.stokes), len(samples)))

    registered = (REGISTERED_CENTER / Line.named("6301").wavelength - 1) * SPEED_OF_LIGHT
    registration = registered + _SEPARATION * (instrument.rest_wavelengths > 6302)
    scales = {"pixel_size_x": "XSCALE", "pixel_size_y": "YSCALE"}
    return Scan(
        **cube.access(whole_slits=not first.image.is_mapped),
        instrument=instrument,
        frames=list(map(_frame, rasters)),
        paths=paths,
        attrs={
            "source": f"Hinode SOT/SP Level 1, {len(slits)} files from {rasters[0][0].path.name}",
            "telescope": "Hinode",
            "positive_q": "solar east-west",
            **{name: first.geometry[key] for name, key in scales.items() if key in first.geometry},
        },
        reference=Reference(name=VelocityReference.REGISTRATION, zero=registration),
        assumed={"psf": "a Gaussian response of 25 mÅ"},
        coords={**_coordinates(columns, len(rasters), x), "time": [raster[0].time for raster in rasters]},
    )


def _read_column(slit: Slit, rows: slice, stokes: np.ndarray, samples: np.ndarray) -> np.ndarray:
    counts = read_counts(slit, rows)
    return counts if stokes.all() and len(samples) == slit.samples else counts[:, stokes][..., samples]


def _differences(first: Slit, slit: Slit) -> dict[str, bool]:
    return {
        "number of rows": slit.rows != first.rows,
        "wavelengths": slit.samples != first.samples
        or abs(slit.first_wavelength - first.first_wavelength) > 5e-4
        or abs(slit.dispersion - first.dispersion) > 5e-6,
        **{key: slit.geometry.get(key, value) != value for key, value in first.geometry.items()},
    }


def _frame(raster: list[Slit]) -> Pointing:
    first, pointing, time = raster[0], np.array([slit.pointing for slit in raster]), middle_time(raster)
    roll = np.radians(np.nan_to_num(first.pointing[2]))
    along = first.geometry.get("YSCALE", np.nan) * np.array([-np.sin(roll), np.cos(roll)])
    across = first.geometry.get("XSCALE", np.nan) * np.array([np.cos(roll), np.sin(roll)])
    grid = Grid.of_slits(np.array([slit.position for slit in raster]), pointing[:, :2], first.rows, along, across)
    return Pointing(time, grid, Observer.earth(time))


def _coordinates(columns: dict[tuple[int, int], Slit], rasters: int, x: np.ndarray) -> dict[Hashable, Any]:
    time = np.full((rasters, len(x)), np.datetime64("NaT", "ns"))
    pointing = np.full((3, *time.shape), np.nan)
    for place, slit in columns.items():
        time[place], pointing[:, *place] = slit.time, slit.pointing
    per_column = ("time", "x")
    return {
        "x": ("x", x, {"long_name": "slit position index"}),
        "slit_time": (per_column, time, {"long_name": "start of the exposure, UTC"}),
        "slit_x": (per_column, pointing[0], {"units": "arcsec", "long_name": "solar X of the slit's middle"}),
        "slit_y": (per_column, pointing[1], {"units": "arcsec", "long_name": "solar Y of the slit's middle"}),
        "slit_roll": (per_column, pointing[2], {"units": "deg", "long_name": "CROTA2 of the header"}),
    }
