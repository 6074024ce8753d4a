"""Strings as arrays of code points, the form that the kernels read."""

import numpy as np
import polars as pl

from mmea import fold_text
from mmea_evidence.sparse_ops.kernels import kernel

PackedStrings = tuple[np.ndarray, np.ndarray]
"""The start offset of each string followed by the total length, and the concatenated code points."""
SPACE, HYPHEN, DIGIT_ZERO, DIGIT_NINE = map(ord, " -09")
CODE_POINT_BITS = 21
SORT_KEY_LENGTH = 3
"""The number of code points that fit in one int64 sort key."""
MAX_SORTED_WORD_COUNT = 24


def pack_strings(texts: pl.Series) -> PackedStrings:
    """Convert `texts` to offsets and code points."""
    points = np.frombuffer(bytearray(texts.str.join("").item().encode("utf-32-le")), np.uint32)
    return np.r_[0, np.cumsum(texts.str.len_chars().to_numpy(), dtype=np.int64)], points


def normalize_text(text: pl.Expr) -> pl.Expr:
    """Convert `text` to lowercase words without accents. Punctuation becomes a hyphen in a word, else is removed."""
    lowercase = fold_text(text)
    return lowercase.str.replace_all(r"[[\W_]&&\S]+", "-").str.replace_all(r"-?\s[\s-]*", " ").str.strip_chars(" -")


@kernel
def is_digit(point: int) -> bool:
    """Return whether the code point `point` is an ASCII digit."""
    return DIGIT_ZERO <= point <= DIGIT_NINE


@kernel
def extend_hash(state: int, point: int) -> int:
    """Return the FNV-style hash `state` extended by the code point `point`."""
    return (state ^ point) * 1099511628211 + 0x1E3779B97F4A7C15


@kernel
def sort_words(texts: PackedStrings) -> PackedStrings:
    """Sort the first words of each of `texts` by their leading characters. Hyphens separate words, like spaces."""
    starts, points = texts
    result = np.full(len(points), SPACE, np.uint32)
    words = np.empty((MAX_SORTED_WORD_COUNT, 3), np.int64)  # rows of (sort key, start, end)
    for text in range(len(starts) - 1):
        word_count, word_start, key = 0, starts[text], 0
        for position in range(starts[text], starts[text + 1] + 1):
            if position < starts[text + 1] and points[position] not in (SPACE, HYPHEN):
                remaining = SORT_KEY_LENGTH - 1 - (position - word_start)
                key |= np.int64(points[position]) << CODE_POINT_BITS * remaining if remaining >= 0 else 0
            elif word_count < len(words):
                rank = word_count
                while rank and words[rank - 1, 0] > key:
                    words[rank, 0], words[rank, 1], words[rank, 2] = words[rank - 1]
                    rank -= 1
                words[rank, 0], words[rank, 1], words[rank, 2] = key, word_start, position
                word_count, word_start, key = word_count + 1, position + 1, 0
        output_position = starts[text]
        for word in range(word_count):
            for position in range(words[word, 1], words[word, 2]):
                result[output_position] = points[position]
                output_position += 1
            output_position += 1
    return starts, result
