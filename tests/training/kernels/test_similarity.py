import dense_reference
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmea import MMEAError, Similarity, SparseScores, mutual_best
from mmea.training.kernels import similarity


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(similarity, "BLOCK_SIZE", 64)
    monkeypatch.setattr(similarity, "TOP_K_GROUP_SIZE", 4)


@pytest.mark.parametrize("shape", [(1, 1), (3, 150), (150, 3), (131, 203)])
@pytest.mark.parametrize("noise", [0.1, 1.0, 10.0])
@pytest.mark.parametrize("bias", [0.0, 0.05, 1.0])
def test_ranks_and_top_k_equal_dense_reference(shape, noise, bias):
    centres = torch.randn(max(shape), 8)
    centres[1::7] = centres[0]
    x, y = (F.normalize(centres[:n] + noise * torch.randn(n, 8) * (torch.rand(n, 1) < 0.7), dim=1) for n in shape)
    rows, columns = (bias * torch.randn(n) for n in shape)
    scores, dense_scores = Similarity.of(x, y, 4).biased(rows, columns), x @ y.T + rows[:, None] + columns
    links = np.arange(min(shape))[:, None].repeat(2, 1)
    for actual, expected in ((scores, dense_scores), (scores.transposed(), dense_scores.T)):
        np.testing.assert_array_equal(actual.ranks(links), dense_reference.compute_ranks(expected, links))
        for k in (1, 3, 9):
            i, j, values = actual.top(k)
            np.testing.assert_allclose(values, expected.topk(min(k, expected.shape[1])).values.flatten(), atol=1e-5)
            np.testing.assert_allclose(values, expected[i, j], atol=1e-5)


def test_ties_get_the_mean_of_their_best_and_worst_rank():
    assert Similarity.of(torch.ones(2, 3), torch.ones(100, 3)).ranks(np.array([[0, 0], [1, 99]])).tolist() == [50.5] * 2


def test_sparse_scores_match_worked_example():
    scores = SparseScores(np.array([0, 0, 0, 1]), np.array([4, 1, 2, 1]), np.float32([0.5, 0.9, 0.5, 0.2]), (3, 6))
    assert scores.ranks(np.array([[0, 1], [0, 2], [0, 0], [1, 1], [2, 5]])).tolist() == [1, 2.5, 5, 1, 3.5]
    assert [a.tolist() for a in scores.top(1)[:2]] == [[0, 1], [1, 1]]
    assert [a.tolist() for a in mutual_best(scores)[:2]] == [[0], [1]]
    assert scores.among(np.array([1]), np.array([0, 1])).ranks(np.array([[0, 1]])).tolist() == [1]


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 0)])
def test_empty_side_returns_no_pairs(shape):
    assert len(mutual_best(Similarity.of(*(torch.randn(n, 3) for n in shape)))[0]) == 0


def test_non_finite_score_raises():
    with pytest.raises(MMEAError, match="not finite"):
        Similarity.of(torch.tensor([[torch.nan]]), torch.ones(1, 1))
    with pytest.raises(MMEAError, match="not finite"):
        SparseScores(np.array([0]), np.array([0]), np.float32([np.inf]), (1, 1))
