"""The `mmea tune` command."""

import logging
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import attrs

from mmea.core.builder import serialize_options
from mmea.core.checksums import compute_dependency_checksums, compute_module_checksums
from mmea.core.registry import Registry
from mmea.core.settings import (
    Settings,
    apply_overrides,
    dump_yaml,
    parse_yaml,
    read_training_recipe,
    read_yaml,
    resolve_recipe_path,
)
from mmea.runs.directory import METRICS_FORMAT_VERSION, TRIAL_FILE_NAME
from mmea.studies.sweeps.grid import Point
from mmea.studies.sweeps.jobs import Job, compute_digest, plan_jobs, validate_methods
from mmea.studies.sweeps.worker_pool import WorkerPool, open_worker_pool, validate_worker_options
from mmea.studies.tuning import SearchSpace, Trial, TrialStore
from mmea.support.console import print_table
from mmea.support.errors import MMEAError, convert_system_errors
from mmea.support.files import lock_directory, read_json, write_text
lazy from mmea.training.recipe import Recipe, build_recipe

log = logging.getLogger("mmea")

TUNING_METRICS = ("mrr", "hits@1", "hits@10")
PRINTED_TRIAL_COUNT = 5


@attrs.frozen
class TuningResult:
    """The trials of a search."""

    recipe: Path
    """The file that the best recipe was written to."""
    changes: list[Settings]
    """The overrides of each trial. The first trial has none."""
    scores: list[float | None]
    """The score of each trial on the validation links, or None if it failed."""
    metric: str

    @property
    def best(self) -> int:
        """The index of the trial with the highest score."""
        return max(range(len(self.scores)), key=lambda index: self.scores[index] or 0)


@convert_system_errors()
def tune(
    recipe: str | Path = "umaea",
    *,
    space: str | Path | dict[str, Any] | None = None,
    trials: int = 20,
    metric: Literal["mrr", "hits@1", "hits@10"] = "mrr",
    out: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    **overrides: Any,
) -> TuningResult:
    """Search for a recipe's best settings on validation links. Repeating the call resumes or extends the search.

    Args:
        recipe: A recipe's name or file.
        space: Recipe keys, each with a list of choices or a range `{low, high, log}`; or a YAML file of them.
        trials: The maximum total number of trials. The first is the unmodified recipe.
        metric: The validation metric to maximize.
        out: The search directory; by default one under `runs/`, named after the recipe.
        workers: The number of local processes; by default one for each GPU, or else one.
        scheduler: The address of a dask scheduler, whose workers are used instead.
        device: `auto` for the fastest available, `cpu`, `cuda` or `cuda:N`.
        overrides: Any key of the recipe, for every trial.
    """
    validate_worker_options(workers, scheduler)
    _validate_search_options(trials, metric)
    registry = Registry(trusting=True)
    search_space = SearchSpace.parse(_read_space(space))
    settings = apply_overrides(read_training_recipe(resolve_recipe_path(recipe, registry), registry), overrides)
    method = build_recipe(settings, registry)
    boundary_points = [
        Point(change, apply_overrides(settings, change)) for change in search_space.list_boundary_overrides()
    ]
    validate_methods(boundary_points, registry)
    directory = Path(out or f"runs/tune-{method.name}").resolve()
    if any((directory / name).exists() for name in ("run.json", "sweep.json")):
        raise MMEAError(f"--out {directory}: contains a run or a sweep, not a search. Choose another directory.")
    with lock_directory(directory, "search"):
        search = _Search(settings, method, search_space, metric, trials, directory, registry)
        search.load_trials(boundary_points)
        if remaining_count := search.count_remaining_trials():
            with open_worker_pool(workers, scheduler, device, remaining_count) as pool:
                search.run_remaining_trials(pool)
        result = search.write_best_recipe()
        shutil.rmtree(directory / "stages", ignore_errors=True)
    return result


def _validate_search_options(trials: int, metric: str) -> None:
    if trials < 1:
        raise MMEAError(f"--trials {trials}: must be at least 1")
    if metric not in TUNING_METRICS:
        raise MMEAError(f"--metric {metric}: must be one of {', '.join(TUNING_METRICS)}")
    if not find_spec("optuna"):
        raise MMEAError('tuning requires optuna: pip install ".[tune]" in the checkout')


def _read_space(space: Any) -> Any:
    if isinstance(space, str) and space.startswith("{"):
        return parse_yaml(space, "--space")
    return read_yaml(Path(space)) if isinstance(space, str | Path) else space


