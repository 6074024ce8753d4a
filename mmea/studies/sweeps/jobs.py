"""The jobs of a sweep. A run directory is named by checksums, so that a changed recipe or input makes a new run."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from mmea.core.builder import build_options, serialize_options
from mmea.core.checksums import compute_dependency_checksums, find_changed_dependency
from mmea.core.registry import Registry
from mmea.core.settings import METADATA_KEYS, merge_settings
from mmea.datasets.loader import Data
from mmea.studies.sweeps.grid import Point
from mmea.support.errors import MMEAError
from mmea.support.files import read_json
lazy from mmea.training.recipe import Recipe, build_recipe

DIGEST_LENGTH = 12
NAME_SUFFIX_LENGTH = 8
MAX_RECIPE_NAME_LENGTH = 40


@attrs.frozen
class Job:
    """A point of a grid, and the directory that its run is written to."""

    point: Point
    run_directory: Path
    data_key: str
    """A digest that is equal for jobs that read the same files with the same reader."""
    is_trial: bool = False
    """Whether it is a tuning trial, which is scored on the validation links only."""

    @property
    def split_key(self) -> str:
        """A digest that is equal for jobs that may share a training stage."""
        return compute_digest(self.point.settings.get("data"), self.point.settings.get("seed"))


JobOutcome = tuple[Job, str | None]
"""An ended job, and its error message if it failed."""


def compute_digest(*values: Any) -> str:
    """Return a short SHA-256 of `values`. A number and its text have the same digest."""
    content = json.dumps([_normalize_numbers(value) for value in values], default=str)
    return hashlib.sha256(content.encode()).hexdigest()[:DIGEST_LENGTH]


def _normalize_numbers(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _normalize_numbers(item) for key, item in value.items()}
    with suppress(TypeError, ValueError):
        return float(value)  # A number from the command line is a string until the recipe is built.
    return value


def _compute_files_digest(paths: Iterable[Path]) -> str:
    names_and_digests = []
    for path in paths:
        with path.open("rb") as file:
            names_and_digests.append([path.name, hashlib.file_digest(file, "sha256").hexdigest()])
    return compute_digest(names_and_digests)


def build_name_prefix(point: Point) -> str:
    """Return the part of a run directory's name that identifies the recipe of `point`, whatever the data's path."""
    settings = point.settings
    method = merge_settings(
        {key: value for key, value in settings.items() if key not in METADATA_KEYS}, {"data.source": ""}
    )
    method["data"]["source"] = Path(str(settings.get("data", {}).get("source", ""))).name
    safe_name = re.sub(r"[^\w-]", "_", str(settings["name"]), flags=re.ASCII)[:MAX_RECIPE_NAME_LENGTH]
    plugins_digest = _compute_files_digest(map(Path, settings["plugins"]))
    return f"{safe_name}-{compute_digest(settings['name'], method, plugins_digest)}"


def build_data_sections(points: list[Point], registry: Registry) -> list[Data]:
    """Return the validated `data` section of each of `points`. Equal sections are the same object."""
    sections_by_key: dict[str, Data] = {}
    sections = []
    for point in points:
        registry.add_files(point.settings["plugins"])
        settings = point.settings.get("data", {})
        key = repr(settings)
        if key not in sections_by_key:
            sections_by_key[key] = build_options(Data, settings, registry, "data")
        sections.append(sections_by_key[key])
    return sections


def validate_methods(points: Iterable[Point], registry: Registry) -> None:
    """Build each distinct method of `points` once, so that an invalid one raises before the first run."""
    for point in {repr(point.settings | {"data": None}): point for point in points}.values():
        _build_method(point, registry)


def _build_method(point: Point, registry: Registry) -> Recipe:
    try:
        return build_recipe(point.settings, registry)
    except MMEAError as error:
        raise MMEAError(f"{point}: {error}") from error


def plan_jobs(
    points: list[Point], registry: Registry, sweep_directory: Path, digest_cache: dict[str, str]
) -> list[Job]:
    """Return a job in `sweep_directory` for each of `points`.

    `digest_cache` maps file sizes and times to content digests, so that unchanged data is not read again. It is
    updated in place.
    """
    sections = build_data_sections(points, registry)
    data_digests = {
        data: _compute_data_digest(data, registry, sweep_directory, digest_cache) for data in dict.fromkeys(sections)
    }
    checksums_by_method: dict[str, dict[str, str]] = {}
    jobs = []
    for point, data in zip(points, sections, strict=True):
        reader_settings = serialize_options(data.reader)
        method_key = repr([point.settings | {"data": None, "seed": None}, reader_settings])
        if method_key not in checksums_by_method:
            checksums_by_method[method_key] = compute_dependency_checksums(_build_method(point, registry))
        run_directory = _get_run_directory(sweep_directory, point, data_digests[data], checksums_by_method[method_key])
        settings = point.settings
        if Path(data.source).exists():
            settings = merge_settings(settings, {"data.source": Path(data.source).resolve()})
        data_key = compute_digest(data_digests[data], [data.source], reader_settings)
        jobs.append(Job(Point(point.labels, settings), run_directory, data_key))
    return jobs


def _compute_data_digest(data: Data, registry: Registry, sweep_directory: Path, digest_cache: dict[str, str]) -> str:
    paths = [
        path for path in map(Path.resolve, data.list_input_files(registry)) if not path.is_relative_to(sweep_directory)
    ]
    cache_key = compute_digest([[str(path), *_get_size_and_times(path)] for path in paths])
    if cache_key not in digest_cache:
        digest_cache[cache_key] = _compute_files_digest(paths)
    return digest_cache[cache_key]


def _get_size_and_times(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _get_run_directory(sweep_directory: Path, point: Point, data_digest: str, checksums: dict[str, str]) -> Path:
    """Return the run directory of `point`. Its name includes `checksums` only if a run with others occupies it."""
    prefix = build_name_prefix(point)
    run_directory = sweep_directory / "runs" / f"{prefix}-{data_digest[:NAME_SUFFIX_LENGTH]}"
    try:
        stored_checksums = read_json(run_directory / "run.json").get("code", {})
    except MMEAError:
        return run_directory
    if find_changed_dependency(stored_checksums, checksums) is None:
        return run_directory
    return run_directory.with_name(f"{prefix}-{compute_digest(data_digest, checksums)[:NAME_SUFFIX_LENGTH]}")


def order_jobs(jobs: list[Job]) -> list[Job]:
    """Return the distinct `jobs`, ordered so that those that share data or training stages are adjacent."""
    groups: dict[str, dict[str, dict[Path, Job]]] = {}
    for job in jobs:
        groups.setdefault(job.data_key, {}).setdefault(job.split_key, {})[job.run_directory] = job
    return [*split_jobs.values() for data_jobs in groups.values() for split_jobs in data_jobs.values()]
