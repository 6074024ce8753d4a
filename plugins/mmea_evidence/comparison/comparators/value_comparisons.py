"""Comparisons of attribute values, and their counts by outcome.

A *column* is a left and a right attribute that correspond, encoded by `encode_pairs`.
"""

from typing import NamedTuple

import numpy as np

from mmea import Rows
from mmea_evidence.comparison.comparators.comparison_levels import (
    EXACT_LEVEL,
    OUTCOME_COUNT,
    LevelThresholds,
    compare_records,
    compute_levels,
)
from mmea_evidence.comparison.comparators.facts import FactIndex, LiteralTable, list_distinct_indexes
from mmea_evidence.sparse_ops.arrays import F32, decode_pairs, sum_by_group


class Comparisons(NamedTuple):
    """The closest two values of each column in some record pairs, with one element of each field for each."""

    pair: np.ndarray
    column: np.ndarray
    left_fact: np.ndarray
    right_fact: np.ndarray
    level: np.ndarray


class ValueComparer:
    """Compares the values of the records in `indexes`, and classifies each comparison by its outcome."""

    def __init__(
        self, literals: LiteralTable, indexes: list[FactIndex], thresholds: LevelThresholds, min_frequency: int
    ) -> None:
        self.literals = literals
        self.indexes = indexes
        self.thresholds = thresholds
        keys = [literals.key[index.values] for index in list_distinct_indexes(indexes)]
        self.is_frequent = np.bincount(np.concatenate(keys))[literals.key] >= min_frequency
        """Whether each literal is in at least `min_frequency` facts, so that it is no typo."""

    def compare_pairs(self, left: Rows, right: Rows, columns: np.ndarray | None) -> Comparisons:
        """Compare the pairs (`left`, `right`) in the sorted `columns`, or in all attribute pairs if that is None."""
        if columns is None:
            columns = np.zeros(0, np.int64)
        elif not len(columns):
            left, right = left[:0], right[:0]
        left_attributes, right_attributes = decode_pairs(columns)
        starts = np.searchsorted(left_attributes, np.arange(len(self.indexes[0].fact_counts) + 1))
        left_facts, right_facts = ((index.entity_starts, index.attributes, index.values) for index in self.indexes)
        pattern = starts, right_attributes
        rows = compare_records(self.literals, left_facts, right_facts, pattern, left, right, self.thresholds)
        return Comparisons(*np.ascontiguousarray(rows.T))

    def get_values(self, comparisons: Comparisons) -> tuple[np.ndarray, np.ndarray]:
        """Return the left and the right literal of each of `comparisons`."""
        return self.indexes[0].values[comparisons.left_fact], self.indexes[1].values[comparisons.right_fact]

    def compute_outcomes(self, comparisons: Comparisons) -> np.ndarray:
        """Compute the outcome of each of `comparisons`, as `OUTCOME_COUNT` defines it."""
        left_values, right_values = self.get_values(comparisons)
        are_frequent = self.is_frequent[left_values] & self.is_frequent[right_values]
        return 2 * comparisons.level + (are_frequent & (comparisons.level > EXACT_LEVEL))

    def count_outcomes(self, comparisons: Comparisons, pair_weights: np.ndarray, column_count: int) -> np.ndarray:
        """Sum `pair_weights` over `comparisons`, as [columns, outcomes]."""
        groups = comparisons.column * OUTCOME_COUNT + self.compute_outcomes(comparisons)
        counts = sum_by_group(groups, pair_weights[comparisons.pair], column_count * OUTCOME_COUNT)
        return counts.reshape(column_count, OUTCOME_COUNT)

    def count_random_outcomes(self, columns: np.ndarray, sample_size: int) -> np.ndarray:
        """Count the outcomes of `sample_size` random pairs of values in each of `columns`.

        This estimates u probabilities for attributes that two random records rarely both have.
        """
        rng = np.random.default_rng(0)
        column_indices = np.arange(len(columns), dtype=np.int32).repeat(sample_size)
        facts = []
        for index, attributes in zip(self.indexes, decode_pairs(columns[column_indices]), strict=True):
            last_positions = np.cumsum(index.fact_counts)[attributes] - 1
            facts.append(index.attribute_order[last_positions - rng.integers(index.fact_counts[attributes])])
        left_values, right_values = self.indexes[0].values[facts[0]], self.indexes[1].values[facts[1]]
        levels = compute_levels(self.literals, left_values, right_values, self.thresholds)
        comparisons = Comparisons(np.zeros_like(column_indices), column_indices, facts[0], facts[1], levels)
        return self.count_outcomes(comparisons, np.ones(1, F32), len(columns))
