"""The candidates of a batch of new entities, and the model that scores them.

If every comparator has a memory, the run stores those and every entity's blocking keys. A batch then searches these
keys, and is compared within an excerpt of itself and its candidates. Otherwise the whole graphs are compared again.
"""

import zlib
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mmea import Addition, State, Task
from mmea_evidence import serialization
from mmea_evidence.blocking.inverted_index import InvertedIndex
from mmea_evidence.comparison.features import SourceComparison
from mmea_evidence.matcher_config import MatcherConfig
from mmea_evidence.pairs import CandidatePairs, WeightedPairs
from mmea_evidence.sparse_ops.arrays import F32, encode_pairs, mask_rows, sort_unique
from mmea_evidence.sparse_ops.kernels import mask_top_k_by_group

MIN_KEY_WIDTH = 2**18
"""Keys are hashed into at least this many columns, so that those of later entities need no new ones."""
NO_ROWS = np.zeros(0, np.int64)


class BatchCandidates(NamedTuple):
    """The candidate pairs of a batch."""

    task: Task
    """On the whole graphs, or on an excerpt."""
    model: serialization.StoredModel
    local_pairs: CandidatePairs
    """As rows of `task`."""
    pairs: CandidatePairs
    """The same pairs as rows of the whole graphs."""
    build_state: Callable[[], State]
    """Returns the stored state with all that later batches need of this one."""


def serialize_index(comparison: SourceComparison, task: Task) -> State:
    """Return what excerpts need of `comparison`; nothing if a relation or a comparator needs all of `task`."""
    if any(len(graph.triples) for graph in task.pair.graphs):
        return {}
    memories = {name: comparator.memory() for name, comparator in comparison.comparators.items()}
    key_hashes = _get_key_hashes(comparison)
    if not (all(memories.values()) and key_hashes):
        return {}
    keys = _build_hashed_keys(comparison, max(MIN_KEY_WIDTH, 2 * sum(map(len, key_hashes.values()))))
    # Within one graph, only the right keys are ever searched.
    searched_keys = {1: keys[1]} if len(task.sources) else dict(enumerate(keys))
    return serialization.serialize_memories(memories) | serialization.serialize_blocking_keys(searched_keys)


def _get_key_hashes(comparison: SourceComparison) -> dict[str, np.ndarray]:
    """Return a hash for each key column, by the name of each source of `comparison` that can name its columns."""
    hashes = {name: comparator.key_names() for name, comparator in comparison.comparators.items()}
    return {name: values + zlib.crc32(name.encode()) for name, values in hashes.items() if values is not None}


def _build_hashed_keys(comparison: SourceComparison, width: int) -> list[sp.csr_array]:
    """Return each side's keys from `comparison`, in `width` columns that are the same for any excerpt."""
    key_hashes = _get_key_hashes(comparison)
    columns = (np.concatenate([[0], *key_hashes.values()]) % width).astype(np.int32)
    return [
        sp.csr_array((keys.data, columns[keys.indices], keys.indptr), (keys.shape[0], width))
        for keys in comparison.build_keys(source_names=key_hashes)
    ]


