"""Test the loop around the stages, their configurations, and that each can be replaced."""

import attrs
import numpy as np
import pytest

import mmea
from mmea_evidence.link_types import linking
from mmea_evidence.link_types.linking import Linking
from mmea_evidence.pairs import ALL_PAIRS, CandidatePairs, Labels, PairScores, Resolution, ScoredPairs
from mmea_evidence.pipeline import Pipeline
from mmea_evidence.self_training.config import SelfTrainingConfig
from mmea_evidence.self_training.linking import EarlyStoppingSchedule, Progress, StoppingRule
from mmea_evidence.self_training.loop import run_until_converged
from mmea_evidence.serialization import fit_source_states, load_comparison
from mmea_evidence.sparse_ops.arrays import encode_pairs, expit

WITHOUT_IMAGES = {"sources": {"pictures": None}}


class ExhaustiveBlocker:
    def retain_candidates(self, previous, labels):
        return previous

    def find_candidates(self, keys, previous, step):
        sizes = [matrix.shape[0] for matrix in keys.build_keys()]
        return CandidatePairs.from_codes(encode_pairs(*np.indices(sizes).reshape(2, -1)))


class PriorScorer:
    def fit(self, comparison, previous, candidates, step):
        return self

    def score_candidates(self, comparison, candidates, step):
        return PairScores(ALL_PAIRS, comparison.compute_features(candidates) @ comparison.prior_weights)


class FixedOffsetCalibrator:
    def fit(self, candidates, scores, labels):
        return self

    def calibrate_scores(self, candidates, scores, labels):
        log_odds = scores.merge_into(candidates, offset=10)
        return ScoredPairs(*candidates.ends, log_odds, expit(log_odds))


class IdentityResolver:
    def resolve_matches(self, comparison, pairs, labels):
        return Resolution(pairs)


@pytest.mark.parametrize(
    "stage",
    [
        {"blocker": ExhaustiveBlocker()},
        {"scorer": PriorScorer()},
        {"calibrator": FixedOffsetCalibrator()},
        {"resolver": IdentityResolver()},
    ],
    ids=lambda stage: next(iter(stage)),
)
def test_trivial_stage_replaces_a_real_one(demo_data, stage):
    pair, _, test_links = demo_data
    matcher = mmea.load_recipe("evidence_text", {}, mmea.Registry()).matcher
    task = mmea.Task(pair, mmea.no_links(), mmea.no_links())
    comparison = load_comparison(matcher, pair, fit_source_states(matcher.sources, task))
    pipeline = Linking(matcher, task, comparison).build_pipeline(task.train, supervision_weight=0)

    def resolve_pairs(pipeline):
        schedule = EarlyStoppingSchedule(matcher.self_training, Labels(), pair.sizes, max_iteration_count=1)
        return run_until_converged(pipeline, schedule).resolution.pairs

    default_pairs = resolve_pairs(pipeline)
    pairs = resolve_pairs(attrs.evolve(pipeline, **stage))
    assert not np.array_equal(pairs.probabilities, default_pairs.probabilities)
    assert (pairs.probabilities[pairs.is_in(test_links)] > 0.5).sum() > 0.6 * len(test_links)


def test_stage_option_is_set_by_a_recipe_stored_with_the_run_and_frozen(tmp_path):
    options = {"data.reader": {"use": "demo", "entities": 100}, "matcher.scoring.network.step_count": 7}
    run = mmea.fit("evidence", tmp_path, **options)
    assert run.recipe["matcher"]["scoring"]["network"]["step_count"] == 7
    assert run.recipe["matcher"]["resolution"]["final_cavity"] == 0.9
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        mmea.load_recipe("evidence", {}, mmea.Registry()).matcher.blocking.settled_probability = 0


def test_seed_of_resolution_changes_only_its_tie_breaks(demo_data, fit_matcher):
    first, second = (
        fit_matcher(*demo_data[:2], resolution={"seed": seed}, rounds=2, **WITHOUT_IMAGES).scores for seed in (1, 2)
    )
    assert not np.array_equal(first.values, second.values)
    np.testing.assert_allclose(first.values, second.values, rtol=2e-4, atol=1e-30)


