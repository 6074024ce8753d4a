"""The inferred schema of a user's files, for the input summary and for reading later batches in the same way."""

from collections.abc import Iterable, Mapping, Sequence

import attrs
import polars as pl

from mmea.graphs.model.column_names import normalize_column_name
from mmea.graphs.model.values.types import ValueType


@attrs.frozen
class TableLayout:
    """The role of each column of one table."""

    columns: Sequence[str]
    key: str | None
    """The column that identifies the entity of a row, or None if rows are numbered."""
    is_foreign_key: bool
    """Whether `key` is the key of another table, whose entities this table only extends."""
    prefix: str
    """The prefix that distinguishes its identifiers from equal ones of another table."""
    relations: Mapping[str, str]
    """The identifier prefix of the target table, for each foreign key column."""
    attributes: Mapping[str, str]
    """The attribute name for each value column. The value of a relation is the name of its target."""
    label: str | None
    """The attribute that serves as the entity name."""


@attrs.frozen
class InferredSchema:
    """The result of schema inference for one graph."""

    keys: Sequence[str] = ()
    """A description of each table's key."""
    natural_keys: Sequence[str] = ()
    """The attributes that are also keys."""
    columns: frozenset[str] = frozenset()
    """Every column name that an option may refer to."""
    layouts: Sequence[TableLayout] = ()


@attrs.frozen
class SourceSchema:
    """The stored schema of one source."""

    layouts: Sequence[TableLayout]
    types: Mapping[str, ValueType]
    relations: Sequence[str]

    @property
    def columns(self) -> list[str]:
        """The names of all columns, attributes and relations, which may repeat."""
        return [*(name for layout in self.layouts for name in layout.columns), *self.types, *self.relations]

    @property
    def numbered_prefixes(self) -> list[str]:
        """The identifier prefixes of the tables whose rows are numbered."""
        return list_numbered_prefixes(self.layouts)

    def find_layout(self, columns: Sequence[str]) -> TableLayout | None:
        """Return the layout that is most similar to `columns`, or None if none has any of them."""
        best = max(self.layouts, key=lambda layout: compute_column_similarity(layout.columns, columns), default=None)
        return best if best and compute_column_similarity(best.columns, columns) else None


@attrs.frozen(eq=False)
class StoredSchemaContext:
    """What a reader needs to continue a stored source. A small batch would not reveal its key, types or relations."""

    schema: SourceSchema
    names: pl.DataFrame
    """The `id` and `name` of each described stored entity. It is empty if the source has no relations."""


def list_numbered_prefixes(layouts: Iterable[TableLayout]) -> list[str]:
    """List the identifier prefixes of the `layouts` without a named key column."""
    return list(dict.fromkeys(layout.prefix for layout in layouts if not layout.key))


def compute_column_similarity(columns: Iterable[str], other_columns: Iterable[str]) -> float:
    """Return the Jaccard similarity of `columns` and `other_columns`, regardless of case and punctuation."""
    names, other_names = set(map(normalize_column_name, columns)), set(map(normalize_column_name, other_columns))
    return len(names & other_names) / max(len(names | other_names), 1)
