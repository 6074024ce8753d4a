"""The full result of a run, for writers that show more than the links."""

from collections.abc import Callable, Sequence

import attrs
import polars as pl

from mmea.graphs.model.graph import GraphPair, Indices, Links, no_links

Reasons = Callable[[Links], Sequence[Sequence[tuple[str, float]]]]
"""Maps pairs to their evidence: for each pair, (description, match weight) tuples by descending absolute weight."""


@attrs.frozen(eq=False)
class Findings:
    """The links or clusters of a run, with its graphs, candidate pairs and input decisions."""

    links: pl.DataFrame
    """The table that `Writer.write` receives."""
    pair: GraphPair
    """The matched graphs. For clusters, both sides are the one graph of all records."""
    reasons: Reasons
    """The function that returns the evidence for pairs of rows."""
    candidates: Callable[[], pl.DataFrame]
    """The function that returns each entity's top pairs and the known pairs. For clusters, `left` < `right`.

    The columns are `left` and `right` (rows of the graphs), `confidence` or `score`, `linked` (whether the pair is in
    the result), `known` (whether it was given as a link), and `lesson` (the expected information gain of a label).
    """
    rejected: Links = attrs.field(factory=no_links)
    """The pairs that were given as different."""
    clusters: Indices | None = None
    """The cluster label of each record, or None if the run linked two graphs."""
    threshold: float | None = None
    """The `threshold` option of the run, or None for the default."""
    top_k: int | None = None
    """The `top_k` option of the run, or None for the default."""
    unresolved: Sequence[tuple[str, ...]] = ()
    """The input decisions that name a missing record: (left, right, decision, left and right fingerprint) as text."""
