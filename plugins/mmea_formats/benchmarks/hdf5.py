"""Image vectors in an HDF5 file that has a dataset for each entity."""

import logging
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pyfive

from mmea import Features, MMEAError, refuse_beyond_memory
from mmea_formats.files.decoding import MAX_WIDTH

log = logging.getLogger("mmea")


def read_hdf5(path: Path, keys: Iterable[str | None]) -> Features | None:
    """Read a row for each of `keys` from `path`. A row is missing if its key is None or absent, or it is all zeros."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"), np.errstate(over="ignore"):
            vectors = _stack_vectors(DatasetIndex(pyfive.File(file)), list(keys), path)
    except MMEAError:
        raise
    except Exception as error:  # pyfive raises arbitrary exception types for a corrupt file
        raise MMEAError(f"{path}: is not a readable HDF5 file of vectors ({error})") from error
    if vectors is None:
        log.warning("%s: holds no vector of any entity of its graph", path)
        return None
    return Features(vectors, vectors.any(1))


def _stack_vectors(index: DatasetIndex, keys: Sequence[str | None], path: Path) -> NDArray[np.float32] | None:
    """Copy the dataset of each of `keys` into a row of one matrix, or return None if `index` has none of them."""
    vectors = None
    for row, key in enumerate(keys):
        if key is None or (dataset := index.find_dataset(key)) is None:
            continue
        if vectors is None and 0 < dataset.size <= MAX_WIDTH:
            refuse_beyond_memory(4 * len(keys) * dataset.size, f"reading {path}", "")
            vectors = np.zeros((len(keys), dataset.size), np.float32)
        if vectors is None or dataset.size != vectors.shape[1]:
            raise MMEAError(f"{path}: {key} is not a vector as wide as the others and within {MAX_WIDTH:,}")
        vectors[row] = np.ravel(dataset[...])
        if not np.isfinite(vectors[row]).all():
            raise MMEAError(f"{path}: the vector {key} holds NaN or infinity")
    return vectors


class DatasetIndex:
    """Resolves keys such as /m/027rn through nested HDF5 groups, and caches each group's listing."""

    def __init__(self, file: pyfive.File) -> None:
        self.groups: dict[tuple[str, ...], Any] = {(): (file, set(file))}

    def find_dataset(self, key: str) -> pyfive.Dataset | None:
        """Return the dataset at the slash-separated `key`, or None."""
        parts = tuple(filter(None, key.split("/")))
        node = None
        for depth, part in enumerate(parts):
            group, member_names = self.groups.get(parts[:depth], (None, ()))
            if part not in member_names:
                return None
            if parts[: depth + 1] not in self.groups and isinstance(node := group[part], pyfive.Group):
                self.groups[parts[: depth + 1]] = node, set(node)
        return node if isinstance(node, pyfive.Dataset) else None
