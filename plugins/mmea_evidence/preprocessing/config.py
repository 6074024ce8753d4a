"""The configuration of preprocessing."""

from mmea import positive, share
from mmea_evidence.config import StageConfig


class PreprocessingConfig(StageConfig):
    """Configure which records are collapsed into a representative, and which are not compared at all.

    Args:
        sparse_information_share: A record is sparse if its filled columns hold less than this share of the
            information of its source's median record.
        min_selectivity_share: A sparse record is not compared if its values distinguish fewer than this share of the
            records that the most selective column distinguishes.
        min_copy_count: In deduplication, exact copies are collapsed from this many on. Fewer are merged from the
            start, and stay as training examples.
        large_group_size: From this many members on, a group would overflow the candidate lists. Near copies are
            collapsed from this many distinct ones on and, when linking, so are exact copies.
        sample_size: The number of holders of a frequent value that are tested for a consensus record.
        min_consensus_share: The share of a group that must agree with the consensus, in every column.
        min_typo_similarity: The least edit similarity of a mistyped value to the consensus value.
        max_conflict_share: The largest share of a near copy's columns that may hold a dissimilar value.
        max_frequency_ratio: Near copies are searched among the holders of those consensus values that are at most
            this many times as frequent as the rarest one.
    """

    sparse_information_share: float = share(default=0.5)
    min_selectivity_share: float = share(default=0.25)
    min_copy_count: int = positive(default=12)
    large_group_size: int = positive(default=50)
    sample_size: int = positive(default=16)
    min_consensus_share: float = share(default=0.5)
    min_typo_similarity: float = share(default=0.7)
    max_conflict_share: float = share(default=0.25)
    max_frequency_ratio: float = positive(default=4.0)
