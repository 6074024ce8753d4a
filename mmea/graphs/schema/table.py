"""A table as a reader returns it, and the options that control its interpretation."""

import logging
from collections.abc import Mapping, Sequence

import attrs
import polars as pl

from mmea.graphs.model.layout import StoredSchemaContext
from mmea.support.errors import MMEAError

log = logging.getLogger("mmea")


@attrs.frozen
class ForeignKey:
    """A constraint: `columns` hold the values of `referenced_columns` in the table named `table`."""

    columns: tuple[str, ...]
    table: str
    referenced_columns: tuple[str, ...]


@attrs.frozen(eq=False)
class Table:
    """A table with a row for each entity. Its schema is inferred together with the graph's other tables."""

    origin: str
    """The name of the file or sheet in messages."""
    cells: pl.DataFrame
    """Columns of text or of lists of text, with null for an empty cell. The column "" holds saved row numbers."""
    name: str = ""
    """The name by which options and foreign keys refer to the table."""
    key: str | None = None
    """The key column, if the format or the user declares one."""
    references: Mapping[str, str | None] = attrs.field(factory=dict)
    """The columns that are declared to hold keys, each with the name of its target table or None."""
    lines: pl.Series | None = None
    """The line number of each row in its file."""
    kinds: Mapping[str, str] = attrs.field(factory=dict)
    """The kinds that the format declares, by column: `number`, `date`, `place` or `url`."""
    primary_key: tuple[str, ...] = ()
    """The columns of a composite primary key. `key` takes precedence."""
    foreign_keys: Sequence[ForeignKey] = ()
    """The declared foreign keys, which may be composite and may reference any columns."""
    database: str = ""
    """The database that holds the table, if any. Its tables without a relation to its main table are left out."""

    def report_rows(self, mask: pl.Series, cause: str, is_error: bool = False) -> None:
        """Report `cause` for the first row under `mask`, if any: as an error if `is_error`, and else as a warning."""
        rows = mask.arg_true()
        if rows.is_empty():
            return
        location = f"row {rows[0] + 1}" if self.lines is None else f"line {self.lines[rows[0]]}"
        if len(rows) > 1:
            location += f" (and {len(rows) - 1:,} more)"
        message = f"{self.origin}, {location}: {cause}"
        if is_error:
            raise MMEAError(message)
        log.warning("%s", message)


@attrs.frozen
class ReadOptions:
    """The options for reading one graph."""

    key: str | None = None
    types: Mapping[str, str] = attrs.field(factory=dict)
    ignore: tuple[str, ...] = ()
    encoding: str | None = None
    stored_context: StoredSchemaContext | None = None
    """The schema of the stored records, if the graph is a new batch of them."""
    known_columns: tuple[str, ...] = ()
    """The columns of the stored records. A column that differs from one only in its spelling is renamed to it."""
    option_prefix: str = ""
    """The prefix of the command's options for this graph, such as `left_`, for messages."""
