"""Resolution of each table's key and foreign keys, after the ignored columns are removed."""

from collections.abc import Mapping, Sequence

import attrs
import polars as pl

from mmea.graphs.model.column_names import match_column_names, select_ignored_names
from mmea.graphs.schema.keys import Key, find_key, generate_row_numbers, is_unique_column
from mmea.graphs.schema.references import find_target_table
from mmea.graphs.schema.table import ForeignKey, ReadOptions, Table
from mmea.support.errors import MMEAError

PART_SEPARATOR = "+"
"""The separator in the name and in the values of a composite key."""


def has_key_option(table: Table, hints: ReadOptions) -> bool:
    """Check whether `hints.key` names a column of `table`, alone or as `table/column`."""
    return bool(hints.key) and any(hints.key in (name, f"{table.name}/{name}") for name in table.cells.columns)


def apply_hints(table: Table, hints: ReadOptions) -> Table:
    """Return `table` with the key and the relations that `hints` declare for its columns."""
    columns = {alias: name for name in table.cells.columns for alias in (name, f"{table.name}/{name}")}
    key = columns.get(hints.key, table.key) if hints.key else table.key
    relations = [columns[name] for name, declared in hints.types.items() if declared == "relation" and name in columns]
    return attrs.evolve(table, key=key, references=dict.fromkeys(relations) | dict(table.references))


def resolve_keys(tables: Sequence[Table], hints: ReadOptions) -> tuple[list[Table], list[Key]]:
    """Return `tables` without their ignored columns, and the key of each.

    Afterwards every foreign key is one column in `Table.references` that holds the key values of its target.
    """
    tables = [_declare_references_to_ignored_columns(index, tables, hints) for index in range(len(tables))]
    prepared = [prepare_columns(table, [other.name for other in tables], hints) for table in tables]
    keys = [_select_key(table) for table in prepared]
    prepared = translate_foreign_keys(prepared, tables, [key.column for key in keys])
    for index, (table, key) in enumerate(zip(prepared, keys, strict=True)):
        if key.column:
            keys[index] = attrs.evolve(key, ids=table.cells[key.column])
    return prepared, keys


def prepare_columns(
    table: Table, table_names: Sequence[str], hints: ReadOptions, kept_column: str | None = None
) -> Table:
    """Remove the ignored columns of `table` except `kept_column`, and join each composite key into one column."""
    ignored = _get_ignored_columns(table, hints) - {kept_column}
    if len(ignored) == table.cells.width:
        raise MMEAError(f"{table.origin}: --ignore leaves none of its columns")
    foreign_keys = [key for key in table.foreign_keys if {*key.columns} <= {*table.cells.columns} - ignored]
    # These columns hold the values of an ignored column of another table, until they are translated.
    sensitive = {*key.columns for key in foreign_keys if _references_ignored_column(key, hints)}
    composites = [key.columns for key in foreign_keys if len(key.columns) > 1]
    key_column = None if table.key in ignored else table.key
    if key_column is None and _needs_composite_key(table) and not {*table.primary_key} & (ignored | sensitive):
        composites.append(table.primary_key)
        key_column = PART_SEPARATOR.join(table.primary_key)
    references = {PART_SEPARATOR.join(key.columns): key.table for key in foreign_keys}
    # Integer parts are surrogate keys, which are never compared.
    parts = {*columns for columns in composites} - {*references, *hints.types, key_column}
    redundant = {name for name in parts if name in sensitive or _holds_integers(table.cells[name])}
    cells = table.cells.with_columns(_join_parts(table.cells, columns) for columns in dict.fromkeys(composites))
    # Without its target, a foreign key cannot be translated.
    redundant |= {name for name in sensitive if name in references and references[name] not in table_names}
    return attrs.evolve(
        table,
        cells=cells.drop(ignored | redundant),
        key=None if key_column in redundant else key_column,
        references={**table.references, **references},
        foreign_keys=foreign_keys,
    )


def translate_foreign_keys(
    tables: Sequence[Table], originals: Sequence[Table], key_columns: Sequence[str | None]
) -> list[Table]:
    """Replace the values of each foreign key of `tables` with the key values of the rows that they reference.

    `originals` are the same tables before `prepare_columns`. A null in `key_columns` stands for row numbers.
    """
    tables, names = list(tables), [table.name for table in tables]
    constraints = [(index, key) for index, table in enumerate(tables) for key in table.foreign_keys]
    # A foreign key that is also its table's key changes the identifiers that other tables reference.
    constraints.sort(key=lambda item: PART_SEPARATOR.join(item[1].columns) != key_columns[item[0]])
    for index, foreign_key in constraints:
        if foreign_key.table not in names:
            continue
        target = names.index(foreign_key.table)
        referenced = _resolve_referenced_columns(foreign_key, originals[target])
        if not referenced or PART_SEPARATOR.join(referenced) == key_columns[target]:
            continue
        target_cells, key_column = tables[target].cells, key_columns[target]
        ids = generate_row_numbers(len(target_cells)) if key_column is None else target_cells[key_column]
        values = _join_parts(originals[index].cells, foreign_key.columns)
        translated = _translate_values(values, _join_parts(originals[target].cells, referenced), ids)
        if values.name == key_columns[index]:
            translated = translated.fill_null(f"{names[index]}/" + generate_row_numbers(len(values)))
        tables[index] = attrs.evolve(tables[index], cells=tables[index].cells.with_columns(translated))
    return tables


