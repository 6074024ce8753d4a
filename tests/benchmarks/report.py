"""Time a report of synthetic runs.

python tests/benchmarks/report.py [--runs 2000] [--data 7] [--keep DIRECTORY]

The runs have the shape of the missing-image benchmark's. Their metrics are random.
"""

import argparse
import itertools
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mmea.core.registry import Registry
from mmea.core.settings import dump_yaml, read_recipe, resolve_recipe_path

DATASET_NAMES = ["zh_en", "ja_en", "fr_en", "OEA_EN_FR_15K_V1", "OEA_EN_DE_15K_V1", "OEA_D_W_15K_V1", "OEA_D_W_15K_V2"]
RECIPE_NAMES = ["umaea", "wo_cmmi", "mclea", "eva", "msnea"]
IMAGE_RATIOS = [0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 0.8, None]
IMAGE_CONDITIONS = [(image_ratio, 0) for image_ratio in IMAGE_RATIOS] + [(0.4, 0.3)]


def generate_metrics(rng, base_hits, image_ratio):
    def generate_scores(shift):
        hits = float(
            np.clip(base_hits + shift + 0.3 * image_ratio * (image_ratio - 0.4) + rng.normal(0, 0.001), 0.01, 0.99)
        )
        return {"hits@1": hits, "hits@10": hits**0.3, "mrr": hits**0.7, "mr": hits**-8}

    def generate_groups(*labels):
        return {label: {"links": 2000} | generate_scores(0.05 - 0.04 * i) for i, label in enumerate(labels)}

    weights = rng.dirichlet([80, 40, 40, 10 + 60 * image_ratio]).tolist()
    return {
        "test": generate_scores(0),
        "breakdown": {
            "images": generate_groups("both", "one", "neither"),
            "degree": generate_groups("16+", "8-15", "4-7", "2-3", "0-1"),
        },
        "modality_weights": dict(zip(["structure", "relation", "attribute", "image"], weights, strict=True)),
        "parameters": 13_000_000,
        "device": "cuda",
        "seconds": rng.uniform(100, 110),
    }


def write_sweep(directory, run_count, dataset_names):
    rng, registry, manifest_entries = np.random.default_rng(0), Registry(), []
    recipes = {name: read_recipe(resolve_recipe_path(name, registry), registry) for name in RECIPE_NAMES}
    recipe_texts = {
        name: dump_yaml(settings | {"schedule": None}).replace("schedule: null\n", "")
        for name, settings in recipes.items()
    }
    log_text = "".join(
        json.dumps(
            {"stage": "1", "epoch": epoch, "loss": 1 + 30 / epoch**0.5}
            | ({} if epoch % 10 else {"valid_mrr": epoch / (epoch + 50)})
        )
        + "\n"
        for epoch in range(1, 501)
    )
    grid = itertools.product(range(run_count), dataset_names, IMAGE_CONDITIONS, ["staged", "iterative"], RECIPE_NAMES)
    for run_index, (seed, name, (image_ratio, wrong_image_ratio), schedule, recipe) in enumerate(
        itertools.islice(grid, run_count)
    ):
        method, run_directory = recipe + "_iterative" * (schedule == "iterative"), directory / f"runs/{run_index}"
        base_hits = (
            0.7
            - 0.05 * RECIPE_NAMES.index(recipe)
            + 0.07 * (schedule == "iterative")
            - 0.03 * wrong_image_ratio * len(recipe)
        )
        data_summary = {
            "name": name,
            "seed_ratio": 0.2 if "OEA" in name else 0.3,
            "image_ratio": image_ratio,
            "wrong_images": wrong_image_ratio,
        }
        metrics = {
            "format": 1,
            "recipe": method,
            "protocol": "paper",
            "matcher": "csls",
            "inputs": ["attribute types", "relations", "structure"] + ["images"] * (image_ratio != 0),
            "seed": seed,
            "data": data_summary | {"mask": None if image_ratio is None else "seeded"},
            "published": recipes[recipe]["published"],
        }
        run_directory.mkdir(parents=True)
        (run_directory / "metrics.json").write_text(
            json.dumps(metrics | generate_metrics(rng, base_hits, 1 if image_ratio is None else image_ratio))
        )
        (run_directory / "recipe.yaml").write_text(f"{recipe_texts[recipe]}schedule:\n  use: {schedule}\n")
        (run_directory / "log.jsonl").write_text(log_text)
        manifest_entries.append(
            {"folder": f"runs/{run_index}", "point": {"recipe": method, "seed": seed}, "error": None}
        )
    manifest = {
        "format": 1,
        "name": "Synthetic runs",
        "description": "Random figures, for timing.",
        "runs": manifest_entries,
    }
    (directory / "sweep.json").write_text(json.dumps(manifest))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--data", type=int, default=7, help="the number of data sets")
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the runs and the report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        directory = options.keep or Path(scratch_directory)
        write_sweep(
            directory, options.runs, (DATASET_NAMES + [f"data{i}" for i in range(options.data)])[: options.data]
        )
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-m", "mmea", "report", directory], check=True)
        wall_seconds, usage = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU time, {wall_seconds:.1f} s in all,"
            f" {usage.ru_maxrss / 1024:.0f} MiB;"
            f" the page has {(directory / 'report/index.html').stat().st_size / 1e6:.1f} MB"
        )


if __name__ == "__main__":
    main()
