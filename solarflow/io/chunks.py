"""Whole chunks of the Zarr arrays that solarflow lays out, as bytes.

Zarr's own indexing costs more per chunk than compressing a map's tile does, and a tile has thirty maps.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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

    @classmethod
    def of(cls, name: str, metadata: Mapping[str, Any]) -> "ChunkFormat":
        """From the array's ``zarr.json``."""
        shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        return cls(name, tuple(shape), np.dtype(metadata["data_type"]).newbyteorder("<").str)

    def key(self, index: Sequence[int]) -> str:
        """The path of a chunk within the store."""
        return "/".join([self.name, "c", *map(str, index)])

    def encode(self, block: np.ndarray) -> bytes:
        """The stored form of a block, which is smaller than a chunk at the array's far edges."""
        block = np.asarray(block, self.dtype, order="C")
        block = block.reshape((1,) * (len(self.shape) - block.ndim) + block.shape)
        if block.shape != self.shape:
            block = np.pad(block, [(0, whole - part) for whole, part in zip(self.shape, block.shape, strict=True)])
        return bytes(_BLOSC.encode(block.reshape(-1)))
