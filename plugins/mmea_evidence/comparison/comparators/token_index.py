"""The records of two graphs as TF-IDF vectors over one kind of token."""

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Rows, State, positive
from mmea_evidence.comparison.comparators import tokens
from mmea_evidence.comparison.comparators.explanation_tables import SIDE_NAMES
from mmea_evidence.comparison.comparators.facts import (
    COORDINATE_TYPE,
    TEXT_TYPE,
    FactIndex,
    LiteralTable,
    list_distinct_indexes,
)
from mmea_evidence.comparison.comparators.frequency_tables import build_frequency_table, look_up_values
from mmea_evidence.comparison.comparators.options import declare_bounded
from mmea_evidence.config import StageConfig
from mmea_evidence.sparse_ops.arrays import F32, compute_row_norms, get_row_indices

GRID_ROW_STRIDE = 4096
"""The multiplier of a grid cell's latitude index, which exceeds the number of longitude indices."""


class TokenConfig(StageConfig):
    """How values are split into tokens, and how the tokens are weighted.

    Args:
        min_code_length: The minimum length of a code. A shorter word with a digit is usually a size or a year.
        grid_cells_per_degree: The resolution of the grid whose cell is the word of a coordinate, at most 11.
        max_trigram_norm: The upper bound on the norm of a field's 3-grams, in units of the largest IDF weight. It is
            that of a typical name, so that a description does not outweigh a title.
        max_word_norm: The same bound for words.
        max_code_norm: The same bound for codes.
        field_usage_divisor: A field gets features if more than one in this many records has tokens in it.
    """

    min_code_length: int = declare_bounded(default=5, low=2, high=100)
    grid_cells_per_degree: float = declare_bounded(default=10.0, low=0.01, high=11)
    max_trigram_norm: float = positive(default=3.5)
    max_word_norm: float = positive(default=2.0)
    max_code_norm: float = positive(default=2.0)
    field_usage_divisor: float = positive(default=50.0)


class TokenIndex:
    """The token sets and TF-IDF vectors of both graphs' records.

    Args:
        literals: The distinct values of both graphs.
        indexes: The fact index of each side.
        kind: The kind of token, such as `tokens.WORD_TOKENS`.
        config: The options of tokenization and weighting.
        memory: The result of `serialize_statistics` if the graphs are an excerpt, and otherwise empty.
    """

    def __init__(
        self, literals: LiteralTable, indexes: list[FactIndex], kind: int, config: TokenConfig, memory: State
    ) -> None:
        distinct_indexes = list_distinct_indexes(indexes)
        token_starts, hashes = _tokenize_literals(literals, kind, config)
        token_ids = pl.Series(hashes).rank("dense").to_numpy().astype(np.int32)
        vocabulary_size = int(token_ids.max(initial=0)) + 1
        self.token_hashes = np.zeros(vocabulary_size, np.int64)
        self.token_hashes[token_ids] = hashes
        bags = [_build_bags(index, token_starts, token_ids, vocabulary_size) for index in distinct_indexes]

        record_count = sum(index.entity_count for index in distinct_indexes)
        frequencies = np.sum([np.bincount(bag[1], minlength=vocabulary_size) for bag in bags], axis=0)
        if memory:
            frequencies = np.maximum(frequencies, look_up_values(memory["holders"], self.token_hashes))
        self.document_frequencies = frequencies
        self.idf_weights = np.log((record_count + 1) / (frequencies + 0.5)).astype(F32)

        relative_norm = (config.max_trigram_norm, config.max_word_norm, config.max_code_norm)[kind]
        max_field_norm = F32(relative_norm * np.log(record_count + 1))
        vectors, field_weights = [], []
        for index, bag in zip(distinct_indexes, bags, strict=True):
            vectors.append(self._build_vectors(bag, index.field_count, max_field_norm))
            field_weights.append(tokens.sum_weights_by_field(bag, self.idf_weights, index.field_count))
        self.bags = bags[0], bags[-1]
        self.vectors = vectors[0], vectors[-1]
        self.field_weights = field_weights[0], field_weights[-1]
        """For each side, [records, fields]: the sum of the IDF weights of the tokens."""
        self.field_counts = indexes[0].field_count, indexes[1].field_count
        if memory:  # the field of attributes that were added later has no features
            self.used_field_masks = [np.r_[memory[side_name], False] for side_name in SIDE_NAMES]
        else:
            self.used_field_masks = [
                np.count_nonzero(weights, axis=0) > len(weights) / config.field_usage_divisor
                for weights in self.field_weights
            ]

    def _build_vectors(self, bags: tokens.TokenBags, field_count: int, max_field_norm: np.float32) -> sp.csr_array:
        """Build unit TF-IDF rows from `bags`, after scaling down each field whose norm exceeds `max_field_norm`."""
        indptr, token_ids, _ = bags
        field_norms = np.sqrt(tokens.sum_weights_by_field(bags, self.idf_weights**2, field_count))
        field_scales = max_field_norm / np.maximum(field_norms, max_field_norm)
        weights = tokens.find_max_field_scales(bags, field_scales) * self.idf_weights[token_ids]
        vectors = sp.csr_array((weights, token_ids, indptr), (len(field_scales), len(self.idf_weights)))
        # Normalized in place, so that the matrix shares its indices with `bags`.
        vectors.data /= np.maximum(compute_row_norms(vectors), F32(1e-6))[get_row_indices(vectors)]
        return vectors

    def serialize_statistics(self) -> State:
        """Return the document frequencies and the masks of used fields under their stored keys."""
        return {
            "holders": build_frequency_table(self.token_hashes, self.document_frequencies),
            "left": self.used_field_masks[0],
            "right": self.used_field_masks[1],
        }

    def compute_overlaps(self, left: Rows, right: Rows) -> np.ndarray:
        """Compute [left fields + right fields + 1, pairs]: each field's weight of shared tokens, then the cosine."""
        entry_weights = self.vectors[0].data, self.vectors[1].data
        return tokens.intersect_token_bags(
            *self.bags, entry_weights, self.idf_weights, left, right, self.field_counts
        ).T


def _tokenize_literals(literals: LiteralTable, kind: int, config: TokenConfig) -> tuple[np.ndarray, np.ndarray]:
    """Return each literal's start offset and the token hashes. Literals other than text have only a word."""
    is_tokenized = (literals.value_type == TEXT_TYPE) | (kind == tokens.WORD_TOKENS)
    token_starts, hashes = tokens.hash_tokens(literals.text, is_tokenized, kind, config.min_code_length)
    if kind == tokens.WORD_TOKENS:
        coordinates = np.flatnonzero(literals.value_type == COORDINATE_TYPE)
        grid_rows = (config.grid_cells_per_degree * literals.number[coordinates]).round()
        grid_columns = (config.grid_cells_per_degree * literals.longitude[coordinates]).round()
        hashes[token_starts[coordinates]] = grid_rows * GRID_ROW_STRIDE + grid_columns
    return token_starts, hashes


def _build_bags(index: FactIndex, token_starts: np.ndarray, token_ids: np.ndarray, size: int) -> tokens.TokenBags:
    """Collect the tokens of each record in `index`, without row numbers, over a vocabulary of `size`."""
    fact_fields = np.where(index.is_row_number, -1, index.attribute_fields)[index.attributes]
    return tokens.build_token_bags(index.entity_starts, index.values, fact_fields, token_starts, token_ids, size)
