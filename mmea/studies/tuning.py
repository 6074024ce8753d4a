"""Hyperparameter search: the search space, the proposal of points with optuna, and `tune.json`."""

import json
import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import attrs
lazy import optuna

from mmea.core.checksums import find_changed_dependency
from mmea.core.settings import Settings
from mmea.support.errors import MMEAError
from mmea.support.files import read_json, write_text
from mmea.support.randomness import stream

FORMAT_VERSION = 1
TRIALS_FILE_NAME = "tune.json"
UNTUNABLE_KEYS = ("data", "seed", "protocol", "recipe", "plugins", "name")
"""Recipe keys that define the evaluation, or that are not hyperparameters."""
RANDOM_TRIAL_COUNT = 6
"""The number of trials that are sampled at random before TPE is used."""

SearchPoint = dict[str, Any]
"""A value for each key of a search space. For a list of choices, it is an index into the list."""


@attrs.frozen
class Range:
    """A closed interval. It is an integer range if both bounds are integers."""

    low: float
    high: float
    log: bool

    @classmethod
    def parse(cls, key: str, specification: Any) -> Self:
        """Return the range that `specification`, a mapping `{low, high, log}`, defines for the recipe key `key`."""
        with suppress(KeyError, TypeError, ValueError):
            low = _parse_bound(specification["low"])
            high = _parse_bound(specification["high"])
            is_log = specification.get("log", False)
            has_valid_keys = specification.keys() <= {"low", "high", "log"} and is_log in (True, False)
            minimum = 0 if is_log else -math.inf
            if has_valid_keys and minimum < low < high < math.inf:
                return cls(low, high, is_log)
        raise MMEAError(
            f"--space: {key}: expected a list of choices, or a range such as {{low: 0.001, high: 0.1, log: true}}, "
            f"but found '{specification}'"
        )


def _parse_bound(value: Any) -> float:
    # YAML parses 1e-3 as a string.
    return value if type(value) is int else float(value)


Dimension = Range | list[Any]


@attrs.define
class Trial:
    """One evaluation of a point. The first trial has an empty point, and evaluates the unmodified recipe."""

    point: SearchPoint
    validation_metrics: dict[str, float] | None = None
    error: str | None = None


@attrs.frozen
class SearchSpace:
    """A range or a list of choices for each tuned recipe key."""

    dimensions: dict[str, Dimension]

    @classmethod
    def parse(cls, specification: Any) -> Self:
        """Validate `specification`, the parsed value of `--space`, and return its search space."""
        if not (isinstance(specification, Mapping) and specification):
            raise MMEAError("--space: expected recipe keys with their choices, such as '{width: [64, 128]}'")
        if untunable_keys := [key for key in specification if key.partition(".")[0] in UNTUNABLE_KEYS]:
            raise MMEAError(f"--space: {untunable_keys[0]} cannot be tuned, as all trials must share it")
        dimensions: dict[str, Dimension] = {}
        for key, value in specification.items():
            dimensions[key] = list(value) if isinstance(value, list | tuple) and value else Range.parse(key, value)
        return cls(dimensions)

    def serialize(self) -> str:
        """Return the text that the identity in `tune.json` is a digest of."""
        entries = []
        for key, dimension in self.dimensions.items():
            if isinstance(dimension, Range):
                entries.append(f"{key!r}: Range(low={dimension.low}, high={dimension.high}, log={dimension.log})")
            else:
                entries.append(f"{key!r}: {dimension!r}")
        return "Space(keys={" + ", ".join(entries) + "})"

    def get_overrides(self, point: SearchPoint) -> Settings:
        """Return the recipe overrides that `point` denotes."""
        overrides = {}
        for key, value in point.items():
            dimension = self.dimensions[key]
            overrides[key] = dimension[value] if isinstance(dimension, list) else value
        return overrides

    def list_boundary_overrides(self) -> list[Settings]:
        """Return a single-key override for each choice and for each bound of a range."""
        overrides = []
        for key, dimension in self.dimensions.items():
            values = dimension if isinstance(dimension, list) else [dimension.low, dimension.high]
            overrides += [{key: value} for value in values]
        return overrides

    def is_exhausted(self, trials: list[Trial]) -> bool:
        """Return whether the space is finite and `trials` cover each of its points."""
        ranges = [_get_discrete_values(dimension) for dimension in self.dimensions.values()]
        point_count = math.prod(math.inf if values is None else len(values) for values in ranges)
        return len({frozenset(trial.point.items()) for trial in trials[1:]}) >= point_count

    def propose_point(self, trials: list[Trial], metric: str, seed: int) -> SearchPoint:
        """Return a point that is not in `trials`. It depends only on the arguments, so a search can be resumed."""
        point = self._sample_point(trials, metric, seed)
        previous_points = [trial.point for trial in trials[1:]]
        rng = stream(seed, "untried point", len(trials))
        # TPE samples with replacement, so it may repeat one choice and never try another.
        for key, dimension in self.dimensions.items():
            if isinstance(dimension, list):
                untried = sorted(set(range(len(dimension))) - {previous[key] for previous in previous_points})
                if untried and point[key] not in untried:
                    point[key] = int(rng.choice(untried))
        while point in previous_points:
            key, dimension = list(self.dimensions.items())[rng.integers(len(self.dimensions))]
            if values := _get_discrete_values(dimension):
                point[key] = values[rng.integers(len(values))]
            elif isinstance(dimension, Range):
                point[key] = float(rng.uniform(dimension.low, dimension.high))
        return point

    def _sample_point(self, trials: list[Trial], metric: str, seed: int) -> SearchPoint:
        distributions = {key: _build_distribution(dimension) for key, dimension in self.dimensions.items()}
        sampler_seed = int(stream(seed, "trial", len(trials)).integers(2**31))
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
                sampler = optuna.samplers.TPESampler(
                    seed=sampler_seed, n_startup_trials=RANDOM_TRIAL_COUNT, constant_liar=True
                )
            study = optuna.create_study(direction="maximize", sampler=sampler)
            for trial in trials[1:]:
                study.add_trial(_build_optuna_trial(trial, metric, distributions))
            return study.ask(distributions).params
        finally:
            optuna.logging.set_verbosity(verbosity)


