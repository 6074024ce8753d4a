"""Test helpers: synthetic tables of people, sweep directories with given metrics, and report parsers."""

import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import mmea

NON_IMAGE_INPUTS = ["attribute types", "relations", "structure"]


def build_rank_metrics(hits):
    return {"hits@1": hits, "hits@10": hits**0.5, "mrr": (1 + hits) / 2, "mr": 2.0}


class SweepBuilder:
    """A builder of sweep directories with given metrics."""

    def __init__(self, folder):
        self.directory, self.runs = folder, []

    def add_runs(self, recipe, *hits, first_seed=0, ratio=None, wrong=0, data=(), point=(), **metrics):
        """Add a run for each Hits@1 in `hits`, with consecutive seeds, and return the last run's directory."""
        data_summary = {"name": "d", "seed_ratio": 0.3, "image_ratio": ratio, "wrong_images": wrong}
        data_summary |= {"mask": None if ratio is None else "seeded", **dict(data)}
        for seed, value in enumerate(hits, first_seed):
            run = self.directory / f"runs/{len(self.runs)}"
            run.mkdir(parents=True)
            base_metrics = {
                "format": 1,
                "recipe": recipe,
                "protocol": "paper",
                "matcher": "csls",
                "seed": seed,
                "data": data_summary,
            }
            base_metrics |= {
                "inputs": NON_IMAGE_INPUTS + ["images"] * (ratio != 0),
                "test": build_rank_metrics(value),
                "seconds": 10 + seed,
            }
            (run / "metrics.json").write_text(
                json.dumps(base_metrics | {"parameters": 1234567, "device": "cpu"} | metrics)
            )
            labels = {"recipe": recipe, "seed": seed, **dict(point)}
            self.runs.append({"folder": f"runs/{run.name}", "point": labels, "error": None})
        return run

    def build_report(self, name="study", **options):
        manifest = {"format": 1, "name": name, "description": name, "runs": self.runs}
        (self.directory / "sweep.json").write_text(json.dumps(manifest))
        return mmea.report(self.directory, **options)

    def read_table_rows(self, table, *columns):
        return read_csv_rows(self.directory / f"report/{table}.csv", *columns)

    def read_report_file(self, name):
        return (self.directory / "report" / name).read_text()


def read_csv_rows(path, *columns):
    def parse_cell(cell):
        return pytest.approx(float(cell), abs=1e-6) if re.fullmatch(r"-?[\d.]+(e-\d+)?", cell) else cell

    with path.open() as file:
        return [tuple(parse_cell(row[column]) for column in columns) for row in csv.DictReader(file)]


def extract_svg_texts(text):
    return [node.text.strip() for node in ElementTree.fromstring(text).iter("{http://www.w3.org/2000/svg}text")]


def generate_people(count, seed=0):
    """Return a table of `count` distinct people, generated from `seed`."""
    rng = np.random.default_rng(seed)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]

    def generate_words(size, length):
        return ["".join(word).title() for word in rng.choice(syllables, (size, length))]

    given_names, towns = generate_words(30, 2), generate_words(12, 3)
    given_name_indices = rng.integers(len(given_names), size=count)
    return pl.DataFrame(
        {
            "id": [f"p{n}" for n in range(count)],
            "given": [given_names[n] for n in given_name_indices],
            "family": generate_words(count, 4),
            "sex": ["mf"[n % 2] for n in given_name_indices],
            "born": (np.datetime64("1930-01-02") + rng.integers(25_000, size=count)).astype(str),
            "street": [f"{rng.integers(1, 99)} {word} Road" for word in generate_words(count, 3)],
            "town": rng.choice(towns, count),
        }
    )


def generate_duplicates(table, id_prefix):
    """Return the rows of `table` with `id_prefix` before each id, and one letter deleted from each surname."""
    return table.with_columns(
        id=id_prefix + pl.col("id"), family=pl.col("family").str.slice(0, 3) + pl.col("family").str.slice(4)
    )


def get_duplicate_groups(result):
    return {frozenset(ids) for ids in result.clusters.group_by("cluster").agg("id")["id"] if len(ids) > 1}


EXPECTED_CLUSTERS = {frozenset([f"p{n}", f"ap{n}", *[f"bp{n}"] * (n < 30)]) for n in range(80)}
"""The clusters of the fixture `repeated`."""
