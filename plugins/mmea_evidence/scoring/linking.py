"""Scorers for two graphs."""

from typing import Self

import attrs
import numpy as np

from mmea import Links
from mmea_evidence.interfaces import Comparison
from mmea_evidence.pairs import ALL_PAIRS, CandidatePairs, PairScores, Resolution, ScoredPairs, Step
from mmea_evidence.scoring.config import ScoringConfig
from mmea_evidence.scoring.network import PairNetwork
from mmea_evidence.scoring.pseudo_labels import fit_discriminant, sample_pseudo_labels
from mmea_evidence.scoring.ranking import RankingExamples, build_ranking_examples, train_network
from mmea_evidence.sparse_ops.arrays import F32, map_batches, sum_by_group
from mmea_evidence.sparse_ops.kernels import max_by_group

PROBABILITY_EPSILON = 1e-4
MIN_PSEUDO_LABEL_COUNT = 2


def score_pairs(
    network: PairNetwork, comparison: Comparison, pairs: CandidatePairs, folds: np.ndarray | None = None
) -> np.ndarray:
    """Return the scores of `pairs` by `network`, in batches, as all features at once would be a run's largest array."""

    def score_batch(batch: slice) -> np.ndarray:
        features = comparison.compute_features(pairs.select(batch))
        return network.compute_scores(features, None if folds is None else folds[batch])

    return map_batches(score_batch, len(pairs))


@attrs.frozen(eq=False)
class RankingScorer:
    """Score pairs with a network that is trained to rank the held-out links first."""

    config: ScoringConfig
    sizes: tuple[int, int]
    rng: np.random.Generator
    network: PairNetwork | None = None
    examples: tuple[RankingExamples, ...] = ()
    """Those of the last iterations, for each side in turn; empty while the network is untrained."""
    held_out_scores: np.ndarray = attrs.field(factory=lambda: np.zeros(0, F32))

    def fit(self, comparison: Comparison, previous: Resolution, candidates: ScoredPairs, step: Step) -> Self:
        """Return the scorer after training on those held-out links of `step` that are among the `candidates`."""
        network = self.network or self._initialize_network(comparison, candidates)
        network = self._fit_prior_weights(network, comparison, previous.pairs, step)
        folds = self._assign_folds(candidates, step.labels.held_out)
        pairs = candidates.select(folds >= 0)
        folds = folds[folds >= 0]
        is_true = pairs.is_in(step.labels.held_out)
        if not is_true.any():
            return attrs.evolve(self, network=network, held_out_scores=np.zeros(0, F32))
        features = _compute_features(comparison, pairs)
        scores = network.compute_scores(features, folds)
        new_examples = self._build_examples(pairs, features, scores, np.where(is_true, folds, -1), previous.pairs)
        examples = (*self.examples, *new_examples)[-len(new_examples) * self.config.network.replay_iteration_count :]
        all_examples = RankingExamples(*map(np.concatenate, zip(*examples, strict=True)))
        trained = train_network(network, all_examples, int(is_true.sum()), self.config.network, self.rng)
        network = trained.interpolate_parameters(network, step.damping)
        held_out_scores = network.compute_scores(features[is_true], folds[is_true])
        return attrs.evolve(self, network=network, examples=examples, held_out_scores=held_out_scores)

    def score_candidates(self, comparison: Comparison, candidates: ScoredPairs, step: Step) -> PairScores:
        """Return the scores of those `candidates` whose outcome may still change. Call `fit` first."""
        assert self.network is not None
        selection = self._select_pairs_to_rescore(candidates, step)
        pairs = candidates.select(selection)
        scores = score_pairs(self.network, comparison, pairs, self._assign_folds(pairs, step.labels.held_out))
        if not self.examples:
            scores *= F32(self.config.untrained_scale)
        return PairScores(selection, scores, self.held_out_scores)

    def _initialize_network(self, comparison: Comparison, candidates: CandidatePairs) -> PairNetwork:
        """Return an untrained network that standardizes the features by a sample of `candidates`."""
        stride = len(candidates) // self.config.network.sample_size + 1
        sample = _compute_features(comparison, candidates.select(slice(None, None, stride)))
        is_active = comparison.get_active_feature_mask(sample)
        return PairNetwork.initialize(comparison.prior_weights, is_active, sample, self.config.network, self.rng)

    def _fit_prior_weights(
        self, network: PairNetwork, comparison: Comparison, previous: ScoredPairs, step: Step
    ) -> PairNetwork:
        """Return `network` as it is: with enough held-out links, its correction does all the learning."""
        return network

    def _select_pairs_to_rescore(self, candidates: ScoredPairs, step: Step) -> np.ndarray | slice:
        """Return the `candidates` that are new or not negligible and, after a search, those of uncertain entities."""
        if not self.examples:
            return ALL_PAIRS
        probabilities = candidates.probabilities
        is_selected = (probabilities > self.config.negligible_probability) | candidates.is_unscored
        if step.is_refinement:
            return is_selected
        ends = zip(candidates.ends, self.sizes, strict=True)
        best = np.maximum(*(max_by_group(rows, probabilities, size)[rows] for rows, size in ends))
        return is_selected | (best < self.config.certain_probability)

    def _assign_folds(self, pairs: CandidatePairs, held_out: Links) -> np.ndarray:
        """Return for each of `pairs` the fold of a `held_out` link that shares an entity with it, or -1."""
        left_folds, right_folds = (np.full(size, -1, np.int8) for size in self.sizes)
        link_folds = np.arange(len(held_out)) % self.config.network.fold_count
        left_folds[held_out[:, 0]] = link_folds
        right_folds[held_out[:, 1]] = link_folds
        return np.where(left_folds[pairs.left] >= 0, left_folds[pairs.left], right_folds[pairs.right])

    def _build_examples(
        self,
        pairs: ScoredPairs,
        features: np.ndarray,
        scores: np.ndarray,
        true_folds: np.ndarray,
        previous: ScoredPairs,
    ) -> list[RankingExamples]:
        """Return the ranking examples of each side. A rival that is matched in `previous` is discounted."""
        config = self.config.network
        examples = []
        for side, other in ((0, 1), (1, 0)):
            matched = sum_by_group(previous.ends[other], previous.probabilities, self.sizes[other])[pairs.ends[other]]
            availability = (1 - matched) / (1 - pairs.probabilities + PROBABILITY_EPSILON)
            offsets = config.rival_discount * np.log(availability.clip(config.min_rival_availability, 1))
            examples.append(
                build_ranking_examples(features, pairs.ends[side], true_folds, scores, offsets, config.list_length)
            )
        return examples


