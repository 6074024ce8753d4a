"""For each record, the one that is compared in its place."""

from collections.abc import Sequence

import attrs
import numpy as np
import polars as pl

from mmea import Graph, Indices
from mmea_evidence.preprocessing.cells import build_cell_table, find_underspecified_rows
from mmea_evidence.preprocessing.config import PreprocessingConfig
from mmea_evidence.preprocessing.near_copies import find_near_copies
from mmea_evidence.sparse_ops.arrays import F32

NOT_COMPARED = -1


@attrs.frozen(eq=False)
class Representatives:
    """The representative of each entity of one graph."""

    rows: Indices
    """The entity itself, the one that it is a copy of, or `NOT_COMPARED`."""
    similarities: np.ndarray = attrs.field()
    """1, except for a near copy."""

    @similarities.default
    def _create_unit_similarities(self) -> np.ndarray:
        """Return the similarities where there is no near copy."""
        return np.ones(len(self.rows), F32)

    @property
    def is_compared(self) -> np.ndarray:
        """The mask of the entities that represent themselves."""
        return self.rows == np.arange(len(self.rows))

    @property
    def compared_rows(self) -> Indices:
        """The entities that represent themselves, in order."""
        return np.flatnonzero(self.is_compared)

    @property
    def copy_rows(self) -> Indices:
        """The entities that another one represents."""
        return np.flatnonzero(~self.is_compared & (self.rows != NOT_COMPARED))

    def keep_groups(self, min_size: int) -> Representatives:
        """Return the representatives with each entity of a group below `min_size` representing itself."""
        copy_rows = self.copy_rows
        group_rows = self.rows[copy_rows]
        released_rows = copy_rows[np.bincount(group_rows)[group_rows] + 1 < min_size]
        rows = self.rows.copy()
        rows[released_rows] = released_rows
        return attrs.evolve(self, rows=rows)

    def get_compared_indices(self, rows: np.ndarray) -> Indices:
        """Return the index in `compared_rows` of the representative of each of `rows`, or `NOT_COMPARED`."""
        indices = np.append(self.is_compared.cumsum() - 1, NOT_COMPARED)
        return indices[self.rows[rows]]


def find_representatives(
    graph: Graph,
    config: PreprocessingConfig,
    sources: Indices,
    is_collapsible: np.ndarray,
    labeled_rows: np.ndarray,
    agree_attributes: Sequence[str] = (),
) -> Representatives:
    """Collapse the copies in `graph`, and exclude the records that cannot identify an entity.

    An entity that has an image, or that a triple points to, always represents itself.

    Args:
        graph: The records.
        config: The configuration of preprocessing.
        sources: The source of each record. Exact copies are collapsed within a source.
        is_collapsible: The mask of the records that may have duplicates in their source.
        labeled_rows: The records of labeled pairs, which always represent themselves.
        agree_attributes: The attributes in which a near copy may not differ from its representative.
    """
    all_rows = np.arange(len(graph))
    is_record = ~graph.pictured & (np.bincount(graph.triples[:, 2], minlength=len(graph)) == 0)
    is_record[labeled_rows] = False
    cells = build_cell_table(graph, is_record)
    has_values = np.bincount(cells.filter(pl.col("column") < len(graph.attributes))["row"], minlength=len(graph)) > 0
    if not has_values.any():
        return Representatives(all_rows)
    cells = cells.filter(has_values[cells["row"].to_numpy()])
    originals = _find_first_copies(graph, cells, sources)
    distinct_cells = cells.filter((originals == all_rows)[cells["row"].to_numpy()])

    near_copies = find_near_copies(distinct_cells.filter(is_collapsible[distinct_cells["row"].to_numpy()]), config)
    if agree_attributes:
        near_copies = _remove_disagreements(near_copies, distinct_cells, graph, agree_attributes)
    group_rows = all_rows.copy()
    similarities = np.ones(len(graph), F32)
    group_rows[near_copies["row"]] = near_copies["representative"]
    similarities[near_copies["row"]] = near_copies["similarity"]
    rows = group_rows[originals]

    reference_cells = distinct_cells.filter((group_rows == all_rows)[distinct_cells["row"].to_numpy()])
    is_underspecified = np.isin(originals, find_underspecified_rows(distinct_cells, reference_cells, sources, config))
    is_underspecified[near_copies["representative"]] = False
    rows = np.where(is_collapsible & ~is_underspecified, rows, all_rows)

    has_name = np.zeros(len(graph), bool) if graph.names is None else graph.names.is_not_null().to_numpy()
    is_empty = is_record & ~has_values & ~has_name
    rows[(is_empty | is_underspecified) & (graph.degrees == 0)] = NOT_COMPARED
    return Representatives(rows, similarities[originals])


def _find_first_copies(graph: Graph, cells: pl.DataFrame, sources: Indices) -> Indices:
    """Return for each entity of `graph` the first one with the same `cells`, name and entry of `sources`."""
    records = cells.group_by("row").agg(pl.col("value").sum())
    rows = records["row"].to_numpy()
    names = pl.lit(None) if graph.names is None else graph.names.gather(rows).str.to_lowercase()
    records = records.with_columns(source=sources[rows], name=names)
    originals = np.arange(len(graph))
    originals[rows] = records.select(pl.col("row").min().over("value", "source", "name"))["row"]
    return originals


def _remove_disagreements(
    near_copies: pl.DataFrame, cells: pl.DataFrame, graph: Graph, attributes: Sequence[str]
) -> pl.DataFrame:
    """Return those `near_copies` whose `cells` in `attributes` of `graph` are all their representative's too."""
    columns = np.flatnonzero(graph.attributes.is_in(list(attributes))).tolist()
    values = cells.filter(pl.col("column").is_in(columns)).select("row", "value")
    shared_values = values.rename({"row": "representative"})
    disagreements = near_copies.join(values, "row").join(shared_values, ["representative", "value"], "anti")
    return near_copies.join(disagreements, "row", "anti")
