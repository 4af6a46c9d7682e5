"""DKIST ViSP Level 1. The ``dkist`` package reads the ASDF file, which lists a FITS file for each exposure."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from solarflow.errors import MissingInputError, SolarflowError
from solarflow.geometry.grid import Grid
from solarflow.geometry.observer import Observer, Pointing
from solarflow.io.fits_files import BLOCK, Keywords, in_vacuum, read_image
from solarflow.io.sources import AnyPath, only_file, reading, stamp
from solarflow.io.times import bundled_time_tables, parse_time
from solarflow.physics.units import to_air, to_array
from solarflow.reading.calibrating import Reference
from solarflow.reading.description import Description
from solarflow.reading.polarization_frame import PolarizationFrame
from solarflow.reading.scan import Scan, evenly
from solarflow.reading.slits import Slits
from solarflow.reading.spectral_keywords import OBSERVER_FRAME, refuse_unless
from solarflow.variables import VelocityReference

_STOKES, _WAVELENGTH = "phys.polarization.stokes", "em.wl"
_SKY = ("custom:pos.helioprojective.lon", "custom:pos.helioprojective.lat")
_EARTH_SPEED = 2.0  # km/s: more than the Earth's orbit and rotation together can give
#: The day of the pipeline's version 2.0. Before it, +Q was turned the wrong way, and without the P angle.
_FRAME_CORRECTED = "2023-04-13"


@bundled_time_tables()  # the dataset's world coordinates include time
def read(paths: Sequence[AnyPath], description: Description) -> Scan:
    """One dataset, cut down to its lines. Only those parts of the FITS files are ever read."""
    path = only_file(paths, "A DKIST dataset")
    dataset = _load(path)
    axes = _axes(dataset, path)
    sizes = {"time": 1, **dict(zip(axes, dataset.data.shape, strict=True))}
    shape = sizes["time"], sizes["y"], sizes["x"]
    world = partial(_world, dataset.wcs, axes)
    headers = _distinct_headers(dataset, path, axes)
    for keywords in headers:
        refuse_unless(keywords, {"SPECSYS": OBSERVER_FRAME["SPECSYS"]})  # early headers have a logical VELOSYS
    found = world(_WAVELENGTH, "Å", wavelength=np.arange(sizes["wavelength"]))
    instrument, samples = description.on_grid(to_air(found) if in_vacuum(headers[0]) else found, path, name="visp")
    positive_q = description.positive_q or _positive_q(dataset, path, axes)

    names = _by_exposure(dataset.files.fileuri_array, axes)
    names = names[np.argsort(world(_STOKES, "1", stokes=np.arange(4)))][instrument.observed]
    columns = {(t, x): [path.parent / name for name in names[:, t, x]] for t, x in np.ndindex(shape[0], shape[2])}
    files = [file for column in columns.values() for file in column]
    _check_files(files, path)
    read_column = partial(_read_column, sizes={axis: sizes[axis] for axis in axes[-2:]}, samples=samples)
    dates = _column(dataset, "DATE-AVG", "NaT", axes)[0]
    receding = np.nan_to_num(_column(dataset, "OBS_VR", 0, axes)[0].astype(float) / 1000)
    moving = bool(receding.any() and abs(receding).max() < _EARTH_SPEED)
    return Scan(
        **Slits(columns, read_column, shape, (len(instrument.stokes), len(samples))).access(whole_slits=True),
        instrument=instrument,
        frames=[_frame(partial(world, time=t), dates[t], shape) for t in range(shape[0])],
        paths=[path, *files],
        attrs={
            "source": f"DKIST ViSP Level 1, {len(files)} files of {path.name}",
            "telescope": "DKIST",
            "positive_q": positive_q,
        },
        reference=Reference(
            name=VelocityReference.WAVELENGTHS_AT_REST if moving else VelocityReference.WAVELENGTHS, doubted=True
        ),
        assumed={"psf": "no instrumental broadening"},
        velocity_offset=xr.DataArray(receding, dims=("time", "x")) if moving else None,
        polarization_frames=list(map(PolarizationFrame.of, headers)),
    )


def _load(path: AnyPath) -> Any:
    try:
        import dkist
    except ImportError as error:
        raise SolarflowError(f"{path} needs the dkist package: install solarflow with its 'dkist' extra.") from error
    # Its parsers raise errors of many kinds, and warn of the versions that wrote the file.
    with reading(path, "a DKIST dataset", Exception), warnings.catch_warnings(action="ignore"):
        dataset = dkist.load_dataset(path)
    if not isinstance(dataset, dkist.Dataset):
        raise SolarflowError(f"{path} holds a {type(dataset).__name__}, not one ViSP raster.")
    return dataset


def _axes(dataset: Any, path: AnyPath) -> list[str]:
    """The name of each array axis. The last two lie within a file."""
    wcs, count = dataset.wcs, dataset.data.ndim
    kinds = list(wcs.world_axis_physical_types)
    if _STOKES not in kinds or _WAVELENGTH not in kinds:
        raise SolarflowError(f"{path} holds no Stokes spectra: its coordinates are {', '.join(kinds)}.")
    stokes, spectral = (int(wcs.axis_correlation_matrix[kinds.index(k), ::-1].argmax()) for k in (_STOKES, _WAVELENGTH))
    if count not in (4, 5) or not stokes < count - 2 <= spectral or dataset.data.shape[stokes] != 4:
        raise SolarflowError(f"{path} has shape {dataset.data.shape}, not ViSP's (4, [map], step, wavelength, slit).")
    others = iter(("time", "x", "y")[5 - count :])
    return ["stokes" if axis == stokes else "wavelength" if axis == spectral else next(others) for axis in range(count)]


def _world(wcs: Any, axes: list[str], kind: str, unit: str, **pixels: Any) -> np.ndarray:
    """One world coordinate at these pixels, and at 0 along the other axes."""
    index = list(wcs.world_axis_physical_types).index(kind)
    points = np.broadcast_arrays(*(np.asarray(pixels.get(axis, 0), float) for axis in axes[::-1]))
    with warnings.catch_warnings(action="ignore"):
        values = wcs.pixel_to_world_values(*points)[index]
    return to_array(values, unit, kind, None if unit == "1" else wcs.world_axis_units[index])


def _by_exposure(values: np.ndarray, axes: list[str]) -> np.ndarray:
    """(stokes, time, x), from an array with an element for each file."""
    return xr.Variable(axes[:-2], values).set_dims(["stokes", "time", "x"]).values


def _column(dataset: Any, key: str, default: Any, axes: list[str]) -> np.ndarray:
    """A keyword of every file, as (stokes, time, x)."""
    shape, table = dataset.data.shape[:-2], dataset.headers
    known = key in table.colnames and len(table) == np.prod(shape)
    return _by_exposure(np.asarray(table[key]).reshape(shape) if known else np.full(shape, default), axes)


def _distinct_headers(dataset: Any, path: AnyPath, axes: list[str]) -> list[Keywords]:
    """The keywords that set the frames of wavelength and polarization, once for each combination of values."""
    keys = ("SPECSYS", "WAVEREF", "POLCCONV", "POLCANGL")
    rows = zip(*(_column(dataset, key, "", axes).astype(str).ravel() for key in keys), strict=True)
    return [Keywords(path, dict(zip(keys, row, strict=True))) for row in dict.fromkeys(rows)]


def _positive_q(dataset: Any, path: AnyPath, axes: list[str]) -> str:
    """The pipeline turns +Q across the Sun's central meridian, whatever the direction of the slit."""
    written = str(_column(dataset, "DATE", dataset.inventory.get("headerDataUnitCreationDate", ""), axes).flat[0])
    if "" < written < _FRAME_CORRECTED:
        raise SolarflowError(
            f"{path} was calibrated before April 2023 (DATE = {written}), so its +Q is wrong and turns during the "
            'scan. Download the reprocessed dataset or, to do without azimuths, set positive_q = "unknown" in a '
            "description (--instrument)."
        )
    return "solar east-west"


