"""Instance-based schema matching: which attributes have more similar values over the anchors than by chance."""

from functools import cached_property

import numpy as np
import polars as pl

from mmea import Rows, not_negative, positions, positive, share
from mmea_evidence.comparison.comparators.explanation_tables import strip_namespaces
from mmea_evidence.comparison.comparators.value_comparisons import Comparisons, ValueComparer
from mmea_evidence.config import StageConfig
from mmea_evidence.sparse_ops.arrays import build_indicator, decode_pairs, encode_pairs, get_entries


class SchemaMatchingConfig(StageConfig):
    """How corresponding attributes are found, by a Kolmogorov-Smirnov test of matches against non-matches.

    Args:
        max_comparison_count: The number of value comparisons of anchors that the test uses.
        random_sample_size: The number of random value pairs that are added to the non-matches of an attribute pair.
        min_gap: The Kolmogorov-Smirnov statistic that an attribute pair must exceed.
        min_significance: The threshold on its square times the sample size, before correction for multiple tests.
        min_same_name_significance: The threshold for attributes of the same name, which is not corrected.
        mean_gap_weight: The weight of the mean gap between the distributions in the score of an attribute pair. It
            favors the true partner over an attribute that repeats only a part of it.
        same_name_bonus: The score that is added for attributes of the same name.
        score_pseudocount: The pseudocount that shrinks the score of an attribute pair with few comparisons.
        min_relative_score: An unmatched attribute shares a partner if it has this share of that partner's score.
    """

    max_comparison_count: int = positive(default=150_000)
    random_sample_size: int = positive(default=20)
    min_gap: float = share(default=0.08)
    min_significance: float = not_negative(default=3.0)
    min_same_name_significance: float = not_negative(default=1.0)
    mean_gap_weight: float = not_negative(default=0.5)
    same_name_bonus: float = not_negative(default=0.02)
    score_pseudocount: float = positive(default=10.0)
    min_relative_score: float = share(default=0.6)


