"""Time the reading and type inference of a table of ten columns, against `polars.read_csv` on the same file.

python tests/benchmarks/reading.py DIRECTORY [ROWS ...]
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

import mmea
from mmea.graphs.loading.dispatch import read_graph


def write_random_table(path: Path, row_count: int) -> None:
    rng = np.random.default_rng(0)
    syllables = pl.Series([a + b + c for a in "bdfgklmnprst" for b in "aeiou" for c in "lnrs"])

    def generate_words(syllable_count: int = len(syllables)) -> pl.Series:
        first, second = (syllables.gather(rng.integers(syllable_count, size=row_count)) for _ in range(2))
        return (first + second).str.to_titlecase()

    def generate_integers(low: int, high: int) -> pl.Series:
        return pl.Series(rng.integers(low, high, row_count))

    columns = {
        "id": "r" + pl.Series(rng.permutation(row_count)).cast(pl.String),
        "name": generate_words() + " " + generate_words(),
        "street": generate_integers(1, 300).cast(pl.String) + " " + generate_words() + " Road",
        "town": generate_words(40),
        "email": (generate_words() + "." + generate_words()).str.to_lowercase() + "@example.org",
        "phone": "+49 17" + generate_integers(10**7, 10**8).cast(pl.String),
        "born": generate_integers(-15_000, 15_000).cast(pl.Date),
        "postcode": generate_integers(1000, 99_999).cast(pl.String).str.zfill(5),
        "balance": generate_integers(0, 10**6) / 100,
        "children": generate_integers(0, 5),
    }
    pl.DataFrame(columns).write_csv(path)


def measure_reading(path: Path) -> None:
    registry, start_time = mmea.Registry(), time.process_time()
    pl.read_csv(path, infer_schema=False)
    baseline_end_time = time.process_time()
    fact_count = len(read_graph(registry, path, 0).typed)
    seconds, peak_gib = (
        time.process_time() - baseline_end_time,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    )
    slowdown = seconds / (baseline_end_time - start_time)
    print(f"{fact_count:,} facts: {seconds:.1f} CPU s, {slowdown:.0f} times read_csv, {peak_gib:.2f} GiB")


if __name__ == "__main__":
    input_path = Path(sys.argv[1])
    if input_path.is_file():
        measure_reading(input_path)
        sys.exit()
    for row_count in map(int, sys.argv[2:] or (250_000, 500_000, 1_000_000)):
        path = input_path / f"{row_count}.csv"
        write_random_table(path, row_count)
        subprocess.run([sys.executable, __file__, path], check=True)  # isolates the peak memory of each size
