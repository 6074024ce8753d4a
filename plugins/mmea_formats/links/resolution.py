"""The resolution of a links file's identifiers to rows of the graphs."""

import logging

import numpy as np
import polars as pl

from mmea import FORMULA, Graph, GraphPair, Indices, Links, Verdicts, no_links, positions
from mmea_formats.files.lines import Lines
from mmea_formats.links.relocation import relocate_rows, validate_row_offsets
from mmea_formats.links.similarity import is_much_more_similar
from mmea_formats.links.validation import LINK_ENDS, LINK_STRUCT, resolve_links
from mmea_formats.writers.iris import DEFAULT_BASE_IRIS, convert_to_iri, escape_non_ascii

log = logging.getLogger("mmea")

IDENTITY_COLUMNS = ("left_fingerprint", "right_fingerprint", "left_name", "right_name")
"""The optional columns that identify a record whose identifier is a row number."""


def _find_entity_rows(identifiers: pl.Series, graph: Graph, base_iri: str) -> Indices:
    """Return the rows of `identifiers` in `graph`, as typed or as a writer with `base_iri` spells them; else -1."""
    rows = graph.rows(identifiers)
    if (rows >= 0).all():
        return rows
    identifiers = identifiers.str.replace("^<(.*)>$", "$1")
    iris = pl.Series([convert_to_iri(entity, base_iri) for entity in graph.entities])
    ascii_iris = pl.Series([escape_non_ascii(iri) for iri in iris])
    escaped = graph.entities.str.replace(FORMULA, "'$1")
    for spellings in (graph.entities, iris, ascii_iris, escaped):
        rows = np.where(rows < 0, positions(identifiers, spellings.set(spellings.is_duplicated(), None)), rows)
    return rows


def find_link_rows(lines: Lines, pair: GraphPair, columns: tuple[str, ...]) -> Links:
    """Return the rows of `pair` that the two `columns` of `lines` name, the left graph's first; else -1."""
    sides = zip(columns, pair.graphs, DEFAULT_BASE_IRIS.values(), strict=True)
    return np.column_stack([_find_entity_rows(lines[column], graph, base_iri) for column, graph, base_iri in sides])


def _are_columns_swapped(lines: Lines, pair: GraphPair, forward: Links, backward: Links) -> bool:
    """Return whether the rows `backward`, of the swapped columns of `lines`, are right instead of `forward`."""
    if lines["left_fingerprint"].count() or lines["right_fingerprint"].count():
        return False
    forward_count, backward_count = ((rows.min(axis=1) >= 0).sum() for rows in (forward, backward))
    same = lines["same"].to_numpy()
    # Where both graphs have the same identifiers, only the records' similarity shows the orientation.
    if backward_count > forward_count:
        return not is_much_more_similar(forward[same], backward[same], pair)
    return bool(backward_count >= forward_count / 2) and is_much_more_similar(backward[same], forward[same], pair)


def _orient_links(lines: Lines, pair: GraphPair, symmetric: bool) -> tuple[Links, tuple[str, ...]]:
    """Return the rows of `pair` that `lines` names, and its columns with the left graph's first."""
    columns = LINK_ENDS
    forward = find_link_rows(lines, pair, columns)
    if forward.min() >= 0:
        # A failed lookup respells every entity, so a file that resolves is tried swapped only as typed.
        backward = np.column_stack([pair.left.rows(lines["right"]), pair.right.rows(lines["left"])])
    else:
        backward = find_link_rows(lines, pair, columns[::-1])
    if _are_columns_swapped(lines, pair, forward, backward):
        log.warning("%s: its links name the right graph's entities first, so its columns are swapped", lines.path)
        forward, backward, columns = backward, forward, columns[::-1]
    keeps_orientation = (forward.min(axis=1, keepdims=True) >= 0) | (not symmetric)
    return np.where(keeps_orientation, forward, backward), columns


def _relocate_links(lines: Lines, pair: GraphPair, rows: Links, columns: tuple[str, ...]) -> Links:
    """Return `rows`, which the `columns` of `lines` name, corrected for row numbers that have changed."""
    sides = zip(columns, rows.T, pair.graphs, strict=True)
    relocated = np.column_stack([relocate_rows(lines, column, side_rows, graph) for column, side_rows, graph in sides])
    # Of two exact copies, one is gone if both now resolve to the same record.
    is_collapsed = (pair.left is pair.right) & (relocated[:, 0] == relocated[:, 1]) & (rows[:, 0] != rows[:, 1])
    return np.where(is_collapsed[:, None], -1, relocated)


def resolve_verdicts(lines: Lines, pair: GraphPair, symmetric: bool = False) -> Verdicts:
    """Return the verdicts in the column `same` of `lines` on the links that name an entity of each graph of `pair`.

    The columns may be swapped in the whole file, or, if `symmetric`, in any single link.
    """
    if lines.table.is_empty():
        return Verdicts(no_links())
    absent_columns = {name: pl.lit(None, pl.String) for name in IDENTITY_COLUMNS if name not in lines.table}
    lines = Lines(lines.path, lines.table.with_columns(**absent_columns), lines.unit)
    rows, columns = _orient_links(lines, pair, symmetric)
    rows = _relocate_links(lines, pair, rows, columns)
    is_resolved = rows.min(axis=1) >= 0
    report_unresolved = lines.warn_if_any if is_resolved.any() else lines.raise_if_any
    template = "the link of {left} and {right} does not name an entity of each graph, and cannot be used"
    report_unresolved(pl.Series(~is_resolved), template)

    rows = rows[is_resolved]
    table = lines.table.filter(is_resolved).with_columns(
        left=pair.left.entities.gather(rows[:, 0]), right=pair.right.entities.gather(rows[:, 1])
    )
    is_contradiction = pl.col("same") != pl.col("same").first().over(LINK_STRUCT)
    Lines(lines.path, table, lines.unit).raise_if_any(
        is_contradiction, "{left} and {right} are both accepted and rejected"
    )
    rejected = np.unique(rows[~table["same"].to_numpy()], axis=0)
    accepted = resolve_links(Lines(lines.path, table.filter("same"), lines.unit), pair)
    if not any(lines[name].count() for name in IDENTITY_COLUMNS):
        validate_row_offsets(lines, accepted, pair)
    unresolved = lines.table.filter(~is_resolved)
    unresolved_count = len(unresolved.filter("same").unique(LINK_ENDS))
    return Verdicts(accepted, rejected, unresolved_count, _list_decisions(unresolved, columns))


def _list_decisions(table: pl.DataFrame, columns: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Return the rows of `table` as `Verdicts.unresolved_decisions`; `columns` has the left graph's first."""
    decision = pl.when("same").then(pl.lit("accept")).otherwise(pl.lit("reject"))
    fingerprints = [pl.col(f"{column}_fingerprint").fill_null("") for column in columns]
    return table.select(*columns, decision, *fingerprints).rows()
