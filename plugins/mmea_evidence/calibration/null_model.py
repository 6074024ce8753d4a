"""The test of whether best candidates stand out more than those of unrelated data do."""

import numpy as np

from mmea_evidence.calibration.config import DecoyConfig
from mmea_evidence.pairs import CandidatePairs
from mmea_evidence.sparse_ops.arrays import F32
from mmea_evidence.sparse_ops.kernels import max_by_group, rank_top_k_by_group

DEVIATION_EPSILON = 1e-6
MIN_RANKING_COUNT = 3
UNDECIDED_SIGNIFICANCE = 0.5


def standardize_scores(scores: np.ndarray, config: DecoyConfig) -> np.ndarray:
    """Return `scores` in standard deviations above their floor quantile, and at least 0."""
    return (scores - np.quantile(scores, config.floor_quantile)).clip(0) / F32(scores.std() + DEVIATION_EPSILON)


def compute_null_penalties(pairs: CandidatePairs, scores: np.ndarray, size: int, config: DecoyConfig) -> np.ndarray:
    """Return the log-odds that the `pairs` of each of `size` left entities lose if their `scores` look like chance.

    Entities whose best score lies above a wide gap are exempt, and are no evidence for the others.
    """
    scores = standardize_scores(scores, config)
    best_scores = np.sort(max_by_group(pairs.left, scores, int(pairs.left.max()) + 1))[::-1]
    gaps = -np.diff(best_scores[best_scores > 0])
    gaps[:2] /= 2  # by chance, the first ones are wider
    is_outlier = scores >= (best_scores[gaps.argmax()] if gaps.max(initial=0) > config.outlier_gap else np.inf)
    is_ordinary = pairs.is_disjoint_from(np.column_stack(pairs.select(is_outlier).ends))
    default = 1 if is_ordinary.all() else UNDECIDED_SIGNIFICANCE
    significance = max(
        compute_gap_significance(rows[is_ordinary], scores[is_ordinary], default, config) for rows in pairs.ends
    )
    return config.null_penalty * (1 - significance) * (np.bincount(pairs.left, is_outlier, size) == 0)


def compute_gap_significance(rows: np.ndarray, scores: np.ndarray, default: float, config: DecoyConfig) -> float:
    """Return from 0 to 1 how surely the best `scores` of some `rows` exceed chance, or `default` if too few tell.

    In the tail of the false scores, the gap between the first and the second is distributed as twice that between
    the second and the third (Rényi, 1953). True counterparts make more first gaps wide.
    """
    top3 = rank_top_k_by_group(rows, scores, rows.max(initial=0) + 1, 3)
    first, second, third = scores[top3[top3[:, 2] >= 0]].T
    if len(first) < MIN_RANKING_COUNT:
        return default
    tail_shares = np.array(config.tail_shares)
    thresholds = np.quantile(2 * (second - third), 1 - tail_shares)
    expected_counts = tail_shares * len(first)
    excess_counts = ((first - second)[:, None] > thresholds).sum(axis=0) - expected_counts
    standard_errors = np.sqrt(2 * expected_counts + 1 + (config.null_relative_error * expected_counts) ** 2)
    return float(((excess_counts / standard_errors).max() - config.min_z_score).clip(0, 1))
