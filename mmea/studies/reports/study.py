"""Studies: groups of runs with the same protocol and text inputs, which may share a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import attrs

from mmea.studies.reports.baselines import get_baseline_names, select_baselines
from mmea.studies.reports.estimates import Estimate, estimate_mean, estimate_paired_difference
from mmea.studies.reports.published import Publication
from mmea.studies.reports.results import IMAGE_INPUT, Condition, DatasetKey, RunResult
from mmea.support.errors import unknown

Runs = list[RunResult]
"""The runs of one method under one condition, one for each seed."""
Curve = dict[float, Runs]
"""The runs of one method, by ascending image ratio."""

IMAGE_TEST_SETS = {
    "TS1": ("both",),
    "TS2": ("both", "one"),
    "TS3": ("one",),
    "TS4": ("one", "neither"),
    "TS5": ("neither",),
}
"""The test sets of the UMAEA paper's Figure 5, by which ends of a link have an image."""
MAX_KEY_LENGTH = 80
ROUNDING_TOLERANCE = 1e-12


@attrs.frozen(slots=False, eq=False)
class Study:
    """Runs whose results are comparable."""

    key: str
    """The prefix of its file names."""
    results: list[RunResult]
    baseline: str | None
    """The value of `--baseline`."""

    @property
    def protocol(self) -> str:
        """The evaluation protocol of its runs."""
        return self.results[0].protocol

    @property
    def text_description(self) -> str:
        """A phrase that names the text inputs of its runs."""
        text_inputs = self.results[0].text_inputs
        return f"with {' and '.join(text_inputs)}" if text_inputs else "without text"

    @property
    def title(self) -> str:
        """Its heading in the report."""
        return f"{self.protocol.capitalize()} protocol, {self.text_description}"

    @cached_property
    def runs_by_method(self) -> dict[str, list[RunResult]]:
        """All runs of each method, in the order of the sweep."""
        runs_by_method = defaultdict(list)
        for result in self.results:
            runs_by_method[result.method].append(result)
        return dict(runs_by_method)

    @cached_property
    def datasets(self) -> list[DatasetKey]:
        """The distinct data sets, in the order of the sweep."""
        return list(dict.fromkeys(result.condition.dataset for result in self.results))

    @cached_property
    def modalities(self) -> list[str]:
        """The modalities that have a weight in any run."""
        return list(dict.fromkeys(name for run in self.results for name in run.modality_weights))

    @cached_property
    def degree_labels(self) -> list[str]:
        """The labels of the degree groups, such as "4-7", in ascending order."""
        labels = {*run.breakdown.get("degree", {}) for run in self.results}
        return sorted(labels, key=lambda label: (list(map(int, re.findall("[0-9]{1,18}", label))), label))

    @cached_property
    def runs_by_condition(self) -> dict[Condition, dict[str, Runs]]:
        """Each method's runs under each condition, in the order of a table's rows."""
        groups = defaultdict[Condition, dict[str, Runs]](dict)
        for method, runs in self.runs_by_method.items():
            for run in sorted(runs, key=lambda run: run.seed):
                groups[run.condition].setdefault(method, []).append(run)
        dataset_indices = {dataset: index for index, dataset in enumerate(self.datasets)}

        def get_sort_key(condition: Condition) -> tuple[int, float, float, str]:
            return dataset_indices[condition.dataset], condition.wrong_images, condition.image_ratio, condition.mask

        return {condition: groups[condition] for condition in sorted(groups, key=get_sort_key)}

    @cached_property
    def curves(self) -> dict[tuple[DatasetKey, float], dict[str, Curve]]:
        """Each method's curve, for each data set and fraction of wrong images."""
        curves = defaultdict[tuple[DatasetKey, float], dict[str, Curve]](dict)
        for condition, methods in self.runs_by_condition.items():
            for method, runs in methods.items():
                curve = curves[condition.dataset, condition.wrong_images].setdefault(method, {})
                curve.setdefault(condition.image_ratio, runs)  # A `published` mask sorts before a `seeded` one.
        return {key: curves[key] for key in sorted(curves, key=lambda key: key[1])}

    @cached_property
    def baselines(self) -> dict[str, str]:
        """The name of each method's baseline."""
        return select_baselines([runs[0] for runs in self.runs_by_method.values()], self.baseline)

    def estimate_gain(self, condition: Condition, method: str, metric: str) -> Estimate | None:
        """Return the paired difference in `metric` between `method` and its baseline, on the same graphs."""
        methods = self.runs_by_condition[condition]
        runs = methods[method]
        baseline_runs = methods.get(self.baselines.get(method, ""), [])
        # A run of mmea 0.1 has no checksum.
        checksums = {run.seed: run.checksum for run in runs if run.checksum}
        comparable = [run for run in baseline_runs if run.checksum in ("", checksums.get(run.seed, run.checksum))]
        return estimate_paired_difference(runs, comparable, metric)

    def get_clean_runs(self, condition: Condition, method: str) -> Runs:
        """Return the runs of `method` under `condition`, but with no wrong images."""
        return self.runs_by_condition.get(attrs.evolve(condition, wrong_images=0), {}).get(method, [])


