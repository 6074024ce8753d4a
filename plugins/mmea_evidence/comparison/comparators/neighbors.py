"""Features from squares: pairs of edges (i, r, i') and (j, r', j') whose targets (i', j') are an anchor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Anchors, GraphPair, Measures, Rows, Source, State, Witness, not_negative, positive, share
from mmea_evidence.comparison.comparators.explanation_tables import (
    SIDE_NAMES,
    build_correspondence_table,
    build_details_table,
    get_entity_labels,
    strip_namespaces,
)
from mmea_evidence.comparison.comparators.graph_index import AdjacencyIndex, get_directed_relation_names
from mmea_evidence.comparison.comparators.options import declare_bounded, declare_prior_weights
from mmea_evidence.comparison.comparators.relation_agreement import RelationAgreement
from mmea_evidence.sparse_ops import kernels
from mmea_evidence.sparse_ops.arrays import (
    F32,
    build_indicator,
    build_matrix,
    encode_pairs,
    find_entry_indices,
    gather_row_entries,
    get_csr_arrays,
    get_entries,
    get_row_indices,
    keep_top_k_per_row,
    log1p_clipped,
    normalize_rows,
    scale_matrix,
    sum_by_group,
)

MIN_EXPLAINED_ANCHOR_WEIGHT = 0.1
MIN_EXPLAINED_UNMATCHED_WEIGHT = 0.5


class Squares(Source):
    """Counts matched neighbors, weighted by the agreement of their relations, and penalizes unmatched neighbors.

    Args:
        prior_weights: The log-odds weight of each feature before training.
        feedback_odds_factor: The factor by which a certain pair is assumed to have raised the odds of a neighboring
            anchor of degree 1. It is divided out, so that a pair is no evidence for itself.
        agreement_pseudocount: The pseudocount of squares in the local agreement rate of two relations.
        mismatch_smoothing: The constant that is added to both agreement rates in the `mismatch` features.
        relation_pseudocount: The pseudocount that shrinks a relation's rate of mirrored edges toward the global rate.
        fan_pseudocount: The pseudocount that shrinks a fan's rate of mirrored edges toward its relation's rate.
        max_mirror_rate: The upper bound on the probability that the other graph has an edge too.
        weighted_count_scale: The factor on the sums in the features `rare` and `functional`.
        specific_gain_exponent: The power of the entity count that is the likelihood gain in the feature `specific`.
        hinted_gain_divisor: The entity count is divided by this for the gain in `hinted` and in the blocking keys.
        untyped_gain_divisor: The entity count is divided by this for the gain in `untyped`.
        log_likelihood_divisor: The divisor of the log-likelihood sums in those three features.
        key_relation_count: The number of right relations that the blocking keys of a left edge cover.
        key_length_exponent: The power of a right entity's number of blocking keys that divides each of them.
        key_weight: The weight of this source's blocking keys.
    """

    prior_weights: dict[str, float] = declare_prior_weights(
        specific=2.5, hinted=2.0, against_left=-1.4, against_right=-1.4
    )
    feedback_odds_factor: float = not_negative(default=60.0)
    agreement_pseudocount: float = not_negative(default=0.2)
    mismatch_smoothing: float = positive(default=0.02)
    relation_pseudocount: float = positive(default=3.0)
    fan_pseudocount: float = positive(default=2.0)
    max_mirror_rate: float = declare_bounded(default=0.98, low=0, high=0.9999)
    weighted_count_scale: float = positive(default=5.0)
    specific_gain_exponent: float = share(default=0.5)
    hinted_gain_divisor: float = positive(default=3.0)
    untyped_gain_divisor: float = positive(default=8.0)
    log_likelihood_divisor: float = positive(default=4.0)
    key_relation_count: int = positive(default=2)
    key_length_exponent: float = share(default=0.25)
    key_weight: float = positive(default=2.0)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"structure", "relations"}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if a graph has no triples."""
        return NeighborComparator(pair, self) if all(len(graph.triples) for graph in pair.graphs) else None


class SquareMatches(NamedTuple):
    """The squares of some candidate pairs, and each square's *edge pairs*: a left and a right edge on its two arcs."""

    pair: np.ndarray
    """The candidate pair of each square."""
    arcs: tuple[np.ndarray, np.ndarray]
    """The left and the right arc of each square."""
    projected_arc: np.ndarray
    """The left arc and the anchor at its target, as an entry of `NeighborComparator.projected_arcs`."""
    square: np.ndarray
    """The square of each edge pair."""
    edges: tuple[np.ndarray, np.ndarray]
    """The left and the right edge of each edge pair."""


