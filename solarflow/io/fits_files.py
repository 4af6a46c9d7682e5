"""FITS files: checked keywords, and images that are read piece by piece."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from solarflow.errors import SolarflowError
from solarflow.io.sources import GZIP_MAGIC, MAX_COMPRESSION, AnyPath, RawArray, leading_bytes, reading, stamp

BLOCK = 2880
_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_MAX_TILE_VALUES = 2**28
# Python's warning filters are global, and threads that change them at once leave them changed.
_WARNINGS_LOCK = threading.RLock()


@contextmanager
def open_fits(path: AnyPath) -> Iterator[Any]:
    """The file's HDUs. Whatever goes wrong while they are read becomes an error that names the file."""
    # Archives' files bend the standard, and truncation is raised as an error here.
    with (
        reading(path, "a FITS file", fits.VerifyError, RuntimeError),
        _WARNINGS_LOCK,
        warnings.catch_warnings(action="ignore", category=AstropyWarning),
        path.open("rb") as file,
        fits.open(file, do_not_scale_image_data=True) as hdus,
    ):
        yield hdus


class Keywords:
    """The keywords of an HDU and, behind them, of the primary HDU."""

    def __init__(self, path: AnyPath, *headers: Any) -> None:
        self.path, self.headers = path, headers

    def text(self, key: str) -> str:
        """The value as text, or "" if there is none."""
        with reading(self.path, "a FITS file", fits.VerifyError):
            values = (header.get(key) for header in self.headers)
            return next((str(value).strip() for value in values if value is not None), "")

    def number(self, key: str, default: float | None = None) -> float:
        """The value as a finite number. Without a default, the keyword is required."""
        try:
            value = float(self.text(key))
        except ValueError:
            value = math.nan
        if math.isfinite(value):
            return value
        if default is None:
            raise SolarflowError(f"{self.path} lacks a number in the header keyword {key}.")
        return default


@dataclass(frozen=True)
class Image:
    """An image HDU. Indexing reads and scales only what is asked for, and blank pixels are NaN."""

    path: AnyPath
    index: int
    shape: tuple[int, ...]
    raw: RawArray | None  # None if it is tile-compressed
    scale: float
    zero: float
    blank: int | None

    @classmethod
    def of(cls, path: AnyPath, hdus: Any, index: int) -> "Image":
        """Check that the file holds all that the HDU's header claims."""
        hdu = hdus[index]
        header, shape, place = hdu.header, tuple(map(int, hdu.shape)), hdu.fileinfo()
        if not shape or min(shape) < 1:
            raise SolarflowError(f"{path} has no image in HDU {index}: its shape is {shape}.")
        gzipped, raw = leading_bytes(path).startswith(GZIP_MAGIC), None
        if isinstance(hdu, fits.CompImageHDU):
            RawArray(path, place["datLoc"], np.dtype("u1"), (place["datSpan"] - BLOCK + 1,), gzipped).check()
            if math.prod(shape) > MAX_COMPRESSION * stamp(path)[1] or math.prod(hdu.tile_shape) > _MAX_TILE_VALUES:
                raise SolarflowError(f"{path} is damaged: it cannot hold an image of shape {shape}.")
        else:
            raw = RawArray(path, place["datLoc"], np.dtype(_DTYPES[header["BITPIX"]]), shape, gzipped)
            raw.check()
        blank = header.get("BLANK") if header["BITPIX"] > 0 else None
        return cls(path, index, shape, raw, float(header.get("BSCALE", 1)), float(header.get("BZERO", 0)), blank)

    @classmethod
    def first(cls, path: AnyPath, hdus: Any) -> "Image":
        """The file's first image."""
        for index, hdu in enumerate(hdus):
            if hdu.is_image and hdu.shape:
                return cls.of(path, hdus, index)
        raise SolarflowError(f"{path} holds no image: it is truncated, or a table.")

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.pieces([key])[0]

    def pieces(self, keys: list[Any], dtype: Any = np.float32, hdus: Any = None) -> list[np.ndarray]:
        """Several parts of the image. A compressed one is slow to open, so is opened once, unless `hdus` are open."""
        if self.raw is not None:
            return [self._scaled(self.raw[key], dtype) for key in keys]
        with open_fits(self.path) if hdus is None else nullcontext(hdus) as opened:
            return [self._scaled(opened[self.index].section[key], dtype) for key in keys]

    def _scaled(self, stored: np.ndarray, dtype: Any) -> np.ndarray:
        # In double precision: BZERO can be 2³¹.
        values = np.array(stored if (self.scale, self.zero) == (1, 0) else stored * self.scale + self.zero, dtype)
        if self.blank is not None:
            values[stored == self.blank] = np.nan
        return values


def read_image(path: AnyPath) -> tuple[Image, Keywords]:
    """The file's first image, without reading its values."""
    with open_fits(path) as hdus:
        image = Image.first(path, hdus)
        return image, Keywords(path, hdus[image.index].header, hdus[0].header)


def named_images(path: AnyPath) -> dict[str, tuple[Image, Keywords]]:
    """Every image of a file, by its name in lower case or else its number."""
    with open_fits(path) as hdus:
        return {
            hdu.name.lower() or str(index): (Image.of(path, hdus, index), Keywords(path, hdu.header, hdus[0].header))
            for index, hdu in enumerate(hdus)
            if hdu.is_image and hdu.shape
        }
