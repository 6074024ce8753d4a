"""The configuration of calibration."""

import attrs

from mmea import not_negative, positive, share
from mmea_evidence.config import SeededConfig, StageConfig


class HeldOutConfig(StageConfig):
    """Configure positive-unlabeled calibration on the held-out links.

    Args:
        weak_link_percentile: The search for the score of staying unmatched starts at this percentile of their scores.
        no_match_margin: By how much the score of staying unmatched is then set below the most likely one.
        top_k: The number of each entity's best pairs that this search uses.
        min_probability: The final fit uses the pairs above this probability.
        probability_floor: Added to each probability in the likelihood, so that one wrong link cannot dominate it.
        propagation_iteration_count: The iterations of belief propagation in each evaluation of the likelihood.
        log_slope_deviation: The deviation of the Gaussian prior on the logarithm of the slope.
        offset_deviation: The deviation of the Gaussian prior on the offset.
        degree_bounds: The degrees at which the strata of the likelihood are divided.
    """

    weak_link_percentile: float = attrs.field(default=1.0, validator=[attrs.validators.ge(0), attrs.validators.le(100)])
    no_match_margin: float = not_negative(default=1.0)
    top_k: int = positive(default=4)
    min_probability: float = share(default=1e-4)
    probability_floor: float = positive(default=1e-5)
    propagation_iteration_count: int = positive(default=15)
    log_slope_deviation: float = positive(default=0.25)
    offset_deviation: float = positive(default=2.0)
    degree_bounds: tuple[int, int] = (4, 16)


class PriorConfig(StageConfig):
    """Configure the estimate of a pair's prior log-odds, which is used while no link is held out.

    Args:
        known_overlap: Graphs with a known link are taken to share at least this share of the smaller one.
        step_count: The fixed-point iterations on the number of links.
        matched_share: The share of the links whose entities count as taken. Below 1, it keeps the odds finite.
        min_log_odds: Pairs below these log-odds are left out of the count of links.
        propagation_iteration_count: The iterations of belief propagation in each step.
        runner_up_margin: With no known link, a match must score this much above the median runner-up.
        max_log_odds: With no known link, the highest prior log-odds, however small the graphs are.
    """

    known_overlap: float = share(default=0.5)
    step_count: int = positive(default=8)
    matched_share: float = attrs.field(default=0.8, validator=[attrs.validators.ge(0), attrs.validators.lt(1)])
    min_log_odds: float = -10.0
    propagation_iteration_count: int = positive(default=10)
    runner_up_margin: float = not_negative(default=5.0)
    max_log_odds: float = -6.0


class DecoyConfig(StageConfig):
    """Configure target-decoy calibration. Its scores are in standard deviations above a low quantile.

    Args:
        floor_quantile: That quantile.
        list_length: The number of an entity's best pairs that are described.
        pass_count: The number of fits. After the first, an entity looks past the candidates that others have taken.
        taken_penalty: By how much a score falls where another entity has the counterpart.
        sample_size: The number of entities that the model is fitted on.
        initial_quantile: The entities above this quantile start as matched.
        warmup_step_count: The Newton steps on that start.
        step_count: The steps of expectation maximization. More would drift toward linking the last leftover entities.
        l2_penalty: The ridge penalty of the model.
        min_unmatched_share: The least share of the entities that is taken to have no counterpart.
        overlap_knots: The overlaps at which `prior_shares` are given.
        prior_shares: The share of the estimated prior that is applied during the fit. With all of it, the estimate
            drifts toward more links where there are few.
        min_sharpness: The least log-odds by which a candidate trails another for each unit of score.
        probability_margin: Neither side's probability is taken to be nearer to 0 or 1 than this.
        duplicate_score_share: A second counterpart needs this share of the median score of the matches.
        null_penalty: The log-odds that every pair loses where best candidates stand out no more than by chance.
        outlier_gap: A gap among the best scores that exempts those above it from `null_penalty`.
        tail_shares: The tails in which the first gaps of the rankings are counted against their null distribution.
        null_relative_error: The relative error that is allowed for in that distribution.
        min_z_score: The excess of wide first gaps counts from this many standard errors, and fully at one more.
    """

    floor_quantile: float = share(default=0.05)
    list_length: int = attrs.field(default=5, validator=attrs.validators.ge(3))
    pass_count: int = positive(default=2)
    taken_penalty: float = not_negative(default=3.0)
    sample_size: int = positive(default=5000)
    initial_quantile: float = share(default=0.7)
    warmup_step_count: int = not_negative(default=5)
    step_count: int = positive(default=37)
    l2_penalty: float = not_negative(default=1.0)
    min_unmatched_share: float = positive(default=0.07)
    overlap_knots: tuple[float, float, float, float] = (0.0, 0.15, 0.5, 0.8)
    prior_shares: tuple[float, float, float, float] = (0.8, 0.8, 0.9, 0.95)
    min_sharpness: float = not_negative(default=4.0)
    probability_margin: float = positive(default=1e-3)
    duplicate_score_share: float = share(default=0.5)
    null_penalty: float = not_negative(default=3.5)
    outlier_gap: float = positive(default=1.5)
    tail_shares: tuple[float, float, float, float] = (0.5, 0.25, 0.1, 0.01)
    null_relative_error: float = not_negative(default=0.05)
    min_z_score: float = 2.0


