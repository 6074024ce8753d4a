"""Nearest neighbours and ranks by inner product, a block at a time."""

from collections.abc import Iterator
from contextvars import ContextVar
from itertools import product
from typing import Self

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmea.graphs.model.graph import Links
from mmea.matching.scores import Pairs, SparseScores
from mmea.support.errors import MMEAError
from mmea.training.kernels.index import find_nearest_neighbours

BLOCK_SIZE = 4096
"""The maximum side length of a block of similarities in memory."""
TOP_K_GROUP_SIZE = 16
TIE_TOLERANCE = 2e-6
"""Scores this close are equal: the same product may round differently in two blocks."""
INDEX_MIN_ENTITY_COUNT = 50_000
"""The entity count on both sides from which an index is faster than an exact search on a CPU."""

force_exact_search = ContextVar("force_exact_search", default=False)
"""Set while computing a metric, which must not depend on an approximate index."""


@attrs.frozen(eq=False)
class NeighbourLists:
    """The embeddings of one side [n, width], each one's nearest on the other side [n, k], and its bias [n]."""

    vectors: Tensor
    similarities: Tensor
    neighbours: Tensor
    bias: Tensor


@attrs.frozen(eq=False)
class Similarity:
    """The scores x_i . y_j + bias_i + bias_j, which covers cosine, CSLS and Sinkhorn.

    One pass over all pairs lists each entity's neighbours. They bound every score outside the lists, which resolves
    most rows exactly; only the other rows are recomputed.
    """

    rows: NeighbourLists
    columns: NeighbourLists
    indexed: bool = False
    """Whether an index made the lists. `top` then chooses among them, and misses a few pairs. Ranks stay exact."""

    @classmethod
    def of(cls, x: Tensor, y: Tensor, k: int = 16) -> Self:
        """Compute the inner products of `x` and `y`, listing each row's `k` nearest neighbours on the other side."""
        if not (x.sum().isfinite() and y.sum().isfinite()):
            raise MMEAError("the embeddings hold values that are not finite")
        if x.is_cpu and min(len(x), len(y)) >= max(INDEX_MIN_ENTITY_COUNT, 100 * k) and not force_exact_search.get():
            lists = find_nearest_neighbours(x, y, k)
            if lists and (others := find_nearest_neighbours(y, x, k)):
                return cls(
                    NeighbourLists(x, *lists, x.new_zeros(len(x))),
                    NeighbourLists(y, *others, y.new_zeros(len(y))),
                    indexed=True,
                )
        top_k_by_side: tuple[dict[int, tuple[Tensor, Tensor]], ...] = ({}, {})
        for i, j, block in _iterate_products(x, y):
            for dim, best, start, other_start in ((1, top_k_by_side[0], i, j), (0, top_k_by_side[1], j, i)):
                values, indices = _select_top_k(block, k, dim)
                best[start] = _merge_top_k(best.get(start), values, indices + other_start, k)
        sides = []
        for vectors, best in zip((x, y), top_k_by_side, strict=True):
            empty = [(x.new_zeros(len(vectors), 0), x.new_zeros(len(vectors), 0, dtype=torch.long))]
            values, indices = (torch.cat(parts) for parts in zip(*(best.values() or empty), strict=True))
            sides.append(NeighbourLists(vectors, values, indices, x.new_zeros(len(vectors))))
        return cls(sides[0], sides[1])

    def biased(self, rows: Tensor, columns: Tensor) -> Self:
        """Return a copy with the biases `rows` and `columns`."""
        if not (rows.isfinite().all() and columns.isfinite().all()):
            raise MMEAError("the matcher gave a score that is not finite")
        return attrs.evolve(
            self, rows=attrs.evolve(self.rows, bias=rows), columns=attrs.evolve(self.columns, bias=columns)
        )

    def transposed(self) -> Self:
        """Return the scores with rows and columns swapped."""
        return type(self)(self.columns, self.rows, self.indexed)

    def ranks(self, links: Links) -> NDArray[np.float64]:
        """Return the exact rank of each of `links` within its row. Ties get their mean rank."""
        i, j = torch.tensor(links, device=self.rows.vectors.device).T
        pairs = zip(i.split(BLOCK_SIZE), j.split(BLOCK_SIZE), strict=True)
        true_scores = torch.cat([torch.linalg.vecdot(self.rows.vectors[a], self.columns.vectors[b]) for a, b in pairs])
        true_scores += self.columns.bias[j]

        def count_higher_scores(scores: Tensor, link: Tensor) -> Tensor:
            # A higher score counts 1 and a tie 1/2. The link ties with itself, so ranks below start at 0.5.
            gaps = scores.sub_(true_scores[link, None]).div_(TIE_TOLERANCE).trunc_().clamp_(-1, 1)
            return (gaps.sum(1).double() + scores.shape[1]) / 2

        ranks = 0.5 + count_higher_scores(self._score_listed_neighbours()[i], torch.arange(len(i), device=i.device))
        unresolved = (true_scores <= self._bound_unlisted_scores()[i] + TIE_TOLERANCE).nonzero()[:, 0]
        for link in unresolved.split(BLOCK_SIZE):
            ranks[link] = 0.5 + sum(
                count_higher_scores(scores, link) for _, scores in self._iterate_score_blocks(i[link])
            )
        return ranks.cpu().numpy()

    def top(self, k: int) -> Pairs:
        """Return the rows, columns and scores of each row's `k` best pairs."""
        k = min(k, len(self.columns.vectors))
        if self.indexed and k <= self.rows.neighbours.shape[1]:
            return self._union_neighbour_lists().top(k)
        listed = self._score_listed_neighbours()
        width = self.rows.neighbours.shape[1]
        values, order = torch.nn.functional.pad(listed, (0, max(k - width, 0)), value=-torch.inf).topk(k)
        columns = self.rows.neighbours.gather(1, order.clamp(max=width - 1))
        unresolved = (values < self._bound_unlisted_scores()[:, None]).any(1).nonzero()[:, 0]
        for rows in unresolved.split(BLOCK_SIZE) if len(unresolved) else ():
            best = None
            for start, scores in self._iterate_score_blocks(rows):
                block_values, indices = _select_top_k(scores, k, 1)
                best = _merge_top_k(best, block_values, indices + start, k)
            assert best is not None
            values[rows], columns[rows] = best
        values += self.rows.bias[:, None]
        return np.arange(len(values)).repeat(k), columns.flatten().cpu().numpy(), values.flatten().cpu().numpy()

    def _union_neighbour_lists(self) -> SparseScores:
        """Return the pairs that either side lists. Under a bias, only its column may list a row's best."""
        shape = len(self.rows.vectors), len(self.columns.vectors)
        i, j = (torch.arange(size)[:, None] for size in shape)
        keys = (i * shape[1] + self.rows.neighbours).flatten(), (self.columns.neighbours * shape[1] + j).flatten()
        distinct, first = np.unique(torch.cat(keys).numpy(), return_index=True)
        rows, columns = np.divmod(distinct, shape[1])
        values = torch.cat([self.rows.similarities.flatten(), self.columns.similarities.flatten()])[first]
        return SparseScores(rows, columns, (values + self.rows.bias[rows] + self.columns.bias[columns]).numpy(), shape)

    def _score_listed_neighbours(self) -> Tensor:
        """Return the scores of each row's neighbours, without the row's bias, which changes no order."""
        return self.rows.similarities + self.columns.bias[self.rows.neighbours]

    def _bound_unlisted_scores(self) -> Tensor:
        """Return, for each row, an upper bound on the score of any column outside its list."""
        if self.rows.neighbours.shape[1] == len(self.columns.vectors) or not len(self.rows.vectors):
            return torch.full_like(self.rows.bias, -torch.inf)
        if self.indexed:
            return torch.full_like(self.rows.bias, torch.inf)
        # Such a pair is no nearer than the row's last neighbour; nor than the column's, unless the column lists it.
        last = self.rows.similarities[:, -1].contiguous()
        limits, order = self.columns.similarities[:, -1].sort()
        bias = self.columns.bias[order]
        floor = last.new_full((1,), -torch.inf)
        split_index = torch.searchsorted(limits, last)
        by_column = torch.cat([floor, (limits + bias).cummax(0).values])[split_index]
        by_row = last + torch.cat([bias.flip(0).cummax(0).values.flip(0), floor])[split_index]
        listing = self.columns.neighbours
        similarities = self.columns.similarities
        scores = (similarities + self.columns.bias[:, None]).masked_fill(similarities > last[listing], -torch.inf)
        return torch.maximum(by_column, by_row).scatter_reduce(0, listing.flatten(), scores.flatten(), "amax")

    def _iterate_score_blocks(self, rows: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield (first column, scores) for at most `BLOCK_SIZE` `rows`."""
        for _, start, block in _iterate_products(self.rows.vectors[rows], self.columns.vectors):
            yield start, block.add_(self.columns.bias[start : start + block.shape[1]])


def _split_rows(x: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield (first row, rows) for blocks of `x` of equal size."""
    count = -(-len(x) // BLOCK_SIZE) or 1
    size = -(-len(x) // (count * TOP_K_GROUP_SIZE)) * TOP_K_GROUP_SIZE or 1
    return ((start, x[start : start + size]) for start in range(0, len(x), size))


def _iterate_products(x: Tensor, y: Tensor) -> Iterator[tuple[int, int, Tensor]]:
    """Yield (first row, first column, block) of `x @ y.T`. The blocks share one buffer."""
    buffer = x.new_empty(min(len(x), BLOCK_SIZE) * min(len(y), BLOCK_SIZE))
    for (i, rows), (j, columns) in product(_split_rows(x), _split_rows(y)):
        yield i, j, torch.mm(rows, columns.T, out=buffer[: len(rows) * len(columns)].view(len(rows), len(columns)))


def _select_top_k(block: Tensor, k: int, dim: int) -> tuple[Tensor, Tensor]:
    """Return the values and indices of a superset of the `k` largest entries of `block` along `dim`.

    The k largest lie in the k groups with the largest maxima, and taking maxima is many times faster than top-k.
    """
    lines = block if dim else block.T
    groups, remainder = divmod(lines.shape[1], TOP_K_GROUP_SIZE)
    if groups < 2 * k:
        return lines.topk(min(k, lines.shape[1]))
    grouped = block.narrow(dim, 0, groups * TOP_K_GROUP_SIZE).unflatten(dim, (TOP_K_GROUP_SIZE, groups))
    maxima, members = (grouped.amax(1), grouped) if dim else (grouped.amax(0).T, grouped.permute(2, 0, 1))
    best = maxima.contiguous().topk(k, sorted=False).indices
    values, selected = (
        members.gather(2, best[:, None].expand(-1, TOP_K_GROUP_SIZE, -1)).flatten(1).topk(k, sorted=False)
    )
    positions = best.gather(1, selected % k) + selected // k * groups
    others = torch.arange(groups * TOP_K_GROUP_SIZE, lines.shape[1], device=block.device).expand(len(lines), remainder)
    return torch.cat([values, lines[:, groups * TOP_K_GROUP_SIZE :]], 1), torch.cat([positions, others], 1)


def _merge_top_k(best: tuple[Tensor, Tensor] | None, values: Tensor, indices: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Merge `values` and `indices` into the running top `k` in `best`."""
    if best is not None:
        values = torch.cat([best[0], values], 1)
        indices = torch.cat([best[1], indices], 1)
    values, order = values.topk(min(k, values.shape[1]))
    return values, indices.gather(1, order)
