"""Schedules: the recipe's stages in order, and iterative self-training."""

import logging
from collections.abc import Callable, Mapping

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from mmea import (
    Context,
    Links,
    MMEAError,
    Schedule,
    Seeds,
    Similarity,
    Stage,
    mutual_best,
    positive,
    unit,
    unknown,
    unlinked,
)

log = logging.getLogger("mmea")


class Staged(Schedule):
    """The recipe's stages in order.

    Args:
        start_from: A modality whose most similar inputs replace the known links, for a seed-free start.
        start_links: How many such links are taken.
    """

    start_from: str | None = None
    start_links: int = positive(default=6000)

    def start(self, context: Context) -> Links:
        """Return the known links, or with `start_from` the most similar pairs of that modality's features."""
        if self.start_from is None:
            return context.seeds
        if self.start_from not in context.features:
            raise unknown("schedule.start_from", "modality of this run", self.start_from, context.features)
        features = context.features[self.start_from]
        left_count = len(context.pair.left)
        if features.width == len(context.pair):
            raise MMEAError(f"schedule.start_from: the two graphs' inputs for '{self.start_from}' cannot be compared")
        left, right = np.flatnonzero(features.present[:left_count]), np.flatnonzero(features.present[left_count:])
        inputs = (features.values[rows] for rows in (left, right + left_count))
        x, y = (unit(torch.as_tensor(v.toarray() if sp.issparse(v) else v, device=context.device)) for v in inputs)
        rows, columns = select_disjoint_pairs(x, y, self.start_links).T
        return np.stack([left[rows], right[columns]], 1)


def select_disjoint_pairs(x: Tensor, y: Tensor, count: int) -> Links:
    """Greedily select up to `count` one-to-one pairs of `x` and `y`, from each row's 100 most similar."""
    rows, columns, scores = Similarity.of(x, y, 100).top(100)
    column_by_row, used_columns = dict[int, int](), set()
    order = np.argsort(-scores, kind="stable")[: 100 * count]
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if len(column_by_row) < count and row not in column_by_row and column not in used_columns:
            column_by_row[row] = column
            used_columns.add(column)
    return np.array(list(column_by_row.items()), np.int64).reshape(-1, 2)


class Iterative(Staged):
    """The recipe's stages, and then all of them again at a lower rate. In the first repeat, the seeds grow.

    At the end of each window, the pairs of unlinked entities that were mutual nearest neighbours at every check join
    the training links permanently.

    Args:
        every: Epochs between checks.
        checks: The number of consecutive checks that a pair must pass.
        window: Epochs between additions.
        rate_scale: The multiplier of the repeats' learning rates.
        horizon: The length of the growing stage's rate curve, as a multiple of the stage's length.
    """

    every: int = positive(default=5)
    checks: int = positive(default=10)
    window: int = positive(default=50)
    rate_scale: float = positive(default=0.2)
    horizon: float = positive(default=3.0)

    def __attrs_post_init__(self) -> None:
        if self.every * self.checks > self.window:
            raise ValueError(
                f"{self.checks} checks, one every {self.every} epochs, do not fit a window of {self.window}"
            )

    def plan(self, stages: Mapping[str, Stage]) -> Mapping[str, Stage]:
        """Return `stages`, followed by their repeats at a lower rate."""
        repeats = {f"{name} again": s.changed(rate=s.rate * self.rate_scale) for name, s in stages.items()}
        first = next(iter(repeats))
        return {**stages, **repeats, first: repeats[first].changed(horizon=self.horizon, grows=True)}

    def grow(self, seeds: Seeds, epochs: range, embed: Callable[[], tuple[Tensor, Tensor]]) -> Seeds:
        """Run the checks that are due in `epochs`, and at the end of a window add the candidates to `seeds`."""
        proposed = None
        for epoch in epochs:
            checks_left, epochs_to_check = divmod(-epoch % self.window, self.every)
            if epochs_to_check or checks_left >= self.checks:
                continue
            proposed = _find_mutual_neighbours(*embed(), seeds.links) if proposed is None else proposed
            survivors = proposed if checks_left == self.checks - 1 else _intersect_links(proposed, seeds.candidates)
            seeds = Seeds(seeds.links, survivors)
            if not checks_left:
                log.info("Self-training adds %s to the %d links.", len(survivors) or "no pair", len(seeds.links))
                seeds = Seeds(np.concatenate([seeds.links, survivors]))
                proposed = None
        return seeds


def _find_mutual_neighbours(x: Tensor, y: Tensor, links: Links) -> Links:
    """Return the mutual nearest neighbours of `x` and `y` among the entities outside `links`."""
    left, right = unlinked((len(x), len(y)), links)
    rows, columns, _ = mutual_best(Similarity.of(x[left], y[right], 1))
    return np.stack([left[rows], right[columns]], 1)


def _intersect_links(links: Links, other_links: Links) -> Links:
    pairs, counts = np.unique(np.concatenate([links, other_links]), axis=0, return_counts=True)
    return pairs[counts > 1]
