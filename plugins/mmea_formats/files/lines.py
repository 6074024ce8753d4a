"""Text files as tables with line numbers, so that every message can name its line."""

import codecs
import logging
from pathlib import Path

import attrs
import polars as pl

from mmea import Graph, Indices, MMEAError
from mmea_formats.files.decoding import MAX_VALUE_BYTES, decode_text, quote_value, read_bytes

log = logging.getLogger("mmea")

ID_PATTERN = r"[0-9]{1,18}(?:\.0+)?"
"""An integer id. pandas writes integers with a decimal point if their column once had a missing value."""
HEADER_PATTERN = (
    r'(?i)^"?(head|subject|entity|left|id)"?[\t,;]("?\w+"?[\t,;])?"?(tail|object|value|right|identifier|uri)"?$'
)
"""The header that a data frame adds when it is saved in one of the benchmarks' headerless layouts."""
QUOTED_CELL_PATTERN = r'^"((?:[^"]|"")*)"$'
ID_SEPARATOR_PATTERN = r'[\s,;|"]'


def unquote_cells(cells: pl.Expr) -> pl.Expr:
    """Remove CSV quoting from those `cells` that have it."""
    return pl.coalesce(cells.str.extract(QUOTED_CELL_PATTERN).str.replace_all('""', '"'), cells)


@attrs.frozen
class Lines:
    """The records of a file, with their positions in the column `line`."""

    path: Path
    table: pl.DataFrame
    unit: str = "line"
    """The word for a record's position in messages."""

    def __getitem__(self, column: str) -> pl.Series:
        return self.table[column]

    def _format_message(self, mask: pl.Expr | pl.Series, template: str) -> str | None:
        """Fill the {column} fields of `template` from the first record in `mask`. Return None if there is none."""
        records = self.table.filter(mask)
        if records.is_empty():
            return None
        first_record = records.row(0, named=True)
        remainder = f" (and {len(records) - 1:,} more)" if len(records) > 1 else ""
        cause = template.format_map({column: quote_value(value) for column, value in first_record.items()})
        return f"{self.path}, {self.unit} {first_record['line']}{remainder}: {cause}"

    def raise_if_any(self, mask: pl.Expr | pl.Series, template: str) -> None:
        """Raise if `mask` selects any record. The {column} fields of `template` are filled from the first."""
        if message := self._format_message(mask, template):
            raise MMEAError(message)

    def warn_if_any(self, mask: pl.Expr | pl.Series, template: str) -> None:
        """Warn if `mask` selects any record. The {column} fields of `template` are filled from the first."""
        if message := self._format_message(mask, template):
            log.warning("%s", message)

    def resolve_entity_rows(self, column: str, graph: Graph, side: str) -> Indices:
        """Return the row in `graph` of each identifier in `column`, and raise if one is unknown."""
        rows = graph.rows(self[column])
        self.raise_if_any(pl.Series(rows < 0), f"{{{column}}} is not an entity of the {side} graph")
        return rows


def validate_line_lengths(lines: Lines) -> None:
    """Raise if a value in the column `text` of `lines` exceeds the length limit."""
    lines.raise_if_any(
        pl.col("text").str.len_bytes() > MAX_VALUE_BYTES, f"is longer than the limit of {MAX_VALUE_BYTES:,} bytes"
    )


def read_lines(path: Path, allow_empty: bool = False) -> Lines:
    """Read the non-blank lines of the UTF-8 file at `path` into the column `text`."""
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        text = pl.Series("text", [data]).cast(pl.String)  # several times faster than decoding in Python
    except pl.exceptions.PolarsError:
        text = pl.Series("text", [decode_text(data, path, "utf-8")])
    table = text.str.split("\n").explode().to_frame().with_row_index("line", 1)
    table = table.filter(pl.col("text").str.contains(r"[^\s,;]"))
    has_header = table["text"].head(1).str.contains(HEADER_PATTERN).any()
    lines = Lines(path, table[1:] if has_header else table)
    if lines.table.is_empty() and not allow_empty:
        raise MMEAError(f"{path}: is empty")
    validate_line_lengths(lines)
    return lines


def read_fields(path: Path, *columns: str, rest_column: str | None = None, allow_empty: bool = False) -> Lines:
    """Read the tab-separated `columns` of `path`. `rest_column` gets the remainder of each line, including tabs."""
    names = [*columns, rest_column or "surplus"]
    fields = pl.col("text").str.splitn("\t", len(names)).struct.rename_fields(names)
    table = read_lines(path, allow_empty).table.with_columns(fields.struct.unnest())
    table = table.with_columns(pl.col(names).str.strip_chars())
    if table[columns[0]].str.starts_with('"').all():  # a spreadsheet has quoted every cell
        table = table.with_columns(unquote_cells(pl.col(name)) for name in names)
    lines = Lines(path, table.with_columns(pl.col(names).replace("", None)))
    is_malformed = pl.any_horizontal(pl.col(columns).is_null())
    if not rest_column:
        is_malformed |= pl.col("surplus").is_not_null()
    expected_fields = ", ".join(names if rest_column else columns)
    lines.raise_if_any(is_malformed, f"expected {expected_fields} with tabs between them, found {{text}}")
    return lines


def read_ids(path: Path, *columns: str) -> Lines:
    """Read the integer `columns` of `path`. Integers contain no separator, so every usual one is accepted."""
    lines = read_lines(path)
    ids_pattern = f"{ID_SEPARATOR_PATTERN}+".join([ID_PATTERN] * len(columns))
    is_valid = pl.col("text").str.contains(f"^{ID_SEPARATOR_PATTERN}*{ids_pattern}{ID_SEPARATOR_PATTERN}*$")
    lines.raise_if_any(~is_valid, f"expected the ids of {', '.join(columns)}, found {{text}}")
    ids = pl.col("text").str.replace_all(r"\.0+", "").str.extract_all("[0-9]+").cast(pl.List(pl.Int64))
    return Lines(path, lines.table.select("line", ids.list.to_struct(fields=columns).struct.unnest()))
