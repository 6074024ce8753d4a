"""The log-odds of a pair before any evidence, for scores that are log-likelihood ratios."""

import numpy as np

from mmea import Links
from mmea_evidence.belief_propagation import propagate_beliefs
from mmea_evidence.calibration.config import CalibrationConfig
from mmea_evidence.pairs import CandidatePairs
from mmea_evidence.sparse_ops.arrays import F32
from mmea_evidence.sparse_ops.kernels import mask_top_k_by_group


def estimate_prior_log_odds(
    pairs: CandidatePairs, scores: np.ndarray, sizes: tuple[int, int], known: Links, config: CalibrationConfig
) -> float:
    """Return the prior log-odds of those `pairs` that touch no `known` link, from their `scores`.

    With m links among n and n' free entities of graphs of these `sizes`, the odds are about m / ((n - m)(n' - m)), and
    m is found by iteration from below. So unrelated graphs, in which little stands out, get hardly any links.
    """
    prior = config.prior
    is_free = pairs.is_disjoint_from(known)
    pairs = pairs.select(is_free)
    scores = scores[is_free]
    left_count, right_count = (max(size - len(known), 1) for size in sizes)
    min_link_count = prior.known_overlap * min(left_count, right_count) if len(known) else 1.0
    link_count = min_link_count
    for _ in range(prior.step_count):
        taken_count = prior.matched_share * link_count
        log_odds = np.log(link_count / ((left_count - taken_count) * (right_count - taken_count)))
        is_plausible = scores + log_odds > prior.min_log_odds
        marginals = propagate_beliefs(
            pairs.select(is_plausible),
            scores[is_plausible] + log_odds,
            config.cavity,
            prior.propagation_iteration_count,
        )
        link_count = max(min_link_count, marginals.probabilities.sum())
    if len(known):
        return float(log_odds)
    runner_up_score = _compute_median_runner_up(pairs, scores, log_odds, config)
    return float(min(log_odds, -runner_up_score - prior.runner_up_margin, prior.max_log_odds))


def _compute_median_runner_up(
    pairs: CandidatePairs, scores: np.ndarray, prior_log_odds: float, config: CalibrationConfig
) -> float:
    """Return the median of each left entity's second-best of `scores`, among the counterparts that are still free.

    Such a pair is false, and the best pair of an unmatched entity scores about as high.
    """
    marginals = propagate_beliefs(
        pairs, scores + prior_log_odds, config.cavity, config.prior.propagation_iteration_count
    )
    discounted = (scores + np.log(marginals.right_availability)).astype(F32)
    is_runner_up = mask_top_k_by_group(pairs.left, discounted, 2) & ~mask_top_k_by_group(pairs.left, discounted, 1)
    return np.median(discounted[is_runner_up]) if is_runner_up.any() else -np.inf
