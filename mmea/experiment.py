"""Run an experiment: load and split the data, train, match, and evaluate on the test links."""

import json
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from mmea.core.builder import get_component_name, serialize_options
from mmea.core.registry import Registry
from mmea.graphs.loading.inputs import override_featurizer_device
from mmea.graphs.model.graph import Dataset, Split, no_links
from mmea.matching.matcher import Device, State, Task
from mmea.matching.method import EpochLog, LogCallback, Solution
from mmea.matching.metrics import Metrics, compute_test_metrics, select_candidates
from mmea.runs.directory import METRICS_FORMAT_VERSION, TRIAL_FILE_NAME, Run, RunSpecification
from mmea.support.errors import MMEAError, convert_system_errors, suggest_options
from mmea.support.files import lock_directory, write_text
from mmea.training.device import choose_device, resolve_precision
from mmea.training.kernels.similarity import force_exact_search
from mmea.training.parts import EmbeddingMatcher
from mmea.training.pipeline import compute_validation_metrics
from mmea.training.recipe import Recipe, load_recipe

log = logging.getLogger("mmea")


@convert_system_errors()
@suggest_options
def fit(
    recipe: str | Path = "umaea",
    out: str | Path | None = None,
    *,
    device: str = "auto",
    cache: str | Path | None = None,
    overwrite: bool = False,
    **overrides: Any,
) -> Run:
    """Run a recipe, and evaluate it on the test links. Repeating the call resumes an interrupted run.

    `mmea predict` writes the links of the finished run.

    Args:
        recipe: The name or path of a recipe.
        out: The run directory; by default one under `runs/`, named after the recipe's settings.
        device: `auto` for the best available, `cpu`, `cuda` or `cuda:N`.
        cache: A directory in which runs share finished stages, so that an identical stage is trained once.
        overwrite: Replace the run in `out`.
        overrides: Any key of the recipe, nested or dotted.
    """
    registry = Registry(trusting=True)
    torch_device = choose_device(device)
    method = load_recipe(recipe, overrides, registry)
    return run_experiment(method, lambda: method.data.read(registry), registry, torch_device, out, cache, overwrite)


def run_experiment(
    method: Recipe,
    read_dataset: Callable[[], Dataset],
    registry: Registry,
    device: Device,
    out: str | Path | None,
    cache: str | Path | None,
    overwrite: bool = False,
) -> Run:
    """Train and evaluate `method` on the result of `read_dataset`. The other parameters are those of `fit`."""
    start_time = time.perf_counter()
    dataset = read_dataset()
    pair, split = method.data.prepare(dataset, method.seed, method.protocol)
    data_summary = method.data.summarize(dataset, split)
    del dataset  # frees the images that the mask removed
    data_settings = serialize_options(method.data)
    if (source := Path(method.data.source)).exists():
        data_settings["source"] = str(source.resolve())
    run = Run(Path(out)) if out else Run.get_default_run(method, data_settings)
    specification = RunSpecification(method, data_settings, pair, split)
    with run.lock(), run.open_for_writing(specification, overwrite=overwrite) as target:
        if target.finished:
            log.info("This run is finished already.")
            return run
        # The trainer logs its own count, because a schedule may replace the known links.
        link_clause = "" if method.encoders else f", {len(split.train):,} links to train on"
        log.info("%s: %s + %s entities%s.", method.name, *(f"{size:,}" for size in pair.sizes), link_clause)
        task = Task(pair, split.train, split.valid, method.seed, device, masking=method.masking)
        log_callback = _create_log_callback(target, run.folder, registry)
        with override_featurizer_device(method, str(device)):
            solution = method.solve(task, target.checkpoint, Path(cache) if cache else None, log_callback)
        metrics = _compute_metrics(method, solution, task, split, data_summary)
        elapsed_seconds = time.perf_counter() - start_time + solution.inherited_seconds
        target.finish(solution.state, metrics | {"seconds": round(elapsed_seconds, 2), "published": method.published})
    registry.hook.mmea_run_ended(folder=run.folder, metrics=run.metrics)
    return run


def _create_log_callback(run: Run, run_directory: Path, registry: Registry) -> LogCallback:
    """Return a callback that writes the training log to `run`, and calls the epoch hook with `run_directory`."""
    is_first_call = True  # it has the resumed epochs, and precedes training

    def write_log(records: EpochLog) -> None:
        nonlocal is_first_call
        run.write_log(records, appended=not is_first_call)
        if not is_first_call:
            registry.hook.mmea_epoch_ended(record=records[-1], folder=run_directory, step=len(records))
        is_first_call = False

    return write_log


def _compute_metrics(
    method: Recipe, solution: Solution, task: Task, split: Split, data_summary: dict[str, Any]
) -> dict[str, Any]:
    """Evaluate `solution` on the test links of `split`, and return the entries of `metrics.json`."""
    left_rows, right_rows = select_candidates(task.pair.sizes, split, method.protocol)
    with force_exact_search.set(True):
        scores = method.matcher.score(solution.state, left_rows, right_rows, task.device)
    # Any other matcher may have been fitted on the validation links.
    has_validation = len(split.valid) and isinstance(method.matcher, EmbeddingMatcher)
    model = solution.model
    train_link_count = len(model.context.seeds if model else split.train)
    return {
        "recipe": method.name,
        "protocol": method.protocol,
        "matcher": get_component_name(method.matcher),
        "inputs": solution.inputs,
        "seed": method.seed,
        "data": data_summary,
        "links": {"train": train_link_count, "valid": len(split.valid), "test": len(split.test)},
        "valid": _compute_validation_metrics(method, solution.state, task) if has_validation else None,
        **compute_test_metrics(scores, left_rows, right_rows, split.test, task.pair),
        "modality_weights": model.compute_modality_weights() if model else {},
        "parameters": sum(parameter.numel() for parameter in model.parameters()) if model else None,
        "device": task.device.type,
        "precision": resolve_precision(method.precision, task.device) if model else None,
    }


def run_trial(method: Recipe, dataset: Dataset, device: Device, directory: Path, cache: Path) -> None:
    """Run `method` on `dataset` as a tuning trial, and write only its validation metrics to `directory`."""
    pair, split = method.data.prepare(dataset, method.seed, "strict")
    if not len(split.valid):
        raise MMEAError("data.validation_ratio: tuning needs validation links, and it leaves none")
    task = Task(pair, split.train, split.valid, method.seed, device, masking=method.masking)
    # The method gets the validation links only if a full run would select its best epoch on them.
    selects_epoch = method.protocol == "strict" and isinstance(method.matcher, EmbeddingMatcher)
    training_task = task if selects_epoch else attrs.evolve(task, valid=no_links())
    checkpoint_path = Run(directory).checkpoint
    with lock_directory(directory, "trial"):
        with override_featurizer_device(method, str(device)):
            state = method.solve(training_task, checkpoint_path, cache).state
        result = {"format": METRICS_FORMAT_VERSION, "valid": _compute_validation_metrics(method, state, task)}
        write_text(directory / TRIAL_FILE_NAME, json.dumps(result) + "\n")
        checkpoint_path.unlink(missing_ok=True)


def _compute_validation_metrics(method: Recipe, state: State, task: Task) -> Metrics:
    return compute_validation_metrics(task, lambda left, right: method.matcher.score(state, left, right, task.device))
