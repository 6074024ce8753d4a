"""Linking: find the counterparts of one graph's entities in another."""

import logging
from typing import NamedTuple, cast

import attrs
import numpy as np

from mmea import Links, MMEAError, Task, no_links
from mmea_evidence.blocking.linking import DecoyBlocker, LinkBlocker, Pruning
from mmea_evidence.calibration.linking import DecoyCalibrator, OffsetCalibrator
from mmea_evidence.calibration.positive_unlabeled import AffineMap, assign_strata
from mmea_evidence.comparison.features import SourceComparison
from mmea_evidence.link_types.labels import estimate_duplicate_rates, get_allowed_duplicates
from mmea_evidence.matcher_config import MatcherConfig
from mmea_evidence.pairs import MATCH_THRESHOLD, Labels, PairScores, ScoredPairs, WeightedPairs
from mmea_evidence.pipeline import Pipeline
from mmea_evidence.resolution.linking import AssignmentResolver, BlendingResolver
from mmea_evidence.scoring.linking import PseudoLabelScorer, RankingScorer
from mmea_evidence.scoring.network import PairNetwork
from mmea_evidence.self_training.linking import EarlyStoppingSchedule, FinalSchedule, sample_pseudo_seeds
from mmea_evidence.self_training.loop import run_until_converged

log = logging.getLogger("mmea")


class LinkResult(NamedTuple):
    """The new `pairs` with their final probabilities, and the model behind them."""

    pairs: ScoredPairs
    anchors: WeightedPairs
    network: PairNetwork | None
    """None if no entity was left to match."""


