"""Measure the accuracy and speed of `mmea align` with its defaults, on real data with anonymized identifiers.

MMEA_DATA=DIRECTORY python tests/benchmarks/align.py WORK_DIRECTORY [CASE ...]
"""

import os
import re
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from mmea.core.registry import Registry
from mmea.graphs.loading.dispatch import read_graph
from mmea_formats.benchmarks.id_coded import IdCoded
from mmea_formats.benchmarks.openea import OpenEA

DATA_DIRECTORY = Path(os.environ["MMEA_DATA"])
RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"
OAEI_INSTANCE_PATTERN = r"http://www\.okkam\.org/oaie/[\w-]+"
RESTAURANT_FILES = ["restaurant1.nt", "restaurant2.nt"]
PERSON_FILES = ["person11.nt", "person12.nt"]


def anonymize_identifiers(identifiers, side):
    """Map each of `identifiers` to a randomly numbered IRI of `side`."""
    identifiers = sorted(set(identifiers))
    numbers = np.random.default_rng([7, side]).permutation(len(identifiers))
    return {name: f"http://example.org/{'ab'[side]}/e{n}" for name, n in zip(identifiers, numbers, strict=True)}


def prepare_oaei(work_directory, dataset, file_names, repair=False):
    """Copy `file_names` with anonymized instances. Like every case, return (paths, links, command-line options)."""
    aliases = []
    for side, file_name in enumerate(file_names):
        text = (DATA_DIRECTORY / dataset / file_name).read_text()
        aliases.append(anonymize_identifiers(re.findall(OAEI_INSTANCE_PATTERN, text), side))
        anonymized = re.sub(OAEI_INSTANCE_PATTERN, lambda match: aliases[-1][match[0]], text)
        (work_directory / file_name).write_text(anonymized, "utf-8")
    iris = re.findall(OAEI_INSTANCE_PATTERN, (DATA_DIRECTORY / dataset / "reference.rdf").read_text())
    if repair:  # 23 links name Restaurant1N, which the published graph spells restaurant2N
        iris = [iri.replace("restaurant2-Restaurant1", "restaurant2-restaurant2") for iri in iris]
    links = [(aliases[0].get(left), aliases[1].get(right)) for left, right in zip(iris[::2], iris[1::2], strict=True)]
    return [work_directory / name for name in file_names], [link for link in links if all(link)], []


def write_ntriples(work_directory, dataset, removed_rows=(), with_values=True):
    """Write both graphs with anonymized IRIs, without the right graph's `removed_rows`. Return paths and links."""
    paths, iris_by_side = [work_directory / "left.nt", work_directory / "right.nt"], []
    for side, graph in enumerate(dataset.pair.graphs):
        aliases = anonymize_identifiers(graph.entities, side)
        iris = [aliases[name] for name in graph.entities]
        omitted = set(removed_rows if side else ())
        namespace = f"http://example.org/{'ab'[side]}"
        lines = [
            f"<{iris[head]}> <{namespace}/r{relation}> <{iris[tail]}> ."
            for head, relation, tail in graph.triples.tolist()
            if not {head, tail} & omitted
        ]
        for (entity, attribute), value in zip(graph.facts.tolist(), graph.values, strict=True):
            if with_values and entity not in omitted:
                predicate = f"{namespace}/a{attribute}" if value is None else RDFS_LABEL
                escaped = (value or "").replace("\\", "\\\\").replace('"', '\\"')
                lines.append(f'<{iris[entity]}> <{predicate}> "{escaped}" .')
        paths[side].write_text("\n".join(sorted(lines)) + "\n", "utf-8")
        image_directory = work_directory / f"images{side}"
        for row, (image_path,) in graph.image_files.items():
            image_directory.mkdir(exist_ok=True)
            shutil.copy(image_path, image_directory / f"{iris[row].rpartition('/')[2]}.png")
        iris_by_side.append(iris)
    left_iris, right_iris = iris_by_side
    return paths, [(left_iris[i], None if j in removed_rows else right_iris[j]) for i, j in dataset.links.tolist()]


