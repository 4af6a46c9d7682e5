"""Cavity maps as SOLARNET stores them: ``WCSDVARR`` images, which the ``DWi`` records assign to tunings."""

import re

import numpy as np

from solarflow.errors import SolarflowError
from solarflow.io.fits_files import Image, Keywords, open_fits
from solarflow.physics.units import to_array, wavelength_unit
from solarflow.reading.cavity import CavityPlane
from solarflow.reading.spectral_keywords import refuse_unless
from solarflow.variables import SPEED_OF_LIGHT

_WORLD_STAGE = 6  # of DWi.APPLY: the map is added to the wavelengths, not to the pixel numbers


def cavity_planes(
    keywords: Keywords, samples: np.ndarray, wavelength: float, shape: tuple[int, int, int]
) -> list[list[CavityPlane]]:
    """For each frame, the maps of these tunings, which lie near `wavelength`. A cube may have some for each line."""
    path, planes = keywords.path, []
    for image, record in _distortions(keywords):
        if record.get("APPLY", _WORLD_STAGE) != _WORLD_STAGE:
            raise SolarflowError(f"{path} has a DWi record APPLY: {record['APPLY']:g}; a cavity map's is 6.")
        place = (samples + record.get("OFFSET3", 0)) * record["SCALE3"] if "SCALE3" in record else np.ones(1)
        if not (applies := abs(place - 1) <= 0.5).any():
            continue
        if not applies.all():
            raise SolarflowError(f"{path} has different cavity maps for these lines. Choose one in a description.")
        frames = image.shape[0] if len(image.shape) > 2 else 1
        if image.shape[-2:] != shape[1:] or frames not in (1, shape[0]) or set(image.shape[1:-2]) - {1}:
            raise SolarflowError(f"{path} has a cavity map of shape {image.shape} for images of shape {shape}.")
        # A pixel whose filter is tuned to the red sees its lines to the blue of the header's wavelengths.
        per_unit = -SPEED_OF_LIGHT * _unit(keywords) / wavelength
        places = (tuple(min(frame, length - 1) for length in image.shape[:-2]) for frame in range(shape[0]))
        planes.append([CavityPlane(image, place, per_unit) for place in places])
    return list(map(list, zip(*planes, strict=True)))


def _distortions(keywords: Keywords) -> list[tuple[Image, dict[str, float]]]:
    """Those that have yet to be applied, with their records. Distortions of the pointing are left out."""
    path, sky = keywords.path, _axes(keywords, "HPL")
    others = [axis for axis in range(1, 6) if axis not in sky]
    refuse_unless(keywords, {f"C{s}DIS{axis}": "LOOKUP" if s == "W" else None for s in "PQW" for axis in others})
    if _is_corrected(keywords):
        return []
    records, of_pointing = _records(keywords, others), _records(keywords, sky)
    with open_fits(path) as hdus:
        found = [(hdu.ver, Image.of(path, hdus, index)) for index, hdu in enumerate(hdus) if hdu.name == "WCSDVARR"]
        stray = [hdu.name for hdu in hdus if re.search("CAVITY|^CMAP", hdu.name.upper())]
    images = {version: image for version, image in found if version in records or version not in of_pointing}
    if len(dict(found)) < len(found):
        raise SolarflowError(f"{path} has several cavity maps, WCSDVARR, with the same EXTVER.")
    if not images and "_cmapcorr" in path.name:
        return []
    announced = set(records) or {1 for axis in others if keywords.text(f"CWDIS{axis}") and not images}
    if missing := announced - set(images):
        raise SolarflowError(
            f"{path} is truncated, or was saved without its cavity map, WCSDVARR number {min(missing)}. "
            "If its profiles are corrected already, put _cmapcorr in its name."
        )
    if stray and not images:
        raise SolarflowError(
            f"{path} has a cavity map, {stray[0]}, of unknown sign and unit. Store it as WCSDVARR, to be added to "
            "the wavelengths. If the profiles are corrected already, put _cmapcorr in the file's name."
        )
    return [(image, records.get(version, {})) for version, image in images.items()]


def _is_corrected(keywords: Keywords) -> bool:
    """Whether SSTRED's ``fitscube_cmapcorr`` has resampled the profiles. It leaves the ``DW3`` records behind."""
    steps = (keywords.text(name).upper() for name in keywords.headers[0] if name.startswith(("PRSTEP", "PRPROC")))
    return any("SPECTRAL-DISTORTION-CORRECTION" in step or "CMAPCORR" in step for step in steps)


def _records(keywords: Keywords, axes: list[int]) -> dict[int, dict[str, float]]:
    """By the ``EXTVER`` that begins each. Until 2020 SSTRED wrote SCALE3 for SCALE.3, also in HIERARCH cards."""
    records: dict[int, dict[str, float]] = {}
    record: dict[str, float] = {}
    names = tuple(f"DW{axis}" for axis in axes)
    for card in keywords.headers[0].cards:
        text = f"{card.keyword}: {card.value}" if card.keyword.startswith(names) else ""
        if found := re.search(r"(EXTVER|APPLY|OFFSET\.?3|SCALE\.?3): *([-+.\deE]+)", text):
            if found[1] == "EXTVER":
                record = records.setdefault(int(float(found[2])), {})
            record[found[1].replace(".", "")] = float(found[2])
    return records


def _axes(keywords: Keywords, *kinds: str) -> list[int]:
    return [axis for axis in range(1, 6) if keywords.text(f"CTYPE{axis}").upper().startswith(kinds)]


def _unit(keywords: Keywords) -> float:
    """Of the maps, in Å: that of the wavelength axis, which in SSTRED's tables is nm."""
    for axis in _axes(keywords, "WAVE", "AWAV"):
        if unit := keywords.text(f"CUNIT{axis}") or "nm" * keywords.text(f"CTYPE{axis}").endswith("-TAB"):
            return float(to_array(1, "Å", f"The cavity map of {keywords.path}", wavelength_unit(unit)))
    raise SolarflowError(f"{keywords.path} has a cavity map, WCSDVARR, but no wavelength axis with a CUNITi for it.")
