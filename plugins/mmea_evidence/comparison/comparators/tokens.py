"""Kernels that tokenize values and intersect the token sets of two records."""

# numba types these loops, and mixes integer types that mypy keeps apart.
# mypy: disable-error-code="arg-type, assignment, call-arg, call-overload, index"
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mmea_evidence.comparison.comparators.strings import HYPHEN, SPACE, PackedStrings, extend_hash, is_digit
from mmea_evidence.sparse_ops.kernels import kernel, prefetch_rows

TRIGRAM_TOKENS, WORD_TOKENS, CODE_TOKENS = range(3)
TokenBags = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A CSR matrix of records by tokens, whose data is a bitmask of the fields that contain the token."""


@kernel
def _append_trigrams(points: np.ndarray, hashes: np.ndarray, size: int) -> int:
    """Write the 3-grams of each space-padded word in `points` to `hashes` from index `size`. Return the new size."""
    first, second = SPACE, SPACE
    for position in range(len(points) + 1):
        point = np.int64(points[position]) if position < len(points) else SPACE
        if point != HYPHEN:
            hashes[size] = extend_hash(extend_hash(extend_hash(0, first), second), point)
            size += second != SPACE
            first, second = second, point
    return size


@kernel
def _append_words(points: np.ndarray, hashes: np.ndarray, size: int) -> int:
    """Write the words in `points`, and the parts of hyphenated words, to `hashes` from `size`. Return the new size."""
    word_hash = part_hash = 0
    for position in range(len(points) + 1):
        point = np.int64(points[position]) if position < len(points) else SPACE
        if point not in (SPACE, HYPHEN):
            word_hash = extend_hash(word_hash, point)
            part_hash = extend_hash(part_hash, point)
            continue
        if point == HYPHEN or part_hash != word_hash:
            hashes[size] = part_hash
            size += 1
        if point == SPACE:
            hashes[size] = word_hash
            size += 1
            word_hash = 0
        part_hash = 0
    return size


@kernel
def _append_codes(points: np.ndarray, hashes: np.ndarray, size: int, min_length: int) -> int:
    """Write the codes in `points` to `hashes` from index `size`. Return the new size.

    A code is a word of at least `min_length` characters with a digit. Its prefix up to the last digit is a code too,
    as retailers append letters to model numbers.
    """
    word_hash = prefix_hash = length = 0
    has_digit = False
    for position in range(len(points) + 1):
        point = np.int64(points[position]) if position < len(points) else SPACE
        if point == SPACE:
            hashes[size] = word_hash
            size += has_digit and length >= min_length
            if prefix_hash and prefix_hash != word_hash:
                hashes[size] = prefix_hash
                size += 1
            word_hash = prefix_hash = length = 0
            has_digit = False
        elif point != HYPHEN:
            word_hash = extend_hash(word_hash, point)
            has_digit |= is_digit(point)
            length += 1
            prefix_hash = word_hash if is_digit(point) and length >= min_length else prefix_hash
    return size


@kernel
def hash_tokens(
    texts: PackedStrings, text_mask: np.ndarray, kind: int, min_code_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split the `texts` in `text_mask` into tokens of `kind`. Return each text's start offset, and the token hashes.

    Hyphens are ignored, so that TF-TV1022 equals TFTV1022.
    """
    starts, points = texts
    token_starts = np.zeros(len(starts), np.int64)
    hashes = np.empty(len(points) + 2 * len(starts), np.int64)
    size = 0
    for text in range(len(starts) - 1):
        if text_mask[text]:
            text_points = points[starts[text] : starts[text + 1]]
            if kind == TRIGRAM_TOKENS:
                size = _append_trigrams(text_points, hashes, size)
            elif kind == WORD_TOKENS:
                size = _append_words(text_points, hashes, size)
            else:
                size = _append_codes(text_points, hashes, size, min_code_length)
        token_starts[text + 1] = size
    return token_starts, hashes[:size]


