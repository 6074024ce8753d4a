"""Large groups of damaged copies of one record.

In such a group the true values are the most frequent of the table and each typo is rare, so term frequencies would
rank the typos above the shared values. The group is therefore found first, by its consensus record.
"""

import polars as pl
lazy from rapidfuzz import distance, process

from mmea_evidence.preprocessing.config import PreprocessingConfig

NO_NEAR_COPIES = pl.DataFrame(schema={"row": pl.Int64, "similarity": pl.Float32, "representative": pl.Int64})


def find_near_copies(cells: pl.DataFrame, config: PreprocessingConfig) -> pl.DataFrame:
    """Return the `row` of each near copy, the `representative` of its group, and its `similarity` to the consensus.

    `cells` holds distinct records only. A group needs a consensus in every column, which the tracks of an album
    or a series of payments lack.
    """
    frequency = cells.group_by("value").agg(frequency=pl.len())
    frequent_values = frequency.filter(pl.col("frequency") >= config.large_group_size)
    if frequent_values.is_empty():
        return NO_NEAR_COPIES
    holders = cells.select("row", "value").join(frequent_values, "value", "semi", maintain_order="left")
    sampled_holders = holders.filter(pl.int_range(pl.len()).over("value") < config.sample_size)
    consensus = _find_consensus(sampled_holders.select("row", group="value"), cells, config)

    if consensus.is_empty():
        return NO_NEAR_COPIES
    consensus = consensus.join(frequency, left_on="consensus_value", right_on="value")
    is_selective = pl.col("frequency") <= config.max_frequency_ratio * pl.col("frequency").min().over("group")
    search_values = consensus.filter(is_selective).select("group", value="consensus_value")
    candidates = holders.join(search_values, "value").select("row", "group").unique()
    return _select_members(_compare_cells(candidates.join(cells, "row"), consensus, config), config)


def _find_consensus(samples: pl.DataFrame, cells: pl.DataFrame, config: PreprocessingConfig) -> pl.DataFrame:
    """Return the most frequent value of each column, for each `group` of `samples` whose rows agree on them."""
    sampled_cells = samples.join(cells, "row")
    consensus = (
        sampled_cells.group_by("group", "column", "value")
        .agg(pl.col("key").first(), votes=pl.len())
        .sort("votes", "key", descending=[True, False])
        .unique(["group", "column"], keep="first")
        .select("group", "column", "votes", consensus_value="value", consensus_key="key")
    )
    # Most groups have too few equal cells, and need no string comparison.
    groups = consensus.group_by("group").agg(pl.col("votes").sum()).join(sampled_cells.group_by("group").len(), "group")
    groups = groups.filter(pl.col("votes") >= config.min_consensus_share * pl.col("len"))
    sampled_cells = sampled_cells.join(groups, "group", "semi")
    # Another number is another thing, such as the next chapter, however similar the text is.
    has_same_digits = _extract_digits("key") == _extract_digits("consensus_key")
    agreement = (
        _compare_cells(sampled_cells, consensus, config)
        .group_by("group", "column")
        .agg(share=(pl.col("is_similar") & has_same_digits).mean())
    )
    consensus = consensus.join(agreement, ["group", "column"])
    consensus = consensus.filter(pl.col("share").min().over("group") >= config.min_consensus_share)
    # Each frequent value of a record leads to the same consensus.
    consensus = consensus.with_columns(group=pl.col("consensus_value").sum().over("group"))
    return consensus.drop("share", "votes").unique(["group", "column"])


def _extract_digits(column_name: str) -> pl.Expr:
    """Return an expression for the digits of the text in the column `column_name`."""
    return pl.col(column_name).str.replace_all(r"\D", "")


def _compare_cells(cells: pl.DataFrame, consensus: pl.DataFrame, config: PreprocessingConfig) -> pl.DataFrame:
    """Add the `similarity` of each of `cells` to the `consensus` value of its group, and whether it `is_similar`."""
    compared = cells.join(consensus.select("group", "column", "consensus_key"), ["group", "column"], "left")
    keys = compared["key"].to_list()
    consensus_keys = compared["consensus_key"].fill_null("").to_list()
    similarity = process.cpdist(keys, consensus_keys, scorer=distance.Indel.normalized_similarity)
    compared = compared.with_columns(similarity=pl.Series(similarity, dtype=pl.Float32))
    return compared.with_columns(is_similar=pl.col("similarity") >= config.min_typo_similarity)


def _select_members(compared_cells: pl.DataFrame, config: PreprocessingConfig) -> pl.DataFrame:
    """Assign each row of `compared_cells` to the large group whose consensus it is most similar to, if any."""
    members = (
        compared_cells.group_by("row", "group")
        .agg(pl.col("similarity").mean(), conflicts=1 - pl.col("is_similar").mean(), total=pl.col("similarity").sum())
        .filter(pl.col("conflicts") <= config.max_conflict_share)
        .with_columns(size=pl.len().over("group"))
        .sort("size", "total", "row", "group", descending=[True, True, False, False])
        .unique("row", keep="first", maintain_order=True)
        .filter(pl.len().over("group") >= config.large_group_size)
    )
    return members.select("row", "similarity", representative=pl.col("row").first().over("group"))