@attrs.define
class _Search:
    settings: Settings
    method: Recipe
    space: SearchSpace
    metric: str
    max_trial_count: int
    directory: Path
    registry: Registry
    digest_cache: dict[str, str] = attrs.field(factory=dict)
    store: TrialStore = attrs.field(init=False)
    trials: list[Trial] = attrs.field(init=False)

    def load_trials(self, boundary_points: list[Point]) -> None:
        """Read the stored trials, and raise if the method or any of `boundary_points` has changed since."""
        run_name = self._plan_job(Trial({})).run_directory.name
        identity = compute_digest(run_name, self.space.serialize(), self.metric, compute_module_checksums(self.method))
        checksums = compute_dependency_checksums(self.method)
        for index, point in enumerate(boundary_points):
            for key, checksum in compute_dependency_checksums(build_recipe(point.settings, self.registry)).items():
                if checksums.get(key) != checksum:
                    checksums[f"{key} (choice {index})"] = checksum
        self.store = TrialStore(self.directory, identity, checksums)
        self.trials = self.store.read_trials()

    def count_remaining_trials(self) -> int:
        """Return an upper bound on the number of trials that remain to be run."""
        new_count = self.max_trial_count - len(self.trials) if self._can_add_trial() else 0
        return len(self._list_unscored_trials()) + new_count

    def run_remaining_trials(self, pool: WorkerPool) -> None:
        """Run the unscored trials and then new ones, in batches of one for each worker of `pool`."""
        batch = self._list_unscored_trials()
        while batch or self._can_add_trial():
            while len(batch) < pool.count_workers() and self._can_add_trial():
                trial = Trial(self.space.propose_point(self.trials, self.metric, self.method.seed))
                self.trials.append(trial)
                batch.append(trial)
            self.store.write_trials(self.trials)
            self._run_batch(batch, pool)
            self.store.write_trials(self.trials)
            if self.trials[0].error:
                raise MMEAError(self.trials[0].error)
            batch = []

    def write_best_recipe(self) -> TuningResult:
        """Write the recipe of the best trial to `tuned.yaml`, and return all trials."""
        scores = [trial.validation_metrics[self.metric] if trial.validation_metrics else None for trial in self.trials]
        changes = [self.space.get_overrides(trial.point) for trial in self.trials]
        result = TuningResult(self.directory / "tuned.yaml", changes, scores, self.metric)
        best_method = build_recipe(self._plan_job(self.trials[result.best]).point.settings, self.registry)
        metadata = {"name": f"{self.method.name}_tuned", "published": {}}
        write_text(result.recipe, dump_yaml(serialize_options(best_method) | metadata))
        return result

    def _list_unscored_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.validation_metrics]

    def _can_add_trial(self) -> bool:
        return len(self.trials) < self.max_trial_count and not self.space.is_exhausted(self.trials)

    def _plan_job(self, trial: Trial) -> Job:
        changes = self.space.get_overrides(trial.point)
        point = Point(changes, apply_overrides(self.settings, changes))
        (job,) = plan_jobs([point], self.registry, self.directory, self.digest_cache)
        return attrs.evolve(job, is_trial=True)

    def _run_batch(self, batch: list[Trial], pool: WorkerPool) -> None:
        """Set the metrics or the error of each trial in `batch`, reusing the stored metrics of an equal recipe."""
        jobs = [self._plan_job(trial) for trial in batch]
        pending_jobs = {job.run_directory: job for job in jobs if not (job.run_directory / TRIAL_FILE_NAME).exists()}
        errors = {job.run_directory: error for job, error in pool.run_jobs(list(pending_jobs.values()))}
        for trial, job in zip(batch, jobs, strict=True):
            trial.error = errors.get(job.run_directory)
            metrics = (
                None if trial.error else read_json(job.run_directory / TRIAL_FILE_NAME, METRICS_FORMAT_VERSION)["valid"]
            )
            trial.validation_metrics = metrics
            outcome = f"{self.metric} {metrics[self.metric]:.4f}" if metrics else trial.error
            log.info("%s: %s", str(job.point) or "Unmodified recipe", outcome)


def show(result: TuningResult) -> None:
    """Print the best trials of `result`, and the trial of the unmodified recipe."""
    keys = list(result.changes[-1])
    ranked_indices = sorted(range(len(result.scores)), key=lambda index: -(result.scores[index] or 0))
    rows = []
    for index in dict.fromkeys([*ranked_indices[:PRINTED_TRIAL_COUNT], 0]):
        values = [result.changes[index].get(key, "as given") for key in keys]
        cells = [f"{value:.3g}" if isinstance(value, float) else str(value) for value in values]
        score = result.scores[index]
        rows.append([str(index), *cells, "failed" if score is None else f"{score:.4f}"])
    print_table(["trial", *keys, f"validation {result.metric}"], rows)
    print(f"To score the best on the test links: mmea fit --recipe {result.recipe}")
