"""Discovery and labeling of runs, so that only runs that differ in nothing but their seed are averaged."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import attrs

from mmea.core.settings import parse_yaml
from mmea.runs.directory import Run
from mmea.studies.reports.baselines import VARIANT_AXIS
from mmea.studies.reports.escaping import sanitize_text
from mmea.studies.reports.results import RunResult, read_result
from mmea.studies.sweeps.manifest import MANIFEST_FILE_NAME, read_manifest
from mmea.support.errors import MMEAError

NON_METHOD_AXES = {"recipe", "seed", "protocol", "data"} | {
    f"data.{key}" for key in ("source", "image_ratio", "wrong_images", "seed_ratio")
}
"""The axes that have their own fields in `RunResult`."""
NON_METHOD_LINES = re.compile(
    r"^(?:(?:name|description|citation|published|seed|protocol):.*(?:\n(?: .*)?$)*"
    r"|  (?:source|image_ratio|wrong_images|seed_ratio):.*(?:\n    .*)*)\n",
    re.MULTILINE,
)
"""The lines of `recipe.yaml` that hold those axes or metadata."""
SCHEDULE_AXES = ("schedule", "schedule.use")
MAX_DISTINGUISHING_KEYS = 3
MAX_PARSED_RECIPES = 50

RunEntry = tuple[Path, dict[str, Any], str | None]
"""A run directory, its axis labels and its error message."""


@attrs.define
class RunCollection:
    """The reportable runs under `directory`."""

    directory: Path
    name: str
    description: str = ""
    results: list[RunResult] = attrs.field(factory=list)
    problems: list[str] = attrs.field(factory=list)
    """A message for each run that is omitted."""

    def format_path(self, run_directory: Path) -> str:
        """Return `run_directory` relative to the collection, or the collection's name if they are the same."""
        return self.name if run_directory == self.directory else os.path.relpath(run_directory, self.directory)

    def add_problem(self, run_directory: Path, cause: object) -> None:
        """Record that the run in `run_directory` is omitted because of `cause`."""
        self.problems.append(sanitize_text(f"{self.format_path(run_directory)} {cause}"))


def collect_runs(directory: Path) -> RunCollection:
    """Read the runs in `directory`, which is a sweep, a parent of run directories or a single run."""
    if not directory.is_dir():
        raise MMEAError(f"{directory}: {'not a directory' if directory.exists() else 'does not exist'}")
    collection = RunCollection(directory, sanitize_text(directory.resolve().name))
    is_sweep = (directory / MANIFEST_FILE_NAME).exists()
    entries = _read_sweep_entries(collection) if is_sweep else _find_run_entries(directory)
    results = _read_results(entries, collection)
    if not results:
        raise _build_no_runs_error(collection)
    if not is_sweep:
        results = _infer_points(results)
    collection.results = _drop_duplicates(_label_datasets(_label_methods(results)), collection)
    return collection


def _read_sweep_entries(collection: RunCollection) -> list[RunEntry]:
    """Return the runs in the manifest, and copy the sweep's name and description to `collection`."""
    manifest = read_manifest(collection.directory)
    collection.name = sanitize_text(manifest.get("name") or collection.name)
    collection.description = sanitize_text(manifest.get("description") or "")
    # Group by method, so that a failed run changes neither the row order nor the baseline.
    entries_by_method = defaultdict[str, list[RunEntry]](list)
    for run in manifest["runs"]:
        method_key = str([run["point"].get("recipe"), _get_method_axes(run["point"])])
        entries_by_method[method_key].append((collection.directory / run["folder"], run["point"], run["error"]))
    return [*entries for entries in entries_by_method.values()]


def _find_run_entries(directory: Path) -> list[RunEntry]:
    paths = [directory] if _is_run_directory(directory) else sorted(filter(_is_run_directory, directory.iterdir()))
    return [(path, {}, None) for path in paths]


def _is_run_directory(path: Path) -> bool:
    return (path / "run.json").exists() or Run(path).finished


def _read_results(entries: list[RunEntry], collection: RunCollection) -> list[RunResult]:
    results = []
    for run_directory, point, error in entries:
        labels = ", ".join(f"{axis}={_format_label(label)}" for axis, label in point.items())
        prefix = f"({labels}) " if labels else ""
        if error:
            collection.add_problem(run_directory, f"{prefix}failed: {error}")
            continue
        try:
            results.append(read_result(run_directory, point))
        except MMEAError as cause:
            collection.add_problem(run_directory, f"{prefix}{cause}")
    return results


def _build_no_runs_error(collection: RunCollection) -> MMEAError:
    first_problem, *other_problems = collection.problems or ["It has no sweep.json, run.json or run directories."]
    suffix = f", and {len(other_problems):,} more are omitted" if other_problems else ""
    return MMEAError(f"{collection.directory}: contains no finished run with test links. {first_problem}{suffix}")


def _infer_points(results: list[RunResult]) -> list[RunResult]:
    """Return `results` with axes for the settings in which runs of the same recipe differ."""
    method_texts = [NON_METHOD_LINES.sub("", result.recipe_text) for result in results]
    points_by_recipe = defaultdict[str, dict[str, dict[str, Any]]](dict)
    for result, text in zip(results, method_texts, strict=True):
        points_by_recipe[result.recipe][text] = {}
    for points in points_by_recipe.values():
        if len(points) > 1:
            texts = list(points)
            points.update(zip(texts, _find_distinguishing_settings(texts), strict=True))
    return [
        attrs.evolve(result, point=points_by_recipe[result.recipe][text] | _find_source_label(result))
        for result, text in zip(results, method_texts, strict=True)
    ]


