"""Just-in-time compilation of kernels with numba, and its disk cache."""

import hashlib
import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numpy as np
from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import is_jitted

log = logging.getLogger("mmea")


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, to machine code that releases the GIL and checks no bounds.

    The code is cached beside the source or in the user's cache directory. If neither is writable, every process
    compiles it again. Inner loops cast indices to unsigned integers, which removes the check for negative indices.
    """
    dispatcher: Any = njit(nogil=True, fastmath=True, error_model="numpy")(function)
    with suppress(RuntimeError):
        dispatcher._cache = _DependencyAwareCache(function)
    _compilation_logger.dispatchers.add(dispatcher)
    return cast(F, dispatcher)


class _DependencyAwareCache(FunctionCache):
    """A cache whose key covers the kernels and constants that are inlined from other modules.

    numba's own key covers only the source file of the cached function.
    """

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), _hash_dependencies(self._py_func))


@cache
def _hash_dependencies(function: FunctionType) -> str:
    """Hash the source file of `function`, the global constants that it reads and, recursively, its callees."""
    digest = hashlib.sha256(_read_module_source(function.__module__))
    for value in _iterate_globals(function):
        if is_jitted(value) and value.py_func is not function:
            digest.update(_hash_dependencies(value.py_func).encode())
        elif isinstance(value, int | float | tuple | np.generic):
            digest.update(repr(value).encode())
    return digest.hexdigest()


@cache
def _read_module_source(module_name: str) -> bytes:
    return Path(inspect.getfile(sys.modules[module_name])).read_bytes()


def _iterate_globals(function: FunctionType) -> Iterator[Any]:
    """Yield the global values that `function` refers to, by name or as attributes of a module."""
    names = _list_referenced_names(function.__code__)
    for name in names:
        value = function.__globals__.get(name)
        if isinstance(value, ModuleType):
            yield from map(vars(value).get, names)
        else:
            yield value


def _list_referenced_names(code: CodeType) -> list[str]:
    nested_code = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for nested in nested_code for name in _list_referenced_names(nested))]


class _CompilationLogger(event.Listener):
    """Logs one line for each process, when the first of `dispatchers` misses the cache."""

    def __init__(self) -> None:
        self.dispatchers: set[Any] = set()
        self.has_logged = False

    def on_start(self, compile_event: event.Event) -> None:
        # numba holds its compiler lock here, so only one thread can log.
        if not self.has_logged and compile_event.data["dispatcher"] in self.dispatchers:
            self.has_logged = True
            log.info("Compiling the matcher's kernels, which takes up to a minute. Later runs use the cached code.")

    def on_end(self, compile_event: event.Event) -> None:
        pass


_compilation_logger = _CompilationLogger()
event.register("numba:compile", _compilation_logger)
