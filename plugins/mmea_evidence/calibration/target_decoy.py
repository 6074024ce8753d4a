"""Match probabilities without labels.

Without its best candidate, a matched entity's ranking is a decoy: it looks like that of an unmatched entity.
Expectation maximization fits the real rankings against the decoys, which gives both the overlap and the threshold.
"""

import attrs
import numpy as np

from mmea_evidence.calibration.config import CalibrationConfig
from mmea_evidence.calibration.null_model import standardize_scores
from mmea_evidence.logistic_regression import Targets, fit_logistic_regression
from mmea_evidence.pairs import MATCH_THRESHOLD, CandidatePairs
from mmea_evidence.sparse_ops.arrays import F32, broadcast_group_sums, expit
from mmea_evidence.sparse_ops.kernels import rank_top_k_by_group

AllowsDuplicates = tuple[bool | None, bool | None]
"""For each side, whether several of its entities may have one counterpart; None if the data is to show."""
SCORE, FIRST_LEAD, MEAN_LEAD, RIVAL_DEFICIT, RIVAL_LEAD = range(5)
"""The first columns of a ranking's features."""
COUNT_EPSILON = 1e-9


@attrs.frozen(eq=False)
class DecoyModel:
    """Target-decoy calibration of `pairs`."""

    config: CalibrationConfig
    pairs: CandidatePairs
    label_signs: np.ndarray
    """1 for a known pair, -1 for a rejected one, and else 0."""
    null_penalties: np.ndarray
    """The log-odds that each pair loses; see `compute_null_penalties`."""
    allows_duplicates: AllowsDuplicates

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the match probability of each pair, given their `scores` on any scale."""
        scores = standardize_scores(scores, self.config.decoy)
        rival_leads = [self._compute_leads(rows, scores) for rows in self.pairs.ends[::-1]]
        probabilities = np.zeros_like(scores)
        for _ in range(self.config.decoy.pass_count):
            by_side = []
            for side, other_rows in enumerate(self.pairs.ends[::-1]):
                is_exclusive = not self.allows_duplicates[side]
                claimed = broadcast_group_sums(other_rows, probabilities) - probabilities
                taken = claimed.clip(0, 1) * (1 - probabilities) * is_exclusive
                discounted = (scores - F32(self.config.decoy.taken_penalty) * taken).clip(0)
                by_side.append(self._fit_side(self.pairs.ends[side], discounted, rival_leads[side] * is_exclusive))
            probabilities = self._enforce_labels(self._combine_sides(by_side, scores))
        return probabilities

    def _mask_rejected(self, scores: np.ndarray) -> np.ndarray:
        """Return `scores` with 0 for the rejected pairs."""
        return np.where(self.label_signs < 0, F32(0), scores)

    def _compute_leads(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return by how much each of `scores` exceeds the best other pair of its entity in `rows`."""
        rival_scores = self._mask_rejected(scores)
        first, second = rank_top_k_by_group(rows, rival_scores, rows.max() + 1, 2)[rows].T
        return scores - np.append(rival_scores, F32(0))[np.where(first == np.arange(len(rows)), second, first)]

    def _rank_pairs(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the indices of the best pairs by `scores` of each entity that occurs in `rows`, padded with -1."""
        rankings = rank_top_k_by_group(rows, scores, rows.max() + 1, self.config.decoy.list_length)
        return rankings[rankings[:, 0] >= 0]

    def _fit_side(self, rows: np.ndarray, scores: np.ndarray, rival_leads: np.ndarray) -> np.ndarray:
        """Return the probability of each pair as the entities of one side, `rows`, rank them by `scores`."""
        config = self.config.decoy
        labeled = self._rank_pairs(rows, scores) if self.label_signs.any() else np.zeros((0, config.list_length), int)
        labeled = labeled[self.label_signs[labeled[:, 0]] != 0]
        open_scores = self._mask_rejected(scores)
        rankings = self._rank_pairs(rows, open_scores)
        features = _describe_rankings(rankings, open_scores, rival_leads)
        penalties = self.null_penalties[rankings[:, 0]]
        sample = slice(None, None, len(rankings) // config.sample_size + 1)
        smaller_side_count = min(np.count_nonzero(np.bincount(ends)) for ends in self.pairs.ends)
        mixture = _DecoyMixture(
            self.config,
            penalties[sample],
            has_decoy=rankings[sample, 1] >= 0,
            labels=self.label_signs[labeled[:, 0]] > 0,
            size_ratio=len(rankings) / smaller_side_count,
        )
        decoy_features = _describe_rankings(rankings[sample, 1:], open_scores, rival_leads)
        weights = mixture.fit(features[sample], decoy_features, _describe_rankings(labeled, scores, rival_leads))

        # The model gives the probability of having a counterpart. Candidates that are nearly as good share it.
        sharpness = max(weights[[SCORE, FIRST_LEAD, MEAN_LEAD]].sum() + weights[RIVAL_LEAD], config.min_sharpness)
        ranked_scores = np.r_[open_scores, -np.inf][rankings]
        shares = np.exp(sharpness * (ranked_scores - ranked_scores[:, :1]))
        probabilities = np.zeros(len(scores) + 1, F32)
        probabilities[rankings] = (
            expit(features @ weights - penalties)[:, None] * shares / shares.sum(axis=1, keepdims=True)
        )
        return probabilities[:-1]

    def _combine_sides(self, by_side: list[np.ndarray], scores: np.ndarray) -> np.ndarray:
        """Average the log-odds of the probabilities `by_side`. A side with duplicates decides alone if sure."""
        margin = self.config.decoy.probability_margin
        left_log_odds, right_log_odds = (np.log((own + margin) / (1 + margin - own)) for own in by_side)
        probabilities = expit((left_log_odds + right_log_odds) / 2) * (by_side[0] + by_side[1] > 0)
        match_scores = scores[probabilities > MATCH_THRESHOLD]
        min_duplicate_score = (
            np.median(match_scores) * self.config.decoy.duplicate_score_share if len(match_scores) else np.inf
        )
        for own, is_allowed in zip(by_side, self.allows_duplicates, strict=True):
            if is_allowed:
                probabilities = np.maximum(probabilities, own)
            elif is_allowed is None:
                probabilities = np.maximum(
                    probabilities, own**self.config.duplicate_exponent * (scores > min_duplicate_score)
                )
        return probabilities

    def _enforce_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Set the `probabilities` of labeled pairs to 0 or 1, and normalize those of entities with one counterpart."""
        is_known = self.label_signs > 0
        probabilities = np.where(self.label_signs, F32(1) * is_known, probabilities)
        for rows, is_allowed in zip(self.pairs.ends[::-1], self.allows_duplicates, strict=True):
            if is_allowed is False:
                is_free = broadcast_group_sums(rows, is_known) == 0
                normalized = probabilities * is_free / broadcast_group_sums(rows, probabilities).clip(1)
                probabilities = np.where(is_known, probabilities, normalized)
        return probabilities


def _describe_rankings(rankings: np.ndarray, scores: np.ndarray, rival_leads: np.ndarray) -> np.ndarray:
    """Return the features of `rankings`: the best of their `scores`, its leads, and its entry of `rival_leads`."""
    ranked_scores = np.append(scores, F32(0))[rankings]
    best = ranked_scores[:, 0]
    first_lead = best - ranked_scores[:, 1]
    mean_lead = best - ranked_scores[:, 1:4].mean(axis=1)
    rival_lead = rival_leads[rankings[:, 0]]
    # The first lead stands twice, as a tie says much and a wide lead little more than a clear one.
    columns = [best, first_lead, mean_lead, rival_lead.clip(max=0), rival_lead.clip(0), first_lead.clip(max=1)]
    return np.column_stack([*columns, np.ones(len(best))])


@attrs.define(eq=False)
class _DecoyMixture:
    """A logistic model of having a counterpart, fitted by expectation maximization with one Newton step each."""

    config: CalibrationConfig
    null_penalties: np.ndarray
    has_decoy: np.ndarray
    labels: np.ndarray
    size_ratio: float
    """The number of this side's entities over that of the smaller side."""
    probabilities: np.ndarray = attrs.field(init=False)
    prior_log_odds: float = attrs.field(init=False, default=0.0)
    step_index: int = attrs.field(init=False, default=0)

    def fit(self, features: np.ndarray, decoy_features: np.ndarray, labeled_features: np.ndarray) -> np.ndarray:
        """Return the weights for the `features` of real rankings, against those of decoys and of labeled pairs."""
        config = self.config.decoy
        initial_scores = features[:, SCORE] + features[:, MEAN_LEAD]
        self.probabilities = 1.0 * (initial_scores >= np.quantile(initial_scores, config.initial_quantile))
        if self.null_penalties.min() == 0 < self.null_penalties.max():  # some are exempt, and start as matched
            credibility = 1 - self.null_penalties / config.null_penalty
            self.probabilities = np.where(self.null_penalties > 0, self.probabilities * credibility, 1)
        weights = fit_logistic_regression(
            np.concatenate([features, decoy_features, labeled_features]),
            self._build_targets(),
            config.l2_penalty,
            config.warmup_step_count + config.step_count,
            centering_rows=slice(len(features)),
            update_targets=self._update_targets,
        )
        weights[-1] += self.prior_log_odds
        return weights

    def _build_targets(self) -> Targets:
        """Return the targets of the real rankings, the decoys and the labeled pairs, at the current probabilities."""
        matched = self.probabilities
        label_weight = self.config.label_weight
        return Targets(
            np.concatenate([matched, np.zeros(len(matched)), label_weight * self.labels]),
            np.concatenate([1 - matched, matched * self.has_decoy, label_weight * ~self.labels]),
            np.concatenate([np.zeros(2 * len(matched)), np.full(len(self.labels), self.prior_log_odds)]),
        )

    def _update_targets(self, logits: np.ndarray) -> Targets:
        """Run the expectation step on the model's `logits`, and return the new targets."""
        config = self.config.decoy
        self.step_index += 1
        unmatched_count = (1 - self.probabilities).sum()
        # Of all that the model takes as negative, only this share are real rankings.
        real_share = unmatched_count / (unmatched_count + (self.probabilities * self.has_decoy).sum() + COUNT_EPSILON)
        self.prior_log_odds = -np.log(max(real_share, config.min_unmatched_share))
        if self.step_index < config.warmup_step_count + config.step_count:
            overlap = self.probabilities.mean() * self.size_ratio
            self.prior_log_odds *= np.interp(overlap, config.overlap_knots, config.prior_shares)
        if self.step_index > config.warmup_step_count:
            self.probabilities = expit(logits[: len(self.probabilities)] + self.prior_log_odds - self.null_penalties)
        return self._build_targets()