def _find_source_label(result: RunResult) -> dict[str, str]:
    match = re.search(r"^data:\n(?: .*\n)*?  source: (.*(?:\n    .*)*)", result.recipe_text, re.MULTILINE)
    return {"data.source": " ".join(match[1].split())} if match else {}


def _find_distinguishing_settings(recipe_texts: list[str]) -> list[dict[str, Any]]:
    """Return a few settings that identify each of `recipe_texts`, or a variant number if too many are needed."""
    numbered_variants = [{VARIANT_AXIS: number} for number in range(1, len(recipe_texts) + 1)]
    if len(recipe_texts) > MAX_PARSED_RECIPES:
        return numbered_variants
    try:
        recipes = [_flatten_settings(parse_yaml(text, "recipe.yaml") or {}) for text in recipe_texts]
    except MMEAError:
        return numbered_variants
    selected_keys: list[str] = []
    best_distinct_count = 1
    for candidate_key in dict.fromkeys(key for recipe in recipes for key in recipe):
        distinct_count = len({tuple(map(recipe.get, [*selected_keys, candidate_key])) for recipe in recipes})
        if distinct_count > best_distinct_count:
            selected_keys.append(candidate_key)
            best_distinct_count = distinct_count
    if len(selected_keys) > MAX_DISTINGUISHING_KEYS:
        return numbered_variants
    return [{key: recipe.get(key) for key in selected_keys} for recipe in recipes]


def _flatten_settings(value: Any, key: str = "") -> dict[str, str]:
    if not isinstance(value, dict):
        return {key: _format_label(value)}
    return {**_flatten_settings(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}


def _label_methods(results: list[RunResult]) -> list[RunResult]:
    """Return `results` with method names that include the axis labels and matchers that vary within a recipe."""
    label_sets = defaultdict(set)
    matchers = defaultdict(set)
    for result in results:
        axes = _get_method_axes(result.point)
        matchers[result.recipe, *axes.items()].add(result.matcher)
        label_sets[result.recipe].add(frozenset(axes.items()))
    constant_labels = {recipe: frozenset.intersection(*sets) for recipe, sets in label_sets.items()}
    labeled_results = []
    for result in results:
        axes = _get_method_axes(result.point)
        varying_labels = [item for item in axes.items() if item not in constant_labels[result.recipe]]
        qualifiers = [text for axis, label in varying_labels if (text := _format_qualifier(axis, label))]
        if len(matchers[result.recipe, *axes.items()]) > 1:
            qualifiers.append(result.matcher)
        method = sanitize_text(f"{result.recipe} ({', '.join(qualifiers)})") if qualifiers else result.method
        method_axes = {axis: label for axis, label in axes.items() if axis not in SCHEDULE_AXES}
        labeled_results.append(attrs.evolve(result, method=method, method_axes=method_axes))
    return labeled_results


def _get_method_axes(point: dict[str, Any]) -> dict[str, str]:
    return {axis: _format_label(label) for axis, label in point.items() if axis not in NON_METHOD_AXES}


def _format_qualifier(axis: str, label: str) -> str:
    if axis in SCHEDULE_AXES:
        return "" if label == "staged" else label
    return f"{axis}={label}"


def _label_datasets(results: list[RunResult]) -> list[RunResult]:
    """Return `results` with a label on each data set whose name is ambiguous."""
    ambiguous_names = _find_ambiguous_dataset_names(results)

    def add_label(result: RunResult) -> RunResult:
        dataset = attrs.evolve(result.condition.dataset, label=_format_dataset_label(result))
        return attrs.evolve(result, condition=attrs.evolve(result.condition, dataset=dataset))

    return [add_label(result) if result.condition.dataset.name in ambiguous_names else result for result in results]


def _find_ambiguous_dataset_names(results: list[RunResult]) -> set[str]:
    """Return the names shared by sources whose graphs may differ, or that were run with identical settings."""
    ambiguous_names = set()
    first_labels: dict[Any, str] = {}
    labels = defaultdict[str, set[str]](set)
    checksums = defaultdict[str, set[str]](set)
    for result in results:
        name = result.condition.dataset.name
        label = _format_dataset_label(result)
        if first_labels.setdefault(_get_run_key(result), label) != label:
            ambiguous_names.add(name)
        labels[name].add(label)
        checksums[name].add(result.checksum or label)
    return ambiguous_names | {name for name in labels if len(labels[name]) > 1 and len(checksums[name]) > 1}


def _format_dataset_label(result: RunResult) -> str:
    return ", ".join(_format_label(result.point[axis]) for axis in ("data", "data.source") if axis in result.point)


def _drop_duplicates(results: list[RunResult], collection: RunCollection) -> list[RunResult]:
    """Return `results` without copies of a run, which would narrow the confidence interval."""
    unique_results: dict[Any, RunResult] = {}
    for result in results:
        original = unique_results.setdefault(_get_run_key(result), result)
        if original is not result:
            original_path = collection.format_path(original.directory)
            collection.add_problem(result.directory, f"repeats the method, data and seed of {original_path}")
    return list(unique_results.values())


def _get_run_key(result: RunResult) -> tuple[Any, ...]:
    return result.protocol, result.text_inputs, result.method, result.condition, result.seed


def _format_label(value: object) -> str:
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else sanitize_text(value)
