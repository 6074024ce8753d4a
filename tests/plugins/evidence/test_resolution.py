"""Test belief propagation and average linkage against cases that can be derived by hand."""

from itertools import combinations

import numpy as np
import pytest

from mmea_evidence.belief_propagation import propagate_beliefs
from mmea_evidence.pairs import CandidatePairs, ScoredPairs
from mmea_evidence.resolution.average_linkage import cluster_average_linkage, compute_confidences
from mmea_evidence.resolution.config import LinkageConfig
from mmea_evidence.resolution.constraints import ClusterConstraints

TWO_TRIANGLES = dict.fromkeys([*combinations((0, 1, 2), 2), *combinations((3, 4, 5), 2)], 0.9)


def build_pairs(left, right):
    return CandidatePairs(np.array(left, np.int32), np.array(right, np.int32))


def find_clusters(probability_by_pair, rejected=(), exclusion_bits=(0,) * 6):
    probabilities = np.float32(list(probability_by_pair.values()))
    pairs = ScoredPairs(*np.array(list(probability_by_pair), np.int32).T, probabilities, probabilities)
    constraints = ClusterConstraints(np.array(rejected, int).reshape(-1, 2), np.array(exclusion_bits))
    clusters = cluster_average_linkage(pairs, np.arange(6), constraints, LinkageConfig())
    return sorted(np.flatnonzero(clusters == label).tolist() for label in set(clusters))


def test_belief_propagation_is_exact_on_a_tree():
    # The path l0 - r0 - l1 - r1 has the matchings {}, {a}, {b}, {c} and {a, c}.
    a, b, c = 2, 3, 5
    marginals = propagate_beliefs(build_pairs([0, 1, 1], [0, 0, 1]), np.log([a, b, c]), 1.0, 30)
    expected = np.array([a + a * c, b, c + a * c]) / (1 + a + b + c + a * c)
    np.testing.assert_allclose(marginals.probabilities, expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("iteration_count", [1, 30])
def test_probabilities_of_an_entity_sum_to_at_most_one(seed, iteration_count):
    pairs = build_pairs(*np.indices((8, 5)).reshape(2, -1))
    log_odds = np.random.default_rng(seed).normal(5, 10, 40)
    table = propagate_beliefs(pairs, log_odds, 0.9, iteration_count).probabilities.reshape(8, 5)
    assert max(table.sum(0).max(), table.sum(1).max()) <= 1 + 1e-5


@pytest.mark.parametrize(("duplicate_rates", "expected"), [((0, 0), 900 / 1801), ((0.1, 0), 90 / 91)])
def test_counterpart_is_shared_at_the_duplicate_rate(duplicate_rates, expected):
    marginals = propagate_beliefs(build_pairs([0, 1], [0, 0]), np.log([900, 900]), 1.0, 30, duplicate_rates)
    assert marginals.probabilities == pytest.approx([expected] * 2, rel=1e-3)


def test_one_link_does_not_merge_two_clusters_and_many_do():
    many_links = {(left, right): 0.6 for left in (0, 1) for right in (3, 4, 5)}
    assert find_clusters(TWO_TRIANGLES | {(2, 3): 0.8}) == [[0, 1, 2], [3, 4, 5]]
    assert find_clusters(TWO_TRIANGLES | many_links) == [[0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize(("probability", "cluster_count"), [(0.49, 6), (0.51, 5)])
def test_two_records_merge_above_a_half(probability, cluster_count):
    assert len(find_clusters({(0, 1): probability})) == cluster_count


@pytest.mark.parametrize("constraint", [{"rejected": [(2, 0)]}, {"exclusion_bits": [2, 4, 2, 0, 0, 0]}])
def test_constraint_holds_through_a_third_record(constraint):
    assert find_clusters({(0, 1): 0.99, (1, 2): 0.9, (0, 2): 0.9}, **constraint)[:2] == [[0, 1], [2]]


def test_confidence_falls_with_a_rival_outside_the_cluster():
    pairs = build_pairs([0, 1, 1, 2], [1, 0, 2, 1])
    confidences = compute_confidences(*pairs.ends, np.float32([0.9, 0.9, 0.3, 0.3]), np.array([0, 0, 2]))
    assert confidences == pytest.approx([0.9, 0.9 * (1 - 0.09 / 1.2), 0.7])
