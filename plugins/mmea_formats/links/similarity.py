"""A rough similarity of linked entities, which only needs to tell true links from random pairs."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea import Graph, GraphPair, Indices, Links

MAX_SAMPLE_SIZE = 500
MIN_SAMPLE_SIZE = 3
MIN_SIMILARITY_RATIO = 4
"""The factor by which one set of links must be more similar than another to count as the true one."""


def _extract_tokens(graph: Graph, rows: Indices) -> pl.DataFrame:
    """Return the normalized values and the words of the entities `rows`, in the columns `row` and `token`."""
    fact_indices = np.flatnonzero(np.isin(graph.facts[:, 0], rows))
    words = graph.values.gather(fact_indices).str.to_lowercase().str.extract_all(r"\w{3,}")
    keys = graph.typed["key"].gather(fact_indices)
    table = pl.DataFrame({"row": graph.facts[fact_indices, 0], "words": words, "key": keys})
    return table.select("row", token=pl.concat_list("key", "words")).explode("token").drop_nulls().unique()


def _compute_similarities(links: Links, pair: GraphPair) -> NDArray[np.float64]:
    """Return, for each of `links`, the sum over its ends' shared tokens of their squared inverse frequency."""
    table = pl.DataFrame({"left": links[:, 0], "right": links[:, 1]}).with_row_index()
    left_tokens, right_tokens = (_extract_tokens(graph, rows) for graph, rows in zip(pair.graphs, links.T, strict=True))
    weights = pl.concat([left_tokens, right_tokens]).group_by("token").agg(weight=1 / pl.len() ** 2)
    shared = table.join(left_tokens, left_on="left", right_on="row")
    shared = shared.join(right_tokens.rename({"row": "right"}), ["right", "token"]).join(weights, "token")
    return np.bincount(shared["index"].to_numpy(), shared["weight"].to_numpy(), len(links))


def is_much_more_similar(links: Links, baseline: Links, pair: GraphPair) -> bool:
    """Return whether the ends of `links` are much more similar than those of `baseline`. Rows of -1 are skipped."""
    links, baseline = (rows[rows.min(axis=1) >= 0][:MAX_SAMPLE_SIZE] for rows in (links, baseline))
    if min(len(links), len(baseline)) < MIN_SAMPLE_SIZE:
        return False
    similarities = _compute_similarities(np.concatenate([links, baseline]), pair)
    link_similarities, baseline_similarities = np.split(similarities, [len(links)])
    return bool(np.median(link_similarities) > MIN_SIMILARITY_RATIO * baseline_similarities.mean())
