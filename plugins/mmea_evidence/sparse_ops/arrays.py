"""Operations on arrays and CSR matrices, with float32 values and 32-bit indices."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from mmea_evidence.sparse_ops import kernels

F32 = np.float32
THREAD_COUNT: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
BLOCK_SIZE = 2048
"""The alignment of batches, which makes the rounding of matrix products independent of the thread count."""
MAX_BATCH_SIZE = 200_000
MIN_ROW_BLOCK_SIZE = 4096
MAX_ROW_BLOCK_COUNT = 64
STACKING_BLOCK_SIZE = 2**16
MAX_ABSOLUTE_LOG_ODDS = 60


def build_matrix(values: Any, row: np.ndarray, column: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """Build a CSR matrix with `values` at (`row`, `column`). Duplicate entries are summed."""
    data = np.broadcast_to(values, len(row)).astype(F32)
    return sp.csr_array((data, (row.astype(np.int32), column.astype(np.int32))), shape=shape)


def build_indicator(row: np.ndarray, column: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """Build a binary CSR matrix with a 1 at each (`row`, `column`)."""
    return build_matrix(1, row, column, shape).sign()


def get_csr_arrays(x: sp.csr_array) -> kernels.CsrArrays:
    """Return (indptr, indices, data) of `x` with fixed dtypes, so that each kernel compiles once."""
    return np.asarray(x.indptr, np.int32), np.asarray(x.indices, np.int32), np.asarray(x.data, F32)


def get_row_indices(x: sp.csr_array) -> np.ndarray:
    """Return the row index of each stored entry of `x`."""
    return np.repeat(np.arange(x.shape[0], dtype=np.int32), np.diff(x.indptr))


def scale_matrix(x: sp.csr_array, row: Any = None, column: Any = None) -> sp.csr_array:
    """Return `diag(row) @ x @ diag(column)`, without the entries that become zero."""
    result = x.astype(F32)
    if row is not None:
        result.data *= np.repeat(row, np.diff(x.indptr))
    if column is not None:
        result.data *= column[result.indices]
    result.eliminate_zeros()
    return result


def mask_rows(x: sp.csr_array, row_mask: np.ndarray) -> sp.csr_array:
    """Return `x` with the rows outside `row_mask` emptied."""
    if row_mask.all():
        return x
    selected = x[np.flatnonzero(row_mask)]
    indptr = selected.indptr[np.r_[0, np.cumsum(row_mask)]]
    return sp.csr_array((selected.data, selected.indices, indptr), x.shape)


def sum_by_group(group: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum `values` for each of `size` groups, where `group` is the group index of each value."""
    return kernels.accumulate_by_group(np.ascontiguousarray(group, np.int32), np.ascontiguousarray(values, F32), size)


