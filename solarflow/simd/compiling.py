"""The numba options of every kernel."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Serial and without the GIL, as Dask owns the threads. No option that would assume NaN away.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # numba notices a change in the function's own file only, and would run stale copies of the
    # functions it calls. Its cache files are named after __qualname__.
    function.__qualname__ += "_" + _source_digest()
    return cast(Function, njit(cache=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Compile a function that only kernels call. It may not allocate or return arrays."""
    return cast(Function, njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Like `routine`, but merged into its caller so that values stay in registers."""
    return cast(Function, njit(_nrt=False, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[1]
    sources = [package / "variables.py"]
    sources += [path for path in sorted(package.glob("*/**/*.py")) if b"solarflow.simd" in path.read_bytes()]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