class IncrementalBlocker:
    """Find the candidates of batches among the entities of the run whose matcher stored `state`."""

    def __init__(self, config: MatcherConfig, state: State) -> None:
        self.config = config
        self.state = state
        self.keys = serialization.load_blocking_keys(state)
        self._get_index = cache(lambda side: InvertedIndex(self.keys[side], config.blocking))

    def find_candidates(self, addition: Addition, is_compared: np.ndarray) -> BatchCandidates:
        """Return the candidates of those new entities of `addition` that are in the mask `is_compared`."""
        if self.keys and not len(addition.batch.triples):
            return self._search_stored_keys(addition, is_compared)
        return self._search_whole_graphs(addition, is_compared)

    def _search_stored_keys(self, addition: Addition, is_compared: np.ndarray) -> BatchCandidates:
        """Return the candidates of `addition` from the stored keys, to be compared within an excerpt."""
        side = addition.side
        batch_pair = addition.excerpt((NO_ROWS, NO_ROWS)).pair
        batch_comparison = serialization.load_excerpt_comparison(self.config, batch_pair, self.state)
        batch_keys = _build_hashed_keys(batch_comparison, self.keys[1].shape[1])
        batch_keys = [mask_rows(keys, is_compared) if keys.shape[0] else keys for keys in batch_keys]
        pairs = CandidatePairs.from_codes(
            self._search_batch(addition, batch_keys[side], batch_keys[1], self._get_index(1 - side))
        )
        if addition.source is None:
            stored_rows = sort_unique(pairs.ends[1 - side])
            task = addition.excerpt((stored_rows, NO_ROWS) if side else (NO_ROWS, stored_rows))
            left_rows, right_rows = (stored_rows, addition.new) if side else (addition.new, stored_rows)
        else:
            stored_rows = sort_unique(pairs.left[pairs.left < addition.old])
            task = addition.excerpt((stored_rows, stored_rows))
            left_rows = right_rows = np.r_[stored_rows, addition.new]
        local_pairs = CandidatePairs(
            np.searchsorted(left_rows, pairs.left).astype(np.int32),
            np.searchsorted(right_rows, pairs.right).astype(np.int32),
        )

        def build_state() -> State:
            matrices = {
                key_side: sp.vstack([keys, batch_keys[key_side]], "csr") for key_side, keys in self.keys.items()
            }
            return self.state | serialization.serialize_blocking_keys(matrices)

        model = serialization.load_excerpt_model(self.config, task.pair, self.state)
        return BatchCandidates(task, model, local_pairs, pairs, build_state)

    def _search_whole_graphs(self, addition: Addition, is_compared: np.ndarray) -> BatchCandidates:
        """Return the candidates of `addition` from comparators that are fitted on the whole graphs again."""
        side = addition.side
        task = addition.whole()
        state = serialization.refit_source_states(self.state, self.config.sources, task)
        target_weights = np.ones(task.pair.sizes[1 - side], F32)
        if addition.source is not None:
            target_weights[addition.new] = 0
            state |= serialization.serialize_anchors(_add_self_anchors(serialization.load_anchors(state), task))
        model = serialization.load_model(self.config, task.pair, state)
        codes = []
        # Each source is searched apart, since no later iteration makes up for what a vague one crowds out.
        for source_name in model.comparison.comparators:
            keys = model.comparison.build_keys(source_names=[source_name])
            index = InvertedIndex(keys[1 - side], self.config.blocking, target_weights)
            queries = mask_rows(keys[side][addition.new], is_compared)
            batch_targets = queries if addition.source is None else mask_rows(keys[1][addition.new], is_compared)
            codes.append(self._search_batch(addition, queries, batch_targets, index))
        pairs = CandidatePairs.from_codes(*codes)
        return BatchCandidates(task, model, pairs, pairs, lambda: state)

    def _search_batch(
        self, addition: Addition, queries: sp.csr_array, batch_targets: sp.csr_array, index: InvertedIndex
    ) -> np.ndarray:
        """Return the codes of the best pairs of `queries` in `index` and, for clusters, among `batch_targets`.

        The two are searched apart, so that many new copies of a record do not crowd out the stored one.
        """
        new_rows = addition.new
        query_rows = np.arange(len(new_rows))
        k = self.config.record_candidate_count
        stored = index.find_top_k(queries, query_rows, k)
        first, second = new_rows[stored.query_rows], stored.target_rows
        if addition.source is None:
            return encode_pairs(second, first) if addition.side else encode_pairs(first, second)
        if len(new_rows) > 1:
            inner = InvertedIndex(batch_targets, self.config.blocking).find_top_k(queries, query_rows, k + 1)
            is_best = mask_top_k_by_group(
                np.r_[inner.query_rows, stored.query_rows], np.r_[inner.products, stored.products], k + 1
            )
            is_kept = is_best[: len(inner.products)] & (inner.query_rows != inner.target_rows)
            first = np.r_[first, new_rows[inner.query_rows[is_kept]]]
            second = np.r_[second, new_rows[inner.target_rows[is_kept]]]
        return encode_pairs(np.minimum(first, second), np.maximum(first, second))


def _add_self_anchors(anchors: WeightedPairs, task: Task) -> WeightedPairs:
    """Return `anchors` with each entity of `task` that has a triple as its own counterpart."""
    rows = np.setdiff1d(np.flatnonzero(task.pair.left.degrees), anchors.left[anchors.left == anchors.right])
    return anchors.concatenate(WeightedPairs.from_links(np.c_[rows, rows]))
