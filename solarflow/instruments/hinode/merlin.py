"""Hinode SOT/SP Level 2: the results of the MERLIN inversion code."""

from typing import Any

import numpy as np
import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.geometry.grid import Grid
from solarflow.io.fits_files import named_images
from solarflow.io.sources import AnyPath
from solarflow.io.wcs import read_pointing
from solarflow.physics.instrument import Instrument
from solarflow.reading.foreign_maps import foreign_maps, lazy_images
from solarflow.reading.polarization_frame import EAST_WEST
from solarflow.reading.spectral_keywords import refuse_unless
from solarflow.variables import VelocityReference

_EXTENSIONS = {
    "field_strength": "field_strength",
    "inclination": "field_inclination",
    "azimuth": "field_azimuth",
    "doppler_width": "doppler_width",
    "opacity_ratio": "line_strength",
    "damping": "damping",
    "source_function": "source_function",
    "source_gradient": "source_function_gradient",
    "filling_factor": "stray_light_fill_factor",  # despite its name, the magnetic fraction
    "quiet_shift": "stray_light_shift",
}


def open_merlin(path: AnyPath) -> xr.Dataset:
    """One Level-2 file. Its velocity is the mean of the two lines', and its intensities are over the median."""
    found = named_images(path)
    if not {"field_strength", "field_inclination", "field_azimuth"} <= set(found):
        raise SolarflowError(
            f"{path} is neither a MERLIN Level-2 file, which has extensions Field_Strength, Field_Inclination and "
            "Field_Azimuth, nor an HMI vector product."
        )
    first, keywords = found["field_strength"]
    refuse_unless(found["field_azimuth"][1], EAST_WEST)
    images = {name: image for name, (image, _) in found.items() if image.shape == first.shape}
    if len(first.shape) != 2 or not {"field_inclination", "field_azimuth"} <= set(images):
        raise SolarflowError(f"{path} is damaged: its maps are not images of one shape.")
    stored = {name: lazy_images([image]) for name, image in images.items()}

    maps: dict[str, Any] = {}
    for suffix in ("", "_error"):
        maps |= {ours + suffix: stored[its + suffix] for ours, its in _EXTENSIONS.items() if its + suffix in stored}
        if shifts := [stored[name] for line in "12" if (name := f"doppler_shift{line}{suffix}") in stored]:
            maps["los_velocity" + suffix] = sum(shifts) / len(shifts)
    attrs: dict[str, Any] = {"source": f"Hinode SOT/SP Level 2 (MERLIN), {path.name}", "method": "MERLIN"}
    # Columns that were never observed hold zeros.
    observed = (maps["field_strength"] != 0) | (maps["inclination"] != 0)
    if "source_function" in maps and "source_gradient" in maps:
        continuum = images["source_function"][...] + images["source_function_gradient"][...]
        attrs["continuum_level"] = level = float(np.median(continuum[continuum > 0])) if (continuum > 0).any() else 1.0
        maps |= {name: values / level for name, values in maps.items() if name.startswith("source_")}

    frame = read_pointing(keywords)._replace(grid=None)
    if "x_coordinate" in images and "y_coordinate" in images:
        sky = np.stack([images[f"{axis}_coordinate"][...].ravel() for axis in "xy"], axis=1).astype(float)
        y, x = np.indices(first.shape).reshape(2, -1)
        frame = frame._replace(grid=Grid.fitted(x, y, np.where((sky == 0).all(axis=1, keepdims=True), np.nan, sky)))
    attrs |= {
        "telescope": "Hinode",
        "positive_q": "solar east-west",
        "velocity_reference": str(VelocityReference.REGISTRATION),
    }
    maps = {name: values.where(observed) for name, values in maps.items()}
    return foreign_maps(maps, [frame], Instrument.named("hinode-sp"), attrs)
