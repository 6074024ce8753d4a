"""The base of the comparators of names and vectors: a cosine similarity, and its margin over nearest neighbors."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Anchors, Measures, Rows, Witness, positive, share
from mmea_evidence.comparison.comparators.explanation_tables import build_details_table, format_decimals
from mmea_evidence.config import StageConfig
from mmea_evidence.sparse_ops import kernels
from mmea_evidence.sparse_ops.arrays import (
    F32,
    build_matrix,
    decode_pairs,
    encode_pairs,
    get_row_indices,
    sort_unique,
    sum_by_group,
)

SIMILARITY_TOLERANCE = 1e-5


class SimilarityConfig(StageConfig):
    """How a cosine similarity becomes features, and how its reliability is estimated from the anchors.

    Args:
        neighbor_count: The number of nearest neighbors that are an entity's blocking keys and define its `margin`.
        lead_scale: The factor on the lead over the best competing pair, before tanh is applied.
        close_exponent: The power of the similarity that is the feature `close`.
        random_pair_count: The number of random pairs that estimate the similarity of non-matches.
        random_pair_quantile: An anchor is similar if it exceeds this quantile of the random pairs.
        min_anchor_weight: The weight that an anchor must exceed to be counted.
        similar_anchor_pseudocount: The pseudocount of similar anchors.
        min_similar_rate: The share of similar anchors at which the reliability is 0.
        similar_rate_range: The further share at which the reliability reaches 1.
        key_weight: The weight of the blocking keys.
    """

    neighbor_count: int = positive(default=10)
    lead_scale: float = positive(default=5.0)
    close_exponent: float = positive(default=3.0)
    random_pair_count: int = positive(default=20_000)
    random_pair_quantile: float = share(default=0.95)
    min_anchor_weight: float = share(default=0.5)
    similar_anchor_pseudocount: float = positive(default=3.0)
    min_similar_rate: float = share(default=0.15)
    similar_rate_range: float = positive(default=0.4)
    key_weight: float = positive(default=2.0)


class SimilarityComparator(Witness):
    """Compares entities by a cosine similarity. All features are 0 for a pair in which an entity has no value.

    Args:
        presence_masks: For each side, whether each entity has a value.
        nearest_pairs: The left and right entities of the pairs in which one is a nearest neighbor of the other.
        prior_weights: The log-odds weight of each feature before training.
        config: The options of the features.
    """

    steady = True

    def __init__(
        self,
        presence_masks: list[np.ndarray],
        nearest_pairs: tuple[Rows, Rows],
        prior_weights: Mapping[str, float],
        config: SimilarityConfig,
    ) -> None:
        self.presence_masks = presence_masks
        self.weights = prior_weights
        self.config = config
        shape = (len(presence_masks[0]), len(presence_masks[1]))
        pairs = decode_pairs(sort_unique(encode_pairs(*nearest_pairs)))
        similarities = np.maximum(self.compute_cosines(*pairs), 0)
        self.nearest_similarities = build_matrix(similarities, *pairs, shape)

        self.best_similarities, self.second_similarities, self.mean_similarities = [], [], []
        for entities, size in zip(pairs, shape, strict=True):
            is_best = kernels.mask_top_k_by_group(entities, similarities, 1)
            is_neighbor = kernels.mask_top_k_by_group(entities, similarities, config.neighbor_count)
            neighbor_totals = sum_by_group(entities, similarities * is_neighbor, size)
            self.best_similarities.append(kernels.max_by_group(entities, similarities, size))
            self.second_similarities.append(kernels.max_by_group(entities, similarities * ~is_best, size))
            self.mean_similarities.append(neighbor_totals / config.neighbor_count)

        rng = np.random.default_rng(0)
        self.random_pairs = [
            rng.choice(np.flatnonzero(mask), config.random_pair_count).astype(np.int32) for mask in presence_masks
        ]
        self.reliability = F32(1)
        """The factor from 0 to 1 on all features and blocking keys."""

    @abstractmethod
    def compute_cosines(self, left: Rows, right: Rows) -> np.ndarray:
        """Compute the cosine similarity of the pairs (`left`, `right`)."""

    def _mask_present_pairs(self, left: Rows, right: Rows) -> np.ndarray:
        return self.presence_masks[0][left] & self.presence_masks[1][right]

    def learn(self, anchors: Anchors) -> None:
        """Set `reliability` from the share of `anchors` that are more similar than random pairs."""
        config = self.config
        left, right = get_row_indices(anchors.matrix), anchors.matrix.indices
        is_counted = (anchors.matrix.data > config.min_anchor_weight) & self._mask_present_pairs(left, right)
        threshold = np.quantile(self.compute_cosines(*self.random_pairs), config.random_pair_quantile)
        similar_count = (self.compute_cosines(left[is_counted], right[is_counted]) > threshold).sum()
        pseudocount = config.similar_anchor_pseudocount
        similar_rate = (similar_count + pseudocount) / (is_counted.sum() + pseudocount)
        self.reliability = F32(np.clip((similar_rate - config.min_similar_rate) / config.similar_rate_range, 0, 1))

    def keys(self) -> tuple[sp.csr_array, sp.csr_array] | None:
        """Return the nearest neighbors as blocking keys, or None if `reliability` is 0."""
        if not self.reliability:
            return None
        left_keys = self.nearest_similarities * (self.config.key_weight * self.reliability)
        return left_keys, sp.eye_array(len(self.presence_masks[1]), dtype=F32, format="csr")

    def compute_similarity_features(self, left: Rows, right: Rows) -> Measures:
        """Compute the unscaled features of the pairs (`left`, `right`), whose entities all have values."""
        cosines = self.compute_cosines(left, right)
        sides = zip((left, right), self.best_similarities, self.second_similarities, strict=True)
        left_competitors, right_competitors = (
            np.where(cosines >= best[entities] - SIMILARITY_TOLERANCE, second[entities], best[entities])
            for entities, best, second in sides
        )
        leads = np.maximum(cosines - np.maximum(left_competitors, right_competitors), 0)
        return {
            "cosine": cosines,
            "margin": cosines - (self.mean_similarities[0][left] + self.mean_similarities[1][right]) / 2,
            "lead": np.tanh(self.config.lead_scale * leads),
            "close": np.maximum(cosines, 0) ** self.config.close_exponent,
            "present": np.ones(len(left), F32),
        }

    def measure(self, left: Rows, right: Rows) -> Measures:
        """Compute the features of the pairs (`left`, `right`)."""
        is_present = self._mask_present_pairs(left, right)
        features = {}
        for name, values in self.compute_similarity_features(left[is_present], right[is_present]).items():
            features[name] = np.zeros(len(left), F32)
            features[name][is_present] = values * self.reliability
        return features

    def details(self, left: Rows, right: Rows) -> pl.DataFrame:
        """State the similarity of the pairs (`left`, `right`), and that of the left entity's nearest neighbor."""
        pairs = np.flatnonzero(self._mask_present_pairs(left, right))
        features = self.compute_similarity_features(left[pairs], right[pairs])
        strengths = sum(weight * features[name] for name, weight in self.weights.items()) + np.zeros(len(pairs))
        template = "similarity {}, where the left entity's nearest has {}"
        similarities = format_decimals(features["cosine"]), format_decimals(self.best_similarities[0][left[pairs]])
        return build_details_table(pairs, strengths, template, *similarities)
