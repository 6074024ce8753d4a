"""The blocker for the records of one graph."""

import attrs
import numpy as np

from mmea import Indices
from mmea_evidence.blocking.config import BlockingConfig
from mmea_evidence.blocking.inverted_index import InvertedIndex
from mmea_evidence.interfaces import KeyProvider
from mmea_evidence.pairs import CandidatePairs, Labels, ScoredPairs, Step
from mmea_evidence.sparse_ops.arrays import F32, encode_pairs


@attrs.frozen(eq=False)
class DeduplicationBlocker:
    """Find each record's best candidates in each source. `sources` gives the source of each record."""

    config: BlockingConfig
    sources: Indices
    candidate_count: int

    def retain_candidates(self, previous: ScoredPairs, labels: Labels) -> ScoredPairs:
        """Return all `previous` pairs, since average linkage needs the improbable ones too."""
        return previous

    def find_candidates(self, keys: KeyProvider, previous: ScoredPairs, step: Step) -> CandidatePairs:
        """Return the `previous` pairs, the labeled pairs of `step`, and each record's best pairs by `keys`."""
        queries, targets = keys.build_keys()
        groups = self.sources if self.sources.max() < self.config.max_source_count else np.zeros_like(self.sources)
        group_count = int(groups.max()) + 1
        # One more, as a record finds itself.
        k = max(self.candidate_count // group_count, self.config.min_candidates_per_source) + 1
        all_rows = np.arange(len(groups))
        results = [
            InvertedIndex(targets, self.config, (groups == group).astype(F32)).find_top_k(queries, all_rows, k)[:2]
            for group in np.unique(groups)
        ]
        first, second = np.hstack([*results, previous.ends, step.labels.known.T, step.labels.rejected.T])
        codes = encode_pairs(np.minimum(first, second), np.maximum(first, second))
        return CandidatePairs.from_codes(codes[first != second])
