"""Feature weights without labels: those that best separate mutual best pairs from their runners-up."""

import numpy as np

from mmea_evidence.pairs import MATCH_THRESHOLD, ScoredPairs
from mmea_evidence.scoring.config import DiscriminantConfig
from mmea_evidence.sparse_ops.kernels import kernel, rank_top_k_by_group

COORDINATE_DESCENT_PASS_COUNT = 200
NORM_EPSILON = 1e-12


def sample_pseudo_labels(pairs: ScoredPairs, config: DiscriminantConfig, rng: np.random.Generator) -> np.ndarray:
    """Return rows of (positive, negative) indices into `pairs`.

    A positive is a probable pair that is the best of both its entities. Its negative is the second pair of either.
    """
    left_top2, right_top2 = (rank_top_k_by_group(rows, pairs.log_odds, int(rows.max()) + 1, 2) for rows in pairs.ends)
    indices = np.arange(len(pairs))
    is_mutual_best = (left_top2[pairs.left, 0] == indices) & (right_top2[pairs.right, 0] == indices)
    is_positive = is_mutual_best & (pairs.probabilities > config.min_probability)
    examples = np.concatenate([left_top2, right_top2])
    positives, negatives = examples.T
    # Index -1 means no second pair. A second pair that is a match too is a duplicate, not a negative.
    is_valid_negative = (negatives >= 0) & (pairs.probabilities[negatives] < MATCH_THRESHOLD)
    return rng.permutation(examples[is_positive[positives] & is_valid_negative])[: config.sample_size]


def fit_discriminant(
    positives: np.ndarray, negatives: np.ndarray, prior_weights: np.ndarray, config: DiscriminantConfig
) -> np.ndarray:
    """Return `prior_weights` moved toward Fisher's discriminant between the features `positives` and `negatives`.

    Each weight keeps the sign of its prior, so that more similarity never makes a match less likely. A margin loss
    would learn nothing here, as the positives already outscore their negatives.
    """
    is_used = prior_weights != 0
    signs = np.sign(prior_weights[is_used])
    positives = positives[:, is_used].astype(float) * signs
    negatives = negatives[:, is_used].astype(float) * signs
    scatter = np.atleast_2d(np.cov(positives.T, bias=True) + np.cov(negatives.T, bias=True)) / 2
    scatter += np.diag(config.shrinkage * np.diag(scatter) + config.min_variance)
    direction = _solve_non_negative(scatter, positives.mean(axis=0) - negatives.mean(axis=0))
    magnitudes = abs(prior_weights[is_used])
    scale = np.sqrt(magnitudes @ scatter @ magnitudes / (direction @ scatter @ direction + NORM_EPSILON))
    weights = np.zeros_like(prior_weights)
    weights[is_used] = signs * direction * scale
    share = (1 - config.prior_share) * len(positives) / (len(positives) + config.half_weight_example_count)
    return prior_weights + np.float32(share) * (weights - prior_weights)


@kernel
def _solve_non_negative(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the w >= 0 that minimizes w' `matrix` w / 2 - w' `target`, by coordinate descent."""
    weights = np.zeros(len(target))
    for _ in range(COORDINATE_DESCENT_PASS_COUNT):
        for index in range(len(weights)):
            residual = target[index] - (matrix[index] * weights).sum()
            weights[index] = max(0.0, weights[index] + residual / matrix[index, index])
    return weights
