"""Approximate nearest neighbours by inner product, for sides too large to compare in full."""

import math
import sys
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
lazy import faiss

from mmea.training.kernels.sparse import Edges, TorchBackend

TARGET_RECALL = 0.99
"""The search is widened until it has this recall of a sample's nearest neighbours, on which CSLS depends."""
RECALL_SAMPLE_SIZE = 1000
RECALL_NEIGHBOUR_COUNT = 3
INITIAL_PROBE_COUNT = 16
EXTRA_CANDIDATE_COUNT = 240
"""The initial number of candidates beyond k that are rescored exactly."""
MAX_CANDIDATE_FRACTION = 1 / 50
"""Scoring a larger share of the vectors one by one takes as long as a matrix product with all of them."""
SUBVECTOR_WIDTH = 4
"""The number of coordinates that share one four-bit product-quantisation code."""
CHUNK_ROW_COUNT = 8192
MAX_RESCORED_PAIR_COUNT = 2**21
SCORE_TOLERANCE = 1e-5
KMEANS_ITERATION_COUNT = 6
TRAINING_VECTORS_PER_LIST = 40


def find_nearest_neighbours(queries: Tensor, vectors: Tensor, k: int) -> tuple[Tensor, Tensor] | None:
    """Return the exact inner products and the indices [queries, k] of the `k` nearest `vectors`, best first.

    Return None on macOS, or if reaching `TARGET_RECALL` would cost more than an exact search.
    """
    if sys.platform == "darwin":
        # The macOS wheels of faiss and torch each bundle libomp, and crash in one process (pytorch/pytorch#149201).
        return None
    index = _build_index(vectors)
    candidate_count = _tune_search(index, queries, vectors, k)
    if candidate_count is None:
        return None
    chunks = queries.split(MAX_RESCORED_PAIR_COUNT // candidate_count)
    results = [_search_and_rescore(index, chunk, vectors, k, candidate_count) for chunk in chunks]
    similarities, rows = zip(*results, strict=True)
    return torch.cat(similarities), torch.cat(rows)


def _tune_search(index: faiss.IndexIVF, queries: Tensor, vectors: Tensor, k: int) -> int | None:
    """Raise `index.nprobe` until a sample of `queries` has the target recall. Return the candidate count, or None."""
    sample = queries[:: max(1, len(queries) // RECALL_SAMPLE_SIZE)]
    checked_count = min(k, RECALL_NEIGHBOUR_COUNT)
    chunks = vectors.split(CHUNK_ROW_COUNT)
    chunk_scores = [(sample @ chunk.T).topk(min(checked_count, len(chunk))).values for chunk in chunks]
    min_scores = torch.cat(chunk_scores, 1).topk(checked_count).values[:, -1:] - SCORE_TOLERANCE
    index.nprobe = INITIAL_PROBE_COUNT
    candidate_count = k + EXTRA_CANDIDATE_COUNT
    while True:
        scores, _ = _search_and_rescore(index, sample, vectors, k, candidate_count)
        if (scores[:, :checked_count] >= min_scores).float().mean() >= TARGET_RECALL:
            return candidate_count
        index.nprobe *= 2
        candidate_count *= 2
        if candidate_count > MAX_CANDIDATE_FRACTION * len(vectors):
            return None


def _build_index(vectors: Tensor) -> faiss.IndexIVF:
    width = _pad_for_faiss(vectors[:1]).shape[1]
    list_count = round(math.sqrt(len(vectors)))
    description = f"IVF{list_count},PQ{width // SUBVECTOR_WIDTH}x4fs"
    index: Any = faiss.index_factory(width, description, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter = index.pq.cp.niter = KMEANS_ITERATION_COUNT
    stride = max(1, len(vectors) // (TRAINING_VECTORS_PER_LIST * list_count))
    index.train(_pad_for_faiss(vectors[::stride]))
    for chunk in vectors.split(8 * CHUNK_ROW_COUNT):
        index.add(_pad_for_faiss(chunk))
    return index


def _pad_for_faiss(x: Tensor) -> NDArray[np.float32]:
    return F.pad(x, (0, -x.shape[1] % (2 * SUBVECTOR_WIDTH))).float().contiguous().numpy()


def _search_and_rescore(
    index: faiss.IndexIVF, queries: Tensor, vectors: Tensor, k: int, candidate_count: int
) -> tuple[Tensor, Tensor]:
    candidates = torch.from_numpy(index.search(_pad_for_faiss(queries), candidate_count)[1])
    # faiss pads with -1 where the probed lists hold too few vectors.
    is_incomplete = (candidates < 0).any(1)
    candidates[is_incomplete] = _fill_missing_indices(candidates[is_incomplete])
    offsets = torch.arange(len(candidates) + 1) * candidates.shape[1]
    edges = Edges(offsets, torch.repeat_interleave(offsets.diff()), candidates.flatten(), torch.empty(0), len(vectors))
    similarities, order = TorchBackend().dot(edges, queries, vectors).view_as(candidates).topk(k)
    return similarities, candidates.gather(1, order)


def _fill_missing_indices(candidates: Tensor) -> Tensor:
    """Replace each -1 in `candidates` by the lowest index that its row does not contain."""
    size = candidates.shape[1]
    columns = candidates.where((candidates >= 0) & (candidates < size), size)
    is_listed = torch.zeros(len(candidates), size + 1, dtype=torch.uint8).scatter_(1, columns, 1)
    unused = is_listed[:, :size].argsort(dim=1, stable=True)
    return torch.where(candidates < 0, unused.gather(1, ((candidates < 0).cumsum(1) - 1).clamp_min(0)), candidates)
