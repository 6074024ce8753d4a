"""Features from the bags of terms of two entities: their relations, their attributes or the words of their names."""

from functools import cached_property

import attrs
import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Anchors, GraphPair, Measures, Rows, Source, State, Witness, not_negative, positive, share
from mmea_evidence.comparison.comparators.explanation_tables import (
    SIDE_NAMES,
    build_correspondence_table,
    build_details_table,
    strip_namespaces,
)
from mmea_evidence.comparison.comparators.frequency_tables import build_lookup_table, hash_strings, look_up_values
from mmea_evidence.comparison.comparators.graph_index import (
    build_attribute_bag,
    build_relation_bag,
    get_directed_relation_names,
    match_terms_by_name,
)
from mmea_evidence.comparison.comparators.names import DEFAULT_MAX_NAME_LENGTH, build_word_bag, split_words
from mmea_evidence.comparison.comparators.options import declare_prior_weights
from mmea_evidence.config import StageConfig
from mmea_evidence.sparse_ops import kernels
from mmea_evidence.sparse_ops.arrays import (
    F32,
    build_indicator,
    build_matrix,
    encode_pairs,
    gather_row_entries,
    get_csr_arrays,
    get_entries,
    log1p_clipped,
    normalize_rows,
    scale_matrix,
    sum_by_group,
)


class TermMatchingConfig(StageConfig):
    """How the terms of two graphs are matched by co-occurrence over the anchors, and how the matches are weighted.

    Args:
        prior_weights: The log-odds weight of each feature before training. That of `cosine` is times `importance`.
        count_discount: The constant that is subtracted from a co-occurrence count, so that one anchor is almost no
            evidence for itself.
        same_name_strength: The strength of a match between terms of the same name that no anchor has.
        same_name_pseudocount: The number of anchors that this prior strength counts as.
        min_strength: The strength that a match must exceed.
        min_relative_strength: The minimum strength of a match, relative to the best match of one of its terms.
        max_matches_per_term: A match must be among this many best matches of one of its terms.
        key_weight: The weight of the blocking keys, which is multiplied by `importance`.
    """

    prior_weights: dict[str, float] = declare_prior_weights(cosine=3.0, missing_left=-0.4, missing_right=-0.4)
    count_discount: float = not_negative(default=0.7)
    same_name_strength: float = share(default=0.8)
    same_name_pseudocount: float = positive(default=2.0)
    min_strength: float = share(default=0.03)
    min_relative_strength: float = share(default=0.5)
    max_matches_per_term: int = positive(default=2)
    key_weight: float = positive(default=2.0)


class Relations(Source):
    """Compares the relations that two entities take part in, ignoring the neighbors.

    Args:
        importance: The factor on the prior weight of the cosine and on the blocking keys.
        matching: How the relations of the two graphs are matched.
    """

    importance: float = positive(default=0.3)
    matching: TermMatchingConfig = attrs.field(factory=TermMatchingConfig)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"relations"}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if a graph has no triples."""
        bags = [build_relation_bag(graph) for graph in pair.graphs]
        if not all(bag.nnz for bag in bags):
            return None
        term_names = [get_directed_relation_names(graph) for graph in pair.graphs]
        return BagComparator(bags, term_names, self.importance, self.matching)


class Attributes(Source):
    """Compares the attributes that two entities have, ignoring their values.

    Args:
        importance: The factor on the prior weight of the cosine and on the blocking keys.
        max_frequency: An attribute of at least this share of the entities is ignored, as it co-occurs with all others.
        matching: How the attributes of the two graphs are matched.
    """

    importance: float = positive(default=0.6)
    max_frequency: float = share(default=0.9)
    matching: TermMatchingConfig = attrs.field(factory=TermMatchingConfig)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"attribute types"}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if a graph has no attribute below `max_frequency`."""
        bags = [
            scale_matrix(bag, column=bag.sum(axis=0) < self.max_frequency * bag.shape[0])
            for bag in map(build_attribute_bag, pair.graphs)
        ]
        if not all(bag.nnz for bag in bags):
            return None
        has_values = all(graph.values.null_count() < len(graph.values) for graph in pair.graphs)
        comparator_class = AttributeSetComparator if has_values else BagComparator
        return comparator_class(bags, [graph.attributes for graph in pair.graphs], self.importance, self.matching)

    def recall(self, pair: GraphPair, memory: State) -> Witness:
        """Build the comparator for the excerpt `pair` from `memory`."""
        occurrences = [(graph.facts[:, 0], hash_strings(graph.attributes)[graph.facts[:, 1]]) for graph in pair.graphs]
        return RestoredBagComparator(occurrences, pair.sizes, memory, self.matching)


