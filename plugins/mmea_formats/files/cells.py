"""Tables as grids of text, and detection of their header row."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import attrs
import polars as pl

from mmea import MMEAError
from mmea_formats.files.decoding import MAX_WIDTH, quote_value

log = logging.getLogger("mmea")

SAMPLE_ROW_COUNT = 300
"""The number of rows from which the separator and the header are inferred."""
INDEX_NAMES = ("", "Unnamed: 0", "__index_level_0__")
"""The column names under which pandas and R save row numbers."""
CELL_BYTES = 8
"""The size that a cell, even an empty one, counts toward the expansion limit."""
INTEGER_PATTERN = "^[0-9]+$"
DATE_OR_EMAIL_PATTERN = r"^[0-9]{1,4}[./-][0-9]{1,2}[./-][0-9]{1,4}$|^\S+@\S+$"


@attrs.frozen(eq=False)
class Grid:
    """The cells of a table as typed, with null for an empty cell."""

    origin: Path
    header: list[str]
    """The column names. They are a data row if `lacks_header` is true."""
    cells: pl.DataFrame
    """The columns `line`, "0", "1" and so on. A cell may be a list if the format has lists."""
    header_line: int | None = None
    """The line number of the header, or None if the format stores the column names apart from the data."""
    name: str = ""
    """The name of the sheet or table, if the file can hold several."""
    key: str | None = None
    """The primary key, if the file declares one."""
    decimal_columns: Sequence[str] = ()
    """The columns that the format stores as decimal numbers, in which a point is no thousands separator."""

    @property
    def unit(self) -> str:
        """The word for a record's position in messages."""
        return "line" if self.header_line else "row"

    def find_column(self, *names: str) -> str | None:
        """Return the column of `cells` for the first of `names` in the header, ignoring case and punctuation."""
        normalized_header = ["".join(filter(str.isalnum, name.lower())) for name in self.header]
        return next((str(normalized_header.index(name)) for name in names if name in normalized_header), None)

    def is_index(self, index: int) -> bool:
        """Return whether column `index` holds row numbers that pandas or R saved."""
        column = self.cells[str(index)]
        if self.header[index] not in INDEX_NAMES or column.dtype != pl.String:
            return False
        return bool(column.str.contains(INTEGER_PATTERN).all())

    def select_columns(self, indices: Sequence[int]) -> Grid:
        """Return a grid of the columns at `indices`."""
        columns = [pl.col(str(old_index)).alias(str(new_index)) for new_index, old_index in enumerate(indices)]
        header = [self.header[index] for index in indices]
        return attrs.evolve(self, header=header, cells=self.cells.select("line", *columns))

    def drop_index_columns(self) -> Grid:
        """Return the grid without its columns of saved row numbers."""
        return self.select_columns([index for index in range(len(self.header)) if not self.is_index(index)])

    def to_named_frame(self) -> pl.DataFrame:
        """Return the cells under unique column names. Saved row numbers get the empty name."""
        columns: dict[str, pl.Series] = {}
        for index, heading in enumerate(self.header):
            name = "" if self.is_index(index) else " ".join(heading.split()) or f"column {index + 1}"
            if re.fullmatch(r"\*|\^.*\$", name):  # polars would parse it as a column selector
                name = f"({name})"
            if name not in columns:
                columns[name] = self.cells[str(index)]
            elif name:
                columns[f"{name} ({index + 1})"] = self.cells[str(index)]
        return pl.DataFrame(columns)

    def lacks_header(self) -> bool:
        """Return whether `header` is a data row, with a number, date or email address like those below it."""
        if not self.header_line or self.cells.is_empty() or self.header[:2] == ["0", "1"]:
            return False
        patterns = [INTEGER_PATTERN, *[DATE_OR_EMAIL_PATTERN] * (len(self.header) - 1)]
        return any(
            re.search(pattern, name) and self.cells[str(index)].head(SAMPLE_ROW_COUNT).str.contains(pattern).all()
            for index, (name, pattern) in enumerate(zip(self.header, patterns, strict=True))
        )

    def prepend_header_row(self) -> pl.DataFrame:
        """Return the cells with `header` as their first row."""
        first_row = {str(index): name or None for index, name in enumerate(self.header)} | {"line": self.header_line}
        return pl.concat([pl.DataFrame([first_row], self.cells.schema), self.cells])


def validate_width(path: Path, column_count: int) -> None:
    """Raise if the `column_count` of the table in `path` exceeds `MAX_WIDTH`."""
    if column_count > MAX_WIDTH:
        raise MMEAError(f"{path}: has {column_count:,} columns, which exceeds the limit of {MAX_WIDTH:,}")


def strip_cells(cells: pl.DataFrame) -> pl.DataFrame:
    """Strip whitespace from `cells`, replace empty strings with null, and drop empty rows."""
    cells = cells.with_columns(pl.col(pl.String).str.strip_chars())
    text_columns = cells.select(pl.col(pl.String))
    cells = cells.with_columns(column.set(mask, None) for column in text_columns if (mask := column == "").any())
    return cells.filter(pl.any_horizontal(False, pl.exclude("line").is_not_null()))


def count_filled_cells(row: Sequence[str]) -> int:
    """Count the cells of `row` that are not blank."""
    return sum(bool(cell.strip()) for cell in row)


def find_header_row(rows: Sequence[Sequence[str]], width: int, path: Path) -> int:
    """Return the index of the first of `rows` that fills too many of the `width` columns to be a title or comment."""
    used_column_count = len({index for row in rows for index, cell in enumerate(row[:width]) if cell.strip()})
    filled_counts = [count_filled_cells(row) for row in rows]
    filled_rows = [index for index, count in enumerate(filled_counts) if count]
    if not filled_rows:
        raise MMEAError(f"{path}: is empty")
    uncommented_rows = [index for index in filled_rows if not rows[index][0].startswith("# ")]
    if used_column_count == 1:  # only an empty row separates a title from a single column
        candidates = [
            index for index in uncommented_rows[1:4] if not filled_counts[index - 1] and index + 1 in filled_rows
        ]
        candidates = candidates or uncommented_rows
    else:
        candidates = [
            index
            for index in uncommented_rows
            if filled_counts[index] > max(1, used_column_count // 2)
            and (len(rows[index]) >= width or filled_counts[index] >= used_column_count)
        ]
    header_index = (candidates or filled_rows)[0]
    titles = [rows[index] for index in filled_rows if index < header_index and not rows[index][0].startswith("#")]
    if titles:
        log.info("%s: the table starts below the title %s", path, quote_value("".join(titles[0])))
    return header_index


def build_grid(header: Sequence[str], header_line: int, cells: pl.DataFrame, path: Path) -> Grid:
    """Build a grid of `cells` without empty columns, and without the repeats of `header` in concatenated files."""
    names = [name.strip() for name in header]
    is_header = pl.all_horizontal(pl.col(str(index)).eq_missing(name or None) for index, name in enumerate(names))
    grid = Grid(path, names, strip_cells(cells).filter(~is_header), header_line)
    return grid.select_columns([index for index, name in enumerate(names) if name or grid.cells[str(index)].count()])
