"""Compiled loops over sparse rows and groups that array operations cannot express efficiently."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mmea_evidence.sparse_ops.compilation import kernel

CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A CSR matrix as (indptr, indices, data). Only `search_entries` and `intersect_rows` need sorted indices."""
PREFETCH_DISTANCE = 4
"""The number of loop iterations between prefetching a row and reading it."""
CACHE_LINE_ENTRY_COUNT = 16
COLUMN_FILTER_MASK = 2**14 - 1
"""The hash mask of a Bloom filter of columns that fits the L1 cache."""
MAX_RANK_SORT_LENGTH = 256
SCAN_OFFSET_PRIME = 7919


def _define_prefetch(_: Any, array: Any, index: Any) -> Any:
    """Return the signature and the code generator of an LLVM prefetch of `array[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, arguments[1:])
        operands = [address, *map(ir.IntType(32), (0, 3, 1))]  # for reading, with high locality, into the data cache
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type), operands)

    return types.void(array, types.intp), generate_code


prefetch_element: Any = intrinsic(_define_prefetch)


@kernel
def prefetch_rows(x: CsrArrays, rows: np.ndarray, position: int) -> None:
    """Prefetch the rows of `x` that a loop over `rows`, now at `position`, reads next."""
    indptr, indices, data = x
    if position + 2 * PREFETCH_DISTANCE < len(rows):
        prefetch_element(indptr, rows[position + 2 * PREFETCH_DISTANCE])
        row = rows[position + PREFETCH_DISTANCE]
        for entry in range(indptr[row], indptr[row + 1], CACHE_LINE_ENTRY_COUNT):
            prefetch_element(indices, entry)
            prefetch_element(data, entry)


@kernel
def find_lower_bound(values: np.ndarray, low: int, high: int, target: int) -> int:
    """Find the first index in the sorted range `values[low:high]` whose value is at least `target`."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def search_entries(x: CsrArrays, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Find the entry index of each `x[rows[n], columns[n]]`, or -1 if it is not stored."""
    indptr, indices, _ = x
    result = np.empty(len(rows), np.int32)
    for n in range(len(rows)):
        end = indptr[rows[n] + 1]
        entry = find_lower_bound(indices, indptr[rows[n]], end, columns[n])
        result[n] = entry if entry < end and indices[entry] == columns[n] else -1
    return result


