"""All that solarflow uses of numba beyond its documented interfaces. Look here first if a new numba breaks it."""

import pickle
from typing import Any, Protocol

from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.core.typing.templates import AbstractTemplate as AbstractTemplate
from numba.core.typing.templates import infer_global as infer_global
from numba.cpython.unsafe.numbers import leading_zeros as leading_zeros
from numba.np.arrayobj import populate_array

#: The option that compiles a function without reference counting.
NO_REFERENCE_COUNTS = {"_nrt": False}


class CodeStore(Protocol):
    """Keeps one function's machine code, for each variant of argument types and processor."""

    def load(self, variant: str) -> bytes | None: ...

    def save(self, variant: str, code: bytes) -> None: ...


def cache_in(store: CodeStore, compiled: Any) -> None:
    """Make a function from `njit` look in the store before it compiles, and save there afterwards."""
    compiled._cache = _StoreAdapter(store)


def array_over(context: Any, builder: Any, kind: Any, data: Any, shape: Any, strides: Any, itemsize: Any) -> Any:
    """Generate a numba array over memory that it does not own."""
    array = context.make_array(kind)(context, builder)
    populate_array(array, builder.bitcast(data, array.data.type), shape, strides, itemsize, meminfo=None)
    return array._getvalue()


class _StoreAdapter(NullCache):
    def __init__(self, store: CodeStore) -> None:
        self.store = store

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        code = _is_ours(signature) and self.store.load(_variant(signature, context))
        return CompileResult._rebuild(context, *pickle.loads(code)) if code else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if _is_ours(signature) and not result.library.has_dynamic_globals:  # addresses hold in this process only
            self.store.save(_variant(signature, result.target_context), dumps(result._reduce()))


def _is_ours(signature: Any) -> bool:
    """Another package's class brings code into the kernel that no checksum here covers."""
    classes = (kind.instance_class for kind in signature if hasattr(kind, "instance_class"))
    return all(kind.__module__.startswith("solarflow.") for kind in classes)


def _variant(signature: Any, context: Any) -> str:
    return f"{[str(kind) for kind in signature]} {context.codegen().magic_tuple()}"
