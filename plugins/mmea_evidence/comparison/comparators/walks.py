"""Features from the anchors within two hops of both entities."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Anchors, GraphPair, Measures, Rows, Source, State, Witness, not_negative, positive, share
from mmea_evidence.comparison.comparators.explanation_tables import build_details_table, format_decimals
from mmea_evidence.comparison.comparators.graph_index import build_adjacency
from mmea_evidence.comparison.comparators.options import declare_prior_weights
from mmea_evidence.sparse_ops import kernels
from mmea_evidence.sparse_ops.arrays import (
    F32,
    build_row_blocks,
    compute_row_products,
    get_csr_arrays,
    keep_top_k_per_row,
    mask_rows,
    normalize_rows,
    scale_matrix,
)


class Walks(Source):
    """Compares the anchors that walks of one and two hops reach, ignoring the relations.

    Args:
        reach: The number of anchors in an entity's two-hop profile.
        prior_weights: The log-odds weight of each feature before training.
        one_hop_size_factor: The number of anchors in a one-hop profile, as a multiple of `reach`.
        projected_size_factor: The size of a two-hop profile after projection to the right graph, likewise.
        search_budget_factor: The number of two-hop walks that are followed from an entity, likewise.
        degree_exponent: The power of a target's degree that divides the weight of a hop, which discounts hubs.
        min_intermediate_norm: The lower bound on the norm that divides a one-hop profile before the second hop.
        min_profile_norm: The lower bound on the norm that divides a profile, so that weak anchors are not amplified.
        key_count: The number of anchors that are an entity's blocking keys.
        two_hop_key_weight: The weight of the two-hop profile in the blocking keys, relative to the one-hop profile.
        key_weight: The weight of this source's blocking keys.
    """

    reach: int = positive(default=48)
    prior_weights: dict[str, float] = declare_prior_weights(near=1.0, far=3.0, near_far=1.0, far_near=1.0)
    one_hop_size_factor: int = positive(default=4)
    projected_size_factor: int = positive(default=2)
    search_budget_factor: int = positive(default=32)
    degree_exponent: float = share(default=0.25)
    min_intermediate_norm: float = positive(default=0.3)
    min_profile_norm: float = positive(default=0.05)
    key_count: int = positive(default=32)
    two_hop_key_weight: float = not_negative(default=0.7)
    key_weight: float = positive(default=2.0)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"structure"}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if a graph has no triples."""
        return WalkComparator(pair, self) if all(len(graph.triples) for graph in pair.graphs) else None


