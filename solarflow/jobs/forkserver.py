"""A head start for the workers of an embedded cluster. This module imports nothing heavy."""

import multiprocessing
import os
from multiprocessing import forkserver

#: Dask would have glibc return freed memory at once, and each tile would fault its buffers in again.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20)}
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_MODULES = [
    "distributed.nanny",
    "solarflow.jobs.tile",
    "solarflow.operations.invert",
    "solarflow.operations.open_stokes",
]
_method = "spawn"


def prepare_workers() -> None:
    """Import what workers need in a fork server, on another core, while this process opens the input.

    They then start at once, which on a million pixels saves a good part of the command's time.
    """
    global _method
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return
    added = {name: value for name, value in (ALLOCATOR | _ONE_THREAD).items() if name not in os.environ}
    os.environ.update(added)
    try:
        forkserver.set_forkserver_preload(_MODULES)
        forkserver.ensure_running()
        _method = "forkserver"
    except OSError:  # its socket is in TMPDIR, and a socket's path has room for only about 100 bytes
        _method = "spawn"
    finally:
        for name in added:
            del os.environ[name]


def start_method() -> str:
    """How `multiprocessing` should start workers."""
    return _method
