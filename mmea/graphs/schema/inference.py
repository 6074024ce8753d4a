"""Schema inference over all tables of one graph: the main table, the identifier namespaces and each table's layout."""

import logging
import re
from collections.abc import Sequence
from itertools import combinations

import attrs
import numpy as np
import polars as pl

from mmea.graphs.model.column_names import select_ignored_names
from mmea.graphs.model.graph import chained
from mmea.graphs.model.layout import TableLayout
from mmea.graphs.schema.concatenation import concatenate_partitions
from mmea.graphs.schema.constraints import apply_hints, has_key_option, resolve_keys
from mmea.graphs.schema.keys import KEY_COLUMN_NAMES, Key, simplify_name
from mmea.graphs.schema.records import TableRecords, apply_layout, look_up_names
from mmea.graphs.schema.references import find_references
from mmea.graphs.schema.statements import name_rank
from mmea.graphs.schema.table import ReadOptions, Table
from mmea.support.errors import MMEAError, unknown

log = logging.getLogger("mmea")

TEXT_SAMPLE_ROW_COUNT = 20_000
DESCRIPTIVE_TEXT_PATTERN = r"^[^0-9@/]{2}[^@]{0,150}$"
GENERIC_KEY_NAME_PATTERN = "(row|auto)?(id|key|nr|no|oid)[0-9]*"
JUNCTION_COLUMN_COUNT = 2


@attrs.frozen(eq=False)
class KeyedTable:
    """A table with its inferred key and relations."""

    table: Table
    key: Key
    targets: dict[str, int]
    """The index of the target table of each relation column."""
    prefix: str = ""
    """The prefix that separates its identifiers from equal ones in another table."""

    def count_distinct_texts(self) -> dict[str, float]:
        """Estimate the number of distinct words or phrases in each column that describes the rows."""
        step = len(self.table.cells) // TEXT_SAMPLE_ROW_COUNT + 1
        sample = self.table.cells.gather_every(step).select(pl.col(pl.String))
        return {
            column.name: step * column.filter(column.str.contains(DESCRIPTIVE_TEXT_PATTERN)).n_unique()
            for column in sample
            if column.name not in self.targets and (column.name != self.key.column or not self.key.is_code)
        }

    def find_label_column(self) -> str | None:
        """Return the column that is named like a label, or else the one whose text distinguishes the most rows."""
        counts = {name: count for name, count in self.count_distinct_texts().items() if count}
        ranks = zip(name_rank(list(counts)), counts, strict=True)
        if labels := [(rank, name) for rank, name in ranks if rank is not None]:
            return min(labels)[1]
        cells = self.table.cells
        # Few rows share a name, whereas many share an author.
        scores = {name: count**2 / cells[name].count() for name, count in counts.items() if count >= len(cells) / 2}
        return max(scores, key=scores.__getitem__, default=None)


def infer_schema(tables: Sequence[Table], hints: ReadOptions) -> list[TableRecords]:
    """Infer the keys and relations of `tables` under `hints`, and convert each related table to records."""
    tables = [apply_hints(table, hints) for table in concatenate_partitions(tables)]
    _validate_key_option(tables, hints)
    is_selected = [has_key_option(table, hints) for table in tables]
    tables, keys = resolve_keys(tables, hints)
    keyed_tables = [
        KeyedTable(table, keys[index], find_references(index, tables, keys, hints))
        for index, table in enumerate(tables)
    ]
    # The main table has the highest rank. It keeps its identifiers and column names unprefixed.
    text_counts = [sum(keyed.count_distinct_texts().values()) for keyed in keyed_tables]
    ranking = sorted(range(len(tables)), key=lambda index: (is_selected[index], text_counts[index], -index))
    related = _select_related_tables(keyed_tables, ranking, hints)
    main_index = related.index(ranking[-1])
    keyed_tables = [keyed_tables[index] for index in related]
    keyed_tables = [
        attrs.evolve(keyed, targets={name: related.index(old) for name, old in keyed.targets.items()}, prefix=prefix)
        for keyed, prefix in zip(keyed_tables, _assign_prefixes(keyed_tables, main_index), strict=True)
    ]
    return [_build_records(index, keyed_tables, index == main_index, hints) for index in range(len(keyed_tables))]


def _validate_key_option(tables: Sequence[Table], hints: ReadOptions) -> None:
    """Raise if `hints.key` names no column of `tables`, or an ignored one."""
    if not hints.key:
        return
    if not any(has_key_option(table, hints) for table in tables):
        raise unknown(tables[0].origin, "key column", hints.key, {*table.cells.columns for table in tables})
    if select_ignored_names([hints.key], hints.ignore):
        raise MMEAError(
            f"--{hints.option_prefix}key {hints.key} is also passed to --ignore, but identifiers appear in every "
            "output. Drop one of the two options."
        )


def _select_related_tables(keyed_tables: Sequence[KeyedTable], ranking: Sequence[int], hints: ReadOptions) -> list[int]:
    """Return the indices of `keyed_tables` without the database tables that are unrelated to their main table.

    A database's main table is its last one in `ranking`. Tables with the same columns or entities are related.
    """
    tables, indices = [keyed.table for keyed in keyed_tables], range(len(keyed_tables))
    links = [(index, target) for index in indices for target in keyed_tables[index].targets.values()]
    links += [
        (one, other)
        for one, other in combinations(indices, 2)
        if _have_same_columns(tables[one], tables[other]) or _share_entities(keyed_tables[one], keyed_tables[other])
    ]
    components = chained(len(tables), np.array(links, np.int64).reshape(-1, 2))
    main_indices = {tables[index].database: index for index in ranking}
    roots = [index for index in indices if not tables[index].database or index in main_indices.values()]
    is_related = np.isin(components, components[roots])
    for index in np.flatnonzero(~is_related).tolist():
        table = tables[index]
        log.warning(
            "%s: is left out, as it has no relation to the table %r. To match it instead, pass --%skey '%s/%s'.",
            table.origin,
            tables[main_indices[table.database]].name,
            hints.option_prefix,
            table.name,
            keyed_tables[index].key.column or "COLUMN",
        )
    return np.flatnonzero(is_related).tolist()


