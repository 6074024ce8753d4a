"""Checks of links between records whose identifiers are row numbers, which change when rows are inserted."""

import logging
from itertools import product

import numpy as np
import polars as pl

from mmea import FORMULA, FingerprintIndex, Graph, GraphPair, Indices, Links, MMEAError, find_numbered_records
from mmea_formats.files.lines import Lines
from mmea_formats.links.similarity import MAX_SAMPLE_SIZE, is_much_more_similar

log = logging.getLogger("mmea")

MAJORITY_SHARE = 0.5
ROW_OFFSETS = (0, 1, -1, 2, -2, 3, -3)
"""The shifts of row numbers that are tried on a file with neither fingerprints nor names."""


def relocate_rows(lines: Lines, end: str, rows: Indices, graph: Graph) -> Indices:
    """Return the rows of `graph` that the column `end` of `lines` refers to, or -1 for a record that is gone.

    `rows` is the result of looking up the identifiers. It is corrected by the column `{end}_fingerprint`, or else
    validated by the column `{end}_name`.
    """
    is_numbered = find_numbered_records(graph)
    if not is_numbered.any():
        return rows
    has_fingerprint = lines[f"{end}_fingerprint"].is_not_null().to_numpy()
    _validate_names(lines, end, np.where(has_fingerprint | ~is_numbered[rows], -1, rows), graph)
    indices = np.flatnonzero(has_fingerprint & ((rows < 0) | is_numbered[rows]))
    if not len(indices):
        return rows
    relocated = rows.copy()
    relocated[indices] = _match_fingerprints(
        Lines(lines.path, lines.table[indices], lines.unit), end, rows[indices], graph
    )
    return relocated


def _match_fingerprints(lines: Lines, end: str, rows: Indices, graph: Graph) -> list[int]:
    """Return the row of `graph` that has each fingerprint in `lines`; `rows` are those that the identifiers name."""
    index = FingerprintIndex(graph)
    records = list(zip(lines[end], lines[f"{end}_fingerprint"], rows.tolist(), strict=True))
    matches = [index.find_rows(identifier, fingerprint) for identifier, fingerprint, _ in records]
    is_unmoved = [row in matched for (_, _, row), matched in zip(records, matches, strict=True)]
    moved_count = sum(bool(matched) and not unmoved for matched, unmoved in zip(matches, is_unmoved, strict=True))
    # Row numbers break ties, and identify an edited record, only while the other records are where they were.
    is_order_unchanged = not moved_count and sum(is_unmoved) >= MAJORITY_SHARE * len(records)
    lines.raise_if_any(
        pl.Series([len(matched) > 1 and not is_order_unchanged for matched in matches]),
        f"rows have moved, and several records have the values that {{{end}}} had. "
        "Compare the columns that the decision was made with, or remove this line.",
    )
    if moved_count:
        log.info("%s: %d %s records have new row numbers, and were found by their values", lines.path, moved_count, end)

    def select_row(fingerprint: str, row: int, matched: list[int]) -> int:
        if matched:
            return row if row in matched else matched[0]
        is_edited = is_order_unchanged and row >= 0 and index.compute_agreement(row, fingerprint) > MAJORITY_SHARE
        return row if is_edited else -1

    return [select_row(*record[1:], matched) for record, matched in zip(records, matches, strict=True)]


def _validate_names(lines: Lines, end: str, rows: Indices, graph: Graph) -> None:
    """Raise an error if the column `{end}_name` names another record than `rows`, in which -1 is not checked."""
    if graph.names is None or not lines[f"{end}_name"].count():
        return
    names, stated_names = _normalize_names(graph.names), _normalize_names(lines[f"{end}_name"])
    differs = (stated_names != names.gather(rows.clip(0))).fill_null(stated_names.is_not_null()) & pl.Series(rows >= 0)
    cause = f"the {end} row {{{end}}} is not named {{{end}_name}}"
    lines.raise_if_any(
        differs & stated_names.is_in(names.implode()),
        f"{cause}, but another row is: the row numbers have changed. "
        "Use the table that these links were made for, or give it a key column.",
    )
    lines.warn_if_any(differs, f"{cause}, and neither is any other. Check that the row numbers have not changed.")


def validate_row_offsets(lines: Lines, links: Links, pair: GraphPair) -> None:
    """Raise an error if the accepted `links` of `lines` look random, but not with their row numbers shifted."""
    links = links[:MAX_SAMPLE_SIZE]
    sides = list(zip(pair.graphs, links.T, strict=True))
    offsets = [ROW_OFFSETS if find_numbered_records(graph)[rows].all() else (0,) for graph, rows in sides]
    if not len(links) or offsets == [(0,), (0,)]:
        return
    mismatched = np.column_stack([links[:, 0], np.roll(links[:, 1], len(links) // 2)])
    if is_much_more_similar(links, mismatched, pair):
        return
    shifted_rows = [
        {offset: _shift_rows(graph, rows, offset) for offset in side_offsets}
        for (graph, rows), side_offsets in zip(sides, offsets, strict=True)
    ]
    for left_offset, right_offset in product(*offsets):
        shifted = np.column_stack([shifted_rows[0][left_offset], shifted_rows[1][right_offset]])
        # Within one graph, a shift can pair a record with itself.
        shifted = shifted[(shifted[:, 0] != shifted[:, 1]) | (pair.left is not pair.right)]
        if is_much_more_similar(shifted, links, pair):
            raise MMEAError(
                f"{lines.path}: its links join dissimilar rows, but similar ones with the left row numbers shifted by "
                f"{left_offset} and the right by {right_offset}: the row numbers have changed. "
                "Use the table that these links were made for, or give it a key column."
            )


def _shift_rows(graph: Graph, rows: Indices, offset: int) -> Indices:
    """Return the rows of `graph` whose row numbers are `offset` higher than those of `rows`, or -1."""
    if not offset:
        return rows
    parts = (identifier.rpartition("/") for identifier in graph.entities.gather(rows))
    return graph.rows(pl.Series([f"{source}{slash}{int(number) + offset}" for source, slash, number in parts]))


def _normalize_names(names: pl.Series) -> pl.Series:
    """Return `names` without the differences that a table writer or a spreadsheet introduces."""
    names = names.str.replace_all(r"\s+", " ").str.strip_chars().str.replace(FORMULA, "'$1")
    return names.str.strip_chars_start("'").str.to_lowercase().replace("", None)
