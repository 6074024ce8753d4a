"""The one loop of self-training."""

from typing import Protocol

from mmea import progress
from mmea_evidence.pairs import MATCH_THRESHOLD, Step
from mmea_evidence.pipeline import Pipeline


class Schedule(Protocol):
    """The plan of some iterations, and the rule that ends them."""

    @property
    def max_iteration_count(self) -> int:
        """The most iterations that it plans."""

    def plan_step(self, pipeline: Pipeline) -> Step | None:
        """Return the step that follows the last iteration of `pipeline`, or None to stop."""

    def select_result(self, pipeline: Pipeline) -> Pipeline:
        """Return the result so far, given `pipeline` after a new iteration."""


def run_until_converged(pipeline: Pipeline, schedule: Schedule) -> Pipeline:
    """Run the iterations that `schedule` plans, starting from `pipeline`, and return the one that it selects."""
    result = pipeline
    with progress(schedule.max_iteration_count) as advance:
        for _ in range(schedule.max_iteration_count):
            step = schedule.plan_step(pipeline)
            if step is None:
                break
            pipeline = pipeline.run_iteration(step)
            result = schedule.select_result(pipeline)
            match_count = (pipeline.resolution.pairs.probabilities > MATCH_THRESHOLD).sum()
            advance(f"iteration {pipeline.iteration_count}, {match_count:,} probable pairs")
    return result
