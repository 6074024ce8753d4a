"""Selection of the parser for a tabular file or a data frame."""

from pathlib import Path

import polars as pl

from mmea import MMEAError, unknown
from mmea_formats.files.cells import Grid
from mmea_formats.files.databases import read_database
from mmea_formats.files.decoding import get_format_suffix, read_text
from mmea_formats.files.delimited import read_delimited
from mmea_formats.files.documents import is_json_ld, read_json
from mmea_formats.files.frames import convert_frame
from mmea_formats.files.parquet import read_parquet
from mmea_formats.files.workbooks import read_workbook

DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".psv", "")
PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".geojson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DATABASE_SUFFIXES = (".sqlite", ".sqlite3", ".db", ".duckdb", ".ddb")
TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, *PARQUET_SUFFIXES, *JSON_SUFFIXES, *WORKBOOK_SUFFIXES, *DATABASE_SUFFIXES)
SPARK_METADATA_FILES = ("_SUCCESS", "_metadata", "_common_metadata")


def is_table(source: Path | pl.DataFrame, encoding: str | None = None) -> bool:
    """Return whether `source` is a data frame or a file in a tabular format."""
    if isinstance(source, pl.DataFrame):
        return True
    if get_format_suffix(source) == ".json":
        return not is_json_ld(source, encoding)
    return get_format_suffix(source) in TABLE_SUFFIXES and source.name not in SPARK_METADATA_FILES


def read_grids(source: Path | pl.DataFrame, encoding: str | None = None, table: str | None = None) -> list[Grid]:
    """Read the sheet, database table or JSON path `table` of `source`, by default all of its tables."""
    if isinstance(source, pl.DataFrame):
        grids = [convert_frame(source, Path("data frame"))]
    elif (suffix := get_format_suffix(source)) in PARQUET_SUFFIXES:
        grids = [read_parquet(source)]
    elif suffix in JSON_SUFFIXES:
        grids = read_json(source, encoding, table)
    elif suffix in WORKBOOK_SUFFIXES:
        grids = read_workbook(source, table)
    elif suffix in DATABASE_SUFFIXES:
        grids = read_database(source, table)
    else:
        grids = [read_delimited(read_text(source, encoding), source)]
    if table and table not in (names := [grid.name for grid in grids]):
        raise unknown(str(grids[0].origin), "table or sheet", table, filter(None, names))
    return [grid for grid in grids if table in (None, grid.name)]


def read_grid(source: Path | pl.DataFrame) -> Grid:
    """Read the only table of `source`, and raise if it has several."""
    first, *others = read_grids(source)
    if others:
        raise MMEAError(f"{first.origin}: holds the tables {first.name!r} and {others[0].name!r}. Save one by itself.")
    return first
