"""Deduplication: cluster the records of one graph, which is both sides of the task."""

import logging
import math
from typing import NamedTuple, cast

import attrs
import numpy as np

from mmea import Links, Task, chained, no_links
from mmea_evidence.blocking.deduplication import DeduplicationBlocker
from mmea_evidence.calibration.deduplication import DuplicateProfile, SigmoidCalibrator, infer_duplicate_profile
from mmea_evidence.comparison.features import SourceComparison
from mmea_evidence.link_types.labels import MAX_LISTED_ENTITY_COUNT
from mmea_evidence.matcher_config import MatcherConfig
from mmea_evidence.pairs import ALL_PAIRS, Labels, PairScores, Resolution, ScoredPairs, Step, WeightedPairs
from mmea_evidence.pipeline import Pipeline
from mmea_evidence.resolution.constraints import ClusterConstraints, build_required_values, find_common_values
from mmea_evidence.resolution.deduplication import ClusterResolver
from mmea_evidence.scoring.deduplication import LinearModel, LogisticScorer, compute_initial_scores
from mmea_evidence.self_training.deduplication import DeduplicationSchedule, build_symmetric_anchors
from mmea_evidence.self_training.loop import run_until_converged

log = logging.getLogger("mmea")


class ClusterResult(NamedTuple):
    """The clusters, and the model behind them."""

    resolution: Resolution
    anchors: WeightedPairs
    model: LinearModel
    duplicate_free_sources: tuple[int, ...]


@attrs.frozen(eq=False)
class Deduplication:
    """The stages and the schedule that cluster the records of `task`."""

    config: MatcherConfig
    task: Task
    comparison: SourceComparison
    copies: Links = attrs.field(factory=no_links)
    """Pairs of identical records, which are in one cluster from the start."""

    @property
    def labels(self) -> Labels:
        """The labeled pairs of the task, each with the lower row first."""
        return Labels(np.sort(self.task.train), rejected=np.sort(self.task.rejected))

    def find_clusters(self) -> ClusterResult:
        """Run self-training from the clusters of the prior weights, and return the last clusters."""
        self._report_disagreeing_known_pairs()
        pipeline, profile = self.build_pipeline()
        schedule = DeduplicationSchedule(
            self.config.self_training, self.task.pair.left, self.labels, profile.has_duplicates
        )
        pipeline = run_until_converged(pipeline, schedule)
        model = cast(LogisticScorer, pipeline.scorer).model
        return ClusterResult(pipeline.resolution, pipeline.anchors, model, profile.duplicate_free_sources)

    def _report_disagreeing_known_pairs(self) -> None:
        """Warn if known pairs join records that differ in an attribute that must agree. The known pairs prevail."""
        graph = self.task.pair.left
        for values in build_required_values(graph, self.task.agree):
            clusters = chained(len(graph), self.task.train)
            common_values, is_filled = find_common_values(values, clusters)
            conflicts = np.flatnonzero(is_filled & (common_values.sum(axis=1) == 0))
            if len(conflicts):
                names = ", ".join(graph.entities.filter(clusters == conflicts[0])[:MAX_LISTED_ENTITY_COUNT])
                log.warning("--links overrules --agree in %d cluster(s), such as that of %s.", len(conflicts), names)

    def build_pipeline(self) -> tuple[Pipeline, DuplicateProfile]:
        """Select the stages by what the prior weights show about duplicates, and resolve the first clusters."""
        config = self.config
        sources = self.task.sources
        anchors = build_symmetric_anchors(self.task.pair.left, WeightedPairs.from_links(self.task.train))
        step = Step(self.labels, anchors)
        self.comparison.fit(anchors)
        blocker = DeduplicationBlocker(config.blocking, sources, config.record_candidate_count)
        candidates = ScoredPairs.from_candidates(blocker.find_candidates(self.comparison, Resolution().pairs, step))
        rng = config.scoring.create_generator(self.task.seed)
        initial = compute_initial_scores(self.comparison, candidates, sources, config.scoring, rng)
        declared = SigmoidCalibrator(config.calibration, sources, self.task.clean)
        profile = infer_duplicate_profile(declared, candidates, initial.values, initial.self_score, step.labels)
        log.debug("Deduplicating with %s.", profile)

        logistic = config.scoring.logistic
        threshold = (
            logistic.initial_threshold if profile.has_duplicates else config.calibration.duplicates.copy_similarity
        )
        model = initial.model._replace(intercept=-initial.self_score * threshold)
        # Decoys between duplicate-free sources need the current score of every pair.
        decided_log_odds = math.inf if len(profile.duplicate_free_sources) > 1 else logistic.decided_log_odds
        resolver = build_cluster_resolver(config, self.task, profile.duplicate_free_sources)
        pipeline = Pipeline(
            blocker,
            self.comparison,
            LogisticScorer(config.scoring, sources, rng, model, decided_log_odds),
            attrs.evolve(declared, duplicate_free_sources=profile.duplicate_free_sources),
            attrs.evolve(resolver, initial_clusters=chained(len(sources), np.r_[self.task.train, self.copies])),
            anchors=anchors,
        )
        return pipeline.resolve_scores(
            candidates, PairScores(ALL_PAIRS, initial.values + model.intercept), step
        ), profile


def build_cluster_resolver(
    config: MatcherConfig, task: Task, duplicate_free_sources: tuple[int, ...]
) -> ClusterResolver:
    """Return the resolver that starts from the known pairs of `task` and keeps to its constraints."""
    record_count = len(task.sources)
    return ClusterResolver(
        config.resolution.linkage,
        task.sources,
        chained(record_count, task.train),
        ClusterConstraints(
            task.rejected, np.zeros(record_count, np.int64), build_required_values(task.pair.left, task.agree)
        ),
        duplicate_free_sources,
        task.clean,
    )
