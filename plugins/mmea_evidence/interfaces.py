"""The interfaces of the five stages. Any object that has these methods can replace a stage in a `Pipeline`."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from mmea_evidence.pairs import CandidatePairs, Labels, PairScores, Resolution, ScoredPairs, Step, WeightedPairs


class KeyProvider(Protocol):
    """The part of the comparison that blocking uses."""

    def build_keys(self, row_masks: Sequence[np.ndarray] = ()) -> tuple[sp.csr_array, sp.csr_array]:
        """Return each graph's blocking keys, a sparse row for each entity. Rows outside `row_masks` are empty."""


class Blocker(Protocol):
    """Blocking: select the pairs that are worth comparing."""

    def retain_candidates(self, previous: ScoredPairs, labels: Labels) -> ScoredPairs:
        """Return those of the `previous` pairs that stay candidates."""

    def find_candidates(self, keys: KeyProvider, previous: ScoredPairs, step: Step) -> CandidatePairs:
        """Return the retained `previous` pairs, and new ones that have similar blocking `keys`."""


class Comparison(KeyProvider, Protocol):
    """Comparison: describe pairs by features. Between two calls of `fit`, all other methods are pure."""

    @property
    def prior_weights(self) -> np.ndarray:
        """The weight of each feature before any training."""

    def fit(self, anchors: WeightedPairs, *, skip_steady: bool = False) -> None:
        """Fit the comparators on `anchors`, except the steady ones if `skip_steady`."""

    def compute_features(self, pairs: CandidatePairs) -> np.ndarray:
        """Return the features of `pairs`, as [pairs, features]."""

    def compute_conflict_probabilities(self, pairs: CandidatePairs) -> np.ndarray:
        """Return the probability that each of `pairs` is two similar but distinct entities."""

    def get_active_feature_mask(self, features: np.ndarray) -> np.ndarray:
        """Return the mask of the columns of `features` whose comparator has evidence about enough pairs."""


class Scorer(Protocol):
    """Scoring: turn features into one score for each pair."""

    def fit(self, comparison: Comparison, previous: Resolution, candidates: ScoredPairs, step: Step) -> Scorer:
        """Return a scorer that is trained on the labels of `step` and on pseudo-labels from `previous`."""

    def score_candidates(self, comparison: Comparison, candidates: ScoredPairs, step: Step) -> PairScores:
        """Return the scores of those `candidates` whose outcome may still change."""


class Calibrator(Protocol):
    """Calibration: turn scores into log-odds and pairwise match probabilities."""

    def fit(self, candidates: ScoredPairs, scores: PairScores, labels: Labels) -> Calibrator:
        """Return a calibrator that is fitted to the `scores` of `candidates`."""

    def calibrate_scores(self, candidates: ScoredPairs, scores: PairScores, labels: Labels) -> ScoredPairs:
        """Return `candidates` with the log-odds and probabilities that follow from `scores`."""


class Resolver(Protocol):
    """Resolution: make the pairwise probabilities consistent, as a matching or as clusters."""

    def resolve_matches(self, comparison: Comparison, pairs: ScoredPairs, labels: Labels) -> Resolution:
        """Return the resolution of the calibrated `pairs` that respects `labels`."""
