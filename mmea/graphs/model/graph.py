"""The data model: two graphs, and the links between them."""

import zlib
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from scipy import sparse

from mmea.graphs.model.layout import InferredSchema
from mmea.graphs.model.values.detection import infer_types
from mmea.graphs.model.values.missing import is_missing
from mmea.graphs.model.values.types import ValueType, parse_facts

Indices = NDArray[np.int64]
Links = NDArray[np.int64]
"""[links, 2]: a row of the left graph and a row of the right graph."""
ORIGINAL_CELL_SCHEMA = pl.Schema({"entity": pl.Int64(), "attribute": pl.String(), "value": pl.String()})
ITEM_SEPARATOR = "; "


def no_links() -> Links:
    """Return an empty array of links."""
    return np.zeros((0, 2), np.int64)


def positions(names: pl.Series, vocabulary: pl.Series) -> Indices:
    """Return the index of each of `names` in `vocabulary`, or -1. Unicode normalization forms count as equal."""
    if names.is_empty():
        return np.zeros(0, np.int64)
    indices = _find_exact_positions(names, vocabulary)
    missing = np.flatnonzero(indices < 0)
    if names.dtype == pl.String and names.gather(missing).str.contains("[^[:ascii:]]").any():
        composed = vocabulary.str.normalize()
        unambiguous = composed.set(composed.is_duplicated(), None)
        indices[missing] = _find_exact_positions(names.gather(missing).str.normalize(), unambiguous)
    return indices


def _find_exact_positions(names: pl.Series, vocabulary: pl.Series) -> Indices:
    table = vocabulary.rename("name").to_frame().with_row_index("position")
    matches = names.rename("name").to_frame().with_row_index().join(table, on="name")
    indices = np.full(len(names), -1, np.int64)
    indices[matches["index"].to_numpy()] = matches["position"].to_numpy()
    return indices


@attrs.frozen(eq=False)
class Features:
    """One modality's input: a row per entity, dense or a scipy CSR array. Rows that are not `present` are zero."""

    values: Any
    present: NDArray[np.bool_]

    @property
    def width(self) -> int:
        """The number of features."""
        return self.values.shape[1]


