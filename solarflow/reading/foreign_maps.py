"""Other codes' maps, laid out as `invert`'s are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from solarflow.dataset import layout
from solarflow.dataset.tiling import tile_sizes
from solarflow.geometry.observer import Pointing
from solarflow.io.fits_files import Image
from solarflow.io.lazy_arrays import Patch, fingerprint, lazy_array
from solarflow.io.pointing import pointing_entries
from solarflow.physics.instrument import Instrument
from solarflow.variables import DISAMBIGUATED, Status, map_attributes

#: A tile is sized for this many maps, as the field's three come with errors: a million pixels.
_VALUES = 7


@dataclass(frozen=True)
class _Series:
    images: Sequence[Image]

    def __call__(self, frame: int, patches: list[Patch]) -> list[np.ndarray]:
        return self.images[frame].pieces(patches)


def lazy_images(images: Sequence[Image]) -> xr.DataArray:
    """([time,] y, x), from one image for each time."""
    rows, columns = images[0].shape
    name = "map-" + fingerprint((image.path for image in images), images[0].index)
    tile = 1, *tile_sizes({"y": rows, "x": columns}, _VALUES, images[0].grain).values()
    data = lazy_array(_Series(images), (len(images), rows, columns), tile, name, squeeze=True)
    return xr.DataArray(data, dims=("time", "y", "x")[-data.ndim :])


def pointed(like: xr.DataArray, frames: Sequence[Pointing]) -> xr.Dataset:
    """The coordinates and attributes that place these frames."""
    coords, attrs = pointing_entries(frames)
    return xr.Dataset(coords={**{axis: np.arange(like.sizes[axis]) for axis in "yx"}, **coords}, attrs=attrs)


def foreign_maps(
    maps: Mapping[str, xr.DataArray], frames: Sequence[Pointing], instrument: Instrument, attrs: Mapping[str, Any]
) -> xr.Dataset:
    """Maps that are already in our units and conventions, with a status, attributes and pointing."""
    field, described = maps["field_strength"], map_attributes() | DISAMBIGUATED
    variables = {name: values.astype(np.float32) for name, values in maps.items()}
    variables["status"] = (field.isnull() * Status.BAD_INPUT.value).astype(np.uint16)
    placed = pointed(field, frames)
    return xr.Dataset(
        {
            name: (field.dims, v.transpose(*field.dims).data, described.get(name, v.attrs))
            for name, v in variables.items()
        },
        placed.coords,
        {**placed.attrs, **layout.identity(layout.ATMOSPHERE, instrument), **layout.CONVENTIONS, **attrs},
    )
