"""Pickled `{id: vector}` dictionaries, read without executing their code.

numpy's reconstructors would build object arrays from raw bytes, so proxies that accept only numbers replace them.
"""

import pickle
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmea import MMEAError
from mmea_formats.files.decoding import MAX_WIDTH, quote_value, validate_expansion, validate_file_size

MAX_INTEGER_BITS = 127


class DtypeProxy:
    """A replacement for `numpy.dtype` that accepts only numeric types."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[fiub][1248]", code):
            raise pickle.UnpicklingError(f"it holds an array of type {quote_value(code)}, and not of numbers")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class ArrayProxy:
    """A replacement for `numpy.ndarray`."""

    def __init__(self, *_: object) -> None:
        self.values = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype_proxy, _, buffer = state
        self.values = _build_array(buffer, dtype_proxy, shape)


@cache
def _encode_latin1(text: str) -> bytes:
    """Convert a Python 2 byte string. The result is cached, since a pickle can reference one `text` many times."""
    return text.encode("latin1")


def _build_dict(items: Any = ()) -> dict[Any, Any]:
    """Replace `OrderedDict`. The `items` of Python 2 are cleared, so that a pickle cannot copy them repeatedly."""
    dictionary = dict(items)
    if items:
        items.clear()
    return dictionary


def _build_array(buffer: Any, dtype_proxy: DtypeProxy, shape: Any = -1, *_: object) -> NDArray[Any]:
    data = _encode_latin1(buffer) if isinstance(buffer, str) else buffer
    return np.frombuffer(data, dtype_proxy.dtype).reshape(shape)


# Lambdas wrap the proxies, because a pickle can set attributes on any object that it looks up.
ALLOWED_GLOBALS = {
    ("numpy", "dtype"): lambda *arguments: DtypeProxy(*arguments),
    ("numpy", "ndarray"): None,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: ArrayProxy(),
    ("numpy.core.multiarray", "scalar"): lambda dtype_proxy, buffer: _build_array(buffer, dtype_proxy).item(),
    ("numpy.core.numeric", "_frombuffer"): lambda *arguments: _build_array(*arguments),
    ("_codecs", "encode"): lambda text, _: _encode_latin1(text),
    ("collections", "OrderedDict"): lambda *items: _build_dict(*items),
}


class RestrictedUnpickler(pickle.Unpickler):
    """An unpickler that resolves only `ALLOWED_GLOBALS`."""

    def find_class(self, module: str, name: str) -> Any:
        """Return the proxy for `module.name`, and raise if there is none."""
        key = (module.replace("numpy._core", "numpy.core"), name)
        if key not in ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it would run {quote_value(f'{module}.{name}')}; only arrays are allowed")
        return ALLOWED_GLOBALS[key]


def read_vectors(path: Path) -> dict[int, NDArray[Any]]:
    """Read vectors of equal width, by id, from the pickle at `path`."""
    content = _load_pickle(path)
    if not isinstance(content, dict):
        raise MMEAError(f"{path}: expected a dictionary from ids to vectors")
    vectors: dict[int, NDArray[Any]] = {}
    width = None
    for key, value in content.items():
        entity_id = _parse_id(key, path)
        vector = _parse_vector(value, entity_id, path)
        if width is None:
            width = vector.size
            if width > MAX_WIDTH:
                raise MMEAError(f"{path}: the vector of id {key} is wider than the limit of {MAX_WIDTH:,}")
            validate_expansion(path, path.stat().st_size, 4 * len(content) * width)  # ids can share one vector
        if vector.size != width:
            raise MMEAError(f"{path}: the vector of id {key} is {vector.size} wide, and those before it {width}")
        vectors[entity_id] = vector
    return vectors


def _load_pickle(path: Path) -> Any:
    try:
        validate_file_size(path, path.stat().st_size)
        with path.open("rb") as file:
            return RestrictedUnpickler(file, encoding="latin1").load()
    except MMEAError:
        raise
    except Exception as error:  # a corrupt pickle raises arbitrary exception types
        raise MMEAError(f"{path}: is not a readable pickle of vectors: {error or type(error).__name__}") from error
    finally:
        _encode_latin1.cache_clear()


def _is_number(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= MAX_INTEGER_BITS)


def _parse_id(key: Any, path: Path) -> int:
    if not (isinstance(key, str) or _is_number(key)) or not re.fullmatch("[0-9]{1,18}", str(key)):
        raise MMEAError(
            f"{path}: a key is not an id: {quote_value(key) if isinstance(key, str) else type(key).__name__}"
        )
    return int(key)


def _parse_vector(value: Any, entity_id: int, path: Path) -> NDArray[Any]:
    """Convert `value`, an array with one long axis or a sequence of numbers, to a 1-D array."""
    if isinstance(value, list | tuple) and all(map(_is_number, value)):
        value = np.array(value, float)
    vector = value.values if isinstance(value, ArrayProxy) else value
    if not isinstance(vector, np.ndarray) or not vector.size or vector.size not in vector.shape:
        raise MMEAError(f"{path}: the entry of id {entity_id} is not a vector of numbers")
    return vector.ravel()
