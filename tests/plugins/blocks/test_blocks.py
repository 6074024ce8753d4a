import logging
import math

import attrs
import dense_reference
import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
import torch
import torch.nn.functional as F

from mmea import Features, Graph, GraphPair, MMEAError, Seeds, Stage, no_links
from mmea.training.optimiser import AdamW
from mmea_blocks import featurizers, imputers, matchers, schedules, weightings


@pytest.fixture
def pair():
    """Return a left graph with a-b twice, b-c, a loop at c and an isolated d, and the right graph x-y."""

    def build_graph(side, triples, facts, **options):
        tables = (pl.DataFrame([list(row) for row in rows.split()], orient="row") for rows in (triples, facts))
        return Graph.from_tables(side, *tables, **options)

    return GraphPair(build_graph(0, "arb bsa brc csc", "ap1 ap2 bq1", entities=["d"]), build_graph(1, "xry", "xp3"))


def get_rows_by_entity(pair, values):
    rows = values.toarray() if sp.issparse(values) else values
    return dict(zip([*pair.left.entities, *pair.right.entities], rows.tolist(), strict=True))


def test_bags_match_worked_example(pair):
    relations = get_rows_by_entity(pair, featurizers.RelationBag(size=3)(pair).values)
    assert [relations[name] for name in "bcdx"] == [[2, 1, 0], [1, 2, 0], [0, 0, 0], [1, 0, 0]]
    attributes = featurizers.AttributeBag(size=1)(pair)
    assert [get_rows_by_entity(pair, attributes.values)[name] for name in "abx"] == [[1], [0], [1]]
    assert attributes.present.sum() == 2


def test_adjacency_counts_triples_and_has_one_loop_each(pair):
    rows = get_rows_by_entity(pair, featurizers.Adjacency()(pair).values)
    matrix = {name: dict(zip(rows, row, strict=True)) for name, row in rows.items()}
    assert [matrix[a][b] for a, b in ("ab", "ba", "cb", "cc", "dd", "ac", "ax")] == [2, 2, 1, 1, 1, 0, 0]


def test_name_ngrams_stay_inside_words(pair):
    names = (pl.Series(["Ab ab", None, "abc", ""]), pl.Series(["AB", "b"]))
    named = GraphPair(*(attrs.evolve(graph, names=n) for graph, n in zip(pair.graphs, names, strict=True)))
    features = featurizers.NameNgrams(size=3)(named)
    assert features.values.toarray().tolist() == [[2, 0, 0], [0, 0, 0], [1, 0, 1], [0, 0, 0], [1, 0, 0], [0, 1, 0]]
    assert featurizers.NameNgrams()(pair) is None


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_imputers_match_worked_example(pair, storage):
    inputs = [{"a": 2, "c": 4, "x": 9}.get(name, 0) for name in (*pair.left.entities, *pair.right.entities)]
    features = Features(storage(np.float32(inputs)[:, None]), np.array(inputs) > 0)
    for imputer, expected in (
        (imputers.Zero, [2, 0, 0, 0]),
        (imputers.Mean, [2, 5, 5, 5]),
        (imputers.Neighbours, [2, 3, 5, 9]),
    ):
        filled = get_rows_by_entity(pair, imputer().fill(features, pair).values)
        assert [filled[name][0] for name in "abdy"] == expected


def test_random_normal_follows_each_coordinate_of_the_real_rows(pair):
    values = np.zeros((5000, 2), np.float32)
    values[:2] = [[1, 7], [5, 7]]
    filled = imputers.RandomNormal().fill(Features(values, values.any(1)), pair).values
    np.testing.assert_allclose([filled.mean(0), filled.std(0)], [[3, 7], [2, 0]], atol=0.1)


def test_masked_rows_affect_neither_loss_nor_embeddings(build_model):
    model, links = build_model("umaea", **{"imputers.image": "mask"})
    model.enter_stage(Stage(without=["imputers"]))
    before = model(links)[0], model.embed()
    model.encoders["image"].rows[~model.present["image"]] = 7.0
    torch.testing.assert_close((model(links)[0], model.embed()), before)


def test_gcn_equals_dense_reference(build_model, float64_default_dtype):
    model, _ = build_model("eva")
    gcn, a = model.encoders["structure"], torch.tensor(model.context.features["structure"].values.toarray()).double()
    a, rows = a / a.sum(1, keepdim=True).sqrt() / a.sum(0).sqrt(), torch.tensor([9, 2, 2, 200])
    dense_reference.assert_same_values_and_gradients(
        gcn(rows), gcn.maps[1](a @ gcn.maps[0](a @ gcn.table).relu())[rows], [*gcn.parameters()], 1e-5
    )


def test_weightings_match_worked_example():
    uncertainty, automatic, terms = weightings.Uncertainty(), weightings.Automatic(), {"b": torch.tensor(8.0)}
    for weighting in (uncertainty, automatic):
        weighting.setup(["a", "b"])
        weighting.scalars.data[1] = 2
    assert uncertainty(terms).item() == pytest.approx(8 / math.e**2 + 2)
    assert automatic(terms).item() == pytest.approx(1 + math.log(5))


def generate_noisy_pair(n, noise):
    x = torch.randn(n, 16)
    return (F.normalize(x + noise * torch.randn_like(x), dim=1) for _ in range(2))