class WalkComparator(Witness):
    """Compares *profiles*: sparse rows over the right graph's entities that hold the anchors around an entity."""

    def __init__(self, pair: GraphPair, options: Walks) -> None:
        self.options = options
        self.weights = options.prior_weights
        self.adjacencies = [build_adjacency(graph) for graph in pair.graphs]
        self.one_hop: tuple[sp.csr_array, ...] = ()
        self.two_hop: tuple[sp.csr_array, ...] = ()

    def learn(self, anchors: Anchors) -> None:
        """Rebuild both graphs' profiles from `anchors`."""
        self.one_hop = self.two_hop = ()  # frees the previous profiles before the new ones are allocated
        projection = scale_matrix(anchors.matrix, 1 / np.maximum(anchors.mass[0], 1e-6))
        left_profiles = self._build_profiles(self.adjacencies[0], anchors.mass[0], projection)
        right_profiles = self._build_profiles(self.adjacencies[1], anchors.mass[1], None)
        self.one_hop, self.two_hop = zip(left_profiles, right_profiles, strict=True)

    def _build_profiles(
        self, adjacency: sp.csr_array, anchor_mass: np.ndarray, projection: sp.csr_array | None
    ) -> tuple[sp.csr_array, sp.csr_array]:
        """Build one graph's one-hop and two-hop profiles. `projection` maps left anchors to right entities."""
        options, entity_count = self.options, len(anchor_mass)
        one_hop_size = options.one_hop_size_factor * options.reach
        two_hop_size = options.projected_size_factor * options.reach
        hops = scale_matrix(adjacency, column=(np.diff(adjacency.indptr) + 1) ** -options.degree_exponent)

        def walk_one_hop(rows: slice) -> sp.csr_array:
            return keep_top_k_per_row(scale_matrix(hops[rows], column=anchor_mass), one_hop_size)

        def truncate_one_hop(rows: slice) -> sp.csr_array:
            return keep_top_k_per_row(normalize_rows(one_hop[rows], options.min_intermediate_norm), options.reach)

        def finalize_profiles(profiles: sp.csr_array, max_size: int) -> sp.csr_array:
            if projection is not None:
                profiles = keep_top_k_per_row(profiles @ projection, max_size)
            return normalize_rows(profiles, options.min_profile_norm)

        def build_two_hop(rows: slice) -> sp.csr_array:
            return finalize_profiles(self._walk_two_hops(hops, second_hops, rows), two_hop_size)

        one_hop = build_row_blocks(walk_one_hop, entity_count)
        second_hops = get_csr_arrays(build_row_blocks(truncate_one_hop, entity_count))
        one_hop_profiles = build_row_blocks(lambda rows: finalize_profiles(one_hop[rows], one_hop_size), entity_count)
        return one_hop_profiles, build_row_blocks(build_two_hop, entity_count)

    def _walk_two_hops(self, first_hops: sp.csr_array, second_hops: kernels.CsrArrays, rows: slice) -> sp.csr_array:
        """Compute the largest entries in `rows` of `first_hops @ second_hops`, without the diagonal."""
        entity_count, reach = first_hops.shape[0], self.options.reach
        entities = np.arange(*rows.indices(entity_count), dtype=np.int32)
        budget = self.options.search_budget_factor * reach
        sources, targets, weights = kernels.find_top_k_products(
            get_csr_arrays(first_hops), second_hops, entities, entity_count, reach + 1, budget
        )
        is_open = sources != targets  # a closed walk would make a pair evidence for itself
        indptr = np.searchsorted(sources[is_open], np.r_[entities, entity_count]).astype(np.int32)
        return sp.csr_array((weights[is_open], targets[is_open], indptr), shape=(len(entities), entity_count))

    def keys_of(self, row_masks: Sequence[np.ndarray]) -> tuple[sp.csr_array, sp.csr_array]:
        """Build blocking keys for the entities in `row_masks`, from the largest entries of their profiles."""
        return self._build_keys(0, row_masks[0], self.options.key_weight), self._build_keys(1, row_masks[1], 1)

    def _build_keys(self, side: int, row_mask: np.ndarray, weight: float) -> sp.csr_array:
        def build_block(rows: slice) -> sp.csr_array:
            one_hop = mask_rows(self.one_hop[side][rows], row_mask[rows])
            two_hop = mask_rows(self.two_hop[side][rows], row_mask[rows])
            combined = normalize_rows(one_hop + F32(self.options.two_hop_key_weight) * two_hop)
            return keep_top_k_per_row(combined, self.options.key_count) * F32(weight)

        return build_row_blocks(build_block, len(row_mask))

    def measure(self, left: Rows, right: Rows) -> Measures:
        """Compute the features of the pairs (`left`, `right`)."""
        return {
            "near": compute_row_products(self.one_hop[0], self.one_hop[1], left, right),
            "far": compute_row_products(self.two_hop[0], self.two_hop[1], left, right),
            "near_far": compute_row_products(self.one_hop[0], self.two_hop[1], left, right),
            "far_near": compute_row_products(self.two_hop[0], self.one_hop[1], left, right),
        }

    def details(self, left: Rows, right: Rows) -> pl.DataFrame:
        """State the one-hop and two-hop similarities of the pairs (`left`, `right`)."""
        features = self.measure(left, right)
        template = "the anchors around them agree to {} at one hop and to {} at two"
        similarities = format_decimals(features["near"]), format_decimals(features["far"])
        return build_details_table(np.arange(len(left)), np.ones(len(left)), template, *similarities)
