"""The records that a run of `align` or `cluster` stores, for `update`, `Lookup` and `explain`.

They share one file with the matcher's state, so that an update replaces both or neither.
"""

from functools import cached_property
from typing import Self

import attrs
import numpy as np
import polars as pl

from mmea.graphs.model.graph import Graph, GraphPair, Indices
from mmea.graphs.model.layout import SourceSchema, StoredSchemaContext
from mmea.graphs.model.merging import concatenate_graphs, extend_graph
from mmea.graphs.output.serialization import (
    deserialize_graph,
    deserialize_schemas,
    extract_schema,
    serialize_graph,
    serialize_schemas,
)
from mmea.matching.matcher import State
from mmea.runs.directory import Run
from mmea.support.errors import MMEAError

# The stored keys are a file format, and are never renamed.
GRAPH_KEY_PREFIXES = ("records/0/", "records/1/")
SOURCES_KEY = "records/sources"
LABELS_KEY = "records/labels"
SCHEMAS_KEY = "records/habits"
BATCH_CHECKSUMS_KEY = "records/batches"
ADDED_ROWS_KEYS = ("records/added/0", "records/added/1")
"""New in run format 2."""


def _create_empty_indices() -> Indices:
    return np.zeros(0, np.int64)


@attrs.frozen(eq=False, slots=False)
class StoredRecords:
    """The graphs of a run and their provenance. A *partition* is a source of `cluster` or a side of `align`."""

    graphs: tuple[Graph, ...]
    """The left and the right graph or, for clusters, the one graph of all sources."""
    sources: Indices = attrs.field(factory=_create_empty_indices)
    """For clusters, the source index of each record."""
    labels: tuple[str, ...] = ()
    """For clusters, the name of each source."""
    schemas: tuple[SourceSchema, ...] = ()
    """The schema of each partition."""
    batch_checksums: tuple[int, ...] = ()
    """The checksum of each batch that `update` added."""
    added_rows: tuple[Indices, ...] = attrs.field(factory=lambda: (_create_empty_indices(),) * 2)
    """For each graph, the sorted rows that came from `update` and not from the input files."""

    @classmethod
    def from_pair(cls, pair: GraphPair) -> Self:
        """Create the records of a run of `align` on `pair`."""
        return cls(pair.graphs, schemas=tuple(map(extract_schema, pair.graphs)))

    @classmethod
    def from_sources(cls, graph_by_label: dict[str, Graph]) -> Self:
        """Create the records of a run of `cluster` on the sources in `graph_by_label`."""
        graphs = list(graph_by_label.values())
        sources = np.arange(len(graphs)).repeat([len(graph) for graph in graphs])
        return cls((concatenate_graphs(graphs),), sources, tuple(graph_by_label), tuple(map(extract_schema, graphs)))

    @classmethod
    def deserialize(cls, state: State) -> Self | None:
        """Read the records from a run's `state`, or return None if it has none."""
        if SCHEMAS_KEY not in state:
            return None
        graph_arrays = [
            {key.removeprefix(prefix): array for key, array in state.items() if key.startswith(prefix)}
            for prefix in GRAPH_KEY_PREFIXES
        ]
        return cls(
            graphs=tuple(deserialize_graph(arrays) for arrays in graph_arrays if arrays),
            sources=state[SOURCES_KEY],
            labels=tuple(state[LABELS_KEY].tolist()),
            schemas=deserialize_schemas(state[SCHEMAS_KEY]),
            batch_checksums=tuple(state[BATCH_CHECKSUMS_KEY].tolist()),
            added_rows=tuple(state.get(key, _create_empty_indices()) for key in ADDED_ROWS_KEYS),
        )

    @classmethod
    def load(cls, run: Run) -> Self | None:
        """Read the records of `run`, migrating those of format 1, or return None if it has none."""
        records = cls.deserialize(run.state)
        if records is None or not records.batch_checksums or ADDED_ROWS_KEYS[0] in run.state:
            return records
        # In format 1, updates appended rows to the graphs, and left entities.parquet unchanged.
        try:
            input_sizes = run.sizes
        except MMEAError:
            input_sizes = (0, 0)  # that file is damaged, so any row may have been added
        added_rows = [np.arange(size, len(graph)) for size, graph in zip(input_sizes, records.graphs, strict=False)]
        return attrs.evolve(records, added_rows=(*added_rows, *records.added_rows[len(added_rows) :]))

    def serialize(self) -> State:
        """Convert the records to arrays under their stored keys."""
        graph_arrays = {
            prefix + key: array
            for prefix, graph in zip(GRAPH_KEY_PREFIXES, self.graphs, strict=False)
            for key, array in serialize_graph(graph).items()
        }
        return graph_arrays | {
            SOURCES_KEY: self.sources,
            LABELS_KEY: np.array(self.labels, str),
            SCHEMAS_KEY: serialize_schemas(self.schemas),
            BATCH_CHECKSUMS_KEY: np.array(self.batch_checksums, np.int64),
            **dict(zip(ADDED_ROWS_KEYS, self.added_rows, strict=True)),
        }

    @cached_property
    def pair(self) -> GraphPair:
        """The graphs that the matcher receives. With several sources, a record's identifier is `SOURCE/ID`."""
        if not self.labels:
            return GraphPair(*self.graphs)
        graph = self.graphs[0]
        if len(self.labels) > 1:
            graph = attrs.evolve(graph, entities=self.source_names + "/" + graph.entities)
        return GraphPair(graph, graph)

    @property
    def source_names(self) -> pl.Series:
        """For clusters, the source name of each record."""
        return pl.Series("source", self.labels, pl.String).gather(self.sources)

    def get_side(self, partition: int) -> int:
        """Return the index of the graph that holds `partition`."""
        return 0 if self.labels else partition

    def get_graph(self, partition: int) -> Graph:
        """Return the graph that holds `partition`."""
        return self.graphs[self.get_side(partition)]

    def get_rows(self, partition: int) -> Indices:
        """Return the rows of `partition` in its graph."""
        return np.flatnonzero(self.sources == partition) if self.labels else np.arange(len(self.graphs[partition]))

    def get_identifiers(self, partition: int) -> pl.Series:
        """Return the identifiers of `partition`, in row order."""
        return self.get_graph(partition).entities.gather(self.get_rows(partition))

    def build_schema_context(self, partition: int) -> StoredSchemaContext | None:
        """Return what a reader needs to continue `partition`, or None if that is a new source."""
        if partition >= len(self.schemas):
            return None
        graph, rows, schema = self.get_graph(partition), self.get_rows(partition), self.schemas[partition]
        rows = rows[graph.described[rows]] if schema.relations else rows[:0]
        names = pl.lit(None, pl.String) if graph.names is None else graph.names.gather(rows)
        return StoredSchemaContext(schema, graph.entities.gather(rows).to_frame("id").with_columns(name=names))

    def add_source(self, label: str, schema: SourceSchema) -> Self:
        """Return a copy with an empty source that has `label` and `schema`."""
        return attrs.evolve(self, labels=(*self.labels, label), schemas=(*self.schemas, schema))

    def add_batch(self, batch: Graph, rows: Indices, side: int, sources: Indices) -> Self:
        """Return a copy in which the entities of `batch` occupy `rows` of the graph `side`.

        For clusters, `sources` has the source index of each entity of `batch`.
        """
        graphs, added_rows = list(self.graphs), list(self.added_rows)
        is_appended = rows >= len(graphs[side])
        graphs[side] = extend_graph(graphs[side], batch, rows)
        added_rows[side] = np.union1d(added_rows[side], rows[is_appended | batch.described])
        all_sources = np.r_[self.sources, sources[is_appended]] if self.labels else self.sources
        return attrs.evolve(self, graphs=tuple(graphs), sources=all_sources, added_rows=tuple(added_rows))
