"""Nearest neighbors of dense vectors in both directions at once, through an inverted file of k-means cells.

One matrix product for each cell serves both directions. faiss searches one direction at a time, which is slower at the
same recall, and its macOS wheel conflicts with that of torch, which computes the vectors in the same process.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from mmea import positive
from mmea_evidence.config import StageConfig
from mmea_evidence.sparse_ops.arrays import F32, build_indicator, make_slices, map_threads, normalize_rows
from mmea_evidence.sparse_ops.kernels import kernel

QUERY_TILE_SIZE = 256
SCAN_BLOCK_SIZE = 128
PARTITION_COUNT = 8
"""The number of query partitions. It is fixed, so that results do not depend on the thread count."""
UNREACHABLE_COSINE = 2


class VectorIndexConfig(StageConfig):
    """The inverted file. The search is exact if a side has fewer than `cell_size * probe_count` vectors.

    Args:
        cell_size: The mean number of vectors in a cell.
        probe_count: The number of cells that a query searches.
        samples_per_cell: The number of vectors for each cell that k-means is trained on.
        iteration_count: The number of k-means iterations.
    """

    cell_size: int = positive(default=1024)
    probe_count: int = positive(default=16)
    samples_per_cell: int = positive(default=64)
    iteration_count: int = positive(default=5)


class TopNeighbors(NamedTuple):
    """The best neighbors so far, as [rows, k] arrays by descending score. Unfilled `indices` are -1."""

    scores: np.ndarray
    indices: np.ndarray

    @classmethod
    def allocate_empty(cls, row_count: int, k: int) -> Self:
        """Allocate `k` unfilled neighbors for each of `row_count` rows."""
        return cls(np.full((row_count, k), -UNREACHABLE_COSINE, F32), np.full((row_count, k), -1, np.int32))

    def list_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the neighbor of each filled entry."""
        is_filled = self.indices >= 0
        return np.nonzero(is_filled)[0].astype(np.int32), self.indices[is_filled]


@kernel
def _insert_neighbor(top: TopNeighbors, row: int, score: float, neighbor: int) -> np.float32:
    """Insert `neighbor` by its `score` in `row` of `top`, and return that row's new lowest score."""
    rank = top.scores.shape[1] - 1
    while rank and top.scores[row, rank - 1] < score:
        top.scores[row, rank] = top.scores[row, rank - 1]
        top.indices[row, rank] = top.indices[row, rank - 1]
        rank -= 1
    top.scores[row, rank] = score
    top.indices[row, rank] = neighbor
    return top.scores[row, -1]


@kernel
def _merge_scores(
    scores: np.ndarray, queries: np.ndarray, targets: np.ndarray, query_top: TopNeighbors, target_top: TopNeighbors
) -> None:
    """Merge `scores` [queries, targets] into the best neighbors of both `queries` and `targets`."""
    target_minima = target_top.scores[:, -1][targets]
    for row, query in enumerate(queries):
        query_minimum = query_top.scores[query, -1]
        for block_start in range(0, len(targets), SCAN_BLOCK_SIZE):
            start, stop = np.uint64(block_start), np.uint64(min(block_start + SCAN_BLOCK_SIZE, len(targets)))
            # Few scores are inserted, and this check of a whole block is vectorized.
            has_candidate = False
            for column in range(start, stop):
                has_candidate |= scores[row, column] > min(query_minimum, target_minima[column])
            for column in range(start, stop if has_candidate else start):
                if scores[row, column] > query_minimum:
                    query_minimum = _insert_neighbor(query_top, query, scores[row, column], targets[column])
                if scores[row, column] > target_minima[column]:
                    target_minima[column] = _insert_neighbor(target_top, targets[column], scores[row, column], query)


def _assign_cells(vectors: np.ndarray, centroids: np.ndarray, k: int) -> sp.csr_array:
    """Build the binary [centroids, vectors] matrix of the `k` nearest `centroids` of each of `vectors`."""
    vector_top = TopNeighbors.allocate_empty(len(vectors), k)
    centroid_top = TopNeighbors.allocate_empty(len(centroids), 1)
    centroid_top.scores[:] = UNREACHABLE_COSINE  # disables the reverse direction
    cells = np.arange(len(centroids), dtype=np.int32)
    for tile in make_slices(len(vectors), QUERY_TILE_SIZE):
        rows = np.arange(*tile.indices(len(vectors)), dtype=np.int32)
        _merge_scores(vectors[tile] @ centroids.T, rows, cells, vector_top, centroid_top)
    rows, nearest_cells = vector_top.list_pairs()
    return build_indicator(nearest_cells, rows, (len(centroids), len(vectors)))


def _train_centroids(vectors: np.ndarray, config: VectorIndexConfig) -> np.ndarray:
    """Run spherical k-means on a sample of `vectors`."""
    cell_count = len(vectors) // config.cell_size + 1
    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[: config.samples_per_cell * cell_count]]
    centroids = sample[:cell_count]
    for _ in range(config.iteration_count):
        centroids = normalize_rows(_assign_cells(sample, centroids, 1) @ sample)
    return centroids


def find_nearest_vectors(
    x: np.ndarray, y: np.ndarray, k: int, config: VectorIndexConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each unit row of `x` with its approximate `k` nearest in `y`, and vice versa. Return the rows of both."""
    if len(y) > len(x):  # indexing the smaller side gives every row of both sides enough comparisons
        return find_nearest_vectors(y, x, k, config)[::-1]
    centroids = _train_centroids(y, config)
    cell_targets = _assign_cells(y, centroids, 1)
    partitions = make_slices(len(x), len(x) // PARTITION_COUNT + 1)
    probe_count = min(config.probe_count, len(centroids))
    cell_queries = map_threads(lambda rows: _assign_cells(x[rows], centroids, probe_count), partitions)
    x_top, y_top = TopNeighbors.allocate_empty(len(x), k), TopNeighbors.allocate_empty(len(y), k)

    def search_cells(job: tuple[int, int]) -> None:
        partition, first_cell = job
        for cell in range(first_cell, len(centroids), PARTITION_COUNT):
            # Any number of identical vectors share one cell, so the part of a cell that is read is bounded.
            targets = cell_targets[[cell]].indices[: config.cell_size * config.probe_count]
            target_vectors = y[targets].T
            queries = cell_queries[partition][[cell]].indices + np.int32(partitions[partition].start)
            for tile in make_slices(len(queries), QUERY_TILE_SIZE):
                _merge_scores(x[queries[tile]] @ target_vectors, queries[tile], targets, x_top, y_top)

    # In each pass the partitions search disjoint cells, so that no two threads write to the same row.
    for shift in range(PARTITION_COUNT):
        map_threads(search_cells, [(index, (index + shift) % PARTITION_COUNT) for index in range(len(partitions))])
    x_rows, y_neighbors = x_top.list_pairs()
    y_rows, x_neighbors = y_top.list_pairs()
    return np.r_[x_rows, x_neighbors], np.r_[y_neighbors, y_rows]
