import sys

import numpy as np
import pytest
import torch

import mmea
from mmea.training.kernels import index, similarity
from mmea_blocks.matchers import CSLS


@pytest.fixture(autouse=True)
def lower_index_threshold(monkeypatch):
    monkeypatch.setattr(similarity, "INDEX_MIN_ENTITY_COUNT", 100)


@pytest.mark.skipif(sys.platform == "darwin", reason="faiss is not used on macOS")
def test_index_recalls_best_candidates_and_ranks_stay_exact():
    centres = torch.randn(40, 30).repeat(75, 1) + 0.5 * torch.randn(3000, 30)
    x, y = (mmea.unit(centres + 0.3 * torch.randn_like(centres)) for _ in range(2))
    with similarity.force_exact_search.set(True):
        exact = CSLS().compare(x, y)
    approximate = CSLS().compare(x, y)
    assert approximate.indexed and approximate.transposed().indexed and not exact.indexed
    assert (approximate.top(1)[1] == exact.top(1)[1]).mean() >= 0.99 and np.isfinite(approximate.top(20)[2]).all()
    links, rebiased = (
        np.stack([np.arange(3000), np.arange(3000) // 2], 1),
        exact.biased(approximate.rows.bias, approximate.columns.bias),
    )
    np.testing.assert_allclose(approximate.ranks(links), rebiased.ranks(links), atol=0.5)


def test_unclustered_vectors_fall_back_to_exact_search():
    assert not mmea.Similarity.of(*mmea.unit(torch.randn(2, 2000, 64))).indexed


def test_missing_indices_are_filled_with_unlisted_rows():
    assert index._fill_missing_indices(torch.tensor([[1, 9, -1, -1], [-1] * 4])).tolist() == [
        [1, 9, 0, 2],
        [0, 1, 2, 3],
    ]


def test_predict_uses_index_and_metrics_do_not(fit_small_recipe, monkeypatch):
    index_calls = []
    monkeypatch.setattr(similarity, "find_nearest_neighbours", lambda *arguments: index_calls.append(1))
    run = fit_small_recipe("eva", protocol="strict", **{"data.reader.entities": 2500, "epoch_scale": 0.002})
    mmea.evaluate(run.folder)
    assert not index_calls
    mmea.predict(run.folder)
    assert index_calls


def test_macos_uses_exact_search_without_faiss(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setitem(vars(index), "faiss", None)
    monkeypatch.setattr(similarity, "INDEX_MIN_ENTITY_COUNT", 100)
    left, right = torch.randn(2, 400, 8)
    scores = similarity.Similarity.of(left, right, 3)
    assert torch.equal(scores.rows.neighbours, (left @ right.T).topk(3).indices)
