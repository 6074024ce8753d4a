"""Concatenation of the files or sheets that are partitions of one table."""

import re
from collections.abc import Sequence

import attrs
import polars as pl

from mmea.graphs.schema.keys import find_key
from mmea.graphs.schema.table import Table
from mmea.support.errors import MMEAError

TOTAL_LABEL_PATTERN = r"(?i)^((grand )?(total|sum)s?|summe|gesamt|totale?|totaal|итого|合计|合計):?$"


def concatenate_partitions(tables: Sequence[Table]) -> list[Table]:
    """Concatenate those of `tables` that have the same columns and disjoint keys, without their rows of totals."""
    referenced_names = {key.table for table in tables for key in table.foreign_keys}
    groups: list[list[Table]] = []
    for table in map(_drop_total_row, tables):
        group = next((group for group in groups if _are_partitions(group[0], table, referenced_names)), None)
        if group:
            group.append(table)
        else:
            groups.append([table])
    return [_concatenate_tables(group) for group in groups]


def _concatenate_tables(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    return attrs.evolve(tables[0], cells=pl.concat([table.cells for table in tables], how="diagonal"), lines=None)


def _are_partitions(table: Table, other: Table, referenced_names: set[str]) -> bool:
    """Check whether `table` and `other` are partitions of one table. A table that a constraint names is not."""
    if dict(table.cells.schema) != dict(other.cells.schema):
        return False
    has_own_constraints = len(table.primary_key) > 1 or table.foreign_keys != other.foreign_keys
    if table.database and (has_own_constraints or referenced_names & {table.name, other.name}):
        return False
    key, other_key = find_key(table), find_key(other)
    is_identifier = key.column and (key.is_code or table.database)
    return not (is_identifier and key.ids.is_in(other_key.ids.implode()).any())


def _drop_total_row(table: Table) -> Table:
    """Drop the last row of `table` if it is a spreadsheet's row of totals. Raise if `table` has no rows."""
    if table.cells.is_empty():
        raise MMEAError(f"{table.origin}: has no rows below its header")
    texts = [cell for cell in table.cells.tail(1).row(0) if isinstance(cell, str)]
    has_total_label = len(table.cells) > 1 and texts and re.match(TOTAL_LABEL_PATTERN, texts[0])
    if not has_total_label or re.search(r"[^\W\d]{4}", "".join(texts[1:])):
        return table
    is_last = pl.int_range(len(table.cells), eager=True) == len(table.cells) - 1
    table.report_rows(is_last, f"{texts[0]!r} is taken for a row of sums, and is left out")
    return attrs.evolve(table, cells=table.cells.head(-1))
