"""The console output of `mmea align`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from mmea.alignment import Alignment
from mmea.alignment import align as align
from mmea.graphs.schema.column_options import shorten_iris
from mmea.support.console import print_table

PREVIEW_ROW_COUNT = 10
MAX_CORRESPONDENCE_ROWS = 16


def show(result: Alignment) -> None:
    """Print the summary of `result`, and its first links if no file was written."""
    if result.correspondences is not None and len(result.correspondences):
        _print_correspondences(result.correspondences)
    links = result.links
    new_links = links.filter(~pl.col("known")) if "known" in links else links
    if len(new_links) and not result.written:
        rows = new_links.head(PREVIEW_ROW_COUNT).iter_rows()
        print_table(new_links.columns[:3], [(left, right, f"{score:.3f}") for left, right, score, *_ in rows])
    known_count = len(links) - len(new_links)
    known_clause = f", beside {known_count:,} known" if known_count else ""
    left_size, right_size = result.sizes
    print(f"{len(new_links):,} links found between {left_size:,} and {right_size:,} entities{known_clause}.")
    if result.expected_precision is not None:
        print(f"Estimated precision {result.expected_precision:.3f}: the mean of their confidences.")
    if result.metrics:
        _print_metrics(result.metrics)
    print_written_paths(result.written)


def print_written_paths(paths: Sequence[Path]) -> None:
    """Print the output `paths` or, if there are none, how to write the result."""
    print(f"Wrote {' and '.join(map(str, paths))}" if paths else "Pass --out FILE to write them.")


def _print_metrics(metrics: Mapping[str, float]) -> None:
    print(
        "Against the reference: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f} ({right:,} right, "
        "{wrong:,} wrong, {missed:,} missed; {unjudged:,} link entities that it does not mention).".format(**metrics)
    )
    print(
        "If the reference is complete, those are wrong too: strict precision {strict_precision:.3f}, "
        "strict F1 {strict_f1:.3f}.".format(**metrics)
    )


def _print_correspondences(correspondences: pl.DataFrame) -> None:
    """Print the top column pairs. `weight` is the log-odds that an agreement adds to a pair."""
    column = "weight" if "weight" in correspondences else "strength"
    rows = correspondences.drop_nulls(column).sort(column, descending=True).select("left", "right", column).rows()
    top_rows = rows[:MAX_CORRESPONDENCE_ROWS]
    print_table(
        ("left column", "right column", "weight"),
        [(shorten_iris(left), shorten_iris(right), f"{weight:.1f}") for left, right, weight in top_rows],
    )
    print(f"and {len(rows) - len(top_rows):,} more\n" if len(rows) > len(top_rows) else "")
