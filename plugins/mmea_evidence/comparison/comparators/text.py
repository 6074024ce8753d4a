"""Features from the tokens that two records share, in any of their attributes."""

from collections.abc import Sequence

import attrs
import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Anchors, GraphPair, Measures, Rows, Source, State, Witness, not_negative, positive, share
from mmea_evidence.comparison.comparators.explanation_tables import SIDE_NAMES, build_details_table, strip_namespaces
from mmea_evidence.comparison.comparators.facts import (
    FactIndex,
    FactIndexConfig,
    LiteralTable,
    build_fact_indexes,
    has_attribute_values,
    restore_fact_indexes,
    serialize_fact_statistics,
)
from mmea_evidence.comparison.comparators.options import DEFAULT_CONFLICT_PROBABILITY, declare_prior_weights
from mmea_evidence.comparison.comparators.token_index import TokenConfig, TokenIndex
from mmea_evidence.comparison.comparators.tokens import CODE_TOKENS, TRIGRAM_TOKENS, WORD_TOKENS
from mmea_evidence.config import StageConfig
from mmea_evidence.sparse_ops.arrays import F32, get_row_indices, keep_top_k_per_row, map_threads, mask_rows
from mmea_evidence.state_keys import add_prefix, get_substate

TOKEN_KINDS = {"grams": TRIGRAM_TOKENS, "words": WORD_TOKENS, "codes": CODE_TOKENS}
"""The kinds of token by their name in features and stored keys."""
NEUTRAL_EXPLAINED_COVERAGE = 0.25
MAX_EXPLAINED_FIELD_WEIGHT = 20


class CoincidenceConfig(StageConfig):
    """How a matching without labels is recognized as chance, as any two vocabularies have words in common.

    Args:
        max_match_rate: A matching is suspect if it covers less than this share of the records,
        min_single_word_rate: and if more than this share of its pairs has a single uncommon word in common.
        min_anchor_weight: The weight that an anchor must exceed to be in the matching.
        sample_size: The number of its pairs that are examined.
        min_value_count: Records with at least this many values are tested separately too.
        min_uncommon_idf: A word is uncommon if its IDF weight exceeds this.
        rare_idf_margin: A word is rare if its IDF weight is within this of the largest.
        min_word_cosine: A single rare word suffices for a pair whose word cosine exceeds this.
        min_code_cosine: A code cosine above this suffices too.
        conflict_probability: The probability that any other pair of a suspect matching is a non-match.
    """

    max_match_rate: float = share(default=0.3)
    min_single_word_rate: float = share(default=0.5)
    min_anchor_weight: float = share(default=0.5)
    sample_size: int = positive(default=10_000)
    min_value_count: int = not_negative(default=3)
    min_uncommon_idf: float = not_negative(default=3.0)
    rare_idf_margin: float = not_negative(default=2.0)
    min_word_cosine: float = share(default=0.9)
    min_code_cosine: float = share(default=0.5)
    conflict_probability: float = share(default=DEFAULT_CONFLICT_PROBABILITY)


