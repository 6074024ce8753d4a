"""Ranking metrics: Hits@k, MRR and MR, in both directions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmea.graphs.model.graph import GraphPair, Indices, Links, Split, unlinked
from mmea.matching.scores import Scores

Metrics = dict[str, float]
HITS_CUTOFFS = (1, 10)
DEGREE_RANGES = {"0-1": (0, 1), "2-3": (2, 3), "4-7": (4, 7), "8-15": (8, 15), "16+": (16, np.inf)}
IMAGE_COUNT_BY_LABEL = {"both": 2, "one": 1, "neither": 0}


def select_candidates(sizes: tuple[int, int], split: Split, protocol: str) -> tuple[Indices, Indices]:
    """Return the rows to rank in each graph: the test entities of `split` and, under `strict`, all unlinked ones."""
    extra_rows = unlinked(sizes, split.known) if protocol == "strict" else split.test.T
    left, right = (np.union1d(extra, test) for extra, test in zip(extra_rows, split.test.T, strict=True))
    return left, right


def rank_links(scores: Scores, left: Indices, right: Indices, links: Links) -> NDArray[np.float64]:
    """Return the rank of each of `links` in `scores`, whose rows and columns are the sorted `left` and `right`."""
    return scores.ranks(np.stack([np.searchsorted(left, links[:, 0]), np.searchsorted(right, links[:, 1])], 1))


def summarize_ranks(ranks: NDArray[np.float64]) -> Metrics:
    """Compute Hits@k, the mean reciprocal rank and the mean rank of `ranks`."""
    hits = {f"hits@{cutoff}": float((ranks <= cutoff).mean()) for cutoff in HITS_CUTOFFS}
    return hits | {"mrr": float((1 / ranks).mean()), "mr": float(ranks.mean())}


def compute_test_metrics(
    scores: Scores, left: Indices, right: Indices, links: Links, pair: GraphPair | None = None
) -> dict[str, Any]:
    """Compute the metrics of the test `links` in both directions and, if `pair` is given, for each group of links."""
    ranks = rank_links(scores, left, right, links)
    reverse_ranks = rank_links(scores.transposed(), right, left, links[:, ::-1])
    metrics: dict[str, Any] = {"test": summarize_ranks(ranks), "test_right_to_left": summarize_ranks(reverse_ranks)}
    if pair:
        metrics["breakdown"] = compute_metrics_by_group(ranks, links, pair)
    return metrics


def compute_metrics_by_group(
    ranks: NDArray[np.float64], links: Links, pair: GraphPair
) -> dict[str, dict[str, Metrics]]:
    """Summarize the `ranks` of `links` by how many endpoints have an image, and by the lower endpoint degree."""
    left, right = links.T
    image_counts = pair.left.pictured[left].astype(int) + pair.right.pictured[right]
    degrees = np.minimum(pair.left.degrees[left], pair.right.degrees[right])
    masks_by_grouping = {
        "images": {label: image_counts == count for label, count in IMAGE_COUNT_BY_LABEL.items()},
        "degree": {label: (low <= degrees) & (degrees <= high) for label, (low, high) in DEGREE_RANGES.items()},
    }
    return {
        grouping: {
            label: {"links": int(mask.sum())} | summarize_ranks(ranks[mask])
            for label, mask in masks.items()
            if mask.any()
        }
        for grouping, masks in masks_by_grouping.items()
    }
