"""The command line on large inputs, and start-up: python -m benchmarks.jobs [frames in the largest cube]"""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from solarflow.jobs.writing import write_store

import solarflow as sf
from benchmarks.timing import header, machine, rate, row
from solarflow.jobs.cluster import connect
from solarflow.operations.simulate import simulate_sunspot

import slits

SIDE, WORKERS = 1024, 2
ONE_PIXEL = "import sys, solarflow as sf; sf.invert(sf.open_stokes(sys.argv[1]).isel(x=0, y=0)).compute()"


def watch(*arguments, **environment):
    """Run Python: seconds, the largest resident memory of any child process in MB, and what it printed."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, *map(str, arguments)]
    process = psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | environment
    )
    while True:
        # Seldom, as looking takes time from the workers; their memory is steady from tile to tile.
        with suppress(psutil.TimeoutExpired):
            process.wait(0.5)
            break
        with suppress(psutil.NoSuchProcess):
            peak = max([peak, *(child.memory_info().rss for child in process.children())])
    printed = process.stdout.read()
    if process.returncode:
        sys.exit(printed)
    return time.perf_counter() - started, peak / 1e6, printed


def job(title, source, folder, pixels, alone):
    options = ("-o", folder / "maps.zarr", "--overwrite", "--workers", WORKERS)
    seconds, peak, printed = watch("-m", "solarflow", "invert", source, *options)
    speed = float(re.search(r"([\d,]+) pixels/s", printed)[1].replace(",", ""))
    row(title, f"{pixels:,}", f"{seconds:.1f}", f"{speed:,.0f}", f"{speed / (WORKERS * alone):.0%}", f"{peak:.0f}")


def main(folder, repeats):
    print(machine())
    with connect(None, WORKERS) as client:
        write_store(simulate_sunspot(SIDE)[0], folder / "cube.zarr", client)
        cube = sf.open_stokes(folder / "cube.zarr")
        series = cube.assign(profiles=cube.profiles.expand_dims(time=repeats).chunk(time=1))
        write_store(series, folder / "series.zarr", client)
    for x in range(0, SIDE, 16):
        for column, profiles in enumerate(cube.profiles.isel(x=slice(x, x + 16)).transpose("x", "stokes", ...).values):
            slits.write(folder / "files", 30000 * profiles, x + column, shift=1)
    sample = cube.isel(x=slice(None, None, 8)).compute()
    alone, _ = rate(lambda: sf.invert(sample), SIDE * SIDE // 8)
    print(f"One core, in memory: {alone:,.0f} px/s")

    header(
        "`solarflow invert` from",
        "Pixels",
        "Whole command, s",
        "Job, px/s",
        "Of two cores in memory",
        "Peak per worker, MB",
    )
    job("a store", folder / "cube.zarr", folder, SIDE**2, alone)
    job(f"{SIDE} Level-1 files", folder / "files", folder, SIDE**2, alone)
    job("a store", folder / "series.zarr", folder, repeats * SIDE**2, alone)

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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 10)
