"""The matcher interface: from embeddings or other evidence to scored candidate pairs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea.core.component import Component
from mmea.graphs.model.graph import Features, GraphPair, Indices, Links, no_links
from mmea.matching.scores import Scores
from mmea.support.errors import MMEAError
lazy from mmea.matching.additions import Reopened

State = dict[str, NDArray[Any]]
"""The fitted state of a matcher. It is stored in the run directory, so it contains only arrays."""
Counterparts = Literal["auto", "one-to-one", "many-to-one", "one-to-many"]
"""The cardinality of links, from left to right. With `auto`, it is estimated from the data."""
Masking = Callable[[Any, GraphPair], Features | None]
"""Runs a featurizer on a graph pair under the experiment's image mask."""
Device = Any
"""A `torch.device` or, for a matcher that sets `uses_torch = False`, the device name."""


def validate_device_name(name: str) -> str:
    """Validate the device `name`, and return it in lowercase."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name.lower()):
        raise MMEAError(f"--device: unknown device '{name}'. Valid: auto, cpu, cuda, cuda:N.")
    return name.lower()


@attrs.frozen(eq=False)
class Task:
    """The input of a method. It never contains the test links."""

    pair: GraphPair
    """The graphs to match."""
    train: Links
    """The known links to train on."""
    valid: Links
    """The known links that are held out for tuning and early stopping; empty under the `paper` protocol."""
    seed: int = 0
    device: Device = "cpu"
    rejected: Links = attrs.field(factory=no_links)
    """The pairs that are known not to match."""
    correspond: tuple[tuple[str, str], ...] = ()
    """The pairs of a left and a right attribute that are known to have the same meaning."""
    agree: tuple[tuple[str, str], ...] = ()
    """The pairs of attributes in which matching entities never differ."""
    counterparts: Counterparts = "auto"
    sources: Indices = attrs.field(factory=lambda: np.zeros(0, np.int64))
    """For `Matcher.cluster`, where both sides are the same graph: the source index of each record."""
    clean: tuple[int, ...] = ()
    """The sorted indices of the sources that contain no duplicates."""
    kept: bool = False
    """Whether the graphs are stored with the state, so that `Matcher.reopen` may be called on it."""
    masking: Masking | None = None
    """Applies the experiment's image mask and noise to a featurizer that reads its own files."""

    def features(self, featurizer: Callable[[GraphPair], Features | None]) -> Features | None:
        """Return the output of `featurizer` for the graphs, with the image mask applied."""
        return self.masking(featurizer, self.pair) if self.masking else featurizer(self.pair)


class Matcher(Component, ABC):
    """A component that scores candidate pairs, from embeddings or from the graphs alone."""

    kind = "matcher"
    calibrated: ClassVar[bool] = False
    """Whether its scores are probabilities."""
    uses_torch: ClassVar[bool] = True
    """Whether it needs torch. If not, `align`, `predict` and `explain` do not import torch."""

    def needs_embeddings(self) -> bool:
        """Return whether the recipe must train encoders for this matcher."""
        return False

    @abstractmethod
    def fit(self, task: Task, embeddings: tuple[NDArray[np.float32], NDArray[np.float32]] | None) -> State:
        """Fit on `task` and on each graph's joint `embeddings`, if any, and return the state that `score` needs."""

    @abstractmethod
    def score(self, state: State, left: Indices, right: Indices, device: Device) -> Scores:
        """Score the entities `left` (the rows) against `right` (the columns) on `device`, using `state`."""

    def cluster(self, task: Task) -> State:
        """Cluster the one graph of `task`. The state has each record's label in `clusters`, and its `confidence`."""
        raise MMEAError("matcher: this matcher links two graphs, and cannot cluster. Use the recipe evidence_text.")

    def reopen(self, state: State) -> Reopened:
        """Return an incremental matcher for `state`, which `fit` or `cluster` returned for a task with `kept` set."""
        raise MMEAError("matcher: this matcher cannot add new records. Run it again on all records.")

    def finds_duplicates(self, state: State) -> bool:
        """Return whether `state` may link an entity to several others, even if it has a known link."""
        return False

    def inputs_used(self, state: State) -> set[str]:
        """Return the subset of `inputs` that was present in the data of `state`."""
        return self.inputs()

    def reasons(self, state: State, task: Task, links: Links, details: int = 2) -> list[list[tuple[str, float]]]:
        """Return the evidence for each of `links`, as (description, weight) tuples by descending absolute weight.

        A description lists at most `details` agreements, and as many disagreements.
        """
        return [[] for _ in links]

    def correspondences(self, state: State, task: Task) -> pl.DataFrame | None:
        """Return the corresponding relations and attributes in `state`, or None if the matcher learns none."""
        return None
