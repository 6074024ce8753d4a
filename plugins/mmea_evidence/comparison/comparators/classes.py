"""Conflicts between the `rdf:type` classes of two entities."""

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Graph, GraphPair, Measures, Rows, Source, State, Witness, positive, share
from mmea_evidence.comparison.comparators.graph_index import build_attribute_bag, match_terms_by_name
from mmea_evidence.comparison.comparators.options import DEFAULT_CONFLICT_PROBABILITY
from mmea_evidence.sparse_ops.arrays import (
    F32,
    build_indicator,
    compute_row_products,
    get_entries,
    get_row_indices,
    scale_matrix,
)

RDF_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"


class Classes(Source):
    """Penalizes a pair, such as a suburb and an address, if one entity is outside the other's class in its own graph.

    Args:
        conflict_probability: The probability that a pair with conflicting classes is a non-match.
        typical_attribute_rate: An attribute is typical of a class if more than this share of its members has it.
        min_typical_attribute_count: The number of typical attributes that a class needs to cause a conflict.
        typical_attribute_divisor: An entity is outside a class if it has less than one in this many of those.
    """

    conflict_probability: float = share(default=DEFAULT_CONFLICT_PROBABILITY)
    typical_attribute_rate: float = share(default=0.5)
    min_typical_attribute_count: int = positive(default=2)
    typical_attribute_divisor: float = positive(default=3.0)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"relations", "attribute types"}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if a graph has no `rdf:type` triples."""
        memberships = [_build_membership_matrix(graph) for graph in pair.graphs]
        return ClassComparator(pair, memberships, self) if all(matrix.nnz for matrix in memberships) else None


def _build_membership_matrix(graph: Graph) -> sp.csr_array:
    """Build the binary [entities, classes] matrix of `graph`. Classes are entities too, and keep their indices."""
    type_triples = graph.triples[(graph.relations == RDF_TYPE).to_numpy()[graph.triples[:, 1]]]
    return build_indicator(type_triples[:, 0], type_triples[:, 2], (len(graph), len(graph)))


class ClassComparator(Witness):
    """Detects class conflicts, and contributes no features."""

    steady = True

    def __init__(self, pair: GraphPair, memberships: list[sp.csr_array], options: Classes) -> None:
        self.options = options
        self.memberships = memberships
        self.attribute_bags = [build_attribute_bag(graph) for graph in pair.graphs]
        class_names = [
            graph.entities.set(pl.Series(membership.sum(axis=0) == 0), "")
            for graph, membership in zip(pair.graphs, memberships, strict=True)
        ]
        self.name_matches = match_terms_by_name(memberships, class_names)
        self.implied_classes = (
            (memberships[1] @ self.name_matches.T).tocsr(),
            (memberships[0] @ self.name_matches).tocsr(),
        )
        """For each side, [the other side's entities, this side's classes of the same name as theirs]."""
        self.typical_attributes = []
        """For each side, a binary [classes, attributes] matrix."""
        for membership, bag in zip(memberships, self.attribute_bags, strict=True):
            attribute_rates = scale_matrix(membership.T.tocsr() @ bag, 1 / membership.sum(axis=0).clip(1))
            self.typical_attributes.append((attribute_rates > options.typical_attribute_rate).astype(F32))

    def measure(self, left: Rows, right: Rows) -> Measures:
        """Return no features."""
        return {}

    def doubts(self, left: Rows, right: Rows) -> np.ndarray:
        """Return the probability that a conflict makes each pair (`left`, `right`) a non-match."""
        # A class matches the class of the same name, however similar its members are to those of another.
        name_match_counts = self.name_matches.sum(axis=1)[left] + self.name_matches.sum(axis=0)[right]
        has_other_name_match = name_match_counts > 2 * get_entries(self.name_matches, left, right)
        has_conflict = self._detect_conflicts(0, left, right) | self._detect_conflicts(1, right, left)
        return F32(self.options.conflict_probability) * (has_other_name_match | has_conflict)

    def _detect_conflicts(self, side: int, entities: Rows, counterparts: Rows) -> np.ndarray:
        """Mask the `entities` on `side` that lack both a class of their `counterparts` and its typical attributes.

        The class alone is not enough, as it may be implicit, as Person is for a Student.
        """
        memberships = self.memberships[side][entities]
        implied_classes = self.implied_classes[side][counterparts]
        missing = implied_classes - implied_classes.multiply(memberships)
        pairs, classes = get_row_indices(missing), missing.indices.astype(np.int32)
        typical_attributes = self.typical_attributes[side]
        typical_counts = np.diff(typical_attributes.indptr)[classes]
        present_counts = compute_row_products(self.attribute_bags[side], typical_attributes, entities[pairs], classes)
        is_atypical = present_counts < typical_counts / self.options.typical_attribute_divisor
        is_atypical &= typical_counts >= self.options.min_typical_attribute_count
        return np.isin(np.arange(len(entities)), pairs[is_atypical]) & (np.diff(memberships.indptr) > 0)
