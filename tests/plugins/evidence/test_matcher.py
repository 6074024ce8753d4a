"""Test the evidence matcher as a whole, on generated graphs."""

import attrs
import numpy as np
import pytest
import scipy.sparse as sp

import mmea
from mmea_evidence.sparse_ops import arrays

WITHOUT_IMAGES = {"sources": {"pictures": None}}


def transform_triples(pair, transform):
    return mmea.GraphPair(*(attrs.evolve(graph, triples=transform(graph.triples)) for graph in pair.graphs))


@pytest.fixture(scope="module")
def baseline(demo_data, fit_matcher):
    return fit_matcher(demo_data[0], demo_data[1], **WITHOUT_IMAGES)


def test_each_further_modality_improves_hits(demo_data, fit_matcher):
    pair, known, test_links = transform_triples(demo_data[0], lambda triples: triples[::3]), *demo_data[1:]
    structure = fit_matcher(pair, known, **WITHOUT_IMAGES).compute_hits(test_links)
    images, text = (
        fit_matcher(pair, known, recipe).compute_hits(test_links) for recipe in ("evidence", "evidence_text")
    )
    assert 0.2 < structure < images < text and text >= 0.95


def test_shuffled_images_give_the_result_without_images(demo_data, fit_matcher, baseline):
    pair, known, test_links = demo_data
    images = pair.left.images
    order = np.random.default_rng(0).permutation(len(pair.left))
    left = attrs.evolve(pair.left, images=mmea.Features(images.values[order], images.present[order]))
    wrong = fit_matcher(mmea.GraphPair(left, pair.right), known)
    np.testing.assert_allclose(wrong.get_probabilities(test_links), baseline.get_probabilities(test_links), atol=0.01)


def test_probabilities_sum_to_the_number_of_correct_links(fit_matcher):
    registry = mmea.Registry()  # calibration needs a few hundred held-out links, so this pair is larger
    data = mmea.load_recipe("evidence", {"data.reader": {"use": "demo", "entities": 2500}}, registry).data
    pair, split = data.load(registry, 0, "paper")
    left, right = mmea.unlinked(pair.sizes, split.train)
    rows, columns, values = fit_matcher(pair, split.train, **WITHOUT_IMAGES).scores.among(left, right).top(1)
    is_true = np.isin(left[rows] * 10_000 + right[columns], split.test @ [10_000, 1])
    assert values.sum() == pytest.approx(is_true.sum(), rel=0.05)
    assert (values[~np.isin(left[rows], split.test[:, 0])] > 0.5).mean() < 0.25  # these have no counterpart


def test_result_is_independent_of_thread_count(demo_data, fit_matcher, baseline, monkeypatch):
    monkeypatch.setattr(arrays, "THREAD_COUNT", 1 if arrays.THREAD_COUNT > 1 else 3)
    repeated_state = fit_matcher(demo_data[0], demo_data[1], **WITHOUT_IMAGES).state
    assert all(np.array_equal(repeated_state[key], baseline.state[key]) for key in repeated_state)


def test_ten_known_links_suffice(demo_data, fit_matcher):
    pair, known, test_links = demo_data
    assert fit_matcher(pair, known[:10], **WITHOUT_IMAGES).compute_hits(test_links) > 0.7


def test_names_and_values_need_no_known_links(demo_data, fit_matcher):
    pair, _, test_links = demo_data
    assert (fit_matcher(pair, recipe="evidence_text").get_probabilities(test_links) > 0.5).mean() > 0.95


def test_missing_evidence_is_an_error(demo_data, fit_matcher):
    with pytest.raises(mmea.MMEAError, match="nothing to start from: no links are known"):
        fit_matcher(demo_data[0], **WITHOUT_IMAGES)


def test_unrelated_graphs_get_few_links(demo_data, fit_matcher):
    registry = mmea.Registry()
    other = mmea.load_recipe("evidence", {"data.reader": {"use": "demo", "entities": 400, "seed": 1}}, registry)
    pair = mmea.GraphPair(demo_data[0].left, other.data.load(registry, 0, "paper")[0].right)
    assert (fit_matcher(pair, recipe="evidence_text").scores.values > 0.5).sum() <= 4


