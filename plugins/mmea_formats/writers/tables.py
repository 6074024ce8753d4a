"""Writers of links, clusters and merged records as tables."""

import io
import logging
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
lazy import xlsxwriter
lazy from xlsxwriter.utility import xl_rowcol_to_cell

from mmea import FORMULA, MMEAError, Writer
from mmea_formats.files.decoding import quote_value
from mmea_formats.files.sheet_formatting import MAX_COLUMN_COUNT

log = logging.getLogger("mmea")

IDENTIFIER_COLUMNS = ("left", "right", "id")
LABEL_COLUMNS = ("left_name", "right_name")
"""The display names beside a link, which are not data and may be normalized."""
MAX_ROW_COUNT = 2**20 - 1
"""The number of rows below the header in an Excel worksheet."""
MAX_CELL_LENGTH = 32_767
TRUNCATED_STATUS = -2
"""The return value of XlsxWriter for a string over `MAX_CELL_LENGTH`."""
MAX_COLUMN_PIXELS = 300


class Tsv(Writer):
    """Tab-separated values under a header. Text that a spreadsheet would take for a formula gets a leading `'`."""

    suffixes: ClassVar[tuple[str, ...]] = (".tsv", ".tab", ".txt")
    separator: ClassVar[str] = "\t"
    any_table = True

    def write(self, links: pl.DataFrame, path: Path) -> None:
        """Write `links` to `path`. Cells with separators or line breaks are quoted."""
        labels = pl.selectors.by_name(LABEL_COLUMNS, require_all=False) & pl.selectors.string()
        table = links.with_columns(labels.str.replace_all(r"\s+", " ").str.strip_chars())
        table = table.with_columns(_escape_formulas(column) for column in table.select(pl.selectors.string()))
        # An identifier or a number may start with a sign, and a name does not.
        table = table.with_columns(labels.str.replace("^([-+@])", "'$1"))
        table.columns = pl.Series(table.columns).str.replace(FORMULA, "'$1").to_list()
        table.write_csv(path, separator=self.separator, float_precision=6)


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Prefix `'` to each value of `column` that a spreadsheet would evaluate, and warn if there are any."""
    is_formula = column.str.strip_chars_start().str.contains(FORMULA)
    if not (count := is_formula.sum()):
        return column
    if column.name in IDENTIFIER_COLUMNS:
        log.warning("%d rows have an identifier that looks like a formula, and so got a leading '", count)
    elif column.name not in LABEL_COLUMNS:
        log.warning(
            "%d values of the column %s look like formulas, and so got a leading '. An .xlsx file keeps them as typed.",
            count,
            quote_value(column.name),
        )
    return ("'" + column).zip_with(is_formula, column).alias(column.name)


class Csv(Tsv):
    """Comma-separated values under a header, with formulas escaped as in TSV."""

    suffixes = (".csv",)
    separator = ","


class Workbook(Writer):
    """An Excel workbook. Strings are written as text, so 007 keeps its zeros and nothing is a formula."""

    suffixes = (".xlsx",)
    any_table = True

    def write(self, links: pl.DataFrame, path: Path) -> None:
        """Write `links` to one sheet at `path`, and warn about cells that Excel's length limit truncates."""
        for unit, count, limit in (("rows", links.height, MAX_ROW_COUNT), ("columns", links.width, MAX_COLUMN_COUNT)):
            if count > limit:
                raise MMEAError(f"a sheet holds {limit:,} {unit}, and the table has {count:,}. Write a .csv file.")
        content = io.BytesIO()
        with xlsxwriter.Workbook(
            content, {"in_memory": True, "nan_inf_to_errors": True, "use_zip64": True}
        ) as workbook:
            sheet = workbook.add_worksheet("links")
            truncated_cells = _write_row(sheet, 0, links.columns, workbook.add_format({"bold": True}))
            for row_index, row in enumerate(links.iter_rows(), 1):
                truncated_cells += _write_row(sheet, row_index, row)
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, links.height, links.width - 1)
            sheet.autofit(MAX_COLUMN_PIXELS)
        path.write_bytes(content.getvalue())
        if truncated_cells:
            row_index, column_index = truncated_cells[0]
            log.warning(
                "%d cells are truncated to Excel's limit of %s characters, first %s in the column %s. "
                "A .csv or .parquet file keeps them whole.",
                len(truncated_cells),
                f"{MAX_CELL_LENGTH:,}",
                xl_rowcol_to_cell(row_index, column_index),
                quote_value(links.columns[column_index]),
            )


def _write_row(sheet: Any, row_index: int, values: Any, cell_format: Any = None) -> list[tuple[int, int]]:
    """Write `values` to row `row_index` of `sheet`, and return the row and column of each truncated cell.

    The `write_row` method of XlsxWriter would skip the rest of the row after such a cell.
    """
    truncated_cells = []
    for column_index, value in enumerate(values):
        write_cell = sheet.write_string if isinstance(value, str) else sheet.write
        status = write_cell(row_index, column_index, value, cell_format)
        if status == TRUNCATED_STATUS:
            truncated_cells.append((row_index, column_index))
        elif status:
            raise MMEAError(f"the cell {xl_rowcol_to_cell(row_index, column_index)} cannot be written to a workbook")
    return truncated_cells


class Parquet(Writer):
    """A Parquet table."""

    suffixes = (".parquet", ".pq")
    any_table = True

    def write(self, links: pl.DataFrame, path: Path) -> None:
        """Write `links` to `path`."""
        links.write_parquet(path)
