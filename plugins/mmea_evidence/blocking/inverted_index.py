"""Search for the sparse rows with the highest inner product, at a bounded cost for each query."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mmea_evidence.blocking.config import BlockingConfig
from mmea_evidence.sparse_ops import kernels
from mmea_evidence.sparse_ops.arrays import (
    F32,
    compute_row_products,
    get_csr_arrays,
    get_entries,
    make_slices,
    map_threads,
)

WEIGHTING_BLOCK_SIZE = 2**20
MIN_QUERY_BATCH_SIZE = 1024
MAX_QUERY_BATCH_COUNT = 128


class SearchResult(NamedTuple):
    """Pairs of a query row and a target row, with the products of their keys."""

    query_rows: np.ndarray
    target_rows: np.ndarray
    products: np.ndarray


class InvertedIndex:
    """An immutable index of the rows of `targets`, each scaled by its entry of `target_weights`."""

    def __init__(self, targets: sp.csr_array, config: BlockingConfig, target_weights: np.ndarray | None = None) -> None:
        self.targets = targets
        self.config = config
        self.target_weights = np.ones(targets.shape[0], F32) if target_weights is None else target_weights
        postings = targets.T.tocsr().astype(F32, copy=False)
        if target_weights is not None:
            # In place, as this may be the largest array of a run.
            for block in make_slices(postings.nnz, WEIGHTING_BLOCK_SIZE):
                postings.data[block] *= target_weights[postings.indices[block]]
            postings.eliminate_zeros()
        self.postings = get_csr_arrays(postings)

    def find_top_k(
        self,
        queries: sp.csr_array,
        query_rows: np.ndarray,
        k: int,
        excluded: sp.csr_array | None = None,
        min_relative_product: float = 0,
    ) -> SearchResult:
        """Return approximately the `k` best targets of each of the `query_rows` of `queries`.

        The rarest keys nominate targets, and the full product chooses among those. Pairs that are entries of
        `excluded` are skipped, as are pairs below the share `min_relative_product` of their query's best product.
        """
        query_rows = query_rows.astype(np.int32)
        nominee_count = self.config.nominees_per_candidate * k
        posting_budget = self.config.postings_per_candidate * k

        def search_batch(batch: slice) -> SearchResult:
            rows, targets, _ = kernels.find_top_k_products(
                get_csr_arrays(queries),
                self.postings,
                query_rows[batch],
                len(self.target_weights),
                nominee_count,
                posting_budget,
            )
            if excluded is not None:
                rows, targets = np.compress(get_entries(excluded, rows, targets) == 0, (rows, targets), axis=1)
            products = compute_row_products(queries, self.targets, rows, targets) * self.target_weights[targets]
            is_kept = kernels.mask_top_k_by_group(rows, products, k)
            if min_relative_product:
                is_kept &= (
                    products >= min_relative_product * kernels.max_by_group(rows, products, queries.shape[0])[rows]
                )
            return SearchResult(rows[is_kept], targets[is_kept], products[is_kept])

        batch_size = max(MIN_QUERY_BATCH_SIZE, len(query_rows) // MAX_QUERY_BATCH_COUNT)
        results = map_threads(search_batch, make_slices(len(query_rows), batch_size))
        return SearchResult(*map(np.concatenate, zip(*results, strict=True)))


def find_nearest_rows(queries: sp.csr_array, targets: sp.csr_array, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of each row of `queries` with approximately its `k` nearest rows of `targets`."""
    index = InvertedIndex(targets, BlockingConfig(), np.ones(targets.shape[0], F32))
    return index.find_top_k(queries, np.arange(queries.shape[0]), k)[:2]