def group_studies(results: list[RunResult], baseline: str | None) -> list[Study]:
    """Group `results` by protocol and text inputs. Raise `MMEAError` if `baseline` selects none of them."""
    baseline_names = {*get_baseline_names(result) for result in results}
    if baseline is not None and baseline not in baseline_names:
        raise unknown("--baseline", "method", baseline, baseline_names)
    groups = defaultdict(list)
    for result in results:
        groups[result.protocol, *result.text_inputs].append(result)
    studies: dict[str, Study] = {}
    for words, members in groups.items():
        key = "-".join(re.findall("[a-z0-9]+", " ".join(words).lower()))[:MAX_KEY_LENGTH] or "runs"
        if key in studies:
            key = f"{key}-{len(studies) + 1}"
        studies[key] = Study(key, members, baseline)
    return list(studies.values())


def get_comparable_publication(run: RunResult) -> Publication | None:
    """Return the publication of `run` if it has the same protocol and inputs, and the run has no wrong images."""
    publication = run.publication
    if publication is None or publication.protocol != run.protocol or run.condition.wrong_images:
        return None
    return publication if publication.inputs - {IMAGE_INPUT} == set(run.inputs) - {IMAGE_INPUT} else None


def _get_published_metrics(run: RunResult) -> dict[str, float]:
    publication = get_comparable_publication(run)
    dataset = run.condition.dataset
    if not publication or dataset.seed_ratio is None:
        return {}
    image_ratio = run.condition.image_ratio if IMAGE_INPUT in run.inputs else 0
    return publication.get_metrics(
        run.schedule, dataset.name, dataset.seed_ratio, image_ratio, run.is_ratio_of_entities
    )


def collect_published_metrics(runs: Iterable[RunResult]) -> dict[str, dict[str, float]]:
    """Return the published metrics of `runs` by method. Of the variants of a recipe, only the first gets them."""
    metrics_by_method: dict[str, dict[str, float]] = {}
    for run in runs:
        metrics = _get_published_metrics(run)
        if metrics and not any(metrics is other for other in metrics_by_method.values()):
            metrics_by_method[run.method] = metrics
    return metrics_by_method


def estimate_subset_hits(runs: Runs, breakdown_name: str, labels: Sequence[str]) -> Estimate | None:
    """Return the mean Hits@1 of `runs` on the union of the groups `labels` in the breakdown `breakdown_name`."""

    def compute_hits(run: RunResult) -> float | None:
        groups = [group for label, group in run.breakdown.get(breakdown_name, {}).items() if label in labels]
        if not groups:
            return None
        return sum(group["links"] * group["hits@1"] for group in groups) / sum(group["links"] for group in groups)

    return estimate_mean(map(compute_hits, runs))


def compute_break_even_ratios(curve: Curve) -> tuple[float | None, float | None, float | None]:
    """Return three image ratios of `curve`, comparing its Hits@1 with that at ratio 0.

    They are the lowest ratio with a gain, the ratio from which every gain is positive, and the ratio from which every
    gain's confidence interval is positive. Each is None if no such ratio exists.
    """
    gains = {
        ratio: gain
        for ratio, runs in curve.items()
        if ratio and (gain := estimate_paired_difference(runs, curve[0], "hits@1"))
    }
    is_positive = {ratio: gain.mean > ROUNDING_TOLERANCE for ratio, gain in gains.items()}
    is_significant = {ratio: is_positive[ratio] and gain.excludes_zero for ratio, gain in gains.items()}
    first_positive = min((ratio for ratio in gains if is_positive[ratio]), default=None)
    return first_positive, _find_lasting_ratio(is_positive), _find_lasting_ratio(is_significant)


def _find_lasting_ratio(is_satisfied: dict[float, bool]) -> float | None:
    """Return the lowest ratio from which `is_satisfied` is true at every ratio."""
    last_failure = max((ratio for ratio in is_satisfied if not is_satisfied[ratio]), default=0)
    return min((ratio for ratio in is_satisfied if ratio > last_failure), default=None)
