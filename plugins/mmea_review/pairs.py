"""The selection and order of the page's questions, and the evidence that is embedded for them."""

import json

import polars as pl

from mmea import Reasons

MIN_QUESTION_CONFIDENCE = 0.01
TOP_QUESTION_COUNT = 100
"""An unlinked pair below `MIN_QUESTION_CONFIDENCE` is asked only within this rank, and above the links' median gain."""
MAX_EXPLAINED_RANK = 20_000
"""The rank up to which unlinked pairs get reasons, whose computation dominates the time to write the page."""
MIN_REASON_WEIGHT = 0.05


def rank_questions(candidates: pl.DataFrame) -> pl.DataFrame:
    """Sort `candidates` by descending `lesson`, known pairs last, and add the column `asked` for the questions."""
    ranked = candidates.fill_nan(None).sort(
        "known", "lesson", descending=[False, True], nulls_last=True, maintain_order=True
    )
    is_likely = (
        pl.col("confidence").fill_null(0) >= MIN_QUESTION_CONFIDENCE if "confidence" in ranked else pl.lit(False)
    )
    median_gain = pl.col("lesson").filter(pl.col("linked"), ~pl.col("known")).median()
    is_informative = (pl.int_range(pl.len()) < TOP_QUESTION_COUNT) & (pl.col("lesson") > median_gain).fill_null(True)
    return ranked.with_columns(asked=(pl.col("linked") | is_likely | is_informative) & ~pl.col("known"))


def encode_reasons(candidates: pl.DataFrame, reasons: Reasons) -> pl.Series:
    """Return the `reasons` of each of the ranked `candidates` as JSON, or null for a pair that is not explained."""
    is_explained = ~pl.col("known") & (pl.col("linked") | (pl.col("index") < MAX_EXPLAINED_RANK))
    explained = candidates.with_row_index().filter(is_explained)
    encoded = pl.repeat(None, len(candidates), dtype=pl.String, eager=True)
    if explained.is_empty():
        return encoded
    rows = explained.select("left", "right").cast(pl.Int64).to_numpy(order="c", writable=True)
    texts = [
        json.dumps([[text, round(float(weight), 1)] for text, weight in evidence if abs(weight) >= MIN_REASON_WEIGHT])
        for evidence in reasons(rows)
    ]
    return encoded.scatter(explained["index"], texts)
