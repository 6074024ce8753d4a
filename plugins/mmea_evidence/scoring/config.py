"""The configuration of scoring."""

import attrs

from mmea import not_negative, positive, share
from mmea_evidence.config import SeededConfig, StageConfig


class NetworkConfig(StageConfig):
    """Configure the ranking network, which is trained on held-out links.

    Args:
        fold_count: The number of networks. Each is trained without one fold of the held-out links.
        hidden_unit_count: The width of each network's hidden layer.
        initial_variance_divisor: Hidden weights start with a variance of 1 / (this * the number of inputs).
        sample_size: The number of pairs that the features' means and deviations are taken from.
        min_feature_scale: Added to each deviation, so that a rare feature is not amplified into noise.
        list_length: The number of pairs in a ranking example, its held-out link included.
        rival_discount: The factor on the log-availability of a rival that another entity has taken.
        min_rival_availability: The lower bound of that availability.
        replay_iteration_count: The number of iterations whose examples are trained on.
        step_count: The AdamW steps in each iteration. Training continues from the last iteration's weights.
        batch_size: The number of examples in a step.
        learning_rate: The initial rate of AdamW, which falls linearly to 0.
        weight_decay: The decoupled weight decay of AdamW.
        mean_update_rate: 1 minus beta1 of AdamW.
        variance_update_rate: 1 minus beta2 of AdamW.
        l2_prior_precision: The precision of a Gaussian prior on the weights, which matters where links are few.
        label_noise_probability: An example whose link gets less probability is more likely mislabeled than hard, and
            its gradient fades out.
        easy_example_probability: An example whose link gets more probability has almost no gradient, and is skipped.
    """

    fold_count: int = attrs.field(default=4, validator=[attrs.validators.ge(2), attrs.validators.le(100)])
    hidden_unit_count: int = positive(default=24)
    initial_variance_divisor: float = positive(default=3.0)
    sample_size: int = positive(default=20_000)
    min_feature_scale: float = positive(default=0.15)
    list_length: int = positive(default=12)
    rival_discount: float = not_negative(default=0.7)
    min_rival_availability: float = positive(default=3e-4)
    replay_iteration_count: int = positive(default=3)
    step_count: int = positive(default=200)
    batch_size: int = positive(default=96)
    learning_rate: float = positive(default=0.01)
    weight_decay: float = not_negative(default=0.4)
    mean_update_rate: float = positive(default=0.1)
    variance_update_rate: float = positive(default=0.01)
    l2_prior_precision: float = not_negative(default=6.0)
    label_noise_probability: float = share(default=0.001)
    easy_example_probability: float = share(default=0.999)


class DiscriminantConfig(StageConfig):
    """Configure the linear discriminant, which is fitted on pseudo-labels where few links are known.

    Args:
        min_probability: The least probability of a positive pseudo-label.
        sample_size: The most pseudo-labeled examples.
        prior_share: The share of the result that stays with the prior weights.
        half_weight_example_count: With this many examples, the discriminant has half of its share.
        shrinkage: The share of each feature's variance that is added to the diagonal of the scatter matrix.
        min_variance: A constant that is added to that diagonal too.
    """

    min_probability: float = share(default=0.3)
    sample_size: int = positive(default=4000)
    prior_share: float = share(default=0.4)
    half_weight_example_count: int = not_negative(default=100)
    shrinkage: float = not_negative(default=0.1)
    min_variance: float = positive(default=0.003)


class LogisticConfig(StageConfig):
    """Configure the logistic regression of deduplication, which is fitted on the current clusters.

    Args:
        initial_slope: The factor on the prior weights before the first fit.
        self_score_sample_size: The number of records whose score against themselves sets the scale of similarity.
        initial_threshold: The first clusters join pairs above this share of that score.
        conflict_penalty: The share of its initial score that a pair with a certain conflict loses.
        sample_size: The number of pairs that the model is fitted on.
        l2_penalty: The ridge penalty for each of those pairs.
        step_count: The number of Newton steps.
        decided_log_odds: A pair beyond these fitted log-odds, of either sign, is not scored again.
    """

    initial_slope: float = positive(default=2.0)
    self_score_sample_size: int = positive(default=3000)
    initial_threshold: float = share(default=0.5)
    conflict_penalty: float = share(default=0.5)
    sample_size: int = positive(default=20_000)
    l2_penalty: float = not_negative(default=0.00075)
    step_count: int = positive(default=10)
    decided_log_odds: float = positive(default=4.0)


class ScoringConfig(SeededConfig):
    """Configure the scorers.

    Args:
        network: The ranking network.
        discriminant: The linear discriminant.
        logistic: The logistic regression of deduplication.
        label_weight: The number of pseudo-labels that a known or rejected pair counts for.
        untrained_scale: The factor on the scores until the network is trained. The prior weights are cautious.
        negligible_probability: A pair below this is not scored again in a refinement, nor beside a certain pair.
        certain_probability: The probability from which a pair is certain in that sense.
    """

    stream_label = "evidence scoring"

    network: NetworkConfig = attrs.field(factory=NetworkConfig)
    discriminant: DiscriminantConfig = attrs.field(factory=DiscriminantConfig)
    logistic: LogisticConfig = attrs.field(factory=LogisticConfig)
    label_weight: int = positive(default=3)
    untrained_scale: float = positive(default=1.6)
    negligible_probability: float = share(default=1e-4)
    certain_probability: float = share(default=0.99)
