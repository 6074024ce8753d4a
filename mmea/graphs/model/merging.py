"""Concatenation of graphs."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from mmea.graphs.model.graph import Features, Graph, Indices


def concatenate_graphs(graphs: Sequence[Graph]) -> Graph:
    """Concatenate the entities of `graphs`, whose identifiers may repeat. Terms of one name are unified."""
    offsets = np.cumsum([0, *map(len, graphs)])
    target_rows = [np.arange(start, stop) for start, stop in pairwise(offsets)]
    relations = _unite_terms([graph.relations for graph in graphs]).sort()
    attributes = _unite_terms([graph.attributes for graph in graphs]).sort()
    return _combine_graphs(graphs, target_rows, relations, attributes)


def extend_graph(graph: Graph, batch: Graph, rows: Indices) -> Graph:
    """Add the entities of `batch` to `graph` at `rows`. The entities and terms of `graph` keep their indices."""
    relations = _unite_terms([graph.relations, batch.relations])
    attributes = _unite_terms([graph.attributes, batch.attributes])
    return _combine_graphs([graph, batch], [np.arange(len(graph)), rows], relations, attributes)


def _concatenate_series(columns: Sequence[pl.Series]) -> pl.Series:
    return pl.concat([column.rename("") for column in columns])


def _unite_terms(vocabularies: Sequence[pl.Series]) -> pl.Series:
    return _concatenate_series(vocabularies).unique(maintain_order=True)


def _combine_graphs(
    graphs: Sequence[Graph], target_rows: Sequence[Indices], relations: pl.Series, attributes: pl.Series
) -> Graph:
    """Combine `graphs` into one graph with the given vocabularies, in which each occupies its `target_rows`."""
    triples, facts, cells = [], [], []
    image_files: dict[int, tuple[Path, ...]] = {}
    for graph, rows in zip(graphs, target_rows, strict=True):
        heads, relation_indices, tails = graph.triples.T
        entities, attribute_indices = graph.facts.T
        triples.append(np.c_[rows[heads], _find_terms(graph.relations, relations)[relation_indices], rows[tails]])
        facts.append(np.c_[rows[entities], _find_terms(graph.attributes, attributes)[attribute_indices]])
        cell_rows = pl.Series(rows[graph.original_cells["entity"].to_numpy()], dtype=pl.Int64)
        cells.append(graph.original_cells.with_columns(entity=cell_rows))
        image_files |= {int(rows[row]): paths for row, paths in graph.image_files.items()}
    origins = _select_origins(graphs, target_rows)
    names, images = _concatenate_names(graphs), _concatenate_images(graphs)
    values = _concatenate_series([graph.values for graph in graphs])
    types = {**(graph.types or {}) for graph in reversed(graphs)}
    return Graph(
        _concatenate_series([graph.entities for graph in graphs]).gather(origins),
        relations,
        np.concatenate(triples),
        attributes,
        np.concatenate(facts),
        values,
        None if names is None else names.gather(origins),
        images=images and Features(images.values[origins], images.present[origins]),
        image_files=image_files,
        types=types,
        original_cells=pl.concat(cells),
        typed=[values, types, pl.concat([graph.typed for graph in graphs])],
    )


def _select_origins(graphs: Sequence[Graph], target_rows: Sequence[Indices]) -> Indices:
    """Return each combined row's index into the concatenated entities. The last graph that describes a row wins."""
    origins = np.zeros(max(rows.max(initial=-1) for rows in target_rows) + 1, np.int64)
    offset = 0
    for graph, rows in zip(graphs, target_rows, strict=True):
        is_appended = rows >= offset
        selected = np.flatnonzero(is_appended if is_appended.all() else is_appended | graph.described)
        origins[rows[selected]] = offset + selected
        offset += len(graph)
    return origins


def _find_terms(terms: pl.Series, vocabulary: pl.Series) -> Indices:
    index_by_term = {term: index for index, term in enumerate(vocabulary)}
    return np.array([index_by_term[term] for term in terms], np.int64)


def _concatenate_names(graphs: Sequence[Graph]) -> pl.Series | None:
    if all(graph.names is None for graph in graphs):
        return None
    return _concatenate_series(
        [graph.entities.clear(len(graph)) if graph.names is None else graph.names for graph in graphs]
    )


def _concatenate_images(graphs: Sequence[Graph]) -> Features | None:
    widths = {graph.images.width for graph in graphs if graph.images}
    if not widths:
        return None
    parts = [
        graph.images or Features(np.zeros((len(graph), max(widths)), np.float32), np.zeros(len(graph), bool))
        for graph in graphs
    ]
    return Features(np.concatenate([part.values for part in parts]), np.concatenate([part.present for part in parts]))
