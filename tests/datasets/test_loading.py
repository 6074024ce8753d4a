import attrs
import numpy as np
import polars as pl
import pytest

from mmea import Graph, GraphPair, MMEAError, Split
from mmea.core.registry import Registry
from mmea.datasets.loader import Data
from mmea.matching.metrics import compute_metrics_by_group, select_candidates, summarize_ranks


def load_data(seed=0, protocol="paper", **options):
    return Data(**options).load(Registry(), seed, protocol)


def test_image_masks_are_nested_and_independent_of_split():
    (full, split), (partial, partial_split), (sparse, _) = (
        load_data(),
        load_data(image_ratio=0.4),
        load_data(image_ratio=0.1),
    )
    for graphs in zip(full.graphs, partial.graphs, sparse.graphs, strict=True):
        full_mask, larger_mask, smaller = (graph.images.present for graph in graphs)
        assert (smaller <= larger_mask).all() and (larger_mask <= full_mask).all()
        assert larger_mask.sum() == round(0.4 * full_mask.sum())
        assert not graphs[1].images.values[~larger_mask].any()
    assert np.array_equal(split.train, partial_split.train)
    assert not np.array_equal(load_data(1, image_ratio=0.4)[0].left.images.present, partial.left.images.present)


def test_entity_based_image_ratio_counts_entities_without_images():
    graph, unmasked = load_data(image_ratio=0.2, image_ratio_of="entities")[0].left, load_data()[0].left
    assert graph.pictured.sum() == round(0.2 * len(graph))
    assert np.array_equal(load_data(image_ratio=1, image_ratio_of="entities")[0].left.pictured, unmasked.pictured)


def test_wrong_images_come_from_other_entities():
    original, swapped, smaller = (load_data(wrong_images=share)[0].left.images for share in (0, 0.3, 0.1))
    changed = (original.values != swapped.values).any(1)
    assert changed.sum() == round(0.3 * original.present.sum()) and np.array_equal(original.present, swapped.present)
    assert {row.tobytes() for row in swapped.values[changed]} <= {
        row.tobytes() for row in original.values[original.present]
    }
    assert ((original.values != smaller.values).any(1) <= changed).all()


def test_breakdown_matches_expected_ranks():
    def graph(side, edges, entities_with_images):
        base_graph = Graph.from_tables(
            side, pl.DataFrame([list(edge) for edge in edges], orient="row"), entities=list("abc")
        )
        return attrs.evolve(
            base_graph, image_files=dict.fromkeys(base_graph.rows(pl.Series(list(entities_with_images))).tolist(), ())
        )

    pair = GraphPair(graph(0, ["arb", "arc"], "ab"), graph(1, ["arb", "arc", "brc"], "a"))
    links = np.column_stack([side.rows(pl.Series(list("abc"))) for side in pair.graphs])
    groups = compute_metrics_by_group(np.array([1.0, 2.0, 4.0]), links, pair)
    assert {label: group["mr"] for label, group in groups["images"].items()} == {"both": 1, "one": 2, "neither": 4}
    assert {label: (group["links"], group["mr"]) for label, group in groups["degree"].items()} == {
        "0-1": (2, 3),
        "2-3": (1, 1),
    }


def test_strict_protocol_holds_out_seeds_and_keeps_test_links():
    paper, strict = load_data()[1], load_data(protocol="strict")[1]
    assert len(paper.train) == int(0.3 * (len(paper.train) + len(paper.test))) and not len(paper.valid)
    assert len(strict.valid) == np.ceil(len(paper.train) / 10)
    assert np.array_equal(np.unique(strict.known, axis=0), paper.train) and np.array_equal(strict.test, paper.test)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed_ratio": 0.0001}, "leaves no seeds"),
        ({"seed_ratio": 1}, "leaves no test links"),
        ({"validation_ratio": 1}, "leaves none to train on"),
        ({"source": "nowhere"}, "nowhere does not exist"),
    ],
)
def test_invalid_data_options_are_rejected(options, message):
    with pytest.raises(MMEAError, match=message):
        load_data(protocol="strict", **options)


def test_candidates_by_protocol():
    split = Split(np.array([[0, 1]]), np.array([[1, 0]]), np.array([[3, 2]]))
    assert [side.tolist() for side in select_candidates((4, 5), split, "paper")] == [[3], [2]]
    assert [side.tolist() for side in select_candidates((4, 5), split, "strict")] == [[2, 3], [2, 3, 4]]


def test_rank_metrics_match_expected_values():
    expected = {"hits@1": 0.25, "hits@10": 0.75, "mrr": (1 + 2 / 3 + 0.1 + 0.05) / 4, "mr": 8.125}
    assert summarize_ranks(np.array([1, 1.5, 10, 20])) == pytest.approx(expected)
