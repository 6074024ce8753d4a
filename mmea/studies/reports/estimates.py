"""Means over seeds, with 95% confidence intervals."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import fmean

import attrs
lazy from scipy.special import stdtrit

from mmea.studies.reports.results import RunResult


@attrs.frozen
class Estimate:
    """The mean of `count` values."""

    mean: float
    margin: float | None = None
    """Half the width of Student's 95% confidence interval, or None for a single value."""
    count: int = 1
    is_bold: bool = False

    @property
    def excludes_zero(self) -> bool:
        """Whether there is a confidence interval, and 0 is outside it."""
        return self.margin is not None and abs(self.mean) > self.margin


def estimate_mean(values: Iterable[float | None]) -> Estimate | None:
    """Return the mean of those `values` that are not None, or None if there are none."""
    samples = [value for value in values if value is not None]
    count = len(samples)
    if count <= 1:
        return Estimate(samples[0]) if samples else None
    mean = fmean(samples)
    variance = sum((value - mean) ** 2 for value in samples) / (count - 1)
    return Estimate(mean, _compute_t_quantile(count - 1) * math.sqrt(variance / count), count)


def estimate_metric(runs: Sequence[RunResult], metric: str) -> Estimate | None:
    """Return the mean of the test `metric` over `runs`."""
    return estimate_mean(run.test_metrics[metric] for run in runs)


def estimate_paired_difference(
    runs: Sequence[RunResult], baseline_runs: Sequence[RunResult], metric: str
) -> Estimate | None:
    """Return the mean of `metric` in `runs` minus that in `baseline_runs`, over the seeds that both have."""
    baseline_by_seed = {run.seed: run.test_metrics[metric] for run in baseline_runs}
    difference = estimate_mean(
        run.test_metrics[metric] - baseline_by_seed[run.seed] for run in runs if run.seed in baseline_by_seed
    )
    return difference and attrs.evolve(difference, is_bold=difference.excludes_zero)


@cache
def _compute_t_quantile(degrees_of_freedom: int) -> float:
    return float(stdtrit(degrees_of_freedom, 0.975))
