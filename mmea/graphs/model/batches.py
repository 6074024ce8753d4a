"""Assignment of the entities of a new batch to rows of a stored graph."""

from collections.abc import Collection

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea.graphs.model.graph import Graph, Indices, positions
from mmea.graphs.model.layout import list_numbered_prefixes
from mmea.support.errors import MMEAError

BLANK_NODE_PREFIX = "_:"
MIN_REEXPORT_OVERLAP = 0.5
"""A batch is an export of stored records if it shares this fraction of its own records, or of theirs, with them."""


def place_batch(batch: Graph, stored: Graph, source_rows: Indices, origin: str) -> tuple[Graph, Indices]:
    """Return what `batch` adds to the `source_rows` of `stored`, and the row that each of its entities will have.

    An unchanged stored record adds nothing, so `batch` may be a full export. `origin` names it in errors.
    """
    batch = _identify_numbered_rows(batch, stored, source_rows)
    rows, is_stored, changed_identifiers = _compare_with_stored(batch, stored, source_rows)
    if changed_identifiers.str.starts_with(BLANK_NODE_PREFIX).any():
        # Blank node labels are local to their file.
        is_named = ~batch.entities.str.starts_with(BLANK_NODE_PREFIX)
        batch = attrs.evolve(batch, entities=batch.entities.zip_with(is_named, batch.entities + f"-{len(source_rows)}"))
        rows, is_stored, changed_identifiers = _compare_with_stored(batch, stored, source_rows)
    if len(changed_identifiers):
        others = f", and {len(changed_identifiers) - 1:,} more" if len(changed_identifiers) > 1 else ""
        raise MMEAError(
            f"{origin}: the run holds '{changed_identifiers.sort()[0]}' with other values{others}. Give different "
            "records different identifiers or, for clusters, another --source. If the records changed, run anew."
        )
    if is_stored.any():
        is_new = batch.described & ~is_stored & (rows < 0)
        batch = drop_descriptions(batch, is_stored)
        has_facts = np.bincount(batch.facts[:, 0], minlength=len(batch)) > 0
        required = np.flatnonzero((batch.degrees > 0) | is_new | has_facts)
        batch, rows = batch.only(required), rows[required]
    return batch, assign_new_rows(rows, len(stored))


def is_reexport(batch: Graph, stored: Graph, source_rows: Indices) -> bool:
    """Return whether `batch` substantially repeats the `source_rows` of `stored`, in identifiers and values."""
    batch = _identify_numbered_rows(batch, stored, source_rows)
    _, is_stored, changed_identifiers = _compare_with_stored(batch, stored, source_rows)
    unchanged_count = int(is_stored.sum()) - len(changed_identifiers)
    return _has_reexport_overlap(unchanged_count, int(batch.described.sum()), len(source_rows))


def find_stored_rows(batch: Graph, stored: Graph, source_rows: Indices) -> Indices:
    """Return the row among the `source_rows` of `stored` that has each identifier of `batch`, or -1."""
    return np.r_[source_rows, -1][positions(batch.entities, stored.entities.gather(source_rows))]


def assign_new_rows(rows: Indices, stored_count: int) -> Indices:
    """Replace each -1 in `rows` with the next free row after `stored_count` stored ones."""
    return np.where(rows < 0, stored_count - 1 + np.cumsum(rows < 0), rows)


def drop_descriptions(graph: Graph, mask: NDArray[np.bool_]) -> Graph:
    """Remove the facts, cells and outgoing triples of the entities in `mask` from `graph`."""
    is_kept = ~mask[graph.facts[:, 0]]
    return attrs.evolve(
        graph,
        facts=graph.facts[is_kept],
        values=graph.values.filter(is_kept),
        triples=graph.triples[~mask[graph.triples[:, 0]]],
        original_cells=graph.original_cells.filter(~mask[graph.original_cells["entity"].to_numpy()]),
    )


def find_numbered_entities(identifiers: pl.Series, prefix: str) -> NDArray[np.bool_]:
    """Return the mask of the `identifiers` that are `prefix` followed by a row number."""
    return _parse_row_numbers(identifiers, prefix).is_not_null().to_numpy()


def renumber_entities(identifiers: pl.Series, mask: NDArray[np.bool_], prefix: str, taken: pl.Series) -> pl.Series:
    """Give the `identifiers` in `mask` the row numbers that follow the highest one with `prefix` in `taken`."""
    if not mask.any():
        return identifiers
    ranks = _parse_row_numbers(identifiers.filter(mask), prefix).fill_null(0).rank("ordinal").cast(pl.Int64)
    numbers = ranks + (_parse_row_numbers(taken, prefix).max() or 0)
    return identifiers.clone().scatter(np.flatnonzero(mask), prefix + numbers.cast(pl.String))


