"""The data that passes between the stages."""

from typing import NamedTuple, Self

import attrs
import numpy as np

from mmea import Indices, Links, Rows, no_links
from mmea_evidence.sparse_ops.arrays import F32, decode_pairs, encode_pairs, sort_unique
from mmea_evidence.sparse_ops.kernels import mask_top_k_by_group

MATCH_THRESHOLD = 0.5
"""The probability above which a pair is more likely a match than not."""
ALL_PAIRS = slice(None)


@attrs.frozen(eq=False)
class CandidatePairs:
    """Pairs of rows, sorted by `left` and then by `right`. Within one graph, `left` is the lower row."""

    left: Rows
    right: Rows

    @staticmethod
    def from_codes(*codes: np.ndarray) -> CandidatePairs:
        """Return the distinct pairs among `codes`, which are results of `encode_pairs`."""
        return CandidatePairs(*decode_pairs(sort_unique(np.concatenate(codes))))

    def __len__(self) -> int:
        return len(self.left)

    @property
    def ends(self) -> tuple[Rows, Rows]:
        """The rows by side: 0 is `left` and 1 is `right`."""
        return self.left, self.right

    def select(self, selection: np.ndarray | slice) -> Self:
        """Return the pairs in `selection`, which is a mask, sorted indices or a slice."""
        if isinstance(selection, np.ndarray) and selection.dtype == bool and selection.all():
            return self
        return type(self)(*(column[selection] for column in attrs.astuple(self, recurse=False)))

    def is_in(self, links: Links) -> np.ndarray:
        """Return the mask of the pairs that are among `links`."""
        return np.isin(encode_pairs(self.left, self.right), encode_pairs(*links.T))

    def is_disjoint_from(self, links: Links) -> np.ndarray:
        """Return the mask of the pairs that share no entity with any of `links`."""
        return ~np.isin(self.left, links[:, 0]) & ~np.isin(self.right, links[:, 1])

    def is_top_k(self, values: np.ndarray, k: int) -> np.ndarray:
        """Return the mask of the pairs whose entry of `values` is among the `k` highest of either entity."""
        return mask_top_k_by_group(self.left, values, k) | mask_top_k_by_group(self.right, values, k)


@attrs.frozen(eq=False)
class ScoredPairs(CandidatePairs):
    """Candidate pairs with their log-odds and match probabilities. Both are 0 for a pair that is not scored yet."""

    log_odds: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def from_candidates(cls, pairs: CandidatePairs) -> Self:
        """Return `pairs` as unscored pairs."""
        return cls(pairs.left, pairs.right, np.zeros(len(pairs), F32), np.zeros(len(pairs), F32))

    @property
    def is_unscored(self) -> np.ndarray:
        """The mask of the pairs that no iteration has scored."""
        return self.log_odds == 0


class PairScores(NamedTuple):
    """The output of scoring: `values` for the pairs in `selection`. The other pairs keep their log-odds."""

    selection: np.ndarray | slice = slice(0)
    values: np.ndarray = np.zeros(0, F32)
    held_out_values: np.ndarray = np.zeros(0, F32)
    """The out-of-fold scores of the held-out links that are among the candidates."""

    def merge_into(self, pairs: ScoredPairs, offset: float = 0.0) -> np.ndarray:
        """Return the log-odds of `pairs`, with those in `selection` replaced by `values` minus `offset`."""
        log_odds = pairs.log_odds.copy()
        log_odds[self.selection] = self.values - F32(offset)
        return log_odds


@attrs.frozen(eq=False)
class Resolution:
    """The output of resolution: the final probabilities and, for deduplication, each record's cluster."""

    pairs: ScoredPairs = attrs.field(
        factory=lambda: ScoredPairs.from_candidates(CandidatePairs(np.zeros(0, np.int32), np.zeros(0, np.int32)))
    )
    clusters: Indices = attrs.field(factory=lambda: np.zeros(0, np.int64))
    overruled_indices: Indices = attrs.field(factory=lambda: np.zeros(0, np.int64))
    """The matches that a constraint on other records keeps apart, and which are therefore no negative examples."""

    @property
    def is_within_cluster(self) -> np.ndarray:
        """The mask of the pairs whose records are in one cluster."""
        return self.clusters[self.pairs.left] == self.clusters[self.pairs.right]


class WeightedPairs(NamedTuple):
    """Pairs in any order, such as anchors: known links with the weight 1, and predicted ones with their probability."""

    left: np.ndarray
    right: np.ndarray
    weights: np.ndarray

    def select(self, selection: np.ndarray) -> WeightedPairs:
        """Return the pairs in `selection`, which is a mask or indices."""
        return WeightedPairs(*(column[selection] for column in self))

    def concatenate(self, other: WeightedPairs) -> WeightedPairs:
        """Return these pairs followed by `other`, in 32 bits."""
        return WeightedPairs(
            np.concatenate([self.left, other.left], dtype=np.int32),
            np.concatenate([self.right, other.right], dtype=np.int32),
            np.concatenate([self.weights, other.weights], dtype=F32),
        )

    def symmetrize(self) -> WeightedPairs:
        """Return these pairs of one graph followed by their reverses."""
        return self.concatenate(WeightedPairs(self.right, self.left, self.weights))

    @classmethod
    def from_links(cls, links: Links) -> WeightedPairs:
        """Return `links` with the weight 1."""
        return cls(links[:, 0], links[:, 1], np.ones(len(links), F32))


@attrs.frozen(eq=False)
class Labels:
    """The labeled pairs. `held_out` links are matches too, which train the scorer and never serve as anchors."""

    known: Links = attrs.field(factory=no_links)
    held_out: Links = attrs.field(factory=no_links)
    rejected: Links = attrs.field(factory=no_links)

    def get_signs(self, pairs: CandidatePairs) -> np.ndarray:
        """Return 1 for each of `pairs` that is known, -1 for each that is rejected, and 0 for the others."""
        return pairs.is_in(self.known).astype(np.int8) - pairs.is_in(self.rejected)


@attrs.frozen(eq=False)
class Step:
    """A schedule's plan for one iteration."""

    labels: Labels
    anchors: WeightedPairs
    searches: bool = True
    """Whether blocking searches for new candidates."""
    rescores: bool = True
    """Whether the scorer is fitted and applied."""
    is_refinement: bool = False
    """Whether steady comparators and improbable pairs are skipped, to save time."""
    damping: float = 0.0
    """The share of the previous probabilities and scorer weights that is kept."""
    search_yield: float = 1.0
    """The share of all probability that the new pairs of the last search won."""