def test_csls_and_sinkhorn_ranks_equal_dense_reference():
    (x, y), links = generate_noisy_pair(60, 0.7), np.arange(60)[:, None].repeat(2, 1)
    np.testing.assert_array_equal(
        matchers.CSLS().compare(x, y).ranks(links),
        dense_reference.compute_ranks(dense_reference.compute_csls(x, y, 3), links),
    )
    plan = (x @ y.T).double() / 0.02
    for _ in range(100):
        plan = plan.log_softmax(1).log_softmax(0)
    np.testing.assert_array_equal(
        matchers.Sinkhorn().compare(x, y).ranks(links), dense_reference.compute_ranks(plan, links)
    )


def test_mutual_best_is_one_to_one():
    rows, columns, _ = matchers.MutualBest().compare(*generate_noisy_pair(200, 1.0)).top(5)
    assert 20 < len(rows) == len(set(rows)) == len(set(columns)) < 200


def test_pair_must_pass_every_check_of_its_window(caplog):
    schedule, seeds, x = schedules.Iterative(every=1, checks=2, window=3), Seeds(np.array([[0, 0]])), torch.eye(4)
    orders = {2: [0, 1, 3, 2], 3: [0, 1, 2, 3], 5: [0, 1, 3, 2], 6: [0, 1, 2, 3]}
    with caplog.at_level(logging.INFO, "mmea"):
        for epoch in range(1, 7):
            seeds = schedule.grow(seeds, range(epoch, epoch + 1), lambda epoch=epoch: (x, x[orders[epoch]]))
            assert seeds.links.tolist() == [[0, 0], [1, 1]][: 1 + (epoch >= 3)]
    assert "adds no pair" in caplog.messages[-1]


def test_self_training_continues_without_unlinked_entities():
    seeds = schedules.Iterative().grow(Seeds(np.array([[0, 0]])), range(1, 101), lambda: (torch.eye(1), torch.eye(1)))
    assert seeds.links.tolist() == [[0, 0]]


def test_seed_free_start_selects_best_disjoint_pairs():
    x, y = torch.tensor([[1.0, 0], [0.9, 0.1], [0, 0.3]]), torch.tensor([[1.0, 0], [0.5, 0.5], [0, 0.1]])
    assert schedules.select_disjoint_pairs(x, y, 2).tolist() == [[0, 0], [1, 1]]


def test_seed_free_start_reads_no_known_link(build_model):
    context, schedule = build_model("eva")[0].context, schedules.Staged(start_from="image", start_links=20)
    links = schedule.start(context)
    assert len(links) == 20 and np.array_equal(links, schedule.start(attrs.evolve(context, seeds=no_links())))
    assert context.pair.left.images.present[links[:, 0]].all()


@pytest.mark.parametrize("name", ["gat", "gcn"])
def test_sparse_step_updates_only_its_neighbourhood_and_equals_dense_step(build_model, name):
    tables, entities = [], torch.tensor([3, 7, 3])
    for sparse in (False, True):
        encoder = build_model("mclea", **{"encoders.structure": {"use": name, "sparse": sparse}})[0].encoders[
            "structure"
        ]
        before = encoder.table.detach().clone()
        optimiser = AdamW()([{"params": encoder.parameters(), "weight_decay": 0}])
        for _ in range(2):
            optimiser.zero_grad()
            encoder(entities).square().sum().backward()
            assert encoder.table.grad.is_sparse == sparse
            for gradient in AdamW().gradients(optimiser.param_groups):
                gradient.mul_(0.5)
            optimiser.step()
        tables.append((encoder.table.detach() - before, optimiser.state[encoder.table]["exp_avg"]))
    torch.testing.assert_close(*tables)
    assert 0 < tables[1][0].any(1).sum() < len(before)


def test_neighbour_sampling_is_unbiased_and_training_only(build_model):
    unsampled, sampled = (
        build_model("eva", **{"encoders.structure": {"layers": 1, "fanout": n}})[0].encoders["structure"]
        for n in (None, 2)
    )
    hubs = unsampled.graph.offsets.diff().topk(3).indices
    with torch.no_grad():
        assert torch.equal(sampled.eval()(hubs), unsampled(hubs))
        draws = sampled.train()(hubs.repeat(4000)).unflatten(0, (4000, 3))
        torch.testing.assert_close(draws.mean(0), unsampled(hubs), atol=0.01, rtol=0)
    assert draws.std(0).mean() > 0.01 and len(sampled.sample_neighbourhoods(hubs.repeat(100))[1][0][0].rows) < 300 * 3.5


@pytest.mark.parametrize("learned", [False, True])
def test_concatenation_starts_with_the_given_weights(build_model, learned):
    model, _ = build_model(
        "msnea", **{"fusions.global": {"learned": learned, "start": {"attribute": 0.5, "image": 2.5}}}
    )
    assert model.compute_modality_weights() == pytest.approx({"structure": 0.25, "attribute": 0.125, "image": 0.625})


def test_initial_weight_of_unknown_modality_raises(build_model):
    with pytest.raises(MMEAError, match=r"fusions\.global.*atribute"):
        build_model("msnea", **{"fusions.global.start.atribute": 2})
