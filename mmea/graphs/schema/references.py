"""Inference of the columns that hold the keys of other rows."""

import logging
import re
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import polars as pl

from mmea.graphs.model.graph import positions
from mmea.graphs.model.values.missing import PLACEHOLDER_VALUES
from mmea.graphs.schema.keys import (
    KEY_COLUMN_NAMES,
    KEY_NAME_PATTERN,
    MIN_ROW_COUNT,
    SAMPLE_ROW_COUNT,
    Key,
    simplify_name,
)
from mmea.graphs.schema.statements import IRI_PATTERN
from mmea.graphs.schema.table import ReadOptions, Table

log = logging.getLogger("mmea")

MIN_INCLUSION, MIN_NUMERIC_INCLUSION = 0.5, 0.95
"""The fraction of a column's values that must be keys of the target, and that fraction if they are integers."""
MIN_DISTINCT_VALUE_COUNT = 3
MAX_CHANCE_PROBABILITY = 1e-4
"""Integers that would all be keys by chance with a lower probability are certainly references."""
MIN_KEY_OFFSET = 100
"""Keys that start above this value, and above their own range, are not hit by chance."""
MIN_LIKELY_SPAN, MIN_POSSIBLE_SPAN = 0.85, 0.6
"""The fraction of the keys' range that the values must span."""
MAX_MEAN_OFFSET = 0.2
MIN_SYMMETRIC_FRACTION = 0.9
MIN_STEM_LENGTH = 3


class Confidence(IntEnum):
    """The strength of the evidence that a column references a table."""

    NONE = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3
    NAMED = 4


def find_references(index: int, tables: Sequence[Table], keys: Sequence[Key], hints: ReadOptions) -> dict[str, int]:
    """Map each column of `tables[index]` that is a relation to the index of its target table."""
    table, targets = tables[index], {}
    for column in table.cells:
        declared = hints.types.get(column.name, hints.types.get(f"{table.name}/{column.name}", "relation"))
        if column.name not in ("", keys[index].column) and declared == "relation":
            target = find_target_table(column, index, tables, keys)
            if target is not None or _holds_entity_iris(column):
                targets[column.name] = index if target is None else target
    return targets


