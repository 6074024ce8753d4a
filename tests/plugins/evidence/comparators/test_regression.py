"""Test the leave-one-out regressions against refitting without the entity."""

import numpy as np
import pytest
import scipy.sparse as sp

from mmea_evidence.comparison.comparators.regression import (
    NEGATIVE_LOG_LIKELIHOOD,
    RegressionSmoothing,
    TokenRegression,
)
from mmea_evidence.comparison.comparators.vectors import predict_counterpart_vectors

pytestmark = pytest.mark.parametrize("seed", range(3))


def test_token_regression_equals_refit_without_the_entity(seed):
    rng, entity = np.random.default_rng(seed), 3
    inputs = (rng.random((30, 6)) < 0.2).astype(np.float32)
    outputs = (rng.random((30, 5)) < 0.5).astype(np.float32)
    weights = rng.random(30).astype(np.float32)
    smoothing = RegressionSmoothing(2.0, probability_floor=0.03, frequency_smoothing=0.01, half_weight_anchor_count=50)
    anchors = sp.diags_array(weights, format="csr")
    regression = TokenRegression(sp.csr_array(inputs), sp.csr_array(outputs), np.zeros(5, np.int64), anchors, smoothing)

    design = np.c_[inputs, np.ones(30)]
    weighted_design = design.T * weights * (np.arange(30) != entity)
    coefficients = np.linalg.solve(weighted_design @ design + 2 * np.eye(7), weighted_design @ outputs)
    expected = -outputs @ np.log((design[entity] @ coefficients).clip(0, 1) + 0.03)
    scores = regression.score_pairs(np.full(30, entity, np.int32), np.arange(30, dtype=np.int32)) / regression.shrinkage
    np.testing.assert_allclose(scores[:, NEGATIVE_LOG_LIKELIHOOD, 0], expected, atol=1e-3)


def test_vector_prediction_ignores_the_anchor_of_the_entity(seed):
    x, y = np.random.default_rng(seed).standard_normal((2, 40, 6), np.float32)
    all_weights = np.ones(40, np.float32)
    other_weights = np.r_[np.float32(0), all_weights[1:]]
    actual, expected = (
        predict_counterpart_vectors(x, y * weights[:, None], weights, ridge=2.0, identity_scale=0.5)[0]
        for weights in (all_weights, other_weights)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)
