"""The configuration of comparison. Each comparator's own numbers are options of its source."""

from mmea import not_negative, share
from mmea_evidence.config import StageConfig


class ComparisonConfig(StageConfig):
    """Configure how the comparators are combined.

    Args:
        min_active_share: A comparator with evidence about a smaller share of the pairs is no input of the scorer's
            hidden layer at the start.
        heap_trim_entity_count: With more entities than this, freed memory goes back to the system between the steps.
    """

    min_active_share: float = share(default=0.02)
    heap_trim_entity_count: int = not_negative(default=400_000)
