"""Excel and OpenDocument workbooks as tables."""

import datetime
import io
import logging
import re
import struct
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import attrs
import polars as pl
lazy import python_calamine
lazy import xlrd
lazy from xlsxwriter.utility import xl_col_to_name

from mmea import MMEAError, unknown
from mmea_formats.files.cell_values import convert_negative_date, format_cell, format_number
from mmea_formats.files.cells import CELL_BYTES, SAMPLE_ROW_COUNT, Grid, build_grid, find_header_row
from mmea_formats.files.decoding import quote_value, read_bytes, validate_expansion
from mmea_formats.files.sheet_formatting import CellRange, SheetFormatting, parse_column_letters, read_formatting

log = logging.getLogger("mmea")

DECIMAL_PATTERN = re.compile(r"(-?[0-9]+(\.[0-9]+)?)?")
AGGREGATE_FORMULA_PATTERN = re.compile(r"(?i)(SUM|SUBTOTAL|AVERAGE|COUNTA?)\(")


@attrs.define
class Sheet:
    """The cells of one worksheet, from cell A1."""

    path: Path
    name: str
    rows: list[list[Any]]
    merged_ranges: list[CellRange]
    formatting: SheetFormatting

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.rows[0]) if self.rows else 0

    @property
    def visible_columns(self) -> list[int]:
        """The indices of the columns that are not hidden."""
        return [index for index in range(self.width) if index not in self.formatting.hidden_columns]


def read_workbook(path: Path, sheet_name: str | None = None) -> list[Grid]:
    """Read the sheet `sheet_name` of the workbook at `path`, by default every visible sheet that holds a table."""
    sheets = {sheet.name: sheet for sheet in _load_sheets(path, sheet_name)}
    grids = [grid for sheet in sheets.values() if (grid := _convert_sheet(sheet))]
    if not grids:
        raise MMEAError(f"{path}: is empty")
    grids = _drop_note_sheets(grids)
    for grid in grids:
        _validate_formulas(sheets[grid.name], grid)
    return grids


def _load_sheets(path: Path, sheet_name: str | None) -> list[Sheet]:
    """Load the sheet `sheet_name`, by default every visible sheet."""
    data = read_bytes(path)
    archive_errors = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ElementTree.ParseError)
    content_errors = (python_calamine.CalamineError, LookupError, ValueError, struct.error)
    xls_errors = (xlrd.XLRDError, xlrd.compdoc.CompDocError, AssertionError)
    try:
        if zipfile.is_zipfile(io.BytesIO(data)):
            _validate_unpacked_size(data, path)
        workbook = python_calamine.load_workbook(io.BytesIO(data))
        formatting = read_formatting(data)
        names = _select_sheet_names(workbook, path, sheet_name)
        return [_load_sheet(workbook, path, name, formatting.get(name) or SheetFormatting()) for name in names]
    except (*archive_errors, *content_errors, *xls_errors) as error:
        cause = str(error).partition("\n")[0] or "it is corrupt"
        raise MMEAError(f"{path}: is not a readable workbook: {cause}") from error


def _select_sheet_names(workbook: python_calamine.CalamineWorkbook, path: Path, sheet_name: str | None) -> list[str]:
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in worksheets]
    if sheet_name and sheet_name not in names:
        raise unknown(str(path), "table or sheet", sheet_name, names)
    if sheet_name:
        return [sheet_name]
    for sheet in worksheets:
        if sheet.visible != python_calamine.SheetVisibleEnum.Visible:
            log.info("%s: the hidden sheet %s is left out", path, quote_value(sheet.name))
            names.remove(sheet.name)
    return names


def _load_sheet(
    workbook: python_calamine.CalamineWorkbook, path: Path, name: str, formatting: SheetFormatting
) -> Sheet:
    merged_ranges = formatting.merged_ranges
    worksheet = workbook.get_sheet_by_name(name, load_merged_cells=merged_ranges is None)
    last_row, last_column = worksheet.end or (0, 0)
    validate_expansion(path, path.stat().st_size, CELL_BYTES * (last_row + 1) * (last_column + 1))
    rows = worksheet.to_python(skip_empty_area=False, empty_as_none=True)
    return Sheet(path, name, rows, worksheet.merged_cell_ranges if merged_ranges is None else merged_ranges, formatting)


