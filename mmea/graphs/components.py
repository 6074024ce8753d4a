"""The base classes of readers, featurizers and writers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import attrs
import polars as pl

from mmea.core.component import Component
from mmea.graphs.model.findings import Findings, Reasons
from mmea.graphs.model.graph import Dataset, Features, GraphPair, Links, no_links
from mmea.graphs.schema.statements import Statements
from mmea.graphs.schema.table import Table

FORMULA = r"^('*(?:=|[-+@][\s\S]*(?:[A-Za-z][\s\S]*\(|[|!])))"
"""The pattern of text that a spreadsheet would execute. It excludes identifiers such as @ann or +44 (20) 7946."""


class Reader(Component, ABC):
    """A reader of a data set: two graphs and their links."""

    kind = "reader"

    @abstractmethod
    def recognises(self, source: Path) -> bool:
        """Check whether `source` has this reader's layout. Readers are tried in turn if the recipe names none."""

    @abstractmethod
    def read(self, source: Path, image_ratio: float | None = None) -> Dataset:
        """Read `source`. `image_ratio` only selects a published image mask; otherwise the core samples one."""

    def files(self, source: Path, image_ratio: float | None = None) -> list[Path]:
        """List every file that `read` may open for `source`. A sweep detects changed data by them."""
        return [source] if source.is_file() else sorted(path for path in source.rglob("*") if path.is_file())


class GraphReader(Component, ABC):
    """A reader of one file or data frame of one graph."""

    kind = "reader"

    @abstractmethod
    def recognises(self, source: Path | pl.DataFrame) -> bool:
        """Check whether `source` is in this reader's format."""

    @abstractmethod
    def read(self, source: Path | pl.DataFrame) -> Statements | Table | Sequence[Statements | Table]:
        """Read `source`. The core joins the files of a directory, infers the schema and numbers the entities."""


@attrs.frozen(eq=False)
class Verdicts:
    """The accepted (`same`) and rejected (`different`) pairs of a link file."""

    same: Links
    different: Links = attrs.field(factory=no_links)
    unresolved: int = 0
    """The number of its links that name an entity missing from the graphs."""
    unresolved_decisions: Sequence[tuple[str, ...]] = ()
    """The decisions that name a missing record, as `Findings.unresolved` holds them."""


class LinkReader(Component, ABC):
    """A reader of links between two loaded graphs."""

    kind = "reader"

    @abstractmethod
    def recognises(self, source: Path | pl.DataFrame) -> bool:
        """Check whether `source` is in this reader's format."""

    @abstractmethod
    def read(self, source: Path | pl.DataFrame, pair: GraphPair) -> Verdicts:
        """Read the links of `source` between the graphs of `pair`, and log those that cannot be used."""


class Featurizer(Component, ABC):
    """A component that computes one modality's features from the graphs."""

    kind = "featurizer"

    @abstractmethod
    def __call__(self, pair: GraphPair) -> Features | None:
        """Compute a row for each entity of `pair`, left first. Return None if the data lacks the modality."""


class Writer(Component, ABC):
    """A writer of links in one file format."""

    kind = "writer"
    suffixes: ClassVar[tuple[str, ...]]
    """The file suffixes that select this writer, such as ".tsv"."""
    any_table: ClassVar[bool] = False
    """Whether `write` accepts arbitrary columns, such as those of clusters."""

    @abstractmethod
    def write(self, links: pl.DataFrame, path: Path) -> None:
        """Write `links` (`left`, `right`, and `confidence` or `score`) to `path`. The caller makes it atomic."""

    def present(self, links: pl.DataFrame, path: Path, pair: GraphPair, reasons: Reasons) -> None:
        """Write `links` with access to `pair` and `reasons`. A format that shows the entities overrides this."""
        self.write(links, path)

    def show(self, findings: Findings, path: Path) -> None:
        """Write `findings` to `path`. A format that also shows unlinked candidates overrides this."""
        self.present(findings.links, path, findings.pair, findings.reasons)
