"""Readers of known links: tables (including review decisions and SSSOM), owl:sameAs and OAEI alignments."""

import logging
from pathlib import Path

import polars as pl

from mmea import GraphPair, LinkReader, MMEAError, Verdicts
from mmea_formats.files.cells import Grid
from mmea_formats.files.dispatch import is_table, read_grid
from mmea_formats.files.lines import Lines
from mmea_formats.graphs.rdf import Rdf, read_triples
from mmea_formats.links.decisions import parse_decisions, parse_scores
from mmea_formats.links.resolution import IDENTITY_COLUMNS, find_link_rows, resolve_verdicts
from mmea_formats.links.similarity import is_much_more_similar
from mmea_formats.links.sssom import DIFFERENCE_PREDICATE, EQUIVALENCE_PREDICATES, parse_sssom_rows
from mmea_formats.links.validation import LINK_ENDS
from mmea_formats.writers.linked_data import ALIGNMENT_NAMESPACE

log = logging.getLogger("mmea")

LEFT_HEADERS = ("left", "leftid", "subjectid", "id1", "entity1", "source", "sourceid", "ltableid")
RIGHT_HEADERS = ("right", "rightid", "objectid", "id2", "entity2", "target", "targetid", "rtableid")
OAEI_EQUIVALENCE_PATTERN = r"(?i)^=?$|\b(equivalence|equivrelation)$"
"""The spellings of an OAEI cell's equivalence relation, which is the default."""


class TableLinkReader(LinkReader):
    """A table of links, or SSSOM: the columns `left` and `right` or else the first two, and an optional decision."""

    def recognises(self, source: Path | pl.DataFrame) -> bool:
        """Return whether `source` is a table."""
        return is_table(source) or (isinstance(source, Path) and source.suffix == ".sssom")

    def read(self, source: Path | pl.DataFrame, pair: GraphPair) -> Verdicts:
        """Read the accepted and rejected links of `source` as rows of `pair`."""
        grid = read_grid(source)
        if len(grid.header) > len(LINK_ENDS):
            grid = grid.drop_index_columns()
        cells, left, right = _find_identifier_columns(grid, pair)
        lines = Lines(grid.origin, cells.with_columns(left=left, right=right, stated=True), grid.unit)
        if grid.find_column("predicateid"):
            lines = parse_sssom_rows(grid, lines)
        lines.raise_if_any(pl.col("left").is_null() | pl.col("right").is_null(), "a link needs two identifiers")

        def is_more_similar(mask: pl.Series, baseline_mask: pl.Series) -> bool:
            orientations = (find_link_rows(lines, pair, ends) for ends in (LINK_ENDS, LINK_ENDS[::-1]))
            return any(
                is_much_more_similar(rows[mask.to_numpy()], rows[baseline_mask.to_numpy()], pair)
                for rows in orientations
            )

        text_columns = [
            column
            for column, dtype in cells.schema.items()
            if column not in (left, right, "line") and dtype == pl.String
        ]
        headers = [
            grid.header[int(column)] if cells is grid.cells else f"column {int(column) + 1}" for column in text_columns
        ]
        columns = {header: lines[column] for header, column in zip(headers, text_columns, strict=True)}
        same = parse_decisions(lines, columns, is_more_similar) & lines["stated"]
        lines.warn_if_any(same.is_null(), "has no decision, or a confidence below a half, and is left out")
        identities = {
            name: column
            for name in IDENTITY_COLUMNS
            if (column := grid.find_column(name.replace("_", ""))) in text_columns
        }
        table = lines.table.with_columns(same=same, **identities).drop_nulls("same")
        return resolve_verdicts(Lines(grid.origin, table, grid.unit), pair)


def _find_identifier_columns(grid: Grid, pair: GraphPair) -> tuple[pl.DataFrame, str, str]:
    """Return the cells of `grid` and its left and right column. A header that names an entity of `pair` is a link."""
    cells, left, right = grid.cells, grid.find_column(*LEFT_HEADERS), grid.find_column(*RIGHT_HEADERS)
    if not (left and right):
        if len(grid.header) < len(LINK_ENDS):
            raise MMEAError(f"{grid.origin}: links need two columns, but the table has {len(grid.header)}")
        left, right = "0", "1"
        first_row = pl.Series(grid.header[:2])
        if grid.header_line and any((graph.rows(first_row) >= 0).any() for graph in pair.graphs):
            cells = grid.prepend_header_row()
    if cells.schema[left] != pl.String or cells.schema[right] != pl.String:
        raise MMEAError(f"{grid.origin}: a column of links holds lists instead of identifiers")
    return cells, left, right


class RdfLinkReader(LinkReader):
    """Links in any RDF syntax: owl:sameAs, skos:exactMatch and owl:differentFrom, or an OAEI alignment."""

    def recognises(self, source: Path | pl.DataFrame) -> bool:
        """Return whether `source` is an RDF file."""
        return Rdf().recognises(source)

    def read(self, source: Path | pl.DataFrame, pair: GraphPair) -> Verdicts:
        """Read the accepted and rejected links of `source` as rows of `pair`."""
        assert isinstance(source, Path)
        triples = read_triples(source)
        predicate = pl.col("predicate")
        statements = triples.filter(predicate.is_in([*EQUIVALENCE_PREDICATES, DIFFERENCE_PREDICATE]))
        statements = statements.select(left="subject", right="object", same=predicate != DIFFERENCE_PREDICATE)
        table = pl.concat([_parse_oaei_cells(triples, source), statements])
        if table.is_empty():
            raise MMEAError(f"{source}: holds neither owl:sameAs triples nor OAEI cells with the relation =")
        return resolve_verdicts(Lines(source, table.with_row_index("line", 1), "link"), pair, symmetric=True)


def _parse_oaei_cells(triples: pl.DataFrame, source: Path) -> pl.DataFrame:
    """Return `left`, `right` and `same` for the OAEI equivalence cells in the `triples` of `source`."""

    def select_property(local_name: str, column: str) -> pl.DataFrame:
        spellings = [ALIGNMENT_NAMESPACE + local_name, ALIGNMENT_NAMESPACE.rstrip("#") + local_name]
        matches = triples.filter(pl.col("predicate").is_in(spellings))
        return matches.select("subject", pl.col("object").str.strip_chars().alias(column))

    cells = select_property("entity1", "left").join(
        select_property("entity2", "right"), "subject", maintain_order="left"
    )
    for name in ("relation", "measure"):
        cells = cells.join(select_property(name, name), "subject", "left", maintain_order="left")
    cells = cells.with_columns(same=parse_scores(cells["measure"], is_probability=False))
    equivalences = cells.filter(pl.col("relation").fill_null("=").str.contains(OAEI_EQUIVALENCE_PATTERN))
    if skipped_count := len(cells) - len(equivalences):
        log.warning("%s: %d cells have a relation other than =, and are left out", source, skipped_count)
    return equivalences.select("left", "right", "same")
