"""The `mmea sweep` command."""

import datetime
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from mmea.core.registry import Registry
from mmea.core.settings import resolve_recipe_path
from mmea.runs.directory import METRICS_FILE_NAME, Run
from mmea.studies.sweeps.grid import Grid, Point
from mmea.studies.sweeps.jobs import (
    Job,
    JobOutcome,
    build_data_sections,
    build_name_prefix,
    order_jobs,
    plan_jobs,
    validate_methods,
)
from mmea.studies.sweeps.manifest import Manifest, lock_sweep_directory, write_manifest
from mmea.studies.sweeps.worker_pool import open_worker_pool, validate_worker_options
from mmea.support.errors import MMEAError, convert_system_errors
from mmea.support.files import read_json

log = logging.getLogger("mmea")

MAX_PRINTED_ERRORS = 10


@attrs.frozen
class SweepResult:
    """The runs of a sweep."""

    points: list[Point]
    folder: Path | None = None
    """The sweep directory, or None for a dry run."""
    runs: list[Path] = attrs.field(factory=list)
    """The run directory of each point."""
    failed: dict[Path, str] = attrs.field(factory=dict)
    """The error message of each failed run, by run directory."""


@convert_system_errors()
def sweep(
    file: str | Path,
    *,
    out: str | Path | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    **overrides: Any,
) -> SweepResult:
    """Run every point of a grid. Repeating the call skips the finished runs and resumes the others.

    Args:
        file: A sweep file, or the name of a built-in sweep: demo, missing_images, parts, ablation, umvm or mmkg.
        out: The sweep directory; by default one under `runs/`, named after the file.
        dry_run: Validate and list the runs without reading any data.
        workers: The number of local processes; by default one for each GPU, or else one.
        scheduler: The address of a dask scheduler, whose workers are used instead.
        device: `auto` for the fastest available, `cpu`, `cuda` or `cuda:N`.
        overrides: The values of an axis, or any key of the recipes.
    """
    validate_worker_options(workers, scheduler)
    registry = Registry(trusting=True)
    grid = Grid(resolve_recipe_path(file, registry, where="sweep", sweep=True), registry)
    points = grid.expand_points(overrides)
    if dry_run:
        build_data_sections(points, registry)
        validate_methods(points, registry)
        return SweepResult(points)
    directory = Path(out or f"runs/{grid.path.stem}").resolve()
    with lock_sweep_directory(directory, grid.path.stem) as manifest:
        jobs = plan_jobs(points, registry, directory, manifest.setdefault("checksums", {}))
        pending_jobs = order_jobs([job for job in jobs if not Run(job.run_directory).finished])
        validate_methods((job.point for job in pending_jobs), registry)
        errors = {job.run_directory: error for job in jobs if (error := _find_metrics_error(job))}
        retained_entries = _select_retained_entries(manifest, jobs, grid, overrides, directory)
        manifest["description"] = grid.content.get("description", "")

        def save_manifest() -> None:
            entries = [
                {"folder": _get_relative_path(job), "point": job.point.labels, "error": errors.get(job.run_directory)}
                for job in jobs
            ]
            write_manifest(directory, manifest | {"runs": entries + retained_entries})

        save_manifest()
        if pending_jobs:
            with open_worker_pool(workers, scheduler, device, len(pending_jobs)) as pool:
                for job, error in _log_progress(pool.run_jobs(pending_jobs), len(pending_jobs)):
                    if error:
                        errors[job.run_directory] = error
                        save_manifest()
    return SweepResult(points, directory, [job.run_directory for job in jobs], errors)


def _log_progress(outcomes: Iterator[JobOutcome], job_count: int) -> Iterator[JobOutcome]:
    """Yield `outcomes`, and log each with an estimate of the remaining time."""
    start_time = time.monotonic()
    for ended_count, (job, error) in enumerate(outcomes, 1):
        seconds_per_job = (time.monotonic() - start_time) / ended_count
        remaining_time = datetime.timedelta(seconds=round(seconds_per_job * (job_count - ended_count)))
        log.info("[%d/%d, %s left] %s: %s", ended_count, job_count, remaining_time, job.point, error or "finished")
        yield job, error


def _get_relative_path(job: Job) -> str:
    return f"runs/{job.run_directory.name}"


def _strip_checksum_suffix(relative_path: str) -> str:
    return relative_path.rpartition("-")[0]


def _find_metrics_error(job: Job) -> str | None:
    """Return an error message if `job` is finished but its metrics file is unreadable."""
    try:
        if Run(job.run_directory).finished:
            read_json(job.run_directory / METRICS_FILE_NAME)
    except MMEAError as error:
        return f"{error}. Delete that file to score the run again."
    return None


def _select_retained_entries(
    manifest: Manifest, jobs: list[Job], grid: Grid, overrides: dict[str, Any], directory: Path
) -> list[dict[str, Any]]:
    """Return the runs of `manifest` that are up to date, and absent from `jobs` only because an axis is narrowed."""
    current_paths = set(map(_get_relative_path, jobs))
    entries = [entry for entry in manifest["runs"] if entry["folder"] not in current_paths]
    if not entries:
        return []
    prefixes = {_strip_checksum_suffix(entry["folder"]) for entry in entries}
    prefixes -= set(map(_strip_checksum_suffix, current_paths))
    all_points = grid.expand_points({key: value for key, value in overrides.items() if key not in grid.axis_names})
    points = [point for point in all_points if f"runs/{build_name_prefix(point)}" in prefixes]
    try:
        valid_paths = set(map(_get_relative_path, plan_jobs(points, grid.registry, directory, manifest["checksums"])))
        retained_entries = [entry for entry in entries if entry["folder"] in valid_paths]
    except MMEAError as error:
        log.warning("%d earlier runs cannot be checked for changes: %s", len(points), error)
        valid_prefixes = {f"runs/{build_name_prefix(point)}" for point in points}
        retained_entries = [entry for entry in entries if _strip_checksum_suffix(entry["folder"]) in valid_prefixes]
    if stale_count := len(entries) - len(retained_entries):
        log.warning(
            "The recipe, code or data of %d earlier runs has changed. They are kept, but not reported.", stale_count
        )
    return retained_entries


def show(result: SweepResult) -> None:
    """Print a summary of `result`, and raise `MMEAError` if any run failed."""
    if result.folder is None:
        splits = {repr(point.settings.get("data")) for point in result.points}
        print(*result.points, f"{len(result.points):,} runs on {len(splits):,} splits of the data", sep="\n")
        return
    finished_count = sum(run not in result.failed for run in result.runs)
    print(f"{finished_count:,} of {len(result.runs):,} runs are finished.")
    print(f"For the results: mmea report {result.folder}")
    if result.failed:
        points_and_runs = zip(result.points, result.runs, strict=True)
        errors = [f"{point}: {result.failed[run]}" for point, run in points_and_runs if run in result.failed]
        summary = f"{len(errors):,} runs failed. Repeat the command to retry them."
        raise MMEAError("\n  ".join([summary, *errors[:MAX_PRINTED_ERRORS]]))
