"""The probabilities of a new entity's candidates, by a logistic model of those that a finished run gave.

A run derives its probabilities from all pairs together. The model stands in for that when a few entities come later.
"""

from typing import Self

import attrs
import numpy as np

from mmea_evidence.calibration.config import CalibrationConfig
from mmea_evidence.logistic_regression import Targets, fit_logistic_regression
from mmea_evidence.pairs import MATCH_THRESHOLD
from mmea_evidence.sparse_ops.arrays import F32, broadcast_group_sums, expit
from mmea_evidence.sparse_ops.kernels import rank_top_k_by_group

DEVIATION_EPSILON = 1e-3
MAX_TOTAL_PROBABILITY = 1.001
"""The claims on a counterpart are normalized to just below 1, so that two equal ones both stay under a half."""


@attrs.frozen(eq=False)
class SurrogateCalibrator:
    """The model for the new entities of one side."""

    config: CalibrationConfig
    score_deviation: np.float32
    independent_weights: np.ndarray
    """For a model that ignores whether a counterpart has another link."""
    competitive_weights: np.ndarray

    @classmethod
    def fit(
        cls,
        config: CalibrationConfig,
        query_rows: np.ndarray,
        scores: np.ndarray,
        probabilities: np.ndarray,
        taken: np.ndarray,
        conflicts: np.ndarray,
    ) -> Self:
        """Fit the model on the candidate pairs of some stored entities.

        Args:
            config: The configuration of calibration.
            query_rows: The entity of each pair, on the side that the model is for.
            scores: The score of each pair.
            probabilities: The probability that the run gave each pair.
            taken: How far each pair's counterpart is matched to other entities.
            conflicts: The probability of each pair that a conflict rules it out, which the model need not explain.
        """
        deviation = F32(scores.std() + DEVIATION_EPSILON if len(scores) else 1)
        scores = scores / deviation
        targets = Targets(probabilities, (1 - conflicts - probabilities).clip(0))
        independent_weights = _fit_weights(query_rows, scores, np.zeros_like(taken), targets, config)
        return cls(config, deviation, independent_weights, _fit_weights(query_rows, scores, taken, targets, config))

    def compute_independent_probabilities(self, query_rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the probabilities of the pairs of `query_rows` with these `scores`, whatever other links exist."""
        features = _describe_pairs(query_rows, scores / self.score_deviation, np.zeros_like(scores), self.config)
        return expit(features @ self.independent_weights)

    def compute_competitive_probabilities(
        self,
        query_rows: np.ndarray,
        target_rows: np.ndarray,
        scores: np.ndarray,
        matched: np.ndarray,
        allows_duplicates: bool | None,
    ) -> np.ndarray:
        """Return the probabilities of pairs whose targets are already `matched` so far, and that compete for them.

        `allows_duplicates` says whether several of `query_rows` may have one of `target_rows`; None if unknown.
        """
        probabilities = np.zeros(len(scores))
        for _ in range(self.config.surrogate.pass_count):
            taken = (
                matched + (broadcast_group_sums(target_rows, probabilities) - probabilities) * (1 - probabilities)
            ).clip(0, 1)
            features = _describe_pairs(query_rows, scores / self.score_deviation, taken, self.config)
            probabilities = expit(features @ self.competitive_weights)
        if allows_duplicates is False:
            return (
                probabilities
                * (matched < MATCH_THRESHOLD)
                / broadcast_group_sums(target_rows, probabilities).clip(MAX_TOTAL_PROBABILITY)
            )
        exponent = 1 if allows_duplicates else self.config.duplicate_exponent
        return np.maximum(probabilities, self.compute_independent_probabilities(query_rows, scores) ** exponent)


def _describe_pairs(rows: np.ndarray, scores: np.ndarray, taken: np.ndarray, config: CalibrationConfig) -> np.ndarray:
    """Return [pairs, 5]: `scores`, minus `taken`, the deficit and the lead to the best other pair in `rows`, and 1."""
    discounted = (scores - config.surrogate.taken_penalty * taken).astype(F32)
    first, second = rank_top_k_by_group(rows, discounted, rows.max(initial=0) + 1, 2)[rows].T
    rivals = np.where(first == np.arange(len(rows)), second, first)
    leads = np.where(rivals < 0, 0, discounted - discounted[rivals])
    return np.c_[scores, -taken, leads.clip(max=0), leads.clip(0), np.ones(len(scores))]


def _fit_weights(
    rows: np.ndarray, scores: np.ndarray, taken: np.ndarray, targets: Targets, config: CalibrationConfig
) -> np.ndarray:
    """Return the weights that predict `targets` for these pairs, and no match for their decoy lists."""
    surrogate = config.surrogate
    probabilities = targets.positive_weights
    is_decoy = np.isin(rows, rows[probabilities > MATCH_THRESHOLD]) & (probabilities < surrogate.decoy_probability)
    decoy_count = is_decoy.sum()
    certain_match = [scores.max(initial=0) + surrogate.certain_margin, 0, 0, surrogate.certain_margin, 1]
    features = np.vstack(
        [
            _describe_pairs(rows, scores, taken, config),
            _describe_pairs(rows[is_decoy], scores[is_decoy], np.zeros(decoy_count, F32), config),
            certain_match,
        ]
    )
    all_targets = Targets(
        np.r_[probabilities, np.zeros(decoy_count, F32), config.label_weight],
        np.r_[targets.negative_weights, np.full(decoy_count, surrogate.decoy_weight), 0],
    )
    return fit_logistic_regression(features, all_targets, surrogate.l2_penalty * len(features), surrogate.step_count)