def test_wrong_known_links_cost_less_than_their_share(demo_data, fit_matcher, baseline):
    pair, known, test_links = demo_data
    corrupted = known.copy()
    corrupted[::10, 1] = np.roll(known[::10, 1], 1)
    assert (
        fit_matcher(pair, corrupted, **WITHOUT_IMAGES).compute_hits(test_links)
        > baseline.compute_hits(test_links) - 0.1
    )


def test_contradictory_labels_name_their_entities(demo_data, fit_matcher):
    pair, known, test_links = demo_data
    (left, right), other = known[0].tolist(), int(test_links[0, 1])
    with pytest.raises(mmea.MMEAError, match="not one-to-one") as caught:
        fit_matcher(pair, [*known, (left, other)], counterparts="one-to-one")
    assert all(name in str(caught.value) for name in (pair.left.entities[left], *pair.right.entities[[right, other]]))
    with pytest.raises(mmea.MMEAError, match=f"{pair.left.entities[left]}.* both known and rejected"):
        fit_matcher(pair, known, rejected=known[:1])


def test_rejected_pair_has_zero_probability(demo_data, fit_matcher, baseline):
    pair, known, test_links = demo_data
    certain_links = test_links[baseline.get_probabilities(test_links) > 0.9][:5]
    assert (
        len(certain_links) == 5
        and not fit_matcher(pair, known, rejected=certain_links, **WITHOUT_IMAGES)
        .get_probabilities(certain_links)
        .any()
    )


@pytest.mark.parametrize("twin_count", [2, 5])
def test_indistinguishable_entities_share_their_probability(build_graph_case, fit_matcher, twin_count):
    """Each twin has a leaf of its own, through which a chance lead could confirm itself."""

    def describe_graph(format_id):
        triples = [(f"twin{h}.{n}", "in", f"hub{h}") for h in range(8) for n in range(twin_count)]
        triples += [(f"leaf{h}.{n}", "of", f"twin{h}.{n}") for h in range(8) for n in range(twin_count)]
        return {"triples": [(format_id(h), r, format_id(t)) for h, r, t in triples]}

    graphs = build_graph_case(describe_graph(str), describe_graph(str.upper))
    result = fit_matcher(graphs.pair, graphs.rows(*((f"hub{h}", f"HUB{h}") for h in range(8))))
    shares = result.get_probabilities(graphs.rows(*(("twin0.0", f"TWIN0.{n}") for n in range(twin_count))))
    np.testing.assert_allclose(shares, 1 / twin_count, rtol=0.2)
    assert shares.max() < 0.5


def test_one_relation_suffices(demo_data, fit_matcher):
    pair, known, test_links = demo_data
    assert (
        fit_matcher(transform_triples(pair, lambda t: t * [1, 0, 1]), known, **WITHOUT_IMAGES).compute_hits(test_links)
        > 0.7
    )


def test_graphs_without_triples_are_matched_by_other_evidence(demo_data, fit_matcher):
    pair, known, test_links = demo_data
    result = fit_matcher(transform_triples(pair, lambda t: t[:0]), known, "evidence_text")
    assert result.compute_hits(test_links) > 0.85


def test_isolated_entities_get_no_link(demo_data, fit_matcher):
    pair, known, test_links = demo_data
    left = attrs.evolve(
        pair.left, triples=pair.left.triples[~np.isin(pair.left.triples[:, ::2], test_links[:20, 0]).any(1)]
    )
    sources = {"pictures": None, "attributes": None, "translator": {"use": "translator", "attributes": False}}
    result = fit_matcher(mmea.GraphPair(left, pair.right), known, sources=sources)
    assert not np.isin(result.scores.rows[result.scores.values > 0.5], test_links[:20, 0]).any()
    assert result.compute_hits(test_links[20:]) > 0.6


def test_small_graph_is_found_inside_a_large_one(build_graph_case, fit_matcher):
    large_graph = {"facts": [(f"E{n}", "code", f"{n * 7919:x}") for n in range(3000)]}
    graphs = build_graph_case({"facts": [(f"e{n}", "id", f"{n * 7919:x}") for n in (5, 50, 500)]}, large_graph)
    result = fit_matcher(graphs.pair, recipe="evidence_text")
    assert (result.get_probabilities(graphs.rows(*((f"e{n}", f"E{n}") for n in (5, 50, 500)))) > 0.5).all()
    assert (result.scores.values > 0.5).sum() == 3