@kernel
def intersect_rows(x: CsrArrays, y: CsrArrays, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """List the columns that `x[left[n]]` and `y[right[n]]` share, as rows of (n, entry of `x`, entry of `y`).

    A row may repeat a column. The longer row is binary-searched, so a hub costs logarithmic time.
    """
    result = np.empty((len(left) + 16, 3), np.int32)
    size = 0
    for n in range(len(left)):
        short_start, short_end = x[0][left[n]], x[0][left[n] + 1]
        long_start, long_end = y[0][right[n]], y[0][right[n] + 1]
        short_indices, long_indices = x[1], y[1]
        short_column = 1
        if short_end - short_start > long_end - long_start:
            short_start, long_start = long_start, short_start
            short_end, long_end = long_end, short_end
            short_indices, long_indices = long_indices, short_indices
            short_column = 2
        low: int = long_start
        for short_entry in range(short_start, short_end):
            low = long_entry = find_lower_bound(long_indices, low, long_end, short_indices[short_entry])
            while long_entry < long_end and long_indices[long_entry] == short_indices[short_entry]:
                if size == len(result):
                    result = np.concatenate((result, result))
                result[size, 0] = n
                result[size, short_column] = short_entry
                result[size, 3 - short_column] = long_entry
                size += 1
                long_entry += 1
    return result[:size]


@kernel
def dot_sparse_rows(x: CsrArrays, y: CsrArrays, left: np.ndarray, right: np.ndarray, width: int) -> np.ndarray:
    """Compute the dot product of `x[left[n]]` and `y[right[n]]`, of `width` columns. Fastest if `left` is sorted."""
    x_indptr, x_indices, x_data = x
    y_indptr, y_indices, y_data = y
    result = np.empty(len(left), np.float32)
    dense_row = np.zeros(width + 1, np.float32)
    # `dense_row` may not fit the CPU cache. The filter redirects most absent columns to element 0, which stays zero.
    column_filter = np.zeros(COLUMN_FILTER_MASK + 1, np.uint8)
    for n in range(len(left)):
        prefetch_rows(y, right, n)
        i, j = left[n], right[n]
        if n == 0 or left[n - 1] != i:
            for entry in range(x_indptr[i], x_indptr[i + 1]):
                dense_row[np.uint32(x_indices[entry] + 1)] = x_data[entry]
                column_filter[x_indices[entry] & COLUMN_FILTER_MASK] = 1
        total = np.float32(0)
        for y_entry in range(np.uint32(y_indptr[j]), np.uint32(y_indptr[j + 1])):
            column = y_indices[y_entry]
            total += dense_row[np.uint32((column + 1) * column_filter[column & COLUMN_FILTER_MASK])] * y_data[y_entry]
        result[n] = total
        if n + 1 == len(left) or left[n + 1] != i:
            for entry in range(x_indptr[i], x_indptr[i + 1]):
                dense_row[np.uint32(x_indices[entry] + 1)] = 0
                column_filter[x_indices[entry] & COLUMN_FILTER_MASK] = 0
    return result


@kernel
def sum_shared_column_weights(
    x: CsrArrays, y: CsrArrays, left: np.ndarray, right: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Sum `weights` [3, columns] over the columns that `x[left[n]]` and `y[right[n]]` share. Return [3, pairs]."""
    x_indptr, x_indices, _ = x
    y_indptr, y_indices, _ = y
    result = np.empty((3, len(left)), np.float32)
    last_row_by_column = np.full(weights.shape[1], -1, np.int32)
    for n in range(len(left)):
        prefetch_rows(y, right, n)
        i, j = left[n], right[n]
        if n == 0 or left[n - 1] != i:
            for x_entry in range(x_indptr[i], x_indptr[i + 1]):
                last_row_by_column[np.uint32(x_indices[x_entry])] = i
        first_sum = second_sum = third_sum = np.float32(0)
        for y_entry in range(np.uint32(y_indptr[j]), np.uint32(y_indptr[j + 1])):
            column = np.uint32(y_indices[y_entry])
            is_shared = np.float32(last_row_by_column[column] == i)
            first_sum += is_shared * weights[0, column]
            second_sum += is_shared * weights[1, column]
            third_sum += is_shared * weights[2, column]
        result[0, n], result[1, n], result[2, n] = first_sum, second_sum, third_sum
    return result


@kernel
def dot_dense_rows(x: np.ndarray, y: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compute the dot product of `x[left[n]]` and `y[right[n]]` for each n, without copying the rows."""
    result = np.empty(len(left), np.float32)
    for n in range(len(left)):
        x_row, y_row = x[left[n]], y[right[n]]
        total = np.float32(0)
        for column in range(len(x_row)):
            total += np.float32(x_row[column]) * y_row[column]
        result[n] = total
    return result


@kernel
def _partition_range(scores: np.ndarray, items: np.ndarray, low: int, high: int, pivot: float, inclusive: bool) -> int:
    """Move the scores in `[low, high)` above `pivot`, or equal to it if `inclusive`, to the front. Return their end."""
    front = np.uint32(low)
    for n in range(np.uint32(low), np.uint32(high)):
        # The swap is unconditional, so there is no branch to mispredict.
        score, item = scores[n], items[n]
        scores[n], items[n] = scores[front], items[front]
        scores[front], items[front] = score, item
        front += np.uint32(score >= pivot if inclusive else score > pivot)
    return np.int64(front).item()


@kernel
def _select_top_k(scores: np.ndarray, items: np.ndarray, size: int, k: int) -> int:
    """Move the `k` highest of the first `size` scores and their `items` to the front. Return their count."""
    low, high = 0, size
    while low < k < high:
        first, middle, last = scores[low], scores[(low + high) >> 1], scores[high - 1]
        is_k_near_front = 4 * (k - low) < high - low
        pivot = max(first, middle, last) if is_k_near_front else max(min(first, middle), min(max(first, middle), last))
        boundary = _partition_range(scores, items, low, high, pivot, False)
        if boundary > k:
            high = boundary
        elif boundary > low:
            low = boundary
        else:  # the pivot is the maximum, so the scores equal to it come next
            low = max(_partition_range(scores, items, low, high, pivot, True), low + 1)
    return min(size, k)


@kernel
def _compute_tie_breaker(row: int, column: int) -> np.float32:
    """Hash `row` and `column` to a factor near 1, so that different rows retrieve different tied columns."""
    hashed = ((row * 40503 + 7) * (column * 30011 + 13) * 2654435761 >> 13) & 1023
    return np.float32(1) + np.float32(1e-7) * np.float32(hashed)


@kernel
def _argsort_costs(costs: np.ndarray) -> np.ndarray:
    """Argsort the positive float32 `costs`, which are overwritten. Short arrays use a branch-free rank sort."""
    if len(costs) > MAX_RANK_SORT_LENGTH:
        return np.argsort(costs)
    order = np.empty(len(costs), np.int64)
    sort_keys = costs.view(np.int32)
    for n in range(len(sort_keys)):
        sort_keys[n] = sort_keys[n] & -MAX_RANK_SORT_LENGTH | n  # makes the keys distinct
    for n, key in enumerate(sort_keys):
        rank = np.int32(0)
        for other in range(len(sort_keys)):
            rank = np.int32(rank + (sort_keys[other] < key))
        order[rank] = n
    return order


@kernel
def find_top_k_products(
    x: CsrArrays, index: CsrArrays, rows: np.ndarray, width: int, k: int, budget: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the `k` largest entries in each of `rows` of `x @ index`, as (row, column, value).

    Both matrices are positive, and `index` has `width` columns. For each row, at most `budget` entries of `index` are
    read, from the posting lists with the highest weight per entry. Within that budget the result is exact.
    """
    x_indptr, x_indices, x_data = x
    list_starts, postings, posting_weights = index
    totals = np.zeros(width, np.float32)
    items = np.empty(width + 1, np.int32)
    scores = np.empty(width, np.float32)
    result_rows = np.empty(len(rows) * k, np.int32)
    result_columns = np.empty(len(rows) * k, np.int32)
    result_scores = np.empty(len(rows) * k, np.float32)
    result_count = 0
    for row in rows:
        keys = x_indices[x_indptr[row] : x_indptr[row + 1]]
        key_weights = x_data[x_indptr[row] : x_indptr[row + 1]]
        lengths = list_starts[keys + 1] - list_starts[keys]
        for key in keys:
            prefetch_element(postings, list_starts[key])
            prefetch_element(posting_weights, list_starts[key])
        fits_budget = lengths.sum() <= budget
        order = np.arange(len(keys)) if fits_budget else _argsort_costs(lengths.astype(np.float32) / key_weights)
        item_count, remaining_budget = 0, budget
        for position in order:
            read_count = min(lengths[position], remaining_budget)
            # Each row reads a different range of a truncated list.
            offset = np.int64(row) * SCAN_OFFSET_PRIME % (lengths[position] - read_count + 1)
            start = list_starts[keys[position]] + offset
            for entry in range(np.uint32(start), np.uint32(start + read_count)):
                column = np.uint32(postings[entry])
                items[item_count] = column
                item_count += totals[column] == 0
                totals[column] += key_weights[position] * posting_weights[entry] + np.float32(1e-20)
            remaining_budget -= read_count
            if remaining_budget == 0:
                break
        for n in range(item_count):
            scores[n] = totals[items[n]] * _compute_tie_breaker(row, items[n])
            totals[items[n]] = 0
        for n in range(_select_top_k(scores, items, item_count, k)):
            result_rows[result_count] = row
            result_columns[result_count] = items[n]
            result_scores[result_count] = scores[n]
            result_count += 1
    return result_rows[:result_count], result_columns[:result_count], result_scores[:result_count]


@kernel
def mask_top_k_by_group(group: np.ndarray, score: np.ndarray, k: int) -> np.ndarray:
    """Return a mask of the entries whose `score` is among the `k` highest of their `group`."""
    group_count = group.max() + 1 if len(group) else 0
    group_ends = np.zeros(group_count + 1, np.int64)
    for group_index in group:
        group_ends[group_index + 1] += 1
    group_ends = np.cumsum(group_ends)
    items = np.empty(len(group), np.int32)
    grouped_scores = np.empty(len(group), np.float32)
    for n, group_index in enumerate(group):
        items[group_ends[group_index]] = n
        grouped_scores[group_ends[group_index]] = score[n]
        group_ends[group_index] += 1
    mask = np.zeros(len(group), np.bool_)
    start = 0
    for end in group_ends[:group_count]:
        for n in range(_select_top_k(grouped_scores[start:end], items[start:end], end - start, k)):
            mask[items[start + n]] = True
        start = end
    return mask


@kernel
def accumulate_by_group(group: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum `values` for each of `size` groups. `np.bincount` would copy both arrays to 64 bits and hold the GIL."""
    sums = np.zeros(size)
    for n, group_index in enumerate(group):
        sums[group_index] += values[n]
    return sums.astype(np.float32)


@kernel
def max_by_group(group: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Return the maximum of 0 and the `values` in each of `size` groups."""
    maxima = np.zeros(size, np.float32)
    for n, group_index in enumerate(group):
        maxima[group_index] = max(maxima[group_index], values[n])
    return maxima


@kernel
def sum_over_subgroup(group: np.ndarray, subgroup: np.ndarray, values: np.ndarray, subgroup_count: int) -> np.ndarray:
    """Return for each entry the sum of the `values` with the same `group` and `subgroup`. `group` must be sorted."""
    sums = np.zeros(subgroup_count, np.float32)
    result = np.empty(len(group), np.float32)
    start = 0
    for end in range(1, len(group) + 1):
        sums[subgroup[end - 1]] += values[end - 1]
        if end == len(group) or group[end] != group[start]:
            for n in range(start, end):
                result[n] = sums[subgroup[n]]
            for n in range(start, end):
                sums[subgroup[n]] = 0
            start = end
    return result


@kernel
def multiply_sparse_dense(x: CsrArrays, dense: np.ndarray) -> np.ndarray:
    """Compute `x @ dense`, several times faster than SciPy's product, which is not vectorized."""
    indptr, indices, data = x
    result = np.zeros((len(indptr) - 1, dense.shape[1]), np.float32)
    for row in range(len(result)):
        result_row = result[row]
        for entry in range(indptr[row], indptr[row + 1]):
            weight, dense_row = data[entry], dense[indices[entry]]
            for column in range(len(result_row)):
                result_row[column] += weight * dense_row[column]
    return result


@kernel
def rank_top_k_by_group(group: np.ndarray, score: np.ndarray, size: int, k: int) -> np.ndarray:
    """Return [`size`, `k`] indices of each group's entries by descending `score`, padded with -1."""
    result = np.full((size, k), -1, np.int32)
    for n, group_index in enumerate(group):
        ranking = result[group_index]
        rank = k
        while rank and (ranking[rank - 1] < 0 or score[ranking[rank - 1]] < score[n]):
            rank -= 1
            if rank < k - 1:
                ranking[rank + 1] = ranking[rank]
        if rank < k:
            ranking[rank] = n
    return result
