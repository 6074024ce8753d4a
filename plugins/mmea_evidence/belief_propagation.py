"""From the log-odds of pairs to the marginal probabilities of a matching in which an entity may stay unmatched."""

from typing import NamedTuple

import numpy as np

from mmea_evidence.pairs import CandidatePairs
from mmea_evidence.sparse_ops.kernels import kernel

MAX_LOG_ODDS = 30
"""Log-odds are clipped to this magnitude, which stands for certainty."""

DuplicateRates = tuple[float, float]
"""For each side, the rate at which its entities share a counterpart. At least one of the two is 0."""


class Marginals(NamedTuple):
    """The result of belief propagation, with one entry for each pair."""

    probabilities: np.ndarray
    right_availability: np.ndarray
    """The message from the right entity: from 0 to 1, how far it is free for the left one."""


def propagate_beliefs(
    pairs: CandidatePairs,
    log_odds: np.ndarray,
    cavity: float,
    iteration_count: int,
    duplicate_rates: DuplicateRates = (0, 0),
) -> Marginals:
    """Run fractional belief propagation on `pairs`, whose `log_odds` are relative to staying unmatched.

    `cavity` is the share of a pair's own message that is left out of the competition that it meets: 0 gives Sinkhorn
    scaling, which is too flat, and 1 gives belief propagation, which is exact on trees and too sharp on cycles.
    """
    odds = np.exp(np.clip(log_odds, -MAX_LOG_ODDS, MAX_LOG_ODDS), dtype=np.float32)
    floors = float(duplicate_rates[0]), float(duplicate_rates[1])
    return Marginals(*_pass_messages(pairs.left, pairs.right, odds, cavity, iteration_count, floors))


@kernel
def _pass_messages(
    left: np.ndarray,
    right: np.ndarray,
    odds: np.ndarray,
    cavity: float,
    iteration_count: int,
    floors: tuple[float, float],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities and the messages to the left. No message to a side falls below its entry of `floors`."""
    probabilities = np.ones_like(odds)
    to_left = np.ones_like(odds)
    to_right = np.ones_like(odds)
    totals = np.empty(max(left.max(), right.max()) + 1 if len(odds) else 0, np.float32)
    one = np.float32(1)
    own_share = np.float32(cavity)
    for iteration in range(iteration_count):
        for rows, incoming, outgoing, floor in (
            (left, to_left, to_right, floors[1]),
            (right, to_right, to_left, floors[0]),
        ):
            totals[:] = 1
            for pair in range(len(odds)):
                totals[np.uint32(rows[pair])] += odds[pair] * incoming[pair]
            for pair in range(len(odds)):
                competition = totals[np.uint32(rows[pair])] - own_share * odds[pair] * incoming[pair]
                outgoing[pair] = max(one / max(competition, one), np.float32(floor))
            if iteration == iteration_count - 1 and not floor:
                # The two ends agree on convergence. Short of it, the smaller belief keeps every sum within 1.
                for pair in range(len(odds)):
                    probabilities[pair] = min(probabilities[pair], odds[pair] * incoming[pair] / totals[rows[pair]])
    return probabilities, to_left