class SchemaMatcher:
    """Selects the columns of two graphs. Those in `declared_columns` are selected whenever they have values."""

    def __init__(self, comparer: ValueComparer, declared_columns: np.ndarray, config: SchemaMatchingConfig) -> None:
        self.comparer = comparer
        self.indexes = comparer.indexes
        self.declared_columns = declared_columns
        self.config = config

    @cached_property
    def same_name_columns(self) -> np.ndarray:
        """The columns whose attributes have the same local name, ignoring case."""
        left_names, right_names = (strip_namespaces(side.graph.attributes).str.to_lowercase() for side in self.indexes)
        partners = positions(left_names, right_names.set(right_names.is_duplicated(), None))
        return encode_pairs(np.arange(len(partners)), partners)[partners >= 0]

    def select_columns(self, left: Rows, right: Rows, weights: np.ndarray) -> np.ndarray:
        """Return the sorted columns that the anchors (`left`, `right`) with `weights` support."""
        left_index, right_index = self.indexes
        candidates, match_counts, non_match_counts = self._count_candidate_outcomes(left, right, weights)
        is_significant, scores = self._test_candidates(candidates, match_counts, non_match_counts)
        columns = self._assign_partners(candidates[is_significant], scores[is_significant])
        if left_index is right_index:
            # In deduplication an attribute matches itself, and also its differently named equivalent in each source.
            is_equivalent = is_significant & self._mask_disjoint_attributes(candidates)
            equivalent_columns = self._assign_partners(candidates[is_equivalent], scores[is_equivalent])
            numbered = np.flatnonzero(left_index.has_numbered_text)  # the conflict rules need them before any anchor
            columns = np.r_[columns, equivalent_columns, encode_pairs(numbered, numbered)]
        declared_left, declared_right = decode_pairs(self.declared_columns)
        has_values = left_index.fact_counts[declared_left] * right_index.fact_counts[declared_right] > 0
        return np.union1d(columns, self.declared_columns[has_values])

    def _count_candidate_outcomes(
        self, left: Rows, right: Rows, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the attribute pairs of several anchors, and their outcome counts for matches and non-matches."""
        left_index, right_index = self.indexes
        costs = np.diff(left_index.entity_starts)[left].astype(np.int64) * np.diff(right_index.entity_starts)[right]
        is_in_budget = np.cumsum(costs) - costs < self.config.max_comparison_count
        left, right, weights = left[is_in_budget], right[is_in_budget], weights[is_in_budget]
        matches = self.comparer.compare_pairs(left, right, None)
        non_matches = self.comparer.compare_pairs(left, np.roll(right, 1), None)

        def encode_columns(comparisons: Comparisons) -> pl.Series:
            attributes = left_index.attributes[comparisons.left_fact], right_index.attributes[comparisons.right_fact]
            return pl.Series(encode_pairs(*attributes))

        def count_outcomes(comparisons: Comparisons) -> np.ndarray:
            columns = positions(encode_columns(comparisons), candidates) + 1  # 0 collects all other attribute pairs
            return self.comparer.count_outcomes(comparisons._replace(column=columns), weights, len(candidates) + 1)[1:]

        match_columns = encode_columns(matches)
        candidates = match_columns.filter(match_columns.is_duplicated()).unique().sort()
        random_counts = self.comparer.count_random_outcomes(candidates.to_numpy(), self.config.random_sample_size)
        return candidates.to_numpy(), count_outcomes(matches), count_outcomes(non_matches) + random_counts

    def _test_candidates(
        self, candidates: np.ndarray, match_counts: np.ndarray, non_match_counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each of `candidates` passes the test, and its score."""
        config = self.config
        match_totals, non_match_totals = match_counts.sum(axis=1), non_match_counts.sum(axis=1)
        match_cdfs = match_counts.cumsum(axis=1) / match_totals[:, None]
        gaps = match_cdfs - non_match_counts.cumsum(axis=1) / (non_match_totals[:, None] + 1e-9)
        max_gaps = gaps.max(axis=1, initial=0)
        has_same_name = np.isin(candidates, self.same_name_columns)
        corrected_threshold = config.min_significance + np.log(len(candidates) + 1) / 2
        thresholds = np.where(has_same_name, config.min_same_name_significance, corrected_threshold)
        significances = max_gaps**2 * np.minimum(match_totals, non_match_totals)
        scores = max_gaps + gaps.mean(axis=1) * config.mean_gap_weight + has_same_name * config.same_name_bonus
        scores *= np.sqrt(match_totals / (match_totals + config.score_pseudocount))
        return (max_gaps > config.min_gap) & (significances > thresholds), scores

    def _mask_disjoint_attributes(self, columns: np.ndarray) -> np.ndarray:
        """Mask the `columns` of one graph whose two attributes no record has together."""
        index = self.indexes[0]
        bag = build_indicator(index.entities, index.attributes, (len(index.graph), len(index.fact_counts)))
        return get_entries((bag.T @ bag).tocsr().sorted_indices(), *decode_pairs(columns)) == 0

    def _assign_partners(self, columns: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Select one-to-one `columns` greedily by `scores`, and then let unmatched attributes share a partner."""
        order = np.argsort(-scores, kind="stable")
        selected = []
        best_scores: dict[tuple[int, int], float] = {}  # by side and attribute
        for allows_sharing in (False, True):
            for column, score in zip(columns[order].tolist(), scores[order].tolist(), strict=True):
                attributes = list(enumerate(divmod(column, 2**32)))
                competing_scores = [best_scores[attribute] for attribute in attributes if attribute in best_scores]
                can_share = allows_sharing and len(competing_scores) == 1
                if not competing_scores or (
                    can_share and score >= self.config.min_relative_score * competing_scores[0]
                ):
                    selected.append(column)
                    for attribute in attributes:
                        best_scores.setdefault(attribute, score)
        return np.array(selected, np.int64)
