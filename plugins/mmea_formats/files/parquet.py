"""Parquet files as tables."""

import io
import tempfile
from pathlib import Path

import polars as pl
lazy import duckdb

from mmea import MMEAError
from mmea_formats.files.cells import CELL_BYTES, Grid, validate_width
from mmea_formats.files.decoding import read_bytes, validate_expansion
from mmea_formats.files.frames import convert_frame


def read_parquet(path: Path) -> Grid:
    """Read the Parquet file at `path`. Its values are counted first, since a few bytes can encode any number."""
    data = read_bytes(path)
    try:
        scan = pl.scan_parquet(io.BytesIO(data))
        schema = scan.collect_schema()
        validate_width(path, len(schema))
        if any(dtype.is_nested() for dtype in schema.dtypes()):
            value_count = _count_nested_values(data, path)
        else:
            value_count = len(schema) * scan.select(pl.len()).collect().item()
        validate_expansion(path, len(data), CELL_BYTES * value_count)
        frame = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise MMEAError(f"{path}: is not a readable Parquet file: {str(error).splitlines()[0]}") from error
    # A repeated string is stored once, but is copied for each row when the column is converted.
    validate_expansion(path, len(data), sum(map(_count_text_bytes, frame)))
    return convert_frame(frame, path)


def _count_nested_values(data: bytes, path: Path) -> int:
    """Count the values in `data`, including list items, from the file metadata that polars does not expose."""
    with tempfile.TemporaryDirectory() as directory, duckdb.connect(config={"threads": 1}) as database:
        copy_path = Path(directory, "copy.parquet")
        copy_path.write_bytes(data)
        try:
            rows = database.execute("select sum(num_values) from parquet_metadata(?)", [str(copy_path)]).fetchall()
        except (duckdb.Error, UnicodeError) as error:
            raise MMEAError(f"{path}: is not a readable Parquet file: its metadata is corrupt") from error
    return rows[0][0] or 0


def _count_text_bytes(column: pl.Series) -> int:
    """Return the total size of the strings and binary values in `column`."""
    if column.dtype in (pl.List, pl.Array):
        return _count_text_bytes(column.explode())
    if column.dtype == pl.Struct:
        return sum(map(_count_text_bytes, column.struct.unnest()))
    if column.dtype in (pl.Categorical, pl.Enum):
        return int(column.cat.len_bytes().cast(pl.Int64).sum())
    if column.dtype in (pl.String, pl.Binary):
        return int(column.cast(pl.Binary).bin.size().cast(pl.Int64).sum())
    return 0
