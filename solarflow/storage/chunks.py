"""Whole chunks of the Zarr arrays that solarflow lays out, as bytes.

Zarr's own indexing costs more per chunk than compressing a map's tile does, and a tile has thirty maps.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import Blosc
from zarr.codecs import BloscCodec

# Noise hardly compresses, so the fastest codec costs the least in all.
CODEC = BloscCodec(cname="lz4", clevel=3, shuffle="shuffle")
_BLOSC = Blosc(cname="lz4", clevel=3, shuffle=Blosc.SHUFFLE)


@dataclass(frozen=True)
class ChunkFormat:
    """How an array that uses `CODEC` keeps its chunks."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    checksum: bool

    @classmethod
    def of(cls, name: str, metadata: Mapping[str, Any]) -> "ChunkFormat":
        """From the array's ``zarr.json``."""
        shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        dtype = np.dtype(metadata["data_type"]).newbyteorder("<").str
        return cls(name, tuple(shape), dtype, "crc32c" in codec_names(metadata))

    def encode(self, block: np.ndarray) -> bytes:
        """The stored form of a block, which is smaller than a chunk at the array's far edges."""
        block = np.asarray(block, self.dtype, order="C")
        block = block.reshape((1,) * (len(self.shape) - block.ndim) + block.shape)
        if block.shape != self.shape:
            block = np.pad(block, [(0, whole - part) for whole, part in zip(self.shape, block.shape, strict=True)])
        data = bytes(_BLOSC.encode(block.reshape(-1)))
        return data + _checksum(data) if self.checksum else data


def chunk_key(array: str, index: Sequence[int]) -> str:
    """The path of a chunk within the store."""
    return "/".join([array, "c", *map(str, index)])


def codec_names(metadata: Mapping[str, Any]) -> list[str]:
    """From an array's ``zarr.json``."""
    return [codec["name"] for codec in metadata["codecs"]]


def is_sound(chunk: bytes | np.ndarray, codecs: Collection[str]) -> bool:
    """Whether a stored chunk has its checksum or, in a store without those, the length that its header gives."""
    data = np.frombuffer(chunk, np.uint8)
    if "crc32c" in codecs:
        return len(data) > 4 and _checksum(data[:-4]) == data[-4:].tobytes()
    return "blosc" not in codecs or (len(data) >= 16 and int.from_bytes(data[12:16].tobytes(), "little") == len(data))


def _checksum(data: Any) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(4, "little")
