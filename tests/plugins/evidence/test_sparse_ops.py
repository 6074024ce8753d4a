"""Test the sparse kernels against dense reference implementations."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp

from mmea_evidence.sparse_ops import kernels
from mmea_evidence.sparse_ops.arrays import (
    F32,
    compute_row_products,
    get_csr_arrays,
    get_entries,
    keep_top_k_per_row,
    stack_horizontally,
    sum_by_group,
)


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def generate_sparse_matrix(rng, height, width):
    """Generate a positive matrix whose rows have different densities, so that some are empty and some are long."""
    mask = rng.random((height, width)) < 0.6 * rng.random((height, 1)) ** 2
    return sp.csr_array(((rng.random((height, width)) + 0.1) * mask).astype(F32))


def list_all_pairs(height, width):
    return [indices.ravel().astype(np.int32) for indices in np.indices((height, width))]


def test_products_and_entries_equal_dense_algebra(rng):
    x, y = generate_sparse_matrix(rng, 9, 30), generate_sparse_matrix(rng, 7, 30)
    left, right = rng.integers(7, size=(2, 50), dtype=np.int32)
    expected = (x.toarray() @ y.toarray().T)[left, right]
    np.testing.assert_allclose(compute_row_products(x, y, left, right), expected, rtol=1e-5)
    np.testing.assert_allclose(kernels.dot_dense_rows(x.toarray(), y.toarray(), left, right), expected, rtol=1e-5)
    product = kernels.multiply_sparse_dense(get_csr_arrays(x), y.toarray().T.copy())
    np.testing.assert_allclose(product[left, right], expected, rtol=1e-5)
    np.testing.assert_array_equal(get_entries(x, left, right), x.toarray()[left, right])


def test_shared_column_weights_and_group_sums_equal_dense_algebra(rng):
    x, y = (generate_sparse_matrix(rng, 7, 30).sign() for _ in range(2))
    weights = rng.random((3, 30), F32)
    left, right = rng.integers(7, size=(2, 50), dtype=np.int32)
    expected = weights @ (x.toarray()[left] * y.toarray()[right]).T
    actual = kernels.sum_shared_column_weights(get_csr_arrays(x), get_csr_arrays(y), left, right, weights)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    np.testing.assert_allclose(sum_by_group(left, expected[0], 9), np.bincount(left, expected[0], 9), rtol=1e-6)


def test_intersect_rows_finds_repeated_columns(rng):
    def generate_pattern():
        lengths = rng.integers(0, 25, 6)
        indices = np.concatenate([np.sort(rng.integers(10, size=length)) for length in lengths])
        return np.r_[0, lengths.cumsum()].astype(np.int32), indices.astype(np.int32), np.zeros(0, F32)

    x, y = generate_pattern(), generate_pattern()
    left, right = list_all_pairs(6, 6)
    expected = [
        (n, x_entry, y_entry)
        for n, (i, j) in enumerate(zip(left, right, strict=True))
        for x_entry, y_entry in itertools.product(range(*x[0][i : i + 2]), range(*y[0][j : j + 2]))
        if x[1][x_entry] == y[1][y_entry]
    ]
    assert sorted(map(tuple, kernels.intersect_rows(x, y, left, right))) == expected


def test_keep_top_k_per_row_equals_dense_sort(rng):
    x = generate_sparse_matrix(rng, 20, 40)
    dense = x.toarray()
    np.testing.assert_array_equal(keep_top_k_per_row(x, 4).toarray(), dense * (dense >= np.sort(dense)[:, [-4]]))


def test_mask_top_k_handles_ties_and_infinities(rng):
    for _ in range(500):
        scores = rng.integers(-3, rng.integers(1, 30), rng.integers(1, 60)).astype(F32)
        k = rng.integers(1, 20)
        scores[rng.random(len(scores)) < 0.1] = -np.inf
        mask = kernels.mask_top_k_by_group(np.zeros(len(scores), np.int32), scores, k)
        assert sorted(scores[mask]) == sorted(scores)[-k:]


def test_rank_top_k_equals_sort_within_each_group(rng):
    groups, scores = rng.integers(6, size=30).astype(np.int32), rng.random(30, F32)
    for group, ranking in enumerate(kernels.rank_top_k_by_group(groups, scores, 7, 4).tolist()):
        members = sorted(np.flatnonzero(groups == group), key=lambda index: -scores[index])
        assert ranking == [*members, -1, -1, -1, -1][:4]


def test_row_products_distinguish_columns_that_collide_in_the_filter(rng):
    x, y = (generate_sparse_matrix(rng, 12, 6) for _ in range(2))
    stride = kernels.COLUMN_FILTER_MASK + 1
    wide_x, wide_y = (sp.csr_array((z.data, z.indices * stride, z.indptr), (12, 10**5)) for z in (x, y))
    products = compute_row_products(wide_x, wide_y, *list_all_pairs(12, 12))
    np.testing.assert_allclose(products, (x @ y.T).toarray().ravel(), rtol=1e-5)


def test_top_k_products_read_rare_keys_first_and_truncate_frequent_ones():
    targets = np.c_[np.ones(5000), np.arange(5000) == 4321].astype(F32)
    query, index = get_csr_arrays(sp.csr_array(np.ones((1, 2), F32))), get_csr_arrays(sp.csr_array(targets.T))
    _, columns, _ = kernels.find_top_k_products(query, index, np.zeros(1, np.int32), 5000, 5000, 100)
    assert 4321 in columns
    assert len(columns) <= 100


@pytest.mark.parametrize("height", [0, 5, 70_000])
def test_stack_horizontally_equals_scipy(rng, height):
    blocks = [sp.csr_array(rng.random((height, width), F32).round()) for width in (3, 1, 2)]
    np.testing.assert_array_equal(stack_horizontally(blocks).toarray(), sp.hstack(blocks).toarray())
