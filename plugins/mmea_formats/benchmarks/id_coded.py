"""The id-coded layout of DBP15K and its copies, alone or inside the UMAEA benchmark's archive."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import attrs
import numpy as np
import polars as pl

from mmea import Dataset, Graph, GraphPair, Indices, MMEAError, Reader, positions
from mmea_formats.benchmarks.id_coded_features import (
    find_name_file,
    find_vector_file,
    gather_vectors,
    read_names,
    report_unknown_ids,
)
from mmea_formats.benchmarks.pickles import read_vectors
from mmea_formats.files.lines import ID_PATTERN, Lines, read_fields, read_ids, read_lines, unquote_cells
from mmea_formats.links.validation import resolve_links, resolve_split

log = logging.getLogger("mmea")

MARKER_FILES = ("triples_1", "triples_2", "ill_ent_ids", "ent_ids_1")
LINK_COLUMNS = ("left", "right")


class DatasetFiles(NamedTuple):
    """The locations of one id-coded data set."""

    directory: Path
    vector_file: Path | None
    is_masked: bool
    """Whether `vector_file` is a published image mask."""
    name_file: Path | None


class IdCoded(Reader):
    """The id-coded layout: `triples_1`, `triples_2`, `ill_ent_ids` and, if present, identifiers, attributes and images.

    Args:
        images: A pickle of `{id: vector}`. By default the one in the directory, or at its path in the UMAEA archive.
        names: A JSON file of `[[id, [word, ...]], ...]`. By default DBP15K's `translated_ent_name`, if present.
    """

    images: str | None = None
    names: str | None = None

    def recognises(self, source: Path) -> bool:
        """Return whether `source` or one of its subdirectories has this layout."""
        return bool(_find_dataset_directories(source))

    def files(self, source: Path, image_ratio: float | None = None) -> list[Path]:
        """List the files that `read` may open for `source` and `image_ratio`."""
        files = self._locate_files(source, image_ratio)
        graph_files = [path for path in sorted(files.directory.iterdir()) if path.is_file() and path.suffix != ".pkl"]
        return [*graph_files, *filter(None, (files.vector_file, files.name_file))]

    def _locate_files(self, source: Path, image_ratio: float | None) -> DatasetFiles:
        directories = _find_dataset_directories(source) or [source]
        if len(directories) > 1:
            raise MMEAError(f"{source} holds several pairs of graphs. Name one: {', '.join(map(str, directories))}")
        (directory,) = directories
        vector_file, is_masked = (Path(self.images), False) if self.images else find_vector_file(directory, image_ratio)
        name_file = Path(self.names) if self.names else find_name_file(directory)
        return DatasetFiles(directory, vector_file, is_masked, name_file)

    def read(self, source: Path, image_ratio: float | None = None) -> Dataset:
        """Read the graphs and links in `source`, with the published mask for `image_ratio` if there is one."""
        files = self._locate_files(source, image_ratio)
        if files.is_masked:
            log.info("Images: the published mask for ratio %g, %s", image_ratio, files.vector_file)
        link_ids = {split: read_ids(path, *LINK_COLUMNS) for split, path in _find_link_files(files.directory).items()}
        pair, ids_by_side = _read_graph_pair(files, list(link_ids.values()))
        links = {split: _decode_links(lines, pair, ids_by_side) for split, lines in link_ids.items()}
        if "train" in links:
            return Dataset(
                pair, resolve_split(links["train"], links.get("valid"), links["test"], pair), files.is_masked
            )
        return Dataset(pair, resolve_links(links["all"], pair), files.is_masked)


def _find_dataset_directories(source: Path) -> list[Path]:
    """Return `source` if it has this layout, or else its subdirectories that do, such as `0_3/` and `norm/`."""
    if any((source / name).is_file() for name in MARKER_FILES):
        return [source]
    return sorted(path.parent for path in source.glob("*/triples_1"))


def _is_path_fusion_layout(directory: Path) -> bool:
    return all((directory / name).is_file() for name in ("attr", "sup_ent_ids", "dev_ent_ids", "ent_ids_1"))


def _find_link_files(directory: Path) -> dict[str, Path]:
    """Return the link files in `directory` by split: `train`, `test` and optionally `valid`, or else `all`."""

    def find_first(*names: str) -> Path | None:
        return next((directory / name for name in names if (directory / name).exists()), None)

    train_file = find_first("sup_ent_ids", "sup_pairs")
    valid_file = find_first("valid_ent_ids", "valid_pairs")
    # In PathFusion's copy, ref_ent_ids holds all the links.
    is_path_fusion = _is_path_fusion_layout(directory)
    test_file = find_first("dev_ent_ids") if is_path_fusion else find_first("ref_ent_ids", "ref_pairs")
    if train_file and test_file:
        return {"train": train_file, "test": test_file} | ({"valid": valid_file} if valid_file else {})
    if all_links_file := find_first("ill_ent_ids") or test_file:
        return {"all": all_links_file}
    raise MMEAError(f"{directory}: has no links to test on. Expected ill_ent_ids, ref_ent_ids or ref_pairs.")


def _read_graph_pair(files: DatasetFiles, links: list[Lines]) -> tuple[GraphPair, list[pl.Series]]:
    """Read both graphs with their images and names, and return the id of each of their rows."""
    vector_file = files.vector_file
    # polars and numpy release the GIL, so the three large reads overlap.
    with ThreadPoolExecutor() as pool:
        vector_future = pool.submit(read_vectors, vector_file) if vector_file else None
        sides = list(pool.map(lambda side: _read_graph(files.directory, side, links), (0, 1)))
        graphs = [graph for graph, _ in sides]
        ids_by_side = [ids for _, ids in sides]
        if vector_file and vector_future:
            vectors = vector_future.result()
            report_unknown_ids(vector_file, pl.Series(list(vectors), dtype=pl.Int64), ids_by_side, "vectors")
            images_by_side = pool.map(lambda ids: gather_vectors(vector_file, vectors, ids), ids_by_side)
            graphs = [attrs.evolve(graph, images=images) for graph, images in zip(graphs, images_by_side, strict=True)]
    if files.name_file:
        names_by_side = read_names(files.name_file, ids_by_side)
        graphs = [attrs.evolve(graph, names=names) for graph, names in zip(graphs, names_by_side, strict=True)]
    return GraphPair(*graphs), ids_by_side


def _decode_links(lines: Lines, pair: GraphPair, ids_by_side: list[pl.Series]) -> Lines:
    """Replace the ids in `lines` with the identifiers of the entities in `pair`."""
    identifiers = {
        column: pair.graphs[side].entities.gather(_resolve_ids(lines, column, ids_by_side[side], side))
        for side, column in enumerate(LINK_COLUMNS)
    }
    return Lines(lines.path, lines.table.with_columns(**identifiers))


def _resolve_ids(lines: Lines, column: str, ids: pl.Series, side: int) -> Indices:
    """Return the index in `ids` of each value in `column`, and raise if one is unknown."""
    indices = positions(lines[column], ids)
    lines.raise_if_any(pl.Series(indices < 0), f"the id {{{column}}} is not in ent_ids_{side + 1}")
    return indices


def _read_graph(directory: Path, side: int, links: list[Lines]) -> tuple[Graph, pl.Series]:
    """Read the graph `side` (0 or 1) from `directory`, and return the id of each of its rows."""
    triples = read_ids(directory / f"triples_{side + 1}", "head", "relation", "tail")
    has_identifiers = any(directory.glob("ent_ids_[12]"))
    if has_identifiers:
        ids, identifiers = _read_identifiers(directory / f"ent_ids_{side + 1}")
    else:
        ids = _collect_ids(triples, links, LINK_COLUMNS[side])
        identifiers = ids.cast(pl.String)
    head, tail = (identifiers.gather(_resolve_ids(triples, column, ids, side)) for column in ("head", "tail"))
    edges = pl.DataFrame({"head": head, "relation": triples["relation"].cast(pl.String), "tail": tail})
    facts = _read_path_fusion_facts(directory / "attr", ids, identifiers) if _is_path_fusion_layout(directory) else None
    graph = Graph.from_tables(side, edges, facts, identifiers)
    if any(directory.glob("training_attrs_[12]")):
        graph = _add_attributes(graph, directory / f"training_attrs_{side + 1}", has_identifiers)
    return graph, ids.gather(positions(graph.entities, identifiers))


def _collect_ids(triples: Lines, links: list[Lines], link_column: str) -> pl.Series:
    """Return the ids in `triples` and in `link_column` of `links`, and warn about those that are only linked."""
    triple_ids = pl.concat([triples["head"], triples["tail"]]).unique()
    template = f"{{{link_column}}} is not in {triples.path.name}, and is kept as an entity without triples"
    for lines in links:
        lines.warn_if_any(pl.Series(positions(lines[link_column], triple_ids) < 0), template)
    return pl.concat([triple_ids, *(lines[link_column] for lines in links)]).unique()


def _read_identifiers(path: Path) -> tuple[pl.Series, pl.Series]:
    """Read the ids and the identifiers in the `ent_ids_*` file at `path`."""
    lines = read_fields(path, "id", "identifier")
    lines.raise_if_any(~pl.col("id").str.contains(f"^{ID_PATTERN}$"), "{id} is not an id, which must be an integer")
    lines = Lines(path, lines.table.with_columns(pl.col("id").str.extract("([0-9]+)").cast(pl.Int64)))
    for column in ("id", "identifier"):
        lines.raise_if_any(~pl.col(column).is_first_distinct(), f"the {column} {{{column}}} is listed a second time")
    return lines["id"], lines["identifier"]


def _read_path_fusion_facts(path: Path, ids: pl.Series, identifiers: pl.Series) -> pl.DataFrame:
    """Read the facts of `ids` from `path`. Line n has those of id n - 1, as `attribute|||value` joined by `^^^`."""
    lines = read_lines(path, allow_empty=True)
    rows = positions(lines["line"].cast(pl.Int64) - 1, ids)
    facts = lines.table.filter(rows >= 0).select(
        "line", entity=identifiers.gather(rows[rows >= 0]), text=pl.col("text").str.strip_chars().str.split("^^^")
    )
    lines = Lines(path, facts.explode("text").filter(pl.col("text") != ""))
    lines.raise_if_any(~pl.col("text").str.contains("|||", literal=True), "expected attribute|||value, found {text}")
    parts = pl.col("text").str.split("|||")
    return lines.table.select("entity", attribute=parts.list.get(0), value=parts.list.get(1).replace("", None))


def _add_attributes(graph: Graph, path: Path, has_identifiers: bool) -> Graph:
    """Add the valueless attributes in `path` to `graph`, with one entity lookup per line and not per fact."""
    lines = read_fields(path, "entity", rest_column="attributes")
    rows = graph.rows(lines["entity"])
    is_unknown = pl.Series(rows < 0)
    if is_unknown.all():
        cause = "nor is any other here. Are the fields between tabs?" if has_identifiers else "as ent_ids_* are missing"
        lines.raise_if_any(is_unknown, f"{{entity}} is not an entity of this graph, {cause}")
    # An attribute file may cover a whole knowledge base, of which the graph is a sample.
    lines.warn_if_any(is_unknown, "{entity} is not an entity of this graph, so its attributes are left out")
    attributes = lines["attributes"].filter(~is_unknown).str.split("\t")
    facts = pl.DataFrame({"entity": rows[rows >= 0], "attribute": attributes}).explode("attribute")
    if lines["attributes"].str.contains(r'[\s&&[^\t]]|"').any():  # avoids copying every cell of a clean file
        facts = facts.with_columns(unquote_cells(pl.col("attribute").str.strip_chars()))
    facts = facts.filter(pl.col("attribute") != "")
    names = facts["attribute"].unique().sort()
    pair_codes = (facts["entity"] * len(names) + facts["attribute"].cast(pl.Enum(names)).to_physical()).unique().sort()
    fact_indices = np.column_stack(np.divmod(pair_codes.to_numpy(), max(len(names), 1)))
    values = pl.repeat(None, len(fact_indices), dtype=pl.String, eager=True)
    return attrs.evolve(graph, attributes=names, facts=fact_indices, values=values)
