"""Dual-AMN and native MSNEA, compared with edge-by-edge reference implementations."""

import dense_reference
import numpy as np
import polars as pl
import pytest
import torch
import torch.nn.functional as F

from mmea import Context, Embeddings, Graph, GraphPair, TorchBackend, View, Views
from mmea_baselines.dual_amn import DualAttention, HardNegatives
from mmea_baselines.guided import GuidedAttributes
from mmea_blocks.featurizers import Adjacency

pytestmark = pytest.mark.usefixtures("float64_default_dtype")


@pytest.fixture
def context():
    """Return a context in which a and x are linked, and d is isolated."""

    def build_graph(side, triples, facts, **options):
        edges = pl.DataFrame([list(triple) for triple in triples.split()], orient="row")
        return Graph.from_tables(
            side, edges, pl.DataFrame([f.split(":") for f in facts.split()], orient="row"), **options
        )

    left = build_graph(0, "arb asb bra crb cra", "a:p:0 b:p:-1 b:p:2 b:q:0001-06-01", entities=["d"])
    right = build_graph(1, "xty ytz", "x:u:1")
    seeds = np.array([[left.entities.index_of("a"), right.entities.index_of("x")]])
    return Context(GraphPair(left, right), seeds, {}, 12, TorchBackend(), torch.device("cpu"))


def test_dual_attention_equals_reference(context):
    encoder, size = DualAttention().eval(), len(context.pair)
    encoder.setup(Adjacency()(context.pair), context)
    triples = [t for h, r, t_ in context.triples().tolist() for t in ((h, r, t_), (t_, r + 3, h))]

    def apply_layer(x, v):
        rows = []
        for i in range(size):
            neighbours = sorted({t for h, _, t in triples if h == i})
            r = [
                F.normalize(encoder.relations[[k for h, k, t in triples if (h, t) == (i, j)]].sum(0), dim=0)
                for j in neighbours
            ]
            a = torch.stack([n @ v for n in r]).softmax(0) if neighbours else []
            rows.append(
                sum((w * (x[j] - 2 * (x[j] @ n) * n) for w, j, n in zip(a, neighbours, r, strict=True)), 0 * x[0])
            )
        return torch.stack(rows).tanh()

    def average_rows(table, members):
        return torch.stack([table[list(indices)].sum(0) / max(len(indices), 1) for indices in members])

    starts = [
        average_rows(encoder.entities, [{i} | {t for h, _, t in triples if h == i} for i in range(size)]),
        average_rows(encoder.relations, [{r for h, r, _ in triples if h == i} for i in range(size)]),
    ]
    branches = []
    for branch, start in enumerate(starts):
        first = apply_layer(start.tanh(), encoder.scoring[branch][0])
        x, proxy = (
            torch.cat([start.tanh(), first, apply_layer(first, encoder.scoring[branch][1])], 1),
            encoder.proxy[branch],
        )
        difference = x - (F.normalize(x) @ F.normalize(proxy).T).softmax(1) @ proxy
        gate = (difference @ encoder.gate[branch] + encoder.bias[branch]).sigmoid()
        branches.append(gate * x + (1 - gate) * difference)
    dense_reference.assert_same_values_and_gradients(
        encoder(torch.arange(size)).sin().sum(), torch.cat(branches, 1).sin().sum(), [*encoder.parameters()]
    )


@pytest.mark.parametrize(("hardest", "sharpness"), [(99, 1), (3, 30)])
def test_hard_negatives_equal_the_sum_over_all_entities(context, hardest, sharpness):
    loss, x = HardNegatives(hardest=hardest, sharpness=sharpness), torch.randn(7, 3, requires_grad=True)
    loss.setup(context)
    expected = 0
    for anchor, counterpart in ((0, 4), (2, 6), (4, 0), (6, 2)):
        losses = 1 + (x[anchor] - x[counterpart]).square().sum() - (x[anchor] - x).square().sum(1)
        losses = losses * torch.tensor([j not in (anchor, counterpart) for j in range(7)])
        expected += (sharpness * (losses - losses.mean().detach()) / losses.std(correction=0).detach()).logsumexp(0) / 2
    actual = loss(Views(torch.tensor([0, 2, 4, 6]), {}, lambda name, rows: x[rows]))["structure"]
    dense_reference.assert_same_values_and_gradients(actual, expected, [x], 1e-4)


@pytest.mark.parametrize("guided", [True, False])
def test_guided_attributes_match_worked_example(context, guided):
    fusion, names = GuidedAttributes(), [*context.pair.left.entities, *context.pair.right.entities]
    fusion.setup(context)
    image, rows = torch.randn(4, 12, requires_grad=True), torch.tensor([names.index(name) for name in "axbd"])
    views = fusion(Embeddings({"image" if guided else "structure": View((image,))}, rows))
    actual = views["facts"].tensor
    shared, expected = [(0, 0), (2, 1)], []  # the attributes p, q and u are 0, 1 and 2
    for m, facts in zip(F.normalize(image), (shared, shared, [(0, -1), (0, 2), (1, 1)], []), strict=True):
        c = [fusion.attributes[k] + torch.tensor(float(y)).sigmoid() * fusion.value for k, y in facts]
        c = torch.stack([*c, *[fusion.padding] * (3 - len(facts))])
        expected.append((c @ m * guided * (torch.arange(3) < len(facts))).softmax(0) @ c)
    torch.testing.assert_close(views["joint"].tensor, torch.cat([F.normalize(image), actual], 1))
    dense_reference.assert_same_values_and_gradients(
        actual.sin().sum(), torch.stack(expected).sin().sum(), [*fusion.parameters(), *[image] * guided]
    )
