import math

import dense_reference
import pytest
import scipy.sparse as sp
import torch

from mmea import Backend, Edges
from mmea.core.builder import build_options
from mmea.core.registry import Registry


@pytest.fixture(params=["torch", "torch_sparse"])
def backend(request, float64_default_dtype):
    if request.param == "torch_sparse":
        pytest.importorskip("torch_scatter")  # torch_sparse imports only through the backend
    return build_options(Backend, request.param, Registry())


def test_softmax_of_large_logits_does_not_overflow(backend):
    edges = Edges.from_scipy(sp.csr_array([[1, 1, 0], [0, 0, 0], [0, 0, 1]]))
    weights = backend.softmax(edges, torch.tensor([1000, 1000 + math.log(3), -1000]))
    assert weights.tolist() == pytest.approx([0.25, 0.75, 1])


def test_attention_equals_dense_reference(backend):
    matrix = sp.random_array((30, 40), density=0.08, rng=0)
    rows = torch.tensor([5, 5, *range(29, 8, -1)])
    edges, used_columns = Edges.from_scipy(matrix).take(rows).compact()
    pattern = torch.tensor(matrix.toarray() != 0)[rows]
    assert not pattern.any(1).all() and len(used_columns) < 40
    logits, x = torch.randn(len(rows), 40, requires_grad=True), torch.randn(40, 7, requires_grad=True)
    scores = logits.exp() * pattern
    actual = backend.aggregate(edges, backend.softmax(edges, logits[pattern]), x[used_columns])
    dense_reference.assert_same_values_and_gradients(
        actual, scores / scores.sum(1, keepdim=True).clamp_min(1e-30) @ x, [logits, x]
    )


@pytest.mark.parametrize("recipe", ["umaea", "eva"])
def test_torch_sparse_trains_to_the_same_embeddings(fit_small_recipe, recipe):
    pytest.importorskip("torch_scatter")  # torch_sparse imports only through the backend
    default, second = (fit_small_recipe(recipe, name, backend=name).state["left"] for name in ("torch", "torch_sparse"))
    assert abs(default - second).max() < 1e-3