class Words(Source):
    """Compares the words of two names through a dictionary that it learns from the anchors.

    Args:
        importance: The factor on the prior weight of the cosine and on the blocking keys.
        max_name_length: The number of leading characters of a name that are compared.
        matching: How the words of the two graphs are matched.
    """

    importance: float = positive(default=0.6)
    max_name_length: int = positive(default=DEFAULT_MAX_NAME_LENGTH)
    matching: TermMatchingConfig = attrs.field(factory=TermMatchingConfig)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"names"}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if no word occurs twice in the names of a graph."""
        if pair.left.names is None or pair.right.names is None:
            return None
        left_bag, left_words = build_word_bag(pair.left.names, self.max_name_length)
        right_bag, right_words = build_word_bag(pair.right.names, self.max_name_length)
        if not (left_bag.nnz and right_bag.nnz):
            return None
        return BagComparator([left_bag, right_bag], [left_words, right_words], self.importance, self.matching)

    def recall(self, pair: GraphPair, memory: State) -> Witness:
        """Build the comparator for the excerpt `pair` from `memory`."""
        occurrences = {}
        for graph in dict.fromkeys(pair.graphs):
            words = split_words(graph.values.clear() if graph.names is None else graph.names, self.max_name_length)
            occurrences[graph] = words["row"].to_numpy(), hash_strings(words["word"])
        return RestoredBagComparator([occurrences[graph] for graph in pair.graphs], pair.sizes, memory, self.matching)


class BagComparator(Witness):
    """Compares two bags in a shared space, with a dimension for each *match* of a left and a right term."""

    steady = True

    def __init__(
        self, bags: list[sp.csr_array], term_names: list[pl.Series], importance: float, config: TermMatchingConfig
    ) -> None:
        self.bags = bags
        self.term_names = term_names
        self.importance = importance
        self.config = config
        self.weights = config.prior_weights | {"cosine": config.prior_weights["cosine"] * importance}

    @cached_property
    def name_matches(self) -> sp.csr_array:
        """The binary [left terms, right terms] matrix of terms with the same name."""
        return match_terms_by_name(self.bags, self.term_names)

    def learn(self, anchors: Anchors) -> None:
        """Match the terms that co-occur over `anchors`, and weight each match."""
        anchors = anchors.firm
        left_frequencies, right_frequencies = (bag.T @ mass for bag, mass in zip(self.bags, anchors.mass, strict=True))
        left, right, counts, strengths = self._match_terms(anchors, left_frequencies, right_frequencies)
        self.matched_terms = left, right
        self.match_strengths = np.sqrt(strengths)
        self.match_counts = counts

        idf_weights = np.log1p(anchors.matrix.sum() / (np.sqrt(left_frequencies[left] * right_frequencies[right]) + 1))
        left_totals = sum_by_group(left, strengths, len(left_frequencies))[left]
        right_totals = sum_by_group(right, strengths, len(right_frequencies))[right]
        fractions = strengths / np.sqrt(left_totals * right_totals)
        penalties = [
            -np.log1p(-counts / (frequencies + 1)) * fractions
            for frequencies in (left_frequencies[left], right_frequencies[right])
        ]
        self.match_weights = np.stack([self.match_strengths * idf_weights * fractions, *penalties], dtype=F32)
        """[3, matches]: the weight if both entities have the term, and the penalty if only the left or right does."""
        self._project_bags()
        left_mean, right_mean = (
            rows.sum(axis=0) / max(np.count_nonzero(np.diff(rows.indptr)), 1) for rows in self._build_unit_rows()
        )
        self.random_pair_cosine = F32(left_mean @ right_mean)

    def _match_terms(
        self, anchors: Anchors, left_frequencies: np.ndarray, right_frequencies: np.ndarray
    ) -> list[np.ndarray]:
        """Return the left term, the right term, the co-occurrence count and the strength of each match."""
        config, (left_bag, right_bag) = self.config, self.bags
        # The small addend stores an entry for each pair of terms with the same name.
        cooccurrences = (left_bag.T.tocsr() @ (anchors.matrix @ right_bag) + self.name_matches * F32(1e-6)).tocoo()
        left, right = cooccurrences.row.astype(np.int32), cooccurrences.col.astype(np.int32)
        counts = cooccurrences.data

        def multiply_frequencies(pseudocount: float) -> np.ndarray:
            return (left_frequencies[left] + pseudocount) * (right_frequencies[right] + pseudocount)

        strengths = np.maximum(counts - config.count_discount, 0) ** 2 / multiply_frequencies(1)
        # Terms of the same name match until the anchors disagree, which covers terms that are too rare to learn.
        prior = config.same_name_pseudocount
        name_scores = get_entries(self.name_matches, left, right) * (counts + prior) ** 2 / multiply_frequencies(prior)
        strengths = np.maximum(strengths, F32(config.same_name_strength) * name_scores)
        is_strong = strengths > config.min_strength
        left, right, counts, strengths = (column[is_strong] for column in (left, right, counts, strengths))

        left_best = kernels.max_by_group(left, strengths, len(left_frequencies))[left]
        right_best = kernels.max_by_group(right, strengths, len(right_frequencies))[right]
        is_selected = kernels.mask_top_k_by_group(left, strengths, config.max_matches_per_term)
        is_selected |= kernels.mask_top_k_by_group(right, strengths, config.max_matches_per_term)
        is_selected &= strengths >= np.minimum(left_best, right_best) * config.min_relative_strength
        return [column[is_selected] for column in (left, right, counts, strengths)]

    def _project_bags(self) -> None:
        """Set `projected_bags`, the [entities, matches] matrices, and each entity's sums of `match_weights`."""
        self.projected_bags = [
            bag @ build_matrix(1, terms, np.arange(len(terms)), (bag.shape[1], len(terms)))
            for bag, terms in zip(self.bags, self.matched_terms, strict=True)
        ]
        self.total_weights = [bag @ self.match_weights.T for bag in self.projected_bags]

    def _build_unit_rows(self) -> list[sp.csr_array]:
        """Build the weighted unit rows of both projected bags. They are cheap and large, so they are not cached."""
        return [normalize_rows(scale_matrix(bag, column=np.sqrt(self.match_weights[0]))) for bag in self.projected_bags]

    def memory(self) -> State:
        """Serialize the matches, their weights, and a table from each term's hash to its index plus 1."""
        memory = {
            "importance": np.array(self.importance),
            "terms": np.array(self.matched_terms),
            "worth": np.array(self.match_weights),
            "usual": np.array(self.random_pair_cosine),
        }
        for side_name, bag, names in zip(SIDE_NAMES, self.bags, self.term_names, strict=True):
            used_terms = np.flatnonzero(bag.sum(axis=0))
            memory[side_name] = build_lookup_table(hash_strings(names.gather(used_terms)), used_terms + 1)
        return memory

    def keys(self) -> tuple[sp.csr_array, sp.csr_array]:
        """Return the unit rows in the shared space as blocking keys."""
        left_rows, right_rows = self._build_unit_rows()
        return left_rows * F32(self.config.key_weight * self.importance), right_rows

    def measure(self, left: Rows, right: Rows) -> Measures:
        """Compute the features of the pairs (`left`, `right`)."""
        left_bag, right_bag = map(get_csr_arrays, self.projected_bags)
        shared = kernels.sum_shared_column_weights(left_bag, right_bag, left, right, self.match_weights)
        left_totals, right_totals = self.total_weights[0][left].T, self.total_weights[1][right].T
        norm_products = left_totals[0] * right_totals[0]
        return {
            "cosine": shared[0] / np.sqrt(norm_products + F32(1e-6)) - self.random_pair_cosine * (norm_products > 0),
            "shared": log1p_clipped(shared[0]),
            "missing_left": log1p_clipped(left_totals[1] - shared[1]),
            "missing_right": log1p_clipped(right_totals[2] - shared[2]),
            "count_left": log1p_clipped(np.diff(self.bags[0].indptr)[left]),
            "count_right": log1p_clipped(np.diff(self.bags[1].indptr)[right]),
        }

    def details(self, left: Rows, right: Rows) -> pl.DataFrame:
        """List the terms that the pairs (`left`, `right`) share, and those that only one entity has."""
        entities, tables = (left, right), []
        labels = [
            strip_namespaces(names).gather(terms)
            for names, terms in zip(self.term_names, self.matched_terms, strict=True)
        ]
        for side, bag in enumerate(self.projected_bags):
            other = 1 - side
            pairs, entries = gather_row_entries(bag.indptr, entities[side])
            matches = bag.indices[entries]
            is_shared = get_entries(self.bags[other], entities[other][pairs], self.matched_terms[other][matches]) > 0
            # A term may have several matches, and is unshared only if the other entity has none of them.
            pair_terms = encode_pairs(pairs, self.matched_terms[side][matches])
            is_unshared = ~np.isin(pair_terms, pair_terms[is_shared])
            unshared = matches[is_unshared]
            template = f"only the {SIDE_NAMES[side]} has {{}}"
            strengths = -self.match_weights[1 + side, unshared]
            tables.append(build_details_table(pairs[is_unshared], strengths, template, labels[side].gather(unshared)))
        shared = matches[is_shared]  # the same for either side
        shared_labels = (side_labels.gather(shared) for side_labels in labels)
        tables.append(build_details_table(pairs[is_shared], self.match_weights[0, shared], "{} = {}", *shared_labels))
        return pl.concat(tables)

    def correspondences(self) -> pl.DataFrame:
        """List the matched terms."""
        left, right = (names.gather(terms) for names, terms in zip(self.term_names, self.matched_terms, strict=True))
        return build_correspondence_table(left, right, self.match_strengths, self.match_counts)


