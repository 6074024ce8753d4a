"""Conversion of cells to a graph's facts: one value each, no placeholders, and a type for each attribute."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea.graphs.model.graph import ITEM_SEPARATOR, ORIGINAL_CELL_SCHEMA, Graph
from mmea.graphs.model.values.compound import (
    ATTRIBUTE_COLUMN,
    COORDINATE_AXES,
    detect_coordinate_pairs,
    detect_list_separators,
    join_coordinates,
    split_lists,
)
from mmea.graphs.model.values.detection import infer_types, sample_facts
from mmea.graphs.model.values.missing import is_missing
from mmea.graphs.model.values.types import ValueType

CELL_SCHEMA = pl.Schema({"entity": pl.UInt32(), "attribute": pl.UInt32(), "value": pl.String()})
"""An entity's row in the graph, an attribute's index in a list of names, and a value."""
CELL_ADDRESS_COLUMNS = ["entity", "attribute"]
COMPOUND_TYPES = ("list", *COORDINATE_AXES)
"""The types that can be declared for an attribute but describe no single value."""
UINT32_VALUE_COUNT = 2**32


def add_facts(
    graph: Graph,
    cells: pl.DataFrame,
    names: Sequence[str],
    declared_types: Mapping[str, str],
    format_kinds: Mapping[str, str],
    stored_types: Mapping[str, ValueType],
) -> Graph:
    """Return `graph` with the facts of `cells`, whose attributes are indices into `names`.

    By name, `declared_types` come from the user, `format_kinds` from the file, and `stored_types` from a stored run.
    """
    names = list(names)
    # A fact with a null value is kept, since it says that the entity has the attribute.
    is_placeholder = is_missing(cells) & cells["value"].is_not_null()
    facts = cells.filter(~is_placeholder)

    stored_indices = {index: stored_types[name] for index, name in enumerate(names) if name in stored_types}
    separators = {index: stored.listed for index, stored in stored_indices.items() if stored.listed}
    coordinate_pairs = _find_stored_coordinate_pairs(names, stored_types)
    typed_names = {*stored_types, *(names[index] for pair in coordinate_pairs for index in pair)}
    sample = _sample_untyped_facts(facts, names, typed_names)
    if len(sample):
        separators |= _infer_separators(sample, names, declared_types, format_kinds)
        scalars = sample.filter(~ATTRIBUTE_COLUMN.is_in(list(separators)))
        coordinate_pairs += detect_coordinate_pairs(scalars, names, declared_types)
    if separators:
        facts = split_lists(facts, separators)
        facts = facts.filter(~is_missing(facts) | facts["value"].is_null())

    declared_types = {name: declared for name, declared in declared_types.items() if declared not in COMPOUND_TYPES}
    null_points = cells.clear()
    for latitude, longitude in coordinate_pairs:
        facts = join_coordinates(facts, latitude, longitude, len(names))
        is_null_point = ATTRIBUTE_COLUMN.eq(len(names)) & ~pl.col("value").str.contains("[1-9]")  # the placeholder 0, 0
        null_points = pl.concat([null_points, facts.filter(is_null_point)])
        facts = facts.filter(~is_null_point.fill_null(False))
        names.append(f"{names[latitude]}, {names[longitude]}")
        declared_types[names[-1]] = "place"

    if separators or coordinate_pairs:
        sample = _sample_untyped_facts(facts, names, typed_names)
    inferred = infer_types(sample, names, declared_types, format_kinds) if len(sample) else [ValueType()] * len(names)
    types = {
        name: stored_types.get(name) or attrs.evolve(inferred[index], listed=separators.get(index, ""))
        for index, name in enumerate(names)
    }
    graph, multivalued = _attach_sorted_facts(attrs.evolve(graph, types=types), facts, names)
    altered = [cells.filter(is_placeholder | ATTRIBUTE_COLUMN.is_in(list(separators))), multivalued, null_points]
    return attrs.evolve(graph, original_cells=_collect_original_cells(pl.concat([cells, null_points]), altered, names))


def _find_stored_coordinate_pairs(names: list[str], stored_types: Mapping[str, ValueType]) -> list[tuple[int, int]]:
    """Return the indices in `names` of each latitude and longitude that a stored attribute joins."""
    pairs = []
    for joined_name in (name for name, stored in stored_types.items() if stored.kind == "place"):
        for latitude in names:
            longitude = joined_name.removeprefix(f"{latitude}, ")
            if longitude != joined_name and longitude in names:
                pairs.append((names.index(latitude), names.index(longitude)))
    return pairs


def _sample_untyped_facts(facts: pl.DataFrame, names: Sequence[str], typed_names: set[str]) -> pl.DataFrame:
    """Sample the `facts` of the attributes that are not in `typed_names`."""
    typed_indices = [index for index, name in enumerate(names) if name in typed_names]
    return sample_facts(facts.filter(~ATTRIBUTE_COLUMN.is_in(typed_indices)) if typed_indices else facts)


def _infer_separators(
    sample: pl.DataFrame, names: Sequence[str], declared_types: Mapping[str, str], format_kinds: Mapping[str, str]
) -> dict[int, str]:
    """Detect the list separators in `sample`, except for attributes that are declared as text or typed by the file."""
    lists = [index for index, name in enumerate(names) if declared_types.get(name) == "list"]
    scalars = [index for index, name in enumerate(names) if declared_types.get(name) == "text" or name in format_kinds]
    return detect_list_separators(sample.filter(~ATTRIBUTE_COLUMN.is_in(scalars)), lists)


def _collect_original_cells(cells: pl.DataFrame, altered: Sequence[pl.DataFrame], names: Sequence[str]) -> pl.DataFrame:
    """Build `Graph.original_cells` from those `cells` whose entity and attribute are in one of `altered`.

    Several values of one entity and attribute are joined in their order in `cells`.
    """
    addresses = pl.concat([part.select(CELL_ADDRESS_COLUMNS) for part in altered])
    originals = cells.filter(ATTRIBUTE_COLUMN.is_in(addresses["attribute"].unique().implode())).drop_nulls("value")
    originals = originals.join(addresses, CELL_ADDRESS_COLUMNS, "semi", maintain_order="left")
    joined_values = pl.col("value").unique(maintain_order=True).str.join(ITEM_SEPARATOR)
    originals = originals.group_by(CELL_ADDRESS_COLUMNS).agg(joined_values).sort(CELL_ADDRESS_COLUMNS)
    attribute_names = pl.Series(names, dtype=pl.String).gather(originals["attribute"])
    return originals.with_columns(attribute=attribute_names).cast(ORIGINAL_CELL_SCHEMA)


def _attach_sorted_facts(graph: Graph, facts: pl.DataFrame, names: Sequence[str]) -> tuple[Graph, pl.DataFrame]:
    """Return `graph` with the distinct `facts`, and the entities and attributes that have several.

    The order is that of `Graph.from_tables`, but integers are sorted here, which is much faster than sorting text.
    """
    used_attributes = sorted(facts["attribute"].unique().to_list(), key=names.__getitem__)
    attribute_ranks = np.zeros(len(names), np.uint32)
    attribute_ranks[used_attributes] = np.arange(len(used_attributes))
    attribute_count = max(len(used_attributes), 1)
    code_dtype = np.uint32 if len(graph) * attribute_count < UINT32_VALUE_COUNT else np.int64
    codes: NDArray[Any] = facts["entity"].to_numpy().astype(code_dtype) * attribute_count
    codes += attribute_ranks[facts["attribute"].to_numpy()]
    order = codes.argsort(kind="stable").astype(np.uint32)
    codes, values = codes[order], facts["value"].rechunk()

    equals_previous = codes[1:] == codes[:-1]
    multivalued = facts.select(CELL_ADDRESS_COLUMNS)[order[1:][equals_previous]]
    if len(multivalued):
        tied = np.flatnonzero(np.r_[equals_previous, False] | np.r_[False, equals_previous])
        ties = pl.DataFrame({"code": codes[tied], "value": values.gather(order[tied]), "row": order[tied]})
        ties = ties.sort("code", "value")
        order[tied] = ties["row"]
        duplicates = tied[~ties.select(pl.struct("code", "value").is_first_distinct()).to_series().to_numpy()]
        codes, order = np.delete(codes, duplicates), np.delete(order, duplicates)

    rows = np.empty((len(codes), 2), np.int64)
    np.divmod(codes, attribute_count, out=(rows[:, 0], rows[:, 1]))
    attributes = pl.Series([names[index] for index in used_attributes], dtype=pl.String)
    return attrs.evolve(graph, attributes=attributes, facts=rows, values=values.gather(order)), multivalued