def _check_files(files: list[AnyPath], path: AnyPath) -> None:
    """By their sizes alone, as a raster has thousands. ``dkist`` itself would read a missing one as NaN."""
    if missing := [file for file in files if not file.is_file()]:
        raise MissingInputError(
            f"{missing[0]} does not exist: {len(missing)} of the {len(files)} files that {path.name} lists are missing."
        )
    for file in files:
        if (size := stamp(file)[1]) % BLOCK or size <= BLOCK:
            raise SolarflowError(f"{file} is truncated: a FITS file is made of blocks of {BLOCK} bytes.")


def _read_column(files: list[AnyPath], rows: slice, sizes: dict[str, int], samples: np.ndarray) -> np.ndarray:
    wanted = {"y": rows, "wavelength": slice(samples.min(), samples.max() + 1)}
    shape, planes = tuple(sizes.values()), []
    for file in files:
        image, _ = read_image(file)
        if image.shape not in (shape, (1, *shape)):
            raise SolarflowError(f"{file} has shape {image.shape}, where its dataset has {shape}.")
        plane = image[(0,) * (len(image.shape) - 2) + tuple(map(wanted.get, sizes))]
        planes.append((plane if next(iter(sizes)) == "y" else plane.T)[:, samples - samples.min()])
    return np.stack(planes, axis=1)


def _frame(world: Any, dates: np.ndarray, shape: tuple[int, int, int]) -> Pointing:
    x, y = (axis.ravel() for axis in np.meshgrid(evenly(shape[2], 16), evenly(shape[1], 2)))
    half_turn = 180 * 3600  # longitudes come as 0 to 360°
    sky = np.stack([(world(kind, "arcsec", x=x, y=y) + half_turn) % (2 * half_turn) - half_turn for kind in _SKY], 1)
    first, last = (parse_time(str(date)).astype("datetime64[ms]") for date in dates[[0, -1]])
    time = None if np.isnat(first) or np.isnat(last) else first + (last - first) / 2
    return Pointing(time, Grid.fitted(x, y, sky), None if time is None else Observer.earth(time))
