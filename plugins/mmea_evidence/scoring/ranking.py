"""Training of the pair network, to rank each held-out link above the other pairs of its entity."""

from typing import NamedTuple

import attrs
import numpy as np

from mmea_evidence.scoring.config import NetworkConfig
from mmea_evidence.scoring.network import PairNetwork, Parameters, compute_outputs
from mmea_evidence.sparse_ops.arrays import F32
from mmea_evidence.sparse_ops.kernels import kernel

PADDING_LOGIT = -1e4
MIN_RELATIVE_LOGIT = -30
ADAM_EPSILON = 1e-8


class RankingExamples(NamedTuple):
    """Lists of pairs that share an entity. The first pair of each list is the true one."""

    features: np.ndarray
    """[examples, list length, features]"""
    logit_offsets: np.ndarray
    """[examples, list length]: added to the scores."""
    folds: np.ndarray
    """[examples]: the correction that must not be trained on each."""


def build_ranking_examples(
    features: np.ndarray, rows: np.ndarray, folds: np.ndarray, scores: np.ndarray, offsets: np.ndarray, list_length: int
) -> RankingExamples:
    """Return an example for each true pair: that pair, and the other pairs of its entity with the highest logits.

    Args:
        features: [pairs, features].
        rows: The entity of each pair, on the side whose lists are built.
        folds: The fold of each true pair, and -1 for the others.
        scores: The current score of each pair.
        offsets: What is added to each score to give its logit.
        list_length: The most pairs in an example.
    """
    pairs = np.flatnonzero(np.isin(rows, rows[folds >= 0]))
    pairs = pairs[np.lexsort((-(scores + offsets)[pairs], folds[pairs] < 0, rows[pairs]))]
    _, starts, example_indices = np.unique(rows[pairs], return_index=True, return_inverse=True)
    positions = np.arange(len(pairs)) - starts[example_indices]
    shape = len(starts), list_length
    examples = RankingExamples(
        np.zeros((*shape, features.shape[1]), F32), np.full(shape, PADDING_LOGIT, F32), folds[pairs[starts]]
    )
    fits = positions < list_length
    examples.features[example_indices[fits], positions[fits]] = features[pairs[fits]]
    examples.logit_offsets[example_indices[fits], positions[fits]] = offsets[pairs[fits]]
    return examples


def train_network(
    network: PairNetwork, examples: RankingExamples, link_count: int, config: NetworkConfig, rng: np.random.Generator
) -> PairNetwork:
    """Return a copy of `network` after a short run of AdamW on `examples`. A low `link_count` regularizes more."""
    flat_features = examples.features.reshape(-1, examples.features.shape[2])
    scores = network.compute_scores(flat_features).reshape(examples.logit_offsets.shape)
    true_probabilities = _compute_softmax(scores + examples.logit_offsets)[:, 0]
    hard_indices = np.flatnonzero(true_probabilities < config.easy_example_probability)
    if not len(hard_indices):
        return network
    l2_penalty = config.l2_prior_precision / link_count * len(scores) / len(hard_indices)
    trained = attrs.evolve(network, parameters=Parameters(*(weights.copy() for weights in network.parameters)))
    moments = [np.zeros((2, *weights.shape), F32) for weights in network.parameters]
    for step in range(1, config.step_count + 1):
        batch = hard_indices[rng.integers(len(hard_indices), size=min(config.batch_size, len(hard_indices)))]
        batch_examples = RankingExamples(*(column[batch] for column in examples))
        gradients = compute_gradients(trained, batch_examples, config.label_noise_probability)
        for weights, gradient, moment in zip(trained.parameters, gradients, moments, strict=True):
            _apply_adamw_update(weights, gradient + weights * l2_penalty, moment, step, config)
    return trained


def compute_gradients(network: PairNetwork, batch: RankingExamples, noise_probability: float) -> Parameters:
    """Return the gradients of -log(p + `noise_probability`), where p is the softmax probability of a true pair.

    The loss is summed over the corrections that may see an example, and averaged over the examples of `batch`.
    """
    fold_count = network.fold_count
    output_weights = network.parameters.output_weights
    features = batch.features.reshape(-1, batch.features.shape[2])
    layer, bias = network.build_first_layer()
    activations = features @ layer
    scores = compute_outputs(activations, bias, output_weights).reshape(*batch.logit_offsets.shape, fold_count)
    errors = _compute_softmax(scores + batch.logit_offsets[..., None])
    is_trained_on = batch.folds[:, None, None] != np.arange(fold_count)
    example_weights = errors[:, :1] / (errors[:, :1] + F32(noise_probability)) * is_trained_on
    errors[:, 0] -= 1
    errors = (errors * example_weights).reshape(-1, fold_count) / len(errors)
    output_gradient = _backpropagate_in_place(activations, bias, output_weights, errors)
    bias_gradient = np.ones(len(activations), F32) @ activations
    layer_gradient = features.T @ activations - np.outer(network.feature_means, bias_gradient)
    layer_gradient /= network.feature_scales[:, None]
    return Parameters(
        layer_gradient[:, :-fold_count], bias_gradient[:-fold_count], output_gradient, layer_gradient[:, -fold_count:]
    )


def _apply_adamw_update(
    weights: np.ndarray, gradient: np.ndarray, moments: np.ndarray, step: int, config: NetworkConfig
) -> None:
    """Update `weights` and their two `moments` in place, for the `gradient` of the 1-based `step`."""
    mean, variance = moments
    learning_rate = config.learning_rate * (1 - (step - 1) / config.step_count)
    mean += config.mean_update_rate * (gradient - mean)
    variance += config.variance_update_rate * (gradient**2 - variance)
    mean_correction = 1 - (1 - config.mean_update_rate) ** step
    variance_correction = 1 - (1 - config.variance_update_rate) ** step
    weights *= 1 - learning_rate * config.weight_decay
    weights -= learning_rate * mean / mean_correction / (np.sqrt(variance / variance_correction) + ADAM_EPSILON)


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of `logits` over axis 1, the pairs of each example."""
    exponentials = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), MIN_RELATIVE_LOGIT))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


@kernel
def _backpropagate_in_place(
    activations: np.ndarray, bias: np.ndarray, output_weights: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Return the gradient of `output_weights` for the output `errors`, and overwrite `activations` with theirs."""
    width = len(output_weights)
    fold_count = len(bias) - width
    unit_count = width // fold_count
    gradient = np.zeros_like(output_weights)
    for pair in range(len(activations)):
        for fold in range(fold_count):
            error = errors[pair, fold]
            activations[pair, width + fold] = error
            for unit in range(np.uint32(fold * unit_count), np.uint32((fold + 1) * unit_count)):
                output = max(activations[pair, unit] + bias[unit], F32(0))
                gradient[unit] += error * output
                activations[pair, unit] = error * output_weights[unit] * F32(output > 0)
    return gradient
