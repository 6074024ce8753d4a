"""SQLite and DuckDB files, opened read-only, with their primary and foreign keys."""

import math
import os
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import attrs
import polars as pl
lazy import duckdb

from mmea import ForeignKey, MMEAError, unknown
from mmea_formats.files.cells import CELL_BYTES, Grid
from mmea_formats.files.decoding import get_expansion_limit
from mmea_formats.files.frames import convert_frame, convert_records

HEADER_SIZE = 20
SQLITE_WAL_VERSIONS = b"\x02\x02"
"""Bytes 18 and 19 of a SQLite file in write-ahead log mode."""


@attrs.frozen(eq=False, kw_only=True)
class DatabaseGrid(Grid):
    """A database table or view with its declared constraints."""

    primary_key: tuple[str, ...] = ()
    foreign_keys: Sequence[ForeignKey] = ()


def read_database(path: Path, table: str | None = None) -> list[Grid]:
    """Read all non-empty tables of the database at `path`, or only the table or view named `table`."""
    with path.open("rb") as file:
        header = file.read(HEADER_SIZE)
    if header.startswith(b"SQLite"):
        grids = _read_sqlite(path, table, uses_wal=header.endswith(SQLITE_WAL_VERSIONS))
    elif header[8:12] == b"DUCK":
        grids = _read_duckdb(path, table)
    else:
        raise MMEAError(f"{path}: is neither a SQLite nor a DuckDB file")
    if not (grids := [grid for grid in grids if len(grid.cells)]):
        raise MMEAError(f"{path}: the table {table!r} has no rows" if table else f"{path}: has no table with rows")
    return grids


def _quote_identifier(*parts: str) -> str:
    """Quote `parts` as one qualified SQL identifier."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def _attach_constraints(grid: Grid, name: str, primary_key: Sequence[str], foreign_keys: Sequence[ForeignKey]) -> Grid:
    """Return `grid` as the database table `name`."""
    fields: dict[str, Any] = attrs.asdict(grid, recurse=False) | {"name": name}
    return DatabaseGrid(**fields, primary_key=tuple(primary_key), foreign_keys=foreign_keys)


def _compute_row_limit(path: Path, column_count: int) -> int:
    """Return the maximum row count of a table or view of `path`. A recursive view can be infinite."""
    return get_expansion_limit(path.stat().st_size) // (CELL_BYTES * column_count)


def _validate_row_count(path: Path, name: str, row_count: int, row_limit: int) -> None:
    """Raise an error if the table or view `name` has more than `row_limit` rows."""
    if row_count > row_limit:
        raise MMEAError(f"{path}: {name!r} has more than {row_limit:,} rows, the limit for a file of this size")


@contextmanager
def _connect_sqlite(path: Path, uses_wal: bool) -> Iterator[sqlite3.Connection]:
    """Open `path` read-only. In WAL mode SQLite creates an index file, which a read-only directory does not allow."""
    path, options = path.resolve(), "mode=ro"
    with ExitStack() as stack:
        if uses_wal and not os.access(path.parent, os.W_OK):
            if (log_path := Path(f"{path}-wal")).exists():
                directory = stack.enter_context(tempfile.TemporaryDirectory())
                shutil.copyfile(log_path, Path(directory, log_path.name))
                path = shutil.copyfile(path, Path(directory, path.name))
            else:
                options += "&immutable=1"
        connection = stack.enter_context(closing(sqlite3.connect(f"{path.as_uri()}?{options}", uri=True)))
        connection.text_factory = lambda data: data.decode(errors="replace")
        yield connection


def _read_sqlite(path: Path, table: str | None, uses_wal: bool) -> list[Grid]:
    """Read the tables of a SQLite file. A view is read only if `table` names it."""
    query = "select name, type from pragma_table_list where type in ('table', 'view') and name not glob 'sqlite_*'"
    try:
        with _connect_sqlite(path, uses_wal) as connection:
            types = dict(sorted(connection.execute(query)))
            if table and table not in types:
                raise unknown(str(path), "table or sheet", table, types)
            names = [table] if table else [name for name in types if types[name] == "table"]
            return [_read_sqlite_table(connection, path, name) for name in names]
    except sqlite3.Error as error:
        raise MMEAError(f"{path}: is not a readable SQLite file: {error}") from error


def _read_sqlite_table(connection: sqlite3.Connection, path: Path, name: str) -> Grid:
    """Read the table or view `name`. Infinite numbers are missing values."""
    cursor = connection.execute(f"select * from {_quote_identifier(name)}")
    header = [column[0] for column in cursor.description]
    row_limit = _compute_row_limit(path, len(header))
    records = (
        {column: value for column, value in zip(header, row, strict=True) if value not in (math.inf, -math.inf)}
        for row in islice(cursor, row_limit)
    )
    grid = convert_records(records, path, path.stat().st_size)
    _validate_row_count(path, name, row_limit + len(cursor.fetchmany(1)), row_limit)
    primary_key = _get_sqlite_primary_key(connection, name)
    return _attach_constraints(grid, name, primary_key, _get_sqlite_foreign_keys(connection, name))


def _get_sqlite_primary_key(connection: sqlite3.Connection, table: str) -> tuple[str, ...]:
    """Return the primary key columns of `table` in their declared order."""
    rows = connection.execute("select name from pragma_table_info(?) where pk order by pk", [table])
    return tuple(name for (name,) in rows)


def _get_sqlite_foreign_keys(connection: sqlite3.Connection, table: str) -> list[ForeignKey]:
    """Return the foreign keys of `table`. SQLite stores the referenced names in the case that the constraint has."""
    query = """
        select constraint_part.id, target.name, constraint_part."from", target_column.name
        from pragma_foreign_key_list(?) as constraint_part
        join pragma_table_list as target on target.name = constraint_part."table" collate nocase
        left join pragma_table_info(target.name) as target_column
            on target_column.name = constraint_part."to" collate nocase
        order by constraint_part.id, constraint_part.seq
    """
    foreign_keys = []
    for (_, target), parts in groupby(connection.execute(query, [table]).fetchall(), lambda row: row[:2]):
        columns, target_columns = zip(*(part[2:] for part in parts), strict=True)
        if None in target_columns:
            target_columns = _get_sqlite_primary_key(connection, target)
        foreign_keys.append(ForeignKey(columns, target, target_columns))
    return foreign_keys


def _read_duckdb(path: Path, table: str | None) -> list[Grid]:
    """Read the tables of a DuckDB file. A view is read only if `table` names it."""
    try:
        with duckdb.connect(path, read_only=True, config={"enable_external_access": False}) as connection:
            tables = connection.execute("select schema_name, table_name from duckdb_tables() order by 1, 2").fetchall()
            names = _name_duckdb_tables(tables)
            if table:
                views = connection.execute("select schema_name, view_name from duckdb_views() where not internal")
                tables = [_find_duckdb_table(path, table, [*tables, *views.fetchall()])]
                names[tables[0]] = table
            return [_read_duckdb_table(connection, path, schema, name, names) for schema, name in tables]
    except (duckdb.Error, pl.exceptions.PolarsError) as error:
        raise MMEAError(f"{path}: is not a readable DuckDB file: {str(error).splitlines()[0]}") from error


def _name_duckdb_tables(tables: Sequence[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Name each (schema, table) of `tables`, as `schema.table` if several schemas have that table."""
    counts = Counter(name for _, name in tables)
    return {(schema, name): f"{schema}.{name}" if counts[name] > 1 else name for schema, name in tables}


