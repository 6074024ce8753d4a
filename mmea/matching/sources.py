"""The interface of evidence sources, which compute comparison features for entity pairs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import attrs
import numpy as np
import polars as pl
import scipy.sparse as sp
from numpy.typing import NDArray

from mmea.core.component import Component
from mmea.graphs.model.graph import GraphPair
from mmea.matching.matcher import State, Task

MIN_FIRM_ANCHOR_WEIGHT = 0.03

Rows = NDArray[np.int32]
"""One endpoint of each pair in a batch, as rows of its graph."""
Measures = dict[str, NDArray[np.float32]]
"""Feature arrays by name, each with one value for every pair."""


@attrs.frozen(eq=False, slots=False)
class Anchors:
    """The current alignment: known links with weight 1, and predicted pairs with their probability."""

    matrix: sp.csr_array
    """The weights, as [left entities, right entities]. No row or column sums to more than 1."""

    @cached_property
    def mass(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The total anchor weight of each left entity, and of each right entity."""
        return self.matrix.sum(axis=1), self.matrix.sum(axis=0)

    @cached_property
    def firm(self) -> Anchors:
        """The anchors above `MIN_FIRM_ANCHOR_WEIGHT`. The many lighter ones slow a fit and barely change it."""
        return Anchors(self.matrix.multiply(self.matrix > MIN_FIRM_ANCHOR_WEIGHT).tocsr())


class Witness(ABC):
    """A comparator for one pair of graphs. `measure` is called from several threads, and must not mutate it."""

    weights: Mapping[str, float] = {}
    """The prior log-odds for one unit of each feature; 0 for a feature that is not listed."""
    steady = False
    """Whether it learns only aggregate statistics, so that `learn` may be skipped when few anchors change."""

    def learn(self, anchors: Anchors) -> None:  # noqa: B027
        """Fit on the `anchors` of a new iteration. A pair's own weight must not count as evidence for that pair."""

    def keys(self) -> tuple[sp.csr_array, sp.csr_array] | None:
        """Return blocking keys: positive sparse rows for each graph, whose product is up to about 1 for a match."""
        return None

    def keys_of(self, wanted: Sequence[NDArray[np.bool_]]) -> tuple[sp.csr_array, sp.csr_array] | None:
        """Return `keys`, of which only the rows in each graph's mask `wanted` are read. Override it to save time."""
        return self.keys()

    @abstractmethod
    def measure(self, left: Rows, right: Rows) -> Measures:
        """Return a fixed set of features for the pairs `left` and `right`: about unit scale, and 0 if missing."""

    def doubts(self, left: Rows, right: Rows) -> NDArray[np.float32] | None:
        """Return the probability that each pair of `left` and `right` is a non-match despite any other evidence."""
        return None

    def details(self, left: Rows, right: Rows) -> pl.DataFrame | None:
        """Describe the evidence: `pair` (an index into `left`), `text`, and `strength` (negative if against)."""
        return None

    def correspondences(self) -> pl.DataFrame | None:
        """Return the corresponding terms of both graphs: `left`, `right`, `strength` (0 to 1) and `support`."""
        return None

    def memory(self) -> State:
        """Return the fitted statistics for `Source.recall`. If there are none, an update reads all entities."""
        return {}

    def key_names(self) -> NDArray[np.int64] | None:
        """Return a hash of each column of `keys` that is stable across subgraphs, to index them for updates."""
        return None


class Source(Component, ABC):
    """A component that provides one kind of evidence, such as shared neighbors or similar images."""

    kind = "source"

    def fit(self, task: Task) -> State:
        """Compute any state that is too costly to recompute for `explain`. Use no links but `task.train`."""
        return {}

    @abstractmethod
    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Create the comparator for `pair` from `state`, or return None if the graphs lack its input."""

    def recall(self, pair: GraphPair, memory: State) -> Witness:
        """Restore a comparator from `memory` that scores the subgraphs `pair` as the original scored the full ones.

        Only its `keys`, `measure` and `doubts` are called. Attributes keep their indices, and a graph may be empty.
        """
        raise NotImplementedError
