"""One iteration through the stages: blocking, comparison, scoring, calibration and resolution."""

import attrs

from mmea import no_links
from mmea_evidence.interfaces import Blocker, Calibrator, Comparison, Resolver, Scorer
from mmea_evidence.pairs import CandidatePairs, PairScores, Resolution, ScoredPairs, Step, WeightedPairs
from mmea_evidence.sparse_ops.arrays import F32, build_matrix, get_entries


@attrs.frozen(eq=False)
class Pipeline:
    """The stages as they are fitted so far, and the result of the last iteration."""

    blocker: Blocker
    comparison: Comparison
    scorer: Scorer
    calibrator: Calibrator
    resolver: Resolver
    resolution: Resolution = attrs.field(factory=Resolution)
    anchors: WeightedPairs = attrs.field(factory=lambda: WeightedPairs.from_links(no_links()))
    """The anchors that the features of the last iteration rested on."""
    iteration_count: int = 0
    iterations_since_search: int = 0
    search_yield: float = 1.0
    """The share of all probability that the new pairs of the last search won."""
    probability_change: float = 1.0
    """The share of all probability that the last iteration moved."""

    def run_iteration(self, step: Step) -> Pipeline:
        """Return the pipeline after the iteration that `step` describes."""
        self.comparison.fit(step.anchors, skip_steady=step.is_refinement)
        candidates = self._select_candidates(step)
        pipeline = attrs.evolve(
            self,
            anchors=step.anchors,
            iteration_count=self.iteration_count + 1,
            iterations_since_search=0 if step.searches else self.iterations_since_search + 1,
        )
        if not len(candidates):
            return pipeline.replace_pairs(candidates)
        if not step.rescores:
            return pipeline.resolve_scores(candidates, PairScores(), step)
        scorer = self.scorer.fit(self.comparison, self.resolution, candidates, step)
        scores = scorer.score_candidates(self.comparison, candidates, step)
        return attrs.evolve(pipeline, scorer=scorer).resolve_scores(candidates, scores, step)

    def resolve_scores(self, candidates: ScoredPairs, scores: PairScores, step: Step) -> Pipeline:
        """Return the pipeline after calibration and resolution of the `scores` of `candidates`."""
        calibrator = self.calibrator.fit(candidates, scores, step.labels)
        calibrated = calibrator.calibrate_scores(candidates, scores, step.labels)
        resolution = self.resolver.resolve_matches(self.comparison, calibrated, step.labels)
        probabilities = resolution.pairs.probabilities
        search_yield = float(probabilities[candidates.is_unscored].sum() / (probabilities.sum() + 1))
        damped = _damp_update(candidates, resolution.pairs, step.damping) if step.damping else resolution.pairs
        change = abs(damped.probabilities - candidates.probabilities).sum() / (damped.probabilities.sum() + 1)
        return attrs.evolve(
            self,
            calibrator=calibrator,
            resolution=attrs.evolve(resolution, pairs=damped),
            search_yield=search_yield if step.searches else self.search_yield,
            probability_change=float(change),
        )

    def replace_pairs(self, pairs: ScoredPairs) -> Pipeline:
        """Return the pipeline with `pairs` in place of those of its resolution."""
        return attrs.evolve(self, resolution=attrs.evolve(self.resolution, pairs=pairs))

    def _select_candidates(self, step: Step) -> ScoredPairs:
        """Return the candidates of `step`, with their log-odds and probabilities from the last iteration."""
        previous = self.resolution.pairs
        if not step.searches:
            return self.blocker.retain_candidates(previous, step.labels)
        return _carry_over_scores(previous, self.blocker.find_candidates(self.comparison, previous, step))


def _carry_over_scores(previous: ScoredPairs, candidates: CandidatePairs) -> ScoredPairs:
    """Return `candidates` with the log-odds and probabilities that they have among `previous`, or else 0."""
    height = 1 + int(max(previous.left.max(initial=0), candidates.left.max(initial=0)))
    width = 1 + int(max(previous.right.max(initial=0), candidates.right.max(initial=0)))
    log_odds, probabilities = (
        get_entries(build_matrix(values, *previous.ends, (height, width)), *candidates.ends)
        for values in (previous.log_odds, previous.probabilities)
    )
    return ScoredPairs(*candidates.ends, log_odds, probabilities)


def _damp_update(previous: ScoredPairs, current: ScoredPairs, damping: float) -> ScoredPairs:
    """Move `current` back toward `previous` by the share `damping`. All pairs change at once, and would oscillate."""
    probabilities = current.probabilities + F32(damping) * (previous.probabilities - current.probabilities)
    log_odds = current.log_odds + F32(damping) * (previous.log_odds - current.log_odds) * ~previous.is_unscored
    return attrs.evolve(current, log_odds=log_odds, probabilities=probabilities)
