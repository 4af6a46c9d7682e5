"""Store-to-store jobs, the scheduler's cost and start-up: python -m benchmarks.jobs [--small]

The full size needs 25 GB of temporary disk.
"""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import dask.array as da
import psutil
import xarray as xr

import solarflow as sf
from benchmarks.timing import header, machine, rate, row
from solarflow.jobs.tiling import retile
from solarflow.operations.simulate import simulate_sunspot
from solarflow.variables import map_attributes

import slits

WORKERS, TIMES = 2, 10
ONE_PIXEL = "import sys, solarflow as sf; sf.invert(sf.open_stokes(sys.argv[1]).isel(x=0, y=0)).compute()"


def watch(*arguments, **environment):
    """Run Python: seconds, and the largest resident memory of it and of any child process, in MB."""
    started, own, child = time.perf_counter(), 0, 0
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as printed:
        process = psutil.Popen(command, stdout=printed, stderr=printed, env=os.environ | environment)
        while True:
            # Seldom, as looking takes time from the workers; their memory is steady from tile to tile.
            with suppress(psutil.TimeoutExpired):
                failed = process.wait(0.5)
                break
            with suppress(psutil.NoSuchProcess):
                own = max(own, process.memory_info().rss)
                child = max([child, *(one.memory_info().rss for one in process.children(recursive=True))])
        if failed:
            printed.seek(0)
            sys.exit(printed.read())
    return time.perf_counter() - started, own / 1e6, child / 1e6


def size_of(store):
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


def in_memory_rate(cube):
    """Of one core, on an eighth of the columns."""
    sample = cube.isel(x=slice(None, None, 8)).compute()
    return rate(lambda: sf.invert(sample), sample.sizes["y"] * sample.sizes["x"])[0]


def job(title, source, alone):
    maps = source.with_name("maps.zarr")
    seconds, driver, worker = watch(
        "-m", "solarflow", "invert", source, "-o", maps, "--overwrite", "--workers", WORKERS
    )
    report = sf.jobs.status(maps)
    share, sizes = report.rate / (WORKERS * alone), (f"{size_of(store) / report.done:.0f}" for store in (source, maps))
    row(
        title,
        f"{report.done:,}",
        f"{seconds:.1f}",
        f"{report.rate:,.0f}",
        f"{share:.0%}",
        f"{worker:.0f}",
        f"{driver:.0f}",
        *sizes,
    )


def stores(folder, title, simulated, copies=1, tenfold=True):
    """Rows for a cube of `copies` × `copies` simulated scans, and if `tenfold` for one `TIMES` as large."""
    scan, usual, large = (folder / name for name in ("scan.zarr", "usual.zarr", "large.zarr"))
    with sf.jobs.connect(None, WORKERS):
        sf.jobs.write(simulated, scan, overwrite=True)
        cube = sf.open_stokes(scan)
        alone = in_memory_rate(cube)
        profiles = cube.profiles.variable
        tiled = (profiles.dims, da.tile(profiles.data, (copies, copies, 1, 1)), profiles.attrs)
        mosaic = cube.drop_dims(["y", "x"]).assign(profiles=tiled)
        sf.jobs.write(retile(mosaic), usual, overwrite=True)
        cube = sf.open_stokes(usual)
        if tenfold:
            repeated = cube.profiles.expand_dims(time=TIMES).chunk(time=1)
            sf.jobs.write(cube.assign(profiles=repeated), large, overwrite=True)
    job(f"{title} ({alone:,.0f} px/s in memory)", usual, alone)
    if tenfold:
        job(f"{TIMES} times as much", large, alone)
    return cube, alone


def scheduler_cost(folder, tiles):
    """CPU time for each tile of a job with an inversion's variables and no arithmetic, from two sizes of job."""

    def cpu_seconds(count):
        values = da.ones((8, 8 * count), dtype="f4", chunks=8)
        maps = xr.Dataset({name: (("y", "x"), values + n) for n, name in enumerate(map_attributes("1"))})
        scheduler, driver = client.run_on_scheduler(time.thread_time), time.thread_time()
        sf.jobs.write(maps.drop_vars("status"), folder / "empty.zarr", overwrite=True)
        return time.thread_time() - driver, client.run_on_scheduler(time.thread_time) - scheduler

    with sf.jobs.connect(None, WORKERS) as client:
        _, few, many = cpu_seconds(1), cpu_seconds(tiles // 10), cpu_seconds(tiles)
    header("CPU time for each tile", "ms")
    for title, less, more in zip(("Driver", "Scheduler"), few, many, strict=True):
        row(title, f"{1e3 * (more - less) / (tiles - tiles // 10):.1f}")


def start_up(folder):
    header("From a cold process", "Seconds")
    slit, fresh = next((folder / "files").iterdir()), {"NUMBA_CACHE_DIR": str(folder / "numba")}
    for title, arguments, environment in [
        ("`import solarflow`", ("-c", "import solarflow"), {}),
        ("`solarflow --help`", ("-m", "solarflow", "--help"), {}),
        ("open and invert one pixel, compiling", ("-c", ONE_PIXEL, slit), fresh),
        ("the same, afterwards", ("-c", ONE_PIXEL, slit), fresh),
        ("`solarflow invert`, one slit", ("-m", "solarflow", "invert", slit, "-o", folder / "slit.zarr"), {}),
        ("`solarflow demo`", ("-m", "solarflow", "demo", "-o", folder / "demo"), {}),
    ]:
        row(title, f"{watch(*arguments, **environment)[0]:.1f}")


def main(folder, side):
    print(machine())
    header(
        *("`solarflow invert` of", "Pixels", "Whole command, s", "Job, px/s", "Of two cores in memory"),
        *("Peak per worker, MB", "Driver and scheduler, MB", "Bytes/px in", "Bytes/px out"),
    )
    cube, alone = stores(folder, "Hinode", simulate_sunspot(side)[0])
    for x in range(0, side, 16):
        for column, profiles in enumerate(cube.profiles.isel(x=slice(x, x + 16)).transpose("x", "stokes", ...).values):
            slits.write(folder / "files", 30000 * profiles, x + column, shift=1)
    job(f"Hinode, {side} Level-1 files", folder / "files", alone)
    simulated = simulate_sunspot(side, instrument=sf.Instrument.named("hmi"))[0]
    stores(folder, "HMI's six points", simulated, copies=4, tenfold=False)
    scheduler_cost(folder, 2 * side)
    start_up(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), 64 if "--small" in sys.argv else 1024)
