"""Measure the time, peak memory and accuracy of `mmea align` and `mmea cluster` on generated data.

python tests/benchmarks/scale.py WORK_DIRECTORY align|cluster [SIZE ...]
"""

import re
import shlex
import sys
from pathlib import Path

import polars as pl
from commands import measure_process

sys.path.append(str(Path(__file__).parents[1]))
from synthetic_data import generate_people


def prepare_alignment(size, work_directory):
    """Generate two graphs of `size` entities, with five triples for each. Return the command that aligns them."""
    generate_command = f"-m mmea data generate --entities {size} --density 5 --out {size} --overwrite"
    return shlex.split(measure_process(generate_command.split(), work_directory)[2].splitlines()[-1])


def prepare_clustering(size, work_directory):
    """Write `size` records, in which half of the people have two noisy duplicates. Return the command to cluster."""
    originals = generate_people(size // 2).with_columns(cluster="id")
    copies = [
        originals[: size // 4]
        .with_columns(pl.col(truncated_column).str.head(-1), id=truncated_column + pl.col("id"))
        .drop(missing_column)
        for truncated_column, missing_column in (("family", "town"), ("street", "born"))
    ]
    table = pl.concat([originals, *copies], how="diagonal")
    table.drop("cluster").write_csv(work_directory / "people.csv")
    table.select("id", "cluster").write_csv(work_directory / "clusters.csv")
    return ["mmea", "cluster", "people.csv", "--reference", "clusters.csv"]


if __name__ == "__main__":
    work_directory, prepare_job = (
        Path(sys.argv[1]),
        {"align": prepare_alignment, "cluster": prepare_clustering}[sys.argv[2]],
    )
    work_directory.mkdir(parents=True, exist_ok=True)
    for size in map(int, sys.argv[3:] or (100_000, 1_000_000)):
        seconds, peak_gib, output = measure_process(
            ["-m", *prepare_job(size, work_directory), "--out", "found.tsv", "--overwrite"], work_directory
        )
        metrics = re.search(r"precision [\d.]+, recall [\d.]+, F1 [\d.]+", output)[0]
        print(f"{size:,}: {seconds:.0f} s, {peak_gib:.2f} GiB, {metrics}", flush=True)