@pytest.mark.parametrize(
    ("progress", "expected"),
    [
        (Progress(2, 50, 40.0, 40.0), False),
        (Progress(3, 50, 40.0, 40.0), True),
        (Progress(3, 50, 41.0, 40.0), False),
        (Progress(3, 50, 40.0, 40.0, quality_gain=0.01), False),
        (Progress(3, 50, 60.0, 40.0, quality_gain=-0.02, quality_gain_error=0.01), True),
        (Progress(1, 9, 40.0, 0.0), True),
    ],
)
def test_stopping_rule(progress, expected):
    assert StoppingRule(SelfTrainingConfig(), min_match_count=10, min_growth=0.02).should_stop(progress) == expected


@pytest.mark.parametrize(("recipe", "triple_stride", "is_solved"), [("evidence_text", 1, True), ("evidence", 3, False)])
def test_pruning_matches_as_well_from_fewer_pairs(
    demo_data, fit_matcher, monkeypatch, recipe, triple_stride, is_solved
):
    pair, known, test_links = demo_data
    pair = mmea.GraphPair(*(attrs.evolve(graph, triples=graph.triples[::triple_stride]) for graph in pair.graphs))
    run_iteration = Pipeline.run_iteration
    pair_counts = []

    def count_pairs(pipeline, step):
        pipeline = run_iteration(pipeline, step)
        pair_counts.append(len(pipeline.resolution.pairs))
        return pipeline

    monkeypatch.setattr(Pipeline, "run_iteration", count_pairs)
    supervised = {"self_training": {"supervised_graph_count": 21}}
    unpruned_hits = fit_matcher(pair, known, recipe, **supervised).compute_hits(test_links)
    unpruned_count = pair_counts[0]
    pair_counts.clear()
    pruning = {"blocking": {"pruning_entity_count": 0}, "comparison": {"heap_trim_entity_count": 0}}
    assert fit_matcher(pair, known, recipe, **supervised, **pruning).compute_hits(test_links) > unpruned_hits - 0.02
    assert pair_counts[0] < 0.9 * unpruned_count
    assert (len(pair_counts) <= 3) == is_solved


def test_early_stopping_discards_a_worse_iteration(demo_data, fit_matcher, monkeypatch):
    pair, known, test_links = demo_data
    expected_hits = fit_matcher(pair, known, **WITHOUT_IMAGES).compute_hits(test_links)
    run_iteration = Pipeline.run_iteration
    iteration_counts = []

    def corrupt_third_iteration(pipeline, step):
        pipeline = run_iteration(pipeline, step)
        iteration_counts.append(pipeline.iteration_count)
        pairs = pipeline.resolution.pairs
        shift = int(pipeline.iteration_count >= 3)
        shifted = ScoredPairs(*pairs.ends, np.roll(pairs.log_odds, shift), np.roll(pairs.probabilities, shift))
        return pipeline.replace_pairs(shifted)

    monkeypatch.setattr(Pipeline, "run_iteration", corrupt_third_iteration)
    assert fit_matcher(pair, known, final_rounds=0, **WITHOUT_IMAGES).compute_hits(test_links) > expected_hits - 0.1
    assert iteration_counts == [1, 2, 3]


def test_restart_scores_its_pseudo_seeds_again(demo_data, fit_matcher, monkeypatch):
    pair, _, test_links = demo_data
    sample_pseudo_seeds = linking.sample_pseudo_seeds
    samples = []

    def swap_last_two_seeds(*arguments):
        seeds = sample_pseudo_seeds(*arguments)
        seeds[-2:, 1] = seeds[-2:, 1][::-1].copy()
        samples.append(seeds)
        return seeds

    monkeypatch.setattr(linking, "sample_pseudo_seeds", swap_last_two_seeds)
    always_restart = {"restart_match_count": 100, "restart_uncertainty": 0}
    without_conflicts = {"conflict_probability": 1}  # they would rule out the swapped seeds whatever their scores
    result = fit_matcher(pair, recipe="evidence_text", self_training=always_restart, resolution=without_conflicts)
    (seeds,) = samples
    assert 60 < len(seeds) < 120 and all(len(set(rows)) == len(rows) for rows in seeds.T)
    assert result.get_probabilities(seeds[-2:]).max() < 0.01
    assert (result.get_probabilities(np.r_[seeds[:-2], test_links]) > 0.5).mean() > 0.95
