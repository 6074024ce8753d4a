"""Test the inverted file of dense vectors against brute force."""

import numpy as np
import pytest

from mmea_evidence.blocking import vector_index
from mmea_evidence.blocking.vector_index import VectorIndexConfig, find_nearest_vectors
from mmea_evidence.sparse_ops.arrays import normalize_rows

pytestmark = pytest.mark.parametrize("seed", range(3))


def test_search_is_exact_if_every_cell_is_probed(seed):
    rng, config = np.random.default_rng(seed), VectorIndexConfig(cell_size=40)
    x, y = (normalize_rows(rng.standard_normal((size, 8), np.float32)) for size in (700, 500))
    left, right = find_nearest_vectors(x, y, 5, config)
    for neighbors, cosines in ((right[:3500], x @ y.T), (left[3500:], y @ x.T)):
        np.testing.assert_array_equal(neighbors.reshape(-1, 5), np.argsort(-cosines)[:, :5])
    assert len(find_nearest_vectors(x, y[:2], 5, config)[0]) == 2 * len(x) + 2 * 5
    np.testing.assert_array_equal(find_nearest_vectors(y, x, 5, config), (right, left))


def test_search_finds_near_duplicates_with_bounded_comparisons(seed, monkeypatch):
    rng, config = np.random.default_rng(seed), VectorIndexConfig(cell_size=20)
    merge_scores, comparison_counts = vector_index._merge_scores, []

    def count_comparisons(scores, *arguments):
        comparison_counts.append(scores.size)
        merge_scores(scores, *arguments)

    monkeypatch.setattr(vector_index, "_merge_scores", count_comparisons)
    y = normalize_rows(rng.standard_normal((6000, 16), np.float32))
    y[3000:] = y[-1]  # a placeholder image
    x = normalize_rows(y + 0.05 * rng.standard_normal(y.shape, np.float32))
    queries, neighbors = find_nearest_vectors(x, y, 3, config)
    assert len(np.unique(queries[(queries == neighbors) & (queries < 3000)])) > 0.98 * 3000
    centroid_comparisons = (2 + config.iteration_count) * len(y) * (len(y) // config.cell_size + 1)
    assert sum(comparison_counts) - centroid_comparisons < 2 * config.cell_size * config.probe_count * len(x)
