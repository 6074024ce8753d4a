"""The scorer for the records of one graph: a logistic regression on the pairs that the current clusters label."""

import math
from typing import NamedTuple, Self

import attrs
import numpy as np

from mmea import Indices
from mmea_evidence.interfaces import Comparison
from mmea_evidence.logistic_regression import Targets, fit_logistic_regression
from mmea_evidence.pairs import CandidatePairs, PairScores, Resolution, ScoredPairs, Step
from mmea_evidence.scoring.config import ScoringConfig
from mmea_evidence.sparse_ops.arrays import F32, map_batches


class LinearModel(NamedTuple):
    """The log-odds of a pair as `feature_weights` . features + `intercept`, plus a term if it spans two sources."""

    feature_weights: np.ndarray
    cross_source_weight: np.float32 = F32(0)
    intercept: np.float32 = F32(0)

    def score_pairs(self, comparison: Comparison, pairs: CandidatePairs, sources: Indices) -> np.ndarray:
        """Return the log-odds of `pairs`. `sources` gives the source of each record."""
        scores = map_batches(
            lambda batch: comparison.compute_features(pairs.select(batch)) @ self.feature_weights, len(pairs)
        )
        return scores + self.cross_source_weight * (sources[pairs.left] != sources[pairs.right]) + self.intercept


class InitialScores(NamedTuple):
    """The scores of the candidates by `model`, before any training and without an intercept."""

    model: LinearModel
    values: np.ndarray
    self_score: np.float32
    """The median score of a record against itself, which is the scale of similarity."""


def compute_initial_scores(
    comparison: Comparison,
    candidates: CandidatePairs,
    sources: Indices,
    config: ScoringConfig,
    rng: np.random.Generator,
) -> InitialScores:
    """Score `candidates` by the prior weights of `comparison`, with a penalty for conflicts."""
    logistic = config.logistic
    model = LinearModel((comparison.prior_weights * logistic.initial_slope).astype(F32))
    sample = np.sort(rng.permutation(len(sources))[: logistic.self_score_sample_size]).astype(np.int32)
    self_score = F32(max(np.median(model.score_pairs(comparison, CandidatePairs(sample, sample), sources)), 1))
    values = model.score_pairs(comparison, candidates, sources)
    # Far below the threshold, the penalty would change no decision.
    is_plausible = values > logistic.initial_threshold * self_score / 2
    conflicts = comparison.compute_conflict_probabilities(candidates.select(is_plausible))
    values[is_plausible] *= 1 - conflicts * logistic.conflict_penalty
    return InitialScores(model, values, self_score)


@attrs.frozen(eq=False)
class LogisticScorer:
    """Score pairs by `model`, and fit it to predict whether two records are in one cluster."""

    config: ScoringConfig
    sources: Indices
    rng: np.random.Generator
    model: LinearModel
    decided_log_odds: float = math.inf
    """A pair that a fitted model has put beyond these log-odds is not scored again."""
    fit_count: int = 0

    def fit(self, comparison: Comparison, previous: Resolution, candidates: ScoredPairs, step: Step) -> Self:
        """Return the scorer after fitting on a sample of the `previous` pairs, which includes all labeled ones."""
        logistic = self.config.logistic
        is_labeled = step.labels.get_signs(previous.pairs) != 0
        is_sampled = is_labeled | (self.rng.random(len(is_labeled)) < logistic.sample_size / len(is_labeled))
        is_sampled[previous.overruled_indices] = False
        sample = previous.pairs.select(is_sampled)
        is_match = previous.is_within_cluster[is_sampled]
        weights = np.where(is_labeled[is_sampled], float(self.config.label_weight), 1)
        spans_sources = self.sources[sample.left] != self.sources[sample.right]
        # The regression allows no negative weight, so each feature is oriented by the sign of its prior.
        signs = np.r_[np.sign(comparison.prior_weights), 1, 1].astype(F32)
        features = np.c_[comparison.compute_features(sample), spans_sources, np.ones(len(sample), F32)] * signs
        targets = Targets(weights * is_match, weights * ~is_match)
        fitted = fit_logistic_regression(features, targets, logistic.l2_penalty * len(sample), logistic.step_count)
        fitted = (fitted * signs).astype(F32)
        return attrs.evolve(self, model=LinearModel(fitted[:-2], *fitted[-2:]), fit_count=self.fit_count + 1)

    def score_candidates(self, comparison: Comparison, candidates: ScoredPairs, step: Step) -> PairScores:
        """Return the log-odds of those `candidates` that no fitted model has decided."""
        is_undecided = abs(candidates.log_odds) < (self.decided_log_odds if self.fit_count > 1 else math.inf)
        return PairScores(
            is_undecided, self.model.score_pairs(comparison, candidates.select(is_undecided), self.sources)
        )
