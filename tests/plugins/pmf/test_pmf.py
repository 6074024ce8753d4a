import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import mmea
from mmea import Embeddings, Moment, View, Views, resolve
from mmea_blocks.matchers import CSLS
from mmea_pmf.parts import CrossModal, Freezing, Gated

E = math.e


def make_unit_vectors(*degrees):
    angles = torch.deg2rad(torch.tensor(degrees, dtype=torch.float32))
    return torch.stack([angles.cos(), angles.sin()], 1)


def compute_terms(loss, h, gates):
    gates = {name: torch.tensor(gate)[:, None].float() for name, gate in gates.items()}
    declared_terms = loss(Views(torch.arange(4), {"embedding": lambda: h, "gate": lambda: gates}, None))
    return {name: float(value) for name, value in resolve(declared_terms).items()}


@pytest.fixture
def fusion():
    """Return a fusion of three entities per graph, of which the last has no image."""
    present = {"image": np.arange(6) < 5, "attribute": np.zeros(6, bool)}
    features = {name: mmea.Features(None, mask) for name, mask in present.items()}
    fusion = Freezing()
    fusion.setup(SimpleNamespace(modalities=[*features], features=features, pair=SimpleNamespace(sizes=(3, 3))))
    return fusion


def test_gates_close_permanently_below_threshold(fusion):
    # The link 0-3 has a cosine of .5. Entity 1 has .94 to entity 4. Entity 2 is like the seed 3 alone.
    h = make_unit_vectors(0, 180, 60, 60, 200, 270)

    def update_gates(elapsed, h=h, stage="1"):
        fusion.begin_epoch(Moment(stage, 1, elapsed, np.array([[0, 0]]), lambda name: h))
        return fusion.gates.T.tolist()

    assert update_gates(9) == update_gates(30, stage="2") == [[1, 1, 1, 1, 1, 0], [1] * 6]
    assert update_gates(18) == [[1, 1, 0, 1, 1, 0], [1, 1, 0, 1, 1, 0]]  # .1 x 1.2^8 = .43
    assert update_gates(19) == [[0, 1, 0, 0, 1, 0], [1, 1, 0, 1, 1, 0]]  # .52
    assert (
        update_gates(49) == update_gates(49, make_unit_vectors(*[0] * 6)) == [[0, 1, 0, 0, 1, 0], [1, 1, 0, 1, 1, 0]]
    )  # no higher than .9


def test_threshold_stops_at_its_ceiling(fusion):
    fusion.ceiling = 0.45
    fusion.begin_epoch(Moment("1", 1, 49, np.array([[0, 0]]), lambda name: make_unit_vectors(0, 180, 60, 60, 200, 270)))
    assert fusion.gates[:, 0].tolist() == [1, 1, 0, 1, 1, 0]


def test_relevance_precheck_equals_exhaustive_search():
    fusion, h = Freezing(), mmea.unit(torch.randn(1500, 8))
    fusion.sizes, cosines = (700, 800), h[:700] @ h[700:].T
    expected = torch.cat([cosines.amax(1), cosines.amax(0)]) > 0.9
    assert 0.2 < expected.float().mean() < 0.8 and torch.equal(
        fusion.find_relevant_entities(h, mmea.no_links(), 0.9), expected
    )


def test_joint_vector_is_not_rescaled(fusion, build_model):
    views = {"image": View((3 * make_unit_vectors(0, 0),)), "attribute": View((make_unit_vectors(90, 90),))}
    joint = fusion(Embeddings(views, torch.tensor([5, 0])))["joint"].tensor
    torch.testing.assert_close(joint, torch.tensor([[0.0, 0, 0, 1], [1, 0, 0, 1]]))
    assert set(build_model("pmf")[0].embed()[0].square().sum(1).round().tolist()) == {3, 4}


def test_closed_gate_zeroes_its_anchor_but_keeps_the_divisor():
    # Each anchor has its counterpart at cosine 1 and two negatives at 0.
    actual = compute_terms(Gated(temperature=1), {"image": make_unit_vectors(0, 90, 0, 90)}, {"image": [1, 1, 0, 1]})
    assert actual == {"image": pytest.approx(3 / 4 * math.log((E + 2) / E))}


def test_cross_modal_loss_matches_worked_example():
    h = {"relation": make_unit_vectors(0, 90, 0, 0), "image": make_unit_vectors(0, 90, 0, 90)}
    actual = compute_terms(
        CrossModal(temperature=1, visual_beta=30), h, {"relation": [1, 1, 1, 1], "image": [1, 1, 0, 1]}
    )
    # Left: two anchors with cosines 1 and 0. Right: one open anchor, whose two cosines are equal.
    assert actual == {"image-relation": pytest.approx(30 * 0.1 * (2 * math.log((E + 1) / E) + math.log(2)) / 2)}


def test_csls_twice_ranks_as_the_dense_formula():
    x, y = torch.randn(40, 5), torch.randn(50, 5)
    s = x @ y.T
    for _ in range(2):
        s = 2 * s - s.topk(3, 1).values.mean(1, keepdim=True) - s.topk(3, 0).values.mean(0, keepdim=True)
    np.testing.assert_allclose(CSLS(times=2).compare(x, y).top(4)[2], s.topk(4).values.flatten() / 4, atol=1e-5)
