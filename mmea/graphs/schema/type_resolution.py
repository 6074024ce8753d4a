"""Resolution of ambiguous types: the right way to parse an attribute shares values with the other graph."""

import logging
from collections.abc import Mapping

import attrs
import numpy as np
import polars as pl

from mmea.graphs.model.graph import Graph, GraphPair
from mmea.graphs.model.values.detection import sample_facts
from mmea.graphs.model.values.types import ValueType, parse_values
from mmea.graphs.schema.column_options import SIDES, shorten_iris

log = logging.getLogger("mmea")

MIN_SHARED_FRACTION = 0.1
"""The fraction of an attribute's distinct values that one attribute of the other graph must contain."""
MAX_WARNING_COUNT = 5


def reconcile_types(pair: GraphPair) -> GraphPair:
    """Resolve the ambiguous types of each graph of `pair` by the values of the other."""
    right = resolve_ambiguous_types(pair.right, pair.left)
    return GraphPair(resolve_ambiguous_types(pair.left, right), right)


def resolve_ambiguous_types(graph: Graph, other: Graph) -> Graph:
    """Give `graph` the types that share most values with `other`, and drop the natural keys that share too few."""
    types = dict(graph.types or {})
    natural_keys = graph.reading.natural_keys if graph.reading else ()
    names = {
        index: name
        for index, name in enumerate(graph.attributes)
        if name in natural_keys or (types and types[name].alternatives)
    }
    if not names:
        return graph
    candidate_keys = _parse_with_alternatives(graph, names, types)
    shared_counts = _count_shared_keys(candidate_keys, other)
    size_ratio = min(1, len(other) / len(graph))
    is_shared = {
        candidate: shared_counts[candidate] >= MIN_SHARED_FRACTION * len(keys) * size_ratio
        for candidate, keys in candidate_keys.items()
    }
    # A key that the other graph lacks is a surrogate key, and is no evidence.
    surrogates = [index for index, name in names.items() if name in natural_keys and not is_shared[name, types[name]]]
    for name in {name for name, _ in candidate_keys}:
        default = types[name]
        best, *others = sorted((default, *default.alternatives), key=lambda option: -shared_counts[name, option])
        if not others or not is_shared[name, best]:
            continue
        competitor = others[0] if best is default else default
        if shared_counts[name, best] > 2 * shared_counts[name, competitor] + 2:
            types[name] = attrs.evolve(best, listed=default.listed, alternatives=(), ambiguity="")
    return graph.with_types(types).without(surrogates)


def warn_ambiguous_types(graph: Graph, side: int | None) -> None:
    """Log the unresolved ambiguities of `graph`. The suggested option is limited to `side`, unless that is None."""
    scope = "" if side is None else f"{SIDES[side]}:"
    types = graph.types or {}
    ambiguous_names = [name for name in graph.attributes if types and types[name].ambiguity]
    for name in ambiguous_names[:MAX_WARNING_COUNT]:
        column, value_type = shorten_iris(name), types[name]
        style = next((other.style or "decimal_point" for other in value_type.alternatives), "")
        advice = f" If that is wrong, pass --types '{scope}{column}={style}'." if style else ""
        log.warning("%s the column %r, %s.%s", f"{scope} in" if scope else "In", column, value_type.ambiguity, advice)


def _get_overlap_keys(parsed: pl.DataFrame) -> pl.Series:
    """Return the keys of `parsed`, with coordinates rounded to a degree, since sources seldom agree on them exactly."""
    if not parsed["longitude"].count():
        return parsed["key"]
    rounded = pl.concat_str(pl.col("number", "longitude").round().cast(pl.Int16, strict=False), separator=",")
    return parsed.select(pl.coalesce(rounded, "key")).to_series()


def _parse_with_alternatives(
    graph: Graph, names: Mapping[int, str], types: Mapping[str, ValueType]
) -> dict[tuple[str, ValueType], pl.Series]:
    """Return the distinct keys of a sample of each attribute in `names`, under its type and each alternative."""
    rows = np.flatnonzero(np.isin(graph.facts[:, 1], list(names), kind="table"))
    sample = sample_facts(pl.DataFrame({"attribute": graph.facts[rows, 1], "value": graph.values.gather(rows)}))
    return {
        (names[index], option): _get_overlap_keys(parse_values(cells["value"], option)).drop_nulls().unique()
        for (index,), cells in sample.group_by("attribute")
        for option in (types[names[index]], *types[names[index]].alternatives)
    }


def _count_shared_keys(
    candidate_keys: Mapping[tuple[str, ValueType], pl.Series], other: Graph
) -> dict[tuple[str, ValueType], int]:
    """Count, for each of `candidate_keys`, the most keys that one attribute of `other` shares with it."""
    other_keys = _get_overlap_keys(other.typed)
    rows = other_keys.is_in(pl.concat(candidate_keys.values()).implode()).arg_true()
    shared = pl.DataFrame({"attribute": other.facts[rows.to_numpy(), 1], "key": other_keys.gather(rows)}).unique()
    counts = {}
    for candidate, keys in candidate_keys.items():
        attributes = shared.filter(pl.col("key").is_in(keys.implode()))["attribute"].to_numpy()
        counts[candidate] = int(np.bincount(attributes).max(initial=0))
    return counts
