"""Test what every built-in source must satisfy, on the generated graphs."""

import attrs
import numpy as np
import pytest

import mmea
from mmea_evidence.comparison.comparators.analogies import Analogies
from mmea_evidence.comparison.comparators.neighbors import Squares
from mmea_evidence.comparison.comparators.walks import Walks
from mmea_evidence.sparse_ops.arrays import build_matrix, mask_rows


def load_sources(overrides):
    return mmea.load_recipe("evidence_text", {"matcher.sources": overrides}, mmea.Registry()).matcher.sources


def fit_comparator(source, pair, known_links, anchor_links):
    comparator = source.witness(pair, source.fit(mmea.Task(pair, known_links, mmea.no_links())))
    comparator.learn(mmea.Anchors(build_matrix(1, *anchor_links.T, pair.sizes)))
    return comparator


def compute_prior_scores(comparator, left, right):
    features = comparator.measure(left, right)
    return sum(weight * features[name] for name, weight in comparator.weights.items())


def get_all_keys(comparator, pair):
    return comparator.keys_of([np.ones(size, bool) for size in pair.sizes]) or ()


def test_every_source_scores_matches_above_non_matches(demo_data, small_overrides):
    pair, known_links, test_links = demo_data
    sources = load_sources({"trained": {"use": "embeddings", "overrides": small_overrides}, "analogies": "analogies"})
    registered = {entry.load() for entry in mmea.Registry().get_entries("source") if entry.plugin == "mmea_evidence"}
    assert set(map(type, sources.values())) == registered
    del sources["classes"]  # it has no features
    # The generated names are single words, so they are split for the source `words`.
    graphs = (attrs.evolve(graph, names=graph.names.str.replace("^(..)", "$1 ")) for graph in pair.graphs)
    pair = mmea.GraphPair(*graphs)
    left, right = np.ascontiguousarray(test_links.T, np.int32)
    for name, source in sources.items():
        # The known links have too few values of each attribute for schema matching.
        anchor_links = np.r_[known_links, test_links] if name == "values" else known_links
        comparator = fit_comparator(source, pair, known_links, anchor_links)
        match_scores = compute_prior_scores(comparator, left, right)
        assert match_scores.mean() > compute_prior_scores(comparator, left, np.roll(right, 1)).mean(), name
        assert all((keys.data > 0).all() for keys in get_all_keys(comparator, pair)), name
        assert source.inputs(), name


def test_shuffled_images_give_zero_features(demo_data):
    pair, known_links, test_links = demo_data
    source = load_sources({})["pictures"]
    order = np.random.default_rng(0).permutation(len(pair.right))
    shuffled_images = mmea.Features(pair.right.images.values[order], pair.right.images.present[order])

    def has_features(graph_pair):
        comparator = fit_comparator(source, graph_pair, known_links, known_links)
        return any(
            values.any() for values in comparator.measure(*np.ascontiguousarray(test_links.T, np.int32)).values()
        )

    assert has_features(pair)
    assert not has_features(mmea.GraphPair(pair.left, attrs.evolve(pair.right, images=shuffled_images)))


@pytest.mark.parametrize("source", [Squares(), Walks(), Analogies()], ids=type)
def test_keys_of_masked_rows_equal_rows_of_all_keys(demo_data, source):
    pair, known_links, _ = demo_data
    comparator = fit_comparator(source, pair, known_links, known_links)
    rng = np.random.default_rng(0)
    row_masks = [rng.random(size) < 0.5 for size in pair.sizes]
    sides = zip(comparator.keys_of(row_masks), get_all_keys(comparator, pair), row_masks, strict=True)
    for masked_keys, all_keys, mask in sides:
        assert masked_keys.nnz
        np.testing.assert_allclose(
            mask_rows(masked_keys, mask).toarray(), all_keys.toarray() * mask[:, None], rtol=1e-6
        )


def test_recipe_overrides_one_prior_weight_and_keeps_the_others(demo_data):
    source = load_sources({"walks.prior_weights.far": 0.5})["walks"]
    assert source.witness(demo_data[0], {}).weights == {"near": 1.0, "far": 0.5, "near_far": 1.0, "far_near": 1.0}


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("walks.prior_weights.distant", 1.0, "walks.prior_weights: unknown feature 'distant'"),
        ("text.facts.max_field_count", 17, "text.facts.max_field_count: must be <= 16"),
        ("values.exact_prior", 0.9, "exact_prior=0.9 plus 8 times near_prior=0.03 must be below 1"),
    ],
)
def test_invalid_option_is_named(option, value, message):
    with pytest.raises(mmea.MMEAError, match=message):
        load_sources({option: value})
