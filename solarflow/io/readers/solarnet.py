"""SOLARNET cubes with tabulated coordinates, as SST's pipeline writes them for CRISP."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.io.fits_files import Image, Keywords, open_fits, read_image
from solarflow.io.pointing import Frame, Grid, Observer
from solarflow.io.readers.cubes import Cubes
from solarflow.io.scan import Scan, common_grid, row_tiles
from solarflow.io.setup import Setup
from solarflow.io.sources import AnyPath, only_file
from solarflow.io.tiles import Patch, fingerprint, lazy_array
from solarflow.io.wcs import read_time
from solarflow.physics.filters import crisp_filter
from solarflow.physics.units import to_array
from solarflow.variables import PLAIN_MODEL, SPEED_OF_LIGHT

_AXES = ("time", "stokes", "wavelength", "y", "x")
_POSITIVE_Q = {"(+HPLT,-HPLN,+HPRZ)": "solar north-south", "(+HPLN,+HPLT,+HPRZ)": "solar east-west"}


def recognises(keywords: Keywords) -> bool:
    """Whether the header is that of such a cube."""
    return keywords.text("CTYPE3").upper() in ("WAVE-TAB", "AWAV-TAB")


def read(paths: Sequence[AnyPath], setup: Setup) -> Scan:
    """One cube of (time, Stokes, tuning, y, x)."""
    path = only_file(paths, "A SOLARNET cube")
    image, keywords = read_image(path)
    sizes = {"time": 1, **dict(zip(_AXES[::-1], image.shape[::-1], strict=False))}
    if len(image.shape) not in (4, 5) or sizes["stokes"] != 4:
        raise SolarflowError(f"{path} has shape {image.shape}, not (time, 4 Stokes parameters, tuning, y, x).")
    shape = sizes["time"], sizes["y"], sizes["x"]
    table = _coordinates(keywords, sizes["time"], sizes["wavelength"])
    grids = _in_angstrom(table[3].mean(axis=(2, 3)), keywords)

    label = keywords.text("INSTRUME").lower() or "solarnet"
    # A filtergraph resolves the magnetic elements better than it does the quiet profile.
    defaults: dict[str, Any] = {"name": label, "fixed": PLAIN_MODEL}
    is_crisp = label == "crisp" and ((grids > 6100) & (grids < 6400)).any()
    defaults["psf"] = crisp_filter() if is_crisp else None
    instrument, samples = setup.on_grid(grids[0], path, **defaults)
    offset = common_grid(grids[:, samples], paths)
    if maps := _cavity_maps(keywords, samples, shape):
        per_unit = -SPEED_OF_LIGHT * float(_in_angstrom(1, keywords)) / instrument.wavelength.mean()
        name, tile = "cavity-" + fingerprint(paths, samples), row_tiles(shape, len(samples))
        cavity = xr.DataArray(lazy_array(_Cavity(maps, per_unit), shape, tile, name), dims=("time", "y", "x"))
        offset = cavity if offset is None else cavity + offset.astype(np.float32)
    return Scan(
        read=Cubes([image], paths, _AXES[-len(image.shape) :], np.flatnonzero(instrument.observed), samples),
        shape=shape,
        instrument=instrument,
        frames=[_frame(keywords, table, index, samples, shape) for index in range(shape[0])],
        paths=paths,
        attrs={
            "source": f"{label.upper()} SOLARNET cube, {path.name}",
            "telescope": keywords.text("TELESCOP") or "unknown",
            "positive_q": _POSITIVE_Q.get(keywords.text("POLCCONV").upper().replace(" ", ""), "unknown"),
        },
        assumed={"psf": "CRISP's nominal profile, 55 mÅ wide" if is_crisp else "no instrumental broadening"},
        velocity_offset=offset,
    )


def _in_angstrom(values: Any, keywords: Keywords) -> np.ndarray:
    return to_array(values, "Å", f"The wavelengths of {keywords.path}", keywords.text("CUNIT3") or "nm")


def _coordinates(keywords: Keywords, times: int, tunings: int) -> dict[int, np.ndarray]:
    """For each tabulated FITS axis, its world coordinate as (time, tuning, y corner, x corner)."""
    with open_fits(keywords.path) as hdus:
        cell = np.array(hdus[keywords.text("PS3_0") or "WCS-TAB"].data[keywords.text("PS3_1") or 0][0], float)
    tabulated = [axis for axis in (1, 2, 3, 5) if keywords.text(f"CTYPE{axis}").endswith("-TAB")]
    count, rest = divmod(cell.size, times * tunings * 4)
    places = {axis: int(keywords.number(f"PV{axis}_3", min(axis, count))) - 1 for axis in tabulated}
    if rest or not all(0 <= place < count for place in places.values()):
        raise SolarflowError(
            f"{keywords.path} has a coordinate table of shape {cell.shape} for {times} scans of {tunings} tunings."
        )
    return {axis: cell.reshape(times, tunings, 2, 2, count)[..., place] for axis, place in places.items()}


def _frame(keywords: Keywords, table: dict[int, np.ndarray], index: int, samples: np.ndarray, shape: Any) -> Frame:
    time, grid = read_time(keywords), None
    if (start := read_time(keywords, ("DATEREF",))) is not None and (5 in table or keywords.text("CRVAL5")):
        seconds = table[5][index, samples].mean() if 5 in table else keywords.number("CRVAL5")
        time = start + np.timedelta64(round(1000 * seconds), "ms") if np.isfinite(seconds) else time
    if 1 in table and 2 in table:
        corners = np.stack([table[axis][index, samples].mean(axis=0).ravel() for axis in (1, 2)], axis=1)
        grid = Grid.fitted(np.array([0, 1, 0, 1]) * (shape[2] - 1), np.array([0, 0, 1, 1]) * (shape[1] - 1), corners)
    return Frame(time, grid, None if time is None else Observer.earth(time))


def _cavity_maps(keywords: Keywords, samples: np.ndarray, shape: tuple[int, int, int]) -> list[Image]:
    """The ``WCSDVARR`` images that apply to these tunings. A cube of several lines has some for each."""
    path, ranges, maps = keywords.path, _tuning_ranges(keywords), []
    with open_fits(path) as hdus:
        images = {hdu.ver: Image.of(path, hdus, i) for i, hdu in enumerate(hdus) if hdu.name == "WCSDVARR"}
    if missing := set(ranges) - set(images):
        raise SolarflowError(f"{path} is truncated: it lacks its cavity map, WCSDVARR number {min(missing)}.")
    for version, image in images.items():
        record = ranges.get(version, {})
        place = (samples + record.get("OFFSET.3", 0)) * record["SCALE.3"] if "SCALE.3" in record else np.ones(1)
        if not (applies := abs(place - 1) <= 0.5).any():
            continue
        if not applies.all():
            raise SolarflowError(f"{path} has different cavity maps for these lines. Choose one in a description.")
        frames = image.shape[0] if len(image.shape) > 2 else 1
        if image.shape[-2:] != shape[1:] or frames not in (1, shape[0]) or set(image.shape[1:-2]) - {1}:
            raise SolarflowError(f"{path} has a cavity map of shape {image.shape} for images of shape {shape}.")
        maps.append(image)
    return maps


def _tuning_ranges(keywords: Keywords) -> dict[int, dict[str, float]]:
    """The ``DW3`` records of each distortion, which begin with its ``EXTVER``."""
    records: dict[int, dict[str, float]] = {}
    record: dict[str, float] = {}
    for card in keywords.headers[0].cards:
        text = f"{card.keyword}: {card.value}" if card.keyword.startswith("DW3") else ""
        if found := re.search(r"(EXTVER|OFFSET\.3|SCALE\.3): *([-+.\deE]+)", text):
            if found[1] == "EXTVER":
                record = records.setdefault(int(float(found[2])), {})
            record[found[1]] = float(found[2])
    return records


@dataclass(frozen=True)
class _Cavity:
    """A pixel whose filter is tuned to the red sees its lines to the blue of the table's wavelengths."""

    maps: list[Image]
    velocity_per_unit: float

    def __call__(self, frame: int, patches: list[Patch]) -> list[np.ndarray]:
        def piece(image: Image, patch: Patch) -> np.ndarray:
            return image[*(min(frame, length - 1) for length in image.shape[:-2]), *patch]

        shifts = (np.sum([piece(image, patch) for image in self.maps], axis=0) for patch in patches)
        return [np.float32(self.velocity_per_unit) * shift for shift in shifts]
