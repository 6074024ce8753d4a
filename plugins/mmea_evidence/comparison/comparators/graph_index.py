"""Sparse matrices and indexes over the edges and attributes of a graph."""

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Graph
from mmea_evidence.comparison.comparators.explanation_tables import strip_namespaces
from mmea_evidence.comparison.comparators.memoization import memoize_weakly
from mmea_evidence.sparse_ops.arrays import (
    F32,
    build_indicator,
    build_matrix,
    encode_pairs,
    get_row_indices,
    sum_by_group,
)


def list_directed_edges(graph: Graph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the triples of `graph` in both directions, as (entity, directed relation, neighbor).

    Relation r has the directed index 2r, and its inverse has 2r + 1.
    """
    head, relation, tail = graph.triples.astype(np.int32).T
    return np.r_[head, tail], np.r_[2 * relation, 2 * relation + 1], np.r_[tail, head]


def get_directed_relation_names(graph: Graph) -> pl.Series:
    """Return the name of each directed relation of `graph`. An inverse has the prefix `^`, as in SPARQL."""
    indices = np.arange(2 * len(graph.relations))
    return pl.Series(np.where(indices % 2, "^", ""), dtype=pl.String) + graph.relations.gather(indices // 2)


@memoize_weakly
def build_adjacency(graph: Graph) -> sp.csr_array:
    """Build the symmetric binary adjacency matrix of `graph`, without self-loops."""
    entity, _, neighbor = list_directed_edges(graph)
    is_not_loop = entity != neighbor
    return build_indicator(entity[is_not_loop], neighbor[is_not_loop], (len(graph), len(graph)))


def build_relation_bag(graph: Graph) -> sp.csr_array:
    """Build the binary [entities, directed relations] matrix of `graph`."""
    entity, relation, _ = list_directed_edges(graph)
    return build_indicator(entity, relation, (len(graph), 2 * len(graph.relations)))


def build_attribute_bag(graph: Graph) -> sp.csr_array:
    """Build the binary [entities, attributes] matrix of `graph`."""
    return build_indicator(graph.facts[:, 0], graph.facts[:, 1], (len(graph), len(graph.attributes)))


def match_terms_by_name(bags: list[sp.csr_array], names: list[pl.Series]) -> sp.csr_array:
    """Build a binary [left terms, right terms] matrix of the `names` that are equal but for case and namespace.

    Names without a letter are ignored. Among equal names on one side, the most frequent term in `bags` is matched.
    """
    left, right = (
        pl.DataFrame({"name": strip_namespaces(side_names).str.to_lowercase(), "frequency": bag.sum(axis=0)})
        .with_row_index("term")
        .filter(pl.col("name").str.contains(r"\pL"))
        .sort("frequency", "term")
        .unique("name", keep="last")
        for bag, side_names in zip(bags, names, strict=True)
    )
    matches = left.join(right, "name")
    shape = (len(names[0]), len(names[1]))
    return build_matrix(1, matches["term"].to_numpy(), matches["term_right"].to_numpy(), shape)


class AdjacencyIndex:
    """The arcs, edges and fans of a graph.

    An *arc* is an ordered pair of adjacent entities. It has one *edge* for each directed relation between them. A
    *fan* is the set of edges with the same target and relation.
    """

    def __init__(self, graph: Graph) -> None:
        self.adjacency = build_adjacency(graph)
        self.arc_sources = get_row_indices(self.adjacency)
        self.arc_targets = self.adjacency.indices
        self.arc_count = len(self.arc_targets)
        self.degrees = np.diff(self.adjacency.indptr).astype(F32)
        self.relation_count = 2 * len(graph.relations)

        entity, relation, neighbor = list_directed_edges(graph)
        is_not_loop = entity != neighbor
        arc_codes = encode_pairs(self.arc_sources, self.arc_targets)
        arcs = np.searchsorted(arc_codes, encode_pairs(entity, neighbor)[is_not_loop])
        self.edges = build_indicator(arcs, relation[is_not_loop], (self.arc_count, self.relation_count))
        """[arcs, directed relations], with one entry for each edge."""
        self.edge_arcs = get_row_indices(self.edges)
        self.edge_relations = self.edges.indices

        edge_codes = encode_pairs(self.arc_targets[self.edge_arcs], self.edge_relations)
        fan_codes, edge_fans, fan_sizes = np.unique(edge_codes, return_inverse=True, return_counts=True)
        self.fans = build_matrix(fan_sizes, fan_codes >> 32, fan_codes, (len(graph), self.relation_count))
        """[target entities, directed relations], with the size of each fan."""
        self.edge_fans = edge_fans.astype(np.int32)
        """The fan of each edge, as an index into `fans.data`."""

    def get_fan_sizes(self, edges: np.ndarray) -> np.ndarray:
        """Return the size of the fan that each of `edges` belongs to."""
        return self.fans.data[self.edge_fans[edges]]

    def sum_over_fans(self, arc_values: np.ndarray) -> np.ndarray:
        """Return for each edge the sum of `arc_values` over the edges of its fan."""
        return sum_by_group(self.edge_fans, arc_values[self.edge_arcs], self.fans.nnz)[self.edge_fans]

    def compute_anchored_arc_mass(self, anchor_mass: np.ndarray) -> np.ndarray:
        """Compute for each arc the probability that both its entities are anchored, from their `anchor_mass`."""
        return anchor_mass[self.arc_sources] * anchor_mass[self.arc_targets]
