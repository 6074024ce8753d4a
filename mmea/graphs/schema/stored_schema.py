"""Application of a stored run's schema to a new batch, whose few rows would not reveal it."""

import logging
from collections.abc import Sequence
from functools import partial

import attrs
import polars as pl

from mmea.graphs.model.layout import StoredSchemaContext, TableLayout
from mmea.graphs.schema.concatenation import concatenate_partitions
from mmea.graphs.schema.constraints import apply_hints, prepare_columns, translate_foreign_keys
from mmea.graphs.schema.keys import find_key, validate_key
from mmea.graphs.schema.records import TableRecords, apply_layout, look_up_names
from mmea.graphs.schema.table import ReadOptions, Table
from mmea.support.errors import MMEAError

log = logging.getLogger("mmea")


def apply_stored_schema(
    tables: Sequence[Table], context: StoredSchemaContext, hints: ReadOptions
) -> list[TableRecords]:
    """Convert `tables` by the stored layouts of `context`. A new column becomes an attribute."""
    originals = concatenate_partitions(tables)
    table_names = [table.name for table in originals]
    # A stored run may be keyed by a column that is ignored.
    stored_keys = {layout.key for layout in context.schema.layouts}
    tables = [
        prepare_columns(table, table_names, hints, next(filter(stored_keys.__contains__, table.cells.columns), None))
        for table in originals
    ]
    stored_layouts = [_find_stored_layout(table, context) for table in tables]
    key_columns = [
        layout.key if layout and layout.key in table.cells.columns else None
        for table, layout in zip(tables, stored_layouts, strict=True)
    ]
    tables = translate_foreign_keys(tables, originals, key_columns)
    layouts: dict[Table, TableLayout] = {}
    for table, layout in zip(tables, stored_layouts, strict=True):
        if _is_unrelated_table(table, layout, tables):
            log.warning("%s: is left out, as the run has no such table", table.origin)
        else:
            layouts[table] = _adapt_layout(table, layout or _infer_layout(table, context, hints))
    return [
        apply_layout(table, layout, partial(_get_target_names, layout, layouts, context))
        for table, layout in layouts.items()
    ]


def _find_stored_layout(table: Table, context: StoredSchemaContext) -> TableLayout | None:
    """Return the stored layout with the most similar columns. A database table is matched by its name first."""
    layouts, most_similar = context.schema.layouts, context.schema.find_layout(table.cells.columns)
    if not table.database:
        return most_similar
    candidates = [layout for layout in layouts if layout.prefix == f"{table.name}/" and not layout.is_foreign_key]
    equals = [layout for layout in layouts if most_similar and layout.columns == most_similar.columns]
    candidates += sorted(equals, key=lambda layout: bool(layout.prefix))
    return candidates[0] if candidates else None


def _is_unrelated_table(table: Table, layout: TableLayout | None, tables: Sequence[Table]) -> bool:
    """Check whether `table` is one of several database tables, and not the one that fits its stored `layout` best."""
    siblings = [other for other in tables if table.database and other.database == table.database]
    if len(siblings) <= 1:
        return False
    if layout is None:
        return True
    distances = {other: len({*layout.columns} ^ {*other.cells.columns}) for other in siblings}
    return distances[table] > min(distances.values())


def _infer_layout(table: Table, context: StoredSchemaContext, hints: ReadOptions) -> TableLayout:
    """Infer the key of a `table` that has no stored layout. Its relations are those that `context` knows."""
    key = find_key(apply_hints(table, hints)).column
    relations = {name: "" for name in table.cells.columns if name in context.schema.relations}
    return TableLayout([key or "", *relations], key, False, "", relations, {}, None)


def _adapt_layout(table: Table, layout: TableLayout) -> TableLayout:
    """Validate the key of `table` under `layout`, and add its new columns to the attributes."""
    columns = table.cells.columns
    if layout.key == "" and "" not in columns:
        layout = attrs.evolve(layout, key=None)
    if layout.key and layout.key not in columns:
        raise MMEAError(f"{table.origin}: lacks the column {layout.key!r}, which identifies the run's records")
    if layout.key and not layout.is_foreign_key:
        validate_key(table, layout.key)
    new_attributes = {name: name for name in columns if name and name not in layout.columns}
    return attrs.evolve(layout, attributes={**layout.attributes, **new_attributes})


def _get_target_names(
    source: TableLayout, layouts: dict[Table, TableLayout], context: StoredSchemaContext, keys: pl.Series
) -> pl.Series:
    """Return the names of the new or stored entities that the column `keys` of the table `source` references."""
    new_names = [
        table.cells.select(id=layout.prefix + pl.col(layout.key), name=column)
        for table, layout in layouts.items()
        for column, attribute in layout.attributes.items()
        if layout.key and not layout.is_foreign_key and attribute == layout.label and column in table.cells
    ]
    ids, names = pl.concat([*new_names, context.names])
    return look_up_names(source.relations[keys.name] + keys, ids, names)
