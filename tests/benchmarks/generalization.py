"""Score `align` and `cluster`, with the defaults and no labels, on every data set under some directories.

    python tests/benchmarks/generalization.py DIRECTORY ... [--only NAME ...] [--variants] [--seed N]

A set to link has `left.*`, `right.*`, and `links.csv` or `expected.csv`; with `pairs.csv`, only those pairs are scored.
A set to cluster has `1.csv`, `2.csv`, ... and `clusters.csv`. The sets that the defaults were tuned on are summarized
apart from the others. Sets in a subdirectory are one family, which counts once in a mean.
"""

import argparse
import logging
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import mmea

DEVELOPMENT_FAMILIES = {
    *("abt_buy", "amazon_google", "walmart_amazon", "imdb_tmdb", "imdb_dbpedia", "people", "persons2", "drugs"),
    *("doremus", "cora", "settlements", "historical"),
}
THINNED_OVERLAP = 0.2
DUPLICATED_ENTITY_SHARE = 0.1


class Dataset(NamedTuple):
    """Inputs with their reference: `left` and `right` of true links, or `id` and `cluster` of each record."""

    inputs: list
    reference: pl.DataFrame
    judged_pairs: pl.DataFrame | None = None

    @property
    def is_clustering(self):
        return "cluster" in self.reference


def read_table(path):
    return pl.read_csv(path, infer_schema=False)


def load_dataset(directory):
    """Return the data set in `directory`, or None if it holds none."""
    if (directory / "clusters.csv").exists():
        paths = sorted(directory.glob("[0-9]*.csv"), key=lambda path: int(path.stem))
        return Dataset(paths, read_table(directory / "clusters.csv").select("id", "cluster"))
    references = [path for path in (directory / "links.csv", directory / "expected.csv") if path.exists()]
    inputs = [path for side in ("left", "right") for path in directory.iterdir() if path.stem == side]
    if not references or len(inputs) != 2:
        return None
    judged_path = directory / "pairs.csv"
    judged_pairs = read_table(judged_path).select("left", "right") if judged_path.exists() else None
    return Dataset(inputs, read_table(references[0]).select(left=pl.nth(0), right=pl.nth(1)), judged_pairs)


def remove_records(dataset, identifiers):
    """Return `dataset` without the records whose first column is among `identifiers`."""
    is_removed = pl.col("id" if dataset.is_clustering else ("left", "right")).is_in(identifiers.implode())
    tables = [table.filter(~pl.first().is_in(identifiers.implode())) for table in dataset.inputs]
    return dataset._replace(inputs=tables, reference=dataset.reference.filter(~pl.any_horizontal(is_removed)))


def thin_matches(dataset, rng):
    """Keep few duplicates, or few links, by removing records."""
    reference = dataset.reference.sample(fraction=1, shuffle=True, seed=int(rng.integers(2**31)))
    reference = reference.with_columns(draw=rng.random(len(reference)))
    if dataset.is_clustering:
        kept_count = 1 + (pl.col("draw").first().over("cluster") < DUPLICATED_ENTITY_SHARE)
        return remove_records(dataset, reference.filter(pl.int_range(pl.len()).over("cluster") >= kept_count)["id"])
    removed = reference.filter(pl.col("draw") >= THINNED_OVERLAP)
    return remove_records(dataset, pl.concat([removed["left"][::2], removed["right"][1::2]]))


def drop_column(dataset, rng):
    """Remove a random column of values from each table that has several."""
    tables = [table.drop(rng.choice(table.columns[1:])) if table.width > 2 else table for table in dataset.inputs]
    return dataset._replace(inputs=tables)


def merge_columns(dataset, rng):
    """Join two random columns of values into one, in each table that has several."""

    def merge_in_table(table):
        first, second = rng.choice(table.columns[1:], 2, replace=False)
        return table.with_columns(pl.concat_str(first, second, separator=" ", ignore_nulls=True)).drop(second)

    return dataset._replace(inputs=[merge_in_table(table) if table.width > 2 else table for table in dataset.inputs])


def generate_variants(dataset, seed):
    """Yield the name and the data of each random variant of `dataset`, if it consists of CSV tables with `id`."""
    if not all(path.suffix == ".csv" for path in dataset.inputs):
        return
    tables = [read_table(path) for path in dataset.inputs]
    if all(table.columns[0] == "id" for table in tables):
        for transform in (thin_matches, drop_column, merge_columns):
            yield transform.__name__, transform(dataset._replace(inputs=tables), np.random.default_rng(seed))


