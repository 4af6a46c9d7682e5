"""PHI's cavity map. Its pipeline keeps it in a calibration file, and leaves the Stokes files uncorrected."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.io.fits_files import Image, Keywords, named_images, read_image
from solarflow.physics.units import to_array, wavelength_unit
from solarflow.reading.cavity import CavityPlane
from solarflow.variables import SPEED_OF_LIGHT

Found = tuple[Image, Keywords]


def is_cavity_map(keywords: Keywords) -> bool:
    """Whether the image is marked or named as one."""
    marks = (keywords.headers[0].get(key) for key in ("SUBJECT", "EXTNAME", "BTYPE"))
    return any(re.search("CAVITY|^CMAP|WAVELENGTH SHIFT", str(mark).upper()) for mark in marks)


def own_map_name(keywords: Keywords) -> str:
    """The file that the pipeline used for this Stokes file, or ""."""
    name = PurePosixPath(keywords.text("CAL_CAVM")).name
    return "" if name == "None" else name


def cavity_planes(
    keywords: Keywords, given: Mapping[str, Found], size: tuple[int, int], wavelength: float
) -> list[CavityPlane]:
    """Of a Stokes file whose images have this size, or none if there is no map. `given` are those among the inputs."""
    if (found := _find(keywords, given)) is None:
        return []
    image, described = found
    # An extension must not inherit the profiles' unit. The pipeline writes LaTeX's \AA.
    unit = wavelength_unit(str(described.headers[0].get("BUNIT") or "Å").lstrip("\\"))
    # The map is subtracted from the wavelengths, so it is the lines' redshift. It has a plane for each modulation.
    places = list(np.ndindex(image.shape[:-2]))
    per_unit = SPEED_OF_LIGHT * float(to_array(1, "Å", f"The cavity map in {image.path}", unit)) / wavelength
    return [CavityPlane(image, place, per_unit / len(places), _corner(keywords, image, size)) for place in places]


def _find(keywords: Keywords, given: Mapping[str, Found]) -> Found | None:
    extensions, name = named_images(keywords.path), own_map_name(keywords)
    if "wcsdvarr" in extensions:
        raise SolarflowError(f"{keywords.path} has a distortion, WCSDVARR, which PHI's pipeline does not write.")
    maps = [found for found in list(extensions.values())[1:] if is_cavity_map(found[1])]
    if not maps and name in given:
        return given[name]
    if not (maps := maps or list(given.values())) and name:
        beside = (keywords.path.with_name(name + packing) for packing in ("", ".gz"))
        return next((read_image(path) for path in beside if path.is_file()), None)
    if len(maps) > 1:
        raise SolarflowError(f"{keywords.path} comes with {len(maps)} cavity maps. Leave all but one out.")
    return maps[0] if maps else None


def _corner(keywords: Keywords, image: Image, size: tuple[int, int]) -> tuple[int, int]:
    """Where the observed window begins in a map of the whole detector."""
    if len(image.shape) <= 3 and image.shape[-2:] == size:
        return 0, 0
    first, last = (np.array([keywords.number(f"{key}{axis}", 0) for axis in (2, 1)]) for key in ("PXBEG", "PXEND"))
    if len(image.shape) not in (2, 3) or ((last - first + 1 != size) | (first < 1) | (last > image.shape[-2:])).any():
        raise SolarflowError(
            f"The cavity map in {image.path} has shape {image.shape}, and PXBEGi and PXENDi do not place the "
            f"{size} pixels of {keywords.path} in it. Cut the map as the profiles were cut."
        )
    return int(first[0]) - 1, int(first[1]) - 1
