"""Carrying the records that `update` added to a run over to the run that replaces it.

They are in none of the input files, so the run may hold their only copy.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress

import attrs
import numpy as np
import polars as pl

from mmea.graphs.model.batches import (
    assign_new_rows,
    drop_descriptions,
    find_numbered_entities,
    match_by_content,
    renumber_entities,
)
from mmea.graphs.model.column_names import match_column_names, select_ignored_names
from mmea.graphs.model.graph import Graph, Indices, positions
from mmea.graphs.model.layout import SourceSchema, compute_column_similarity
from mmea.graphs.schema.column_options import SIDES, strip_side_prefix
from mmea.runs.directory import STATE_FILE_NAME, Run, RunVersionError
from mmea.runs.records import BATCH_CHECKSUMS_KEY, StoredRecords
from mmea.support.errors import CorruptFileError, MMEAError

log = logging.getLogger("mmea")

MIN_COLUMN_SIMILARITY = 0.3
"""The Jaccard similarity of column names below which an input is not a version of a stored partition."""
MIN_RENAMED_SOURCE_OVERLAP = 0.5
"""The share of a stored source's identifiers that an input of another name must have to be that source."""


def carry_over_added_records(run: Run, records: StoredRecords, ignored_names: Sequence[str]) -> StoredRecords:
    """Extend `records`, read from the input files, with those that `update` added to `run`.

    A record that the files now contain is taken from the files. The columns in `ignored_names` are removed.
    """
    stored = _load_updated_records(run)
    if stored is None:
        return records
    if bool(stored.labels) != bool(records.labels):
        raise _create_data_loss_error(run, "this command replaces a run of another command")
    input_count = sum(map(len, records.graphs))
    for side, added_rows in enumerate(stored.added_rows):
        if len(added_rows):
            side_ignored_names = [name for option in ignored_names if (name := strip_side_prefix(option, side))]
            records = _carry_over_side(run, stored, records, side, side_ignored_names)
    if not any(map(len, records.added_rows)):
        return records
    carried_count = sum(map(len, records.graphs)) - input_count
    log.info("%s: keeping %s records that `mmea update` added.", run.folder, f"{carried_count:,}")
    return attrs.evolve(records, batch_checksums=stored.batch_checksums)


def _load_updated_records(run: Run) -> StoredRecords | None:
    """Return the records of `run` if it has been updated. Its other files may be damaged."""
    if not run.get_path(STATE_FILE_NAME).exists():
        return None
    try:
        run.read_header()
    except RunVersionError:
        raise
    except MMEAError:
        log.debug("%s: has no readable header", run.folder)
    with suppress(CorruptFileError):  # `Run.validate_identity` reports it
        return StoredRecords.load(run) if len(run.state.get(BATCH_CHECKSUMS_KEY, ())) else None
    return None


def _create_data_loss_error(run: Run, cause: str) -> MMEAError:
    return MMEAError(
        f"{run.folder}: holds records that `mmea update` added, which would be lost because {cause}. "
        "Choose another --run, or delete the directory to discard them."
    )


def _carry_over_side(
    run: Run, stored: StoredRecords, records: StoredRecords, side: int, ignored_names: Sequence[str]
) -> StoredRecords:
    """Append the added rows of the `stored` graph `side` to `records`, in their stored order."""
    graph = _conform_graph(stored.graphs[side], records.graphs[side], ignored_names)
    is_added = np.isin(np.arange(len(graph)), stored.added_rows[side])
    identifiers = graph.entities.clone()
    target_rows = np.full(len(graph), -1)
    target_partitions = np.zeros(len(graph), np.int64)
    input_graph = records.graphs[side]
    for partition in range(len(stored.labels)) if stored.labels else [side]:
        rows = stored.get_rows(partition)
        records, target = _resolve_partition(run, stored, records, partition, is_added[rows], ignored_names)
        target_partitions[rows] = target
        if target >= 0:
            input_rows = records.get_rows(target)
            schemas = stored.schemas[partition], records.schemas[target]
            new_identifiers, target_rows[rows] = _locate_rows(graph, rows, input_graph, input_rows, schemas, is_added)
            identifiers = identifiers.scatter(rows, new_identifiers)

    is_in_input = (target_rows >= 0) & (input_graph.described[target_rows] | ~graph.described)
    is_carried = is_added & ~is_in_input
    if not is_carried.any():
        return records
    batch, batch_rows = _extract_entities(attrs.evolve(graph, entities=identifiers), is_carried)
    rows = assign_new_rows(target_rows[batch_rows], len(input_graph))
    return records.add_batch(batch, rows, side, target_partitions[batch_rows])


def _extract_entities(graph: Graph, mask: np.ndarray) -> tuple[Graph, Indices]:
    """Return the subgraph of the entities in `mask` and of the bare entities that they refer to, and its rows."""
    from_masked = mask[graph.triples[:, 0]]
    rows = np.union1d(np.flatnonzero(mask), graph.triples[from_masked, 2])
    return drop_descriptions(graph, ~mask).only(rows), rows


