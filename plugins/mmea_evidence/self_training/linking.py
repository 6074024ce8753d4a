"""The schedules for two graphs."""

from typing import NamedTuple

import attrs
import numpy as np

from mmea import Links
from mmea_evidence.pairs import MATCH_THRESHOLD, Labels, ScoredPairs, Step, WeightedPairs
from mmea_evidence.pipeline import Pipeline
from mmea_evidence.self_training.config import SelfTrainingConfig
from mmea_evidence.sparse_ops.arrays import build_matrix, get_entries, sum_by_group


class Progress(NamedTuple):
    """What an iteration achieved."""

    iteration_count: int
    match_count: int
    match_mass: float
    """The sum of the squared probabilities."""
    previous_match_mass: float
    quality_gain: float = 0.0
    """The mean gain of the held-out links over the best iteration so far, and then its standard error."""
    quality_gain_error: float = 0.0

    @property
    def is_worse(self) -> bool:
        """Whether the held-out links lost more than a standard error."""
        return self.quality_gain < -self.quality_gain_error


@attrs.frozen
class StoppingRule:
    """Stop once neither the held-out links improve nor the matching grows."""

    config: SelfTrainingConfig
    min_match_count: float
    min_growth: float

    def should_stop(self, progress: Progress) -> bool:
        """Return whether no iteration should follow the one with this `progress`."""
        if progress.match_count < self.min_match_count or not progress.match_mass:
            return True
        is_growing = progress.match_mass > (1 + self.min_growth) * progress.previous_match_mass
        is_improving = not progress.is_worse and (progress.quality_gain > self.config.min_quality_gain or is_growing)
        return progress.iteration_count > self.config.undamped_iteration_count and not is_improving


@attrs.define(eq=False)
class EarlyStoppingSchedule:
    """Iterate until the stopping rule holds, and select the last iteration that is not worse on the held-out links."""

    config: SelfTrainingConfig
    labels: Labels
    sizes: tuple[int, int]
    max_iteration_count: int
    solved_quality: float = np.inf
    """The mean quality of the held-out links above which the task counts as solved."""
    is_solved: bool = attrs.field(init=False, default=False)
    _progress: Progress | None = attrs.field(init=False, default=None)
    _best_qualities: np.ndarray | float = attrs.field(init=False, default=-1.0)
    _selected: Pipeline | None = attrs.field(init=False, default=None)

    def plan_step(self, pipeline: Pipeline) -> Step | None:
        """Return the step that follows `pipeline`, unless the task is solved or the stopping rule holds."""
        if self.is_solved or (self._progress and self._build_stopping_rule().should_stop(self._progress)):
            return None
        # With nothing held out, iterations go on only while the matching grows, so each of them searches.
        is_refinement = len(self.labels.held_out) > 0 and _is_search_stale(pipeline, self.config)
        return _plan_link_step(pipeline, self.labels, is_refinement, self.config)

    def select_result(self, pipeline: Pipeline) -> Pipeline:
        """Record the progress of `pipeline`, and return it unless it is worse than the result so far."""
        pairs = pipeline.resolution.pairs
        progress = Progress(
            pipeline.iteration_count,
            int((pairs.probabilities > MATCH_THRESHOLD).sum()),
            float(np.square(pairs.probabilities).sum()),
            self._progress.match_mass if self._progress else 0.0,
        )
        if len(self.labels.held_out):
            qualities = compute_brier_complements(pairs, self.labels.held_out, self.sizes, self.config.min_quality_mass)
            gains = qualities.astype(float) - self._best_qualities
            progress = progress._replace(
                quality_gain=gains.mean(), quality_gain_error=gains.std() / np.sqrt(len(gains))
            )
            if progress.quality_gain > 0:
                self._best_qualities = qualities
            is_late = pipeline.search_yield < self.config.late_search_yield
            self.is_solved = bool(is_late and qualities.mean() > self.solved_quality)
        self._progress = progress
        if self._selected is None or self.is_solved or not progress.is_worse:
            self._selected = pipeline
        return self._selected

    def _build_stopping_rule(self) -> StoppingRule:
        """Return the stopping rule for the labels."""
        # Structure alone can confirm chance matches, so without known links it needs a start from other evidence.
        min_match_count = 0 if len(self.labels.known) else self.config.min_initial_match_rate * min(self.sizes)
        return StoppingRule(
            self.config, min_match_count, self.config.min_growth * (2 if len(self.labels.held_out) else 1)
        )


