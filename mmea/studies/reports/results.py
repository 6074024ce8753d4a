"""Reading and validation of one run's results, so that a damaged run cannot abort a report."""

import json
import math
import re
from pathlib import Path
from typing import Any

import attrs

from mmea.core.settings import read_yaml
from mmea.runs.directory import METRICS_FILE_NAME, METRICS_FORMAT_VERSION
from mmea.studies.reports.escaping import sanitize_text
from mmea.studies.reports.published import Publication, read_publication
from mmea.support.errors import MMEAError

METRIC_TITLES = {"hits@1": "Hits@1", "hits@10": "Hits@10", "mrr": "MRR", "mr": "MR"}
IMAGE_INPUT = "images"
NON_TEXT_INPUTS = ("structure", "relations", "attribute types", IMAGE_INPUT)
MAX_MAGNITUDE = 1e30

MetricValues = dict[str, float]
TrainingLog = list[tuple[float, float | None]]
"""Each epoch's loss, and its validation MRR if that was measured."""


@attrs.frozen
class DatasetKey:
    """The identity of a data set in a report."""

    name: str
    seed_ratio: float | None
    label: str = ""
    """The text that distinguishes data sets with the same name."""

    def __str__(self) -> str:
        return self.label or self.name


@attrs.frozen
class Condition:
    """The data settings of a run. Runs with the same condition and seed have the same links and images."""

    dataset: DatasetKey
    image_ratio: float
    wrong_images: float
    mask: str


@attrs.frozen
class RunResult:
    """The settings and the metrics of one finished run."""

    directory: Path
    point: dict[str, Any]
    """Its label on each axis of a sweep."""
    method: str
    """The row label: the recipe's name, and the settings that distinguish this run from others of that recipe."""
    recipe: str
    schedule: str
    protocol: str
    matcher: str
    inputs: tuple[str, ...]
    seed: float
    condition: Condition
    checksum: str
    """The checksum of the graphs without their images. It is empty in a run of mmea 0.1."""
    is_ratio_of_entities: bool
    """Whether the image ratio is a fraction of the entities rather than of the images."""
    test_metrics: MetricValues
    breakdown: dict[str, dict[str, MetricValues]]
    modality_weights: dict[str, float]
    parameter_count: float | None
    seconds: float
    device: str
    publication: Publication | None
    recipe_text: str
    """The unparsed `recipe.yaml`. Parsing is too slow for thousands of runs."""
    method_axes: dict[str, str] = attrs.field(factory=dict)
    """Its label on each axis that is part of the method's name, except the schedule."""

    @property
    def text_inputs(self) -> tuple[str, ...]:
        """The inputs, such as names, that make results incomparable with those of runs without them."""
        return tuple(name for name in self.inputs if name not in NON_TEXT_INPUTS)


def read_result(run_directory: Path, point: dict[str, Any]) -> RunResult:
    """Read the run in `run_directory`, whose axis labels are `point`. Raise `MMEAError` if it cannot be reported."""
    path = run_directory / METRICS_FILE_NAME
    if not path.exists():
        raise MMEAError("is not finished" if run_directory.exists() else "is absent")
    try:
        metrics = json.loads(path.read_bytes())
        if metrics["format"] != METRICS_FORMAT_VERSION:
            raise MMEAError(
                f"has format {metrics['format']}, but this version of mmea reads format {METRICS_FORMAT_VERSION}"
            )
        if "test" not in metrics and "protocol" not in metrics:
            raise MMEAError("has no test links")
        return _parse_result(run_directory, point, metrics)
    except KeyError as error:
        raise MMEAError(f"has a damaged metrics.json (the key {error} is missing)") from error
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise MMEAError(f"has a damaged metrics.json ({error})") from error


def read_training_log(run_directory: Path) -> TrainingLog:
    """Read `log.jsonl` in `run_directory`. Return an empty log if the file is absent."""
    try:
        records = [json.loads(line) for line in (run_directory / "log.jsonl").read_bytes().splitlines()]
        return [(_parse_number(record["loss"]), _parse_optional(record.get("valid_mrr"), 0, 1)) for record in records]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise MMEAError(f"has a damaged log.jsonl ({error}), so its training curve is omitted") from error


