"""Conversion of typed and nested data, such as data frames and JSON records, to grids of text."""

import datetime
import json
import logging
import math
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from mmea import MMEAError
from mmea_formats.files.cells import CELL_BYTES, Grid, strip_cells, validate_width
from mmea_formats.files.decoding import MAX_DEPTH, get_expansion_limit, quote_value, validate_value_lengths

log = logging.getLogger("mmea")

TRAILING_ZEROS_PATTERN = r"(\.[0-9]*[1-9])0+$|\.0+$"
"""The zeros that end a fraction. pandas converts an integer column with a missing value to floats."""
EXPONENT_PATTERN = re.compile(r"-?[0-9]+(\.[0-9]+)?[eE][-+]?[0-9]+")
GEOMETRY_TYPES = ("Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon")
TYPE_SAMPLE_SIZE = 1000
"""The number of values from which a column's type is inferred."""
UUID_BYTE_COUNT = 16


class JsonFloat(str):
    """The source text of a JSON number that has a fraction or an exponent."""


def convert_frame(frame: pl.DataFrame, origin: Path) -> Grid:
    """Convert `frame` to a grid of text. `origin` names it in messages."""
    columns = [*_convert_column(column, origin) for column in frame]
    decimal_columns = [column.name for column in frame if column.dtype.is_float() or column.dtype == pl.Decimal]
    return _assemble_grid(columns, origin, decimal_columns)


def convert_records(records: Iterable[Mapping[str, Any]], origin: Path, size: int) -> Grid:
    """Convert nested `records` to a grid of text. `size` is that of the file `origin`, and limits the expansion."""
    columns, decimal_columns = _flatten_records(records, origin, get_expansion_limit(size))
    return _assemble_grid(columns, origin, decimal_columns)


def _assemble_grid(columns: list[pl.Series], origin: Path, decimal_columns: Iterable[str]) -> Grid:
    validate_width(origin, len(columns))
    cells = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    validate_value_lengths(cells, origin)
    header = [column.name.strip() for column in columns]
    cells = strip_cells(cells.with_row_index("line", 1))
    return Grid(origin, header, cells, decimal_columns=[name.strip() for name in decimal_columns])


def _convert_column(column: pl.Series, origin: Path) -> list[pl.Series]:
    """Convert `column` to text. A column of structs or JSON objects yields one column for each field."""
    if isinstance(column.dtype, pl.Extension):
        column = column.ext.storage()
    if column.dtype == pl.String:
        return _flatten_records(_parse_json_cells(column), origin)[0] if _contains_json(column) else [column]
    if column.dtype == pl.Array:
        column = column.arr.to_list()
    if column.dtype == pl.Datetime:
        column = column.dt.replace_time_zone(None)
    item_dtype = column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype
    if not (item_dtype.is_nested() or item_dtype in (pl.Object, pl.Duration)):
        with suppress(pl.exceptions.PolarsError):  # Hive and Impala store text as bytes, but not all bytes are text
            text = column.cast(pl.List(pl.String) if column.dtype == pl.List else pl.String)
            if column.dtype.is_float() or column.dtype in (pl.Decimal, pl.Datetime):
                text = text.str.replace(TRAILING_ZEROS_PATTERN, "$1").str.strip_suffix(" 00:00:00").replace("NaN", None)
            return [text]
    return _flatten_records(({column.name: value} for value in column.to_list()), origin)[0]


def _contains_json(column: pl.Series) -> bool:
    sample = column.head(TYPE_SAMPLE_SIZE).drop_nulls()
    return not sample.is_empty() and bool(sample.str.contains(r'^\{\s*("|\})').all())


def _parse_json_cells(column: pl.Series) -> Iterator[dict[str, Any]]:
    """Yield a record for each cell of `column`. A cell that is not valid JSON stays text."""
    for text in column:
        try:
            yield {column.name: text and json.loads(text, parse_float=str, parse_int=str)}
        except ValueError, RecursionError:
            yield {column.name: text}