@attrs.define(eq=False)
class FinalSchedule:
    """Run `full_iteration_count` iterations with all known links as anchors, and then some refinements."""

    config: SelfTrainingConfig
    labels: Labels
    full_iteration_count: int
    _completed_count: int = attrs.field(init=False, default=0)

    @property
    def max_iteration_count(self) -> int:
        """The number of full iterations and refinements."""
        return self.full_iteration_count + self.config.final_refinement_count

    def plan_step(self, pipeline: Pipeline) -> Step | None:
        """Return the step that follows `pipeline`, unless its probabilities have converged."""
        if pipeline.probability_change < self.config.min_probability_change:
            return None
        # The first iteration takes in the links that were held out, and so must fit every comparator.
        is_stale = self._completed_count > 0 and _is_search_stale(pipeline, self.config)
        is_refinement = is_stale or self._completed_count >= self.full_iteration_count
        return _plan_link_step(pipeline, self.labels, is_refinement, self.config)

    def select_result(self, pipeline: Pipeline) -> Pipeline:
        """Return `pipeline`, as no link is left to compare iterations on."""
        self._completed_count += 1
        return pipeline


def _is_search_stale(pipeline: Pipeline, config: SelfTrainingConfig) -> bool:
    """Return whether the last search of `pipeline` yielded little, and is recent."""
    return (
        pipeline.search_yield < config.stale_search_yield and pipeline.iterations_since_search < config.refinement_count
    )


def _plan_link_step(pipeline: Pipeline, labels: Labels, is_refinement: bool, config: SelfTrainingConfig) -> Step:
    """Return a step whose anchors are the known links of `labels` and the probable pairs of `pipeline`."""
    pairs = pipeline.resolution.pairs
    predicted = pairs.select((pairs.probabilities > config.anchor_probability) & ~pairs.is_in(labels.known))
    anchors = WeightedPairs.from_links(labels.known).concatenate(
        WeightedPairs(*predicted.ends, predicted.probabilities)
    )
    damping = config.damping if pipeline.search_yield > config.late_search_yield else config.late_damping
    return Step(
        labels,
        anchors,
        searches=not is_refinement,
        is_refinement=is_refinement,
        damping=damping if pipeline.iteration_count >= config.undamped_iteration_count else 0.0,
        search_yield=pipeline.search_yield,
    )


def compute_brier_complements(pairs: ScoredPairs, links: Links, sizes: tuple[int, int], min_mass: float) -> np.ndarray:
    """Return for each of `links` one minus the Brier score of its left entity's `pairs`, from -1 to 1.

    An entity's probabilities are divided by their sum, or by `min_mass` if that is more.
    """
    masses = np.maximum(sum_by_group(pairs.left, pairs.probabilities, sizes[0]), min_mass)
    normalized = pairs.probabilities / masses[pairs.left]
    true_probabilities = get_entries(build_matrix(normalized, *pairs.ends, sizes), *links.T)
    return 2 * true_probabilities - sum_by_group(pairs.left, normalized**2, sizes[0])[links[:, 0]]


def sample_pseudo_seeds(
    pipeline: Pipeline, known: Links, config: SelfTrainingConfig, rng: np.random.Generator
) -> Links:
    """Return a one-to-one sample of the pairs of `pipeline` by their probabilities, outside the `known` links.

    It is empty if too few pairs are matched, or too few are uncertain, for a restart to pay.
    """
    pairs = pipeline.resolution.pairs
    pairs = pairs.select((pairs.probabilities > config.pseudo_seed_probability) & pairs.is_disjoint_from(known))
    probabilities = pairs.probabilities * (1 - pipeline.comparison.compute_conflict_probabilities(pairs))
    mass = probabilities.sum()
    if mass < config.restart_match_count or probabilities @ (1 - probabilities) < config.restart_uncertainty * mass:
        return known[:0]
    seeds = np.column_stack(pairs.ends)[rng.random(len(pairs)) < config.pseudo_seed_share * probabilities]
    for side in (0, 1):
        seeds = seeds[np.unique(seeds[:, side], return_index=True)[1]]
    return rng.permutation(seeds)