@kernel
def build_token_bags(
    record_starts: np.ndarray,
    fact_values: np.ndarray,
    fact_fields: np.ndarray,
    token_starts: np.ndarray,
    tokens: np.ndarray,
    vocabulary_size: int,
) -> TokenBags:
    """Collect the distinct `tokens` of each record's `fact_values`. Facts with the field -1 are skipped."""
    capacity = (token_starts[fact_values + 1] - token_starts[fact_values]).sum()
    indptr = np.zeros(len(record_starts), np.int32)
    bag_tokens = np.empty(capacity, np.int32)
    field_masks = np.zeros(capacity, np.uint16)
    entry_by_token = np.full(vocabulary_size, -1, np.int32)
    size = 0
    for record in range(len(record_starts) - 1):
        for fact in range(record_starts[record], record_starts[record + 1]):
            if fact_fields[fact] < 0:
                continue
            value = fact_values[fact]
            for token in tokens[token_starts[value] : token_starts[value + 1]]:
                if entry_by_token[token] < indptr[record]:
                    entry_by_token[token] = size
                    bag_tokens[size] = token
                    size += 1
                field_masks[entry_by_token[token]] |= 1 << fact_fields[fact]
        indptr[record + 1] = size
    return indptr, bag_tokens[:size].copy(), field_masks[:size].copy()


@kernel
def sum_weights_by_field(bags: TokenBags, token_weights: np.ndarray, field_count: int) -> np.ndarray:
    """Sum `token_weights` over each field of each of `bags`, as [records, fields]."""
    indptr, tokens, field_masks = bags
    sums = np.zeros((len(indptr) - 1, field_count), np.float32)
    for record in range(len(sums)):
        for entry in range(indptr[record], indptr[record + 1]):
            bits = np.int64(field_masks[entry])
            while bits:
                sums[record, trailing_zeros(bits)] += token_weights[tokens[entry]]
                bits &= bits - 1
    return sums


@kernel
def find_max_field_scales(bags: TokenBags, field_scales: np.ndarray) -> np.ndarray:
    """Find for each entry of `bags` the largest of `field_scales` [records, fields] among the fields that have it."""
    indptr, _, field_masks = bags
    maxima = np.zeros(len(field_masks), np.float32)
    for record in range(len(indptr) - 1):
        for entry in range(indptr[record], indptr[record + 1]):
            bits = np.int64(field_masks[entry])
            while bits:
                maxima[entry] = max(maxima[entry], field_scales[record, trailing_zeros(bits)])
                bits &= bits - 1
    return maxima


@kernel
def intersect_token_bags(
    left_bags: TokenBags,
    right_bags: TokenBags,
    entry_weights: tuple[np.ndarray, np.ndarray],
    token_weights: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    field_counts: tuple[int, int],
) -> np.ndarray:
    """Weigh the shared tokens of the pairs (`left`, `right`), as [pairs, left fields + right fields + 1].

    A field's column sums `token_weights` over its tokens that the other record has in any field. The last column is
    the dot product of the two records' `entry_weights`.
    """
    left_indptr, left_tokens, left_masks = left_bags
    right_indptr, right_tokens, right_masks = right_bags
    result = np.zeros((len(left), field_counts[0] + field_counts[1] + 1), np.float32)
    entry_by_token = np.full(len(token_weights), -1, np.int32)
    for n in range(len(left)):
        prefetch_rows(right_bags, right, n)
        left_start, left_end = left_indptr[left[n]], left_indptr[left[n] + 1]
        sums = result[n]
        if n == 0 or left[n - 1] != left[n]:
            for left_entry in range(left_start, left_end):
                entry_by_token[np.uint32(left_tokens[left_entry])] = left_entry
        for right_entry in range(np.uint32(right_indptr[right[n]]), np.uint32(right_indptr[right[n] + 1])):
            left_entry = entry_by_token[np.uint32(right_tokens[right_entry])]
            if left_start <= left_entry < left_end:
                weight = token_weights[right_tokens[right_entry]]
                bits = np.int64(left_masks[left_entry]) | np.int64(right_masks[right_entry]) << field_counts[0]
                sums[-1] += entry_weights[0][left_entry] * entry_weights[1][right_entry]
                while bits:
                    sums[trailing_zeros(bits)] += weight
                    bits &= bits - 1
    return result
