"""Indexes of the attribute values of two graphs, which the sources `text` and `values` share."""

import copy
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from mmea import Graph, GraphPair, State, positive, share
from mmea_evidence.comparison.comparators.memoization import memoize_weakly
from mmea_evidence.comparison.comparators.options import declare_bounded
from mmea_evidence.comparison.comparators.strings import PackedStrings, normalize_text, pack_strings, sort_words
from mmea_evidence.config import StageConfig
from mmea_evidence.sparse_ops.arrays import F32, encode_pairs, sum_by_group
from mmea_evidence.state_keys import add_prefix, get_substate

TEXT_TYPE, NUMBER_TYPE, DATE_TYPE, COORDINATE_TYPE = range(4)
VALUE_TYPES = {"number": NUMBER_TYPE, "quantity": NUMBER_TYPE, "date": DATE_TYPE, "place": COORDINATE_TYPE}
OVERFLOW_FIELD_NAME = "other values"
FIELD_MASK_BITS = 16


class FactIndexConfig(StageConfig):
    """How attribute values are indexed, and how attributes are classified.

    Args:
        max_field_count: The number of attributes of a graph that get features of their own, at most 16. The least
            informative attributes share the last field.
        max_value_length: The number of leading characters of a value that are compared.
        min_consecutive_rate: An attribute is a counter if more than this share of its values has a successor.
        min_row_number_unique_rate: A counter holds row numbers if more than this share of its values is unique.
        min_numbered_text_rate: An attribute holds numbered texts if more than this share has a word and a digit.
        min_recurrence_rate: The lower bound on the rate at which a value that occurs once recurs by chance.
    """

    max_field_count: int = declare_bounded(default=12, low=1, high=FIELD_MASK_BITS)
    max_value_length: int = positive(default=1000)
    min_consecutive_rate: float = share(default=0.5)
    min_row_number_unique_rate: float = share(default=0.9)
    min_numbered_text_rate: float = share(default=0.1)
    min_recurrence_rate: float = declare_bounded(default=0.02, low=1e-6, high=1)


class LiteralTable(NamedTuple):
    """The distinct values of both graphs, with one element of each field for each value."""

    key: np.ndarray
    """An integer that is the same for equal values."""
    value_type: np.ndarray
    number: np.ndarray
    """The number, the days since 1970, or the latitude."""
    longitude: np.ndarray
    text: PackedStrings
    """The normalized words of a text, or the canonical form of any other value."""
    sorted_text: PackedStrings
    """`text` with its words sorted."""
    has_word: np.ndarray
    """Whether the value has a purely alphabetic word, as a title has and a code has not."""
    has_word_and_digit: np.ndarray


