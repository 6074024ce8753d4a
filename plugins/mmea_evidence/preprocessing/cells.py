"""A graph's records as a table of hashed cells, and the information that each record holds."""

import numpy as np
import polars as pl

from mmea import Graph, Indices
from mmea_evidence.preprocessing.config import PreprocessingConfig


def build_cell_table(graph: Graph, is_record: np.ndarray) -> pl.DataFrame:
    """Return a row for each value and outgoing triple of the entities in the mask `is_record`.

    The columns are `row`, `column` (an attribute, or a relation numbered after the attributes), the normalized
    `key`, and `value`, a hash of `column` and `key`.
    """
    facts = pl.DataFrame({"row": graph.facts[:, 0], "column": graph.facts[:, 1], "key": graph.typed["key"]})
    heads, relations, tails = graph.triples[is_record[graph.triples[:, 0]]].T
    references = pl.DataFrame({"row": heads, "column": relations + len(graph.attributes), "key": tails})
    cells = pl.concat([facts.filter(is_record[graph.facts[:, 0]]), references.cast({"key": pl.String})])
    value_hash = (pl.col("key").hash() ^ pl.col("column").hash()).hash()
    return cells.drop_nulls("key").with_columns(value=value_hash)


def find_underspecified_rows(
    cells: pl.DataFrame, reference_cells: pl.DataFrame, sources: Indices, config: PreprocessingConfig
) -> Indices:
    """Return the rows of `cells` whose few values cannot identify an entity, such as a town alone.

    Values are counted in `reference_cells`, which holds no copies. `sources` gives the source of each row.
    """
    record_count = reference_cells["row"].n_unique()
    frequencies = reference_cells.group_by("value").agg(pl.col("column").first(), frequency=pl.len())
    # Good-Turing: a column's unfilled cells would bring new values at the rate of those that occur once.
    filled_count, frequency = pl.col("frequency").sum().cast(pl.Int64), pl.col("frequency")
    unseen_count = (record_count - filled_count).clip(0) * (frequency == 1).sum() / filled_count
    cardinalities = frequencies.group_by("column").agg(cardinality=pl.len() + unseen_count)
    cardinality = pl.col("cardinality")
    information = (
        cells.select("row", "column", "value")
        .join(frequencies.drop("column"), "value", "left")
        .join(cardinalities, "column", "left")
        .fill_null(1)
        .group_by("row")
        .agg(columns=cardinality.log().sum(), values=cardinality.clip(None, record_count / frequency).log().sum())
    )
    information = information.with_columns(source=sources[information["row"].to_numpy()])
    min_selectivity = config.min_selectivity_share * cardinalities["cardinality"].to_numpy().max(initial=1)
    return information.filter(
        pl.col("columns") < config.sparse_information_share * pl.col("columns").median().over("source"),
        pl.col("values").exp() < min_selectivity,
    )["row"].to_numpy()