def _format_coordinate(coordinate: Any) -> str:
    """Format `coordinate` without an exponent, which the coordinate parser does not accept."""
    text = str(coordinate)
    return np.format_float_positional(float(text), trim="-") if EXPONENT_PATTERN.fullmatch(text) else text


def _format_wkt(positions: list[Any]) -> str:
    """Format nested lists of GeoJSON `positions` as WKT, without altitudes."""
    parts = (
        _format_wkt(part) if part and isinstance(part[0], list) else " ".join(map(_format_coordinate, part[:2]))
        for part in positions
        if isinstance(part, list)
    )
    return f"({', '.join(parts)})"


def _iterate_scalars(value: Any, key_path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each scalar inside `value` with its dotted key path. A GeoJSON geometry is one WKT scalar."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        if value.get("type") in GEOMETRY_TYPES and isinstance(coordinates := value.get("coordinates"), list):
            positions = [coordinates] if value["type"] == "Point" else coordinates
            yield key_path, value["type"].upper() + _format_wkt(positions)
            return
        for key, item in value.items():
            yield from _iterate_scalars(item, f"{key_path}.{key}" if depth else str(key), depth + 1)
    elif isinstance(value, list | tuple | set | np.ndarray):
        for item in value:
            yield from _iterate_scalars(item, key_path, depth + 1)
    elif value is not None and not (isinstance(value, float) and math.isnan(value)):
        yield key_path, value


def _format_scalar(value: Any) -> str | None:
    """Format `value` as text, or return None for bytes that are neither UTF-8 nor a UUID."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return str(uuid.UUID(bytes=value)) if len(value) == UUID_BYTE_COUNT else None
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can encode a lone surrogate
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.datetime):
        value = value.replace(tzinfo=None)
    return str(value).removesuffix(".0").removesuffix(" 00:00:00")


def _flatten_records(
    records: Iterable[Mapping[str, Any]], origin: Path, max_bytes: float = math.inf
) -> tuple[list[pl.Series], list[str]]:
    """Return a text column for each key path in `records`, and the names of those that hold decimal numbers."""
    values_by_path: dict[str, dict[int, list[Any]]] = defaultdict(dict)
    row_count = 0
    try:
        for row_count, record in enumerate(records, 1):
            for key_path, value in _iterate_scalars(record, ""):
                values_by_path[key_path].setdefault(row_count, []).append(value)
    except RecursionError:
        raise MMEAError(f"{origin}: is nested deeper than the limit of {MAX_DEPTH} levels") from None
    validate_width(origin, len(values_by_path))
    if CELL_BYTES * row_count * len(values_by_path) > max_bytes:
        raise MMEAError(f"{origin}: its records have {len(values_by_path):,} different keys, and most have far fewer")
    columns = [_build_column(key_path, values, row_count, origin) for key_path, values in values_by_path.items()]
    decimal_columns = [
        key_path
        for key_path, values in values_by_path.items()
        if any(isinstance(cell[0], float | JsonFloat) for cell in islice(values.values(), TYPE_SAMPLE_SIZE))
    ]
    return [column for column in columns if column is not None], decimal_columns


def _build_column(key_path: str, values_by_row: dict[int, list[Any]], row_count: int, origin: Path) -> pl.Series | None:
    """Build a text column, of lists if any row has several values. Warn and return None for binary data."""
    name = str(_format_scalar(key_path))
    cells = [[*map(_format_scalar, values_by_row.get(row, ()))] for row in range(1, row_count + 1)]
    if any(None in cell for cell in cells):
        log.warning("%s: the column %s is left out, as it holds neither text nor numbers", origin, quote_value(name))
        return None
    if max(map(len, cells)) > 1:
        return pl.Series(name, cells, pl.List(pl.String))
    return pl.Series(name, [cell[0] if cell else None for cell in cells], pl.String)
