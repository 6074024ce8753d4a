"""Comparison levels of two values. Level 0 is an exact match, and levels 1 to 13 are increasingly distant."""

# numba types these loops, and mixes integer types that mypy keeps apart.
# mypy: disable-error-code="arg-type, assignment, call-arg, call-overload, index"
from typing import NamedTuple

import numpy as np

from mmea import not_negative, positive, share
from mmea_evidence.comparison.comparators.facts import COORDINATE_TYPE, DATE_TYPE, TEXT_TYPE, LiteralTable
from mmea_evidence.comparison.comparators.options import declare_bounded
from mmea_evidence.comparison.comparators.strings import DIGIT_NINE, HYPHEN, SPACE, PackedStrings, is_digit
from mmea_evidence.config import StageConfig
from mmea_evidence.sparse_ops.kernels import find_lower_bound, kernel, prefetch_rows

# The scale of the levels. Stored m and u probabilities are indexed by it.
EXACT_LEVEL = 0
SUBSEQUENCE_LEVEL = 4
"""The worst level of a text that is a subsequence of the other."""
MAX_NEAR_NUMBER_LEVEL = 5
MIN_DISSIMILAR_LEVEL = 7
MAX_GRADED_TEXT_LEVEL = 9
"""Texts beyond this level are at `FARTHEST_LEVEL`."""
FARTHEST_LEVEL = 13
TYPO_LEVEL = 14
"""Numbers or dates that are far apart but differ in one character."""
NUMBER_CONFLICT_LEVEL = 15
"""Similar texts in which one number replaces another."""
LEVEL_COUNT = 16
OUTCOME_COUNT = 2 * LEVEL_COUNT
"""An *outcome* is twice the level, plus 1 if both values differ and are frequent, so that neither is a typo."""
TEXT_LEVELS_PER_UNIT_DISTANCE = 14
DISTANCE_RATIO_PER_LEVEL = 3

# The units in which a distance of 1 is far.
FAR_DEGREES, FAR_DAYS, FAR_YEARS = 90, 36525, 100
SAME_YEAR_DISTANCE = 1e-5
UNRELATED_DISTANCE = 2
EPOCH_YEAR, DAYS_PER_YEAR = 1970.002, 365.2425
MIN_UNIT_RATIO = 5

MAX_SUBSEQUENCE_LENGTH = 63
"""The number of characters that the bit-parallel algorithm fits in an int64."""
CHARACTER_TABLE_SIZE = 4096
NUMBER_SOURCE_LENGTH, NUMBER_SEARCH_LENGTH = 150, 200
"""The number of leading characters that numbers are taken from, and that they are searched in."""
FactArrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The start offset of each entity's facts, and the attribute and the value of each fact."""


class LevelThresholds(NamedTuple):
    """The options of `ComparisonLevelConfig` in the form that kernels take."""

    max_value_count: int
    unit_tolerance: float
    round_number_tolerance: float
    min_typo_length: int
    min_subsequence_length: int
    min_reordered_length: int
    max_reordered_similarity: float
    min_number_conflict_similarity: float


class ComparisonLevelConfig(StageConfig):
    """The thresholds that assign a comparison level to two values.

    Args:
        max_value_count: The number of an entity's values of one attribute that are compared.
        unit_tolerance: The relative error within which two numbers are equal but for a power of ten, as in two units.
        round_number_tolerance: That does not apply to a number whose two leading digits are this close to an integer.
        min_typo_length: Numbers or dates are compared for a typo as if they had at least this many characters.
        min_subsequence_length: The minimum length of a text that is similar for being contained in the other.
        min_reordered_length: The minimum length of texts that are compared with their words sorted too.
        max_reordered_similarity: Texts are compared with their words sorted only below this similarity.
        min_number_conflict_similarity: Texts are checked for a replaced number above this similarity.
    """

    max_value_count: int = positive(default=12)
    unit_tolerance: float = share(default=1e-3)
    round_number_tolerance: float = declare_bounded(default=0.06, low=0, high=0.5)
    min_typo_length: int = positive(default=6)
    min_subsequence_length: int = positive(default=3)
    min_reordered_length: int = not_negative(default=7)
    max_reordered_similarity: float = share(default=0.85)
    min_number_conflict_similarity: float = share(default=0.55)

    def build_thresholds(self) -> LevelThresholds:
        """Convert the options to a tuple of fixed types, so that the kernels compile once."""
        return LevelThresholds(
            self.max_value_count,
            float(self.unit_tolerance),
            float(self.round_number_tolerance),
            self.min_typo_length,
            self.min_subsequence_length,
            self.min_reordered_length,
            float(self.max_reordered_similarity),
            float(self.min_number_conflict_similarity),
        )


