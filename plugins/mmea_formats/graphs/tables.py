"""The reader for tables with a row for each triple or for each entity."""

import logging
from pathlib import Path
from typing import Literal

import attrs
import polars as pl

import mmea
from mmea import GraphReader, MMEAError, Statements, unknown
from mmea_formats.files.cells import Grid
from mmea_formats.files.databases import DatabaseGrid
from mmea_formats.files.decoding import quote_value
from mmea_formats.files.dispatch import is_table, read_grids
from mmea_formats.files.lines import Lines
from mmea_formats.graphs.datatypes import build_typed_statements

log = logging.getLogger("mmea")

TRIPLE_COLUMN_NAMES = (
    ("subject", "subj", "s", "head", "h", "entity", "source", "src", "from", "node1"),
    ("predicate", "pred", "p", "relation", "rel", "r", "attribute", "property", "edge"),
    ("object", "obj", "o", "tail", "t", "value", "target", "dst", "to", "node2"),
)
QUOTED_LITERAL_PATTERN = r'(?s)^(".*")(?:\^\^\S+|@[A-Za-z0-9-]+)?$'
OBJECT_COLUMN = pl.col("object")
NODE_TERM_PATTERN = "^(<.*>|_:.*)$"
TRIPLE_WIDTH = 3
MAX_DISTINCT_SUBJECT_FRACTION, MAX_DISTINCT_PREDICATE_FRACTION = 0.8, 0.5
MIN_PREDICATE_ROW_COUNT = 3
MIN_UNIFORM_PREDICATE_FRACTION = 0.7
"""The fraction of predicates whose objects must either all have digits or all have none."""


class Table(GraphReader):
    """CSV, Parquet, JSON, a workbook, a database or a data frame, with a row for each triple or for each entity.

    Args:
        layout: What a row holds. By default it is inferred from the header and the content.
        id: The column of identifiers. By default it is inferred from the names and the content.
        relations: Columns or predicates whose values are identifiers, if that is not inferred.
        table: The one sheet, database table or view, or path of JSON records to read. By default all but views.
        encoding: The encoding of a text file. By default UTF-8, UTF-16 or Windows-1252, whichever fits.
    """

    layout: Literal["triples", "entities"] | None = None
    id: str | None = None
    relations: tuple[str, ...] = ()
    table: str | None = None
    encoding: str | None = None

    def recognises(self, source: Path | pl.DataFrame) -> bool:
        """Check whether `source` is a data frame or a file in a tabular format."""
        return is_table(source, self.encoding)

    def read(self, source: Path | pl.DataFrame) -> list[Statements | mmea.Table]:
        """Read each selected table of `source` as triples or as records."""
        parts = [self._convert_grid(grid) for grid in read_grids(source, self.encoding, self.table)]
        names = {
            *(part.cells.columns if isinstance(part, mmea.Table) else part.table["predicate"].unique())
            for part in parts
        }
        if unknown_names := {*self.relations, *filter(None, [self.id])} - names:
            raise unknown(parts[0].origin, "column or predicate", min(unknown_names), names)
        return parts

    def _convert_grid(self, grid: Grid) -> Statements | mmea.Table:
        if self.layout == "entities" or self.id or grid.key or _has_constraints(grid):
            return self._build_table(grid)
        triples = self._extract_triples(grid.drop_index_columns() if len(grid.header) > TRIPLE_WIDTH else grid)
        if triples is None:
            return self._build_table(grid)
        is_relation = pl.col("predicate").is_in(self.relations)
        triples = triples.with_columns(entity=pl.when(is_relation).then(True).otherwise("entity"))
        return build_typed_statements(str(grid.origin), triples)

    def _extract_triples(self, grid: Grid) -> pl.DataFrame | None:
        """Return the triples of `grid`, or None if it holds records."""
        columns, cells = [grid.find_column(*names) for names in TRIPLE_COLUMN_NAMES], grid.cells
        if not all(columns) or (len(grid.header) > TRIPLE_WIDTH and grid.find_column("id") and not self.layout):
            if self.layout and len(grid.header) < TRIPLE_WIDTH:
                raise MMEAError(f"{grid.origin}: triples need three columns, and it has {len(grid.header)}")
            if not (self.layout or _looks_like_triples(grid)):
                return None
            columns = ["0", "1", "2"]
            if not self.layout:
                message = "%s: is read as triples. The reader `{use: table, layout: entities}` reads records."
                log.info(message, grid.origin)
            if grid.header_line and _is_header_a_triple(grid):
                cells = grid.prepend_header_row()
        if unused := [name for index, name in enumerate(grid.header) if str(index) not in columns]:
            log.info("%s: is read as triples, without the columns %s", grid.origin, ", ".join(map(quote_value, unused)))
        if any(cells.schema[str(column)] != pl.String for column in columns):
            raise MMEAError(f"{grid.origin}: a column of triples holds lists")
        triples = cells.select("line", subject=columns[0], predicate=columns[1], object=columns[2])
        lines = Lines(grid.origin, triples, grid.unit)
        lines.raise_if_any(
            pl.col("subject").is_null() | pl.col("predicate").is_null(), "lacks a subject or a predicate"
        )
        return _parse_terms(triples.drop("line"))

    def _build_table(self, grid: Grid) -> mmea.Table:
        """Convert `grid` to a table with a row for each entity."""
        if grid.lacks_header():
            log.info("%s: has no header, so its columns are numbered", grid.origin)
            header = [f"column {index + 1}" for index in range(len(grid.header))]
            grid = attrs.evolve(grid, header=header, cells=grid.prepend_header_row())
        cells = grid.to_named_frame()
        table = mmea.Table(
            f"{grid.origin}, {quote_value(grid.name)}" if grid.name else str(grid.origin),
            cells,
            name=grid.name or grid.origin.name.partition(".")[0],
            key=self.id if self.id in cells.columns else grid.key,
            references=dict.fromkeys(self.relations),
            lines=grid.cells["line"] if grid.header_line else None,
            kinds={name: "number" for name in grid.decimal_columns if name in cells and _has_fractions(cells[name])},
        )
        return _add_constraints(table, grid) if isinstance(grid, DatabaseGrid) else table