def _have_same_columns(table: Table, other: Table) -> bool:
    return {*table.cells.columns} == {*other.cells.columns}


def _share_entities(one: KeyedTable, other: KeyedTable) -> bool:
    """Check whether two tables describe the same entities: one key references the other, or both are `person_id`."""
    column, other_column = one.key.column or "", other.key.column or ""
    if (
        one.table.references.get(column) == other.table.name
        or other.table.references.get(other_column) == one.table.name
    ):
        return True
    if column != other_column or simplify_name(column) in KEY_COLUMN_NAMES or not re.search("(?i)id|key|nr|no", column):
        return False
    if not one.table.database:
        return True
    is_generic = re.fullmatch(GENERIC_KEY_NAME_PATTERN, simplify_name(column))
    has_shared_ids = one.key.ids.is_in(other.key.ids.implode()).any()
    return has_shared_ids and not is_generic and not _have_same_columns(one.table, other.table)


def _assign_prefixes(keyed_tables: Sequence[KeyedTable], main_index: int) -> list[str]:
    """Return each table's identifier prefix: its name if its identifiers collide with those of other entities."""
    namespaces = list(range(len(keyed_tables)))
    pairs = list(combinations(enumerate(keyed_tables), 2))
    for (index, one), (other_index, other) in pairs:
        if _share_entities(one, other):
            namespaces[other_index] = namespaces[index]
    colliding = set()
    for (index, one), (other_index, other) in pairs:
        if namespaces[index] != namespaces[other_index] and _have_colliding_ids(one, other):
            colliding |= {namespaces[index], namespaces[other_index]}
    colliding.discard(namespaces[main_index])
    return [f"{keyed_tables[namespace].table.name}/" if namespace in colliding else "" for namespace in namespaces]


def _have_colliding_ids(one: KeyedTable, other: KeyedTable) -> bool:
    """Check whether two tables share a numeric identifier, or any identifier if both are database tables."""
    shared_ids = one.key.ids.filter(one.key.ids.is_in(other.key.ids.implode()))
    if one.table.database and other.table.database:
        return not shared_ids.is_empty()
    return shared_ids.str.contains("^[0-9]+$").any()


def _find_owner_column(index: int, keyed_tables: Sequence[KeyedTable]) -> str | None:
    """Return the relation to the entities that a keyless table extends, or pairs with others as a junction table."""
    keyed = keyed_tables[index]
    column_count = len([name for name in keyed.table.cells.columns if name])
    is_referenced = any(index in other.targets.values() for other in keyed_tables)
    is_dependent = len(keyed.targets) == 1 or len(keyed.targets) == column_count == JUNCTION_COLUMN_COUNT
    return next(iter(keyed.targets)) if is_dependent and not (keyed.key.column or is_referenced) else None


def _build_records(index: int, keyed_tables: Sequence[KeyedTable], is_main: bool, hints: ReadOptions) -> TableRecords:
    """Infer the layout of `keyed_tables[index]` and apply it."""
    keyed = keyed_tables[index]
    table, key, prefix = keyed.table, keyed.key, keyed.prefix
    targets = {name: keyed_tables[target] for name, target in keyed.targets.items()}
    value_columns = [name for name in table.cells.columns if name]
    if owner_column := None if is_main else _find_owner_column(index, keyed_tables):
        prefix = targets.pop(owner_column).prefix
        value_columns.remove(owner_column)
    elif key.column and not (key.is_natural or key.column in hints.types):
        value_columns.remove(key.column)
    elif key.column is None:
        message = "%s: no column identifies the rows, so they are numbered. --%skey names one."
        log.info(message, table.origin, hints.option_prefix)

    # A relation is also a value, the name of its target, which a denormalized table can be compared with.
    target_labels = {
        name: (target.key.ids, target.table.cells[label])
        for name, target in targets.items()
        if target is not keyed and table.cells[name].dtype == pl.String and (label := target.find_label_column())
    }
    taken_names = {*other.table.cells.columns for other in keyed_tables if other is not keyed and not is_main}
    attributes = {
        name: f"{table.name}/{name}" if name in taken_names else name
        for name in value_columns
        if name in target_labels or name not in targets
    }
    relations = {name: target.prefix for name, target in targets.items()}
    label = attributes.get(keyed.find_label_column() or "")
    layout = TableLayout(
        table.cells.columns, owner_column or key.column, bool(owner_column), prefix, relations, attributes, label
    )
    records = apply_layout(table, layout, lambda keys: look_up_names(keys, *target_labels[keys.name]))

    description = owner_column or str(key)
    if len(keyed_tables) > 1:
        description += f" of {table.name}" + (f" (as {records.ids[0]})" if keyed.prefix and len(records.ids) else "")
    natural_key = key.column if key.is_natural and key.is_code and key.column not in hints.types else None
    return attrs.evolve(records, key_description=description, natural_key=attributes.get(natural_key or ""))
