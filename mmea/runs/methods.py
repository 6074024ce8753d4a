"""Loading and solving a method on a user's own data. Torch is imported only for a method that needs it."""

import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from mmea.core.builder import build_options
from mmea.core.registry import Registry
from mmea.core.settings import (
    Settings,
    apply_overrides,
    read_recipe,
    read_training_recipe,
    read_yaml,
    resolve_recipe_path,
)
from mmea.graphs.model.graph import Split, no_links
from mmea.matching.matcher import Device, Matcher, State, Task, validate_device_name
from mmea.matching.method import Method, Solution
from mmea.runs import staging
from mmea.runs.directory import COMMAND_BY_DATA_KEY, Run, RunConflictError, RunSpecification
from mmea.runs.records import StoredRecords
lazy from mmea.training.device import choose_device
lazy from mmea.training.recipe import build_recipe


def read_run_options(recipe: str | Path, registry: Registry) -> Settings:
    """Return the input options that `recipe` records if it is the `recipe.yaml` of a run of `align` or `cluster`.

    The keys are those of `Inputs`, and `correspond`, `agree`, `counterparts` and `clean`. Another recipe has none.
    """
    data_settings = read_yaml(resolve_recipe_path(recipe, registry)).get("data")
    if not isinstance(data_settings, Mapping):
        return {}
    for key in COMMAND_BY_DATA_KEY:
        if isinstance(data_settings.get(key), Mapping):
            return {name: value for name, value in {**data_settings, **data_settings[key]}.items() if value}
    return {}


def load_method(recipe: str | Path, overrides: Mapping[str, Any], registry: Registry) -> Method:
    """Build the method of `recipe` with `overrides`. A recipe that names only a matcher gives a plain `Method`."""
    path = resolve_recipe_path(recipe, registry)
    excluded_keys = ["data"] if read_run_options(path, registry) else []

    def prepare_settings(settings: Settings) -> Settings:
        return apply_overrides({key: value for key, value in settings.items() if key not in excluded_keys}, overrides)

    settings = prepare_settings({"name": path.stem} | read_recipe(path, registry))
    if "matcher" in settings and settings.keys() <= attrs.fields_dict(Method).keys():
        registry.add_files(settings["plugins"])
        method = build_options(Method, settings, registry)
        if not method.matcher.needs_embeddings():
            return method
    return build_recipe(prepare_settings(read_training_recipe(path, registry)), registry)


def resolve_device(matcher: Matcher, name: str) -> Device:
    """Return the torch device `name` or, if `matcher` does not use torch, the validated name."""
    return choose_device(name) if matcher.uses_torch else validate_device_name(name)


def specify_run(method: Method, task: Task, data_settings: Settings, fingerprint: str) -> RunSpecification:
    """Describe the run of `method` on `task`, whose input files have the checksum `fingerprint`."""
    # Other rejected pairs make another run, as other known links do.
    data_settings = data_settings | {"rejected": zlib.crc32(task.rejected.tobytes())}
    for key, column_pairs in (("correspond", task.correspond), ("agree", task.agree)):
        if column_pairs:
            data_settings[key] = [list(column_pair) for column_pair in column_pairs]
    if task.counterparts != "auto":
        data_settings["counterparts"] = task.counterparts
    split = Split(task.train, task.valid, no_links())
    return RunSpecification(method, data_settings, task.pair, split, fingerprint, "--run")


def load_or_solve_run(
    run: Run,
    specification: RunSpecification,
    task: Task,
    records: StoredRecords,
    solve: Callable[[Path], Solution],
    *,
    overwrite: bool,
) -> State:
    """Return the state of `run`, calling `solve` with a checkpoint path unless it is stored already.

    A different or damaged run is replaced only if `overwrite` is set. The caller must hold the lock of `run`.
    """
    is_replaced = False
    if overwrite and not Run(run.folder / staging.STAGING_DIRECTORY_NAME).is_resumable(specification):
        try:
            run.validate_identity(specification)
        except RunConflictError:
            is_replaced = True
    with run.open_for_writing(specification, overwrite=is_replaced) as target:
        if not target.finished:
            solution = solve(target.checkpoint)
            method = specification.method
            metrics = {"recipe": method.name, "inputs": solution.inputs, "seed": method.seed}
            target.finish(solution.state | records.serialize() | {"rejected": task.rejected}, metrics)
    return run.state