def _get_discrete_values(dimension: Dimension) -> range | None:
    """Return the values that a point can have in `dimension`, or None if it is continuous."""
    if isinstance(dimension, list):
        return range(len(dimension))
    if isinstance(dimension.low, int) and isinstance(dimension.high, int):
        return range(dimension.low, dimension.high + 1)
    return None


def _build_distribution(dimension: Dimension) -> Any:
    if isinstance(dimension, list):
        return optuna.distributions.CategoricalDistribution(range(len(dimension)))
    if isinstance(dimension.low, int) and isinstance(dimension.high, int):
        return optuna.distributions.IntDistribution(dimension.low, dimension.high, dimension.log)
    return optuna.distributions.FloatDistribution(dimension.low, dimension.high, dimension.log)


def _build_optuna_trial(trial: Trial, metric: str, distributions: dict[str, Any]) -> Any:
    value = None
    if trial.validation_metrics:
        value = trial.validation_metrics[metric]
    elif trial.error:
        value = 0.0  # The worst score, so that the sampler avoids the region.
    state = optuna.trial.TrialState.RUNNING if value is None else optuna.trial.TrialState.COMPLETE
    return optuna.trial.create_trial(state=state, value=value, params=trial.point, distributions=distributions)


@attrs.frozen
class TrialStore:
    """The `tune.json` of one search."""

    directory: Path
    identity: str
    """A digest of the recipe, the data, the search space and the metric."""
    checksums: dict[str, str]
    """The checksums of the plugin code and the input files that the trials use."""

    def read_trials(self) -> list[Trial]:
        """Return the stored trials, or only the initial trial for a new search."""
        path = self.directory / TRIALS_FILE_NAME
        if not path.exists():
            return [Trial({})]
        stored = read_json(path, FORMAT_VERSION)
        if stored.get("identity") != self.identity or find_changed_dependency(stored.get("code", {}), self.checksums):
            raise MMEAError(
                f"--out {self.directory}: contains a search of another recipe, space, data or code. "
                "Choose another directory."
            )
        try:
            return [Trial(entry["point"], entry["valid"], entry["error"]) for entry in stored["trials"]]
        except (KeyError, TypeError) as error:
            raise MMEAError(f"{path}: damaged. Delete it and repeat the search.") from error

    def write_trials(self, trials: list[Trial]) -> None:
        """Replace the stored trials with `trials` atomically."""
        entries = [{"point": trial.point, "valid": trial.validation_metrics, "error": trial.error} for trial in trials]
        content = {"format": FORMAT_VERSION, "identity": self.identity, "code": self.checksums, "trials": entries}
        write_text(self.directory / TRIALS_FILE_NAME, json.dumps(content, indent=1) + "\n")
