import dense_reference
import numpy as np
import polars as pl
import pytest
import torch
import torch.nn.functional as F

from mmea import Context, Graph, GraphPair, View, Views, resolve
from mmea.training.kernels import tiles
from mmea_baselines.eva import NCA
from mmea_baselines.mclea import Distillation
from mmea_baselines.msnea import InnerProduct

pytestmark = pytest.mark.usefixtures("float64_default_dtype")


def compute_terms(loss, rows, **views):
    return resolve(loss(Views(torch.arange(rows), {name: lambda v=v: v for name, v in views.items()}, None)))


def test_nca_equals_its_equation(monkeypatch):
    monkeypatch.setattr(tiles, "CPU_TILE_SIZE", 4)
    x = torch.randn(18, 5, requires_grad=True)
    left, right = F.normalize(x, dim=1).chunk(2)
    s = left @ right.T
    e = (5 * s).exp() * (1 - torch.eye(9))
    expected = (e.sum(0).log1p() / 5 + e.sum(1).log1p() / 5 - 10 * s.diag().relu().log1p()).mean()
    dense_reference.assert_same_values_and_gradients(
        compute_terms(NCA(alphas={"joint": 5}), 18, joint=x)["joint"], expected, [x]
    )


def test_distillation_averages_over_cells_and_detaches_teacher():
    x, joint = (torch.randn(10, 4, requires_grad=True) for _ in range(2))
    actual = compute_terms(Distillation(), 10, joint=View((joint,)), embedding={"m": x})["m"]
    dense_reference.assert_same_values_and_gradients(
        actual, 0.1 * dense_reference.compute_distillation(x, joint, 4.0) / 10, [x, joint]
    )


def test_inner_product_equals_its_equation():
    x = torch.randn(12, 4, requires_grad=True)
    s = x[:6] @ x[6:].T
    expected = ((s * (1 - torch.eye(6))).square().sum() + (2 - s.diag()).relu().square().sum()) / 36
    dense_reference.assert_same_values_and_gradients(
        compute_terms(InnerProduct(raw=["joint"]), 12, joint=x)["joint"], expected, [x]
    )


def test_triples_are_copied_across_the_seeds():
    pair = GraphPair(
        *(Graph.from_tables(n, pl.DataFrame([list(t)], orient="row")) for n, t in enumerate(["arb", "xsy"]))
    )
    names = [*pair.left.entities, *pair.right.entities]
    triples = Context(pair, None, {}, 1, None, None).triples(np.array([[names.index("a"), names.index("y") - 2]]))
    actual = [names[h] + "rs"[r] + names[t] for h, r, t in triples]
    assert actual == ["arb", "xsy", "yrb", "xsa"]


def test_corrupted_triple_differs_at_one_end_and_is_not_known(build_model):
    loss = build_model("msnea")[0].losses["translation"]
    corrupted = loss.corrupt_triples(loss.triples)
    changed = corrupted != loss.triples
    assert (changed.sum(1) == 1).all() and not changed[:, 1].any()
    assert not set(map(tuple, corrupted.tolist())) & set(map(tuple, loss.triples.tolist()))
    assert torch.equal(corrupted[changed] >= loss.sizes[0], loss.triples[:, 1] >= loss.left_relation_count)


def test_sparse_and_dense_features_give_equal_translation_loss(build_model):
    model, _ = build_model("msnea", **{"losses.translation.also": ["attribute"]})
    loss, views, terms = model.losses["translation"], model.build_views(torch.arange(20)), []
    for rows in (bags := loss.vectors["attribute"], torch.tensor(bags.toarray())):
        loss.vectors["attribute"] = rows
        torch.manual_seed(0)
        terms.append(loss(views)["attribute"])
    assert terms[0] == terms[1] > 0