def broadcast_group_sums(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each entry the sum of `values` over all entries with its element of `groups`."""
    return sum_by_group(groups, values, groups.max(initial=0) + 1)[groups]


def compute_row_norms(x: Any) -> np.ndarray:
    """Compute the L2 norm of each row of the sparse or dense matrix `x`."""
    if sp.issparse(x):
        return np.sqrt(sum_by_group(get_row_indices(x), x.data**2, x.shape[0]))
    return np.sqrt(np.einsum("ij,ij->i", x, x))


def normalize_rows(x: Any, min_norm: float = 1e-6) -> Any:
    """Divide each row of the sparse or dense matrix `x` by its L2 norm, or by `min_norm` if that is larger."""
    scale = 1 / np.maximum(compute_row_norms(x), F32(min_norm))
    return scale_matrix(x, scale) if sp.issparse(x) else x * scale[:, None]


def compute_row_products(x: sp.csr_array, y: sp.csr_array, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compute the dot product of `x[left[n]]` and `y[right[n]]` for each n."""
    return kernels.dot_sparse_rows(get_csr_arrays(x), get_csr_arrays(y), left, right, x.shape[1])


def gather_row_entries(indptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the entries in `rows` of a CSR matrix, as (index into `rows`, index into the matrix's data)."""
    entry_counts = indptr[rows + 1] - indptr[rows]
    row_positions = np.repeat(np.arange(len(rows), dtype=np.int32), entry_counts)
    offsets = indptr[rows] + entry_counts - np.cumsum(entry_counts)
    return row_positions, np.arange(len(row_positions)) + offsets[row_positions]


def keep_top_k_per_row(x: sp.csr_array, k: int) -> sp.csr_array:
    """Return a copy of `x` with only the `k` largest entries of each row."""
    result = x.astype(F32)
    result.data *= kernels.mask_top_k_by_group(get_row_indices(result), result.data, k)
    result.eliminate_zeros()
    return result


def log1p_clipped(x: np.ndarray) -> np.ndarray:
    """Compute `log(1 + max(x, 0))`, for counts that rounding may have made negative."""
    return np.log(1 + np.maximum(x, 0, dtype=F32))  # several times faster than np.log1p


def expit(x: np.ndarray) -> np.ndarray:
    """Apply the logistic function to `x`, without the import time of scipy.special."""
    return 1 / (1 + np.exp(-x.clip(-MAX_ABSOLUTE_LOG_ODDS, MAX_ABSOLUTE_LOG_ODDS)))


def make_slices(size: int, step: int) -> list[slice]:
    """Cover `size` items with slices of length `step`. There is at least one, so that results can be concatenated."""
    return [slice(start, start + step) for start in range(0, max(size, 1), step)]


def map_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to each of `items`, on at most NUMBA_NUM_THREADS threads."""
    if THREAD_COUNT == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(function, items))


def limit_blas_threads() -> threadpool_limits:
    """Return a context that limits BLAS to one thread, as its threads would only spin beside `map_threads`."""
    return threadpool_limits(1, "blas")


def map_batches(function: Callable[[slice], np.ndarray], size: int) -> np.ndarray:
    """Apply `function` in parallel to slices of `size` items, and concatenate the results.

    Every thread gets the same number of slices, which start at multiples of `BLOCK_SIZE`.
    """
    batch_count = THREAD_COUNT * (size // (THREAD_COUNT * MAX_BATCH_SIZE) + 1)
    batch_size = BLOCK_SIZE * (size // (batch_count * BLOCK_SIZE) + 1)
    return np.concatenate(map_threads(function, make_slices(size, batch_size)))


def build_row_blocks(function: Callable[[slice], sp.csr_array], size: int) -> sp.csr_array:
    """Build a matrix of `size` rows by calling `function` for each slice of rows, which keeps temporaries small."""
    blocks = make_slices(size, max(MIN_ROW_BLOCK_SIZE, size // MAX_ROW_BLOCK_COUNT))
    return sp.vstack(map_threads(function, blocks), format="csr")


def stack_horizontally(matrices: list[sp.csr_array]) -> sp.csr_array:
    """Concatenate the columns of `matrices` block by block, as `sp.hstack` would copy all of them twice."""
    indptr = np.sum([x.indptr for x in matrices], axis=0, dtype=np.int32)
    row_count = len(indptr) - 1
    data = np.empty(indptr[-1], F32)
    indices = np.empty(indptr[-1], np.int32)
    for rows in make_slices(row_count, STACKING_BLOCK_SIZE):
        block = sp.hstack([x[rows] for x in matrices], format="csr")
        entries = slice(indptr[rows.start], indptr[rows.start] + block.nnz)
        data[entries] = block.data
        indices[entries] = block.indices
    return sp.csr_array((data, indices, indptr), (row_count, sum(x.shape[1] for x in matrices)))


def find_entry_indices(x: sp.csr_array, row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Find the index of each `x[row[n], column[n]]` in `x.data`, or -1. The indices of `x` must be sorted."""
    rows, columns = np.ascontiguousarray(row, np.int32), np.ascontiguousarray(column, np.int32)
    return kernels.search_entries(get_csr_arrays(x), rows, columns)


def get_entries(x: sp.csr_array, row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Return `x[row[n], column[n]]` for each n. The indices of `x` must be sorted."""
    entries = find_entry_indices(x, row, column)
    return np.where(entries < 0, F32(0), get_csr_arrays(x)[2][entries] if x.nnz else F32(0))


def sort_unique(x: np.ndarray) -> np.ndarray:
    """Return the distinct values of the non-negative array `x` in order. `np.unique` hashes, which is slower."""
    x = np.sort(x)
    return x[np.diff(x, prepend=-1) > 0]


def encode_pairs(row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Encode each (`row`, `column`) as one int64 that sorts by row and then by column."""
    return row.astype(np.int64) << 32 | column


def decode_pairs(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of `pairs`, the result of `encode_pairs`."""
    return (pairs >> 32).astype(np.int32), pairs.astype(np.int32)
