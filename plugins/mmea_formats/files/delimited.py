"""CSV and TSV. polars parses the regular lines and Python the irregular ones, so that each error names its line."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea import MMEAError
from mmea_formats.files.cells import (
    CELL_BYTES,
    SAMPLE_ROW_COUNT,
    Grid,
    build_grid,
    count_filled_cells,
    find_header_row,
    validate_width,
)
from mmea_formats.files.decoding import MAX_VALUE_BYTES, get_expansion_limit
from mmea_formats.files.lines import Lines, validate_line_lengths

log = logging.getLogger("mmea")

CANDIDATE_SEPARATORS = "\t,;|"
NO_SEPARATOR = "\0"
"""The separator of a table with a single column."""
TAB_SCORE_BONUS = 0.001
"""Breaks a tie between separators in favor of the tab, which is rare inside values."""
PREAMBLE_PATTERN = re.compile(r"(?:#(?: |\w+:).*\n|sep=.\n)*+")
"""Comment lines above a table, such as an SSSOM header. Their commas and quotation marks are not parsed."""
QUOTED_CELL_PATTERN = r'"(?:[^"]|"")*"'
N_TRIPLES_ROW_PATTERN = r'^<[^\t]*>\t<[^\t]*>\t"[^"\t](?:[^\t]*[^"\t])?"(@|\^\^)'
UNCLOSED_QUOTE_MIN_CELL_COUNT = 12
"""Full-width lines with this many cells in all are rows after an unclosed quote, and not one multi-line cell."""


class ParsedRecord(NamedTuple):
    """One record, which may span several lines."""

    cells: list[str]
    end: int
    """The index of the line after the record."""
    has_unclosed_quote: bool = False


def read_delimited(text: str, path: Path) -> Grid:
    """Parse `text`, the content of `path`, with an inferred separator and header row."""
    csv.field_size_limit(MAX_VALUE_BYTES)
    if text.startswith("```"):  # a Markdown code fence
        text = re.sub(r"\A```.*|```\s*\Z", "", text)
    preamble_line_count = match[0].count("\n") if (match := PREAMBLE_PATTERN.match(text)) else 0
    lines = pl.Series("text", [text]).str.split("\n").explode().fill_null("")
    validate_line_lengths(Lines(path, lines.to_frame().with_row_index("line", 1)))
    sample = lines.slice(preamble_line_count, SAMPLE_ROW_COUNT)
    separator, width = _infer_separator(
        sample.filter(sample.str.len_bytes().cum_sum() <= 2 * MAX_VALUE_BYTES).to_list()
    )
    if separator == "\t" and sample.str.contains(N_TRIPLES_ROW_PATTERN).any():
        # The quotation marks of RDF literals are part of the cell, so they are escaped.
        lines = lines.str.replace_all('"', '""').str.replace('\t(""[^\t]*)', '\t"$1"')

    rows: list[list[str]] = []
    row_starts = [preamble_line_count]
    while row_starts[-1] < len(lines) and len(rows) < SAMPLE_ROW_COUNT:
        record = _parse_record(lines, row_starts[-1], separator, width, path)
        rows.append(record.cells)
        row_starts.append(record.end)
    header_index = find_header_row(rows, width, path)
    header, header_line = rows[header_index], row_starts[header_index] + 1
    validate_width(path, len(header))
    if CELL_BYTES * len(header) * (lines != "").sum() > get_expansion_limit(len(text)):
        raise MMEAError(f"{path}: line {header_line} has {len(header):,} cells, and most rows have far fewer")
    cells = _parse_body(lines, row_starts[header_index + 1], separator, len(header), path)
    return build_grid(header, header_line, cells, path)


def _infer_separator(lines: Sequence[str]) -> tuple[str, int]:
    """Return the separator that splits `lines` most evenly, and the resulting number of columns."""
    # Under a header of one word, "Smith, Ann" is one cell.
    if len(lines) > 1 and re.fullmatch(r"\w+", lines[0]) and lines[1] and not re.search(r"[\t;|]|,\S", "".join(lines)):
        return NO_SEPARATOR, 1
    candidates = [(0.0, 1, NO_SEPARATOR)]
    for separator in CANDIDATE_SEPARATORS:
        csv_rows = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
        # An unclosed quotation mark joins lines, so each line is also parsed alone.
        line_rows = (_split_line(line, separator) for line in lines)
        candidates += [*_score_widths(csv_rows, separator), *_score_widths(line_rows, separator)]
    _, width, separator = max(candidates)
    return separator, width


def _score_widths(rows: Iterable[list[str]], separator: str) -> Iterator[tuple[float, int, str]]:
    """Yield a score, the width and `separator` for each plausible width of `rows`."""
    try:
        sample = islice(rows, SAMPLE_ROW_COUNT)
        widths = [len(row) for row in sample if count_filled_cells(row) and not row[0].startswith("# ")]
    except csv.Error:
        return
    for width, row_count in Counter(widths).items():
        # Values such as "Acme, Inc." do not make columns under a header without a separator.
        is_dominant = row_count > len(widths) / 2 and widths.count(1) <= 5 + row_count / 20
        if width > 1 and (widths[0] > 1 or is_dominant):
            yield row_count / len(widths) + TAB_SCORE_BONUS * (separator == "\t"), width, separator


def _split_line(line: str, separator: str) -> list[str]:
    """Split `line` into cells. A quotation mark that does not enclose its cell is an ordinary character."""
    escaped = re.escape(separator)
    cells = re.findall(rf"{escaped}(?: *({QUOTED_CELL_PATTERN}) *(?={escaped}|$)|([^{escaped}]*))", separator + line)
    return [quoted[1:-1].replace('""', '"') if quoted else unquoted for quoted, unquoted in cells]


def _iterate_lines(lines: pl.Series, start: int) -> Iterator[str]:
    return (lines[index] + "\n" for index in range(start, len(lines)))


def _parse_record(lines: pl.Series, start: int, separator: str, width: int, path: Path) -> ParsedRecord:
    """Parse the record that begins at index `start` of `lines`, in a table of `width` columns."""
    line = lines[start]
    line_cells = _split_line(line, separator)
    if not re.search(rf'(^|{re.escape(separator)}) *"(?:[^"]|"")*+$', line):
        return ParsedRecord(line_cells, start + 1)
    reader = csv.reader(_iterate_lines(lines, start), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        if len(line_cells) < width:
            raise MMEAError(f"{path}, line {start + 1}: a quotation mark is never closed") from None
        return ParsedRecord(line_cells, start + 1, has_unclosed_quote=True)
    line_count = reader.line_num
    spanned_lines = islice(_iterate_lines(lines, start), line_count)
    are_full_rows = line_count > 1 and all(len(_split_line(text, separator)) == width for text in spanned_lines)
    if are_full_rows and (len(cells) != width or (width > 1 and width * line_count >= UNCLOSED_QUOTE_MIN_CELL_COUNT)):
        return ParsedRecord(line_cells, start + 1, has_unclosed_quote=True)
    return ParsedRecord(cells, start + line_count)


def _find_regular_lines(lines: pl.Series, separator: str, width: int) -> NDArray[np.bool_]:
    """Return the mask of the `lines` that have exactly `width` well-formed cells."""
    escaped = f"\\x{ord(separator):02x}"
    cell_pattern = f'(?:{QUOTED_CELL_PATTERN}|[^"{escaped}]*)'
    quoted_indices = lines.str.contains('"', literal=True).arg_true()
    quoted_lines = lines.gather(quoted_indices)
    unquoted_lines = lines.clone().scatter(quoted_indices, quoted_lines.str.replace_all('"[^"]*"', "x"))
    is_regular = (unquoted_lines.str.count_matches(separator, literal=True) == width - 1).to_numpy(writable=True)
    is_regular[quoted_indices] &= quoted_lines.str.contains(f"^{cell_pattern}(?:{escaped}{cell_pattern})*$").to_numpy()
    return is_regular


def _parse_body(lines: pl.Series, start: int, separator: str, width: int, path: Path) -> pl.DataFrame:
    """Parse `lines` from index `start` into the columns `line`, "0", "1" and so on."""
    is_pending = (lines != "").to_numpy(writable=True)
    is_pending[:start] = False
    irregular_rows: list[tuple[Any, ...]] = []
    end = 0
    for index in np.flatnonzero(is_pending & ~_find_regular_lines(lines, separator, width)).tolist():
        if index < end:
            continue
        row, end, has_unclosed_quote = _parse_record(lines, index, separator, width, path)
        is_pending[index:end] = False
        if count_filled_cells(row[width:]):
            raise MMEAError(
                f"{path}, line {index + 1}: has {len(row)} cells, and the header has {width}. "
                f"A value that contains {separator!r} needs quotation marks around it."
            )
        is_short = len(row) < width
        if count_filled_cells(row) and not (is_short and row[0].startswith("# ")):
            irregular_rows.append((index + 1, has_unclosed_quote, is_short, *row[:width], *[""] * (width - len(row))))
    irregular_cells = _report_irregular_rows(irregular_rows, width, path)
    if not is_pending.any():
        return irregular_cells

    buffer = io.BytesIO()
    lines.filter(is_pending).to_frame(separator.join(map(str, range(width)))).write_csv(buffer, quote_style="never")
    cells = pl.read_csv(buffer.getvalue(), separator=separator, infer_schema=False).rechunk()
    cells = cells.insert_column(0, pl.Series("line", np.flatnonzero(is_pending) + 1))
    return pl.concat([cells, irregular_cells]).sort("line") if irregular_rows else cells


def _report_irregular_rows(rows: list[tuple[Any, ...]], width: int, path: Path) -> pl.DataFrame:
    """Warn about the `rows` with an unclosed quote or fewer than `width` cells, and return the cells of all."""
    schema = {"line": pl.Int64, "has_unclosed_quote": pl.Boolean, "is_short": pl.Boolean}
    table = pl.DataFrame(rows, schema | dict.fromkeys(map(str, range(width)), pl.String), orient="row")
    lines = Lines(path, table)
    lines.warn_if_any(
        pl.col("has_unclosed_quote"), "a quotation mark is never closed, and is read as a literal character"
    )
    lines.warn_if_any(pl.col("is_short"), f"has fewer than {width} cells")
    return table.drop("has_unclosed_quote", "is_short")
