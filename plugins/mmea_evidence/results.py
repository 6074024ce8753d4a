"""The stored form of a result: its pairs and, for deduplication, its clusters."""

import numpy as np

from mmea import Indices, Links, State
from mmea_evidence import serialization
from mmea_evidence.pairs import ScoredPairs, WeightedPairs
from mmea_evidence.preprocessing.representatives import Representatives
from mmea_evidence.resolution.average_linkage import compute_confidences
from mmea_evidence.resolution.config import LinkageConfig
from mmea_evidence.sparse_ops.arrays import F32


def add_known_links(pairs: ScoredPairs, known: Links) -> WeightedPairs:
    """Return `pairs` weighted by their probabilities, followed by the `known` links with the weight 1."""
    return WeightedPairs(*pairs.ends, pairs.probabilities).concatenate(WeightedPairs.from_links(known))


def select_cluster_pairs(pairs: ScoredPairs, config: LinkageConfig) -> WeightedPairs:
    """Return those `pairs` of one graph that are worth storing, in both directions."""
    pairs = pairs.select(pairs.probabilities > config.stored_probability)
    return WeightedPairs(*pairs.ends, pairs.probabilities).symmetrize()


def add_copies(
    pairs: WeightedPairs, clusters: Indices, representatives: Representatives
) -> tuple[WeightedPairs, Indices]:
    """Return the symmetric `pairs` and `clusters` with each copy joined to its entry of `representatives`."""
    rows = representatives.copy_rows
    copy_pairs = WeightedPairs(rows, representatives.rows[rows], representatives.similarities[rows])
    clusters = clusters.copy()
    clusters[rows] = clusters[copy_pairs.right]
    return pairs.concatenate(copy_pairs.symmetrize()), clusters


def serialize_clusters(pairs: WeightedPairs, clusters: Indices) -> State:
    """Return the entries for the symmetric `pairs`, each record's entry of `clusters`, and its confidence."""
    return serialization.serialize_pairs(pairs) | {
        serialization.SIZES_KEY: np.full(2, len(clusters)),
        serialization.CLUSTERS_KEY: clusters,
        serialization.CONFIDENCES_KEY: compute_confidences(*pairs, clusters).astype(F32),
    }