def _has_constraints(grid: Grid) -> bool:
    """Check whether `grid` is a database table with a simple primary key or a foreign key, and so holds no triples."""
    return isinstance(grid, DatabaseGrid) and (len(grid.primary_key) == 1 or bool(grid.foreign_keys))


def _add_constraints(table: mmea.Table, grid: DatabaseGrid) -> mmea.Table:
    """Copy the constraints of `grid` to `table`, whose column names have normalized whitespace."""

    def normalize_names(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(" ".join(name.split()) for name in names)

    primary_key = normalize_names(grid.primary_key)
    is_simple_key = len(primary_key) == 1 and primary_key[0] in table.cells
    return attrs.evolve(
        table,
        key=table.key or (primary_key[0] if is_simple_key else None),
        primary_key=primary_key,
        foreign_keys=[attrs.evolve(key, columns=normalize_names(key.columns)) for key in grid.foreign_keys],
        database=str(grid.origin),
    )


def _has_fractions(column: pl.Series) -> bool:
    """Check whether `column` has a decimal point. Integers stored as floats may be codes, dates or phone numbers."""
    return column.dtype == pl.String and bool(column.str.contains(".", literal=True).any())


def _looks_like_triples(grid: Grid) -> bool:
    """Check whether `grid` has three columns, no key among them, and few distinct values in the second."""
    if len(grid.header) != TRIPLE_WIDTH or grid.find_column("id", "identifier") or pl.List in grid.cells.dtypes:
        return False
    subjects, predicates = grid.cells["0"], grid.cells["1"]
    if predicates.str.contains("^<?https?://").all() and grid.header[1].lstrip("<").startswith("http"):
        return _is_header_a_triple(grid) and (not subjects.is_unique().all() or "://" in grid.header[0])
    if grid.header_line and grid.header[1] in predicates and _is_header_a_triple(grid):
        return True
    if subjects.n_unique() >= MAX_DISTINCT_SUBJECT_FRACTION * len(subjects):
        return False
    if predicates.n_unique() >= MAX_DISTINCT_PREDICATE_FRACTION * len(predicates):
        return False
    # Names and towns repeat too, but triples have typed predicates, objects that are subjects, or coded subjects.
    profiles = grid.cells.group_by("1").agg(pl.col("2").str.contains("[0-9]").mean(), pl.len())
    digit_fractions = profiles.filter(pl.col("len") >= MIN_PREDICATE_ROW_COUNT)["2"].to_list()
    uniform_count = digit_fractions.count(0) + digit_fractions.count(1)
    is_typed = {0, 1} <= set(digit_fractions) and uniform_count > MIN_UNIFORM_PREDICATE_FRACTION * len(digit_fractions)
    is_linked = len(grid.cells.filter(pl.col("2").is_in(subjects.implode()))) > len(subjects) / 20
    return is_typed or is_linked or bool(subjects.str.contains(r"^\S*[0-9:]\S*$").all())


def _is_header_a_triple(grid: Grid) -> bool:
    """Check whether the header of `grid` is a data row: it opens with an identifier, or recurs in its column."""
    recurs = any(name in grid.cells[str(index)] for index, name in enumerate(grid.header[:TRIPLE_WIDTH]))
    is_numeric = grid.header[0].isdigit() and grid.cells["0"].str.contains("^[0-9]+$").all()
    return "://" in grid.header[0] or is_numeric or recurs


def _parse_terms(triples: pl.DataFrame) -> pl.DataFrame:
    """Add `entity` and `datatype` to `triples`, from N-Triples syntax or if all terms are integer identifiers."""
    subjects = triples["subject"]
    if subjects.str.contains(NODE_TERM_PATTERN).all() and subjects.str.starts_with("<").any():
        literal = OBJECT_COLUMN.str.extract(QUOTED_LITERAL_PATTERN)
        unquoted = literal.str.json_path_match("$").fill_null(literal.str.slice(1).str.strip_suffix('"'))
        return triples.select(
            pl.col("subject", "predicate").str.replace("^<(.*)>$", "$1"),
            object=pl.coalesce(unquoted, OBJECT_COLUMN.str.replace("^<(.*)>$", "$1")),
            entity=OBJECT_COLUMN.str.contains(NODE_TERM_PATTERN).fill_null(False),
            datatype=OBJECT_COLUMN.str.extract(r'"\^\^<?([^\s">]+)>?$'),
        )
    is_numeric = triples.select(pl.all_horizontal(pl.col("subject", "object").str.contains("^[0-9]+$")).all()).item()
    is_linked = is_numeric and triples["object"].is_in(subjects.implode()).sum() >= len(triples) / 2
    return triples.with_columns(
        entity=pl.lit(True if is_linked else None, pl.Boolean), datatype=pl.lit(None, pl.String)
    )