def prepare_emoji(work_directory):
    paths, links = write_ntriples(work_directory, OpenEA().read(DATA_DIRECTORY / "emoji"))
    return paths, links, ["--left_images", work_directory / "images0", "--right_images", work_directory / "images1"]


def prepare_zh_en(work_directory, removed_share=0.0, with_values=True):
    """Write the relations and attribute types of DBP15K ZH-EN, without names."""
    dataset = IdCoded().read(DATA_DIRECTORY / "DBP15K/zh_en")
    removed_rows = np.random.default_rng(1).permutation(dataset.links[:, 1])[: int(removed_share * len(dataset.links))]
    return *write_ntriples(work_directory, dataset, set(removed_rows.tolist()), with_values), []


def prepare_unrelated_graphs(work_directory):
    restaurant_paths, _, _ = prepare_oaei(work_directory, "restaurants", RESTAURANT_FILES)
    emoji_paths, _, _ = prepare_emoji(work_directory)
    return [restaurant_paths[1], emoji_paths[0]], [], []


def prepare_disjoint_persons(work_directory):
    """Write the persons so that each one, with the address, is on one side only."""
    paths, links, _ = prepare_oaei(work_directory, "persons", PERSON_FILES)
    for side, path in enumerate(paths):
        triples = [line.split(" ", 2) for line in path.read_text().splitlines()]
        removed = {f"<{link[side]}>" for link in links[side::2]}
        removed |= {o.removesuffix(" .") for s, p, o in triples if s in removed and "has_address" in p}
        path.write_text("".join(" ".join(triple) + "\n" for triple in triples if triple[0] not in removed))
    return paths, [(left, None) for left, _ in links[1::2]], []


# The share of known links, and the function that writes the input.
BENCHMARK_CASES = {
    "restaurants": (0, partial(prepare_oaei, dataset="restaurants", file_names=RESTAURANT_FILES, repair=True)),
    "restaurants_csv": (
        0,
        partial(prepare_oaei, dataset="restaurants", file_names=["restaurant1.csv", "restaurant2.csv"]),
    ),
    "persons": (0, partial(prepare_oaei, dataset="persons", file_names=PERSON_FILES)),
    "strangers": (0, prepare_disjoint_persons),
    "unrelated": (0, prepare_unrelated_graphs),
    "emoji_20": (0.2, prepare_emoji),
    "emoji_0": (0, prepare_emoji),
    "zh_en": (0.3, prepare_zh_en),
    "zh_en_relations": (0.3, partial(prepare_zh_en, with_values=False)),
    "zh_en_partnerless": (0.3, partial(prepare_zh_en, removed_share=1 / 3)),
}


def compute_calibration_error(confidences, is_correct):
    """Compute the expected calibration error over ten bins of equal width."""
    bins = np.minimum(confidences * 10, 9).astype(int)
    return np.abs(np.bincount(bins, confidences - is_correct)).sum() / max(len(is_correct), 1)


def format_accuracy(predicted_rows, test_links):
    """Format the metrics of `predicted_rows` of (left, right, confidence)."""
    is_correct = np.array([row[:2] in test_links for row in predicted_rows])
    confidences = np.array([row[2] for row in predicted_rows])
    return (
        f"precision {is_correct.mean():.3f}, recall {is_correct.sum() / max(len(test_links), 1):.3f}, "
        f"F1 {2 * is_correct.sum() / (len(predicted_rows) + len(test_links)):.3f}, "
        f"calibration error {compute_calibration_error(confidences, is_correct):.3f}"
    )


