"""Each reader's time to open a scan, and the rate of an inversion from its files beside that from memory.

python -m benchmarks.readers [--scale 1] [READER ...]
"""

import argparse
import logging
import math
import tempfile
import time
from pathlib import Path

import dask

import solarflow as sf

import archives

#: Maps of (rows, columns) at scale 1. The rows, and so the cost of each file, are those of real data.
SHAPES = {
    "hinode": (512, 128),
    "hmi": (128, 4096),
    "phi": (512, 2048),
    "crisp": (256, 1024),
    "visp": (2555, 20),
    "gris": (450, 128),
    "cube": (256, 512),
}


def timed(function):
    """The result, and the seconds of CPU time."""
    started = time.process_time()
    return function(), time.process_time() - started


def compare(name, folder, scale):
    rows, columns = SHAPES[name]
    slits = name in ("hinode", "visp", "gris")
    shape = (rows, math.ceil(columns * scale)) if slits else (math.ceil(rows * scale), columns)
    source = getattr(archives, name)(folder, shape)
    sf.invert(sf.open_stokes(source).isel(y=slice(8), x=slice(8))).compute()  # compiles
    obs, opening = timed(lambda: sf.open_stokes(source))
    loaded, reading = timed(obs.compute)
    _, from_memory = timed(lambda: sf.invert(loaded))
    _, from_files = timed(lambda: sf.invert(obs).compute())
    rates = "".join(f"{math.prod(shape) / seconds:>13,.0f}" for seconds in (reading, from_memory, from_files))
    print(f"{name:<8}{opening:>8.2f}{rates}{from_memory / from_files:>8.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=list(SHAPES))
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    logging.getLogger("solarflow").setLevel(logging.ERROR)
    dask.config.set(scheduler="synchronous")
    print(f"{'Reader':<8}{'Open, s':>8}{'Read, px/s':>13}{'In memory':>13}{'From files':>13}{'Ratio':>8}")
    for name in arguments.readers:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), arguments.scale)
    with tempfile.TemporaryDirectory() as folder:
        files = math.ceil(2000 * arguments.scale)
        archives.hinode(Path(folder), (64, files))
        print(f"Opening {files} Hinode files: {timed(lambda: sf.open_stokes(folder))[1]:.1f} s")


if __name__ == "__main__":
    main()
