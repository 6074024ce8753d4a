"""Tables keyed by string hashes, in which an excerpt looks up term frequencies of the whole graphs."""

import numpy as np
import polars as pl

from mmea_evidence.comparison.comparators.strings import PackedStrings, extend_hash, pack_strings
from mmea_evidence.sparse_ops.kernels import kernel


@kernel
def _hash_packed_strings(texts: PackedStrings) -> np.ndarray:
    starts, points = texts
    hashes = np.zeros(len(starts) - 1, np.int64)
    for text in range(len(hashes)):
        for point in points[starts[text] : starts[text + 1]]:
            hashes[text] = extend_hash(hashes[text], int(point))
    return hashes


def hash_strings(texts: pl.Series) -> np.ndarray:
    """Hash each of `texts` to an int64. Unlike the hashes of Polars, these are stable across versions."""
    return _hash_packed_strings(pack_strings(texts))


def build_lookup_table(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Build a [2, distinct hashes] array of the sorted `hashes` and the first of `values` for each."""
    distinct_hashes, first_indices = np.unique(hashes, return_index=True)
    return np.stack([distinct_hashes, values[first_indices].astype(np.int64)])


def build_frequency_table(hashes: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Build a lookup table of the `frequencies` above 1. An excerpt counts single occurrences itself."""
    is_repeated = frequencies > 1
    return build_lookup_table(hashes[is_repeated], frequencies[is_repeated])


def look_up_values(table: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return the value of each of `hashes` in the lookup `table`, or 0 if it is absent."""
    if not table.size:
        return np.zeros(len(hashes), np.int64)
    indices = np.searchsorted(table[0, :-1], hashes)
    return table[1, indices] * (table[0, indices] == hashes)