def _find_duckdb_table(path: Path, table: str, tables: Sequence[tuple[str, str]]) -> tuple[str, str]:
    """Return the (schema, name) among `tables` that `table` refers to, with or without its schema."""
    names = _name_duckdb_tables(tables)
    matches = [candidate for candidate, name in names.items() if table in (name, ".".join(candidate))]
    if not matches:
        raise unknown(str(path), "table or sheet", table, names.values())
    return matches[0]


def _read_duckdb_table(
    connection: duckdb.DuckDBPyConnection, path: Path, schema: str, table: str, names: dict[tuple[str, str], str]
) -> Grid:
    """Read `schema`.`table`. `names` has the name of each table in the graph."""
    relation = connection.sql(f"from {_quote_identifier(schema, table)}")
    columns = zip(map(_quote_identifier, relation.columns), relation.types, strict=True)
    selection = ", ".join(f"{_build_conversion(column, column_type)} as {column}" for column, column_type in columns)
    row_limit = _compute_row_limit(path, len(relation.columns))
    frame = pl.DataFrame(relation.select(selection).limit(row_limit + 1))
    _validate_row_count(path, table, len(frame), row_limit)
    query = """
        select constraint_type, constraint_column_names, referenced_table, referenced_column_names
        from duckdb_constraints() where schema_name = ? and table_name = ?
    """
    constraints = connection.execute(query, [schema, table]).fetchall()
    primary_key = [*columns for kind, columns, _, _ in constraints if kind == "PRIMARY KEY"]
    # A foreign key cannot cross schemas.
    siblings = {name.lower(): names[own_schema, name] for own_schema, name in names if own_schema == schema}
    foreign_keys = [
        ForeignKey(tuple(columns), siblings.get(target.lower(), target), tuple(target_columns))
        for kind, columns, target, target_columns in constraints
        if kind == "FOREIGN KEY"
    ]
    return _attach_constraints(convert_frame(frame, path), names[schema, table], primary_key, foreign_keys)


def _build_conversion(expression: str, sql_type: Any, depth: int = 0) -> str:
    """Build the SQL that converts `expression` of `sql_type` to a type that polars reads.

    Timestamps with a zone become UTC, and infinite values become null. `depth` keeps nested lambda parameters apart.
    """
    item = f"item_{depth}"
    match sql_type.id:
        case "list" | "array":
            conversion = _build_conversion(item, sql_type.children[0][1], depth + 1)
            sql = f"list_transform({expression}, lambda {item}: {conversion})"
        case "map":
            conversion = _build_conversion(item, sql_type.children[1][1], depth + 1)
            values = f"list_transform(map_values({expression}), lambda {item}: {conversion})"
            sql = f"map(map_keys({expression})::text[], {values})"
        case "struct":
            fields = [(_quote_identifier(name), field_type) for name, field_type in sql_type.children]
            parts = [f"{name} := {_build_conversion(f'({expression}).{name}', own, depth)}" for name, own in fields]
            sql = f"struct_pack({', '.join(parts)})"
        case "date" | "timestamp" | "timestamp_s" | "timestamp_ms" | "timestamp_ns" | "timestamp with time zone":
            moment = f"make_timestamp(epoch_us({expression}))" if sql_type.id.endswith("zone") else expression
            sql = f"case when isfinite({expression}) then regexp_replace({moment}::text, ' 00:00:00$', '') end"
        case "float" | "double":
            sql = f"case when isfinite({expression}) then {expression} end"
        case "blob" | "decimal":
            sql = expression
        case _:
            sql = f"{expression}::text"
    return sql