@kernel
def compute_lcs_length(texts: PackedStrings, first: int, second: int, table: np.ndarray) -> tuple[int, int, int]:
    """Return the length of the longest common subsequence of two truncated `texts` (Hyyrö, 2004), and their lengths.

    `table` is a zeroed int64 buffer of `CHARACTER_TABLE_SIZE`, and is left zeroed.
    """
    starts, points = texts
    first_start, second_start = starts[first], starts[second]
    first_length = min(starts[first + 1] - first_start, MAX_SUBSEQUENCE_LENGTH)
    second_length = min(starts[second + 1] - second_start, MAX_SUBSEQUENCE_LENGTH)
    for offset in range(first_length):
        table[points[first_start + offset] & CHARACTER_TABLE_SIZE - 1] |= 1 << offset
    row_bits = -1
    for offset in range(second_length):
        match_bits = row_bits & table[points[second_start + offset] & CHARACTER_TABLE_SIZE - 1]
        row_bits = (row_bits + match_bits) | (row_bits - match_bits)
    lcs_length = 0
    for offset in range(first_length):
        table[points[first_start + offset] & CHARACTER_TABLE_SIZE - 1] = 0
        lcs_length += 1 - (row_bits >> offset & 1)
    return lcs_length, first_length, second_length


@kernel
def _contains_word(points: np.ndarray, word_start: int, word_end: int, text_start: int, text_end: int) -> bool:
    """Return whether a word occurs in a text, ignoring separators, other than inside a longer number."""
    for start in range(text_start, text_end):
        if points[start] != points[word_start]:
            continue
        word_position, text_position = word_start, start
        while word_position < word_end and text_position < text_end:
            if points[word_position] == points[text_position]:
                word_position += 1
                text_position += 1
            elif points[word_position] == HYPHEN:
                word_position += 1
            elif text_position > start and points[text_position] in (SPACE, HYPHEN):
                text_position += 1
            else:
                break
        # 18 does not occur in 118 or 180.
        extends_before = start > text_start and is_digit(points[start - 1]) and is_digit(points[word_start])
        extends_after = text_position < text_end and is_digit(points[text_position]) and is_digit(points[word_end - 1])
        if word_position == word_end and not extends_before and not extends_after:
            return True
    return False


@kernel
def _find_unshared_number_shapes(texts: PackedStrings, first: int, second: int) -> int:
    """Return a bitmask of the shapes of the words with a digit that text `first` has and text `second` lacks.

    A shape is the length and whether there are letters. All plain numbers of up to four digits have one shape.
    """
    starts, points = texts
    first_end = min(starts[first + 1], starts[first] + NUMBER_SOURCE_LENGTH)
    second_end = min(starts[second + 1], starts[second] + NUMBER_SEARCH_LENGTH)
    word_start, shapes = starts[first], 0
    has_digit = has_letter = False
    for position in range(starts[first], first_end + 1):
        if position < first_end and points[position] != SPACE:
            has_digit |= is_digit(points[position])
            has_letter |= points[position] > DIGIT_NINE
            continue
        if has_digit and not _contains_word(points, word_start, position, starts[second], second_end):
            length = position - word_start
            shapes |= 1 << (30 + min(length, 30) if has_letter else min(max(length, 4), 28))
        word_start = position + 1
        has_digit = has_letter = False
    return shapes