class FactIndex:
    """The facts of one graph that have a value, sorted by entity and attribute, and statistics of each attribute.

    Args:
        graph: The graph.
        fact_rows: The rows of `graph.facts` that have a value.
        values: The index of each such value in `literals`.
        literals: The distinct values of both graphs.
        config: The thresholds of the statistics.
    """

    def __init__(
        self, graph: Graph, fact_rows: np.ndarray, values: np.ndarray, literals: LiteralTable, config: FactIndexConfig
    ) -> None:
        keys = literals.key[values]
        order = np.lexsort((keys, encode_pairs(*graph.facts[fact_rows].T)))
        self.graph = graph
        self.config = config
        self.fact_rows = fact_rows[order]
        self.values = values[order].astype(np.int32)
        self.entities, self.attributes = np.ascontiguousarray(graph.facts[self.fact_rows].T, np.int32)
        self.entity_starts = np.searchsorted(self.entities, np.arange(len(graph) + 1)).astype(np.int32)
        self.entity_count = len(graph)

        attribute_count = len(graph.attributes)
        self.fact_counts = np.bincount(self.attributes, minlength=attribute_count)
        """The number of facts of each attribute."""
        narrow_attributes = self.attributes.astype(np.min_scalar_type(attribute_count))  # enables radix sort
        self.attribute_order = np.argsort(narrow_attributes, kind="stable").astype(np.int32)
        _, terms, counts = np.unique(
            encode_pairs(self.attributes, keys[order]), return_inverse=True, return_counts=True
        )
        self.term_frequencies = counts[terms].astype(F32)
        """For each fact, the number of facts with the same attribute and value."""
        self._classify_attributes(literals)
        self._assign_fields()

    def _sum_by_attribute(self, fact_values: np.ndarray) -> np.ndarray:
        return sum_by_group(self.attributes, fact_values, len(self.fact_counts))

    def _classify_attributes(self, literals: LiteralTable) -> None:
        """Detect row numbers and numbered texts, and estimate each attribute's rate of chance recurrence."""
        config = self.config
        numbers = np.nan_to_num(literals.number[self.values]) % 2**31
        number_codes = encode_pairs(self.attributes, numbers.astype(np.int64))
        is_integer = (literals.value_type[self.values] == NUMBER_TYPE) & (numbers % 1 == 0)
        successor_counts = self._sum_by_attribute(is_integer & np.isin(number_codes + 1, number_codes))
        is_counter = successor_counts > config.min_consecutive_rate * self.fact_counts
        singletons, doubletons = (self._sum_by_attribute(self.term_frequencies == count) for count in (1, 2))
        numbered_counts = self._sum_by_attribute(literals.has_word_and_digit[self.values])

        self.has_numbered_text = numbered_counts > config.min_numbered_text_rate * self.fact_counts
        # Row numbers are unique within a table, but recur in every other table.
        self.is_row_number = is_counter & (singletons > config.min_row_number_unique_rate * self.fact_counts)
        good_turing_rates = ((doubletons + 1) / (singletons + 1)).clip(config.min_recurrence_rate, 1)
        self.recurrence_rates = np.where(is_counter, 1, good_turing_rates)
        """For each attribute, the rate at which a value that occurs once recurs by chance."""

    def _assign_fields(self) -> None:
        """Give each of the most informative attributes a field, and let the others share the last field."""
        information = self._sum_by_attribute(np.log1p(self.fact_counts[self.attributes] / self.term_frequencies))
        ranks = np.argsort(np.argsort(-information, kind="stable"))
        used_attribute_count = int(np.count_nonzero(self.fact_counts))
        self.attribute_fields = np.minimum(ranks, self.config.max_field_count - 1).astype(np.int32)
        self.field_count = min(used_attribute_count, self.config.max_field_count)
        self.field_names = self.graph.attributes.gather(np.argsort(ranks)[: self.field_count]).to_list()
        if used_attribute_count > self.field_count:
            self.field_names[-1] = OVERFLOW_FIELD_NAME

    def serialize_statistics(self) -> State:
        """Return the attribute statistics under their stored keys."""
        return {
            "uses": np.array(self.fact_counts),
            "numbered": np.array(self.has_numbered_text),
            "row_numbers": np.array(self.is_row_number),
            "recurrence": np.array(self.recurrence_rates),
            "field": np.array(self.attribute_fields),
            "field_names": np.array(self.field_names),
            "size": np.array(self.entity_count),
        }

    def restore_statistics(self, memory: State) -> Self:
        """Return a copy with the statistics in `memory`. Attributes that were added later share the last field."""
        new_attributes = slice(len(memory["uses"]), None)
        restored = copy.copy(self)
        restored.entity_count = max(self.entity_count, int(memory["size"]))
        restored.fact_counts = np.maximum(np.r_[memory["uses"], self.fact_counts[new_attributes]], self.fact_counts)
        restored.has_numbered_text = np.r_[memory["numbered"], self.has_numbered_text[new_attributes]]
        restored.is_row_number = np.r_[memory["row_numbers"], self.is_row_number[new_attributes]]
        restored.recurrence_rates = np.r_[memory["recurrence"], self.recurrence_rates[new_attributes]]
        restored.field_names = [*memory["field_names"].tolist(), OVERFLOW_FIELD_NAME][: self.config.max_field_count]
        restored.field_count = len(restored.field_names)
        restored.attribute_fields = np.r_[memory["field"], self.attribute_fields[new_attributes]]
        restored.attribute_fields[new_attributes] = restored.field_count - 1
        return restored


