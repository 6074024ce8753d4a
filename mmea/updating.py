"""`update` and `Lookup`: matching new records against a stored run of `align` or `cluster`, without refitting."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np
import polars as pl

from mmea.alignment import Alignment, write_links
from mmea.core.registry import Registry
from mmea.graphs.loading.dispatch import read_graph
from mmea.graphs.loading.inputs import SIDES, Inputs, Source
from mmea.graphs.model.batches import assign_new_rows, find_stored_rows, place_batch
from mmea.graphs.model.column_names import match_column_names
from mmea.graphs.model.graph import Graph, Indices
from mmea.graphs.model.layout import compute_column_similarity
from mmea.graphs.output.serialization import extract_schema
from mmea.graphs.output.writing import select_writers, validate_output_paths
from mmea.graphs.schema.column_options import shorten_iris
from mmea.graphs.schema.table import ReadOptions
from mmea.matching.additions import Addition
from mmea.matching.links import LinkSelection
from mmea.matching.matcher import State
from mmea.runs.clusters import CLUSTER_IDS_KEY, Clusters, add_cluster_ids, select_cluster_outputs, write_clusters
from mmea.runs.directory import Run
from mmea.runs.explaining import build_task
from mmea.runs.records import StoredRecords
from mmea.runs.sources import SourceResolver
from mmea.support.errors import MMEAError, convert_system_errors, unknown

log = logging.getLogger("mmea")

Side = Literal["left", "right"]
QUERY_IDENTIFIER = "(looked up)"
"""The identifier of a record that is looked up."""


class LoadedRun:
    """A run with its matcher and records. A *partition* is a source of `cluster` or a side of `align`."""

    def __init__(self, directory: str | Path, trust: bool) -> None:
        self.run = Run.open(directory)
        self.registry = Registry(trusting=trust)
        self.matcher = self.run.build_matcher(self.registry, {})
        records = StoredRecords.load(self.run)
        if records is None:
            raise MMEAError(f"{directory}: stores no records. Repeat `mmea align` or `mmea cluster` with --run.")
        self.records = records
        self.task = build_task(self.run, self.matcher, records)
        settings = self.run.input_settings or self.run.recipe["data"]["clusters"]
        input_settings = {key: value for key, value in settings.items() if key not in SIDES}
        self.inputs = Inputs.from_settings(self.registry, input_settings, "cpu")
        self._get_schema_context = cache(records.build_schema_context)

    def read_batch(self, source: Any, partition: int, images: str | None = None) -> Graph:
        """Read `source` and the directory `images` with the schema of `partition`."""
        side, context = self.records.get_side(partition), self._get_schema_context(partition)
        return self.inputs.read_batch(self.registry, source, side, self.records.graphs[side], context, images)

    def read_columns(self, source: Any) -> list[Sequence[str]]:
        """Return the column names of each table of `source` or, for triples, the predicates."""
        hints = ReadOptions(encoding=self.inputs.left_encoding, ignore=tuple(self.inputs.ignore))
        schema = extract_schema(read_graph(self.registry, source, 0, self.inputs.left_reader, hints))
        return [layout.columns for layout in schema.layouts] or [schema.columns]

    def create_addition(self, batch: Graph, rows: Indices, partition: int) -> Addition:
        """Describe the addition of `batch` to `partition` at `rows`."""
        source = partition if self.records.labels else None
        return Addition(self.task, batch, rows, self.records.get_side(partition), source)

    def add_batch(self, batch: Graph, partition: int, label: str, origin: str) -> tuple[State, StoredRecords] | None:
        """Return the state and records with the new records of `batch`, or None if it has none.

        If `partition` is a new source, it is named `label`. `origin` names the batch in errors.
        """
        records, checksum = self.records, batch.checksum(partition)
        if checksum in records.batch_checksums:
            return None
        new_batch, rows = place_batch(batch, records.get_graph(partition), records.get_rows(partition), origin)
        addition = self.create_addition(new_batch, rows, partition)
        if not len(addition.new):
            return None
        state = self.matcher.reopen(self.run.state).extended(addition)
        if records.labels and partition == len(records.labels):
            records = records.add_source(label, extract_schema(new_batch))
        records = records.add_batch(new_batch, rows, addition.side, np.full(len(rows), partition))
        records = attrs.evolve(records, batch_checksums=(*records.batch_checksums, checksum))
        if records.labels:
            state = add_cluster_ids(state, records, addition.new)
        return state, records


class Lookup:
    """A stored run of `align` or `cluster`, loaded to look up single records. The run is not modified.

    Args:
        run: The run directory.
        trust: Import a class path or plugin file that the run names.
    """

    def __init__(self, run: str | Path, trust: bool = False) -> None:
        self._loaded = LoadedRun(run, trust)
        self._incremental_matcher = self._loaded.matcher.reopen(self._loaded.run.state)

    @convert_system_errors()
    def __call__(self, record: Mapping[str, Any], side: Side = "left", top_k: int = 5) -> pl.DataFrame:
        """Return the `top_k` stored records that best match `record`: `id`, `confidence`, and any `cluster`.

        For a run of `align`, `record` has the columns of `side`, and is looked up in the other graph.
        """
        loaded, records = self._loaded, self._loaded.records
        LinkSelection(top_k=top_k).validate(loaded.matcher)
        side_index = _get_side_index(side)
        if len(records.labels) > 1:
            # The record counts as a new source, and is read with the most similar schema.
            partition = len(records.labels)
            schema_partition = int(np.argmax([compute_column_similarity(s.columns, record) for s in records.schemas]))
        else:
            partition = schema_partition = 0 if records.labels else side_index
        batch = self._read_record(record, schema_partition)
        graph, target_graph = records.get_graph(partition), records.graphs[records.get_side(partition) - 1]
        rows = np.full(1, -1) if len(batch) == 1 else find_stored_rows(batch, graph, records.get_rows(schema_partition))
        addition = loaded.create_addition(batch, assign_new_rows(rows, len(graph)), partition)

        query_rows, target_rows, scores = self._incremental_matcher.look_up(addition)
        query_row = addition.rows[batch.described][0]
        matches = np.flatnonzero((query_rows == query_row) & (target_rows < len(target_graph)))
        matches = matches[np.lexsort((target_rows[matches], -scores[matches]))[:top_k]]
        matched_rows = target_rows[matches]
        table = pl.DataFrame({"id": target_graph.entities.gather(matched_rows), "confidence": scores[matches]})
        if not records.labels:
            return table
        sources = pl.Series("source", records.labels).gather(records.sources[matched_rows])
        return table.select(sources, "id", "confidence", cluster=loaded.run.state[CLUSTER_IDS_KEY][matched_rows])

    def _read_record(self, record: Mapping[str, Any], partition: int) -> Graph:
        """Read `record` as a one-row table of `partition`. A key may be the local name of an IRI."""
        schema = self._loaded.records.schemas[partition]
        column_by_name = {shorten_iris(name): name for name in schema.columns} | {name: name for name in schema.columns}
        spellings = match_column_names(record, column_by_name)
        cells = {column_by_name.get(spellings.get(name, name), name): value for name, value in record.items()}
        layout = schema.find_layout(list(cells))
        key = layout.key if layout else "id"
        if key and not (layout and key in layout.attributes and cells.get(key) is not None):
            cells[key] = QUERY_IDENTIFIER
        table = pl.DataFrame([pl.Series(name, [value], pl.Object) for name, value in cells.items()])
        return self._loaded.read_batch(table, partition)


@convert_system_errors()
def update(
    run: str | Path,
    file: Source | None = None,
    out: str | Path | None = None,
    merged: str | Path | None = None,
    review: str | Path | None = None,
    source: str | None = None,
    side: Side = "left",
    images: str | None = None,
    overwrite: bool = False,
    trust: bool = False,
    new_source: bool = False,
) -> Clusters | Alignment:
    """Add new records to a stored run of `align` or `cluster`. The model is not refitted, and cluster IDs are stable.

    Args:
        run: The run directory, which then also stores the new records.
        file: The new records, or a full export. Without it, the run's result is only written again.
        out: The output file for all links, or for the clusters of all records.
        merged: For clusters, an output table with one merged record for each.
        review: An .html file for a page on which to review the result.
        source: For clusters, the source of the records; by default it is recognized from the file's name, columns and
            identifiers.
        side: For links, the graph that the records belong to.
        images: A directory of images that are named after the records.
        overwrite: Replace the output files if they exist.
        trust: Import a class path or plugin file that the run names.
        new_source: For clusters, add the records as a new source, named by `source` or after the file.
    """
    with Run.open(run).lock():
        loaded = LoadedRun(run, trust)
        is_clustered = bool(loaded.records.labels)
        for option, value in (("merged", merged), ("source", source), ("new_source", new_source)):
            if value and not is_clustered:
                raise MMEAError(f"--{option}: is for clusters, and {run} holds links")
        side_index = _get_side_index(side)
        validate_output_paths([Path(path) for path in (out, merged, review) if path], [file, *loaded.run.file_paths])
        outputs = select_cluster_outputs(loaded.registry, out, merged, review, overwrite) if is_clustered else {}
        writers = {} if is_clustered else select_writers(loaded.registry, out, review, None, overwrite)

        updated = None if file is None else _add_file(loaded, file, side_index, source, new_source, images)
        state, records = updated or (loaded.run.state, loaded.records)
        task = build_task(loaded.run, loaded.matcher, records)
        # The run takes the batch only after all outputs have been written.
        with loaded.run.replace_state(state | records.serialize()) if updated else nullcontext():
            if is_clustered:
                return write_clusters(loaded.matcher, state, task, records, outputs, overwrite)
            return write_links(loaded.matcher, state, task, writers, overwrite, LinkSelection())


def _add_file(
    loaded: LoadedRun, file: Source, side_index: int, source: str | None, new_source: bool, images: str | None
) -> tuple[State, StoredRecords] | None:
    """Read `file` as a batch of its partition, and add it. Return None if the run has all its records."""
    labels = loaded.records.labels
    origin = str(file) if isinstance(file, str | Path) else "data frame"
    label = source or Path(origin).name.partition(".")[0]
    read_batch = cache(partial(loaded.read_batch, file, images=images))
    resolver = SourceResolver(loaded.records, origin, partial(loaded.read_columns, file), read_batch)
    if not labels:
        partition = side_index
    elif new_source:
        if label in labels:
            raise MMEAError(f"--new_source: the run has a source '{label}' already. Pass another --source.")
        partition = len(labels)
    else:
        partition = resolver.resolve_named_source(source) if source else resolver.detect_source(label)
    updated = loaded.add_batch(read_batch(partition), partition, label, origin)
    if updated is None:
        log.warning("%s: the run holds all these records already, and is unchanged", origin)
    elif labels and partition == len(labels):
        log.info("%s: added as the new source '%s'.", origin, label)
    return updated


def _get_side_index(side: str) -> int:
    if side not in SIDES:
        raise unknown("--side", "side", side, SIDES)
    return SIDES.index(side)
