"""The configuration of blocking."""

from mmea import not_negative, positive, share
from mmea_evidence.config import StageConfig


class BlockingConfig(StageConfig):
    """Configure the search for candidate pairs.

    Args:
        table_candidate_share: The share of `candidates` that an entity gets when tables are linked. Their blocking
            keys already hold most of the evidence.
        record_candidate_share: The share of `candidates` that a record gets in deduplication and in an update.
        nominees_per_candidate: For each requested candidate, the number of targets whose full key product is computed.
        postings_per_candidate: For each requested candidate, the number of index entries that are read.
        retained_pair_count: The number of an entity's best pairs that stay candidates, however improbable.
        retained_probability: Pairs above this probability stay candidates.
        decoy_pair_count: The number of an entity's highest-scoring pairs that stay candidates for target-decoy
            calibration.
        settled_probability: An entity with a pair above this probability is not searched for again.
        matched_target_discount: The share of its key product that a target loses once it is certainly matched.
        full_search_query_count: With more queries than this, each gets proportionally fewer candidates.
        full_search_yield: `full_search_query_count` shrinks once the last search won less than this share of all
            probability.
        min_search_share: The lower bound of both of these reductions.
        pruning_entity_count: With more entities than this, and enough known links, the next two options apply.
        pruning_probability: An entity with a pair above this probability is no other entity's candidate.
        pruning_relative_score: A candidate needs this share of the key product of its query's best candidate.
        max_source_count: Up to this many sources, a record's candidates are divided evenly among the sources.
        min_candidates_per_source: The least number of candidates that a record then gets from each source.
    """

    table_candidate_share: float = positive(default=0.35)
    record_candidate_share: float = positive(default=0.55)
    nominees_per_candidate: int = positive(default=4)
    postings_per_candidate: int = positive(default=60)
    retained_pair_count: int = positive(default=4)
    retained_probability: float = share(default=0.007)
    decoy_pair_count: int = positive(default=5)
    settled_probability: float = share(default=0.8)
    matched_target_discount: float = share(default=0.7)
    full_search_query_count: int = positive(default=14_000)
    full_search_yield: float = positive(default=0.25)
    min_search_share: float = share(default=0.25)
    pruning_entity_count: int = not_negative(default=100_000)
    pruning_probability: float = share(default=0.99)
    pruning_relative_score: float = share(default=0.5)
    max_source_count: int = positive(default=8)
    min_candidates_per_source: int = positive(default=5)
