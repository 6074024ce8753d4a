"""Test the scorers' equations against small derived cases."""

import attrs
import numpy as np
import pytest

from mmea_evidence.logistic_regression import Targets, fit_logistic_regression
from mmea_evidence.pairs import ScoredPairs
from mmea_evidence.scoring.config import DiscriminantConfig, NetworkConfig
from mmea_evidence.scoring.network import PairNetwork, Parameters
from mmea_evidence.scoring.pseudo_labels import fit_discriminant, sample_pseudo_labels
from mmea_evidence.scoring.ranking import RankingExamples, compute_gradients, train_network

F32 = np.float32


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("config", [NetworkConfig(), NetworkConfig(fold_count=3, hidden_unit_count=5)])
def test_network_gradients_equal_finite_differences(rng, config):
    features = rng.standard_normal((6, config.list_length, 4))
    batch = RankingExamples(features, rng.standard_normal(features.shape[:2]), np.arange(6) % config.fold_count)
    network = PairNetwork.initialize(np.ones(4, F32), np.ones(4, bool), features[0], config, rng)
    parameters = Parameters(*(rng.normal(0, 0.1, weights.shape) for weights in network.parameters))
    network = attrs.evolve(network, parameters=parameters)

    def compute_plain_scores(parameters):
        standardized = (features - network.feature_means) / network.feature_scales
        hidden = np.maximum(standardized @ parameters.hidden_weights + parameters.hidden_bias, 0)
        corrections = (hidden * parameters.output_weights).reshape(*features.shape[:2], config.fold_count, -1).sum(-1)
        return (features @ network.prior_weights)[..., None] + standardized @ parameters.linear_weights + corrections

    def compute_loss(parameters):
        odds = np.exp(compute_plain_scores(parameters) + batch.logit_offsets[..., None])
        is_trained_on = batch.folds[:, None] != np.arange(config.fold_count)
        return -(np.log(odds[:, 0] / odds.sum(1) + config.label_noise_probability) * is_trained_on).sum() / 6

    expected_scores = compute_plain_scores(parameters)[0].mean(-1)
    np.testing.assert_allclose(network.compute_scores(features[0]), expected_scores, atol=1e-6)
    for name, gradient in compute_gradients(network, batch, config.label_noise_probability)._asdict().items():
        step = 1e-6 * rng.standard_normal(gradient.shape)
        above, below = (parameters._replace(**{name: getattr(parameters, name) + sign * step}) for sign in (1, -1))
        assert (gradient * step).sum() == pytest.approx((compute_loss(above) - compute_loss(below)) / 2, rel=1e-3)


def test_correction_is_not_trained_on_its_own_fold(rng):
    config = NetworkConfig()
    features = rng.standard_normal((20, config.list_length, 3), F32)
    features[:, 0, 0] += 2
    untrained = PairNetwork.initialize(np.zeros(3, F32), np.ones(3, bool), features[0], config, rng)
    examples = RankingExamples(features, np.zeros(features.shape[:2], F32), np.zeros(20, int))
    trained = train_network(untrained, examples, 20, config, rng)
    assert not trained.compute_scores(features[0], np.zeros(config.list_length, int)).any()
    other_fold_scores = trained.compute_scores(features[0], np.ones(config.list_length, int))
    assert np.corrcoef(other_fold_scores, features[0, :, 0])[0, 1] > 0.8


def test_pseudo_labels_pair_a_mutual_best_with_a_runner_up_that_is_no_match(rng):
    left, right = np.array([[0, 0, 1, 1, 2, 2], [0, 1, 2, 3, 4, 5]], np.int32)
    pairs = ScoredPairs(left, right, F32([5, 1, 5, 4, 1, 0.5]), F32([0.9, 0.1, 0.9, 0.8, 0.2, 0.1]))
    assert sample_pseudo_labels(pairs, DiscriminantConfig(), rng).tolist() == [[0, 1]]


def test_discriminant_favors_separating_feature_and_keeps_signs(rng):
    negatives = rng.standard_normal((2000, 3))
    positives = rng.standard_normal((2000, 3)) + np.array([2, 0, -2])
    separating, noisy, reversed_weight = fit_discriminant(positives, negatives, np.ones(3, F32), DiscriminantConfig())
    assert (
        separating > 1.3 and noisy == pytest.approx(0.43, abs=0.1) and reversed_weight == pytest.approx(0.43, abs=0.01)
    )


@pytest.mark.parametrize(("positive_counts", "expected"), [([10, 90], [np.log(81), -np.log(9)]), ([90, 10], [0, 0])])
def test_logistic_regression_reaches_the_closed_form_unless_a_weight_would_be_negative(positive_counts, expected):
    targets = Targets(np.array(positive_counts), 100 - np.array(positive_counts))
    weights = fit_logistic_regression(np.array([[0.0, 1], [1, 1]]), targets, l2_penalty=0, step_count=20)
    assert weights == pytest.approx(expected, abs=1e-3)