@attrs.frozen(eq=False)
class PseudoLabelScorer(RankingScorer):
    """Also fit the linear weights on pseudo-labels, as far as `supervision_weight` falls short of 1."""

    supervision_weight: float = attrs.field(kw_only=True)

    def _fit_prior_weights(
        self, network: PairNetwork, comparison: Comparison, previous: ScoredPairs, step: Step
    ) -> PairNetwork:
        """Return `network` with prior weights from the pseudo-labels in `previous` and from the rejected pairs."""
        if not len(previous):
            return network
        is_rejected = previous.is_in(step.labels.rejected)
        ranked = attrs.evolve(previous, log_odds=np.where(is_rejected, -np.inf, previous.log_odds))
        positives, negatives = sample_pseudo_labels(ranked, self.config.discriminant, self.rng).T
        if len(positives) < MIN_PSEUDO_LABEL_COUNT:
            return network
        rejected = np.flatnonzero(is_rejected).repeat(self.config.label_weight)[: len(positives)]
        positive_features = _compute_features(comparison, previous.select(np.sort(positives)))
        negative_features = _compute_features(comparison, previous.select(np.sort(np.append(negatives, rejected))))
        prior_weights = comparison.prior_weights
        weights = fit_discriminant(positive_features, negative_features, prior_weights, self.config.discriminant)
        weights += F32(self.supervision_weight) * (prior_weights - weights)
        return attrs.evolve(network, prior_weights=weights + F32(step.damping) * (network.prior_weights - weights))

    def _select_pairs_to_rescore(self, candidates: ScoredPairs, step: Step) -> np.ndarray | slice:
        """Return all `candidates`, since decoys are improbable pairs."""
        return ALL_PAIRS


def _compute_features(comparison: Comparison, pairs: CandidatePairs) -> np.ndarray:
    """Return the features of `pairs`, computed in threads."""
    return map_batches(lambda batch: comparison.compute_features(pairs.select(batch)), len(pairs))
