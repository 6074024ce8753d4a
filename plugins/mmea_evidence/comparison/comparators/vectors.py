"""Features from dense vectors: those of images or of a text model, or the embeddings of a trained recipe."""

from typing import Any

import attrs
import numpy as np
import scipy.sparse as sp

from mmea import (
    Anchors,
    Featurizer,
    GraphPair,
    Measures,
    MMEAError,
    Registry,
    Rows,
    Source,
    State,
    Task,
    Witness,
    positive,
)
from mmea_evidence.blocking.vector_index import VectorIndexConfig, find_nearest_vectors
from mmea_evidence.comparison.comparators.options import declare_prior_weights
from mmea_evidence.comparison.comparators.similarity import SimilarityComparator, SimilarityConfig
from mmea_evidence.sparse_ops import kernels
from mmea_evidence.sparse_ops.arrays import (
    F32,
    decode_pairs,
    encode_pairs,
    get_csr_arrays,
    limit_blas_threads,
    make_slices,
    normalize_rows,
    sort_unique,
)
lazy from mmea import Recipe, load_recipe

QUANTIZATION_SCALE = F32(127)
"""Predicted unit vectors are stored as int8 at this scale, which changes a cosine by about 0.002."""
MIN_VECTOR_COUNT = 2
"""A single vector would be zero after centering."""
PREDICTION_BATCH_SIZE = 2**15


class Vectors(Source):
    """Compares the vectors of a featurizer, both directly and through a linear map that is fitted on the anchors.

    Args:
        features: The featurizer, such as `images`.
        width: The number of principal components that are kept.
        prior_weights: The log-odds weight of each feature before training.
        ridge: The L2 penalty of the linear map.
        identity_scale: The multiple of the identity matrix that the linear map is shrunk toward.
        similarity: How the cosine becomes features.
        index: How nearest neighbors are searched.
    """

    features: Featurizer | None = None
    width: int = positive(default=256)
    prior_weights: dict[str, float] = declare_prior_weights(cosine=2.0, margin=6.0, lead=1.0, there=3.0, back=3.0)
    ridge: float = positive(default=2.0)
    identity_scale: float = positive(default=0.5)
    similarity: SimilarityConfig = attrs.field(factory=SimilarityConfig)
    index: VectorIndexConfig = attrs.field(factory=VectorIndexConfig)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that the featurizer reads."""
        return self.features.inputs() if self.features else set()

    def fit(self, task: Task) -> State:
        """Compute the whitened vectors of `task` and their nearest neighbors. Return {} if a side has too few."""
        if self.features is None:
            raise MMEAError("the source `vectors` needs a featurizer, as in {use: vectors, features: images}")
        features = task.features(self.features)
        if features is None:
            return {}
        split_indices = [len(task.pair.left)]
        presence_masks = np.split(features.present, split_indices)
        if min(mask.sum() for mask in presence_masks) < MIN_VECTOR_COUNT:
            return {}
        values = features.values if isinstance(features.values, np.ndarray) else features.values.toarray()
        left, right = whiten_vectors(np.split(values, split_indices), presence_masks, self.width)
        return _build_vector_state(left, right, self.similarity.neighbor_count, self.index)

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator from `state`, or return None if that is empty."""
        return LinearMapComparator(state, self) if state else None


