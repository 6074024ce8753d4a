"""The interface for matching new entities against a finished run."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import attrs
import numpy as np

from mmea.graphs.model.graph import Graph, GraphPair, Indices, no_links
from mmea.graphs.model.merging import extend_graph
from mmea.matching.matcher import State, Task
from mmea.matching.scores import Pairs


@attrs.frozen(eq=False, slots=False)
class Addition:
    """A batch of entities that is added to one graph of a stored task."""

    stored: Task
    """The task of the stored run."""
    batch: Graph
    """The new entities, and the stored ones that they refer to."""
    rows: Indices
    """The row of each entity of `batch` after the addition. Appended rows are in ascending order."""
    side: int
    """The index of the extended graph; 0 for clusters."""
    source: int | None = None
    """For clusters, the source index of the batch."""

    @property
    def old(self) -> int:
        """The entity count of the extended graph before the addition."""
        return self.stored.pair.sizes[self.side]

    @cached_property
    def new(self) -> Indices:
        """The sorted rows to match: the appended ones, and stored ones that `batch` describes for the first time."""
        return np.sort(self.rows[(self.rows >= self.old) | self.batch.described])

    def whole(self) -> Task:
        """Return the task on the full graphs with the batch added."""
        return self._extend_task(self.stored, self.rows)

    def excerpt(self, rows: Sequence[Indices]) -> Task:
        """Return the task on `rows` of each stored graph, followed by the batch. Relations are not supported."""
        graphs = self.stored.pair.graphs
        if self.source is None:
            pair, sources = GraphPair(graphs[0].only(rows[0]), graphs[1].only(rows[1])), self.stored.sources
        else:
            pair, sources = GraphPair(*[graphs[0].only(rows[1])] * 2), self.stored.sources[rows[1]]
        task = attrs.evolve(
            self.stored, pair=pair, sources=sources, train=no_links(), valid=no_links(), rejected=no_links()
        )
        return self._extend_task(task, pair.sizes[self.side] + np.arange(len(self.batch)))

    def sources(self, earlier: Indices) -> Indices:
        """For clusters, append the source index of each appended entity to the source indices `earlier`."""
        return np.r_[earlier, np.full(np.count_nonzero(self.rows >= self.old), self.source)]

    def _extend_task(self, task: Task, rows: Indices) -> Task:
        graph = extend_graph(task.pair.graphs[self.side], self.batch, rows)
        if self.source is not None:
            return attrs.evolve(task, pair=GraphPair(graph, graph), sources=self.sources(task.sources))
        return attrs.evolve(task, pair=attrs.evolve(task.pair, **{("left", "right")[self.side]: graph}))


class Reopened(ABC):
    """A fitted matcher that scores new entities without refitting."""

    @abstractmethod
    def look_up(self, addition: Addition) -> Pairs:
        """Return the rows of the new entities of `addition`, the rows of their candidates, and the scores."""

    @abstractmethod
    def extended(self, addition: Addition) -> State:
        """Return the state of `fit` or `cluster` extended with the new entities of `addition`."""
