"""Features from the character n-grams of names."""

import attrs
import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import GraphPair, Rows, Source, State, Witness, fold_text, positions, positive
from mmea_evidence.blocking.inverted_index import find_nearest_rows
from mmea_evidence.comparison.comparators.options import declare_prior_weights
from mmea_evidence.comparison.comparators.similarity import SimilarityComparator, SimilarityConfig
from mmea_evidence.comparison.comparators.strings import CODE_POINT_BITS
from mmea_evidence.sparse_ops.arrays import (
    build_indicator,
    build_matrix,
    compute_row_products,
    normalize_rows,
    scale_matrix,
)

DEFAULT_MAX_NAME_LENGTH = 200


def normalize_names(names: pl.Series) -> pl.Series:
    """Convert `names` to lowercase words without accents or punctuation."""
    return fold_text(names).str.replace_all(r"[\W_]+", " ").str.strip_chars()


def build_ngram_vectors(texts: pl.Series) -> sp.csr_array:
    """Build unit TF-IDF rows over the character 2-grams and 3-grams of `texts`. A null or empty text has none."""
    table = texts.to_frame("text").with_row_index("row")
    padded = table.filter(pl.col("text") != "").with_columns(text=" " + pl.col("text") + " ")
    # Three code points fit in one integer, so no string is allocated for an n-gram.
    points = np.frombuffer(padded["text"].str.join("").item().encode("utf-32-le"), np.uint32).astype(np.int64)
    point_rows = np.repeat(padded["row"].to_numpy(), padded["text"].str.len_chars().to_numpy())
    bigrams = points[:-1] << CODE_POINT_BITS | points[1:]
    is_bigram = point_rows[:-1] == point_rows[1:]
    is_trigram = point_rows[:-2] == point_rows[2:]
    ngrams = pl.Series(np.r_[bigrams[is_bigram], (bigrams[:-1] << CODE_POINT_BITS | points[2:])[is_trigram]])

    rows = np.r_[point_rows[:-1][is_bigram], point_rows[:-2][is_trigram]]
    columns = ngrams.rank("dense").to_numpy()
    counts = build_matrix(1, rows, columns, (len(texts), columns.max(initial=0) + 1))
    document_frequencies = np.bincount(counts.indices, minlength=counts.shape[1]).clip(1)
    return normalize_rows(scale_matrix(counts, column=np.log((len(texts) + 1) / document_frequencies)))


def split_words(names: pl.Series, max_length: int) -> pl.DataFrame:
    """Return a table of each normalized `word` in the first `max_length` characters of `names`, with its `row`."""
    words = normalize_names(names.str.head(max_length)).str.extract_all(r"\S+")
    return words.to_frame("word").with_row_index("row").explode("word").drop_nulls()


def build_word_bag(names: pl.Series, max_length: int) -> tuple[sp.csr_array, pl.Series]:
    """Build the binary [names, words] matrix of the words that occur more than once. Return it and the words."""
    occurrences = split_words(names, max_length).filter(pl.col("word").is_duplicated())
    vocabulary = occurrences["word"].unique().sort()
    columns = positions(occurrences["word"], vocabulary)
    return build_indicator(occurrences["row"].to_numpy(), columns, (len(names), len(vocabulary))), vocabulary


class Names(Source):
    """Compares names by the TF-IDF cosine of their character n-grams.

    Args:
        tables: Whether it applies to records that have values and no relations. `text` compares their names too.
        prior_weights: The log-odds weight of each feature before training.
        max_name_length: The number of leading characters of a name that are compared.
        similarity: How the cosine becomes features.
    """

    tables: bool = True
    prior_weights: dict[str, float] = declare_prior_weights(cosine=3.0, margin=4.0, lead=2.0, close=3.0, present=-1.0)
    max_name_length: int = positive(default=DEFAULT_MAX_NAME_LENGTH)
    similarity: SimilarityConfig = attrs.field(factory=SimilarityConfig)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"names"}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if a graph has no names or `tables` excludes the pair."""
        if pair.left.names is None or pair.right.names is None:
            return None
        if not self.tables and all(graph.values.count() and not len(graph.triples) for graph in pair.graphs):
            return None
        names = pl.concat([pair.left.names.rename("name"), pair.right.names.rename("name")])
        vectors = build_ngram_vectors(normalize_names(names).str.head(self.max_name_length))
        left_vectors, right_vectors = vectors[: len(pair.left)], vectors[len(pair.left) :]
        del vectors  # the slices are copies
        if not (left_vectors.nnz and right_vectors.nnz):
            return None
        return NameNgramComparator(left_vectors, right_vectors, self)


class NameNgramComparator(SimilarityComparator):
    """Compares the n-gram vectors of two names."""

    def __init__(self, left_vectors: sp.csr_array, right_vectors: sp.csr_array, options: Names) -> None:
        self.vectors = left_vectors, right_vectors
        neighbor_count = options.similarity.neighbor_count
        left_queries, right_neighbors = find_nearest_rows(left_vectors, right_vectors, neighbor_count)
        right_queries, left_neighbors = find_nearest_rows(right_vectors, left_vectors, neighbor_count)
        nearest_pairs = np.r_[left_queries, left_neighbors], np.r_[right_neighbors, right_queries]
        presence_masks = [np.diff(vectors.indptr) > 0 for vectors in self.vectors]
        super().__init__(presence_masks, nearest_pairs, options.prior_weights, options.similarity)

    def compute_cosines(self, left: Rows, right: Rows) -> np.ndarray:
        """Compute the n-gram cosine of the pairs (`left`, `right`)."""
        return compute_row_products(*self.vectors, left, right)
