from pathlib import Path

import attrs
import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

from mmea import GraphPair
from mmea_demo.reader import Demo


def generate_pair(**options):
    return Demo(**options).read(Path("demo"))


def test_pair_is_determined_by_seed():
    assert (
        generate_pair().pair.fingerprint()
        == generate_pair().pair.fingerprint()
        != generate_pair(seed=1).pair.fingerprint()
    )


def test_links_are_one_to_one_and_cover_part_of_entities():
    data = generate_pair(entities=300)
    assert data.pair.sizes == (300, 300)
    assert [len(set(linked_rows)) for linked_rows in data.links.T] == [len(data.links)] * 2 == [270, 270]


def test_rows_and_identifiers_do_not_leak_links():
    data = generate_pair()
    numbers = [
        graph.entities.str.extract(r"(\d+)").cast(int).to_numpy()[linked_rows]
        for graph, linked_rows in zip(data.pair.graphs, data.links.T, strict=True)
    ]
    assert abs(np.corrcoef(*data.links.T)[0, 1]) < 0.15
    assert abs(np.corrcoef(*numbers)[0, 1]) < 0.15


def test_graphs_have_partial_overlap_separate_vocabularies_and_hubs():
    data = generate_pair()
    left, right = data.pair.graphs
    partner = dict(data.links.tolist())
    mapped_edges = {(partner.get(head), partner.get(tail)) for head, _, tail in left.triples.tolist()}
    assert 0.4 < np.mean([(head, tail) in mapped_edges for head, _, tail in right.triples.tolist()]) < 0.8
    assert not set(left.relations) & set(right.relations)
    assert not set(left.attributes) & set(right.attributes)
    degrees = np.bincount(left.triples[:, ::2].ravel())
    assert degrees.max() > 10 * np.median(degrees)


def test_images_and_names_are_informative_but_incomplete():
    data = generate_pair()
    left, right = data.pair.graphs
    assert not left.images.values[~left.images.present].any()
    left_rows, right_rows = data.links[left.images.present[data.links[:, 0]] & right.images.present[data.links[:, 1]]].T
    assert 0.6 < len(left_rows) / len(data.links) < 0.8
    distances = np.linalg.norm(left.images.values[left_rows, None] - right.images.values[right_rows], axis=2)
    assert np.mean(distances.argmin(axis=1) == np.arange(len(left_rows))) > 0.8
    assert 0.05 < (left.names.gather(left_rows) == right.names.gather(right_rows)).mean() < 0.5


def test_default_pair_has_documented_fingerprint():
    left, right = generate_pair().pair.graphs
    # The images are left out of the checksum, since their last bit depends on the machine's BLAS.
    assert GraphPair(attrs.evolve(left, images=None), attrs.evolve(right, images=None)).fingerprint() == "52ce72a5"
    assert abs(right.images.values).sum() == pytest.approx(22635.0, abs=0.1)


def test_options_control_density_overlap_and_noise():
    data = generate_pair(entities=5000, density=5, partnerless=0.5, overlap=1, noise=0)
    (left, right), (left_rows, right_rows) = data.pair.graphs, data.links.T
    assert len(left_rows) == 2500 and len(left.triples) == pytest.approx(25_000, rel=0.05)
    assert (left.names.gather(left_rows) == right.names.gather(right_rows)).all()
    shared_edges = [
        {(head, tail) for head, _, tail in graph.triples.tolist() if head in linked_rows and tail in linked_rows}
        for graph, linked_rows in ((left, set(left_rows)), (right, set(right_rows)))
    ]
    partner = dict(data.links.tolist())
    assert {(partner[head], partner[tail]) for head, tail in shared_edges[0]} == shared_edges[1]


def compute_hits_by_modality(data, query_count=600):
    """Return the Hits@1 of each modality alone on the first `query_count` links of `data`, averaging over ties."""
    (left, right), (left_rows, right_rows) = data.pair.graphs, data.links[:query_count].T

    def score_shared_keys(left_keys, right_keys):
        keys = pl.concat([left_keys[1], right_keys[1]]).rank("dense").to_numpy()
        left_matrix, right_matrix = (
            sp.csr_array((np.ones(len(rows), np.float32), (rows, part)), (len(left), keys.max() + 1)).sign()
            for rows, part in zip((left_keys[0], right_keys[0]), np.split(keys, [len(left_keys[0])]), strict=True)
        )
        return (left_matrix[left_rows].multiply(1 / np.sqrt(1 + right_matrix.sum(axis=0))) @ right_matrix.T).toarray()

    def get_neighbour_keys(graph, linked_rows):
        link = np.full(len(graph), -1)
        link[linked_rows] = np.arange(len(linked_rows))
        rows, others = graph.triples[:, [0, 2]].ravel(), link[graph.triples[:, [2, 0]].ravel()]
        return rows[others >= 0], pl.Series(others[others >= 0])

    def get_syllable_keys(graph):
        parts = graph.names.str.extract_all(r"\w\w").to_frame("part").with_row_index().explode("part").drop_nulls()
        keys = parts.select(pl.format("{}{}", "part", pl.int_range(pl.len()).over("index"))).to_series()
        return parts["index"].to_numpy(), keys

    left_matrix, right_matrix = left.images.values[left_rows], right.images.values
    scores = {
        "structure": score_shared_keys(
            get_neighbour_keys(left, data.links[:, 0]), get_neighbour_keys(right, data.links[:, 1])
        ),
        "values": score_shared_keys(*((graph.facts[:, 0], graph.values) for graph in (left, right))),
        "names": score_shared_keys(get_syllable_keys(left), get_syllable_keys(right)),
        "images": (
            2 * left_matrix @ right_matrix.T - (right_matrix * right_matrix).sum(axis=1) - 1e4 * ~right.images.present
        )
        * left.images.present[left_rows, None],
    }
    best = {name: score >= score.max(axis=1, keepdims=True) - 1e-6 for name, score in scores.items()}
    return {
        name: float(np.mean(top[np.arange(len(left_rows)), right_rows] / top.sum(axis=1))) for name, top in best.items()
    }


def test_larger_pair_has_larger_hubs_and_equal_difficulty():
    small, large = generate_pair(entities=2500), generate_pair(entities=40_000)
    assert compute_hits_by_modality(large) == pytest.approx(compute_hits_by_modality(small), abs=0.06)
    assert np.median(large.pair.left.degrees) == pytest.approx(np.median(small.pair.left.degrees), abs=1)
    assert large.pair.left.degrees.max() > 3 * small.pair.left.degrees.max()
