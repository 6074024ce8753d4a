"""The pair scorer for linking: a linear model plus a small correction network for each fold."""

from typing import NamedTuple, Self

import attrs
import numpy as np

from mmea_evidence.scoring.config import NetworkConfig
from mmea_evidence.sparse_ops.arrays import BLOCK_SIZE, F32, make_slices
from mmea_evidence.sparse_ops.kernels import kernel


class Parameters(NamedTuple):
    """The trainable weights, or their gradients. The hidden units of all folds stand side by side."""

    hidden_weights: np.ndarray
    """[features, folds * units]"""
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    """[folds * units]"""
    linear_weights: np.ndarray
    """[features, folds]"""


@attrs.frozen(eq=False)
class PairNetwork:
    """Score pairs as `prior_weights` . features + a correction, which starts at zero and decays toward it.

    There is one correction for each fold of the held-out links, trained on the other folds. A held-out link is scored
    by the one that never saw it, and so stays valid for early stopping and calibration. Other pairs get the mean.
    It is written in numpy, since torch takes longer to import than these few weights take to train.
    """

    prior_weights: np.ndarray
    parameters: Parameters
    feature_means: np.ndarray
    feature_scales: np.ndarray

    @classmethod
    def initialize(
        cls,
        prior_weights: np.ndarray,
        is_active: np.ndarray,
        sample: np.ndarray,
        config: NetworkConfig,
        rng: np.random.Generator,
    ) -> Self:
        """Return an untrained network that standardizes features by their `sample`.

        Only the features in `is_active` draw weights, so that a source without evidence changes no random number.
        """
        parameters = _create_zero_parameters(len(prior_weights), config.fold_count, config.hidden_unit_count)
        shape = is_active.sum(), len(parameters.hidden_bias)
        divisor = F32(np.sqrt(config.initial_variance_divisor * is_active.sum()))
        parameters.hidden_weights[is_active] = rng.standard_normal(shape, F32) / divisor
        return cls(prior_weights, parameters, sample.mean(axis=0), sample.std(axis=0) + F32(config.min_feature_scale))

    @classmethod
    def from_linear_weights(cls, weights: np.ndarray) -> Self:
        """Return the network whose score is `weights` . features."""
        return cls(weights, _create_zero_parameters(len(weights), 1, 1), np.zeros_like(weights), np.ones_like(weights))

    @property
    def fold_count(self) -> int:
        """The number of corrections."""
        return self.parameters.linear_weights.shape[1]

    def compute_scores(self, features: np.ndarray, folds: np.ndarray | None = None) -> np.ndarray:
        """Return the score of each row of `features`, by the correction of its entry of `folds` unless that is -1."""
        layer, bias = self.build_first_layer()
        blocks = make_slices(len(features), BLOCK_SIZE)
        by_fold = np.concatenate(
            [compute_outputs(features[block] @ layer, bias, self.parameters.output_weights) for block in blocks]
        )
        scores = sum(by_fold.T[1:], by_fold[:, 0]) / F32(self.fold_count)
        if folds is not None:
            scores[folds >= 0] = by_fold[folds >= 0, folds[folds >= 0]]
        return scores

    def build_first_layer(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all that is linear in the features, their standardization included, as a matrix and a bias."""
        layer = np.hstack([self.parameters.hidden_weights, self.parameters.linear_weights])
        layer = layer / self.feature_scales[:, None]
        bias = -self.feature_means @ layer
        layer[:, -self.fold_count :] += self.prior_weights[:, None]
        bias[: -self.fold_count] += self.parameters.hidden_bias
        return layer, bias

    def interpolate_parameters(self, other: PairNetwork, share: float) -> Self:
        """Return the network with its parameters moved toward those of `other` by `share`."""
        pairs = zip(self.parameters, other.parameters, strict=True)
        return attrs.evolve(self, parameters=Parameters(*(own + F32(share) * (target - own) for own, target in pairs)))

    def select_features(self, indices: list[int]) -> Self:
        """Return the network on the features at `indices`. The correction sees the others at their training means."""
        parameters = self.parameters._replace(
            hidden_weights=self.parameters.hidden_weights[indices],
            linear_weights=self.parameters.linear_weights[indices],
        )
        return type(self)(
            self.prior_weights[indices], parameters, self.feature_means[indices], self.feature_scales[indices]
        )


def _create_zero_parameters(feature_count: int, fold_count: int, unit_count: int) -> Parameters:
    """Return zero parameters for `fold_count` corrections of `unit_count` hidden units."""
    width = fold_count * unit_count
    shapes = (feature_count, width), width, width, (feature_count, fold_count)
    return Parameters(*(np.zeros(shape, F32) for shape in shapes))


@kernel
def compute_outputs(activations: np.ndarray, bias: np.ndarray, output_weights: np.ndarray) -> np.ndarray:
    """Return the scores as [pairs, folds]. A row of `activations` has all hidden units, and then the linear parts."""
    width = len(output_weights)
    fold_count = len(bias) - width
    unit_count = width // fold_count
    outputs = np.empty((len(activations), fold_count), activations.dtype)
    for pair in range(len(activations)):
        for fold in range(fold_count):
            score = activations[pair, width + fold] + bias[width + fold]
            for unit in range(np.uint32(fold * unit_count), np.uint32((fold + 1) * unit_count)):
                score += max(activations[pair, unit] + bias[unit], F32(0)) * output_weights[unit]
            outputs[pair, fold] = score
    return outputs
