"""Measure the time and peak memory of typical commands.

MMEA_DATA=DIRECTORY python tests/benchmarks/jobs.py
"""

import os
import shlex
import tempfile
from pathlib import Path

from commands import measure_process

DATA_DIRECTORY = Path(os.environ["MMEA_DATA"]).resolve()
EXAMPLE_DIRECTORY = Path(__file__).resolve().parents[2] / "examples/countries"
RECORDS_DIRECTORY = DATA_DIRECTORY / "records"
JOB_COMMANDS = {
    "--help": "--help",
    "align countries": f"align {EXAMPLE_DIRECTORY}/atlas.ttl {EXAMPLE_DIRECTORY}/laender.csv",
    "align abt_buy": f"align {RECORDS_DIRECTORY}/abt_buy/left.csv {RECORDS_DIRECTORY}/abt_buy/right.csv",
    "align imdb_dbpedia": f"align {RECORDS_DIRECTORY}/imdb_dbpedia/left.csv {RECORDS_DIRECTORY}/imdb_dbpedia/right.csv",
    "cluster historical": f"cluster {RECORDS_DIRECTORY}/historical/1.csv --out clusters.tsv",
    "fit evidence": f"fit --recipe evidence --data.source {DATA_DIRECTORY}/DBP15K/zh_en --out run",
    "predict": "predict run --out links.tsv",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_directory:
        for name, command in JOB_COMMANDS.items():
            seconds, peak_gib, _ = measure_process(["-m", "mmea", *shlex.split(command)], work_directory)
            print(f"{name}: {seconds:.2f} s, {peak_gib:.2f} GiB", flush=True)
