"""Links and clusters for a batch of new entities, by the stored model. Nothing is trained again."""

from abc import abstractmethod

import attrs
import numpy as np

from mmea import Addition, Pairs, Reopened, State
from mmea_evidence import serialization
from mmea_evidence.blocking.inverted_index import InvertedIndex
from mmea_evidence.calibration.deduplication import SigmoidCalibrator
from mmea_evidence.calibration.surrogate import SurrogateCalibrator
from mmea_evidence.incremental.blocking import BatchCandidates, IncrementalBlocker
from mmea_evidence.link_types.deduplication import Deduplication, build_cluster_resolver
from mmea_evidence.link_types.labels import get_allowed_duplicates
from mmea_evidence.matcher_config import MatcherConfig
from mmea_evidence.pairs import ALL_PAIRS, CandidatePairs, PairScores, ScoredPairs, WeightedPairs
from mmea_evidence.preprocessing.representatives import NOT_COMPARED, Representatives
from mmea_evidence.reduction import find_cluster_representatives
from mmea_evidence.results import add_copies, select_cluster_pairs, serialize_clusters
from mmea_evidence.scoring.linking import score_pairs
from mmea_evidence.sparse_ops.arrays import (
    F32,
    build_matrix,
    encode_pairs,
    get_entries,
    limit_blas_threads,
    sum_by_group,
)


@attrs.frozen(eq=False)
class IncrementalMatcher(Reopened):
    """The base for both link types."""

    config: MatcherConfig
    state: State
    blocker: IncrementalBlocker

    @abstractmethod
    def _resolve_batch(self, addition: Addition, blocker: IncrementalBlocker) -> State:
        """Return the state with the candidates that `blocker` finds for `addition` resolved."""

    def extended(self, addition: Addition) -> State:
        """Return the state with the new entities of `addition` matched."""
        blocker = self.blocker
        with limit_blas_threads():
            for _ in range(self.config.self_training.update_pass_count if len(addition.batch.triples) else 1):
                state = self._resolve_batch(addition, blocker)
                anchor_state = serialization.serialize_anchors(self._extend_anchors(state, addition))
                blocker = IncrementalBlocker(self.config, self.state | anchor_state)
        return state | anchor_state

    def _extend_anchors(self, state: State, addition: Addition) -> WeightedPairs:
        """Return the stored anchors, and the probable pairs in `state` of the new entities of `addition`."""
        anchors = serialization.load_anchors(self.state)
        pairs = serialization.load_pairs(state)
        is_anchor = _has_new_entity(pairs, addition) & (pairs.weights > self.config.self_training.anchor_probability)
        return anchors.select(~_has_new_entity(anchors, addition)).concatenate(pairs.select(is_anchor))

    def _load_unaffected_pairs(self, addition: Addition) -> WeightedPairs:
        """Return the stored pairs, less those of entities that `addition` describes for the first time."""
        pairs = serialization.load_pairs(self.state)
        return pairs.select(~_has_new_entity(pairs, addition))


def _has_new_entity(pairs: WeightedPairs, addition: Addition) -> np.ndarray:
    """Return the mask of the `pairs` that hold a new entity of `addition`."""
    sides = (addition.side,) if addition.source is None else (0, 1)
    return np.logical_or.reduce([np.isin(pairs[side], addition.new) for side in sides])


@attrs.frozen(eq=False)
class IncrementalDeduplicator(IncrementalMatcher):
    """Add records to the stored clusters, no two of which merge."""

    def look_up(self, addition: Addition) -> Pairs:
        """Return the new records of `addition`, their candidates, and the probabilities."""
        pairs, _ = self._score_batch(self.blocker.find_candidates(addition, np.ones(len(addition.new), bool)), ())
        symmetric = WeightedPairs(*pairs.ends, pairs.probabilities).symmetrize()
        return symmetric.select(np.isin(symmetric.left, addition.new))

    def _score_batch(
        self, candidates: BatchCandidates, duplicate_free_sources: tuple[int, ...]
    ) -> tuple[ScoredPairs, np.ndarray]:
        """Return the `candidates` with their probabilities, and the mask of the copies within a source."""
        comparison, network = candidates.model
        task = candidates.task
        labels = Deduplication(self.config, task, comparison).labels
        pairs = ScoredPairs.from_candidates(candidates.local_pairs)
        scores = serialization.load_linear_model(self.state, network).score_pairs(comparison, pairs, task.sources)
        # A batch is too small for decoys, so the calibrator is told of no duplicate-free source.
        calibrator = SigmoidCalibrator(self.config.calibration, task.sources)
        pairs = calibrator.calibrate_scores(pairs, PairScores(ALL_PAIRS, scores), labels)
        resolver = build_cluster_resolver(self.config, task, duplicate_free_sources)
        pairs, is_copy = resolver.adjust_probabilities(comparison, pairs, labels)
        return attrs.evolve(pairs, left=candidates.pairs.left, right=candidates.pairs.right), is_copy

    def _resolve_batch(self, addition: Addition, blocker: IncrementalBlocker) -> State:
        """Return the state with the new records of `addition` in clusters, by the candidates that `blocker` finds."""
        duplicate_free_sources = tuple(self.state[serialization.DUPLICATE_FREE_SOURCES_KEY].tolist())
        task = addition.whole()
        representatives = _prefer_stored_representatives(
            find_cluster_representatives(task, self.config.preprocessing), addition
        )
        candidates = blocker.find_candidates(addition, representatives.is_compared[addition.new])
        clusters = np.r_[self.state[serialization.CLUSTERS_KEY], np.arange(addition.old, len(task.sources))]
        # A record that had only been referred to counts as new, unless that alone put it in a cluster.
        is_stored = ~np.isin(np.arange(len(clusters)), addition.new) | (np.bincount(clusters)[clusters] > 1)
        resolver = build_cluster_resolver(self.config, task, duplicate_free_sources)
        constraints = attrs.evolve(resolver.constraints, exclusion_bits=is_stored.astype(np.int64))
        resolver = attrs.evolve(resolver, initial_clusters=clusters, constraints=constraints)
        resolution = resolver.cluster_pairs(*self._score_batch(candidates, duplicate_free_sources))
        new_pairs = select_cluster_pairs(resolution.pairs, self.config.resolution.linkage)
        pairs = self._load_unaffected_pairs(addition).concatenate(new_pairs)
        return candidates.build_state() | serialize_clusters(*add_copies(pairs, resolution.clusters, representatives))


