"""Logistic regression with non-negative weights, so that more similarity never makes a match less likely."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mmea_evidence.sparse_ops.arrays import expit

INTERCEPT_PENALTY = 1e-3
HESSIAN_DAMPING = 0.01
MAX_STEP_LENGTH = 3


class Targets(NamedTuple):
    """How many times each row counts as a positive and as a negative, and what is added to its logit."""

    positive_weights: np.ndarray
    negative_weights: np.ndarray
    logit_offsets: np.ndarray | float = 0.0


def fit_logistic_regression(
    features: np.ndarray,
    targets: Targets,
    l2_penalty: float,
    step_count: int,
    centering_rows: slice = slice(None),
    update_targets: Callable[[np.ndarray], Targets] | None = None,
) -> np.ndarray:
    """Return the weights after `step_count` Newton steps. The last one is the intercept, and may be negative.

    Args:
        features: [rows, features], whose last column holds ones.
        targets: The labels of the rows.
        l2_penalty: The ridge penalty on each weight but the intercept.
        step_count: The number of Newton steps.
        centering_rows: The rows whose mean is subtracted from `features` during the fit.
        update_targets: For expectation maximization: gives the next targets from the logits after each step.
    """
    center = np.append(features[centering_rows, :-1].mean(axis=0), features.dtype.type(0))
    centered = features - center
    weights = np.zeros(features.shape[1])
    penalties = np.append(np.full(len(weights) - 1, l2_penalty), INTERCEPT_PENALTY)
    for _ in range(step_count):
        weights = _take_newton_step(centered, targets, weights, penalties)
        if update_targets is not None:
            targets = update_targets(centered @ weights)
    return np.append(weights[:-1], weights[-1] - center @ weights)


def _take_newton_step(features: np.ndarray, targets: Targets, weights: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return `weights` after one projected Newton step on the loss of `targets` with the ridge `penalties`."""
    predictions = expit(features @ weights.astype(features.dtype) + targets.logit_offsets)
    row_weights = targets.positive_weights + targets.negative_weights
    residuals = (row_weights * predictions - targets.positive_weights).astype(features.dtype)
    variances = (row_weights * predictions * (1 - predictions)).astype(features.dtype)
    gradient = features.T @ residuals + penalties * weights
    hessian = (features.T * variances) @ features + np.diag(penalties + HESSIAN_DAMPING)
    is_free = (weights > 0) | (gradient < 0)
    is_free[-1] = True
    direction = np.linalg.solve(hessian[is_free][:, is_free], gradient[is_free])
    updated = weights.copy()
    updated[is_free] -= direction / max(1, abs(direction).max() / MAX_STEP_LENGTH)
    updated[:-1] = np.maximum(updated[:-1], 0)
    return updated
