"""Matchers of embeddings. None holds the whole similarity matrix in memory."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from mmea import EmbeddingMatcher, Scores, Similarity, SparseScores, mutual_best, positive


def _compute_csls(left: Tensor, right: Tensor, k: int) -> Similarity:
    """Return the CSLS scores of `left` and `right`, averaging over `k` neighbours."""
    cosines = Similarity.of(left, right, max(k, 16))
    return cosines.biased(
        *(side.similarities[:, :k].mean(1).nan_to_num() / -2 for side in (cosines.rows, cosines.columns))
    )


class Cosine(EmbeddingMatcher):
    """The cosine similarity."""

    def compare(self, left: Tensor, right: Tensor) -> Scores:
        """Return the inner products of `left` and `right`."""
        return Similarity.of(left, right)


class CSLS(EmbeddingMatcher):
    """The cosine, less half of each entity's mean cosine to its nearest neighbours, which discounts hubs.

    That is half of the usual CSLS score, and ranks alike.

    Args:
        k: The number of neighbours to average.
        times: The number of CSLS iterations, each applied to the scores of the previous one.
    """

    k: int = positive(default=3)
    times: int = positive(default=1)

    def compare(self, left: Tensor, right: Tensor) -> Scores:
        """Return the CSLS scores of `left` and `right`."""
        scores = _compute_csls(left, right, self.k)
        for _ in range(self.times - 1 if len(left) and len(right) else 0):
            sides = scores, scores.transposed()
            nearest = (left.new_tensor(side.top(self.k)[2]).view(len(side.rows.bias), -1) for side in sides)
            scores = scores.biased(*(side.rows.bias - x.mean(1) / 2 for side, x in zip(sides, nearest, strict=True)))
        return scores


class MutualBest(EmbeddingMatcher):
    """Only the pairs in which each entity is the other's best by CSLS. All other pairs tie for last place.

    Args:
        k: The neighbours that CSLS averages.
    """

    k: int = positive(default=3)

    def compare(self, left: Tensor, right: Tensor) -> Scores:
        """Return the mutual nearest neighbours of `left` and `right` under CSLS."""
        return SparseScores(*mutual_best(_compute_csls(left, right, self.k)), (len(left), len(right)))


class Sinkhorn(EmbeddingMatcher):
    """The cosine, shifted so that exp(score / temperature) comes near to a one-to-one assignment.

    Args:
        temperature: Lower is nearer to a hard assignment, and needs more iterations.
        iterations: Rounds of scaling rows and columns.
        neighbours: The nearest of each entity that the scaling sums over.
    """

    temperature: float = positive(default=0.02)
    iterations: int = positive(default=100)
    neighbours: int = positive(default=64)

    def compare(self, left: Tensor, right: Tensor) -> Scores:
        """Return the cosines of `left` and `right`, biased by the log of the Sinkhorn scaling factors."""
        cosines = Similarity.of(left, right, self.neighbours)
        if not (len(left) and len(right)):
            return cosines
        rows, columns = cosines.rows, cosines.columns
        # Each pair that either side lists, once.
        i, j = (torch.arange(len(x), device=x.device)[:, None] for x in (left, right))
        pair_keys = torch.cat(
            [(i * len(right) + rows.neighbours).flatten(), (columns.neighbours * len(right) + j).flatten()]
        )
        keys, first_indices = np.unique(pair_keys.cpu().numpy(), return_index=True)
        logits = torch.cat([rows.similarities.flatten(), columns.similarities.flatten()]).cpu().numpy()[first_indices]
        kernel = sp.csr_array((np.exp((logits.astype(float) - 1) / self.temperature), np.divmod(keys, len(right))))
        column_scale = np.ones(len(right))
        for _ in range(self.iterations):
            row_scale = 1 / (kernel @ column_scale)
            column_scale = len(left) / len(right) / (kernel.T @ row_scale)
        return cosines.biased(
            *(left.new_tensor(self.temperature * np.log(scale) - 0.5) for scale in (row_scale, column_scale))
        )
