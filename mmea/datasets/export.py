"""Export a graph pair and its links as input files for `mmea align`."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from mmea.graphs.model.graph import Graph, GraphPair, Links, Split
from mmea.support.files import write_atomically

SIDE_NAMES = ("left", "right")

FileContent = pl.DataFrame | dict[str, np.ndarray]


def get_file_names(graph_format: str) -> dict[str, str]:
    """Return the file name for each parameter of `align`, with the extension `graph_format` for the graphs."""
    graph_files = {side: f"{side}.{graph_format}" for side in SIDE_NAMES}
    vector_files = {f"{side}_vectors": f"{side}_vectors.npz" for side in SIDE_NAMES}
    return graph_files | {"links": "known.tsv", "reference": "reference.tsv"} | vector_files


def export_pair(pair: GraphPair, split: Split, paths: dict[str, Path]) -> dict[str, Path]:
    """Write `pair` and `split` to `paths`, and return the paths written. No file is replaced until all are complete."""
    written_keys = set()
    with ExitStack() as stack:
        for key, content in _iterate_contents(pair, split):
            temporary_path = stack.enter_context(write_atomically(paths[key]))
            _write_content(content, temporary_path, paths[key].suffix)
            written_keys.add(key)
    return {key: path for key, path in paths.items() if key in written_keys}


def _iterate_contents(pair: GraphPair, split: Split) -> Iterator[tuple[str, FileContent]]:
    for side, graph in zip(SIDE_NAMES, pair.graphs, strict=True):
        yield side, _build_graph_table(graph)
        if graph.images:
            has_image = graph.images.present
            identifiers = graph.entities.filter(has_image).to_numpy().astype(str)
            yield f"{side}_vectors", {"ids": identifiers, "vectors": graph.images.values[has_image]}
    yield "links", _build_link_table(pair, split.known)
    yield "reference", _build_link_table(pair, split.test)


def _write_content(content: FileContent, path: Path, suffix: str) -> None:
    with path.open("wb") as file:
        if isinstance(content, dict):
            np.savez(file, allow_pickle=False, **content)
        elif suffix == ".parquet":
            content.write_parquet(file)
        else:
            content.write_csv(file, separator="\t" if suffix == ".tsv" else ",")


def _build_link_table(pair: GraphPair, links: Links) -> pl.DataFrame:
    sides = zip(SIDE_NAMES, pair.graphs, links.T, strict=True)
    return pl.DataFrame({side: graph.entities.gather(rows) for side, graph, rows in sides})


def _build_graph_table(graph: Graph) -> pl.DataFrame:
    """Return the relation triples, attribute values and names of `graph` as one table of triples."""
    heads, relations, tails = graph.triples.T
    subjects, attributes = graph.facts.T
    entities = graph.entities
    names = pl.repeat(None, len(graph), dtype=pl.String, eager=True) if graph.names is None else graph.names
    # An entity without triples or values gets a row with a null name, or it would be missing from the file.
    is_isolated = np.bincount(np.concatenate([heads, tails, subjects]), minlength=len(graph)) == 0
    name_triples = _build_triple_table(entities, pl.repeat("name", len(graph), eager=True), names)
    return pl.concat(
        [
            _build_triple_table(entities.gather(heads), graph.relations.gather(relations), entities.gather(tails)),
            _build_triple_table(entities.gather(subjects), graph.attributes.gather(attributes), graph.values),
            name_triples.filter(names.is_not_null() | pl.Series(is_isolated)),
        ]
    )


def _build_triple_table(subjects: pl.Series, predicates: pl.Series, objects: pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"subject": subjects, "predicate": predicates, "object": objects})
