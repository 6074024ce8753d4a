"""Memoization of the data that several comparators derive from the same graph."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, cast
from weakref import WeakKeyDictionary

import attrs


def memoize_weakly[F: Callable[..., Any]](function: F) -> F:
    """Cache `function(owner, *configs)` by the option values of `configs`, until `owner` is garbage-collected.

    Comparators run in parallel threads and share the result, so they must not modify it.
    """
    results_by_owner = WeakKeyDictionary[Any, dict[Any, Any]]()
    lock = threading.Lock()

    @wraps(function)
    def get_result(owner: Any, *configs: Any) -> Any:
        key = tuple(attrs.astuple(config) for config in configs)
        with lock:
            results = results_by_owner.setdefault(owner, {})
            if key not in results:
                results[key] = function(owner, *configs)
            return results[key]

    return cast(F, get_result)
