"""Blockers for two graphs. Each search reaches further down the ranking of the entities that are still unsettled."""

import math
from collections.abc import Callable

import attrs
import numpy as np

from mmea import Links
from mmea_evidence.belief_propagation import DuplicateRates
from mmea_evidence.blocking.config import BlockingConfig
from mmea_evidence.blocking.inverted_index import InvertedIndex
from mmea_evidence.interfaces import KeyProvider
from mmea_evidence.pairs import CandidatePairs, Labels, ScoredPairs, Step
from mmea_evidence.sparse_ops.arrays import F32, build_matrix, encode_pairs
from mmea_evidence.sparse_ops.kernels import max_by_group


@attrs.frozen
class Pruning:
    """The thresholds beyond which a target is no candidate. The defaults prune nothing."""

    matched_probability: float = math.inf
    min_relative_product: float = 0.0


@attrs.frozen(eq=False)
class LinkBlocker:
    """Find candidates among the entities that are in no known link. Labeled pairs are never candidates."""

    config: BlockingConfig
    sizes: tuple[int, int]
    candidate_count: int
    duplicate_rates: DuplicateRates = (0, 0)
    pruning: Pruning = attrs.field(factory=Pruning)
    trim_heap: Callable[[], None] = lambda: None
    """Called after each search, whose index may be the largest array of a run."""

    def get_eligible_masks(self, known: Links) -> list[np.ndarray]:
        """Return each side's mask of the entities that may be in a pair. One in a `known` link may gain a duplicate."""
        return [
            (np.bincount(rows, minlength=size) == 0) | bool(other_side_rate)
            for rows, size, other_side_rate in zip(known.T, self.sizes, self.duplicate_rates[::-1], strict=True)
        ]

    def select_eligible_pairs(self, pairs: ScoredPairs, known: Links) -> ScoredPairs:
        """Return those of `pairs` that may still be candidates, given the `known` links."""
        left_mask, right_mask = self.get_eligible_masks(known)
        return pairs.select(left_mask[pairs.left] & right_mask[pairs.right])

    def retain_candidates(self, previous: ScoredPairs, labels: Labels) -> ScoredPairs:
        """Return the probable pairs among `previous`, and the best few of each entity."""
        return previous.select(self._get_retained_mask(previous, labels))

    def find_candidates(self, keys: KeyProvider, previous: ScoredPairs, step: Step) -> CandidatePairs:
        """Return the retained `previous` pairs, and each unsettled entity's best pairs by `keys` that are new."""
        retained = self.retain_candidates(previous, step.labels)
        new_codes = self._search_both_sides(keys, previous, step)
        return self._merge_candidates([encode_pairs(*retained.ends), *new_codes], step.labels)

    def _get_retained_mask(self, previous: ScoredPairs, labels: Labels) -> np.ndarray:
        """Return the mask of the `previous` pairs that stay candidates."""
        is_probable = previous.probabilities > self.config.retained_probability
        return is_probable | previous.is_top_k(previous.probabilities, self.config.retained_pair_count)

    def _merge_candidates(self, codes: list[np.ndarray], labels: Labels) -> CandidatePairs:
        """Return the distinct pairs among `codes`, without those in `labels`."""
        candidates = CandidatePairs.from_codes(*codes)
        return candidates.select(~candidates.is_in(np.concatenate([labels.known, labels.rejected])))

    def _search_both_sides(self, keys: KeyProvider, previous: ScoredPairs, step: Step) -> list[np.ndarray]:
        """Return the codes of the pairs that the unsettled entities of each side find, other than `previous`."""
        config = self.config
        eligible_masks = self.get_eligible_masks(step.labels.known)
        best = [max_by_group(previous.ends[side], previous.probabilities, self.sizes[side]) for side in (0, 1)]
        is_unsettled = [probabilities <= config.settled_probability for probabilities in best]
        query_rows = [np.flatnonzero(eligible_masks[side] & is_unsettled[side]) for side in (0, 1)]
        k = self._compute_top_k(sum(map(len, query_rows)), step.search_yield)
        target_masks = [eligible_masks[side] & (best[side] < self.pruning.matched_probability) for side in (0, 1)]
        key_matrices = keys.build_keys(target_masks)
        codes = []
        for side, other in ((0, 1), (1, 0)):
            # A matched target may be matched wrongly, so it is only discounted.
            discounts = 1 - config.matched_target_discount * best[other].clip(max=1) ** 2
            # A previous pair is either retained or skipped, so that the search reaches further down.
            searched = previous.select(is_unsettled[side][previous.ends[side]])
            excluded = build_matrix(1, searched.ends[side], searched.ends[other], (self.sizes[side], self.sizes[other]))
            del searched
            index = InvertedIndex(key_matrices[other], config, (target_masks[other] * discounts).astype(F32))
            result = index.find_top_k(
                key_matrices[side], query_rows[side], k, excluded, self.pruning.min_relative_product
            )
            codes.append(encode_pairs(result[side], result[other]))
            del index, result
            self.trim_heap()
        return codes

    def _compute_top_k(self, query_count: int, search_yield: float) -> int:
        """Return the number of candidates for each query, which falls with `query_count` and with `search_yield`."""
        config = self.config
        effort = np.clip(search_yield / config.full_search_yield, config.min_search_share, 1)
        share = config.full_search_query_count * effort / max(query_count, 1)
        return max(int(self.candidate_count * np.clip(share, config.min_search_share, 1)), 1)


@attrs.frozen(eq=False)
class DecoyBlocker(LinkBlocker):
    """Also keep the labeled pairs and each entity's runners-up, which target-decoy calibration is fitted on."""

    def get_eligible_masks(self, known: Links) -> list[np.ndarray]:
        """Return masks of all entities, as those of the `known` links are training examples."""
        return [np.ones(size, bool) for size in self.sizes]

    def _get_retained_mask(self, previous: ScoredPairs, labels: Labels) -> np.ndarray:
        """Return the mask of the `previous` pairs that stay candidates, with the decoys and the rejected pairs."""
        is_decoy = previous.is_top_k(previous.log_odds, self.config.decoy_pair_count)
        return super()._get_retained_mask(previous, labels) | is_decoy | previous.is_in(labels.rejected)

    def _merge_candidates(self, codes: list[np.ndarray], labels: Labels) -> CandidatePairs:
        """Return the distinct pairs among `codes` and `labels`."""
        return CandidatePairs.from_codes(*codes, encode_pairs(*labels.known.T), encode_pairs(*labels.rejected.T))