def measure_case(name, work_directory):
    known_share, prepare_input = BENCHMARK_CASES[name]
    paths, links, options = prepare_input(work_directory)
    unmatched_entities = {left for left, right in links if right is None}
    links = [link for link in links if link[1]]
    order = np.random.default_rng(0).permutation(len(links))
    known_links, test_links = ({links[i] for i in part} for part in np.split(order, [int(known_share * len(links))]))
    for file_name, subset in (("known.tsv", known_links), ("test.tsv", test_links)):
        lines = "".join(f"{left}\t{right}\n" for left, right in sorted(subset))
        (work_directory / file_name).write_text(f"left\tright\n{lines}")
    if known_links:
        options += ["--links", work_directory / "known.tsv"]

    output_path = work_directory / "links.tsv"
    command = [sys.executable, "-m", "mmea", "align", *paths, *options, "--out", output_path, "--overwrite"]
    start_time, start_times = time.perf_counter(), os.times()
    process = subprocess.run(command, capture_output=True, text=True)
    seconds, cpu_seconds = time.perf_counter() - start_time, sum(os.times()[2:4]) - sum(start_times[2:4])
    if process.returncode:
        return f"{name}: no links, {process.stderr.splitlines()[-1]}"

    rows = pl.read_csv(output_path, separator="\t").select("left", "right", "confidence").rows()
    predicted_rows = [row for row in rows if row[:2] not in known_links]
    # The references are partial, so a link is evaluated only if the counterpart of one of its entities is known.
    labeled_entities = {entity for link in links for entity in link} | unmatched_entities
    evaluated_rows = [row for row in predicted_rows if labeled_entities & set(row[:2])]
    parts = [f"{name}: {len(predicted_rows)} links in {seconds:.1f} s ({cpu_seconds:.1f} s of CPU)"]
    if evaluated_rows:
        parts.append(format_accuracy(evaluated_rows, test_links))
    if unmatched_entities:
        linked_count = len(unmatched_entities & {row[0] for row in predicted_rows})
        parts.append(f"{linked_count} of {len(unmatched_entities)} partnerless entities linked")
    return ", ".join(parts)


def write_million_triples(work_directory):
    """Write the same random graph as N-Triples, Turtle, CSV and Parquet."""
    rng = np.random.default_rng(0)
    columns = {"subject": ("e", 200_000), "predicate": ("p", 50), "object": ("e", 200_000)}
    table = pl.DataFrame(
        {
            name: f"http://example.org/{prefix}" + pl.Series(rng.integers(size, size=10**6)).cast(pl.String)
            for name, (prefix, size) in columns.items()
        }
    )
    is_literal, value = pl.int_range(pl.len()) % 2 == 0, pl.format("value {}", pl.int_range(pl.len()))
    term = pl.when(is_literal).then(pl.format('"{}"', value)).otherwise(pl.format("<{}>", "object"))
    text = table.select(pl.format("<{}> <{}> {} .\n", "subject", "predicate", term).str.join()).item()
    table = table.with_columns(object=pl.when(is_literal).then(value).otherwise("object"))
    (work_directory / "million.nt").write_text(text)
    (work_directory / "million.ttl").write_text(text)
    table.write_csv(work_directory / "million.csv")
    table.write_parquet(work_directory / "million.parquet")


def measure_reading(work_directory):
    write_million_triples(work_directory)
    timings, contents = [], set()
    for path in sorted(work_directory.glob("million.*")):
        start_time = time.perf_counter()
        graph = read_graph(Registry(), path, 0)
        timings.append(f"{path.suffix} {time.perf_counter() - start_time:.1f} s")
        contents.add((graph.triples.tobytes(), graph.facts.tobytes()))
    return f"reading a million triples: {', '.join(timings)}; the same graph: {len(contents) == 1}"


def main():
    for name in sys.argv[2:] or [*BENCHMARK_CASES, "reading"]:
        work_directory = Path(sys.argv[1], name)
        work_directory.mkdir(parents=True, exist_ok=True)
        print(measure_reading(work_directory) if name == "reading" else measure_case(name, work_directory), flush=True)


if __name__ == "__main__":
    main()