def rename_columns(table: Table, renames: Mapping[str, str]) -> Table:
    """Apply `renames` to the columns of `table` and to everything that names them."""
    if not renames:
        return table

    def rename_all(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(renames.get(name, name) for name in names)

    return attrs.evolve(
        table,
        cells=table.cells.rename(dict(renames)),
        key=table.key and renames.get(table.key, table.key),
        references={renames.get(name, name): target for name, target in table.references.items()},
        kinds={renames.get(name, name): kind for name, kind in table.kinds.items()},
        primary_key=rename_all(table.primary_key),
        foreign_keys=[attrs.evolve(key, columns=rename_all(key.columns)) for key in table.foreign_keys],
    )


def _get_ignored_columns(table: Table, hints: ReadOptions) -> set[str]:
    return select_ignored_names(table.cells.columns, hints.ignore, table.name)


def _select_key(table: Table) -> Key:
    """Find the key of a prepared `table`. One part of a composite key that could not be joined identifies no row."""
    if table.key is None and _needs_composite_key(table):
        return Key(None, generate_row_numbers(len(table.cells)), is_code=False)
    return find_key(table)


def _needs_composite_key(table: Table) -> bool:
    """Check that `table` has a composite primary key, and is neither a junction table nor a multivalued attribute."""
    key_parts, columns = {*table.primary_key}, {*table.cells.columns}
    foreign_parts = {*key.columns for key in table.foreign_keys}
    is_extension = any(key_parts == {*key.columns} for key in table.foreign_keys)
    own_columns = columns - foreign_parts - {*table.references}
    is_dependent = key_parts <= foreign_parts or (key_parts & foreign_parts and own_columns <= key_parts)
    return len(key_parts) > 1 and (is_extension or not is_dependent)


def _holds_integers(column: pl.Series) -> bool:
    return column.dtype == pl.String and column.str.contains("^-?[0-9]+$").all()


def _join_parts(cells: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    """Join `columns` of `cells` into one, so that different rows stay different. Empty parts stay empty."""
    if len(columns) == 1:
        return cells[columns[0]]
    parts = [
        pl.col(name).str.replace_many({"%": "%25", PART_SEPARATOR: "%2B"}).fill_null("")
        if name in cells
        else pl.lit("")
        for name in columns
    ]
    joined = pl.concat_str(parts, separator=PART_SEPARATOR).replace(PART_SEPARATOR * (len(columns) - 1), None)
    return cells.with_columns(joined.alias(name := PART_SEPARATOR.join(columns)))[name]


def _translate_values(values: pl.Series, old: pl.Series, new: pl.Series) -> pl.Series:
    """Replace each of `values` that is in `old` with the value of `new` in that row, and any other with null."""
    is_usable = old.is_first_distinct() & old.is_not_null()
    old, new = old.filter(is_usable), new.filter(is_usable)
    if values.dtype == pl.List:
        return values.list.eval(pl.element().replace_strict(old, new, default=None, return_dtype=pl.String))
    return values.replace_strict(old, new, default=None, return_dtype=pl.String)


def _resolve_referenced_columns(foreign_key: ForeignKey, target: Table) -> list[str]:
    """Return the columns of `target` that `foreign_key` references, or none if `target` lacks one."""
    spellings = match_column_names(foreign_key.referenced_columns, target.cells.columns)
    columns = [spellings.get(name, name) for name in foreign_key.referenced_columns]
    return columns if {*columns} <= {*target.cells.columns} else []


def _references_ignored_column(foreign_key: ForeignKey, hints: ReadOptions) -> bool:
    return bool(select_ignored_names(foreign_key.referenced_columns, hints.ignore, foreign_key.table))


def _declare_references_to_ignored_columns(index: int, tables: Sequence[Table], hints: ReadOptions) -> Table:
    """Add a foreign key to table `index` for each column that holds the values of an ignored key."""
    table = tables[index]
    foreign_keys = list(table.foreign_keys)
    for target_index, target in enumerate(tables):
        for name in sorted(_get_ignored_columns(target, hints)):
            if target.cells[name].dtype != pl.String or not is_unique_column(target.cells, name):
                continue
            if name != (target.key or find_key(target).column):
                continue
            keys = [Key(None, pl.Series(dtype=pl.String))] * len(tables)
            keys[target_index] = Key(name, target.cells[name])
            skipped = {"", table.key, *_get_ignored_columns(table, hints), *(key.columns[0] for key in foreign_keys)}
            for column in table.cells:
                is_candidate = column.name not in skipped and hints.types.get(column.name, "relation") == "relation"
                if is_candidate and find_target_table(column, index, tables, keys) == target_index:
                    foreign_keys.append(ForeignKey((column.name,), target.name, (name,)))
    return attrs.evolve(table, foreign_keys=foreign_keys)
