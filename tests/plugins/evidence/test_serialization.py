"""Test that a stored model is loaded as it was trained, or not at all."""

import numpy as np
import polars as pl
import pytest

import mmea
from mmea_evidence import serialization
from mmea_evidence.pairs import CandidatePairs


def explain_with_features(demo, fitted, trained_names, current_names):
    """Return the reasons of a run before and after its source's feature names change."""
    names = list(trained_names)

    class ConstantFeatures(mmea.Witness):
        def measure(self, left, right):
            return {name: np.full(len(left), len(name), np.float32) for name in names}

    class ChangingSource(mmea.Source):
        def witness(self, pair, state):
            return ConstantFeatures()

    pair, known, test_links = demo
    result = fitted(pair, known, sources={"changing": {"use": ChangingSource}}, rounds=1)
    before = result.matcher.reasons(result.state, result.task, test_links[:3])
    names[:] = current_names
    return before, result.matcher.reasons(result.state, result.task, test_links[:3])


def test_added_feature_changes_no_explanation(demo_data, fit_matcher):
    before, after = explain_with_features(demo_data, fit_matcher, ["same"], ["another", "same"])
    assert after == before


def test_renamed_feature_is_an_error(demo_data, fit_matcher):
    with pytest.raises(mmea.MMEAError, match=r"sources\.changing: the run was trained on its feature 'same'"):
        explain_with_features(demo_data, fit_matcher, ["same"], ["equal"])


def test_feature_of_an_attribute_that_lost_its_rank_leaves_the_model(demo_data, fit_matcher):
    first, second = (f"words of {name}" for name in demo_data[0].left.attributes[:2])
    before, after = explain_with_features(demo_data, fit_matcher, [first, second], [second])
    np.testing.assert_allclose([weight for _, weight in after[0]], [weight for _, weight in before[0]], atol=1e-3)


@pytest.mark.parametrize("is_deduplication", [True, False])
def test_excerpt_has_the_features_of_the_whole_graphs(people_with_duplicates, is_deduplication):
    def build_graph(table, side):
        facts = table.cast(pl.String).unpivot(index="id").drop_nulls()
        triples = pl.DataFrame(schema=dict.fromkeys(["head", "relation", "tail"], pl.String))
        graph = mmea.Graph.from_tables(side, triples, facts)
        return mmea.with_names(graph)

    table = people_with_duplicates.with_columns(
        name=pl.format("{} {}", "given", "family"), note=pl.when(sex="f").then("town")
    )
    matcher = mmea.load_recipe("evidence_text", {"matcher.sources.names": None}, mmea.Registry()).matcher
    if is_deduplication:
        pair = mmea.GraphPair(*[build_graph(table, 0)] * 2)
        sources = np.zeros(len(table), np.int64)
        state = matcher.cluster(mmea.Task(pair, mmea.no_links(), mmea.no_links(), sources=sources, kept=True))
    else:
        pair = mmea.GraphPair(build_graph(table[:200], 0), build_graph(table[200:], 1))
        state = matcher.fit(mmea.Task(pair, mmea.no_links(), mmea.no_links(), kept=True), None)
    stored = serialization.load_pairs(state)
    best = np.argsort(-stored.weights)[:6]
    pairs = CandidatePairs(np.tile(stored.left[best], 6), stored.right[best].repeat(6))
    rows = [np.union1d(*pairs.ends)] * 2 if is_deduplication else list(map(np.unique, pairs.ends))
    left = pair.left.only(rows[0])
    excerpt_pair = mmea.GraphPair(left, left if is_deduplication else pair.right.only(rows[1]))
    local_pairs = CandidatePairs(*(np.searchsorted(rows[side], pairs.ends[side]).astype(np.int32) for side in (0, 1)))

    whole = serialization.load_model(matcher, pair, state).comparison
    excerpt = serialization.load_excerpt_model(matcher, excerpt_pair, state).comparison
    assert set(excerpt.comparators) == {"attributes", "words", "text", "values"}
    np.testing.assert_allclose(excerpt.compute_features(local_pairs), whole.compute_features(pairs), atol=1e-4)
    np.testing.assert_allclose(
        excerpt.compute_conflict_probabilities(local_pairs), whole.compute_conflict_probabilities(pairs), atol=1e-4
    )