class NeighborComparator(Witness):
    """Compares two entities by their anchored neighbors and the relations that lead to them."""

    def __init__(self, pair: GraphPair, options: Squares) -> None:
        self.options = options
        self.weights = options.prior_weights
        self.graphs = pair.graphs
        self.indexes = AdjacencyIndex(pair.left), AdjacencyIndex(pair.right)
        self.entity_count = min(pair.sizes)

    def learn(self, anchors: Anchors) -> None:
        """Estimate from `anchors` the agreement of relations and the rate at which edges are mirrored."""
        left_index, right_index = self.indexes
        self.anchors = anchors
        self._project_left_arcs()

        _, anchor_targets, anchor_weights = get_csr_arrays(anchors.matrix)
        squares = self._find_squares(get_row_indices(anchors.matrix), anchor_targets)
        square_weights = self.projected_arcs[2][squares.projected_arc] * anchor_weights[squares.pair]
        relations = left_index.edge_relations[squares.edges[0]], right_index.edge_relations[squares.edges[1]]
        shape = (left_index.relation_count, right_index.relation_count)
        cooccurrences = build_matrix(square_weights[squares.square], *relations, shape)
        self.agreement = RelationAgreement(self.indexes, anchors, cooccurrences, self.options.agreement_pseudocount)

        self.cavity_weights = self._compute_cavity_weights(squares, anchor_weights)
        self._fit_unmatched_penalties(squares, square_weights)
        self.entity_features = {
            "degree": [log1p_clipped(index.degrees) for index in self.indexes],
            "unanchored": [
                log1p_clipped(index.degrees - index.adjacency @ mass)
                for index, mass in zip(self.indexes, anchors.mass, strict=True)
            ],
            "outgoing": [
                log1p_clipped(np.bincount(graph.triples[:, 0], minlength=len(graph))) for graph in self.graphs
            ],
        }

    def _project_left_arcs(self) -> None:
        """Set `projected_arcs`, a CSR matrix from left entities to the counterparts of their neighbors."""
        left_index = self.indexes[0]
        anchor_indptr, anchor_targets, anchor_weights = get_csr_arrays(self.anchors.matrix)
        arcs, anchor_entries = gather_row_entries(anchor_indptr, left_index.arc_targets)
        order = np.argsort(encode_pairs(left_index.arc_sources[arcs], anchor_targets[anchor_entries]), kind="stable")
        anchor_entries = anchor_entries[order]
        indptr = np.searchsorted(arcs, left_index.adjacency.indptr).astype(np.int32)
        self.projected_arcs = indptr, anchor_targets[anchor_entries], anchor_weights[anchor_entries]
        self.original_arcs = arcs[order]
        """The left arc of each entry of `projected_arcs`."""

    def _compute_cavity_weights(self, squares: SquareMatches, anchor_weights: np.ndarray) -> np.ndarray:
        """Compute the anchor weight of each projected arc, without the support that came from the arc's source."""
        left_index, arcs = self.indexes[0], self.original_arcs
        support = anchor_weights[squares.pair] * self._compute_inverse_degrees(squares)
        feedback = 1 + self.options.feedback_odds_factor * sum_by_group(squares.projected_arc, support, len(arcs))
        odds = self.projected_arcs[2] / feedback
        unanchored_mass = np.maximum(1 - self.anchors.mass[0], F32(1e-8))
        totals = sum_by_group(arcs, odds, left_index.arc_count) + unanchored_mass[left_index.arc_targets]
        return odds / totals[arcs]

    def _fit_unmatched_penalties(self, squares: SquareMatches, square_weights: np.ndarray) -> None:
        """Set the penalty of each arc for forming no square, and each entity's total over its anchored neighbors."""
        left_index, right_index = self.indexes
        target_masses = (
            sum_by_group(self.original_arcs, self.cavity_weights, left_index.arc_count),
            self.anchors.mass[1][right_index.arc_targets],
        )
        self.arc_penalties, self.total_penalties, self.anchored_degrees = [], [], []
        sides = zip(self.indexes, self.anchors.mass, squares.arcs, target_masses, strict=True)
        for index, mass, square_arcs, target_mass in sides:
            mirrored_mass = sum_by_group(square_arcs, square_weights, index.arc_count)
            mirror_rates = self._estimate_mirror_rates(index, index.compute_anchored_arc_mass(mass), mirrored_mass)
            penalties = -np.log1p(-mirror_rates)
            self.arc_penalties.append(penalties)
            self.total_penalties.append(sum_by_group(index.arc_sources, target_mass * penalties, len(mass)))
            self.anchored_degrees.append(sum_by_group(index.arc_sources, target_mass, len(mass)))

    def _estimate_mirror_rates(self, index: AdjacencyIndex, anchored: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
        """Estimate the probability that the other graph has each arc, from the `anchored` and `mirrored` arc masses.

        The rate among the other edges of a fan is shrunk toward its relation's rate, and that toward the global rate.
        """
        relation_prior, fan_prior = self.options.relation_pseudocount, self.options.fan_pseudocount
        global_rate = mirrored.sum() / (anchored.sum() + 1)
        relation_mirrored = index.edges.T @ mirrored + relation_prior * global_rate
        relation_rates = relation_mirrored / (index.edges.T @ anchored + relation_prior)
        fan_mirrored = index.sum_over_fans(mirrored) - mirrored[index.edge_arcs]
        fan_anchored = index.sum_over_fans(anchored) - anchored[index.edge_arcs]
        edge_rates = (fan_mirrored + fan_prior * relation_rates[index.edge_relations]) / (fan_anchored + fan_prior)
        edge_rates = np.minimum(edge_rates, F32(self.options.max_mirror_rate))
        return kernels.max_by_group(index.edge_arcs, edge_rates, index.arc_count)

    def keys_of(self, row_masks: Sequence[np.ndarray]) -> tuple[sp.csr_array, sp.csr_array]:
        """Build blocking keys for the entities in `row_masks`. Each key is a fan of the right graph."""
        right_index = self.indexes[1]
        left_edges, right_edges = (
            np.flatnonzero(mask[index.arc_sources][index.edge_arcs])
            for mask, index in zip(row_masks, self.indexes, strict=True)
        )
        right_entities = right_index.arc_sources[right_index.edge_arcs[right_edges]]
        right_shape = (len(right_index.degrees), right_index.fans.nnz)
        right_keys = build_indicator(right_entities, right_index.edge_fans[right_edges], right_shape)
        right_scales = np.diff(right_keys.indptr).clip(1) ** -self.options.key_length_exponent
        left_keys = normalize_rows(self._build_left_keys(left_edges)) * F32(self.options.key_weight)
        return left_keys, scale_matrix(right_keys, right_scales)

    def _build_left_keys(self, edges: np.ndarray) -> sp.csr_array:
        """Build the [left entities, right fans] matrix of the fans with which the left `edges` would form squares."""
        left_index, right_index = self.indexes
        anchors, agreement = self.anchors.firm.matrix, self.agreement
        rates = build_matrix(agreement.global_rates, *agreement.relation_pairs, agreement.square_weights.shape)
        partners = keep_top_k_per_row(rates, self.options.key_relation_count)

        positions, anchor = gather_row_entries(anchors.indptr, left_index.arc_targets[left_index.edge_arcs[edges]])
        edge = edges[positions]
        positions, partner = gather_row_entries(partners.indptr, left_index.edge_relations[edge])
        edge, anchor = edge[positions], anchor[positions]
        fan = find_entry_indices(right_index.fans, anchors.indices[anchor], partners.indices[partner])
        edge, anchor, partner, fan = (column[fan >= 0] for column in (edge, anchor, partner, fan))

        specificity = partners.data[partner] / np.sqrt(left_index.get_fan_sizes(edge) * right_index.fans.data[fan])
        weights = anchors.data[anchor] * np.log1p(self.entity_count / self.options.hinted_gain_divisor * specificity)
        entities = left_index.arc_sources[left_index.edge_arcs[edge]]
        return build_matrix(weights, entities, fan, (len(left_index.degrees), right_index.fans.nnz))

    def _find_squares(self, left: Rows, right: Rows) -> SquareMatches:
        left_index, right_index = self.indexes
        matches = kernels.intersect_rows(self.projected_arcs, get_csr_arrays(right_index.adjacency), left, right)
        pair, projected_arc, right_arc = np.ascontiguousarray(matches.T)
        left_arc = self.original_arcs[projected_arc]
        square, left_edge = gather_row_entries(left_index.edges.indptr, left_arc)
        positions, right_edge = gather_row_entries(right_index.edges.indptr, right_arc[square])
        edges = left_edge[positions], right_edge
        return SquareMatches(pair, (left_arc, right_arc), projected_arc, square[positions], edges)

    def _compute_inverse_degrees(self, squares: SquareMatches) -> np.ndarray:
        """Compute the reciprocal of the geometric mean degree of the two targets of each of `squares`."""
        left_degrees, right_degrees = (
            index.degrees[index.arc_targets[arcs]] for index, arcs in zip(self.indexes, squares.arcs, strict=True)
        )
        return 1 / np.sqrt(left_degrees * right_degrees)

    def _score_edge_pairs(self, squares: SquareMatches, left: Rows, right: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return each edge pair's agreement, and its specificity: the agreement divided by the fan sizes."""
        left_index, right_index = self.indexes
        left_edges, right_edges = squares.edges
        pair_weights = get_entries(self.anchors.matrix, left, right)[squares.pair]
        excluded_weights = (pair_weights * self.projected_arcs[2][squares.projected_arc])[squares.square]
        relations = left_index.edge_relations[left_edges], right_index.edge_relations[right_edges]
        global_rates, local_rates = self.agreement.compute_rates(*relations, excluded_weights)
        fan_size_products = left_index.get_fan_sizes(left_edges) * right_index.get_fan_sizes(right_edges)
        return global_rates, np.sqrt(global_rates * local_rates / fan_size_products)

    def _compute_mismatches(self, squares: SquareMatches, agreements: np.ndarray, side: int) -> np.ndarray:
        """Sum, over each square's edges on `side`, the log ratio of the best possible to the observed agreement."""
        index, arcs = self.indexes[side], squares.arcs[side]
        square, edges = gather_row_entries(index.edges.indptr, arcs)
        offsets = np.flatnonzero(np.diff(square, prepend=-1)) - index.edges.indptr[arcs]
        observed = kernels.max_by_group(squares.edges[side] + offsets[squares.square], agreements, len(edges))
        best_possible = self.agreement.max_global_rates[side][index.edge_relations[edges]]
        smoothing = self.options.mismatch_smoothing
        return sum_by_group(square, np.log((best_possible + smoothing) / (observed + smoothing)), len(arcs))

    def _sum_log_likelihoods(
        self, squares: SquareMatches, values: np.ndarray, gains: list[float], pair_count: int
    ) -> list[np.ndarray]:
        """Sum `log(1 + gain * value)` over each pair's neighbors, for each of `gains`, and compress the sums.

        Squares on the same arc are alternatives, so their `values` are added inside the logarithm.
        """
        left_totals, right_totals = (
            kernels.sum_over_subgroup(squares.pair, arcs, values, index.arc_count)
            for index, arcs in zip(self.indexes, squares.arcs, strict=True)
        )
        totals = np.maximum(left_totals, right_totals)
        fractions = values / (totals + F32(1e-12))
        sums = (sum_by_group(squares.pair, fractions * np.log1p(gain * totals), pair_count) for gain in gains)
        return [log1p_clipped(total / self.options.log_likelihood_divisor) for total in sums]

    def measure(self, left: Rows, right: Rows) -> Measures:
        """Compute the features of the pairs (`left`, `right`)."""
        options, squares = self.options, self._find_squares(left, right)
        weights = self.cavity_weights[squares.projected_arc]
        edge_agreements, edge_specificities = self._score_edge_pairs(squares, left, right)
        # A square counts once, by its best edge pair.
        agreement_weights = weights * kernels.max_by_group(squares.square, edge_agreements, len(weights))
        specificity_weights = weights * kernels.max_by_group(squares.square, edge_specificities, len(weights))
        rarity_weights = weights * self._compute_inverse_degrees(squares)

        def sum_by_pair(values: np.ndarray) -> np.ndarray:
            return sum_by_group(squares.pair, values, len(left))

        # The gains grow with the entity count, as a square is less likely by chance in a larger graph.
        gains = [self.entity_count**options.specific_gain_exponent, self.entity_count / options.hinted_gain_divisor]
        specific, hinted = self._sum_log_likelihoods(squares, specificity_weights, gains, len(left))
        untyped_gain = self.entity_count / options.untyped_gain_divisor
        (untyped,) = self._sum_log_likelihoods(squares, rarity_weights, [untyped_gain], len(left))
        matched_counts = sum_by_pair(weights)
        features = {
            "plain": log1p_clipped(matched_counts),
            "rare": log1p_clipped(options.weighted_count_scale * sum_by_pair(rarity_weights)),
            "typed": log1p_clipped(sum_by_pair(agreement_weights)),
            "functional": log1p_clipped(options.weighted_count_scale * sum_by_pair(specificity_weights)),
            "specific": specific,
            "hinted": hinted,
            "untyped": untyped,
        }
        for side, (side_name, entities) in enumerate(zip(SIDE_NAMES, (left, right), strict=True)):
            matched_penalties = sum_by_pair(weights * self.arc_penalties[side][squares.arcs[side]])
            mismatches = self._compute_mismatches(squares, edge_agreements, side)
            features[f"against_{side_name}"] = log1p_clipped(self.total_penalties[side][entities] - matched_penalties)
            features[f"unmet_{side_name}"] = log1p_clipped(self.anchored_degrees[side][entities] - matched_counts)
            features[f"mismatch_{side_name}"] = log1p_clipped(sum_by_pair(weights * mismatches))
        for name, (left_values, right_values) in self.entity_features.items():
            features[f"{name}_left"] = left_values[left]
            features[f"{name}_right"] = right_values[right]
            features[f"{name}_gap"] = abs(left_values[left] - right_values[right])
        return features

    def details(self, left: Rows, right: Rows) -> pl.DataFrame:
        """List the matched and the unmatched anchored neighbors of the pairs (`left`, `right`)."""
        squares = self._find_squares(left, right)
        weights = self.projected_arcs[2][squares.projected_arc]
        _, specificities = self._score_edge_pairs(squares, left, right)
        is_listed = kernels.mask_top_k_by_group(squares.square, specificities, 1)
        is_listed &= weights[squares.square] > MIN_EXPLAINED_ANCHOR_WEIGHT
        listed_squares = squares.square[is_listed]
        relation_labels = [strip_namespaces(get_directed_relation_names(graph)) for graph in self.graphs]
        entity_labels = [get_entity_labels(graph) for graph in self.graphs]

        def describe_edges(side: int, edges: np.ndarray) -> list[pl.Series]:
            index = self.indexes[side]
            relations, targets = index.edge_relations[edges], index.arc_targets[index.edge_arcs[edges]]
            return [relation_labels[side].gather(relations), entity_labels[side].gather(targets)]

        strengths = weights[listed_squares] * np.log1p(0.1 + 100 * specificities[is_listed])
        labels = [*describe_edges(0, squares.edges[0][is_listed]), *describe_edges(1, squares.edges[1][is_listed])]
        tables = [build_details_table(squares.pair[listed_squares], strengths, "{} {} = {} {}", *labels)]
        for side, entities in enumerate((left, right)):
            pairs, arcs, unmatched_weights = self._find_unmatched_arcs(squares, entities, side)
            strengths = -unmatched_weights * self.arc_penalties[side][arcs]
            labels = describe_edges(side, self.indexes[side].edges.indptr[arcs])
            tables.append(build_details_table(pairs, strengths, f"only the {SIDE_NAMES[side]} has {{}} {{}}", *labels))
        return pl.concat(tables)

    def _find_unmatched_arcs(self, squares: SquareMatches, entities: Rows, side: int) -> list[np.ndarray]:
        """Find the arcs from `entities` to anchors that form none of `squares`, as (pair, arc, unmatched weight)."""
        index = self.indexes[side]
        pairs, arcs = gather_row_entries(index.adjacency.indptr, entities)
        positions = np.searchsorted(encode_pairs(pairs, arcs), encode_pairs(squares.pair, squares.arcs[side]))
        matched_weights = sum_by_group(positions, self.projected_arcs[2][squares.projected_arc], len(arcs))
        unmatched_weights = self.anchors.mass[side][index.arc_targets[arcs]] - matched_weights
        is_listed = unmatched_weights > MIN_EXPLAINED_UNMATCHED_WEIGHT
        return [pairs[is_listed], arcs[is_listed], unmatched_weights[is_listed]]

    def correspondences(self) -> pl.DataFrame:
        """List the relations of the two graphs that agree."""
        left_relations, right_relations = self.agreement.relation_pairs
        is_forward = left_relations % 2 == 0  # the inverses repeat each correspondence
        left_names, right_names = map(get_directed_relation_names, self.graphs)
        return build_correspondence_table(
            left_names.gather(left_relations[is_forward]),
            right_names.gather(right_relations[is_forward]),
            self.agreement.global_rates[is_forward],
            self.agreement.square_weights.data[is_forward],
        )
