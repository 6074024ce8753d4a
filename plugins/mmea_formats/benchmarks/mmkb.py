"""The layout of mmkb, the repository of the MMKG data sets."""

from pathlib import Path
from typing import NamedTuple

import attrs
import polars as pl

from mmea import Dataset, Graph, GraphPair, MMEAError, Reader, with_names
from mmea_formats.benchmarks.hdf5 import read_hdf5
from mmea_formats.benchmarks.openea import extract_lexical_form
from mmea_formats.files.lines import Lines, read_lines
from mmea_formats.links.validation import resolve_links

LINK_FILE_SUFFIX = "_SameAsLink.txt"
FREEBASE_NAME = "FB15K"
GRAPH_FILE_SUFFIXES = ("EntityTriples.txt", "NumericalTriples.txt", "ImageIndex.txt", "ImageData.h5")


class GraphFiles(NamedTuple):
    """The paths of one graph, in the order of `GRAPH_FILE_SUFFIXES`. They need not exist."""

    triples: Path
    attributes: Path
    image_index: Path
    image_vectors: Path


class Mmkb(Reader):
    """MMKG as published: the directory `DB15K` or `YAGO15K`, with Freebase's files in it or in `FB15K` beside it."""

    def recognises(self, source: Path) -> bool:
        """Return whether `source` or one of its subdirectories has a link file of this layout."""
        return source.is_dir() and bool(_find_link_files(source))

    def files(self, source: Path, image_ratio: float | None = None) -> list[Path]:
        """List the files that `read` may open for `source`."""
        link_file, left_files, right_files = _locate_files(source)
        return [link_file, *filter(Path.exists, (*left_files, *right_files))]

    def read(self, source: Path, image_ratio: float | None = None) -> Dataset:
        """Read the graphs and links in `source`."""
        link_file, left_files, right_files = _locate_files(source)
        links = _read_terms(link_file, "left", "same", "right")
        pair = GraphPair(_read_graph(0, links["left"], left_files), _read_graph(1, links["right"], right_files))
        return Dataset(pair, resolve_links(links, pair))


def _find_link_files(source: Path) -> list[Path]:
    return sorted(source.glob(f"*{LINK_FILE_SUFFIX}")) or sorted(source.glob(f"*15K/*{LINK_FILE_SUFFIX}"))


def _locate_files(source: Path) -> tuple[Path, GraphFiles, GraphFiles]:
    """Return the link file in `source` and the files of its two graphs."""
    link_files = _find_link_files(source)
    if not link_files:
        raise MMEAError(f"{source}: has no *{LINK_FILE_SUFFIX}")
    if len(link_files) > 1:
        directories = ", ".join(str(path.parent) for path in link_files)
        raise MMEAError(f"{source} holds several pairs. Name one: {directories}")
    (link_file,) = link_files
    directory = link_file.resolve().parent
    right_name = link_file.name.removesuffix(LINK_FILE_SUFFIX)
    return link_file, _locate_graph_files(directory, FREEBASE_NAME), _locate_graph_files(directory, right_name)


def _locate_graph_files(directory: Path, graph_name: str) -> GraphFiles:
    """Locate each file of `graph_name` in the sibling of `directory` with that name, or else in `directory`."""
    paths = []
    for suffix in GRAPH_FILE_SUFFIXES:
        sibling_path = directory.parent / graph_name / f"{graph_name}_{suffix}"
        paths.append(sibling_path if sibling_path.exists() else directory / sibling_path.name)
    return GraphFiles(*paths)


def _read_terms(path: Path, *columns: str) -> Lines:
    """Read the whitespace-separated `columns` of `path`, without angle brackets or a final period."""
    pattern = r"^\s*" + r"(\S+)\s+" * (len(columns) - 1) + r"(\S.*?)(?:\s+\.)?\s*$"
    terms = pl.col("text").str.extract_groups(pattern).struct.rename_fields(columns).struct.unnest()
    table = read_lines(path).table.with_columns(terms).with_columns(pl.col(columns).str.replace(r"^<(.*)>$", "$1"))
    lines = Lines(path, table)
    lines.raise_if_any(pl.col(columns[0]).is_null(), f"expected {', '.join(columns)}, found {{text}}")
    return lines


def _read_graph(side: int, linked_entities: pl.Series, files: GraphFiles) -> Graph:
    """Read the graph `side` from `files`. It includes `linked_entities` even if they are in no triple."""
    edges = _read_terms(files.triples, "head", "relation", "tail").table.select("head", "relation", "tail")
    facts = None
    if files.attributes.exists():
        facts = _read_terms(files.attributes, "entity", "attribute", "value").table
        facts = facts.select("entity", "attribute", value=extract_lexical_form(pl.col("value")))
    graph = with_names(Graph.from_tables(side, edges, facts, linked_entities))
    if not files.image_vectors.exists():
        return graph
    image_keys = dict(_read_terms(files.image_index, "entity", "tag").table.select("entity", "tag").iter_rows())
    return attrs.evolve(graph, images=read_hdf5(files.image_vectors, map(image_keys.get, graph.entities)))
