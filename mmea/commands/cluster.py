"""The console output of `mmea cluster`."""

from collections.abc import Mapping

import polars as pl

from mmea.clustering import cluster as cluster
from mmea.commands.align import PREVIEW_ROW_COUNT, print_written_paths
from mmea.runs.clusters import Clusters
from mmea.support.console import print_table


def show(result: Clusters) -> None:
    """Print the summary of `result`, and its first duplicates if no file was written."""
    table = result.clusters
    duplicates = table.filter(pl.col("cluster").is_duplicated())
    if len(duplicates) and not result.written:
        rows = duplicates.head(PREVIEW_ROW_COUNT).iter_rows()
        print_table(table.columns, [(*cells, f"{confidence:.3f}") for *cells, confidence in rows])
    print(
        f"{len(table):,} records are {table['cluster'].n_unique():,} entities: "
        f"{len(duplicates):,} of them are in {duplicates['cluster'].n_unique():,} clusters of two or more."
    )
    if result.metrics:
        _print_metrics(result.metrics)
    print_written_paths(result.written)


def _print_metrics(metrics: Mapping[str, float]) -> None:
    print(
        "Against the reference, over pairs: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f} "
        "({right:,} right, {wrong:,} wrong, {missed:,} missed).".format(**metrics)
    )
    if "unjudged" in metrics:
        print(f"It has rejected pairs, so it is a sample: {metrics['unjudged']:,} joined pairs are not judged.")