@attrs.frozen(eq=False)
class Linking:
    """The stages and schedules that link the two graphs of `task`."""

    config: MatcherConfig
    task: Task
    comparison: SourceComparison

    @property
    def has_relations(self) -> bool:
        """Whether both graphs have triples."""
        return all(len(graph.triples) for graph in self.task.pair.graphs)

    def compute_supervision_weight(self, labels: Labels, compares_values: bool) -> float:
        """Return from 0 to 1 how far the held-out `labels` train and calibrate, instead of pseudo-labels and decoys."""
        if len(labels.known) + len(labels.held_out) and not compares_values:
            return 1.0  # structure is best weighted by the known links alone, however few
        config = self.config.self_training
        full_count = config.supervised_graph_count if self.has_relations else config.supervised_table_count
        return float(np.interp(len(labels.held_out), (config.min_held_out_count, full_count), (0, 1)))

    def build_pipeline(self, links: Links, supervision_weight: float) -> Pipeline:
        """Select the stages for `supervision_weight`, and for the rate of duplicates among `links`."""
        config = self.config
        sizes = self.task.pair.sizes
        rates = estimate_duplicate_rates(self.task, links, config.resolution)
        candidate_count = config.candidates if self.has_relations else config.table_candidate_count
        blocker_arguments = config.blocking, sizes, candidate_count, rates
        scorer_arguments = config.scoring, sizes, config.scoring.create_generator(self.task.seed)
        calibrator_arguments = (
            config.calibration,
            sizes,
            assign_strata(self.task.pair.left, config.calibration.held_out),
            rates,
        )
        resolver_arguments = config.resolution, config.resolution.create_generator(self.task.seed), rates
        log.debug("Linking with supervision weight %.2f and duplicate rates %s.", supervision_weight, rates)
        if supervision_weight == 1:
            # Duplicates need the entities that are already matched, so those graphs are not pruned.
            is_pruned = not any(rates) and sum(sizes) > config.blocking.pruning_entity_count
            thresholds = config.blocking.pruning_probability, config.blocking.pruning_relative_score
            return Pipeline(
                LinkBlocker(
                    *blocker_arguments, Pruning(*thresholds) if is_pruned else Pruning(), self.comparison.trim_heap
                ),
                self.comparison,
                RankingScorer(*scorer_arguments),
                OffsetCalibrator(*calibrator_arguments),
                AssignmentResolver(*resolver_arguments),
            )
        squared_size = min(sizes) ** 2
        decoy_weight = (
            (1 - supervision_weight)
            * squared_size
            / (squared_size + config.resolution.decoy_half_weight_entity_count**2)
        )
        return Pipeline(
            DecoyBlocker(*blocker_arguments, Pruning(), self.comparison.trim_heap),
            self.comparison,
            PseudoLabelScorer(*scorer_arguments, supervision_weight=supervision_weight),
            DecoyCalibrator(
                *calibrator_arguments,
                allows_duplicates=get_allowed_duplicates(self.task),
                refits_null_model=self.has_relations,
            ),
            BlendingResolver(*resolver_arguments, calibrator_weight=decoy_weight),
        )

    def find_links(self, labels: Labels, supervision_weight: float, rng: np.random.Generator) -> LinkResult:
        """Run self-training from `labels`, and return the calibrated links. `rng` draws any pseudo-seeds."""
        known = np.concatenate([labels.known, labels.held_out])
        pipeline, is_solved = self._train_with_early_stopping(self.build_pipeline(known, supervision_weight), labels)
        if _get_network(pipeline) is None and len(known) < min(self.task.pair.sizes):
            raise MMEAError(self._describe_missing_evidence(known))
        pseudo_seeds = no_links()
        if self.has_relations and supervision_weight < 1:
            pseudo_seeds = sample_pseudo_seeds(pipeline, known, self.config.self_training, rng)
        if len(pseudo_seeds):
            # Neighbors hold each other's errors in place. Few errors survive a restart from a sample of the matches.
            labels = self._add_pseudo_seeds(labels, pseudo_seeds)
            pairs = pipeline.resolution.pairs
            matches = np.column_stack(pairs.select(pairs.probabilities > MATCH_THRESHOLD).ends).astype(np.int64)
            pipeline, is_solved = self._train_with_early_stopping(self.build_pipeline(matches, 1.0), labels)
        final_map = cast(OffsetCalibrator, pipeline.calibrator).fit_final_map(
            pipeline.resolution.pairs, labels.held_out
        )
        final_labels = Labels(known, rejected=labels.rejected)
        # Pseudo-seeds that served as anchors must be scored like any other pair.
        if len(labels.held_out) and ((self.config.final_rounds and not is_solved) or len(pseudo_seeds)):
            pipeline = self._train_on_all_links(pipeline, labels, final_labels)
        pairs = self._resolve_final_links(pipeline, final_map, final_labels)
        return LinkResult(pairs, pipeline.anchors, _get_network(pipeline))

    def _train_with_early_stopping(self, pipeline: Pipeline, labels: Labels) -> tuple[Pipeline, bool]:
        """Return the best iteration of `pipeline` on the held-out `labels`, and whether it solved the task."""
        config = self.config.self_training
        is_pruned = cast(LinkBlocker, pipeline.blocker).pruning != Pruning()
        solved_quality = config.solved_quality if is_pruned else np.inf
        schedule = EarlyStoppingSchedule(config, labels, self.task.pair.sizes, self.config.rounds, solved_quality)
        return run_until_converged(pipeline, schedule), schedule.is_solved

    def _add_pseudo_seeds(self, labels: Labels, pseudo_seeds: Links) -> Labels:
        """Return `labels` with `pseudo_seeds` divided between the known and the held-out links."""
        config = self.config.self_training
        count = min(int(len(pseudo_seeds) * config.pseudo_seed_held_out_share), config.max_held_out_count)
        held_out, known = np.split(pseudo_seeds, [count])
        return Labels(np.r_[labels.known, known], np.r_[labels.held_out, held_out], labels.rejected)

    def _train_on_all_links(self, pipeline: Pipeline, labels: Labels, final_labels: Labels) -> Pipeline:
        """Return `pipeline` after the final iterations, in which `final_labels` replace `labels`."""
        pairs = pipeline.resolution.pairs
        # The change of anchors counts as a change of probability, so that the schedule does not take it as converged.
        withdrawn_count = len(np.unique(np.r_[labels.known, final_labels.known], axis=0)) - len(final_labels.known)
        unmatched_mass = len(labels.held_out) - pairs.probabilities[pairs.is_in(labels.held_out)].sum()
        change = pipeline.probability_change + (withdrawn_count + unmatched_mass) / (pairs.probabilities.sum() + 1)
        pipeline = attrs.evolve(_drop_ineligible_pairs(pipeline, final_labels), probability_change=change)
        schedule = FinalSchedule(self.config.self_training, final_labels, max(self.config.final_rounds, 1))
        return run_until_converged(pipeline, schedule)

    def _resolve_final_links(self, pipeline: Pipeline, final_map: AffineMap, labels: Labels) -> ScoredPairs:
        """Return the unlabeled pairs of `pipeline`, with the probabilities that `final_map` gives."""
        pairs = _drop_ineligible_pairs(pipeline, labels).resolution.pairs
        pairs = pipeline.calibrator.calibrate_scores(pairs, PairScores(), labels)
        pairs = attrs.evolve(pairs, log_odds=final_map.slope * pairs.log_odds + final_map.offset)
        return cast(AssignmentResolver, pipeline.resolver).resolve_final_links(self.comparison, pairs, labels)

    def _describe_missing_evidence(self, known: Links) -> str:
        """Return the error for graphs in which blocking finds no pair, given the `known` links."""
        if not self.comparison.comparators:
            return "no source of evidence finds anything to read in both graphs (see `matcher.sources`)"
        cause = "the known links lead to no other entity" if len(known) else "no links are known"
        return (
            f"nothing to start from: {cause}, and the graphs share no names, values or images. Give more known links."
        )


def _get_network(pipeline: Pipeline) -> PairNetwork | None:
    """Return the network of the scorer of `pipeline`, if it has scored any pair."""
    return cast(RankingScorer, pipeline.scorer).network


def _drop_ineligible_pairs(pipeline: Pipeline, labels: Labels) -> Pipeline:
    """Return `pipeline` without the pairs that the known links of `labels` rule out."""
    blocker = cast(LinkBlocker, pipeline.blocker)
    return pipeline.replace_pairs(blocker.select_eligible_pairs(pipeline.resolution.pairs, labels.known))