class RestoredBagComparator(BagComparator):
    """A fitted `BagComparator`, restricted to the terms and matches that occur in an excerpt of the graphs.

    Args:
        occurrences: For each side, the entity and the term's hash of each occurrence of a term.
        sizes: The entity count of each side.
        memory: The result of `BagComparator.memory`.
        config: The options of the source.
    """

    def __init__(
        self,
        occurrences: list[tuple[np.ndarray, np.ndarray]],
        sizes: tuple[int, int],
        memory: State,
        config: TermMatchingConfig,
    ) -> None:
        bags, vocabularies = [], []
        for side_name, size, (entities, term_hashes) in zip(SIDE_NAMES, sizes, occurrences, strict=True):
            terms = look_up_values(memory[side_name], term_hashes) - 1
            vocabulary, columns = np.unique(terms[terms >= 0], return_inverse=True)
            # The last column represents all terms that do not occur in the excerpt.
            bags.append(build_indicator(entities[terms >= 0], columns, (size, len(vocabulary) + 1)))
            vocabularies.append(vocabulary)
        super().__init__(bags, [], float(memory["importance"]), config)

        sides = list(zip(memory["terms"], vocabularies, strict=True))
        occurrence_masks = [np.isin(terms, vocabulary, kind="table") for terms, vocabulary in sides]
        matches = np.flatnonzero(occurrence_masks[0] | occurrence_masks[1])
        left, right = (
            np.where(mask[matches], np.searchsorted(vocabulary, terms[matches]), len(vocabulary))
            for (terms, vocabulary), mask in zip(sides, occurrence_masks, strict=True)
        )
        self.matched_terms = left, right
        self.match_weights = memory["worth"].take(matches, 1)
        self.random_pair_cosine = F32(memory["usual"])
        self._project_bags()


class AttributeSetComparator(BagComparator):
    """A `BagComparator` that does not report its matches, as attribute values identify those more reliably."""

    def details(self, left: Rows, right: Rows) -> pl.DataFrame:
        """State whether the pairs (`left`, `right`) have more similar sets of attributes than random pairs."""
        cosines = self.measure(left, right)["cosine"]
        qualifiers = pl.Series(["other", "the same"]).gather((cosines > 0).astype(int))
        template = "they have the attributes of {} kinds of entity"
        return build_details_table(np.arange(len(left)), cosines, template, qualifiers)

    def correspondences(self) -> None:  # type: ignore[override]
        """Return None, as attributes that co-occur need not have the same meaning."""
