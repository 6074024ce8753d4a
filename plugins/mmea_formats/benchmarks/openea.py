"""The layout of the OpenEA benchmark."""

from pathlib import Path

import attrs
import polars as pl

from mmea import Dataset, Graph, GraphPair, MMEAError, Reader, picture_files, positions, positive, with_names
from mmea_formats.benchmarks.hdf5 import read_hdf5
from mmea_formats.files.lines import Lines, read_fields, unquote_cells
from mmea_formats.links.validation import resolve_links, resolve_split

QUOTED_LITERAL_PATTERN = r'(?s)^"(.*)"(?:\^\^\S+|@[A-Za-z0-9-]+)?(?:\s*\.)?$'
UNQUOTED_LITERAL_PATTERN = r"(?s)^(.*)\^\^<[^\s<>]+>$"


class OpenEA(Reader):
    """OpenEA's layout: `rel_triples_*`, `ent_links` and, if present, `attr_triples_*`, `721_5fold/` and `images_*/`.

    MSNEA's copy of MMKG has its one split in `721/`, and image vectors in `resnet50_*.h5`.

    Args:
        fold: The number of the published split to use, if the directory has splits.
    """

    fold: int = positive(default=1)

    def recognises(self, source: Path) -> bool:
        """Return whether `source` has a triple or link file of this layout."""
        return any((source / name).is_file() for name in ("rel_triples_1", "rel_triples_2", "ent_links"))

    def read(self, source: Path, image_ratio: float | None = None) -> Dataset:
        """Read the graphs in `source`, with the links of `fold` or, if there is no split, all links."""
        pair = GraphPair(_read_graph(source, 0), _read_graph(source, 1))
        split_directory = self._find_split_directory(source)
        if split_directory is None:
            return Dataset(pair, resolve_links(_read_links(source / "ent_links"), pair))
        train, valid, test = (_read_links(split_directory / f"{split}_links") for split in ("train", "valid", "test"))
        return Dataset(pair, resolve_split(train, valid, test, pair))

    def _find_split_directory(self, source: Path) -> Path | None:
        folds_directory = source / "721_5fold"
        if not folds_directory.is_dir() and self.fold == 1:
            return source / "721" if (source / "721").is_dir() else None
        split_directory = folds_directory / str(self.fold)
        if not split_directory.is_dir():
            folds = ", ".join(sorted(path.name for path in folds_directory.glob("[0-9]*"))) or "none"
            raise MMEAError(f"data.reader.fold: {split_directory} does not exist. Folds present: {folds}.")
        return split_directory


def _read_links(path: Path) -> Lines:
    return read_fields(path, "left", "right")


def _read_graph(directory: Path, side: int) -> Graph:
    """Read the graph `side` (0 or 1) from `directory`, with its image vectors and image files."""
    triples = read_fields(directory / f"rel_triples_{side + 1}", "head", "relation", "tail").table
    facts = None
    if any(directory.glob("attr_triples_[12]")):
        triple_entities = pl.concat([triples["head"], triples["tail"]]).unique()
        facts = _read_facts(directory / f"attr_triples_{side + 1}", triple_entities)
    graph = with_names(Graph.from_tables(side, triples.select("head", "relation", "tail"), facts))
    if (vector_file := directory / f"resnet50_{side + 1}.h5").exists():
        graph = attrs.evolve(graph, images=read_hdf5(vector_file, graph.entities))
    if (image_directory := directory / f"images_{side + 1}").is_dir():
        graph = attrs.evolve(graph, image_files=picture_files(image_directory, graph))
    return graph


def _read_facts(path: Path, triple_entities: pl.Series) -> pl.DataFrame:
    """Read the attribute triples in `path`, with identifiers in the Unicode form of `triple_entities`."""
    lines = read_fields(path, "entity", "attribute", rest_column="value", allow_empty=True)
    rows = positions(lines["entity"], triple_entities)
    if (rows < 0).all():
        template = "{entity} is in no relation triple, nor is any other. Is the entity the first field?"
        lines.warn_if_any(pl.lit(True), template)
    entities = triple_entities.gather(rows.clip(0)).zip_with(pl.Series(rows >= 0), lines["entity"])
    # A spreadsheet saves "Ann"@en as """Ann""@en".
    literals = pl.when(pl.col("value").str.starts_with('"""')).then(unquote_cells(pl.col("value"))).otherwise("value")
    return lines.table.select(entity=entities, attribute="attribute", value=extract_lexical_form(literals))


def extract_lexical_form(literals: pl.Expr) -> pl.Expr:
    """Remove the quotes, datatype and language tag from RDF `literals`."""
    forms = [literals.str.extract(pattern) for pattern in (QUOTED_LITERAL_PATTERN, UNQUOTED_LITERAL_PATTERN)]
    return pl.coalesce(*forms, literals).replace("", None)
