"""The calibrator for the records of one graph, and the tests of which sources hold duplicates."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple, Self

import attrs
import numpy as np

from mmea import Indices
from mmea_evidence.calibration.config import CalibrationConfig
from mmea_evidence.calibration.null_model import compute_gap_significance, compute_null_penalties
from mmea_evidence.calibration.target_decoy import DecoyModel
from mmea_evidence.pairs import MATCH_THRESHOLD, CandidatePairs, Labels, PairScores, ScoredPairs
from mmea_evidence.sparse_ops.arrays import F32, expit
from mmea_evidence.sparse_ops.kernels import max_by_group


@attrs.frozen(eq=False)
class SigmoidCalibrator:
    """Take scores as log-odds. Pairs between two `duplicate_free_sources` are calibrated by decoys, as links are."""

    config: CalibrationConfig
    sources: Indices
    duplicate_free_sources: tuple[int, ...] = ()

    def fit(self, candidates: ScoredPairs, scores: PairScores, labels: Labels) -> Self:
        """Return the calibrator as it is: the scorer of deduplication gives log-odds."""
        return self

    def calibrate_scores(self, candidates: ScoredPairs, scores: PairScores, labels: Labels) -> ScoredPairs:
        """Return `candidates` with their `scores` as log-odds, and their probabilities."""
        log_odds = scores.merge_into(candidates)
        probabilities = expit(log_odds).astype(F32, copy=False)
        for indices, decoy_probabilities in self.calibrate_source_pairs(candidates, log_odds, labels, False):
            probabilities[indices] = decoy_probabilities
        return ScoredPairs(*candidates.ends, log_odds, probabilities)

    def calibrate_source_pairs(
        self, pairs: CandidatePairs, scores: np.ndarray, labels: Labels, allows_duplicates: bool | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each two duplicate-free sources the indices of the `pairs` between them, and the probabilities."""
        config = self.config.duplicates
        if not 1 < len(self.duplicate_free_sources) <= config.max_source_count:
            return
        label_signs = labels.get_signs(pairs)
        left_sources, right_sources = (self.sources[rows] for rows in pairs.ends)
        for first, second in combinations(sorted(self.duplicate_free_sources), 2):
            is_forward = (left_sources == first) & (right_sources == second)
            indices = np.flatnonzero(is_forward | ((left_sources == second) & (right_sources == first)))
            if len(indices) > config.min_decoy_pair_count:
                ends = np.stack(pairs.select(indices).ends)
                oriented = CandidatePairs(*np.where(is_forward[indices], ends, ends[::-1]))
                penalties = compute_null_penalties(oriented, scores[indices], len(self.sources), self.config.decoy)
                both_sides = allows_duplicates, allows_duplicates
                model = DecoyModel(self.config, oriented, label_signs[indices], penalties[oriented.left], both_sides)
                yield indices, model.compute_probabilities(scores[indices])


class DuplicateProfile(NamedTuple):
    """What the initial scores show about the data."""

    duplicate_free_sources: tuple[int, ...]
    """Those that are declared to hold no duplicates, and those in which none stand out."""
    has_duplicates: bool
    """Whether there are enough matches to train on."""


def infer_duplicate_profile(
    calibrator: SigmoidCalibrator, pairs: CandidatePairs, scores: np.ndarray, self_score: np.float32, labels: Labels
) -> DuplicateProfile:
    """Test the sources of `calibrator` for duplicates, by the `scores` of `pairs` relative to `self_score`.

    The duplicate-free sources of `calibrator` are the declared ones, and stay so.
    """
    config = calibrator.config
    sources = calibrator.sources
    rows = np.concatenate(pairs.ends)
    similarities = np.tile(scores / self_score, 2)
    record_counts = np.bincount(sources)
    inferred: set[int] = set()
    if 1 < len(record_counts) <= config.duplicates.max_source_count:
        common_sources = np.tile(np.where(sources[pairs.left] == sources[pairs.right], sources[pairs.left], -1), 2)
        for source, record_count in enumerate(record_counts.tolist()):
            is_within = common_sources == source
            if not _has_duplicates(rows[is_within], similarities[is_within], record_count, config):
                inferred.add(source)
        tentative = attrs.evolve(
            calibrator, duplicate_free_sources=(*inferred.union(calibrator.duplicate_free_sources),)
        )
        inferred -= _find_sources_with_shared_counterparts(tentative, pairs, scores, labels)
    duplicate_free_sources = tuple(sorted(inferred.union(calibrator.duplicate_free_sources)))
    has_duplicates = len(duplicate_free_sources) > 1 or _has_duplicates(rows, similarities, len(sources), config)
    return DuplicateProfile(duplicate_free_sources, has_duplicates)


def _has_duplicates(rows: np.ndarray, similarities: np.ndarray, record_count: int, config: CalibrationConfig) -> bool:
    """Return whether the best `similarities` of `rows` stand out, or many of `record_count` have a near copy."""
    if compute_gap_significance(rows, similarities, 0, config.decoy) == 1:
        return True
    best_similarities = max_by_group(rows, similarities, rows.max(initial=0) + 1)
    copy_count = np.count_nonzero(best_similarities > config.duplicates.copy_similarity)
    return bool(copy_count > config.duplicates.min_copy_share * record_count)


def _find_sources_with_shared_counterparts(
    calibrator: SigmoidCalibrator, pairs: CandidatePairs, scores: np.ndarray, labels: Labels
) -> set[int]:
    """Return the sources whose records often share a counterpart, and so are duplicates however little alike."""
    config = calibrator.config.duplicates
    sources: set[int] = set()
    for indices, probabilities in calibrator.calibrate_source_pairs(pairs, scores, labels, None):
        links = np.stack(pairs.select(indices[probabilities > MATCH_THRESHOLD]).ends)
        shares_counterpart = np.bincount(links.ravel())[links[::-1]] > 1
        counts = np.bincount(calibrator.sources[links[shares_counterpart]])
        min_count = config.min_shared_counterpart_share * max(links.shape[1], config.min_link_count)
        sources.update(np.flatnonzero(counts > min_count).tolist())
    return sources