def has_attribute_values(pair: GraphPair) -> bool:
    """Return whether both graphs of `pair` have a comparable attribute value."""
    return all(graph.values.count() and graph.typed["key"].count() for graph in pair.graphs)


def list_distinct_indexes(indexes: list[FactIndex]) -> list[FactIndex]:
    """Return `indexes` without repetition. In deduplication, both sides are the same index."""
    return list(dict.fromkeys(indexes))


def serialize_fact_statistics(indexes: list[FactIndex]) -> State:
    """Return the statistics of each of `indexes`, prefixed with its side."""
    return {**add_prefix(index.serialize_statistics(), str(side)) for side, index in enumerate(indexes)}


def restore_fact_indexes(
    pair: GraphPair, config: FactIndexConfig, memory: State
) -> tuple[LiteralTable, list[FactIndex]]:
    """Index the excerpt `pair`, with the statistics that `serialize_fact_statistics` wrote to `memory`."""
    literals, indexes = build_fact_indexes(pair, config)
    restored = [
        index.restore_statistics(get_substate(memory, str(side)))
        for side, index in enumerate(list_distinct_indexes(indexes))
    ]
    return literals, [restored[0], restored[-1]]


@memoize_weakly
def build_fact_indexes(pair: GraphPair, config: FactIndexConfig) -> tuple[LiteralTable, list[FactIndex]]:
    """Build the table of the distinct values in `pair`, and the fact index of each side."""
    graphs = list(dict.fromkeys(pair.graphs))
    kind, key = pl.col("kind").cast(pl.String), pl.col("key")
    facts = pl.concat(
        graph.typed.with_columns(raw=graph.values, side=side).with_row_index("fact")
        for side, graph in enumerate(graphs)
    ).filter(key.is_not_null(), kind != "picture")
    code = pl.col("raw").str.strip_chars_start("0")
    facts = facts.with_columns(raw=pl.when(kind == "text").then("raw").when(kind == "code").then(code).otherwise(key))
    distinct_values = facts.unique(["raw", "kind", "key"]).sort("key", "raw", "kind").with_row_index("value")
    facts = facts.join(distinct_values.select("raw", "kind", "key", "value"), ["raw", "kind", "key"])
    literals = _build_literal_table(distinct_values, config.max_value_length)
    indexes = []
    for side, graph in enumerate(graphs):
        side_facts = facts.filter(side=side)
        indexes.append(
            FactIndex(graph, side_facts["fact"].to_numpy(), side_facts["value"].to_numpy(), literals, config)
        )
    return literals, [indexes[0], indexes[-1]]


def _build_literal_table(values: pl.DataFrame, max_length: int) -> LiteralTable:
    """Convert `values`, the distinct rows of `Graph.typed` with their `raw` text, to arrays."""
    key = pl.col("key")
    declared_type = pl.col("kind").cast(pl.String).replace_strict(VALUE_TYPES, default=TEXT_TYPE)
    value_type = pl.when(pl.col("number").is_not_null()).then(declared_type).otherwise(TEXT_TYPE)
    words = normalize_text(pl.col("raw").str.head(max_length))
    text = pl.when(value_type == TEXT_TYPE).then(words).otherwise(key.str.replace_all("[- ]", "_"))
    values = values.with_columns(value_type=value_type, text=text.replace("", None).fill_null(key.str.head(max_length)))
    packed_text = pack_strings(values["text"])
    has_word = values["text"].str.contains(r"(^| )\pL{3,}( |$)").to_numpy(writable=True)
    return LiteralTable(
        key=values["key"].rle_id().to_numpy().astype(np.int32),
        value_type=values["value_type"].to_numpy().astype(np.int8),
        number=values["number"].to_numpy(writable=True),
        longitude=values["longitude"].to_numpy(writable=True),
        text=packed_text,
        sorted_text=sort_words(packed_text),
        has_word=has_word,
        has_word_and_digit=has_word & values["text"].str.contains("[0-9]").to_numpy(),
    )
