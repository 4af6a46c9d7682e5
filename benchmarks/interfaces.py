"""Each grid at each size, through each interface: python -m benchmarks.interfaces [--side 256]"""

import argparse
import logging
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

import solarflow as sf
from benchmarks.jobs import watch
from benchmarks.timing import header, machine, rate, row
from solarflow.dataset.tiling import tile_sizes
from solarflow.jobs.tiling import retile
from solarflow.operations.simulate import simulate_sunspot

SEED, SLIT = 41, 1024
#: The last has no network, so `refined` starts classically; and its map is a quarter as wide.
GRIDS = [
    *map(sf.Instrument.named, ("phi", "hmi", "asp", "hinode-sp")),
    sf.Instrument(np.linspace(6299, 6305, 900), ["6301", "6302"], psf_fwhm=0.02),
]


def rates(work, data):
    """Milliseconds for one pixel; pixels per second for a slit, the map, and the map on Dask's threads; MB."""
    shape = data.sizes["y"], data.sizes["x"]
    pixels, lazy = (
        shape[0] * shape[1],
        data.chunk(tile_sizes(dict(zip("yx", shape, strict=True)), 4 * len(data.wavelength))),
    )
    slit = data.stack(pixel=("x", "y"), create_index=False).isel(pixel=slice(None, None, max(pixels // SLIT, 1)))
    one, slit = data.isel(y=0, x=0), slit.transpose("pixel", ...).copy(deep=True)
    timings = [1e3 / rate(lambda: work(one), 1)[0], rate(lambda: work(slit), slit.sizes["pixel"])[0]]
    tracemalloc.start()
    speed, result = rate(lambda: work(data), pixels, 1)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    threads = rate(lambda: work(lazy).compute(scheduler="threads"), pixels, 1)[0]
    return [f"{value:,.0f}" for value in (*timings, speed, threads, peak)], result


def main(folder, side):
    print(machine())
    header(
        *("Grid", "Work", "One pixel, ms", "A slit, px/s", "The map, px/s", "On Dask, px/s", "Allocated, MB"),
        *("Command, px/s", "Median error of the flux density, G"),
    )
    for instrument in GRIDS:
        known, store = instrument.name != "custom", folder / f"{instrument.name}.zarr"
        obs, truth = (part.compute() for part in simulate_sunspot(side if known else side // 4, SEED, instrument))
        sf.jobs.write(retile(obs.chunk()), store, workers=1)
        title = f"{instrument.name}, {len(instrument.wavelength)}"
        for method in ("network", "refined", "least-squares")[0 if known else 2 :]:
            cells, atm = rates(lambda data, method=method: sf.invert(data, method=method), obs)
            command = [
                "-m",
                "solarflow",
                "invert",
                store,
                "-o",
                folder / "maps.zarr",
                "--overwrite",
                "--method",
                method,
            ]
            whole = f"{atm.status.size / watch(*command)[0]:,.0f}" if method != "least-squares" or not known else ""
            error = sf.compare(atm, truth, "los_flux_density", truth.filling_factor * truth.field_strength > 1000)
            row(title, f"`{method}`", *cells, whole, f"{error.median_error.item():.0f}")
        row(title, "`synthesize`", *rates(sf.synthesize, atm)[0], "", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=256, help="of the map, in pixels")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().side)
