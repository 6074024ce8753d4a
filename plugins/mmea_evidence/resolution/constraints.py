"""What keeps a pair, or two clusters, apart whatever their scores."""

from collections.abc import Sequence

import attrs
import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Graph, Indices, Links, chained, positions
from mmea_evidence.interfaces import Comparison
from mmea_evidence.pairs import ScoredPairs
from mmea_evidence.sparse_ops.arrays import (
    build_indicator,
    build_matrix,
    compute_row_products,
    get_entries,
    get_row_indices,
)


def discount_conflicts(comparison: Comparison, pairs: ScoredPairs, min_probability: float) -> ScoredPairs:
    """Return `pairs` with each probability above `min_probability` lowered by that of a conflict."""
    is_checked = pairs.probabilities > min_probability
    probabilities = pairs.probabilities.copy()
    probabilities[is_checked] *= 1 - comparison.compute_conflict_probabilities(pairs.select(is_checked))
    return attrs.evolve(pairs, probabilities=probabilities)


@attrs.frozen(eq=False)
class ClusterConstraints:
    """Cannot-link constraints, each of which holds for whole clusters."""

    rejected: Links
    exclusion_bits: Indices
    """A bit mask for each record. Two records whose masks share a bit are never in one cluster."""
    required_values: tuple[sp.csr_array, ...] = ()
    """[records, values] for each set of attributes that must agree: a cluster's filled cells share a value."""

    def is_forbidden(self, clusters: Indices, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return whether each cluster in `left` may not merge with the higher one in `right`, given all `clusters`."""
        bits = np.zeros_like(self.exclusion_bits)
        np.bitwise_or.at(bits, clusters, self.exclusion_bits)
        rejections = sum_between_clusters(
            clusters[self.rejected[:, 0]], clusters[self.rejected[:, 1]], 1, len(clusters)
        )
        is_excluded = (bits[left] & bits[right] != 0) | (get_entries(rejections, left, right) > 0)
        return is_excluded | self.has_disagreement(clusters, left, right)

    def has_disagreement(self, clusters: Indices, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return whether each of `clusters` in `left` differs from that in `right` in a value that must agree."""
        has_disagreement = np.zeros(len(left), bool)
        for values in self.required_values:
            common_values, is_filled = find_common_values(values, clusters)
            is_disjoint = compute_row_products(common_values, common_values, left, right) == 0
            has_disagreement |= is_disjoint & is_filled[left] & is_filled[right]
        return has_disagreement


def build_required_values(graph: Graph, attribute_pairs: Sequence[tuple[str, str]]) -> tuple[sp.csr_array, ...]:
    """Return which values each record of `graph` has, for each set of attributes that `attribute_pairs` connect."""
    if not attribute_pairs:
        return ()
    names = pl.Series([*pair for pair in attribute_pairs])
    attribute_links = positions(names, graph.attributes).reshape(-1, 2)
    attribute_groups = chained(len(graph.attributes), attribute_links)
    keys = graph.typed["key"]
    matrices = []
    for group in np.unique(attribute_groups[attribute_links]):
        is_selected = (attribute_groups[graph.facts[:, 1]] == group) & keys.is_not_null().to_numpy()
        value_indices = keys.filter(is_selected).rank("dense").to_numpy()
        shape = len(graph), int(value_indices.max(initial=0)) + 1
        matrices.append(build_indicator(graph.facts[is_selected, 0], value_indices, shape))
    return tuple(matrices)


def find_common_values(values: sp.csr_array, clusters: Indices) -> tuple[sp.csr_array, np.ndarray]:
    """Return for each of `clusters` the `values` that all its filled records have, and whether it has such a record."""
    filled_counts = np.bincount(clusters, np.diff(values.indptr) > 0, len(clusters))
    counts = build_matrix(1, clusters[get_row_indices(values)], values.indices, values.shape)
    counts.data *= counts.data == filled_counts[get_row_indices(counts)]
    return counts, filled_counts > 0


def build_source_bitmasks(sources: Indices, duplicate_free_sources: tuple[int, ...]) -> Indices:
    """Return a bit for each record whose entry of `sources` is duplicate-free. The lowest bit is left unused."""
    return np.where(np.isin(sources, duplicate_free_sources), 2 << np.searchsorted(duplicate_free_sources, sources), 0)


def sum_between_clusters(first: np.ndarray, second: np.ndarray, values: np.ndarray | float, size: int) -> sp.csr_array:
    """Return the upper triangular [`size`, `size`] sums of `values` between different clusters `first` and `second`."""
    is_between = first != second
    rows = np.minimum(first, second)[is_between]
    columns = np.maximum(first, second)[is_between]
    return build_matrix(np.broadcast_to(values, len(first))[is_between], rows, columns, (size, size))
