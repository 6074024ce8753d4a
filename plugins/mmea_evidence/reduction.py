"""A task on the representatives alone, and its result expanded to all entities again."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np
import scipy.sparse as sp

from mmea import Features, GraphPair, Links, State, Task
from mmea_evidence import serialization
from mmea_evidence.calibration.target_decoy import AllowsDuplicates
from mmea_evidence.pairs import WeightedPairs
from mmea_evidence.preprocessing.config import PreprocessingConfig
from mmea_evidence.preprocessing.representatives import NOT_COMPARED, Representatives, find_representatives
from mmea_evidence.results import add_copies, serialize_clusters
from mmea_evidence.sparse_ops.arrays import build_indicator, gather_row_entries

log = logging.getLogger("mmea")


def find_cluster_representatives(task: Task, config: PreprocessingConfig) -> Representatives:
    """Return the representatives of the records of `task`, which is one of deduplication."""
    labeled_rows = np.concatenate([task.train, task.rejected]).ravel()
    agree_attributes = [*names for names in task.agree]
    is_collapsible = ~np.isin(task.sources, task.clean)
    return find_representatives(task.pair.left, config, task.sources, is_collapsible, labeled_rows, agree_attributes)


@attrs.frozen(eq=False)
class Reduction:
    """The representatives of the left and the right graph, which are one object for deduplication."""

    sides: Sequence[Representatives]

    @classmethod
    def for_linking(cls, task: Task, config: PreprocessingConfig) -> Self:
        """Return the reduction of the linking `task`. Small groups of copies stay, to compete for counterparts."""
        labeled = np.concatenate([task.train, task.valid, task.rejected])
        sides = []
        for side, graph in enumerate(task.pair.graphs):
            representatives = find_representatives(
                graph,
                config,
                sources=np.zeros(len(graph), np.int64),
                is_collapsible=np.ones(len(graph), bool),
                labeled_rows=labeled[:, side],
                agree_attributes=[names[side] for names in task.agree],
            )
            sides.append(representatives.keep_groups(config.large_group_size))
        return cls(sides)

    @classmethod
    def for_deduplication(cls, task: Task, config: PreprocessingConfig) -> tuple[Self, Links]:
        """Return the reduction of the deduplication `task`, and the pairs of copies that remain, as reduced rows."""
        representatives = find_cluster_representatives(task, config)
        collapsed = representatives.keep_groups(config.min_copy_count)
        reduction = cls([collapsed] * 2)
        rows = np.setdiff1d(representatives.copy_rows, collapsed.copy_rows)
        return reduction, reduction.reduce_links(np.c_[rows, representatives.rows[rows]])

    @classmethod
    def from_state(cls, state: State, sizes: tuple[int, int]) -> Self:
        """Return the reduction that `state` was fitted under, for graphs that have since grown to `sizes`."""
        stored = serialization.load_representatives(state)
        return cls([Representatives(np.r_[rows, len(rows) : size]) for rows, size in zip(stored, sizes, strict=True)])

    @property
    def is_identity(self) -> bool:
        """Whether every entity is compared."""
        return all(side.is_compared.all() for side in self.sides)

    def reduce_pair(self, pair: GraphPair) -> GraphPair:
        """Return `pair` with only the entities that are compared."""
        if self.is_identity:
            return pair
        left = pair.left.only(self.sides[0].compared_rows)
        return GraphPair(left, left if pair.right is pair.left else pair.right.only(self.sides[1].compared_rows))

    def reduce_links(self, links: Links) -> Links:
        """Return `links` as rows of the reduced graphs, with `NOT_COMPARED` for an entity that has none."""
        return np.column_stack(
            [side.get_compared_indices(rows) for side, rows in zip(self.sides, links.T, strict=True)]
        )

    def reduce_task(self, task: Task) -> Task:
        """Return `task` on the entities that are compared."""
        if self.is_identity:
            return task
        excluded_count = sum(np.count_nonzero(side.rows == NOT_COMPARED) for side in dict.fromkeys(self.sides))
        if excluded_count:
            log.info("Records that hold too few values to identify an entity, and stay unmatched: %d.", excluded_count)
        rows = np.r_[self.sides[0].compared_rows, len(task.pair.left) + self.sides[1].compared_rows]

        def mask_features(featurizer: Any, _: GraphPair) -> Features | None:
            # An experiment's mask is drawn over all entities.
            features = task.features(featurizer)
            return features and Features(features.values[rows], features.present[rows])

        return attrs.evolve(
            task,
            pair=self.reduce_pair(task.pair),
            train=self.reduce_links(task.train),
            valid=self.reduce_links(task.valid),
            rejected=self.reduce_links(task.rejected),
            sources=task.sources[self.sides[0].compared_rows] if len(task.sources) else task.sources,
            masking=task.masking and mask_features,
        )

    def reduce_anchors(self, state: State) -> State:
        """Return `state` with its anchors as rows of the reduced graphs. Those of other entities are dropped."""
        anchors = serialization.load_anchors(state)
        anchors = anchors.select(self.sides[0].is_compared[anchors.left] & self.sides[1].is_compared[anchors.right])
        left, right = self.reduce_links(np.column_stack(anchors[:2])).T
        return state | serialization.serialize_anchors(WeightedPairs(left, right, anchors.weights))

    def expand_links(self, state: State, allows_duplicates: AllowsDuplicates) -> State:
        """Return the `state` of a reduced linking task for all entities. A copy has the links of its representative.

        On a side where `allows_duplicates` is False, the copies share the probability of each link instead.
        """
        if self.is_identity:
            return state
        pairs = self._restore_rows(serialization.load_pairs(state))
        for side, representatives in enumerate(self.sides):
            if allows_duplicates[side] is False:
                copy_counts = np.bincount(
                    representatives.rows[representatives.copy_rows], minlength=len(representatives.rows)
                )
                pairs = pairs._replace(weights=pairs.weights / (1 + copy_counts[pairs[side]]))
        # Copies on both sides are not paired with each other, which would be quadratic.
        copy_pairs = self._repeat_for_copies(pairs, 0).concatenate(self._repeat_for_copies(pairs, 1))
        return self._expand_model(state) | serialization.serialize_pairs(pairs.concatenate(copy_pairs))

    def expand_clusters(self, state: State) -> State:
        """Return the `state` of a reduced deduplication task for all records. A copy joins its representative."""
        if self.is_identity:
            return state
        representatives = self.sides[0]
        compared_rows = representatives.compared_rows
        clusters = np.arange(len(representatives.rows))
        clusters[compared_rows] = compared_rows[state[serialization.CLUSTERS_KEY]]
        pairs = self._restore_rows(serialization.load_pairs(state))
        return self._expand_model(state) | serialize_clusters(*add_copies(pairs, clusters, representatives))

    def _restore_rows(self, pairs: WeightedPairs) -> WeightedPairs:
        """Return `pairs` of the reduced graphs as rows of the whole ones."""
        left, right = (self.sides[side].compared_rows.astype(np.int32)[pairs[side]] for side in (0, 1))
        return WeightedPairs(left, right, pairs.weights)

    def _repeat_for_copies(self, pairs: WeightedPairs, side: int) -> WeightedPairs:
        """Return each of `pairs` once for each copy of its entity on `side`."""
        representatives = self.sides[side]
        copy_rows = representatives.copy_rows
        size = len(representatives.rows)
        copies = build_indicator(representatives.rows[copy_rows], copy_rows, (size, size))
        pair_indices, entries = gather_row_entries(copies.indptr, pairs[side])
        left, right, weights = pairs.select(pair_indices)
        rows = copies.indices[entries]
        return WeightedPairs(
            left if side else rows, rows if side else right, weights * representatives.similarities[rows]
        )

    def _expand_model(self, state: State) -> State:
        """Return `state` with its anchors and blocking keys as rows of the whole graphs, and with the reduction."""
        keys = {}
        for side, matrix in serialization.load_blocking_keys(state).items():
            is_compared = self.sides[side].is_compared
            indptr = matrix.indptr[np.r_[0, is_compared.cumsum()]]
            keys[side] = sp.csr_array((matrix.data, matrix.indices, indptr), (len(is_compared), matrix.shape[1]))
        return (
            state
            | serialization.serialize_anchors(self._restore_rows(serialization.load_anchors(state)))
            | serialization.serialize_blocking_keys(keys)
            | serialization.serialize_representatives([side.rows for side in self.sides])
            | {serialization.SIZES_KEY: np.array([len(side.rows) for side in self.sides])}
        )
