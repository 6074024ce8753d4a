"""Dispatch of a user's graphs and links to the readers that recognize them."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import polars as pl

from mmea.core.registry import Registry
from mmea.graphs.components import GraphReader, LinkReader, Verdicts
from mmea.graphs.model.graph import Graph, GraphPair
from mmea.graphs.schema.assembly import assemble_graph
from mmea.graphs.schema.statements import Statements
from mmea.graphs.schema.table import ReadOptions, Table
from mmea.support.errors import MMEAError

log = logging.getLogger("mmea")

SYSTEM_FILE_PATTERN = re.compile(
    r"(?is)\..*|~\$.*|.*~|~.*\.tmp|(eh)?thumbs(_vista)?\.db|desktop\.ini|Icon\r|_SUCCESS"
    r"|.*\.(db|sqlite3?)-(wal|shm|journal)|.*\.(duckdb|ddb|db)\.wal"
)
"""The files that operating systems, editors and databases create beside the data."""


def _is_data_file(path: Path) -> bool:
    """Check that `path` is a file, and neither a hidden, lock, journal nor thumbnail file."""
    return path.is_file() and not SYSTEM_FILE_PATTERN.fullmatch(path.name)


def read_graph(
    registry: Registry, given: Any, side: int, preferred: GraphReader | None = None, hints: ReadOptions | None = None
) -> Graph:
    """Read the graph of `side` (0 or 1) from `given`: a file, a data frame, or the files directly inside a directory.

    The reader `preferred` takes precedence over those of `registry`.
    """
    source = _resolve_source(given)
    hints = hints or ReadOptions()
    readers = [
        reader for reader in (preferred, *registry.instantiate_defaults("reader")) if isinstance(reader, GraphReader)
    ]
    if hints.encoding:
        readers = [
            reader.changed(encoding=hints.encoding) if hasattr(reader, "encoding") else reader for reader in readers
        ]
    if isinstance(source, Path) and source.is_dir():
        parts = _read_directory(source, readers)
    else:
        parts = _read_parts(readers[0] if preferred else _select_reader(source, readers), source)
    graph = assemble_graph(parts, side, hints)
    if not len(graph):
        raise MMEAError(f"{parts[0].origin}: holds no entities")
    return graph


def read_links(registry: Registry, given: Any, pair: GraphPair) -> Verdicts:
    """Read the links between the graphs of `pair` from the file or data frame `given`."""
    source = _resolve_source(given)
    readers = [reader for reader in registry.instantiate_defaults("reader") if isinstance(reader, LinkReader)]
    return _select_reader(source, readers).read(source, pair)


def read_table(registry: Registry, given: Any) -> Table | None:
    """Read the file or data frame `given` if it holds exactly one table, and else return None."""
    source = _resolve_source(given)
    readers = (reader for reader in registry.instantiate_defaults("reader") if isinstance(reader, GraphReader))
    reader = next((reader for reader in readers if reader.recognises(source)), None)
    parts = _read_parts(reader, source) if reader else []
    return parts[0] if len(parts) == 1 and isinstance(parts[0], Table) else None


def _resolve_source(source: Any) -> Path | pl.DataFrame:
    """Convert `source` to an existing path or a polars data frame."""
    if isinstance(source, pl.DataFrame):
        return source
    if not isinstance(source, str | os.PathLike):
        return _convert_pandas_frame(source)
    if not Path(source).exists():
        raise MMEAError(f"{source}: does not exist")
    return Path(source)


def _convert_pandas_frame(frame: Any) -> pl.DataFrame:
    """Convert `frame` column by column, since `pl.from_pandas` needs pyarrow and rejects columns of mixed types."""
    if not hasattr(frame, "reset_index"):
        raise MMEAError(f"expected a path or a data frame, but found a {type(frame).__name__}")
    frame = frame.to_frame() if frame.ndim == 1 else frame
    index = frame.index
    if any(name is not None and name not in frame.columns for name in index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif index.names == [None] and index.tolist() != list(range(len(frame))):
        # The row numbers that remain after a filter are the key only if there is no other.
        frame = frame.reset_index(names="" if index.dtype.kind in "iu" else "id", allow_duplicates=True)
    columns: dict[str, pl.Series] = {}
    for number, (label, column) in enumerate(frame.items(), 1):
        name = " ".join(map(str, label)).strip() if isinstance(label, tuple) else str(label)
        values = column.astype(object).where(column.notna(), None).tolist()
        value_types = set(map(type, values)) - {type(None)}
        is_native = (
            value_types <= {str} or value_types == {float} or (value_types == {int} and column.dtype.kind == "i")
        )
        cells = pl.Series(values) if is_native else pl.Series(values, dtype=pl.Object)
        columns[f"{name} ({number})" if name in columns else name] = cells
    return pl.DataFrame(columns)


def _select_reader[AnyReader: (GraphReader, LinkReader)](
    source: Path | pl.DataFrame, readers: list[AnyReader]
) -> AnyReader:
    """Return the first of `readers` that recognizes `source`, or raise."""
    for reader in readers:
        if reader.recognises(source):
            return reader
    name = source if isinstance(source, Path) else "data frame"
    raise MMEAError(f"{name}: no reader knows this kind of file (see `mmea plugins reader`)")


def _read_parts(reader: GraphReader, source: Path | pl.DataFrame) -> list[Statements | Table]:
    result = reader.read(source)
    return [result] if isinstance(result, Statements | Table) else list(result)


def _read_directory(directory: Path, readers: list[GraphReader]) -> list[Statements | Table]:
    """Read each file directly inside `directory` that one of `readers` recognizes, and warn of the others."""
    parts = []
    for path in sorted(filter(_is_data_file, directory.iterdir())):
        reader = next((reader for reader in readers if reader.recognises(path)), None)
        if reader and path.stem.upper() not in ("README", "LICENSE"):
            parts += _read_parts(reader, path)
        else:
            log.warning("%s: is left out, as it holds no graph in a known format", path)
    if not parts:
        raise MMEAError(f"{directory}: holds no file that a reader knows (see `mmea plugins reader`)")
    return parts
