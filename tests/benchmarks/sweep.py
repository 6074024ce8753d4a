"""Measure the overhead of a sweep beyond its runs, and the time to rerun a finished one.

python tests/benchmarks/sweep.py WORK_DIRECTORY

The runs are short and share no stage, which is the worst case for the first figure.
"""

import json
import sys
import tempfile
from pathlib import Path

from commands import measure_process


def measure_overhead(command, work_directory, output_name):
    """Run the mmea `command`. Return the seconds of its runs, and the remaining seconds of the process."""
    process_seconds = measure_process(["-m", "mmea", *command.split(), "--out", output_name], work_directory)[0]
    run_seconds = sum(
        json.loads(path.read_text())["seconds"] for path in Path(work_directory, output_name).rglob("metrics.json")
    )
    return run_seconds, process_seconds - run_seconds


with tempfile.TemporaryDirectory(dir=sys.argv[1]) as work_directory:
    _, startup_seconds = measure_overhead("fit --epoch_scale 0.01", work_directory, "fit")
    (run_seconds, overhead_seconds), rerun_seconds = (
        measure_overhead("sweep demo --recipe [umaea,mclea,evidence]", work_directory, "sweep") for _ in range(2)
    )
print(f"Runs: {run_seconds:.1f} s. Overhead: {overhead_seconds:.1f} s, with {startup_seconds:.1f} s of startup.")
print(f"Overhead without startup: {(overhead_seconds - startup_seconds) / run_seconds:.1%}.")
print(f"Rerun of the finished sweep: {sum(rerun_seconds):.1f} s.")
