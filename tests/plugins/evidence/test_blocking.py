"""Test the inverted index against dense algebra, and the blockers on small key matrices."""

import numpy as np
import pytest
import scipy.sparse as sp

from mmea_evidence.blocking.config import BlockingConfig
from mmea_evidence.blocking.deduplication import DeduplicationBlocker
from mmea_evidence.blocking.inverted_index import InvertedIndex
from mmea_evidence.blocking.linking import DecoyBlocker, LinkBlocker
from mmea_evidence.pairs import Labels, Resolution, ScoredPairs, Step

CONFIG = BlockingConfig()
NO_PAIRS = Resolution().pairs


class FixedKeys:
    def __init__(self, keys):
        self.keys = sp.csr_array(np.array(keys, np.float32))

    def build_keys(self, row_masks=()):
        return self.keys, self.keys


def list_pairs(ends):
    return sorted(zip(ends[0].tolist(), ends[1].tolist(), strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_search_is_exact_within_its_budget(seed):
    rng = np.random.default_rng(seed)
    queries, targets = (rng.random((size, 25), np.float32) * (rng.random((size, 25)) < 0.2) for size in (12, 15))
    target_weights = rng.integers(3, size=15).astype(np.float32)
    products = queries @ targets.T * target_weights
    expected = np.nonzero((products >= np.sort(products)[:, [-5]]) & (products > 0))
    index = InvertedIndex(sp.csr_array(targets), CONFIG, target_weights)
    assert list_pairs(index.find_top_k(sp.csr_array(queries), np.arange(12), 5)) == list_pairs(expected)


def test_search_skips_excluded_pairs():
    index = InvertedIndex(sp.csr_array(np.float32([[3], [2], [1]])), CONFIG)
    arguments = sp.csr_array(np.float32([[1]])), np.array([0]), 1
    assert index.find_top_k(*arguments).target_rows.tolist() == [0]
    assert index.find_top_k(*arguments, excluded=sp.csr_array(np.float32([[1, 0, 0]]))).target_rows.tolist() == [1]


def test_search_skips_targets_below_relative_product():
    index = InvertedIndex(sp.csr_array(np.array([[10, 1], [6, 2], [4, 0]], np.float32)), CONFIG)
    result = index.find_top_k(sp.csr_array(np.eye(2, dtype=np.float32)), np.arange(2), 3, min_relative_product=0.55)
    assert list_pairs(result) == [(0, 0), (0, 1), (1, 1)]


@pytest.mark.parametrize(
    ("blocker_class", "expected"), [(LinkBlocker, [(2, 2)]), (DecoyBlocker, [(0, 0), (1, 1), (2, 2)])]
)
def test_only_decoy_blocker_keeps_labeled_pairs(blocker_class, expected):
    step = Step(Labels(known=np.array([[0, 0]]), rejected=np.array([[1, 1]])), anchors=None)
    candidates = blocker_class(CONFIG, (3, 3), 5).find_candidates(FixedKeys(np.eye(3)), NO_PAIRS, step)
    assert list_pairs(candidates.ends) == expected


def test_second_search_reaches_further_down_for_unsettled_entities_only():
    keys = FixedKeys([[2, 1, 0, 0], [1, 2, 0, 0], [0, 0, 2, 1], [0, 0, 1, 2]])
    rows = np.arange(4, dtype=np.int32)
    previous = ScoredPairs(rows, rows, np.ones(4, np.float32), np.float32([0.2, 0.2, 0.9, 0.9]))
    candidates = LinkBlocker(CONFIG, (4, 4), 1).find_candidates(keys, previous, Step(Labels(), anchors=None))
    assert list_pairs(candidates.ends) == [(0, 0), (0, 1), (1, 0), (1, 1), (2, 2), (3, 3)]


def test_record_gets_candidates_from_each_source():
    sources = np.array([0] * 20 + [1])
    keys = FixedKeys([[1.0]] * 20 + [[0.1]])
    candidates = DeduplicationBlocker(CONFIG, sources, 10).find_candidates(keys, NO_PAIRS, Step(Labels(), anchors=None))
    assert (candidates.left < candidates.right).all()
    assert {(row, 20) for row in range(20)} <= set(list_pairs(candidates.ends))
