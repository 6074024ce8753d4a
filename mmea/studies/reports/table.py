"""The format-independent model of a report's table."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from mmea.studies.reports.estimates import Estimate

Cell = str | float | Estimate | None


class FormattedCell(NamedTuple):
    """The text of a cell. `margin` is empty if the value has no confidence interval."""

    value: str
    margin: str = ""
    is_bold: bool = False


@attrs.frozen
class Column:
    """The title and the formatting of a column."""

    title: str
    number_format: str = ""
    """The format specification of its numbers. It is empty for a text column."""
    is_detail: bool = False
    """Whether it describes the method. A narrow page shows it under the method's name, so that results come first."""

    def format_cell(self, cell: Cell) -> FormattedCell:
        """Return the text of `cell`."""
        if isinstance(cell, Estimate):
            margin = "" if cell.margin is None else format(cell.margin, self.number_format.lstrip("+z"))
            return FormattedCell(format(cell.mean, self.number_format), margin, cell.is_bold)
        if cell is None or isinstance(cell, str):
            return FormattedCell(cell or "")
        return FormattedCell(format(cell, self.number_format))


@attrs.frozen
class Row:
    """A row of measured results, or of a paper's if `is_published`."""

    cells: Sequence[Cell]
    is_published: bool = False


@attrs.frozen
class RowGroup:
    """Rows under one heading. In CSV, each row repeats `keys` instead of the heading."""

    heading: str
    keys: dict[str, Cell]
    rows: list[Row]


def _drop_empty_groups(groups: list[RowGroup]) -> list[RowGroup]:
    return [group for group in groups if group.rows]


@attrs.frozen
class ReportTable:
    """A captioned table. Its length is its number of rows and headings."""

    name: str
    title: str
    caption: str
    columns: list[Column]
    groups: list[RowGroup] = attrs.field(converter=_drop_empty_groups)

    def __len__(self) -> int:
        return sum(len(group.rows) + bool(group.heading) for group in self.groups)

    @property
    def margin_mask(self) -> list[bool]:
        """For each column, whether any of its cells has a confidence interval."""
        columns = zip(*(row.cells for group in self.groups for row in group.rows), strict=True)
        return [any(isinstance(cell, Estimate) and cell.margin is not None for cell in cells) for cells in columns]

    def format_row(self, row: Row) -> list[FormattedCell]:
        """Return the text of each cell of `row`."""
        return [column.format_cell(cell) for column, cell in zip(self.columns, row.cells, strict=True)]

    def format_details(self, row: Row) -> str:
        """Return the cells of `row` in the detail columns, one per line."""
        cells = zip(self.columns, self.format_row(row), strict=True)
        return "\n".join(f"{column.title}: {cell.value}" for column, cell in cells if column.is_detail and cell.value)
