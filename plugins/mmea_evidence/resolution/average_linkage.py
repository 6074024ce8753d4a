"""From the probabilities of pairs to clusters by average linkage, so that one weak link does not chain two clusters."""

import numpy as np

from mmea import Indices
from mmea_evidence.pairs import MATCH_THRESHOLD, ScoredPairs
from mmea_evidence.resolution.config import LinkageConfig
from mmea_evidence.resolution.constraints import ClusterConstraints, sum_between_clusters
from mmea_evidence.sparse_ops.arrays import F32, get_row_indices
from mmea_evidence.sparse_ops.kernels import max_by_group, rank_top_k_by_group

TIE_BREAK_SCALE = F32(1e-4)
PROBABILITY_EPSILON = 1e-9


def cluster_average_linkage(
    pairs: ScoredPairs, clusters: Indices, constraints: ClusterConstraints, config: LinkageConfig
) -> Indices:
    """Return each record's cluster, grown from `clusters` by merging mutual best ones within `constraints`.

    A cluster is labeled by the row of one of its records. Pairs that are not in `pairs` have the probability 0.
    """
    size = len(clusters)
    pairs = pairs.select(pairs.probabilities > config.min_probability)
    weights = pairs.probabilities ** F32(config.probability_exponent)
    edges = sum_between_clusters(clusters[pairs.left], clusters[pairs.right], weights, size)
    while True:
        left, right = get_row_indices(edges), edges.indices
        means, is_similar = _compute_mean_similarities(edges.data, np.bincount(clusters)[[left, right]], config)
        is_mergeable = is_similar & ~constraints.is_forbidden(clusters, left, right)
        if not is_mergeable.any():
            return clusters
        kept, absorbed = _select_mutual_best(left[is_mergeable], right[is_mergeable], means[is_mergeable], size)
        parents = np.arange(size)
        parents[absorbed] = kept
        clusters = parents[clusters]
        edges = sum_between_clusters(parents[left], parents[right], edges.data, size)


def _compute_mean_similarities(
    totals: np.ndarray, cluster_sizes: np.ndarray, config: LinkageConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each of `totals` over the pairs of two clusters, and whether it suffices for a merge."""
    smaller = cluster_sizes.min(axis=0)
    larger = cluster_sizes.max(axis=0)
    means = (totals / (smaller * larger.clip(max=config.max_neighbor_count))).astype(F32)
    limits = np.where(smaller > 1, config.merge_threshold, config.singleton_merge_threshold)
    return means, means > limits + (MATCH_THRESHOLD**config.probability_exponent - limits) / (smaller * larger)


def _select_mutual_best(
    left: np.ndarray, right: np.ndarray, means: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of those edges (`left`, `right`) that have the highest of `means` at both their clusters."""
    # Equal means get a fixed pseudo-random order, so that many copies of a record pair off at once.
    priorities = means * (1 + TIE_BREAK_SCALE * np.sin(left * 7.0 + right * 3.0, dtype=float).astype(F32))
    best_edges = rank_top_k_by_group(np.c_[left, right].ravel(), priorities.repeat(2), size, 1)[:, 0] // 2
    indices = np.arange(len(means))
    is_mutual = (best_edges[left] == indices) & (best_edges[right] == indices)
    return left[is_mutual], right[is_mutual]


def compute_confidences(
    rows: np.ndarray, other_rows: np.ndarray, probabilities: np.ndarray, clusters: Indices
) -> np.ndarray:
    """Return how surely each record belongs to its entry of `clusters`: by its best pair inside, against that outside.

    Each pair (`rows`, `other_rows`) is listed in both directions.
    """
    is_within = clusters[rows] == clusters[other_rows]
    inside = max_by_group(rows, probabilities * is_within, len(clusters))
    outside = max_by_group(rows, probabilities * ~is_within, len(clusters))
    is_singleton = np.bincount(clusters)[clusters] == 1
    return np.where(is_singleton, 1 - outside, inside * (1 - outside**2 / (inside + outside + PROBABILITY_EPSILON)))
