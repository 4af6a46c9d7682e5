"""HMI data as JSOC exports them: one FITS file for each segment of each record."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import xarray as xr

from solarflow.errors import SolarflowError
from solarflow.geometry.observer import Pointing
from solarflow.io.fits_files import Image, Keywords, read_image
from solarflow.io.sources import AnyPath
from solarflow.io.wcs import observer_motion, read_pointing
from solarflow.reading.polarization_frame import UNDECLARED
from solarflow.reading.spectral_keywords import OBSERVER_FRAME, refuse_unless

#: The pipeline's velocities are 0 where the line lies here, in Å.
REFERENCE = 6173.3433
_MAX_SIDE = 8192
#: Segments that are not read, whose names end in the name of one that is.
_LOOKALIKES = {"conf_disambig", "field_inclination_err", "inclin_azimuth_err"}


class Record(NamedTuple):
    """The segments of one time, by their names in lower case, and the keywords of the first."""

    images: dict[str, Image]
    keywords: Keywords

    @property
    def shape(self) -> tuple[int, ...]:
        """That of every segment."""
        return next(iter(self.images.values())).shape

    def frame(self) -> Pointing:
        """The pointing, with the observer's motion across the line of sight."""
        longitude = self.keywords.number("CRLN_OBS", math.nan)
        extras = {} if math.isnan(longitude) else {"observer_carrington_longitude": longitude}
        return read_pointing(self.keywords)._replace(extras=extras | observer_motion(self.keywords))

    def require(self, segments: Collection[str]) -> None:
        """Refuse a record that lacks any of these."""
        if missing := [name for name in segments if name.lower() not in self.images]:
            raise SolarflowError(
                f"The HMI record of {self.keywords.path} lacks the segments {', '.join(missing)}. "
                "Open the folder that holds all of its files."
            )


def is_hmi(keywords: Keywords) -> bool:
    """Whether the header is one of HMI's."""
    return "HMI" in (keywords.text("TELESCOP") + keywords.text("INSTRUME")).upper()


def receding(records: Sequence[Record]) -> xr.DataArray:
    """The observer's velocity away from the Sun at each time, in km/s."""
    return xr.DataArray([record.keywords.number("OBS_VR") / 1000 for record in records], dims="time")


def read_records(paths: Sequence[AnyPath], segments: Collection[str]) -> list[Record]:
    """The files that are among these segments, grouped and in order of time. Other HMI files are passed over."""
    wanted = {name.lower() for name in segments}
    records: dict[str, Record] = {}
    for path in paths:
        image, keywords = read_image(path)
        if not is_hmi(keywords):
            raise SolarflowError(f"{path} is not an HMI file, as the others are. Open one instrument at a time.")
        if (segment := _segment(keywords, wanted | _LOOKALIKES)) not in wanted:
            continue
        refuse_unless(keywords, {**OBSERVER_FRAME, **UNDECLARED})
        time = next(filter(None, map(keywords.text, ("T_REC", "T_OBS", "DATE-OBS", "DATE_OBS"))), "")
        record = records.setdefault(time, Record({}, keywords))
        first = next(iter(records.values()))
        if segment in record.images:
            raise SolarflowError(f"{record.images[segment].path} and {path} are the same segment. Leave one out.")
        record.images[segment] = image
        if len(image.shape) != 2 or max(image.shape) > _MAX_SIDE:
            raise SolarflowError(f"{path} has shape {image.shape}; an HMI image is at most {_MAX_SIDE} pixels square.")
        if image.shape != first.shape or keywords.text("HARPNUM") != first.keywords.text("HARPNUM"):
            raise SolarflowError(f"{first.keywords.path} and {path} show different fields. Open one series at a time.")
    return [records[time] for time in sorted(records)]


def _segment(keywords: Keywords, known: Collection[str]) -> str:
    """Which of these the file is, or "". JSOC's headers are the same for all, so often only the file's name tells."""
    stem = re.sub(r"\.\w+(\.gz|\.fz)?$", "", keywords.path.name.lower())
    names = [keywords.text("SEGMENT").lower(), *stem.split(".")[::-1], keywords.text("EXTNAME").lower()]
    if "_tai." not in stem:  # renamed, perhaps with underscores for JSOC's dots: the longest ending counts
        names += [stem[found.end() :] for found in re.finditer(r"[._-]", stem)]
    return next((name for name in names if name in known), "")