@kernel
def mask_one_sided_numbers(literals: LiteralTable, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Mask the pairs of values (`left`, `right`) in which exactly one text has a number that the other lacks."""
    mask = np.zeros(len(left), np.bool_)
    for n in range(len(left)):
        left_shapes = _find_unshared_number_shapes(literals.text, left[n], right[n])
        right_shapes = _find_unshared_number_shapes(literals.text, right[n], left[n])
        mask[n] = (left_shapes > 0) != (right_shapes > 0)
    return mask


@kernel
def _compute_rescaled_distance(x: float, y: float, thresholds: LevelThresholds) -> float:
    """Return the relative error of `x` and `y` if they are equal but for a power of ten, else `UNRELATED_DISTANCE`.

    Round numbers, and prices just below them, have such ratios by chance and are excluded.
    """
    if not x * y > 0 or 1 / MIN_UNIT_RATIO < x / y < MIN_UNIT_RATIO:
        return UNRELATED_DISTANCE
    exponent = np.log10(abs(x)) - np.log10(abs(y))
    error = abs(exponent - round(exponent)) * np.log(10)
    if error > thresholds.unit_tolerance:
        return UNRELATED_DISTANCE
    leading_digits = abs(x) / 10 ** np.floor(np.log10(abs(x)) - 1)
    is_round = abs(leading_digits - round(leading_digits)) <= thresholds.round_number_tolerance
    return UNRELATED_DISTANCE if is_round else error


@kernel
def _compute_numeric_distance(literals: LiteralTable, first: int, second: int, thresholds: LevelThresholds) -> float:
    """Compute the distance between two numbers, dates or coordinates, on a scale where 1 is far."""
    x, y = literals.number[first], literals.number[second]
    first_type, second_type = literals.value_type[first], literals.value_type[second]
    if first_type == COORDINATE_TYPE or second_type == COORDINATE_TYPE:
        longitude_gap = abs(literals.longitude[first] - literals.longitude[second])
        longitude_gap = (longitude_gap + 180) % 360 - 180 if first_type == second_type else 360.0
        return np.hypot(x - y, longitude_gap * np.cos(np.radians(x + y) / 2)) / FAR_DEGREES
    if first_type == DATE_TYPE and second_type == DATE_TYPE:
        return abs(x - y) / FAR_DAYS
    if first_type == DATE_TYPE or second_type == DATE_TYPE:  # the number may be a whole or a decimal year
        day, year = (x, y) if first_type == DATE_TYPE else (y, x)
        year_gap = EPOCH_YEAR + day / DAYS_PER_YEAR - year
        return SAME_YEAR_DISTANCE if year % 1 == 0 and 0 <= year_gap < 1 else abs(year_gap) / FAR_YEARS
    return min(abs(x - y) / max(abs(x), abs(y), 1e-300), _compute_rescaled_distance(x, y, thresholds))


@kernel
def compute_level(
    literals: LiteralTable, first: int, second: int, thresholds: LevelThresholds, table: np.ndarray
) -> int:
    """Compute the comparison level of the values `first` and `second`. `table` is that of `compute_lcs_length`."""
    if literals.key[first] == literals.key[second]:
        return EXACT_LEVEL
    if literals.value_type[first] != TEXT_TYPE and literals.value_type[second] != TEXT_TYPE:
        log_distance = np.log(_compute_numeric_distance(literals, first, second, thresholds) + 1e-12)
        level = min(max(int(FARTHEST_LEVEL + 1 + log_distance / np.log(DISTANCE_RATIO_PER_LEVEL)), 1), FARTHEST_LEVEL)
        if level <= MAX_NEAR_NUMBER_LEVEL:
            return level
        lcs_length, first_length, second_length = compute_lcs_length(literals.text, first, second, table)
        return TYPO_LEVEL if lcs_length >= max(first_length, second_length, thresholds.min_typo_length) - 1 else level

    lcs_length, first_length, second_length = compute_lcs_length(literals.text, first, second, table)
    similarity = 2 * lcs_length / (first_length + second_length)
    shorter_length = min(first_length, second_length)
    is_subsequence = lcs_length == shorter_length >= thresholds.min_subsequence_length
    if similarity < thresholds.max_reordered_similarity and shorter_length >= thresholds.min_reordered_length:
        lcs_length, first_length, second_length = compute_lcs_length(literals.sorted_text, first, second, table)
        similarity = max(similarity, 2 * lcs_length / (first_length + second_length))
    have_words = literals.has_word[first] and literals.has_word[second]
    if have_words and similarity > thresholds.min_number_conflict_similarity:
        shapes = _find_unshared_number_shapes(literals.text, first, second)
        if shapes and (shapes | shapes << 1 | shapes >> 1) & _find_unshared_number_shapes(literals.text, second, first):
            return NUMBER_CONFLICT_LEVEL
    level = int(1 + (1 - similarity) * TEXT_LEVELS_PER_UNIT_DISTANCE)
    level = level if level <= MAX_GRADED_TEXT_LEVEL else FARTHEST_LEVEL
    return min(level, SUBSEQUENCE_LEVEL) if is_subsequence else level


@kernel
def compute_levels(
    literals: LiteralTable, left: np.ndarray, right: np.ndarray, thresholds: LevelThresholds
) -> np.ndarray:
    """Compute the comparison level of each pair of values (`left`, `right`)."""
    levels = np.empty(len(left), np.int32)
    table = np.zeros(CHARACTER_TABLE_SIZE, np.int64)
    for n in range(len(left)):
        levels[n] = compute_level(literals, left[n], right[n], thresholds, table)
    return levels


@kernel
def _find_run_end(attributes: np.ndarray, start: int, limit: int) -> int:
    """Find the end of the run of equal `attributes` that begins at `start`, up to `limit`."""
    end = start + 1
    while end < limit and attributes[end] == attributes[start]:
        end += 1
    return end


@kernel
def compare_records(
    literals: LiteralTable,
    left_facts: FactArrays,
    right_facts: FactArrays,
    attribute_pairs: tuple[np.ndarray, np.ndarray],
    left: np.ndarray,
    right: np.ndarray,
    thresholds: LevelThresholds,
) -> np.ndarray:
    """Find the closest two values of each of `attribute_pairs` in the record pairs (`left`, `right`).

    `attribute_pairs` is a CSR pattern of left by right attributes. If it is empty, all attribute pairs are compared.
    Return rows of (record pair, entry of `attribute_pairs`, left fact, right fact, level).
    """
    left_starts, left_attributes, left_values = left_facts
    right_starts, right_attributes, right_values = right_facts
    partner_starts, partners = attribute_pairs
    compares_all = len(partners) == 0
    result = np.empty((4 * len(left) + 16, 5), np.int32)
    table = np.zeros(CHARACTER_TABLE_SIZE, np.int64)
    size = 0
    for n in range(len(left)):
        prefetch_rows(right_facts, right, n)
        left_run, left_limit = np.int64(left_starts[left[n]]), np.int64(left_starts[left[n] + 1])
        right_first, right_limit = np.int64(right_starts[right[n]]), np.int64(right_starts[right[n] + 1])
        while left_run < left_limit:
            attribute = left_attributes[left_run]
            left_end, right_end = _find_run_end(left_attributes, left_run, left_limit), right_first
            low = 0 if compares_all else partner_starts[attribute]
            high = right_limit - right_first if compares_all else partner_starts[attribute + 1]
            for entry in range(low, high):
                right_run = right_end
                if not compares_all:
                    right_run = find_lower_bound(right_attributes, right_end, right_limit, partners[entry])
                if right_run == right_limit or not (compares_all or right_attributes[right_run] == partners[entry]):
                    continue
                right_end = _find_run_end(right_attributes, right_run, right_limit)
                best_level, best_left, best_right = LEVEL_COUNT, left_run, right_run
                for i in range(left_run, min(left_end, left_run + thresholds.max_value_count)):
                    for j in range(right_run, min(right_end, right_run + thresholds.max_value_count)):
                        level = compute_level(literals, left_values[i], right_values[j], thresholds, table)
                        if level < best_level:
                            best_level, best_left, best_right = level, i, j
                if size == len(result):
                    result = np.concatenate((result, result))
                result[size, 0], result[size, 1] = n, entry
                result[size, 2], result[size, 3], result[size, 4] = best_left, best_right, best_level
                size += 1
            left_run = left_end
    return result[:size]