def count_pairs(table, *columns):
    sizes = table.group_by(columns).len()["len"].cast(pl.Int64)
    return (sizes * (sizes - 1) // 2).sum()


def evaluate_clustering(dataset, seed):
    """Return the counts of correct, predicted and expected pairs, and the mean confidence of the merged records."""
    table = mmea.cluster(*dataset.inputs, seed=seed).clusters.join(dataset.reference, "id", suffix="_expected")
    claimed = table.filter(pl.col("cluster").is_duplicated())["confidence"].mean()
    counts = [count_pairs(table, *by) for by in (["cluster", "cluster_expected"], ["cluster"], ["cluster_expected"])]
    return *counts, claimed


def evaluate_linking(dataset, seed):
    """Return the counts of correct, predicted and expected links, and their mean confidence."""
    links = mmea.align(*dataset.inputs, seed=seed).links
    reference = dataset.reference
    if dataset.judged_pairs is not None:
        links = links.join(dataset.judged_pairs, ["left", "right"], "semi")
    elif all(isinstance(source, Path) and source.suffix == ".ttl" for source in dataset.inputs):
        # The reference of an RDF pair links the entities of one class only.
        links = links.filter(
            pl.any_horizontal(pl.col(side).is_in(reference[side].implode()) for side in reference.columns)
        )
    return len(links.join(reference, ["left", "right"], "semi")), len(links), len(reference), links["confidence"].mean()


def score_dataset(dataset, seed):
    """Return F1, the true and the claimed precision, and the CPU seconds of `dataset`."""
    start_time = time.process_time()
    evaluate = evaluate_clustering if dataset.is_clustering else evaluate_linking
    try:
        correct, predicted, expected, claimed = evaluate(dataset, seed)
    except mmea.MMEAError as error:  # a variant may have lost all that the tables shared
        print(f"error: {error}", file=sys.stderr)
        correct, predicted, expected, claimed = 0, 0, len(dataset.reference), None
    return {
        "f1": 2 * correct / (predicted + expected) if predicted + expected else 1.0,
        "precision": correct / predicted if predicted else None,
        "claimed": claimed,
        "seconds": time.process_time() - start_time,
    }


def generate_results(arguments):
    """Yield a row of scores for each data set and variant that `arguments` select."""
    for root in arguments.directories:
        for directory in sorted(root.rglob("*/")):
            name = directory.relative_to(root)
            dataset = load_dataset(directory)
            if dataset is None or (arguments.only and not set(arguments.only) & set(name.parts)):
                continue
            labels = {
                "task": "cluster" if dataset.is_clustering else "align",
                "family": name.parts[0],
                "name": str(name),
            }
            variants = generate_variants(dataset, arguments.seed) if arguments.variants else ()
            for variant, data in [("original", dataset), *variants]:
                row = labels | {"variant": variant} | score_dataset(data, arguments.seed)
                print(
                    *(f"{value:.3f}" if isinstance(value, float) else value for value in row.values()),
                    sep="\t",
                    flush=True,
                )
                yield row


def summarize_results(results):
    """Return the mean and the worst family of `results`, by task and variant, for tuned and other families."""
    families = results.group_by("task", "variant", "family").agg(pl.col("f1", "precision", "claimed").mean())
    return (
        families.group_by("task", "variant", tuned=pl.col("family").is_in(DEVELOPMENT_FAMILIES))
        .agg(
            pl.col("f1", "precision", "claimed").mean(),
            families=pl.len(),
            worst_f1=pl.col("f1").min(),
            worst=pl.col("family").sort_by("f1").first(),
        )
        .sort("task", "tuned", "variant")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the sets or families to score")
    parser.add_argument("--variants", action="store_true", help="also thin the matches, drop a column and merge two")
    parser.add_argument("--seed", type=int, default=0)
    logging.disable(logging.WARNING)
    print("task", "family", "set", "variant", "f1", "precision", "claimed", "cpu seconds", sep="\t")
    all_results = pl.DataFrame(generate_results(parser.parse_args()), infer_schema_length=None)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=160, float_precision=3, tbl_hide_column_data_types=True):
        print(summarize_results(all_results))
