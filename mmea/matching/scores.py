"""Score tables, which are never materialized as dense matrices."""

from typing import Protocol, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from mmea.graphs.model.graph import Indices, Links
from mmea.support.errors import MMEAError

Pairs = tuple[Indices, Indices, NDArray[np.float32]]
"""Parallel arrays of row indices, column indices and scores."""


class Scores(Protocol):
    """A table of scores, rows against columns, that is never materialized in full."""

    def transposed(self) -> Scores:
        """Return the table with rows and columns swapped."""

    def ranks(self, links: Links) -> NDArray[np.float64]:
        """Return the rank of each of `links` within its row. Ties get the mean of their best and worst rank."""

    def top(self, k: int) -> Pairs:
        """Return the best `k` pairs of each row, sorted by row and then by descending score."""


@attrs.frozen(eq=False)
class SparseScores:
    """Scores of distinct listed pairs, in coordinate format. All other pairs tie for the last rank."""

    rows: Indices
    columns: Indices
    values: NDArray[np.float32]
    shape: tuple[int, int]

    def __attrs_post_init__(self) -> None:
        if not np.isfinite(self.values).all():
            raise MMEAError("the matcher returned a score that is not finite")

    def transposed(self) -> Self:
        """Return the table with rows and columns swapped."""
        return attrs.evolve(self, rows=self.columns, columns=self.rows, shape=self.shape[::-1])

    def among(self, rows: Indices, columns: Indices) -> Self:
        """Return the subtable of `rows` and `columns`, reindexed in their order."""
        row_mapping, column_mapping = (np.full(size, -1) for size in self.shape)
        row_mapping[rows] = np.arange(len(rows))
        column_mapping[columns] = np.arange(len(columns))
        new_rows, new_columns = row_mapping[self.rows], column_mapping[self.columns]
        mask = (new_rows >= 0) & (new_columns >= 0)
        return type(self)(new_rows[mask], new_columns[mask], self.values[mask], (len(rows), len(columns)))

    def ranks(self, links: Links) -> NDArray[np.float64]:
        """Return the rank of each of `links` within its row. Ties get the mean of their best and worst rank."""
        order = np.argsort(self.rows, kind="stable")
        starts, stops = (np.searchsorted(self.rows[order], links[:, 0], side) for side in ("left", "right"))
        entry_counts = stops - starts
        # Each link is repeated for every entry of its row.
        link_indices = np.repeat(np.arange(len(links)), entry_counts)
        entries = order[np.arange(len(link_indices)) + (stops - entry_counts.cumsum())[link_indices]]
        scores = self.values[entries]
        is_link = self.columns[entries] == links[link_indices, 1]
        link_scores = np.full(len(links), -np.inf)
        link_scores[link_indices[is_link]] = scores[is_link]
        higher_counts = np.bincount(link_indices, scores > link_scores[link_indices], len(links))
        equal_counts = np.bincount(link_indices, scores == link_scores[link_indices], len(links))
        tie_counts = np.where(np.isfinite(link_scores), equal_counts, self.shape[1] - entry_counts)
        return higher_counts + (tie_counts + 1) / 2

    def top(self, k: int) -> Pairs:
        """Return the best `k` pairs of each row, sorted by row and then by descending score."""
        order = np.lexsort((self.columns, -self.values, self.rows))
        sorted_rows = self.rows[order]
        selected = order[np.arange(len(sorted_rows)) - np.searchsorted(sorted_rows, sorted_rows) < k]
        return self.rows[selected], self.columns[selected], self.values[selected]


def mutual_best(scores: Scores) -> Pairs:
    """Return the pairs of `scores` in which each entity is the other's best match."""
    rows, columns, values = scores.top(1)
    reverse_columns, reverse_rows, _ = scores.transposed().top(1)
    best_row_by_column = np.full(max(columns.max(initial=0), reverse_columns.max(initial=0)) + 1, -1)
    best_row_by_column[reverse_columns] = reverse_rows
    is_mutual = best_row_by_column[columns] == rows
    return rows[is_mutual], columns[is_mutual], values[is_mutual]
