"""Ridge regression from one graph's binary tokens to the other's, with leave-one-out predictions."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from mmea import Rows
from mmea_evidence.sparse_ops.arrays import F32, get_csr_arrays, scale_matrix
from mmea_evidence.sparse_ops.kernels import CsrArrays, find_lower_bound, kernel, prefetch_rows

TOKEN_KINDS = ("relations", "attributes", "neighbours")
"""The kinds of token in column order, as they are spelled in feature names."""
KIND_COUNT = len(TOKEN_KINDS)
SCORE_COUNT = 3
LOG_RATIO, COSINE, NEGATIVE_LOG_LIKELIHOOD = range(SCORE_COUNT)
UNDERFLOW_THRESHOLD = 1e-200
COSINE_EPSILON = F32(0.01)


class RegressionSmoothing(NamedTuple):
    """The regularization of a `TokenRegression`. `Translator` documents each field."""

    ridge: float
    probability_floor: float
    frequency_smoothing: float
    half_weight_anchor_count: float


class _FittedArrays(NamedTuple):
    inputs: CsrArrays
    outputs: CsrArrays
    anchors: CsrArrays
    coefficients: np.ndarray
    """[input tokens + 1, output tokens]. The last row is the intercept."""
    leverages: np.ndarray
    leave_one_out_scales: np.ndarray
    output_frequencies: np.ndarray
    output_kinds: np.ndarray


@kernel
def _multiply_transposed(x: CsrArrays, y: CsrArrays, shape: tuple[int, int]) -> np.ndarray:
    """Compute `x.T @ y` as a dense matrix of `shape`, for a binary `x`."""
    x_indptr, x_indices, _ = x
    y_indptr, y_indices, y_data = y
    result = np.zeros(shape, np.float32)
    for row in range(len(x_indptr) - 1):
        for token in x_indices[x_indptr[row] : x_indptr[row + 1]]:
            sums = result[token]
            for entry in range(np.uint32(y_indptr[row]), np.uint32(y_indptr[row + 1])):
                sums[np.uint32(y_indices[entry])] += y_data[entry]
    return result


@kernel
def _compute_leverages(x: CsrArrays, inverse_gram: np.ndarray) -> np.ndarray:
    """Compute `row @ inverse_gram @ row` for each row of the binary matrix `x`."""
    indptr, indices, _ = x
    leverages = np.zeros(len(indptr) - 1, np.float32)
    for row in range(len(leverages)):
        tokens = indices[indptr[row] : indptr[row + 1]]
        total = np.float32(0)
        for first in tokens:
            for second in tokens:
                total += inverse_gram[np.uint32(first), np.uint32(second)]
        leverages[row] = total
    return leverages


@kernel
def _predict_tokens(model: _FittedArrays, entity: int, prediction: np.ndarray) -> None:
    """Write to `prediction` the output token probabilities for `entity`, leaving out its anchors."""
    input_indptr, input_tokens, _ = model.inputs
    output_indptr, output_tokens, _ = model.outputs
    anchor_indptr, anchor_targets, anchor_weights = model.anchors
    prediction[:] = model.coefficients[-1]
    for input_token in input_tokens[input_indptr[entity] : input_indptr[entity + 1]]:
        coefficients = model.coefficients[input_token]
        for token in range(len(coefficients)):
            prediction[token] += coefficients[token]
    for anchor in range(anchor_indptr[entity], anchor_indptr[entity + 1]):
        target = anchor_targets[anchor]
        for token in output_tokens[output_indptr[target] : output_indptr[target + 1]]:
            prediction[token] -= model.leverages[entity] * anchor_weights[anchor]
    scale = model.leave_one_out_scales[entity]
    for token in range(len(prediction)):
        prediction[token] = min(max(prediction[token] * scale, np.float32(0)), np.float32(1))


@kernel
def _sum_weighted_squares(values: np.ndarray, weights: np.ndarray) -> np.float32:
    total = np.float32(0)
    for index in range(len(values)):
        total += values[index] * values[index] * weights[index]
    return total


@kernel
def _score_pairs(
    model: _FittedArrays,
    probability_floor: np.float32,
    frequency_smoothing: np.float32,
    sources: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    """Score the tokens of `targets` against the predictions for the sorted `sources`, as [pairs, scores, kinds]."""
    output_indptr, output_tokens, _ = model.outputs
    frequencies, kinds = model.output_frequencies, model.output_kinds
    scores = np.zeros((len(sources), SCORE_COUNT, KIND_COUNT), np.float32)
    prediction = np.zeros(len(frequencies), np.float32)
    prediction_norms = np.zeros(KIND_COUNT, np.float32)
    target_norms = np.zeros(KIND_COUNT, np.float32)
    token_weights = np.float32(1) / np.sqrt(frequencies + frequency_smoothing)
    log_frequencies = np.log(frequencies + probability_floor)
    likelihoods = np.ones(KIND_COUNT)
    kind_starts = [find_lower_bound(kinds, 0, len(kinds), kind) for kind in range(KIND_COUNT + 1)]
    for n in range(len(sources)):
        prefetch_rows(model.outputs, targets, n)
        source, target = sources[n], targets[n]
        if n == 0 or sources[n - 1] != source:
            _predict_tokens(model, source, prediction)
            for kind in range(KIND_COUNT):
                columns = slice(kind_starts[kind], kind_starts[kind + 1])
                prediction_norms[kind] = _sum_weighted_squares(prediction[columns], token_weights[columns])
        target_norms[:] = 0
        likelihoods[:] = 1
        for token in output_tokens[output_indptr[target] : output_indptr[target + 1]]:
            kind = kinds[token]
            # One logarithm of a product is much cheaper than one for each token.
            likelihoods[kind] *= prediction[token] + probability_floor
            if likelihoods[kind] < UNDERFLOW_THRESHOLD:
                scores[n, NEGATIVE_LOG_LIKELIHOOD, kind] -= np.log(likelihoods[kind])
                likelihoods[kind] = 1
            scores[n, LOG_RATIO, kind] -= log_frequencies[token]
            scores[n, COSINE, kind] += prediction[token] * token_weights[token]
            target_norms[kind] += token_weights[token]
        for kind in range(KIND_COUNT):
            scores[n, NEGATIVE_LOG_LIKELIHOOD, kind] -= np.log(likelihoods[kind])
            scores[n, LOG_RATIO, kind] -= scores[n, NEGATIVE_LOG_LIKELIHOOD, kind]
            scores[n, COSINE, kind] /= np.sqrt(prediction_norms[kind] * target_norms[kind] + COSINE_EPSILON)
    return scores


class TokenRegression:
    """A regression from an entity's `inputs` to its counterpart's `outputs`, weighted by `anchors`.

    The prediction for an entity leaves out its own anchors exactly, by the leverage formula.
    """

    def __init__(
        self,
        inputs: sp.csr_array,
        outputs: sp.csr_array,
        output_kinds: np.ndarray,
        anchors: sp.csr_array,
        smoothing: RegressionSmoothing,
    ) -> None:
        design = sp.hstack([inputs, np.ones((inputs.shape[0], 1), F32)], format="csr")
        design_arrays, width = get_csr_arrays(design), design.shape[1]
        anchor_mass = anchors.sum(axis=1)
        responses = anchors @ outputs
        gram = _multiply_transposed(design_arrays, get_csr_arrays(scale_matrix(design, anchor_mass)), (width, width))
        gram += smoothing.ridge * np.eye(width, dtype=F32)
        inverse_gram = np.ascontiguousarray(scipy.linalg.inv(gram, check_finite=False))
        moments = _multiply_transposed(design_arrays, get_csr_arrays(responses), (width, outputs.shape[1]))
        leverages = _compute_leverages(design_arrays, inverse_gram)
        self.smoothing = smoothing
        self.model = _FittedArrays(
            inputs=get_csr_arrays(inputs),
            outputs=get_csr_arrays(outputs),
            anchors=get_csr_arrays(anchors),
            coefficients=inverse_gram @ moments,
            leverages=leverages,
            leave_one_out_scales=1 / (1 - anchor_mass * leverages),
            output_frequencies=((responses.sum(axis=0) + 1) / (anchor_mass.sum() + 2)).astype(F32),
            output_kinds=output_kinds,
        )
        self.shrinkage = F32(anchor_mass.sum() / (anchor_mass.sum() + smoothing.half_weight_anchor_count))
        """The factor on all scores, which is small while there are few anchors."""

    def score_pairs(self, sources: Rows, targets: Rows) -> np.ndarray:
        """Score the tokens of `targets` against the predictions for `sources`, as [pairs, scores, token kinds]."""
        order = np.argsort(sources)
        constants = F32(self.smoothing.probability_floor), F32(self.smoothing.frequency_smoothing)
        scores = np.empty((len(sources), SCORE_COUNT, KIND_COUNT), F32)
        scores[order] = _score_pairs(self.model, *constants, sources[order], targets[order])
        return scores * self.shrinkage