class Embeddings(Source):
    """Trains another recipe on the known links that are not held out, and compares its joint embeddings.

    Args:
        recipe: The recipe's name or file.
        overrides: Changes to its keys, such as `{epoch_scale: 0.2}`.
        prior_weights: The log-odds weight of each feature before training.
        similarity: How the cosine becomes features.
        index: How nearest neighbors are searched.
    """

    recipe: str = "umaea"
    overrides: dict[str, Any] = attrs.field(factory=dict)
    prior_weights: dict[str, float] = declare_prior_weights(cosine=4.0, margin=6.0, lead=1.5)
    similarity: SimilarityConfig = attrs.field(factory=SimilarityConfig)
    index: VectorIndexConfig = attrs.field(factory=VectorIndexConfig)

    def _load_recipe(self) -> Recipe:
        recipe = load_recipe(self.recipe, self.overrides, Registry())
        if not recipe.encoders:
            raise MMEAError(f"the recipe '{self.recipe}' has no encoders, so it produces no embeddings")
        return recipe

    def inputs(self) -> set[str]:
        """Return the parts of a graph that the recipe's featurizers read."""
        recipe = self._load_recipe()
        return {name for modality in recipe.encoders for name in recipe.featurizers[modality].inputs()}

    def fit(self, task: Task) -> State:
        """Train the recipe on `task`, and return its embeddings and their nearest neighbors, or {} without links."""
        if not len(task.train):
            return {}
        # Held-out links must be distributed like unlabeled pairs, so they do not even select a checkpoint.
        model = self._load_recipe().solve(attrs.evolve(task, valid=task.valid[:0])).model
        left, right = (normalize_rows(embeddings.cpu().numpy()) for embeddings in model.embed())
        return _build_vector_state(left, right, self.similarity.neighbor_count, self.index)

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator from `state`, or return None if that is empty."""
        return VectorComparator(state, self) if state else None


def whiten_vectors(vectors: list[np.ndarray], presence_masks: list[np.ndarray], width: int) -> list[np.ndarray]:
    """Center each side's `vectors`, and whiten the top `width` principal components with shrinkage.

    Rows in `presence_masks` become unit vectors, and the others zero.
    """
    centered = [normalize_rows(side[mask].astype(F32)) for side, mask in zip(vectors, presence_masks, strict=True)]
    centered = [side - side.mean(axis=0) for side in centered]
    variances, axes = np.linalg.eigh(sum(side.T @ side for side in centered))
    variances, axes = variances[-width:].clip(0), axes[:, -width:]
    results = [np.zeros((len(mask), len(variances)), F32) for mask in presence_masks]
    for result, mask, side in zip(results, presence_masks, centered, strict=True):
        result[mask] = normalize_rows(side @ axes / np.sqrt(variances + variances.mean() + 1e-9))
    return results


def _build_vector_state(left: np.ndarray, right: np.ndarray, neighbor_count: int, config: VectorIndexConfig) -> State:
    """Return the vectors `left` and `right` and their nearest pairs, or {} if all vectors of a side are zero."""
    left_rows, right_rows = (np.flatnonzero(vectors.any(axis=1)) for vectors in (left, right))
    if not (len(left_rows) and len(right_rows)):
        return {}
    with limit_blas_threads():
        left_indices, right_indices = find_nearest_vectors(left[left_rows], right[right_rows], neighbor_count, config)
    pair_codes = sort_unique(encode_pairs(left_rows[left_indices], right_rows[right_indices]))
    return {"left": left, "right": right, "nearest": np.stack(decode_pairs(pair_codes))}


class VectorComparator(SimilarityComparator):
    """Compares unit vectors by their cosine. A zero vector is a missing value."""

    def __init__(self, state: State, options: Vectors | Embeddings) -> None:
        self.vectors = state["left"], state["right"]
        presence_masks = [np.count_nonzero(vectors, axis=1) > 0 for vectors in self.vectors]
        left, right = state["nearest"]
        super().__init__(presence_masks, (left, right), options.prior_weights, options.similarity)

    def compute_cosines(self, left: Rows, right: Rows) -> np.ndarray:
        """Compute the cosine of the vectors of the pairs (`left`, `right`)."""
        return kernels.dot_dense_rows(*self.vectors, left, right)


class LinearMapComparator(VectorComparator):
    """Also compares each vector with its prediction from the other side, which bridges two styles of image."""

    def __init__(self, state: State, options: Vectors) -> None:
        super().__init__(state, options)
        self.options = options
        self.predictions: list[np.ndarray] = []

    def learn(self, anchors: Anchors) -> None:
        """Estimate the reliability, and fit the linear map of each direction on `anchors`."""
        super().learn(anchors)
        self.predictions = []  # frees the previous predictions before the new ones are allocated
        self.predictions = [
            self._predict_quantized(0, anchors.matrix),
            self._predict_quantized(1, anchors.matrix.T.tocsr()),
        ]

    def _predict_quantized(self, side: int, anchor_matrix: sp.csr_array) -> np.ndarray:
        responses = kernels.multiply_sparse_dense(get_csr_arrays(anchor_matrix), self.vectors[1 - side])
        anchor_mass = anchor_matrix @ self.presence_masks[1 - side].astype(F32)
        predictions = predict_counterpart_vectors(
            self.vectors[side], responses, anchor_mass, self.options.ridge, self.options.identity_scale
        )
        predictions *= QUANTIZATION_SCALE
        return predictions.round(out=predictions).astype(np.int8)

    def compute_similarity_features(self, left: Rows, right: Rows) -> Measures:
        """Compute the base features of the pairs (`left`, `right`), and the cosine through each linear map."""
        return super().compute_similarity_features(left, right) | {
            "there": kernels.dot_dense_rows(self.predictions[0], self.vectors[1], left, right) / QUANTIZATION_SCALE,
            "back": kernels.dot_dense_rows(self.predictions[1], self.vectors[0], right, left) / QUANTIZATION_SCALE,
        }


def predict_counterpart_vectors(
    vectors: np.ndarray, responses: np.ndarray, anchor_mass: np.ndarray, ridge: float, identity_scale: float
) -> np.ndarray:
    """Predict the unit vector of each row's counterpart by leave-one-out ridge regression.

    Args:
        vectors: The regression's inputs.
        responses: The weighted sum of the vectors of each row's anchors. It is overwritten with the result.
        anchor_mass: The sum of the weights of each row's anchors.
        ridge: The L2 penalty.
        identity_scale: The multiple of the identity that the map is shrunk toward. Without anchors, each row is its
            own prediction.
    """
    batches = make_slices(len(vectors), PREDICTION_BATCH_SIZE)
    residuals = responses  # updated in place, as it is as large as all vectors
    gram = F32(ridge) * np.eye(vectors.shape[1], dtype=F32)
    for rows in batches:
        residuals[rows] -= F32(identity_scale) * anchor_mass[rows, None] * vectors[rows]
        gram = gram + (vectors[rows].T * anchor_mass[rows]) @ vectors[rows]
    inverse_gram = np.linalg.inv(gram)
    moments = vectors.T @ residuals
    for rows in batches:
        influences = vectors[rows] @ inverse_gram
        leverages = np.einsum("ij,ij->i", influences, vectors[rows])[:, None]
        corrections = (influences @ moments - leverages * residuals[rows]) / (1 - anchor_mass[rows, None] * leverages)
        residuals[rows] = normalize_rows(F32(identity_scale) * vectors[rows] + corrections)
    return residuals
