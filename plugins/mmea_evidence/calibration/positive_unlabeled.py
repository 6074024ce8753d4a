"""The slope and offset of the log-odds, from held-out links and no negative label."""

from functools import cache
from typing import NamedTuple

import attrs
import numpy as np
lazy from scipy.optimize import minimize

from mmea import Graph
from mmea_evidence.belief_propagation import DuplicateRates, propagate_beliefs
from mmea_evidence.calibration.config import CalibrationConfig, HeldOutConfig
from mmea_evidence.pairs import ScoredPairs
from mmea_evidence.sparse_ops.arrays import F32, build_indicator, encode_pairs, get_row_indices
from mmea_evidence.sparse_ops.kernels import max_by_group

INITIAL_SIMPLEX = np.array([[0, 0], [0.2, 0], [0, -2]])
"""Of Nelder-Mead over (log slope, offset), relative to the prior mean."""
NELDER_MEAD_TOLERANCES = frozendict(xatol=0.2, fatol=0.3, maxfev=30)
OFFSET_SEARCH_STEPS = -2, 2, -1, 1


class AffineMap(NamedTuple):
    """Calibrated log-odds are `slope` * log-odds + `offset`."""

    slope: float
    offset: float


@attrs.frozen(eq=False)
class CalibrationSet:
    """Scored `pairs`, of which those in `is_held_out` are a random sample of the true ones.

    No entity need be known to be unmatched: probability that is spent on false pairs is missing from the held-out
    ones, whose likelihood is p / sum(p). Known links favor some kinds of entity, so the sum runs over the pairs with
    the same entry of `strata` only.
    """

    config: CalibrationConfig
    pairs: ScoredPairs
    is_held_out: np.ndarray
    strata: np.ndarray
    duplicate_rates: DuplicateRates = (0, 0)

    def compute_negative_log_posterior(self, calibration: AffineMap) -> float:
        """Return the loss of `calibration`. A weak prior decides where the held-out links are few, or all easy."""
        config = self.config.held_out
        log_odds = calibration.slope * self.pairs.log_odds + calibration.offset
        marginals = propagate_beliefs(
            self.pairs, log_odds, self.config.cavity, config.propagation_iteration_count, self.duplicate_rates
        )
        probabilities = marginals.probabilities + config.probability_floor
        stratum_totals = np.bincount(self.strata, probabilities)[self.strata[self.is_held_out]]
        likelihood_term = -np.log(probabilities[self.is_held_out] / stratum_totals).sum()
        slope_term = (np.log(calibration.slope) / config.log_slope_deviation) ** 2 / 2
        offset_term = ((calibration.offset + self.config.training_bonus) / config.offset_deviation) ** 2 / 2
        return likelihood_term + slope_term + offset_term

    def fit_affine_map(self) -> AffineMap:
        """Return the slope and the offset with the highest posterior."""

        def decode_point(point: np.ndarray) -> AffineMap:
            return AffineMap(float(np.exp(point[0])), float(point[1]))

        simplex = INITIAL_SIMPLEX + np.array([0, -self.config.training_bonus])
        result = minimize(
            lambda point: self.compute_negative_log_posterior(decode_point(point)),
            simplex[0],
            method="Nelder-Mead",
            options={"initial_simplex": simplex, **NELDER_MEAD_TOLERANCES},
        )
        return decode_point(result.x)

    def fit_offset(self) -> float:
        """Return the best offset at a slope of 1, to the nearest unit, which is much quicker to find."""
        compute_loss = cache(lambda offset: self.compute_negative_log_posterior(AffineMap(1, offset)))
        offset = -self.config.training_bonus
        for step in OFFSET_SEARCH_STEPS:
            while compute_loss(offset + step) < compute_loss(offset):
                offset += step
        return offset


def assign_strata(graph: Graph, config: HeldOutConfig) -> np.ndarray:
    """Return each entity's stratum: its degree class, and which of its relations divides `graph` most evenly."""
    heads, relations, tails = graph.triples.T
    directed_relations = np.r_[2 * relations, 2 * relations + 1]
    has_relation = build_indicator(np.r_[heads, tails], directed_relations, (len(graph), 2 * len(graph.relations)))
    shares = has_relation.sum(axis=0) / len(graph)
    ranks = np.argsort(np.argsort(shares * (1 - shares), kind="stable")).astype(F32) + 1
    best_ranks = max_by_group(get_row_indices(has_relation), ranks[has_relation.indices], len(graph)).astype(np.int32)
    return np.unique(encode_pairs(best_ranks, np.digitize(graph.degrees, config.degree_bounds)), return_inverse=True)[1]