class Text(Source):
    """Compares all values of two entities as IDF-weighted words, 3-grams and codes, across attributes.

    Args:
        prior_weights: The log-odds weight of each cosine before training.
        field_prior_weight: The same for each feature of a single field.
        trigram_key_count: The number of an entity's rarest 3-grams that are its blocking keys.
        word_key_count: The number of its rarest words that are.
        tokens: How values are split into tokens.
        facts: How values are indexed.
        coincidence: How a matching by chance is recognized.
    """

    prior_weights: dict[str, float] = declare_prior_weights(grams=5.0, words=5.0, codes=2.0)
    field_prior_weight: float = not_negative(default=1e-3)
    trigram_key_count: int = positive(default=32)
    word_key_count: int = positive(default=24)
    tokens: TokenConfig = attrs.field(factory=TokenConfig)
    facts: FactIndexConfig = attrs.field(factory=FactIndexConfig)
    coincidence: CoincidenceConfig = attrs.field(factory=CoincidenceConfig)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"attribute values"}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if a graph has no attribute values."""
        return TokenComparator(*build_fact_indexes(pair, self.facts), self, {}) if has_attribute_values(pair) else None

    def recall(self, pair: GraphPair, memory: State) -> Witness:
        """Build the comparator for the excerpt `pair` from `memory`."""
        return TokenComparator(*restore_fact_indexes(pair, self.facts, memory), self, memory)


class TokenComparator(Witness):
    """Compares records by the cosine of their tokens, and by each field's *coverage* in the other record."""

    steady = True

    def __init__(self, literals: LiteralTable, indexes: list[FactIndex], options: Text, memory: State) -> None:
        def build_token_index(name: str) -> TokenIndex:
            return TokenIndex(literals, indexes, TOKEN_KINDS[name], options.tokens, get_substate(memory, name))

        self.indexes = indexes
        self.coincidence = options.coincidence
        self.key_counts = {"grams": options.trigram_key_count, "words": options.word_key_count}
        self.value_counts = [np.diff(index.entity_starts) for index in indexes]
        self.has_known_links: bool | None = None
        """Whether the first call of `learn` had anchors; None before it."""
        self.suspect_value_counts: set[int] = set(map(int, memory.get("coincidental", ())))
        """The matches between records with at least one of these value counts may be chance."""
        self.token_indexes = dict(zip(TOKEN_KINDS, map_threads(build_token_index, TOKEN_KINDS), strict=True))
        no_rows = np.zeros(0, np.int32)
        self.weights = dict.fromkeys(self.measure(no_rows, no_rows), options.field_prior_weight) | options.prior_weights

    def memory(self) -> State:
        """Serialize the statistics of attributes and tokens, and the result of the coincidence test."""
        token_memory = {**add_prefix(index.serialize_statistics(), name) for name, index in self.token_indexes.items()}
        coincidence_memory = {"coincidental": np.array(sorted(self.suspect_value_counts), int)}
        return serialize_fact_statistics(self.indexes) | token_memory | coincidence_memory

    def learn(self, anchors: Anchors) -> None:
        """Without known links, test whether `anchors` are a small matching that rests on one word for each pair."""
        config = self.coincidence
        is_matched = anchors.matrix.data > config.min_anchor_weight
        if self.has_known_links is None:
            self.has_known_links = is_matched.any()
        if self.has_known_links or not is_matched.any():
            return
        left, right = get_row_indices(anchors.matrix)[is_matched], anchors.matrix.indices[is_matched].astype(np.int32)
        sample = slice(None, None, len(left) // config.sample_size + 1)
        shared_word_counts, has_strong_overlap = self._assess_overlaps(left[sample], right[sample])
        has_single_word = (shared_word_counts == 1) & ~has_strong_overlap
        # Records with many values may match by chance even if those with few match correctly.
        for min_value_count in (0, config.min_value_count):
            record_masks = [counts >= min_value_count for counts in self.value_counts]
            pair_mask = record_masks[0][left] & record_masks[1][right]
            is_small = pair_mask.sum() < config.max_match_rate * min(map(np.sum, record_masks))
            single_word_flags = has_single_word[pair_mask[sample]]
            if is_small and len(single_word_flags) and single_word_flags.mean() > config.min_single_word_rate:
                self.suspect_value_counts.add(min_value_count)

    def _assess_overlaps(self, left: Rows, right: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Count each pair's shared uncommon words, and mask the pairs with several, a code, or only a rare word."""
        config, words = self.coincidence, self.token_indexes["words"]
        shared_words = words.vectors[0][left].multiply(words.vectors[1][right]).sign()
        min_rare_idf = words.idf_weights[1:].max(initial=0) - config.rare_idf_margin
        uncommon_counts = shared_words @ (words.idf_weights > config.min_uncommon_idf).astype(F32)
        rare_counts = shared_words @ (words.idf_weights > min_rare_idf).astype(F32)
        is_same_rare_word = (words.compute_overlaps(left, right)[-1] > config.min_word_cosine) & (rare_counts > 0)
        shares_code = self.token_indexes["codes"].compute_overlaps(left, right)[-1] > config.min_code_cosine
        return uncommon_counts, (uncommon_counts > 1) | is_same_rare_word | shares_code

    def doubts(self, left: Rows, right: Rows) -> np.ndarray | None:
        """Return the probability that each pair (`left`, `right`) is chance, or None if the matching is not suspect."""
        if not self.suspect_value_counts:
            return None
        value_counts = np.minimum(self.value_counts[0][left], self.value_counts[1][right])
        _, has_strong_overlap = self._assess_overlaps(left, right)
        is_suspect = (value_counts >= min(self.suspect_value_counts)) & ~has_strong_overlap
        return F32(self.coincidence.conflict_probability) * is_suspect

    def keys_of(self, row_masks: Sequence[np.ndarray]) -> tuple[sp.csr_array, sp.csr_array]:
        """Build blocking keys for the records in `row_masks`, from their rarest 3-grams and words."""
        return self._build_keys(0, row_masks[0]), self._build_keys(1, row_masks[1])

    def _build_keys(self, side: int, row_mask: np.ndarray) -> sp.csr_array:
        blocks = [
            keep_top_k_per_row(mask_rows(self.token_indexes[name].vectors[side], row_mask), key_count)
            for name, key_count in self.key_counts.items()
        ]
        return sp.hstack(blocks, "csr")

    def key_names(self) -> np.ndarray:
        """Return a hash of the token and its kind for each blocking key."""
        return np.concatenate([self.token_indexes[name].token_hashes + TOKEN_KINDS[name] for name in self.key_counts])

    def measure(self, left: Rows, right: Rows) -> Measures:
        """Compute the features of the pairs (`left`, `right`)."""
        features = {}
        for kind_name, token_index in self.token_indexes.items():
            overlaps = token_index.compute_overlaps(left, right)
            features[kind_name] = overlaps[-1]
            side_overlaps = np.split(overlaps, token_index.field_counts[:1])
            for side, entities in enumerate((left, right)):
                for field, total_weights in enumerate(token_index.field_weights[side][entities].T):
                    if not token_index.used_field_masks[side][field]:
                        continue
                    name = f"{kind_name} of {SIDE_NAMES[side]} {self.indexes[side].field_names[field]}"
                    features[name] = side_overlaps[side][field] / (total_weights + F32(1e-6))
                    if kind_name != "grams":  # with both features, a missing value neither agrees nor disagrees
                        features[f"lacking {name}"] = features[name] - (total_weights > 0)
        return features

    def details(self, left: Rows, right: Rows) -> pl.DataFrame:
        """State the share of the words of each field of `left` that `right` has."""
        words = self.token_indexes["words"]
        shared_weights = words.compute_overlaps(left, right)[: words.field_counts[0]].T
        field_weights = words.field_weights[0][left]
        pairs, fields = np.nonzero(field_weights)
        total_weights = field_weights[pairs, fields]
        coverages = shared_weights[pairs, fields] / total_weights
        percentages = pl.Series((100 * coverages).round().astype(int))
        field_labels = strip_namespaces(pl.Series(self.indexes[0].field_names)).gather(fields)
        strengths = (coverages - NEUTRAL_EXPLAINED_COVERAGE) * np.minimum(total_weights, MAX_EXPLAINED_FIELD_WEIGHT)
        template = "the right has {}% of the words in the left's {}"
        return build_details_table(pairs, strengths, template, percentages, field_labels)