def _prefer_stored_representatives(representatives: Representatives, addition: Addition) -> Representatives:
    """Return `representatives` with each group represented by its first record, and each stored record by itself."""
    all_rows = np.arange(len(representatives.rows))
    first_rows = np.append(all_rows, NOT_COMPARED)
    copy_rows = representatives.copy_rows
    np.minimum.at(first_rows, representatives.rows[copy_rows], copy_rows)
    return attrs.evolve(
        representatives, rows=np.where(all_rows < addition.old, all_rows, first_rows[representatives.rows])
    )


@attrs.frozen(eq=False)
class IncrementalLinker(IncrementalMatcher):
    """Link new entities of one side. The stored links stay as they are."""

    def look_up(self, addition: Addition) -> Pairs:
        """Return the new entities of `addition`, their candidates, and the probabilities whatever other links exist."""
        side = addition.side
        candidates = self.blocker.find_candidates(addition, np.ones(len(addition.new), bool))
        ends = np.array(candidates.pairs.ends, np.int64)
        scores, conflicts = _score_candidates(candidates.model, candidates.local_pairs)
        surrogate = serialization.load_surrogate(self.config.calibration, self.state, side)
        probabilities = surrogate.compute_independent_probabilities(candidates.local_pairs.ends[side], scores)
        return ends[side], ends[1 - side], (probabilities * (1 - conflicts)).astype(F32)

    def _resolve_batch(self, addition: Addition, blocker: IncrementalBlocker) -> State:
        """Return the state with the links of the new entities of `addition`, among the candidates of `blocker`."""
        candidates = blocker.find_candidates(addition, np.ones(len(addition.new), bool))
        side, other = addition.side, 1 - addition.side
        sizes = self.state[serialization.SIZES_KEY].copy()
        sizes[side] = max(addition.old, addition.rows.max() + 1)
        stored = self._load_unaffected_pairs(addition)
        matched = sum_by_group(stored[other], stored.weights, sizes[other])[candidates.pairs.ends[other]]
        scores, conflicts = _score_candidates(candidates.model, candidates.local_pairs)
        local_ends = candidates.local_pairs.ends
        surrogate = serialization.load_surrogate(self.config.calibration, self.state, side)
        probabilities = surrogate.compute_competitive_probabilities(
            local_ends[side], local_ends[other], scores, matched, get_allowed_duplicates(addition.stored)[side]
        )
        known = addition.stored.train[np.isin(addition.stored.train[:, side], addition.new)]
        predicted = WeightedPairs(*candidates.pairs.ends, probabilities * (1 - conflicts))
        predicted = predicted.select(~np.isin(predicted[side], known[:, side]))
        pairs = stored.concatenate(predicted).concatenate(WeightedPairs.from_links(known))
        return candidates.build_state() | serialization.serialize_pairs(pairs) | {serialization.SIZES_KEY: sizes}


def _score_candidates(model: serialization.StoredModel, pairs: CandidatePairs) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of `pairs` by `model`, and the probabilities of their conflicts."""
    return score_pairs(model.network, model.comparison, pairs), model.comparison.compute_conflict_probabilities(pairs)


def fit_surrogates(
    config: MatcherConfig, model: serialization.StoredModel, result: WeightedPairs, rng: np.random.Generator
) -> list[SurrogateCalibrator]:
    """Return each side's surrogate calibrator, fitted to the probabilities in `result` of a sample of its entities."""
    surrogate_config = config.calibration.surrogate
    sizes = model.comparison.sizes
    keys = model.comparison.build_keys()
    result_matrix = build_matrix(result.weights, result.left, result.right, sizes)
    surrogates = []
    for side, other in ((0, 1), (1, 0)):
        query_rows = np.sort(rng.permutation(sizes[side])[: surrogate_config.sample_size])
        index = InvertedIndex(keys[other], config.blocking, np.ones(sizes[other], F32))
        nearest = index.find_top_k(keys[side], query_rows, config.record_candidate_count)
        probable = result.select(
            np.isin(result[side], query_rows) & (result.weights > surrogate_config.min_probability)
        )
        by_query = CandidatePairs.from_codes(encode_pairs(*nearest[:2]), encode_pairs(probable[side], probable[other]))
        pairs = CandidatePairs(by_query.ends[side], by_query.ends[other])
        scores, conflicts = _score_candidates(model, pairs)
        probabilities = get_entries(result_matrix, *pairs.ends)
        taken = (result_matrix.sum(axis=side)[by_query.right] - probabilities).clip(0, 1)
        surrogates.append(
            SurrogateCalibrator.fit(config.calibration, by_query.left, scores, probabilities, taken, conflicts)
        )
    return surrogates