def _validate_unpacked_size(data: bytes, path: Path) -> None:
    """Raise if the archive `data` expands too far. calamine allocates a full rectangle even for a sparse sheet."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        validate_expansion(path, len(data), sum(member.file_size for member in archive.infolist()))
        for member in filter(re.compile(r"worksheets/[^/]*\.xml$").search, archive.namelist()):
            xml = pl.Series([archive.read(member).decode(errors="replace")])
            cells = xml.str.extract_all(r' r="[A-Z]{1,3}[0-9]{1,7}"[^>/]*>').explode().drop_nulls()
            row_count = cells.str.extract("([0-9]+)").cast(pl.Int64).to_numpy().max(initial=0)
            column_count = 1 + max(map(parse_column_letters, cells.str.extract("([A-Z]+)").unique()), default=-1)
            validate_expansion(path, len(data), CELL_BYTES * row_count * column_count)


def _convert_sheet(sheet: Sheet) -> Grid | None:
    """Convert the visible columns of `sheet` to a grid, or return None if they are empty."""
    _apply_number_formats(sheet)
    columns = sheet.visible_columns
    filled_rows = (index for index, row in enumerate(sheet.rows) if any(_format_cells(row, columns)))
    if (first_filled_row := next(filled_rows, None)) is None:
        return None
    sample = [_format_cells(row, columns) for row in sheet.rows[first_filled_row : first_filled_row + SAMPLE_ROW_COUNT]]
    header_rows = _extend_header(sheet, first_filled_row + find_header_row(sample, len(columns), sheet.path))
    _fill_merged_ranges(sheet, header_rows)
    header = _build_header(sheet, header_rows)
    _report_hidden_columns(sheet, header)

    body_rows = sheet.rows[header_rows.stop :]
    cells = pl.DataFrame([_format_column(body_rows, index).alias(str(number)) for number, index in enumerate(columns)])
    cells = cells.with_row_index("line", header_rows.stop + 1)
    grid = build_grid([header[index] for index in columns], header_rows.stop, cells, sheet.path)
    fractions = [header[index] for index in columns if _has_decimal_points(body_rows, index)]
    return attrs.evolve(grid, name=sheet.name, decimal_columns=fractions)


def _has_decimal_points(rows: Sequence[Sequence[Any]], index: int) -> bool:
    """Return whether column `index` is numeric cells, in which a point is never a thousands separator."""
    values = [row[index] for row in rows if row[index] is not None]
    return any(type(value) is float for value in values) and all(
        type(value) in (int, float) or DECIMAL_PATTERN.fullmatch(str(value).strip()) for value in values
    )


def _format_cells(row: Sequence[Any], columns: Sequence[int]) -> list[str]:
    return [(format_cell(row[index]) or "").strip() for index in columns]


def _format_column(rows: Sequence[Sequence[Any]], index: int) -> pl.Series:
    values = [row[index] for row in rows]
    is_text = set(map(type, values)) <= {str, type(None)}
    return pl.Series(values if is_text else list(map(format_cell, values)), dtype=pl.String)


def _apply_number_formats(sheet: Sheet) -> None:
    """Replace the numbers in `sheet` that have a digit mask, a percent format or a date before the epoch."""
    formatting, rows, width = sheet.formatting, sheet.rows, sheet.width
    for (row, column), code in formatting.number_formats.items():
        if row < len(rows) and column < width and type(rows[row][column]) in (int, float):
            rows[row][column] = format_number(rows[row][column], code)
    for (row, column), serial in formatting.negative_numbers.items():
        if row < len(rows) and column < width and isinstance(rows[row][column], datetime.time):
            rows[row][column] = convert_negative_date(serial, formatting.date_epoch_year)


def _extend_header(sheet: Sheet, header_index: int) -> range:
    """Return the rows of the header that includes row `header_index`. Merged cells may join several."""
    start, stop = header_index, header_index + 1
    while start > 0 and _is_group_row(sheet, start - 1):
        start -= 1
    while stop < len(sheet.rows) and _is_group_row(sheet, stop - 1):
        stop += 1
    return range(start, stop)


def _is_group_row(sheet: Sheet, row_index: int) -> bool:
    """Return whether row `row_index` has merged headings that the next row subdivides or continues."""
    upper_row, lower_row = sheet.rows[row_index : row_index + 2]
    ranges = [(start, end) for start, end in sheet.merged_ranges if start[0] <= row_index <= end[0]]
    upper_columns = {index for index, value in enumerate(upper_row) if value is not None}
    lower_columns = {index for index, value in enumerate(lower_row) if value is not None}
    spans = [range(start[1], min(end[1] + 1, sheet.width)) for start, end in ranges if end[0] == row_index]
    groups = [span for span in spans if len(lower_columns.intersection(span)) > 1]
    if not groups:
        return False
    if any(end[0] > row_index for _, end in ranges):
        return True
    is_title = len(upper_columns) == 1 and min(upper_columns) <= min(lower_columns)
    ungrouped_columns = upper_columns.difference(*groups)
    has_text_only = all(isinstance(lower_row[index], str) for index in lower_columns)
    return has_text_only and not is_title and not ungrouped_columns & lower_columns


def _fill_merged_ranges(sheet: Sheet, header_rows: range) -> None:
    """Copy each merged value to all columns of its range in the header, and to all rows of its range in the body."""
    if not sheet.merged_ranges:
        return
    # A row that lies wholly inside merged ranges is part of the record above it.
    has_own_values = [any(value is not None for value in row) for row in sheet.rows]
    for (first_row, first_column), (last_row, last_column) in sheet.merged_ranges:
        if not header_rows.start <= first_row < len(sheet.rows) or first_column >= sheet.width:
            continue
        last_filled_column = min(last_column, sheet.width - 1) if first_row in header_rows else first_column
        values = [sheet.rows[first_row][first_column]] * (last_filled_column - first_column + 1)
        for row_index in range(first_row, min(last_row + 1, len(sheet.rows))):
            if has_own_values[row_index]:
                sheet.rows[row_index][first_column : last_filled_column + 1] = values


def _build_header(sheet: Sheet, header_rows: range) -> list[str]:
    """Name each column by its lowest heading or, if those repeat, by all its headings, as in `Home town`."""
    rows = [_format_cells(sheet.rows[index], range(sheet.width)) for index in header_rows]
    headings = [list(dict.fromkeys(filter(None, column))) for column in zip(*rows, strict=True)]
    lowest_headings = [column[-1] for column in headings if column]
    is_unique = len(set(lowest_headings)) == len(lowest_headings)
    return [" ".join(column[-1:] if is_unique else column) for column in headings]


def _report_hidden_columns(sheet: Sheet, header: Sequence[str]) -> None:
    for index in sorted(sheet.formatting.hidden_columns):
        if index < sheet.width and any(row[index] is not None for row in sheet.rows):
            column_name = quote_value(header[index] or xl_col_to_name(index))
            log.info("%s, %s: the hidden column %s is left out", sheet.path, quote_value(sheet.name), column_name)


def _drop_note_sheets(grids: list[Grid]) -> list[Grid]:
    """Drop the `grids` that are cover sheets or remarks. If all are that small, keep the longest."""
    tables = [grid for grid in grids if len(grid.header) > 1 and len(grid.cells) > 1]
    tables = tables or [max(grids, key=lambda grid: len(grid.cells))]
    for grid in grids:
        if grid not in tables:
            log.info("%s: the sheet %s is left out, as it holds no table", grid.origin, quote_value(grid.name))
    return tables


def _validate_formulas(sheet: Sheet, grid: Grid) -> None:
    """Raise if a cell of `grid` is a formula without a stored result. A last row of totals needs none."""
    formulas = sheet.formatting.uncalculated_formulas
    last_row = max((row for row, _ in formulas), default=0)
    total_cells = {
        (row, column)
        for (row, column), formula in formulas.items()
        if row == last_row >= len(sheet.rows) - 1 and AGGREGATE_FORMULA_PATTERN.match(formula)
    }
    cells = [
        (row, column)
        for row, column in formulas.keys() - total_cells
        if row + 1 >= (grid.header_line or 0) and column not in sheet.formatting.hidden_columns
    ]
    if cells:
        row, column = min(cells)
        raise MMEAError(
            f"{sheet.path}, {quote_value(sheet.name)}: the formula in {xl_col_to_name(column)}{row + 1} "
            "has no stored result"
            f" ({len(cells):,} in all). Open the workbook in a spreadsheet program, recalculate it and save it."
        )
