"""The configuration of resolution."""

import attrs

from mmea import not_negative, positive, share
from mmea_evidence.config import SeededConfig, StageConfig


class LinkageConfig(StageConfig):
    """Configure clustering by average linkage.

    Args:
        min_probability: Pairs up to this probability count as 0.
        probability_exponent: The power of the probabilities in the mean, so that many weak pairs make no link.
        merge_threshold: The least mean between two large clusters that merge. Smaller ones need more, up to a
            probability of a half for two records.
        singleton_merge_threshold: The same for a single record and a large cluster. A leftover record is damaged, and
            resembles only a few members.
        max_neighbor_count: The mean is over at most this many members, as each record has only so many candidates.
        conflict_probability: Conflicts are checked for the pairs above this probability.
        copy_similarity: The share of a record's score against itself from which another record is a copy. Copies
            merge even within a source that only seems to hold no duplicates.
        stored_probability: A run keeps the pairs above this probability.
    """

    min_probability: float = share(default=0.02)
    probability_exponent: float = positive(default=2.0)
    merge_threshold: float = share(default=0.15)
    singleton_merge_threshold: float = share(default=0.02)
    max_neighbor_count: int = positive(default=25)
    conflict_probability: float = share(default=0.1)
    copy_similarity: float = share(default=0.95)
    stored_probability: float = share(default=1e-3)


class ResolutionConfig(SeededConfig):
    """Configure the resolvers.

    Args:
        linkage: Clustering by average linkage.
        training_cavity: The cavity share of belief propagation during self-training, from 0 for Sinkhorn scaling to 1
            for plain belief propagation. A lower one keeps rival pairs alive.
        training_iteration_count: The iterations of belief propagation during self-training.
        final_cavity: The cavity share for the final probabilities.
        final_iteration_count: The iterations for the final probabilities.
        decoy_half_weight_entity_count: With this many entities on the smaller side, target-decoy probabilities have
            half of their weight. Fewer show too little of what chance can do.
        conflict_probability: Conflicts are checked for the links above this probability.
        tie_break_noise: The largest share of its probability that a link loses to the draw that breaks ties.
        min_duplicate_rate: A lower share of repeated entities among the known links is taken for mistakes.
        declared_duplicate_rate: The least rate of duplicates on a side that is declared to have them.
    """

    stream_label = "evidence resolution"

    linkage: LinkageConfig = attrs.field(factory=LinkageConfig)
    training_cavity: float = share(default=0.7)
    training_iteration_count: int = positive(default=30)
    final_cavity: float = share(default=0.9)
    final_iteration_count: int = positive(default=60)
    decoy_half_weight_entity_count: int = not_negative(default=15)
    conflict_probability: float = share(default=0.01)
    tie_break_noise: float = share(default=1e-4)
    min_duplicate_rate: float = share(default=0.005)
    declared_duplicate_rate: float = share(default=0.1)
