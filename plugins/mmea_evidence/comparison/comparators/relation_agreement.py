"""The agreement between the relations of two graphs, estimated from the squares that the anchors form."""

import numpy as np
import scipy.sparse as sp

from mmea import Anchors
from mmea_evidence.comparison.comparators.graph_index import AdjacencyIndex
from mmea_evidence.sparse_ops import kernels
from mmea_evidence.sparse_ops.arrays import F32, get_entries, get_row_indices


class RelationAgreement:
    """The rates at which the edges of a left and a right directed relation form squares.

    Args:
        indexes: The adjacency index of each graph.
        anchors: The current anchors.
        square_weights: [left relations, right relations], the total weight of the squares between anchors.
        pseudocount: The weight that is added to the squares in the local rate.
    """

    def __init__(
        self,
        indexes: tuple[AdjacencyIndex, AdjacencyIndex],
        anchors: Anchors,
        square_weights: sp.csr_array,
        pseudocount: float,
    ) -> None:
        self.square_weights = square_weights
        self.pseudocount = F32(pseudocount)
        self.relation_pairs = get_row_indices(square_weights), square_weights.indices
        self.anchored_edge_mass = [
            index.edges.T @ index.compute_anchored_arc_mass(mass)
            for index, mass in zip(indexes, anchors.mass, strict=True)
        ]
        left_fans, right_fans = (index.fans.sqrt() for index in indexes)
        self.possible_square_weights = (left_fans.T.tocsr() @ (anchors.firm.matrix @ right_fans)).sorted_indices()
        self.global_rates = self._compute_global_rates(*self.relation_pairs, square_weights.data, 0)
        """The global rate of each of `relation_pairs`."""
        self.max_global_rates = [
            kernels.max_by_group(relations, self.global_rates, relation_count)
            for relations, relation_count in zip(self.relation_pairs, square_weights.shape, strict=True)
        ]
        """For each graph, the highest global rate of each relation."""

    def _compute_global_rates(
        self, left: np.ndarray, right: np.ndarray, square_weight: np.ndarray, excluded_weight: np.ndarray | float
    ) -> np.ndarray:
        left_mass = self.anchored_edge_mass[0][left] - excluded_weight + 1
        right_mass = self.anchored_edge_mass[1][right] - excluded_weight + 1
        return square_weight / np.sqrt(left_mass * right_mass)

    def compute_rates(
        self, left: np.ndarray, right: np.ndarray, excluded_weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the global and the local rate of the relations `left` and `right`, leaving out `excluded_weight`.

        The global rate is relative to all their anchored edges. The local rate is relative to the edges into anchors
        that have both relations, so it does not penalize a relation that one graph rarely records.
        """
        square_weight = np.maximum(get_entries(self.square_weights, left, right) - excluded_weight, 0)
        global_rates = self._compute_global_rates(left, right, square_weight, excluded_weight)
        local_rates = (square_weight + self.pseudocount) / (get_entries(self.possible_square_weights, left, right) + 1)
        return global_rates, local_rates
