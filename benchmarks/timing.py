import os
import platform
import time
from pathlib import Path

REAL_DATA = Path(os.environ.get("SOLARFLOW_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def rate(function, count, repeats=3):
    """Items per second at best, and the result. The first call may compile, which taking the best leaves out."""
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - started)
    return count / best, result


def machine():
    from llvmlite.binding import get_host_cpu_name

    cpu = os.environ.get("NUMBA_CPU_NAME", get_host_cpu_name())
    return f"{cpu}, {os.cpu_count()} cores, Python {platform.python_version()}"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
