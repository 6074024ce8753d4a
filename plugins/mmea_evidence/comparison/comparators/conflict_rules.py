"""Rules that detect similar non-matches, such as twins, neighboring flats and sibling product models.

Without labels these resemble noisy matches, so a model that is trained on predicted matches absorbs them. The rules
use prior knowledge instead: a typo gives a rare value near the true one, whereas another entity has a frequent value.
"""

from typing import NamedTuple, Self

import attrs
import numpy as np

from mmea import State, not_negative, positive, share
from mmea_evidence.comparison.comparators.comparison_levels import (
    MIN_DISSIMILAR_LEVEL,
    NUMBER_CONFLICT_LEVEL,
    TYPO_LEVEL,
)
from mmea_evidence.comparison.comparators.options import DEFAULT_CONFLICT_PROBABILITY
from mmea_evidence.config import StageConfig
from mmea_evidence.sparse_ops.arrays import expit, sum_by_group


class ConflictRuleConfig(StageConfig):
    """When a replaced number, or frequent values that differ in two columns, mark a pair as a non-match.

    Args:
        conflict_probability: The probability that a marked pair is a non-match.
        max_noise_rate: A conflict counts only in a column in which less than this share of the matches has one.
        noise_rate_slope: The slope of the logistic function that applies that limit to replaced numbers.
        rate_pseudocount: The pseudocount that shrinks a column's conflict rates toward 0.
        chance_factor: Double conflicts count if they are more than this many times as frequent as independent
            single conflicts would make them.
        single_conflict_pseudocount: The pseudocount of matches with a single conflict.
        min_number_reliability: The reliability that a column's numbers must exceed to be checked on their own.
        certainty_factor: A replaced number is ignored if the weight of the exact matches exceeds this multiple of
            the logarithm of the entity count.
    """

    conflict_probability: float = share(default=DEFAULT_CONFLICT_PROBABILITY)
    max_noise_rate: float = share(default=0.2)
    noise_rate_slope: float = positive(default=40.0)
    rate_pseudocount: float = positive(default=5.0)
    chance_factor: float = positive(default=4.0)
    single_conflict_pseudocount: float = not_negative(default=0.2)
    min_number_reliability: float = share(default=0.05)
    certainty_factor: float = positive(default=2.0)


class Outcomes(NamedTuple):
    """The record pair, the column and the outcome of each of some comparisons."""

    pair: np.ndarray
    column: np.ndarray
    outcome: np.ndarray

    @property
    def level(self) -> np.ndarray:
        """The comparison level of each outcome."""
        return self.outcome // 2


@attrs.frozen(eq=False)
class ConflictRules:
    """The fitted reliability of each rule."""

    config: ConflictRuleConfig
    number_reliabilities: np.ndarray
    """For each column, the probability that a replaced number is not noise."""
    is_low_noise: np.ndarray
    """For each column, whether matches rarely differ in it."""
    double_conflict_noise_rate: float | np.ndarray
    """The probability that conflicts in two columns are noise."""

    @classmethod
    def fit(
        cls,
        outcomes: Outcomes,
        has_one_sided_number: np.ndarray,
        pair_weights: np.ndarray,
        column_count: int,
        config: ConflictRuleConfig,
    ) -> Self:
        """Fit the rules on the `outcomes` of the anchors, which have `pair_weights`.

        `has_one_sided_number` masks the comparisons in which exactly one text has a number that the other lacks.
        """
        weights = pair_weights[outcomes.pair]
        column_totals = sum_by_group(outcomes.column, weights, column_count) + config.rate_pseudocount

        def compute_rates(mask: np.ndarray) -> np.ndarray:
            return sum_by_group(outcomes.column, weights * mask, column_count) / column_totals

        # If numbers are often dropped, a different one on each side looks like a replacement by chance.
        replacement_rates = compute_rates(outcomes.level == NUMBER_CONFLICT_LEVEL)
        chance_rates = config.chance_factor * compute_rates(has_one_sided_number) ** 2 / (replacement_rates + 1e-3)
        noise_gates = expit((config.max_noise_rate - replacement_rates) * config.noise_rate_slope)
        is_low_noise = compute_rates(outcomes.outcome > 1) < config.max_noise_rate

        conflict_counts = _count_conflicts(outcomes, is_low_noise, len(pair_weights))
        none, single, double = sum_by_group(conflict_counts.clip(max=2), pair_weights, 3)
        expected_double = config.chance_factor * (single + config.single_conflict_pseudocount) ** 2 / (2 * none + 1)
        noise_rate = min(1, expected_double / (double + 1e-3)) if len(pair_weights) else 1
        return cls(config, noise_gates * (1 - chance_rates).clip(0), is_low_noise, noise_rate)

    @classmethod
    def deserialize_state(cls, state: State, config: ConflictRuleConfig) -> Self:
        """Restore the rules from `state`, the result of `serialize_state`."""
        return cls(config, state["exact"], state["clean"], state["innocent"])

    def serialize_state(self) -> State:
        """Return the fitted arrays under their stored keys."""
        return {
            "exact": np.array(self.number_reliabilities),
            "clean": np.array(self.is_low_noise),
            "innocent": np.array(self.double_conflict_noise_rate),
        }

    def compute_probabilities(self, outcomes: Outcomes, is_certain: np.ndarray) -> np.ndarray:
        """Compute the probability that each pair is a non-match. Pairs in `is_certain` may have a mistyped number."""
        pair_count = len(is_certain)
        number_weights = (outcomes.level == NUMBER_CONFLICT_LEVEL) * self.number_reliabilities[outcomes.column]
        number_conflicts = sum_by_group(outcomes.pair, number_weights, pair_count).clip(max=1) * ~is_certain
        has_double_conflict = _count_conflicts(outcomes, self.is_low_noise, pair_count) > 1
        double_conflicts = has_double_conflict * (1 - self.double_conflict_noise_rate)
        return (self.config.conflict_probability * np.maximum(number_conflicts, double_conflicts)).astype(np.float32)


def _count_conflicts(outcomes: Outcomes, is_low_noise: np.ndarray, pair_count: int) -> np.ndarray:
    """Count each pair's low-noise columns with two different frequent values.

    The count is 0 if a rare value is dissimilar too, as it is after a change of address.
    """
    is_counted, levels = is_low_noise[outcomes.column], outcomes.level
    are_frequent = outcomes.outcome % 2 == 1
    is_rare_change = is_counted & ~are_frequent & (levels >= MIN_DISSIMILAR_LEVEL) & (levels < TYPO_LEVEL)
    has_rare_change = sum_by_group(outcomes.pair, is_rare_change, pair_count) > 0
    return (sum_by_group(outcomes.pair, is_counted & are_frequent, pair_count) * ~has_rare_change).astype(np.int32)