def test_shared_key_links_two_tables_and_row_numbers_do_not(build_graph_case, fit_matcher):
    def count_links(value):
        sides = ({"facts": [(f"{letter}{n}", letter, value(n)) for n in range(500)]} for letter in "eE")
        return (fit_matcher(build_graph_case(*sides).pair, recipe="evidence_text").scores.values > 0.5).sum()

    assert count_links(lambda n: f"k{n * 7919:x}") == 500
    with pytest.raises(mmea.MMEAError, match="nothing to start from"):
        count_links(str)


def test_hub_adds_a_bounded_number_of_candidates(demo_data, fit_matcher, baseline):
    pair, known, test_links = demo_data

    def add_hub(graph, hub, spokes):
        return attrs.evolve(graph, triples=np.r_[graph.triples, np.c_[spokes, spokes * 0, spokes * 0 + hub]])

    graphs = (add_hub(graph, known[0, side], test_links[:200, side]) for side, graph in enumerate(pair.graphs))
    result = fit_matcher(mmea.GraphPair(*graphs), known, **WITHOUT_IMAGES)
    assert len(result.scores.values) < 2 * len(baseline.scores.values)
    assert result.compute_hits(test_links) > baseline.compute_hits(test_links) - 0.03


def test_fully_labeled_graphs_return_their_known_links(build_graph_case, fit_matcher):
    graphs = build_graph_case({"triples": [("a", "r", "b")]}, {"triples": [("A", "s", "B")]})
    assert fit_matcher(graphs.pair, graphs.rows(("a", "A"), ("b", "B"))).scores.values.tolist() == [1, 1]


class ParitySource(mmea.Source):
    """A third-party source that implements only `measure`."""

    broken: bool = False

    def witness(self, pair, state):
        is_broken = self.broken

        class Witness(mmea.Witness):
            def measure(self, left, right):
                return {"same": np.where(is_broken, np.nan, left % 2 == right % 2).astype(np.float32)}

        return Witness()


def test_plugin_source_is_explained_and_named_in_errors(demo_data, fit_matcher):
    pair, known, test_links = demo_data
    result = fit_matcher(pair, known, sources={"parity": {"use": ParitySource}}, rounds=1)
    even = test_links[(test_links % 2 == 0).all(1)][:1]
    assert any(text.startswith("parity: ") for text, _ in result.matcher.reasons(result.state, result.task, even)[0])
    with pytest.raises(mmea.MMEAError, match=r"sources\.parity: its feature 'same' is not finite"):
        fit_matcher(pair, known, sources={"parity": {"use": ParitySource, "broken": True}})


@pytest.mark.parametrize("weight", [np.nan, np.inf, -1])
def test_invalid_blocking_keys_name_their_source(demo_data, fit_matcher, weight):
    class KeyedSource(ParitySource):
        def witness(self, pair, state):
            witness = super().witness(pair, state)
            witness.keys = lambda: [sp.csr_array(np.full((size, 1), weight, np.float32)) for size in pair.sizes]
            return witness

    with pytest.raises(mmea.MMEAError, match=r"sources\.keyed: its keys are not all finite and positive"):
        fit_matcher(demo_data[0], demo_data[1], sources={"keyed": {"use": KeyedSource}})


def test_steady_source_skips_refinements_and_is_fitted_on_every_known_link(demo_data, fit_matcher):
    pair, known, _ = demo_data
    min_anchor_weights = {False: [], True: []}

    class CountingSource(ParitySource):
        steady: bool = False

        def witness(self, pair, state):
            witness = super().witness(pair, state)
            witness.steady = self.steady
            witness.learn = lambda anchors: min_anchor_weights[self.steady].append(anchors.matrix[*known.T].min())
            return witness

    sources = {"unsteady": {"use": CountingSource}, "steady": {"use": CountingSource, "steady": True}}
    fit_matcher(pair, known, sources=sources, final_rounds=1)
    assert len(min_anchor_weights[True]) <= len(min_anchor_weights[False]) - 3
    assert min_anchor_weights[True][0] == 0 and min_anchor_weights[True][-1] == 1


def test_source_is_fitted_without_held_out_links(demo_data, fit_matcher):
    train_link_counts = []

    class RecordingSource(ParitySource):
        def fit(self, task):
            train_link_counts.append(len(task.train))
            return {}

    fit_matcher(demo_data[0], demo_data[1], sources={"spy": {"use": RecordingSource}}, rounds=1, hidden=0.25)
    assert train_link_counts == [90]
