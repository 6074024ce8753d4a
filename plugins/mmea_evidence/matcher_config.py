"""All options of the evidence matcher."""

import attrs

from mmea import Options, Source, not_negative, positive, share
from mmea_evidence.blocking.config import BlockingConfig
from mmea_evidence.calibration.config import CalibrationConfig
from mmea_evidence.comparison.config import ComparisonConfig
from mmea_evidence.preprocessing.config import PreprocessingConfig
from mmea_evidence.resolution.config import ResolutionConfig
from mmea_evidence.scoring.config import ScoringConfig
from mmea_evidence.self_training.config import SelfTrainingConfig


class MatcherConfig(Options):
    """Configure the sources of evidence, the stages and the self-training around them.

    Args:
        sources: The sources of evidence, by name. One that does not apply to the data is skipped.
        candidates: The most new candidate pairs of an unsettled entity in an iteration.
        hidden: The share of the known links that is held out, for training, calibration and early stopping.
        rounds: The most iterations with links held out. Early stopping usually ends them sooner.
        final_rounds: The iterations after those, with every known link as an anchor. Refinements follow them.
        preprocessing: The records that are compared.
        blocking: The search for candidate pairs.
        comparison: The features of a pair.
        scoring: The score of a pair.
        calibration: The probability of a pair.
        resolution: The matching or the clusters.
        self_training: The loop around the stages.
    """

    sources: dict[str, Source] = attrs.field(factory=dict)
    candidates: int = positive(default=40)
    hidden: float = share(default=0.25)
    rounds: int = positive(default=25)
    final_rounds: int = not_negative(default=3)
    preprocessing: PreprocessingConfig = attrs.field(factory=PreprocessingConfig)
    blocking: BlockingConfig = attrs.field(factory=BlockingConfig)
    comparison: ComparisonConfig = attrs.field(factory=ComparisonConfig)
    scoring: ScoringConfig = attrs.field(factory=ScoringConfig)
    calibration: CalibrationConfig = attrs.field(factory=CalibrationConfig)
    resolution: ResolutionConfig = attrs.field(factory=ResolutionConfig)
    self_training: SelfTrainingConfig = attrs.field(factory=SelfTrainingConfig)

    @property
    def table_candidate_count(self) -> int:
        """The number of candidates of an entity when tables are linked."""
        return max(round(self.candidates * self.blocking.table_candidate_share), 1)

    @property
    def record_candidate_count(self) -> int:
        """The number of candidates of a record in deduplication and in an update."""
        return max(round(self.candidates * self.blocking.record_candidate_share), 1)