def _conform_graph(graph: Graph, input_graph: Graph, ignored_names: Sequence[str]) -> Graph:
    """Give the stored `graph` the column names and types of `input_graph`, without the ignored columns."""
    # A place is one attribute of two columns.
    ignored_indices = [
        index
        for index, name in enumerate(graph.attributes)
        if select_ignored_names([name, *name.split(", ")], ignored_names)
    ]
    ignored_relations = select_ignored_names(graph.relations, ignored_names)
    is_kept_relation = ~graph.relations.is_in(list(ignored_relations)).to_numpy()
    triples = graph.triples[is_kept_relation[graph.triples[:, 1]]]
    triples[:, 1] = (is_kept_relation.cumsum() - 1)[triples[:, 1]]
    names = graph.names
    if ignored_indices and names is not None:
        is_ignored_fact = np.isin(graph.facts[:, 1], ignored_indices)
        ignored_values = graph.values.filter(is_ignored_fact).drop_nulls().implode()
        names = names.set(names.is_in(ignored_values).fill_null(value=False), None)
    graph = graph.without(ignored_indices)

    spellings = match_column_names(graph.attributes, input_graph.attributes)
    types = {spellings.get(name, name): column_type for name, column_type in (graph.types or {}).items()}
    is_ignored_cell = pl.col("attribute").is_in(
        list(select_ignored_names(graph.original_cells["attribute"].unique(), ignored_names))
    )
    return attrs.evolve(
        graph,
        attributes=graph.attributes.replace(spellings),
        relations=graph.relations.filter(is_kept_relation),
        triples=triples,
        names=names,
        images=None,
        original_cells=graph.original_cells.filter(~is_ignored_cell).with_columns(
            pl.col("attribute").replace(spellings)
        ),
        types=types | dict(input_graph.types or {}),
    )


def _resolve_partition(
    run: Run,
    stored: StoredRecords,
    records: StoredRecords,
    partition: int,
    is_added: np.ndarray,
    ignored_names: Sequence[str],
) -> tuple[StoredRecords, int]:
    """Find the partition of `records` that continues the `stored` one, or -1 if it is not needed.

    A source that `update` created is appended to `records`. `is_added` has a flag for each row of `partition`.
    """
    name = f"the source '{stored.labels[partition]}'" if stored.labels else f"the {SIDES[partition]} graph"
    schema = stored.schemas[partition]
    target = _find_input_partition(stored, records, partition)
    if not is_added.any():
        return records, target
    if target < 0 and not (stored.labels and is_added.all()):
        raise _create_data_loss_error(run, f"{name} is not among the inputs")
    key_columns = {layout.key for layout in schema.layouts if layout.key}
    if target < 0:
        if select_ignored_names(key_columns, ignored_names):
            raise _create_data_loss_error(run, f"--ignore names the key column of {name}")
        return records.add_source(stored.labels[partition], schema), len(records.labels)
    input_key_columns = {layout.key for layout in records.schemas[target].layouts if layout.key}
    respelled_keys = match_column_names(input_key_columns, key_columns)
    if input_key_columns and not {respelled_keys.get(key, key) for key in input_key_columns} & key_columns:
        raise _create_data_loss_error(run, f"{name} has another key column now ({', '.join(input_key_columns)})")
    return records, target


def _find_input_partition(stored: StoredRecords, records: StoredRecords, partition: int) -> int:
    """Return the partition of `records` with the name, or else the identifiers, of the `stored` one, or -1."""
    columns = stored.schemas[partition].columns
    similar_partitions = [
        index
        for index, schema in enumerate(records.schemas)
        if compute_column_similarity(schema.columns, columns) >= MIN_COLUMN_SIMILARITY
    ]
    if not stored.labels:
        return partition if partition in similar_partitions else -1
    label = stored.labels[partition]
    if label in records.labels:
        return records.labels.index(label) if records.labels.index(label) in similar_partitions else -1
    identifiers = stored.get_identifiers(partition)
    for index in similar_partitions:
        shared_count = identifiers.is_in(records.get_identifiers(index).implode()).sum()
        smaller_count = min(len(identifiers), len(records.get_rows(index)))
        if records.labels[index] not in stored.labels and shared_count >= MIN_RENAMED_SOURCE_OVERLAP * smaller_count:
            return index
    return -1


def _locate_rows(
    graph: Graph,
    rows: Indices,
    input_graph: Graph,
    input_rows: Indices,
    schemas: tuple[SourceSchema, SourceSchema],
    is_added: np.ndarray,
) -> tuple[pl.Series, Indices]:
    """Return the new identifier of each of the `rows` of `graph`, and its row among `input_rows` or -1.

    `schemas` are those of the stored and of the input partition. Rows of a table without a key match by content.
    """
    stored_schema, input_schema = schemas
    identifiers, input_identifiers = graph.entities.gather(rows), input_graph.entities.gather(input_rows)
    target_rows = np.r_[input_rows, -1][positions(identifiers, input_identifiers)]
    for prefix in input_schema.numbered_prefixes:
        if prefix in stored_schema.numbered_prefixes:
            is_numbered = find_numbered_entities(identifiers, prefix)
        else:  # the key column is ignored now, so its values must not survive as identifiers
            is_numbered = graph.described[rows] & identifiers.str.starts_with(prefix).to_numpy()
        numbered_input_rows = input_rows[find_numbered_entities(input_identifiers, prefix)]
        # The rows of the original files come first, so a copy that `update` added does not take their match.
        terms = {*input_graph.attributes, *input_graph.relations}
        target_rows[is_numbered] = match_by_content(graph, rows[is_numbered], input_graph, numbered_input_rows, terms)
        is_unmatched = is_numbered & is_added[rows] & (target_rows < 0)
        identifiers = renumber_entities(identifiers, is_unmatched, prefix, input_identifiers)
    return identifiers, target_rows
