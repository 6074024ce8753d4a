"""The resolver for the records of one graph."""

import attrs
import numpy as np

from mmea import Indices
from mmea_evidence.interfaces import Comparison
from mmea_evidence.pairs import MATCH_THRESHOLD, CandidatePairs, Labels, Resolution, ScoredPairs
from mmea_evidence.resolution.average_linkage import cluster_average_linkage
from mmea_evidence.resolution.config import LinkageConfig
from mmea_evidence.resolution.constraints import ClusterConstraints, build_source_bitmasks, discount_conflicts
from mmea_evidence.sparse_ops.arrays import map_batches


@attrs.frozen(eq=False)
class ClusterResolver:
    """Grow `initial_clusters` by average linkage, within `constraints` and those of the duplicate-free sources."""

    config: LinkageConfig
    sources: Indices
    initial_clusters: Indices
    constraints: ClusterConstraints
    duplicate_free_sources: tuple[int, ...] = ()
    declared_sources: tuple[int, ...] = ()
    """Those of `duplicate_free_sources` that the user declared. The others may still hold copies."""

    def resolve_matches(self, comparison: Comparison, pairs: ScoredPairs, labels: Labels) -> Resolution:
        """Return the clusters of the calibrated `pairs`, and their final probabilities."""
        return self.cluster_pairs(*self.adjust_probabilities(comparison, pairs, labels))

    def adjust_probabilities(
        self, comparison: Comparison, pairs: ScoredPairs, labels: Labels
    ) -> tuple[ScoredPairs, np.ndarray]:
        """Return `pairs` with probabilities that allow for conflicts and `labels`, and the mask of the copies."""
        pairs = discount_conflicts(comparison, pairs, self.config.conflict_probability)
        label_signs = labels.get_signs(pairs)
        pairs.probabilities[label_signs != 0] = label_signs[label_signs != 0] > 0
        inferred_sources = list(set(self.duplicate_free_sources) - set(self.declared_sources))
        left_sources = self.sources[pairs.left]
        is_copy = (
            (left_sources == self.sources[pairs.right]) & np.isin(left_sources, inferred_sources) & (label_signs >= 0)
        )
        is_copy[is_copy] = self._is_copy(comparison, pairs.select(is_copy))
        pairs.probabilities[is_copy] = 1
        return pairs, is_copy

    def cluster_pairs(self, pairs: ScoredPairs, is_copy: np.ndarray) -> Resolution:
        """Return the clusters of `pairs`. Those in `is_copy` merge first, whatever their source."""
        clusters = cluster_average_linkage(pairs.select(is_copy), self.initial_clusters, self.constraints, self.config)
        bits = self.constraints.exclusion_bits | build_source_bitmasks(self.sources, self.duplicate_free_sources)
        constraints = attrs.evolve(self.constraints, exclusion_bits=bits)
        clusters = cluster_average_linkage(pairs, clusters, constraints, self.config)
        is_between = clusters[pairs.left] != clusters[pairs.right]
        separated = np.flatnonzero(is_between & (pairs.probabilities > MATCH_THRESHOLD))
        left, right = (clusters[rows[separated]].astype(np.int32) for rows in pairs.ends)
        return Resolution(pairs, clusters, separated[constraints.has_disagreement(clusters, left, right)])

    def _is_copy(self, comparison: Comparison, pairs: CandidatePairs) -> np.ndarray:
        """Return whether each of `pairs` scores almost as high, by the prior weights, as its left record itself."""

        def compute_similarities(pairs: CandidatePairs) -> np.ndarray:
            return map_batches(lambda batch: comparison.compute_features(pairs.select(batch)) @ weights, len(pairs))

        if not len(pairs):
            return np.zeros(0, bool)
        weights = comparison.prior_weights
        self_similarities = compute_similarities(CandidatePairs(pairs.left, pairs.left))
        return compute_similarities(pairs) > self.config.copy_similarity * self_similarities
