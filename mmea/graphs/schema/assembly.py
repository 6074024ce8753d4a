"""Assembly of one graph from the tables and statements of its files."""

from collections.abc import Sequence

import attrs
import polars as pl

from mmea.graphs.model.column_names import match_column_names
from mmea.graphs.model.graph import Graph
from mmea.graphs.model.layout import InferredSchema
from mmea.graphs.schema.constraints import rename_columns
from mmea.graphs.schema.facts import CELL_SCHEMA, add_facts
from mmea.graphs.schema.inference import infer_schema
from mmea.graphs.schema.records import TableRecords
from mmea.graphs.schema.statements import (
    STATEMENT_SCHEMA,
    Statements,
    classify_objects,
    get_local_names,
    separate_blank_nodes,
    with_names,
)
from mmea.graphs.schema.stored_schema import apply_stored_schema
from mmea.graphs.schema.table import ReadOptions, Table
from mmea.support.errors import MMEAError


def assemble_graph(parts: Sequence[Statements | Table], side: int, hints: ReadOptions) -> Graph:
    """Build the graph of `side` (0 or 1) from the `parts` that its readers returned."""
    if hints.known_columns:
        parts = [_respell_columns(part, hints.known_columns) for part in parts]
    tables = [part for part in parts if isinstance(part, Table)]
    statements = [part for part in parts if isinstance(part, Statements)]
    if hints.key and not tables:
        raise MMEAError(f"{parts[0].origin}: holds triples, and so has no key column")
    records = _convert_tables(tables, hints)

    stated_triples = pl.concat([pl.DataFrame(schema=STATEMENT_SCHEMA), *separate_blank_nodes(statements)])
    subjects = pl.concat([stated_triples["subject"].unique(), *(part.ids for part in records)])
    triples = pl.concat([stated_triples, *(part.triples.with_columns(entity=True) for part in records)])
    triples = classify_objects(triples, subjects, hints, parts[0].origin)
    graph = Graph.from_tables(side, triples.filter("entity").drop("entity"), None, subjects)
    format_kinds = {**part.kinds for part in statements} | {**part.kinds for part in records}
    graph = _add_values(graph, triples.filter(~pl.col("entity")), records, format_kinds, hints)

    columns = {*stated_triples["predicate"].drop_nulls().unique(), *graph.attributes}
    columns |= {*(name, f"{table.name}/{name}") for table in tables for name in table.cells.columns}
    reading = InferredSchema(
        tuple([part.key_description for part in records] + [part.key for part in statements if part.key]),
        tuple(part.natural_key for part in records if part.natural_key),
        frozenset(columns),
        tuple(part.layout for part in records),
    )
    labels = [layout.label for layout in reading.layouts if layout.label]
    return with_names(attrs.evolve(graph, reading=reading), labels)


def _convert_tables(tables: Sequence[Table], hints: ReadOptions) -> list[TableRecords]:
    if not tables:
        return []
    return (
        apply_stored_schema(tables, hints.stored_context, hints)
        if hints.stored_context
        else infer_schema(tables, hints)
    )


def _respell_columns(part: Statements | Table, known_columns: Sequence[str]) -> Statements | Table:
    """Rename the columns or predicates of `part` that are another spelling of one of `known_columns`."""
    if isinstance(part, Table):
        return rename_columns(part, match_column_names(part.cells.columns, known_columns))
    renames = match_column_names(part.table["predicate"].drop_nulls().unique().sort(), known_columns)
    kinds = {renames.get(name, name): kind for name, kind in part.kinds.items()}
    return attrs.evolve(part, table=part.table.with_columns(pl.col("predicate").replace(renames)), kinds=kinds)


def _add_values(
    graph: Graph,
    literals: pl.DataFrame,
    records: Sequence[TableRecords],
    format_kinds: dict[str, str],
    hints: ReadOptions,
) -> Graph:
    """Return `graph` with the facts that the triples `literals` and the values of `records` give."""
    names = sorted({*literals["predicate"].unique(), *(name for part in records for name in part.values.columns)})
    record_cells = [*_list_record_cells(part, graph, names) for part in records]
    cells = pl.concat([_build_literal_cells(literals, graph, names), *record_cells])
    declared_types = {}
    for name, local_name in zip(names, get_local_names(pl.Series(names, dtype=pl.String)), strict=True):
        declared = hints.types.get(name, hints.types.get(local_name))
        if declared and declared != "relation":
            declared_types[name] = declared
    stored_types = hints.stored_context.schema.types if hints.stored_context else {}
    return add_facts(graph, cells, names, declared_types, format_kinds, stored_types)


def _build_literal_cells(literals: pl.DataFrame, graph: Graph, names: Sequence[str]) -> pl.DataFrame:
    """Convert the triples `literals` to `CELL_SCHEMA`, sorted by entity."""
    cells = literals.select(
        entity=pl.Series(graph.rows(literals["subject"])),
        attribute=pl.col("predicate").cast(pl.Enum(names)).to_physical(),
        value=pl.col("object").str.strip_chars().replace("", None),
    )
    return cells.cast(CELL_SCHEMA).sort("entity", maintain_order=True)


def _list_record_cells(records: TableRecords, graph: Graph, names: Sequence[str]) -> list[pl.DataFrame]:
    """Convert each column of `records` to `CELL_SCHEMA`, sorted by entity so that the columns merge quickly."""
    if not records.values.width:
        return []
    rows = graph.rows(records.ids)
    order = pl.Series(rows.argsort(kind="stable"), dtype=pl.UInt32)
    entities = pl.Series(rows, dtype=pl.UInt32).gather(order)
    columns = []
    for column in records.values:
        cells = pl.DataFrame({"entity": entities, "value": column.rechunk().gather(order)})
        cells = (cells.explode("value") if column.dtype == pl.List else cells).drop_nulls()
        attribute = pl.lit(names.index(column.name), pl.UInt32)
        # Appending "" copies the strings in their new order, which improves locality for every later pass.
        columns.append(cells.select("entity", attribute=attribute, value=pl.col("value") + ""))
    return columns