def match_by_content(graph: Graph, rows: Indices, other: Graph, other_rows: Indices, terms: Collection[str]) -> Indices:
    """Pair each of the `rows` of `graph` with one of the `other_rows` of `other` that has equal values, or -1.

    Only the attributes and relations in `terms` count. Copies are paired one to one, in the order given.
    """

    def tabulate_hashes(graph: Graph, rows: Indices) -> pl.DataFrame:
        statements = _list_statements(graph, rows).filter(pl.col("term").is_in(list(terms)))
        hashes = np.zeros(len(graph), np.uint64)
        np.add.at(hashes, statements["row"].to_numpy(), statements.select("term", "value").hash_rows().to_numpy())
        table = pl.DataFrame({"row": rows, "hash": hashes[rows]})
        return table.with_columns(occurrence=pl.int_range(pl.len()).over("hash"))

    table, other_table = tabulate_hashes(graph, rows), tabulate_hashes(other, other_rows)
    matches = table.join(other_table, ["hash", "occurrence"], "left", suffix="_other", maintain_order="left")
    return matches["row_other"].fill_null(-1).to_numpy()


def _parse_row_numbers(identifiers: pl.Series, prefix: str) -> pl.Series:
    numbers = identifiers.str.strip_prefix(prefix).cast(pl.Int64, strict=False)
    return numbers.set(~identifiers.str.starts_with(prefix), None)


def _has_reexport_overlap(shared_count: int, batch_count: int, stored_count: int) -> bool:
    return shared_count > 0 and shared_count >= MIN_REEXPORT_OVERLAP * min(batch_count, stored_count)


def _identify_numbered_rows(batch: Graph, stored: Graph, source_rows: Indices) -> Graph:
    """Give the rows of tables without a key the identifiers of equal stored rows, or else unused row numbers."""
    if not (batch.reading and len(source_rows)):
        return batch
    stored_identifiers = stored.entities.gather(source_rows)
    terms = batch.reading.columns & {*stored.attributes, *stored.relations}
    identifiers = batch.entities
    is_repeated = np.zeros(len(batch), bool)
    for prefix in list_numbered_prefixes(batch.reading.layouts):
        is_numbered = find_numbered_entities(batch.entities, prefix) & batch.described
        rows = np.flatnonzero(is_numbered)
        rows = rows[_parse_row_numbers(batch.entities.gather(rows), prefix).arg_sort().to_numpy()]
        candidate_rows = source_rows[find_numbered_entities(stored_identifiers, prefix)]
        matches = match_by_content(batch, rows, stored, candidate_rows, terms)
        is_matched = matches >= 0
        # In a batch of mostly new rows, one that equals a stored row is a duplicate record, and must be kept.
        if _has_reexport_overlap(int(is_matched.sum()), len(rows), len(candidate_rows)):
            is_repeated[rows[is_matched]] = True
            identifiers = identifiers.clone().scatter(rows[is_matched], stored.entities.gather(matches[is_matched]))
        identifiers = renumber_entities(identifiers, is_numbered & ~is_repeated, prefix, stored_identifiers)
    return attrs.evolve(batch, entities=identifiers)


def _compare_with_stored(
    batch: Graph, stored: Graph, source_rows: Indices
) -> tuple[Indices, NDArray[np.bool_], pl.Series]:
    """Return the stored row of each entity of `batch`, whether both graphs describe it, and the changed identifiers."""
    rows = find_stored_rows(batch, stored, source_rows)
    is_stored = (rows >= 0) & batch.described & stored.described[rows]
    is_compared = is_stored.copy()
    for prefix in list_numbered_prefixes(batch.reading.layouts) if batch.reading else ():
        is_compared &= ~find_numbered_entities(batch.entities, prefix)  # these were matched by content
    if not is_compared.any():
        return rows, is_stored, batch.entities.clear()
    tables = []
    for graph, graph_rows in ((batch, np.flatnonzero(is_compared)), (stored, rows[is_compared])):
        table = _list_statements(graph, graph_rows)
        tables.append(table.select("term", "value", id=graph.entities.gather(table["row"])))
    statements = pl.concat(tables)
    return rows, is_stored, statements.filter(statements.is_unique())["id"].unique()


def _list_statements(graph: Graph, rows: Indices) -> pl.DataFrame:
    """List the distinct facts and triples of `rows`, as the columns `row`, `term` and normalized `value`."""
    fact_indices = np.flatnonzero(np.isin(graph.facts[:, 0], rows))
    facts = graph.facts[fact_indices]
    triples = graph.triples[np.isin(graph.triples[:, 0], rows)]
    columns = {
        "row": np.r_[facts[:, 0], triples[:, 0]],
        "term": graph.attributes.gather(facts[:, 1]).append(graph.relations.gather(triples[:, 1])),
        "value": graph.typed["key"].gather(fact_indices).append(graph.entities.gather(triples[:, 2])),
    }
    return pl.DataFrame(columns).drop_nulls().unique()
