"""Measure the accuracy of `align`, `cluster`, `update` and a review on public tables, without known links.

MMEA_DATA=DIRECTORY python tests/benchmarks/records.py [link | thin | cluster | review | update ...]

The settings were mostly chosen on the even half of the references, so each F1 of links is also given on the odd half.
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import mmea
from mmea.graphs.loading.dispatch import read_graph
from mmea_review.pairs import rank_questions

RECORDS_DIRECTORY = Path(os.environ["MMEA_DATA"], "records")
LINKING_DATASETS = "abt_buy amazon_google walmart_amazon imdb_tmdb imdb_dbpedia people persons2 drugs doremus"
OVERLAPS_BY_DATASET = {"people": (0.7, 0.1, 0), "abt_buy": (0.7, 0.2, 0)}


def read_table(path):
    return pl.read_csv(path, infer_schema=False)


def time_call(function, *arguments, **options):
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    return result, f"{time.perf_counter() - start_time:.1f} s ({time.process_time() - start_cpu_time:.1f} s of CPU)"


def compute_f1(predicted, expected):
    return 2 * len(predicted & expected) / max(len(predicted) + len(expected), 1)


def evaluate_alignment(name, left, right, expected):
    result, timing = time_call(mmea.align, left, right)
    links = result.links
    if name == "doremus":  # its reference links only the works
        links = links.filter(
            pl.col("left").is_in([a for a, _ in expected]) | pl.col("right").is_in([b for _, b in expected])
        )
    predicted, odd_entities = set(links[:, :2].rows()), set(read_graph(mmea.Registry(), left, 0).entities[1::2])
    if not expected:
        return f"{name}: {len(predicted)} links, highest confidence {links['confidence'].max() or 0:.2f}"
    odd_half_f1 = compute_f1(
        *({link for link in link_set if link[0] in odd_entities} for link_set in (predicted, expected))
    )
    return (
        f"{name}: F1 {compute_f1(predicted, expected):.3f} (odd half {odd_half_f1:.3f}), "
        f"precision {len(predicted & expected) / len(predicted):.3f}, "
        f"claimed {links['confidence'].mean():.3f}, recall {len(predicted & expected) / len(expected):.3f}; {timing}"
    )


def get_input_paths(name):
    return [next((RECORDS_DIRECTORY / name).glob(f"{side}.*")) for side in ("left", "right")]


def benchmark_linking():
    for name in LINKING_DATASETS.split():
        yield evaluate_alignment(
            name, *get_input_paths(name), set(read_table(RECORDS_DIRECTORY / name / "links.csv").rows())
        )


def benchmark_partial_overlap():
    """Keep both records of each true pair with the probability `overlap`, and otherwise one."""
    for name, overlaps in OVERLAPS_BY_DATASET.items():
        expected = sorted(read_table(RECORDS_DIRECTORY / name / "links.csv").rows())
        for overlap in overlaps:
            rng = random.Random(0)
            removed_ids = {pair[rng.random() >= 0.5] for pair in expected if rng.random() >= overlap}
            sides = (read_table(path).filter(~pl.col("id").is_in(removed_ids)) for path in get_input_paths(name))
            yield evaluate_alignment(
                f"{name}, {overlap} kept", *sides, {pair for pair in expected if removed_ids.isdisjoint(pair)}
            )


def benchmark_clustering():
    for name in ("cora", "settlements", "historical"):
        sources = sorted((RECORDS_DIRECTORY / name).glob("[0-9].csv"))
        result, timing = time_call(mmea.cluster, *sources, reference=RECORDS_DIRECTORY / name / "clusters.csv")
        yield "{}: F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}; {}".format(
            name, timing, **result.metrics
        )
    clusters = mmea.cluster(RECORDS_DIRECTORY / "people/left.csv").clusters
    yield f"people/left.csv: {clusters['cluster'].is_duplicated().sum()} of {len(clusters)} records merged"


class QuestionRecorder(mmea.Writer):
    suffixes = (".questions",)
    recorded_pairs = []

    def write(self, links, path):
        raise NotImplementedError

    def show(self, findings, path):
        questions = rank_questions(findings.candidates()).filter("asked")
        sides = zip(findings.pair.graphs, questions[:, :2], strict=True)
        self.recorded_pairs[:] = zip(*(graph.entities.gather(rows) for graph, rows in sides), strict=True)
        path.touch()


def benchmark_review():
    """Answer fifty questions from the reference: the page's first ones, and random ones."""
    for name in ("abt_buy", "people"):
        expected = set(read_table(RECORDS_DIRECTORY / name / "links.csv").rows())
        with tempfile.TemporaryDirectory() as directory:
            initial_links = mmea.align(
                *get_input_paths(name), out=Path(directory, "a.questions"), writer=QuestionRecorder
            ).links
        error_counts = [len(set(initial_links[:, :2].rows()) ^ expected)]
        for questions in (
            QuestionRecorder.recorded_pairs[:50],
            random.Random(0).sample(QuestionRecorder.recorded_pairs, 50),
        ):
            rows = [(*pair, "accept" if pair in expected else "reject") for pair in questions]
            answers = pl.DataFrame(rows, ["left", "right", "decision"], orient="row")
            error_counts.append(
                len(set(mmea.align(*get_input_paths(name), links=answers).links[:, :2].rows()) ^ expected)
            )
        yield "{}: {} errors; {} after the page's first 50 questions; {} after 50 random ones".format(
            name, *error_counts
        )