@attrs.frozen(eq=False)
class Graph:
    """A knowledge graph. Entities, relations and attributes are numbered by their rows in the three name columns."""

    entities: pl.Series
    relations: pl.Series
    triples: Indices
    """[triples, 3]: head, relation, tail."""
    attributes: pl.Series
    facts: Indices
    """[facts, 2]: an entity and an attribute that it has."""
    values: pl.Series
    """The value of each fact as text; null where the data gives none."""
    names: pl.Series | None = None
    """Each entity's name; null where it has none."""
    images: Features | None = None
    image_files: dict[int, tuple[Path, ...]] = attrs.field(factory=dict)
    types: Mapping[str, ValueType] | None = None
    """The type of each attribute. If it is None, the types are inferred from the values."""
    reading: InferredSchema | None = None
    """The schema that was inferred, if the graph was read from a user's files."""
    original_cells: pl.DataFrame = attrs.field(factory=ORIGINAL_CELL_SCHEMA.to_frame, kw_only=True, repr=False)
    """The cells that the facts do not reproduce, such as lists and placeholders: entity row, attribute name, value."""
    _typed: list[Any] = attrs.field(factory=list, repr=False)
    """The cache of `typed`: the `values` and `types` that it was computed from, then the table. Copies inherit it."""

    @classmethod
    def from_tables(
        cls,
        side: int,
        triples: pl.DataFrame,
        facts: pl.DataFrame | None = None,
        entities: Sequence[str] | pl.Series = (),
    ) -> Self:
        """Build a graph from the text tables `triples` (head, relation, tail) and `facts` (entity, attribute, value).

        `entities` adds those that neither table mentions. The numbering depends only on the set of identifiers and is
        shuffled differently for each `side` (0 or 1), so the order of a file cannot leak the alignment.
        """
        if facts is None:
            facts = pl.DataFrame(schema=dict.fromkeys(("entity", "attribute", "value"), pl.String))
        head, relation, tail = triples.get_columns()
        owner, attribute, value = facts.get_columns()
        extra_entities = pl.Series(values=entities, dtype=pl.String)
        identifiers = pl.concat([column.rename("") for column in (head, tail, owner, extra_entities)]).unique().sort()
        identifiers = identifiers.gather(np.random.default_rng(side).permutation(len(identifiers)))
        relations, attributes = relation.unique().sort(), attribute.unique().sort()
        edges = pl.DataFrame(
            [positions(head, identifiers), positions(relation, relations), positions(tail, identifiers)], orient="col"
        )
        fact_table = pl.DataFrame(
            {"entity": positions(owner, identifiers), "attribute": positions(attribute, attributes), "value": value}
        )
        edges, fact_table = edges.unique().sort(pl.all()), fact_table.unique().sort(pl.all())
        rows = fact_table.drop("value").to_numpy(order="c", writable=True)
        return cls(
            identifiers, relations, edges.to_numpy(order="c", writable=True), attributes, rows, fact_table["value"]
        )

    def __len__(self) -> int:
        return len(self.entities)

    @property
    def typed(self) -> pl.DataFrame:
        """The parsed value of each fact.

        `kind` is its type. `key` is equal for equal values in any notation, and null for a missing value. `number` is
        a number, a quantity in its base unit, a date in days since 1970, or the latitude that belongs to `longitude`.
        """
        if not (self._typed and self._typed[0] is self.values and self._typed[1] is self.types):
            object.__setattr__(self, "_typed", [self.values, self.types, self._parse_values()])
        return self._typed[2]

    def _parse_values(self) -> pl.DataFrame:
        attribute = self.facts[:, 1]
        if self.types is not None and all(name in self.types for name in self.attributes):
            return parse_facts(attribute, self.values, [self.types[name] for name in self.attributes])
        facts = pl.DataFrame({"attribute": attribute, "value": self.values.cast(pl.String).str.strip_chars()})
        facts = facts.with_columns(facts["value"].set(is_missing(facts), None))
        types = infer_types(facts.drop_nulls(), self.attributes.to_list(), {})
        return parse_facts(attribute, facts["value"], types)

    def get_cells(self) -> pl.DataFrame:
        """Return one row for each entity and attribute, with the value as it was typed.

        The columns are `entity` (a row), `attribute` (a name), `value` and `key`. Equal cells have equal keys, and a
        placeholder has a null key.
        """
        facts = pl.DataFrame(
            {
                "entity": self.facts[:, 0].astype(np.int64),
                "attribute": self.attributes.gather(self.facts[:, 1]),
                "value": self.values,
                "key": self.typed["key"],
            }
        )
        cell_columns = ["entity", "attribute"]
        cells = (
            facts.drop_nulls("value")
            .group_by(cell_columns, maintain_order=True)
            .agg(pl.col("value").str.join(ITEM_SEPARATOR), pl.col("key").sort().str.join(ITEM_SEPARATOR))
        )
        # A value without a key is the file name of an image.
        cells = cells.filter(pl.col("key") != "")
        return cells.update(self.original_cells, on=cell_columns, how="full")

    def with_types(self, types: Mapping[str, ValueType]) -> Self:
        """Return a copy with the attribute `types`. Its values are parsed again only if those differ."""
        cache = [self.values, types, self.typed] if types == self.types else []
        return attrs.evolve(self, types=types, typed=cache)

    def without(self, attributes: Sequence[int]) -> Self:
        """Return a copy without the attributes at the indices `attributes`."""
        if not attributes:
            return self
        is_kept_attribute = ~np.isin(np.arange(len(self.attributes)), attributes)
        kept = is_kept_attribute[self.facts[:, 1]]
        facts, values = self.facts[kept], self.values.filter(kept)
        facts[:, 1] = (is_kept_attribute.cumsum() - 1)[facts[:, 1]]
        typed = [values, self.types, self.typed.filter(kept)]
        removed_names = self.attributes.filter(~is_kept_attribute).implode()
        return attrs.evolve(
            self,
            attributes=self.attributes.filter(is_kept_attribute),
            facts=facts,
            values=values,
            original_cells=self.original_cells.filter(~pl.col("attribute").is_in(removed_names)),
            typed=typed,
        )

    def only(self, rows: Indices) -> Self:
        """Return the subgraph of the entities at the sorted `rows`. Attributes and relations keep their indices.

        Facts are sorted by entity, so those of the other entities are not read.
        """
        starts, ends = (np.searchsorted(self.facts[:, 0], rows, side) for side in ("left", "right"))
        fact_counts = ends - starts
        owner = np.arange(len(rows)).repeat(fact_counts)
        kept = np.arange(len(owner)) + (ends - fact_counts.cumsum())[owner]
        values = self.values.gather(kept)
        triples = self.triples[np.isin(self.triples[:, ::2], rows).all(axis=1)]
        triples[:, ::2] = np.searchsorted(rows, triples[:, ::2])
        cells = self.original_cells.filter(pl.col("entity").is_in(pl.Series(rows, dtype=pl.Int64).implode()))
        return attrs.evolve(
            self,
            entities=self.entities.gather(rows),
            triples=triples,
            facts=np.c_[owner, self.facts[kept, 1]],
            values=values,
            names=None if self.names is None else self.names.gather(rows),
            images=self.images and Features(self.images.values[rows], self.images.present[rows]),
            image_files={
                new: self.image_files[old] for new, old in enumerate(rows.tolist()) if old in self.image_files
            },
            original_cells=cells.with_columns(entity=pl.Series(np.searchsorted(rows, cells["entity"].to_numpy()))),
            typed=[values, self.types, self.typed[kept]],
        )

    @property
    def described(self) -> NDArray[np.bool_]:
        """The mask of the entities that are not merely the tail of triples."""
        owners = np.r_[self.facts[:, 0], self.triples[:, 0]]
        return (np.bincount(owners, minlength=len(self)) > 0) | (self.degrees == 0)

    @property
    def pictured(self) -> NDArray[np.bool_]:
        """The mask of the entities that have an image, as a vector or as a file."""
        mask = self.images.present.copy() if self.images else np.zeros(len(self), bool)
        mask[list(self.image_files)] = True
        return mask

    @property
    def degrees(self) -> Indices:
        """The number of triples in which each entity is the head or the tail."""
        return np.bincount(self.triples[:, ::2].ravel(), minlength=len(self))

    def checksum(self, start: int = 0) -> int:
        """Compute the CRC-32 of the content, continuing from the checksum `start`."""
        texts = (self.entities, self.relations, self.attributes, self.values, self.names)
        parts: list[Any] = [self.triples, self.facts]
        parts += [text.str.join("\n").item().encode() for text in texts if text is not None]
        parts += [np.ascontiguousarray(self.images.values)] if self.images else []
        return reduce(lambda total, part: zlib.crc32(part, total), parts, start)

    def rows(self, identifiers: pl.Series) -> Indices:
        """Return the row of each of `identifiers`, or -1 if the graph has no such entity."""
        return positions(identifiers, self.entities)


