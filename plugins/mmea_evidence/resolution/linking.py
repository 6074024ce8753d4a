"""Resolvers for two graphs, whose entities compete for counterparts."""

import attrs
import numpy as np

from mmea_evidence.belief_propagation import MAX_LOG_ODDS, DuplicateRates, propagate_beliefs
from mmea_evidence.interfaces import Comparison
from mmea_evidence.pairs import Labels, Resolution, ScoredPairs
from mmea_evidence.resolution.config import ResolutionConfig
from mmea_evidence.resolution.constraints import discount_conflicts
from mmea_evidence.sparse_ops.arrays import F32


@attrs.frozen(eq=False)
class AssignmentResolver:
    """Give each pair its marginal probability in a matching, by belief propagation on the log-odds."""

    config: ResolutionConfig
    rng: np.random.Generator
    duplicate_rates: DuplicateRates = (0, 0)

    def resolve_matches(self, comparison: Comparison, pairs: ScoredPairs, labels: Labels) -> Resolution:
        """Return `pairs` with their probabilities for the next iteration of self-training."""
        config = self.config
        probabilities = self._compute_marginals(pairs, labels, config.training_cavity, config.training_iteration_count)
        return Resolution(attrs.evolve(pairs, probabilities=probabilities))

    def resolve_final_links(self, comparison: Comparison, pairs: ScoredPairs, labels: Labels) -> ScoredPairs:
        """Return those `pairs` that are not in `labels`, with final probabilities that allow for conflicts."""
        config = self.config
        probabilities = self._compute_marginals(pairs, labels, config.final_cavity, config.final_iteration_count)
        pairs = discount_conflicts(
            comparison, attrs.evolve(pairs, probabilities=probabilities), config.conflict_probability
        )
        pairs = pairs.select(labels.get_signs(pairs) == 0)
        # Indistinguishable entities tie. The draw is too slight to change what their probability says.
        noise = F32(config.tie_break_noise) * self.rng.random(len(pairs), F32)
        return attrs.evolve(pairs, probabilities=pairs.probabilities * (1 - noise))

    def _compute_marginals(self, pairs: ScoredPairs, labels: Labels, cavity: float, iteration_count: int) -> np.ndarray:
        """Return the marginal probabilities of `pairs`, none of which is in `labels`."""
        return propagate_beliefs(pairs, pairs.log_odds, cavity, iteration_count, self.duplicate_rates).probabilities


@attrs.frozen(eq=False)
class BlendingResolver(AssignmentResolver):
    """Blend the marginals with the calibrator's own probabilities, which have the share `calibrator_weight`."""

    calibrator_weight: float = attrs.field(kw_only=True)

    def _compute_marginals(self, pairs: ScoredPairs, labels: Labels, cavity: float, iteration_count: int) -> np.ndarray:
        """Return the blended probabilities of `pairs`, in which those in `labels` are certain."""
        label_signs = labels.get_signs(pairs)
        pinned = attrs.evolve(pairs, log_odds=np.where(label_signs, MAX_LOG_ODDS * label_signs, pairs.log_odds))
        marginals = super()._compute_marginals(pinned, labels, cavity, iteration_count)
        return marginals + F32(self.calibrator_weight) * (pairs.probabilities - marginals)
