"""The schedule for one graph: the clusters label the pairs, and the refitted scorer gives better clusters."""

import attrs
import numpy as np

from mmea import Graph
from mmea_evidence.pairs import Labels, Step, WeightedPairs
from mmea_evidence.pipeline import Pipeline
from mmea_evidence.self_training.config import SelfTrainingConfig

SELF_PAIR_WEIGHT = 0.5
"""A record's pair with itself is listed in both directions, and so sums to 1."""


def build_symmetric_anchors(graph: Graph, pairs: WeightedPairs) -> WeightedPairs:
    """Return `pairs` in both directions, and each entity of `graph` that has a triple as its own counterpart."""
    connected_rows = np.flatnonzero(graph.degrees)
    return pairs.symmetrize().concatenate(WeightedPairs.from_links(np.c_[connected_rows, connected_rows]))


@attrs.define(eq=False)
class DeduplicationSchedule:
    """Refit a fixed number of times, or fit the comparators once and stop if the clusters give too few labels."""

    config: SelfTrainingConfig
    graph: Graph
    labels: Labels
    has_duplicates: bool
    _is_finished: bool = attrs.field(init=False, default=False)

    @property
    def max_iteration_count(self) -> int:
        """The number of fits."""
        return self.config.deduplication_iteration_count

    def plan_step(self, pipeline: Pipeline) -> Step | None:
        """Return the step whose anchors are the pairs within the clusters of `pipeline`."""
        if self._is_finished:
            return None
        is_within = pipeline.resolution.is_within_cluster
        if not self.has_duplicates or np.bincount(is_within, minlength=2).min() < self.config.min_class_size:
            self._is_finished = True
            rows = np.arange(len(self.graph))
            self_pairs = WeightedPairs(rows, rows, np.full(len(rows), SELF_PAIR_WEIGHT))
            return Step(self.labels, build_symmetric_anchors(self.graph, self_pairs), searches=False, rescores=False)
        matches = pipeline.resolution.pairs.select(is_within)
        weighted = WeightedPairs(*matches.ends, matches.probabilities.clip(self.config.min_cluster_anchor_weight))
        # Relations give blocking keys only once there are anchors.
        searches = pipeline.iteration_count == 0 and len(self.graph.triples) > 0
        return Step(self.labels, build_symmetric_anchors(self.graph, weighted), searches=searches)

    def select_result(self, pipeline: Pipeline) -> Pipeline:
        """Return `pipeline`, as no link is held out to compare iterations on."""
        return pipeline
