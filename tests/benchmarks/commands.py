"""Measure the time and peak memory of every command, reader, writer and recipe, on generated pairs of three sizes.

    python tests/benchmarks/commands.py WORK_DIRECTORY [--sizes 1000 10000 100000] [--only PATTERN]

Each case is a command line in a process of its own. The process is timed from outside, and the call of the command's
Python function from inside. Trained recipes run one epoch of each stage, and rank few test links. A case that --only
excludes keeps its files from an earlier call.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
TIMING_WRAPPER_SOURCE = """
import functools, importlib, sys, time
from mmea.cli import main
module = importlib.import_module(f"mmea.commands.{sys.argv[1]}")
function, seconds = getattr(module, sys.argv[1]), []

@functools.wraps(function)
def call_with_timer(*arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    seconds.append(time.perf_counter() - start)
    return result

setattr(module, sys.argv[1], call_with_timer)
sys.exit(main() or print(seconds[0]))
"""
ALIGN_COMMAND = "align parquet/left.parquet parquet/right.parquet --links parquet/known.tsv --run aligned --overwrite"


def generate_cases(size, recipes):
    """Yield the label and the command of each case. Later cases read the output of earlier ones."""
    reader = json.dumps({"use": "demo", "entities": size, "density": 5, "partnerless": 0.75})
    demo_options = f"--data.reader '{reader}' --data.seed_ratio 0.9 --protocol paper --epoch_scale 0.001"
    yield "recipes", "recipes"
    yield "plugins", "plugins"
    for suffix in ("parquet", "tsv", "csv"):
        yield f"generate {suffix}", f"data generate --entities {size} --density 5 --format {suffix} --out {suffix}"
        yield f"inspect {suffix}", f"data inspect {suffix}/left.{suffix}"
    for suffix in ("nt", "ttl", "rdf", "jsonld"):
        yield f"inspect {suffix}", f"data inspect layouts/left.{suffix}"
    for layout in ("id_coded", "openea"):
        yield f"inspect {layout}", f"data inspect layouts/{layout}"
    yield "align", f"{ALIGN_COMMAND} --out found.tsv"
    for suffix in ("tsv", "csv", "parquet", "nt", "rdf", "sssom.tsv"):
        yield f"predict {suffix}", f"predict aligned --out links.{suffix}"
    for suffix in ("tsv", "nt", "rdf"):
        yield f"align again, reference {suffix}", f"{ALIGN_COMMAND} --reference links.{suffix}"
    yield "align again, review page", f"{ALIGN_COMMAND} --review review.html"
    yield "explain", "explain aligned --left left/7"
    yield "cluster", "cluster parquet/left.parquet parquet/right.parquet --out clusters.tsv"
    for recipe in recipes:
        yield (
            f"fit {recipe}",
            f"fit --recipe {recipe} --out {'kept' if recipe == 'umaea_fast' else 'run'} {demo_options}",
        )
    yield "evaluate embeddings", "evaluate kept"
    yield "predict embeddings", "predict kept --out predicted.tsv"
    yield "sweep", f"sweep demo --out sweep --seed [0] --data.image_ratio [1] --recipe [msnea] {demo_options}"
    yield "report", "report sweep"


def measure_process(command, directory):
    """Run Python with the arguments `command` in `directory`. Return the seconds, the peak GiB and the output."""
    start_time = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start_time, usage.ru_maxrss / 2**20, output


def run_python_snippet(code):
    """Return the words that `code` prints. It runs in a subprocess, as children inherit this process's peak memory."""
    return measure_process(["-c", code], SCRIPT_DIRECTORY)[2].split()


def time_command(command, directory):
    """Run the mmea `command`. Return the seconds of the process and of its function, and the peak GiB."""
    arguments = shlex.split(command)
    if "layouts/" in command and not (directory / "layouts").exists():
        measure_process([str(SCRIPT_DIRECTORY / "layouts.py"), "parquet", "layouts"], directory)
    for output in re.findall(r"--out (\S+)", command) + ["aligned"] * ("found.tsv" in arguments):
        shutil.rmtree(directory / output, ignore_errors=True)
        (directory / output).unlink(missing_ok=True)
    process_seconds, peak_gib, stdout = measure_process(["-c", TIMING_WRAPPER_SOURCE, *arguments], directory)
    return process_seconds, float(stdout.split()[-1]), peak_gib


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000, 100_000], help="entities in each graph")
    parser.add_argument("--only", default="", help="a regular expression for the labels")
    args = parser.parse_args()
    recipes = run_python_snippet("import mmea; print(*mmea.recipes())")
    print("Seconds for the command line, and in brackets for the function alone.")
    print("Growth is from the last size but one to the last.\n")
    print("| Case |", *(f"{size:,} |" for size in args.sizes), "GiB | Growth of time | Of memory |")
    print("|---" * (len(args.sizes) + 4) + "|")
    for case_by_size in zip(*(generate_cases(size, recipes) for size in args.sizes), strict=True):
        if re.search(args.only, label := case_by_size[0][0]):
            measurements = []
            for size, (_, command) in zip(args.sizes, case_by_size, strict=True):
                directory = args.work_directory / str(size)
                directory.mkdir(parents=True, exist_ok=True)
                measurements.append(time_command(command, directory))
            cells = [f"{process_seconds:.1f} ({call_seconds:.1f})" for process_seconds, call_seconds, _ in measurements]
            process_growth, call_growth, memory_growth = (
                largest / previous for largest, previous in zip(measurements[-1], measurements[-2:][0], strict=True)
            )
            cells += [f"{measurements[-1][2]:.1f}", f"{process_growth:.1f} ({call_growth:.1f})", f"{memory_growth:.1f}"]
            print("|", " | ".join([label, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
