"""The tables and labels with which comparators explain their features."""

import numpy as np
import polars as pl

from mmea import Graph

SIDE_NAMES = ("left", "right")
MIN_LISTED_STRENGTH = 0.1
MIN_LISTED_SUPPORT = 2


def build_details_table(pair: np.ndarray, strength: np.ndarray, template: str, *arguments: pl.Series) -> pl.DataFrame:
    """Build the table of `Witness.details`, whose text is `template` with `arguments` in its `{}` placeholders."""
    table = pl.DataFrame({"pair": pair.astype(np.int64), "strength": strength.astype(np.float64)})
    return table.with_columns(text=pl.format(template, *(pl.lit(argument) for argument in arguments)))


def build_correspondence_table(
    left: pl.Series, right: pl.Series, strength: np.ndarray, support: np.ndarray, weight: np.ndarray | None = None
) -> pl.DataFrame:
    """Build the table of `Witness.correspondences`, omitting rows of low `strength` or `support`."""
    statistics = {"strength": strength.astype(np.float64), "support": support.astype(np.float64)}
    table = pl.DataFrame({"left": left, "right": right, **statistics})
    if weight is not None:
        table = table.with_columns(weight=weight.astype(np.float64))
    return table.filter(pl.col("strength") >= MIN_LISTED_STRENGTH, pl.col("support") >= MIN_LISTED_SUPPORT)


def format_decimals(values: np.ndarray, decimals: int = 2) -> pl.Series:
    """Format `values` as strings, rounded to `decimals` digits."""
    return pl.Series(values, dtype=pl.Float64).round(decimals).cast(pl.String)


def strip_namespaces(identifiers: pl.Series) -> pl.Series:
    """Reduce each IRI in `identifiers` to its local name, keeping the `^` of an inverse relation."""
    return identifiers.str.replace(r"^(\^?)\w+://.*[/#](.)", "${1}${2}")


def get_entity_labels(graph: Graph) -> pl.Series:
    """Return the name of each entity of `graph`, or its local identifier if it has no name."""
    local_names = strip_namespaces(graph.entities)
    return local_names if graph.names is None else graph.names.fill_null(local_names)