@attrs.frozen(eq=False)
class GraphPair:
    """Two graphs. Where one table covers both, the left graph's entities come first."""

    left: Graph
    right: Graph

    @property
    def graphs(self) -> tuple[Graph, Graph]:
        """The left and the right graph."""
        return self.left, self.right

    @property
    def sizes(self) -> tuple[int, int]:
        """The entity count of each graph."""
        return len(self.left), len(self.right)

    def __len__(self) -> int:
        return sum(self.sizes)

    def fingerprint(self) -> str:
        """Compute a checksum of both graphs, which detects changed data."""
        return f"{self.right.checksum(self.left.checksum()):08x}"


@attrs.frozen(eq=False)
class Split:
    """The training, validation and test links."""

    train: Links
    valid: Links
    test: Links

    @property
    def known(self) -> Links:
        """The training and validation links."""
        return np.concatenate([self.train, self.valid])


@attrs.frozen(eq=False)
class Dataset:
    """The result of a `Reader`: two graphs and their links, unsplit or in the files' own split."""

    pair: GraphPair
    links: Links | Split
    masked: bool = False
    """Whether a published mask has already reduced the images to the requested ratio."""


def unlinked(sizes: tuple[int, int], links: Links) -> tuple[Indices, Indices]:
    """Return, for two graphs of `sizes`, the entities of each that are in none of `links`."""
    left, right = (np.setdiff1d(np.arange(size), ends) for size, ends in zip(sizes, links.T, strict=True))
    return left, right


def chained(size: int, links: Links) -> Indices:
    """Label each of `size` entities with the lowest row of its connected component under `links`."""
    adjacency = sparse.coo_array((np.ones(len(links), bool), (links[:, 0], links[:, 1])), shape=(size, size))
    _, components = sparse.csgraph.connected_components(adjacency, directed=False)
    _, lowest_rows = np.unique(components, return_index=True)
    return lowest_rows[components]
