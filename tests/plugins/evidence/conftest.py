"""Fixtures that build small graphs and fit the evidence matcher or one comparator on them."""

import attrs
import numpy as np
import polars as pl
import pytest

import mmea
from mmea_evidence.sparse_ops.arrays import build_matrix


def build_string_table(rows, columns):
    return pl.DataFrame(list(rows), schema=dict.fromkeys(columns, pl.String), orient="row")


def build_graph(triples=(), facts=(), entities=(), side=0, names=None):
    """Build a graph from tuples of strings. `names` maps entity identifiers to names."""
    triple_table = build_string_table(triples, ("head", "relation", "tail"))
    fact_table = build_string_table(facts, ("entity", "attribute", "value"))
    graph = mmea.Graph.from_tables(side, triple_table, fact_table, list(entities))
    if not names:
        return graph
    return attrs.evolve(graph, names=pl.Series([names.get(entity) for entity in graph.entities], dtype=pl.String))


@attrs.frozen
class GraphCase:
    """Two graphs whose entities a test addresses by identifier."""

    pair: mmea.GraphPair

    def rows(self, *pairs):
        """Return the rows of the identifier `pairs`, as [pairs, 2]."""
        identifiers = (pl.Series([pair[side] for pair in pairs], dtype=pl.String) for side in (0, 1))
        return np.column_stack([graph.rows(ids) for graph, ids in zip(self.pair.graphs, identifiers, strict=True)])

    def get_pair_rows(self, *pairs):
        """Return the left rows and the right rows of the identifier `pairs`."""
        return tuple(np.ascontiguousarray(self.rows(*pairs).T, np.int32))

    def fit_comparator(self, source, anchors=()):
        """Build the comparator of `source`, and fit it on `anchors`, a weight by pair of identifiers."""
        state = source.fit(mmea.Task(self.pair, mmea.no_links(), mmea.no_links()))
        comparator = source.witness(self.pair, state)
        weights = list(dict(anchors).values())
        comparator.learn(mmea.Anchors(build_matrix(weights, *self.get_pair_rows(*anchors), self.pair.sizes)))
        return comparator


@pytest.fixture(scope="session")
def build_graph_case():
    """Return a function that builds a `GraphCase` from two dicts of arguments for `build_graph`."""
    return lambda left, right: GraphCase(mmea.GraphPair(build_graph(**left), build_graph(**right, side=1)))


@pytest.fixture(scope="session")
def demo_data():
    """Return a generated pair of 400 + 400 entities, its 120 known links and its 240 test links."""
    registry = mmea.Registry()
    settings = {"data.reader": {"use": "demo", "entities": 400}, "data.seed_ratio": 1 / 3}
    pair, split = mmea.load_recipe("evidence", settings, registry).data.load(registry, 0, "paper")
    return pair, split.train, split.test


@attrs.frozen
class FittedMatcher:
    """A matcher with its task and the state that it was fitted to."""

    matcher: mmea.Matcher
    task: mmea.Task
    state: dict

    @property
    def scores(self):
        return self.matcher.score(self.state, *map(np.arange, self.task.pair.sizes), self.task.device)

    def compute_hits(self, links):
        """Return Hits@1 on `links`."""
        return (self.scores.ranks(links) == 1).mean()

    def get_probabilities(self, links):
        """Return the probability of each of `links`, which is 0 for a pair that is no candidate."""
        scores = self.scores
        probabilities = dict(zip(zip(scores.rows, scores.columns, strict=True), scores.values, strict=True))
        return np.array([probabilities.get(tuple(link), 0) for link in links])


@pytest.fixture(scope="session")
def fit_matcher():
    """Return a function that fits the matcher of `recipe`, with `overrides` of its options."""
    registry = mmea.Registry()

    def fit_matcher(pair, known=(), recipe="evidence", rejected=(), counterparts="auto", agree=(), **overrides):
        matcher = mmea.load_recipe(recipe, {"matcher": overrides}, registry).matcher
        known, rejected = (np.array(links, np.int64).reshape(-1, 2) for links in (known, rejected))
        task = mmea.Task(pair, known, mmea.no_links(), rejected=rejected, counterparts=counterparts, agree=agree)
        return FittedMatcher(matcher, task, matcher.fit(task, None))

    return fit_matcher