def _parse_result(run_directory: Path, point: dict[str, Any], metrics: dict[str, Any]) -> RunResult:
    try:
        recipe_text = (run_directory / "recipe.yaml").read_text(errors="replace")
    except OSError:
        recipe_text = ""
    data = metrics.get("data") or _read_data_from_recipe(run_directory)
    recipe = sanitize_text(metrics["recipe"])
    if not isinstance(metrics["inputs"], list):
        raise TypeError("`inputs` is not a list")
    weights = metrics.get("modality_weights", {})
    return RunResult(
        directory=run_directory,
        point=point,
        method=recipe,
        recipe=recipe,
        schedule=_find_schedule_name(recipe, recipe_text),
        protocol=sanitize_text(metrics["protocol"]),
        matcher=sanitize_text(metrics["matcher"]),
        inputs=tuple(sorted(map(sanitize_text, metrics["inputs"]))),
        seed=_parse_number(metrics["seed"]),
        condition=_parse_condition(data),
        checksum=sanitize_text(data.get("checksum", "")),
        is_ratio_of_entities=data.get("mask") == "published" or "\n  image_ratio_of: images" not in recipe_text,
        test_metrics=_parse_metric_values(metrics["test"]),
        breakdown={kind: _parse_link_groups(groups) for kind, groups in metrics.get("breakdown", {}).items()},
        modality_weights={sanitize_text(name): _parse_number(weight) for name, weight in weights.items()},
        parameter_count=_parse_optional(metrics.get("parameters"), 0),
        seconds=_parse_number(metrics["seconds"], 0),
        device=sanitize_text(metrics.get("device", "")),
        publication=read_publication(metrics.get("published")),
        recipe_text=recipe_text,
    )


def _find_schedule_name(recipe: str, recipe_text: str) -> str:
    if match := re.search(r"^schedule:(?:\n  use:)? (\S+)$", recipe_text, re.MULTILINE):
        return sanitize_text(match[1])
    return "iterative" if recipe.endswith("_iterative") else "staged"


def _read_data_from_recipe(run_directory: Path) -> dict[str, Any]:
    """Return the data summary of a run whose `metrics.json` predates the key `data`."""
    data = read_yaml(run_directory / "recipe.yaml")["data"]
    return {**data, "name": Path(data["source"]).name, "mask": None if data.get("image_ratio") is None else "unknown"}


def _parse_condition(data: dict[str, Any]) -> Condition:
    image_ratio = data.get("image_ratio")
    return Condition(
        dataset=DatasetKey(sanitize_text(data["name"]), _parse_optional(data.get("seed_ratio"), 0, 1)),
        image_ratio=1.0 if image_ratio is None else _parse_number(image_ratio, 0, 1),
        wrong_images=_parse_number(data.get("wrong_images", 0), 0, 1),
        mask=sanitize_text(data.get("mask") or ""),
    )


def _parse_link_groups(groups: dict[str, Any]) -> dict[str, MetricValues]:
    return {
        sanitize_text(label): _parse_metric_values(group) | {"links": _parse_number(group["links"], 1)}
        for label, group in groups.items()
    }


def _parse_metric_values(values: dict[str, Any]) -> MetricValues:
    return {
        name: _parse_number(values[name], 1) if name == "mr" else _parse_number(values[name], 0, 1)
        for name in METRIC_TITLES
    }


def _parse_number(value: Any, minimum: float = -MAX_MAGNITUDE, maximum: float = MAX_MAGNITUDE) -> float:
    if type(value) not in (int, float) or not math.isfinite(value) or not minimum <= value <= maximum:
        raise ValueError(f"{value!r:.40} is not a number between {minimum:g} and {maximum:g}")
    return value


def _parse_optional(value: Any, minimum: float = -MAX_MAGNITUDE, maximum: float = MAX_MAGNITUDE) -> float | None:
    return None if value is None else _parse_number(value, minimum, maximum)
