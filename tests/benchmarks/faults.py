"""Kill commands at random times or limit their file size, and check that their output stays consistent.

python tests/benchmarks/faults.py [KILLS [COMMAND ...]]
"""

import json
import multiprocessing
import os
import random
import shlex
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

EXAMPLE_DIRECTORY = Path(__file__).resolve().parents[2] / "examples" / "countries"
EXAMPLE_INPUTS = f"'{EXAMPLE_DIRECTORY}/atlas.ttl' '{EXAMPLE_DIRECTORY}/laender.csv'"
SMALL_OPTIONS = "--data.reader '{use: demo, entities: 150}' --width 16 --epoch_scale 0.03 --device cpu"
COMMAND_LINES = {
    "fit": f"fit --recipe umaea --out run {SMALL_OPTIONS}",
    "align": f"align {EXAMPLE_INPUTS} --run run --out links.tsv --overwrite",
    "cluster": f"cluster {EXAMPLE_INPUTS} --run run --out links.tsv --overwrite",
    "update": "update run ../new.csv --out links.tsv --overwrite",
    "sweep": f"sweep demo --out study --recipe '[umaea, wo_cmmi]' --seed 0 --data.image_ratio 1 "
    f"--workers 1 {SMALL_OPTIONS}",
}
READERS_BY_SUFFIX = {
    ".json": lambda path: json.loads(path.read_bytes()),
    ".npz": lambda path: dict(np.load(path)),
    ".parquet": pl.read_parquet,
    ".jsonl": lambda path: [json.loads(line) for line in path.read_text().splitlines()],
}
# Every process is forked after the imports, so that a kill interrupts the command itself.
process_context = multiprocessing.get_context("forkserver")
process_context.set_forkserver_preload(
    ["mmea.commands.fit", "mmea.commands.align", "mmea.commands.update", "torch._dynamo", "numba", "scipy.optimize"]
)


def execute_command(command_line, directory, max_file_size):
    import resource

    import mmea.training.trainer
    from mmea.cli import main

    os.chdir(directory)
    # Checkpoints are frequent, so that many kills interrupt a write.
    mmea.training.trainer.MIN_SAVE_INTERVAL_SECONDS = 0
    mmea.training.trainer.MAX_SAVE_TIME_FRACTION = 0.5
    with Path(os.devnull).open("w") as sys.stdout, tempfile.SpooledTemporaryFile(mode="w+") as sys.stderr:
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size or limits[0], limits[1]))
        status = main(shlex.split(command_line))
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        sys.stderr.seek(0)
        Path(".stderr").write_text(sys.stderr.read())
    os._exit(status)


def run_command(name, directory, timeout=None, signal_number=signal.SIGKILL, max_file_size=None):
    """Run the command `name` and return its exit status. `max_file_size` simulates a full disk."""
    process = process_context.Process(
        target=execute_command, args=(COMMAND_LINES.get(name, name), directory, max_file_size)
    )
    process.start()
    process.join(timeout)
    if process.is_alive():
        os.kill(process.pid, signal_number)
        process.join()
    return process.exitcode


def create_work_directory(name, scratch_directory):
    """Create a working directory for the command `name`. For `update`, add a run, and new records beside it."""
    directory, template_directory = Path(tempfile.mkdtemp(dir=scratch_directory)), Path(scratch_directory, "stored")
    if name == "update":
        if not template_directory.exists():
            rows = pl.read_csv(EXAMPLE_DIRECTORY / "laender.csv", separator=";", infer_schema=False)
            template_directory.mkdir()
            rows[:20].write_csv(template_directory / "old.csv")
            pl.concat([rows[20:], rows[:5].with_columns(id="x" + pl.col("id"))]).write_csv(
                Path(scratch_directory, "new.csv")
            )
            assert run_command("cluster old.csv --run run", template_directory) == 0
        shutil.copytree(template_directory / "run", directory / "run")
    return directory


def export_clusters(directory):
    """Return the clusters of the run in `directory`, which reads all of its files."""
    assert run_command("update run --out ../now.tsv --overwrite", directory) == 0
    return (directory.parent / "now.tsv").read_bytes()


def read_results(directory):
    """Parse every file in `directory` that is not temporary, and return the final results by path."""
    contents = {}
    for path in sorted(directory.rglob("[!.]*.*")):
        content = READERS_BY_SUFFIX.get(path.suffix, Path.read_bytes)(path)
        if path.name in ("metrics.json", "links.tsv"):
            contents[path.relative_to(directory)] = content.get("test") if isinstance(content, dict) else content
    return contents


def check_kill_recovery(name, kill_count, scratch_directory, signal_number=signal.SIGKILL):
    """Kill the command `name` `kill_count` times, and assert each time that no output is corrupt, wrong or lost."""
    rng, directories = random.Random(0), (create_work_directory(name, scratch_directory) for _ in iter(int, 1))
    reference_directory = next(directories)
    assert run_command(name, reference_directory) == 0
    directory, start_time = next(directories), time.perf_counter()
    run_command(name, directory)
    seconds, expected = time.perf_counter() - start_time, read_results(reference_directory)
    directory, previous_results = next(directories), {}
    valid_clusters = {export_clusters(directory), export_clusters(reference_directory)} if name == "update" else None
    while kill_count:
        status = run_command(name, directory, rng.uniform(0, seconds), signal_number)
        current_results = read_results(directory)
        assert status in (0, -signal_number, 130)
        assert previous_results.items() <= current_results.items() <= expected.items()
        assert status or current_results == expected
        assert valid_clusters is None or export_clusters(directory) in valid_clusters
        kill_count -= bool(status)
        directory, previous_results = (directory, current_results) if status else (next(directories), {})
    assert expected
    assert run_command(name, directory) == 0
    assert read_results(directory) == expected


def check_full_disk_recovery(name, max_file_size, scratch_directory):
    """Return whether `max_file_size` stops the command. It must report the cause, corrupt nothing, and resume."""
    directory = create_work_directory(name, scratch_directory)
    previous_results = read_results(directory), name == "update" and export_clusters(directory)
    if (status := run_command(name, directory, max_file_size=max_file_size)) == 0:
        return False
    assert status == 1
    assert "File too large" in (directory / ".stderr").read_text()
    assert (read_results(directory), name == "update" and export_clusters(directory)) == previous_results
    assert run_command(name, directory) == 0
    assert read_results(directory) != previous_results[0]
    assert not list(directory.rglob("*.partial"))
    return True


if __name__ == "__main__":
    kill_count = int(sys.argv[1]) if sys.argv[1:] else 34
    for name in sys.argv[2:] or COMMAND_LINES:
        with tempfile.TemporaryDirectory() as scratch_directory:
            check_kill_recovery(name, kill_count, scratch_directory)
            full_disk_count = sum(check_full_disk_recovery(name, 4**power, scratch_directory) for power in range(4, 10))
        print(
            f"{name}: {kill_count} kills and {full_disk_count} full disks, with no lost or corrupt output", flush=True
        )
