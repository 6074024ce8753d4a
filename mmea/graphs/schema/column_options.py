"""Parsing of the options that name columns, and the summary of a graph's inferred schema."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from mmea.graphs.model.column_names import select_ignored_names
from mmea.graphs.model.graph import ITEM_SEPARATOR, Graph, GraphPair
from mmea.graphs.model.values.types import KIND_BY_STYLE, KIND_DTYPE
from mmea.graphs.schema.facts import COMPOUND_TYPES
from mmea.graphs.schema.statements import get_local_names
from mmea.support.errors import MMEAError, unknown

SIDES = ("left", "right")
DECLARABLE_TYPES = (*KIND_DTYPE.categories, *KIND_BY_STYLE, *COMPOUND_TYPES, "relation")
MAX_LISTED_NAME_COUNT = 8
"""The maximum number of names in one line of the summary."""

ColumnPairs = Mapping[str, str] | Sequence[str]
"""A mapping, or texts of the form `a=b`."""


def split_names(option_values: str | Sequence[str]) -> list[str]:
    """Split `option_values` at commas. A comma followed by a space is part of a name."""
    return [*re.split(",(?! )", text) for text in _to_list(option_values)]


def parse_type_options(option_values: ColumnPairs) -> dict[str, str]:
    """Parse and validate the `option_values` of --types into a type for each column."""
    types = dict(_parse_pairs(option_values))
    for column, type_name in types.items():
        if column == type_name and type_name not in DECLARABLE_TYPES:
            raise MMEAError(f"--types: expected COLUMN=TYPE, but found '{column}'")
        if type_name not in DECLARABLE_TYPES:
            raise unknown("--types", "type", type_name, DECLARABLE_TYPES)
    return types


def strip_side_prefix(name: str, side: int) -> str | None:
    """Return `name` without a prefix such as `left:`, or None if that prefix excludes `side`."""
    return None if name.startswith(f"{SIDES[1 - side]}:") else name.removeprefix(f"{SIDES[side]}:")


def validate_column_options(typed_names: Sequence[str], ignored_names: Sequence[str], graphs: Sequence[Graph]) -> None:
    """Raise if one of `typed_names` (--types) or `ignored_names` (--ignore) is a column of none of `graphs`."""
    columns = [sorted(graph.reading.columns if graph.reading else graph.attributes) for graph in graphs]
    columns = [[*names, *get_local_names(pl.Series(names, dtype=pl.String))] for names in columns]
    for option, option_names in (("--types", typed_names), ("--ignore", ignored_names)):
        for name in option_names:
            is_known = any(
                select_ignored_names(names, [column]) if option == "--ignore" else column in names
                for index, names in enumerate(columns)
                if (column := strip_side_prefix(name, index % 2))
            )
            if not is_known:
                raise unknown(option, "column", name, {*names for names in columns} - {""})


def resolve_attribute_pairs(option: str, option_values: ColumnPairs, pair: GraphPair) -> tuple[tuple[str, str], ...]:
    """Resolve the column pairs `option_values` of `option` to a left and a right attribute of `pair`."""

    def resolve_attribute(side: int, name: str) -> str:
        graph = pair.graphs[side]
        if (index := _find_attribute(graph, name)) is not None:
            return graph.attributes[index]
        if graph.reading and name in graph.reading.columns:
            raise MMEAError(
                f"{option}: the {SIDES[side]} column '{name}' is a key, a relation, empty or ignored, and is not "
                f"compared. To compare it, give it a type, as in --types '{name}=code'."
            )
        raise unknown(option, f"{SIDES[side]} column", name, get_local_names(graph.attributes))

    return tuple(
        (resolve_attribute(0, left), resolve_attribute(1, right)) for left, right in _parse_pairs(option_values)
    )


def resolve_output_columns(names: Sequence[str], pair: GraphPair) -> dict[str, tuple[int, int]]:
    """Resolve the `names` of --columns to a side and an attribute index of `pair`, by output header."""
    columns: dict[str, tuple[int, int]] = {}
    for name in names:
        indices = [_find_attribute(graph, strip_side_prefix(name, side)) for side, graph in enumerate(pair.graphs)]
        if set(indices) == {None}:
            raise unknown("--columns", "column", name, {*get_local_names(graph.attributes) for graph in pair.graphs})
        for side, index in enumerate(indices):
            if index is not None:
                columns[f"{SIDES[side]}_{strip_side_prefix(name, side)}"] = (side, index)
    return columns


def append_output_columns(links: pl.DataFrame, columns: Mapping[str, tuple[int, int]], pair: GraphPair) -> pl.DataFrame:
    """Append to `links` the values that their entities in `pair` have for the resolved `columns`."""
    for header, (side, attribute) in columns.items():
        graph = pair.graphs[side]
        rows = np.flatnonzero(graph.facts[:, 1] == attribute)
        cells = pl.DataFrame({"id": graph.entities.gather(graph.facts[rows, 0]), "value": graph.values.gather(rows)})
        cells = cells.group_by("id").agg(pl.col("value").str.join(ITEM_SEPARATOR))
        links = links.with_columns(links[SIDES[side]].replace_strict(*cells, default=None).alias(header))
    return links


def summarize_schema(graph: Graph) -> list[str]:
    """Describe `graph` in one line each for its keys, the attributes of each type, and its relations."""
    groups = defaultdict(list, {"key": list(graph.reading.keys) if graph.reading else []})
    if graph.types:
        fact_counts = np.bincount(graph.facts[:, 1], minlength=len(graph.attributes))
        for name in graph.attributes.gather(np.argsort(-fact_counts, kind="stable")):
            groups[str(graph.types[name])].append(name)
    groups["relations"] = graph.relations.to_list()
    return [f"{heading}: {format_names(names)}" for heading, names in groups.items() if names]


def shorten_iris(name: str) -> str:
    """Replace each IRI in the attribute `name` with its local name."""
    return ", ".join(re.sub(r"^\w+://.*[/#](?=.)", "", part) for part in name.split(", "))


def format_names(names: Sequence[str]) -> str:
    """Join the first of `names` for a message, followed by the number of the others."""
    displayed = [f"({name})" if ", " in name else name for name in map(shorten_iris, names[:MAX_LISTED_NAME_COUNT])]
    return ", ".join(displayed) + (
        f" and {len(names) - MAX_LISTED_NAME_COUNT:,} more" if len(names) > MAX_LISTED_NAME_COUNT else ""
    )


def _to_list(option_values: str | Sequence[str]) -> list[str]:
    return [option_values] if isinstance(option_values, str) else list(option_values)


def _parse_pairs(option_values: ColumnPairs) -> list[tuple[str, str]]:
    """Parse `option_values` into pairs. The text `a` means `a=a`."""
    if isinstance(option_values, Mapping):
        return list(option_values.items())
    pairs = []
    for item in _to_list(option_values):
        left, _, right = item.rpartition("=") if isinstance(item, str) else (item[0], "", item[1])
        pairs.append(((left or right).strip(), right.strip()))
    return pairs


def _find_attribute(graph: Graph, name: str | None) -> int | None:
    """Return the index of the attribute of `graph` that has `name` as its name, its local name or a coordinate."""
    attributes = graph.attributes.to_list()
    for names in (attributes, get_local_names(graph.attributes).to_list()):
        if name in names:
            return names.index(name)
    for index, attribute in enumerate(attributes):
        if graph.types and graph.types[attribute].kind == "place" and name in attribute.split(", "):
            return index
    return None
