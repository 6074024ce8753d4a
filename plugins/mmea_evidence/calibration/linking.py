"""Calibrators for two graphs."""

from typing import Self

import attrs
import numpy as np

from mmea import Links
from mmea_evidence.belief_propagation import DuplicateRates
from mmea_evidence.calibration.config import CalibrationConfig
from mmea_evidence.calibration.null_model import compute_null_penalties
from mmea_evidence.calibration.positive_unlabeled import AffineMap, CalibrationSet
from mmea_evidence.calibration.prior import estimate_prior_log_odds
from mmea_evidence.calibration.target_decoy import AllowsDuplicates, DecoyModel
from mmea_evidence.pairs import Labels, PairScores, ScoredPairs
from mmea_evidence.sparse_ops.arrays import F32, expit


@attrs.frozen(eq=False)
class OffsetCalibrator:
    """Subtract the score of staying unmatched, which is estimated from the held-out links or else from the prior."""

    config: CalibrationConfig
    sizes: tuple[int, int]
    strata: np.ndarray
    """The stratum of each left entity; see `assign_strata`."""
    duplicate_rates: DuplicateRates = (0, 0)
    no_match_score: float = 0.0
    is_supervised: bool = False
    """Whether `no_match_score` rests on held-out links."""

    def fit(self, candidates: ScoredPairs, scores: PairScores, labels: Labels) -> Self:
        """Return the calibrator with the score of staying unmatched among the `scores` of `candidates`."""
        pairs = candidates.select(scores.selection)
        if len(scores.held_out_values):
            no_match_score = self._fit_no_match_score(pairs, scores, labels.held_out)
            return attrs.evolve(self, no_match_score=no_match_score, is_supervised=True)
        if self.is_supervised:
            return self
        prior_log_odds = estimate_prior_log_odds(pairs, scores.values, self.sizes, labels.known, self.config)
        return attrs.evolve(self, no_match_score=-prior_log_odds - self.config.training_bonus)

    def calibrate_scores(self, candidates: ScoredPairs, scores: PairScores, labels: Labels) -> ScoredPairs:
        """Return `candidates` with their log-odds against staying unmatched, from `scores`."""
        log_odds = scores.merge_into(candidates, self.no_match_score)
        return ScoredPairs(*candidates.ends, log_odds, expit(log_odds))

    def fit_final_map(self, pairs: ScoredPairs, held_out: Links) -> AffineMap:
        """Return the map from the log-odds of self-training to calibrated ones, fitted on `pairs` and `held_out`."""
        if not self.is_supervised:
            return AffineMap(1.0, -self.config.training_bonus)
        plausible = pairs.select(pairs.probabilities > self.config.held_out.min_probability)
        return self._build_calibration_set(plausible, held_out).fit_affine_map()

    def _fit_no_match_score(self, pairs: ScoredPairs, scores: PairScores, held_out: Links) -> float:
        """Return the score of staying unmatched that best explains the `held_out` links among the scored `pairs`."""
        config = self.config.held_out
        bonus = self.config.training_bonus
        start = float(np.percentile(scores.held_out_values, config.weak_link_percentile)) - bonus
        # Where many entities are unmatched, it lies above the weakest held-out links.
        shifted = attrs.evolve(pairs, log_odds=scores.values - F32(start))
        best_pairs = shifted.select(pairs.is_top_k(scores.values, config.top_k))
        return start - (self._build_calibration_set(best_pairs, held_out).fit_offset() + bonus + config.no_match_margin)

    def _build_calibration_set(self, pairs: ScoredPairs, held_out: Links) -> CalibrationSet:
        """Return the calibration set of `pairs`, whose positives are the `held_out` links."""
        return CalibrationSet(self.config, pairs, pairs.is_in(held_out), self.strata[pairs.left], self.duplicate_rates)


@attrs.frozen(eq=False, kw_only=True)
class DecoyCalibrator(OffsetCalibrator):
    """Also give the probabilities of target-decoy calibration, which needs no labels."""

    allows_duplicates: AllowsDuplicates
    refits_null_model: bool
    """Weights that are learned from chance matches make those stand out. Only relations bring new evidence."""
    null_penalties: np.ndarray = attrs.field(factory=lambda: np.zeros(0, F32))

    def fit(self, candidates: ScoredPairs, scores: PairScores, labels: Labels) -> Self:
        """Return the calibrator with its offset and its null model fitted to the `scores` of `candidates`."""
        fitted = super().fit(candidates, scores, labels)
        if len(self.null_penalties) and not self.refits_null_model:
            return fitted
        log_odds = scores.merge_into(candidates, fitted.no_match_score)
        penalties = compute_null_penalties(candidates, log_odds, self.sizes[0], self.config.decoy)
        return attrs.evolve(fitted, null_penalties=penalties)

    def calibrate_scores(self, candidates: ScoredPairs, scores: PairScores, labels: Labels) -> ScoredPairs:
        """Return `candidates` with their log-odds from `scores`, and their probabilities against the decoys."""
        if not len(candidates):
            return candidates
        log_odds = scores.merge_into(candidates, self.no_match_score)
        penalties = self.null_penalties[candidates.left]
        model = DecoyModel(self.config, candidates, labels.get_signs(candidates), penalties, self.allows_duplicates)
        return ScoredPairs(*candidates.ends, log_odds, model.compute_probabilities(log_odds))
