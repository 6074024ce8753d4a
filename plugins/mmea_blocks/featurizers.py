"""The fixed inputs of EVA, MCLEA, MEAformer and UMAEA."""

import logging

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Features, Featurizer, GraphPair, Indices, positions, positive

log = logging.getLogger("mmea")


def _count_cells(rows: Indices, columns: Indices, shape: tuple[int, int]) -> sp.csr_array:
    return sp.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=shape)


def count_neighbours(pair: GraphPair) -> sp.csr_array:
    """Return the number of triples between each two distinct entities of `pair`, in either direction."""
    head, tail = np.concatenate([pair.left.triples[:, ::2], pair.right.triples[:, ::2] + len(pair.left)]).T
    directed = _count_cells(head[head != tail], tail[head != tail], (len(pair), len(pair)))
    return directed + directed.T


def _build_token_bag(entities: list[Indices], tokens: list[pl.Series], pair: GraphPair, size: int) -> Features | None:
    """Count the `size` most frequent `tokens` per entity. Equal tokens of both graphs share a column."""
    rows = np.concatenate([entities[0], entities[1] + len(pair.left)])
    text = pl.concat([side_tokens.rename("token") for side_tokens in tokens])
    if not len(rows):
        return None
    vocabulary = text.value_counts().sort(["count", "token"], descending=[True, False])["token"].head(size)
    columns = positions(text, vocabulary)
    values = _count_cells(rows[columns >= 0], columns[columns >= 0], (len(pair), size))
    return Features(values, np.diff(values.indptr) > 0)


class Adjacency(Featurizer):
    """Each entity's neighbours, itself included. Relations and directions are ignored."""

    def inputs(self) -> set[str]:
        """Declare that the structure is read."""
        return {"structure"}

    def __call__(self, pair: GraphPair) -> Features:
        """Return the adjacency matrix [entities, entities] of `pair`, with self loops."""
        values = count_neighbours(pair) + sp.eye_array(len(pair), dtype=np.float32, format="csr")
        return Features(values, np.ones(len(pair), bool))


class RelationBag(Featurizer):
    """How often an entity takes part in each of the most frequent relations.

    Args:
        size: The number of relations to keep.
    """

    size: int = positive(default=1000)

    def inputs(self) -> set[str]:
        """Declare that relations are read."""
        return {"relations"}

    def __call__(self, pair: GraphPair) -> Features | None:
        """Return the relation counts [entities, size] of `pair`, or None if it has no triples."""
        ends = [graph.triples[:, ::2].ravel() for graph in pair.graphs]
        return _build_token_bag(
            ends, [graph.relations[graph.triples[:, 1].repeat(2)] for graph in pair.graphs], pair, self.size
        )


class AttributeBag(Featurizer):
    """Which of the most frequent attributes an entity has. Their values are not read.

    Args:
        size: The number of attributes to keep.
    """

    size: int = positive(default=1000)

    def inputs(self) -> set[str]:
        """Declare that attribute types are read."""
        return {"attribute types"}

    def __call__(self, pair: GraphPair) -> Features | None:
        """Return the attribute indicators [entities, size] of `pair`, or None if it has no attributes."""
        occurrences = [
            _count_cells(graph.facts[:, 0], graph.facts[:, 1], (len(graph), len(graph.attributes))).nonzero()
            for graph in pair.graphs
        ]
        tokens = [graph.attributes[attributes] for graph, (_, attributes) in zip(pair.graphs, occurrences, strict=True)]
        return _build_token_bag([entities for entities, _ in occurrences], tokens, pair, self.size)


class Images(Featurizer):
    """The image vectors that came with the data."""

    def inputs(self) -> set[str]:
        """Declare that images are read."""
        return {"images"}

    def __call__(self, pair: GraphPair) -> Features | None:
        """Return the image vectors of `pair`, or None unless both graphs have them."""
        left, right = pair.left.images, pair.right.images
        if left is None or right is None:
            if pair.left.image_files and pair.right.image_files:
                log.warning("The data has images but no vectors of them. The featurizer `pictures` embeds them.")
            return None
        return Features(np.concatenate([left.values, right.values]), np.concatenate([left.present, right.present]))


class NameNgrams(Featurizer):
    """Counts of the character n-grams inside the words of an entity's name.

    Args:
        n: Characters in an n-gram.
        size: How many of the most frequent n-grams are kept.
    """

    n: int = positive(default=2)
    size: int = positive(default=3000)

    def inputs(self) -> set[str]:
        """Declare that names are read."""
        return {"names"}

    def __call__(self, pair: GraphPair) -> Features | None:
        """Return the n-gram counts [entities, size] of `pair`, or None unless both graphs have names."""
        entities, tokens = [], []
        for graph in pair.graphs:
            if graph.names is None:
                return None
            words = graph.names.str.to_lowercase().str.extract_all(r"\w+").to_frame("word").with_row_index("entity")
            starts = pl.int_ranges((pl.col("word").str.len_chars().cast(pl.Int64) - self.n + 1).clip(1))
            grams = words.explode("word").drop_nulls().with_columns(start=starts).explode("start")
            entities.append(grams["entity"].cast(pl.Int64).to_numpy())
            tokens.append(grams.select(pl.col("word").str.slice("start", self.n)).to_series())
        return _build_token_bag(entities, tokens, pair, self.size)