def benchmark_updates():
    records = read_table(RECORDS_DIRECTORY / "historical/1.csv")
    true_clusters = dict(read_table(RECORDS_DIRECTORY / "historical/clusters.csv")[["id", "cluster"]].rows())
    stored_count = len(records) * 9 // 10

    def compute_pairwise_f1(clusters):
        clusters = clusters.with_columns(true=pl.col("id").replace_strict(true_clusters))
        sizes = (
            clusters.group_by(columns).len()["len"].to_numpy() for columns in (["cluster", "true"], "cluster", "true")
        )
        true_positive_count, predicted_count, expected_count = (np.sum(size * (size - 1.0)) for size in sizes)
        return 2 * true_positive_count / (predicted_count + expected_count)

    with tempfile.TemporaryDirectory() as directory:
        mmea.cluster(records[:stored_count], run=directory)
        full_result, full_timing = time_call(mmea.cluster, records)
        update_result, update_timing = time_call(mmea.update, directory, records[stored_count:])
    yield f"all at once: F1 {compute_pairwise_f1(full_result.clusters):.3f}, {full_timing}"
    yield f"a tenth later: F1 {compute_pairwise_f1(update_result.clusters):.3f}, {update_timing}"
    for size in (stored_count // 10, stored_count):
        with tempfile.TemporaryDirectory() as directory:
            mmea.cluster(records[:size], run=directory)
            lookup, queries = mmea.Lookup(directory), records[-101:].rows(named=True)
            _, first_lookup_timing = time_call(lookup, queries[0])
            _, lookup_timing = time_call(list, map(lookup, queries[1:]))
            _, update_timing = time_call(mmea.update, directory, records[-100:])
        lookup_summary = f"the first lookup {first_lookup_timing}; 100 more {lookup_timing}"
        yield f"among {size:,}: {lookup_summary}; adding 100 {update_timing}"


BENCHMARKS_BY_NAME = {
    "link": benchmark_linking,
    "thin": benchmark_partial_overlap,
    "cluster": benchmark_clustering,
    "review": benchmark_review,
    "update": benchmark_updates,
}

if __name__ == "__main__":
    mmea.align(*get_input_paths("persons2"))  # loads the compiled kernels
    for name in sys.argv[1:] or BENCHMARKS_BY_NAME:
        for line in BENCHMARKS_BY_NAME[name]():
            print(line, flush=True)