class DuplicateConfig(StageConfig):
    """Configure the tests of which sources hold duplicates.

    Args:
        copy_similarity: The share of a record's score against itself from which another is a near copy. Unless the
            data holds duplicates, only near copies are joined.
        min_copy_share: Records hold duplicates if their best pairs stand out, or if this share has a near copy.
        min_shared_counterpart_share: A source holds duplicates too if this share of its links to another source has a
            counterpart in common.
        min_link_count: That share is taken of at least this many links.
        max_source_count: With more sources than this, they are not tested one by one.
        min_decoy_pair_count: Two sources without duplicates are calibrated by decoys if more pairs lie between them.
    """

    copy_similarity: float = share(default=0.75)
    min_copy_share: float = share(default=0.05)
    min_shared_counterpart_share: float = share(default=0.5)
    min_link_count: int = not_negative(default=50)
    max_source_count: int = positive(default=8)
    min_decoy_pair_count: int = not_negative(default=200)


class SurrogateConfig(StageConfig):
    """Configure the logistic model that stands in for a run's calibration and resolution in an update or a lookup.

    Args:
        sample_size: The number of entities of each side that it is fitted on.
        min_probability: Stored pairs above this probability join their candidates.
        step_count: The number of Newton steps.
        l2_penalty: The ridge penalty for each pair.
        taken_penalty: By how many standard deviations a score falls where another entity has the counterpart.
        decoy_probability: The pairs of a matched entity below this probability also serve as a decoy list.
        decoy_weight: The weight of those, so that a run without unmatched entities knows them too.
        certain_margin: A pair this many standard deviations above all others is a match, even if no stored one was.
        pass_count: The passes in which new entities compete for their counterparts.
    """

    sample_size: int = positive(default=2000)
    min_probability: float = share(default=0.01)
    step_count: int = positive(default=40)
    l2_penalty: float = not_negative(default=2e-4)
    taken_penalty: float = not_negative(default=2.0)
    decoy_probability: float = share(default=0.1)
    decoy_weight: float = not_negative(default=0.1)
    certain_margin: float = positive(default=6.0)
    pass_count: int = positive(default=3)


class CalibrationConfig(SeededConfig):
    """Configure the calibrators.

    Args:
        held_out: Calibration on held-out links.
        prior: The prior log-odds without such links.
        decoy: Target-decoy calibration.
        duplicates: The tests of which sources hold duplicates.
        surrogate: The model for later entities.
        training_bonus: Log-odds that every pair gains during self-training: a doubtful anchor costs less than a
            missing one.
        cavity: The cavity share of belief propagation within calibration; see `resolution.final_cavity`.
        label_weight: The number of entities that a known or rejected pair counts for.
        duplicate_exponent: Where duplicates are neither declared nor excluded, one side's probability for a second
            counterpart is raised to this power.
    """

    stream_label = "evidence calibration"

    held_out: HeldOutConfig = attrs.field(factory=HeldOutConfig)
    prior: PriorConfig = attrs.field(factory=PriorConfig)
    decoy: DecoyConfig = attrs.field(factory=DecoyConfig)
    duplicates: DuplicateConfig = attrs.field(factory=DuplicateConfig)
    surrogate: SurrogateConfig = attrs.field(factory=SurrogateConfig)
    training_bonus: float = 1.0
    cavity: float = share(default=0.9)
    label_weight: float = positive(default=3.0)
    duplicate_exponent: int = positive(default=8)