def find_target_table(column: pl.Series, index: int, tables: Sequence[Table], keys: Sequence[Key]) -> int | None:
    """Return the index of the table whose `keys` are in `column` of `tables[index]`, or None."""
    table, table_names = tables[index], [other.name for other in tables]
    is_declared, declared_target = column.name in table.references, table.references.get(column.name)
    if declared_target in table_names:
        return table_names.index(str(declared_target))
    if declared_target and table.database:
        return None  # The referenced table is empty or not read.
    values = (column.explode() if column.dtype == pl.List else column).drop_nulls()
    sample = values.gather_every(len(values) // SAMPLE_ROW_COUNT + 1)
    sample = sample.filter(~sample.is_in(PLACEHOLDER_VALUES))
    scores = [
        _score_target(column, sample, target, key, target is table) for target, key in zip(tables, keys, strict=True)
    ]
    best = max(range(len(tables)), key=scores.__getitem__)
    confidence, _ = scores[best]
    if is_declared:
        return best if confidence else index
    if confidence == Confidence.POSSIBLE:
        log.info(
            "%s: %r is read as numbers. If it holds keys of rows, pass --types '%s=relation'.",
            table.origin,
            column.name,
            column.name,
        )
    return best if confidence > Confidence.POSSIBLE else None


def _score_target(
    column: pl.Series, sample: pl.Series, target: Table, key: Key, is_same_table: bool
) -> tuple[Confidence, float]:
    """Return the confidence that `column` references `key` of `target`, and the fraction of keys in its `sample`."""
    if key.column is None or sample.is_empty():
        return Confidence.NONE, 0
    referenced_ids = key.ids.filter(key.ids.is_in(sample.implode()))
    inclusion = int(sample.is_in(referenced_ids.implode()).sum()) / len(sample)
    coverage = len(referenced_ids) / len(key.ids)
    if inclusion < MIN_INCLUSION:
        return Confidence.NONE, 0
    if is_same_table and column.dtype == pl.String and (column == key.ids).sum() > column.count() / 2:
        return Confidence.NONE, 0
    if not is_same_table and _is_named_after(column.name, target.name, key.column):
        return Confidence.NAMED, coverage
    return _score_values(column, sample, key.ids, inclusion, is_same_table), coverage


def _score_values(
    column: pl.Series, sample: pl.Series, ids: pl.Series, inclusion: float, is_same_table: bool
) -> Confidence:
    """Rate the values of `column` as references to `ids`. An age or a price often equals a row number by chance."""
    integers, integer_ids = (series.cast(pl.Int64, strict=False).drop_nulls() for series in (sample, ids))
    if len(integers) < len(sample) / 2 or integer_ids.is_empty():
        return Confidence.CERTAIN
    has_key_name = bool(re.search(KEY_NAME_PATTERN, column.name))
    values, keys = integers.unique().sort().to_numpy(), integer_ids.to_numpy()
    is_included = inclusion >= MIN_NUMERIC_INCLUSION
    if not is_included or len(values) < (MIN_ROW_COUNT if is_same_table else MIN_DISTINCT_VALUE_COUNT):
        may_be_hierarchy = is_same_table and is_included and len(keys) >= MIN_ROW_COUNT and len(values) > 1
        is_likely = has_key_name or (may_be_hierarchy and _is_hierarchy(column, ids))
        return Confidence.LIKELY if is_likely else Confidence.NONE
    low, high = keys.min(), keys.max()
    density = np.count_nonzero((keys >= values[0]) & (keys <= values[-1])) / (values[-1] - values[0] + 1)
    if min(density, 1) ** len(values) < MAX_CHANCE_PROBABILITY or low > max(high - low, MIN_KEY_OFFSET):
        return Confidence.CERTAIN
    span = (values[-1] - values[0]) / max(high - low, 1)
    is_centered = abs(np.mean(values) - (low + high) / 2) < MAX_MEAN_OFFSET * (high - low)
    if has_key_name or (span >= MIN_LIKELY_SPAN and is_centered) or (is_same_table and _is_hierarchy(column, ids)):
        return Confidence.LIKELY
    return Confidence.POSSIBLE if span >= MIN_POSSIBLE_SPAN else Confidence.NONE


def _is_named_after(column: str, table: str, key: str) -> bool:
    """Check whether `column` is named after `table`, as brand_id is after brands, or after its specific `key`."""
    stem = re.sub("(ies|es|en|s|e|n|y)$", "", simplify_name(table))
    contains_stem = len(stem) >= MIN_STEM_LENGTH and stem in simplify_name(column)
    return contains_stem or (column == key and simplify_name(key) not in KEY_COLUMN_NAMES)


def _is_hierarchy(column: pl.Series, ids: pl.Series) -> bool:
    """Check whether `column`, read as references to `ids`, forms a forest or symmetric pairs."""
    if column.dtype != pl.String or not ids.is_unique().all():
        return False
    parents = positions(column, ids)
    children, targets = np.flatnonzero(parents >= 0), np.unique(parents[parents >= 0])
    if len(children) >= MIN_ROW_COUNT and np.mean(parents[parents[children]] == children) > MIN_SYMMETRIC_FRACTION:
        return True
    # Random missing values end paths too, but in a hierarchy they are concentrated among the parents.
    if np.mean(parents[targets] < 0) < 2 * np.mean(parents < 0):
        return False
    ancestors = np.append(parents, -1)
    for _ in range(len(parents).bit_length()):
        ancestors = ancestors[ancestors]
    return bool((ancestors < 0).all())


def _holds_entity_iris(column: pl.Series) -> bool:
    """Check whether `column` holds repeated IRIs of one namespace. Distinct URLs are values instead."""
    sample = column.head(SAMPLE_ROW_COUNT)
    sample = (sample.explode() if column.dtype == pl.List else sample).drop_nulls()
    if sample.is_empty() or not sample.str.contains(IRI_PATTERN).all():
        return False
    return sample.n_unique() <= len(sample) / 2 and sample.str.replace("[^/#:]+$", "").n_unique() == 1
