"""All comparators together: one matrix of their blocking keys, and one of their features."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Anchors, GraphPair, MMEAError, Source, State, Witness, release_memory
from mmea_evidence.comparison.config import ComparisonConfig
from mmea_evidence.pairs import CandidatePairs, WeightedPairs
from mmea_evidence.sparse_ops.arrays import F32, build_matrix, map_threads, mask_rows, stack_horizontally, sum_by_group

FeatureName = tuple[str, str]
"""The name of a source in the recipe, and that of one of its features."""
MAX_ANCHOR_MASS = 1.001
"""The anchors of an entity may sum to this much, which allows for rounding, before they are normalized."""


class SourceComparison:
    """The comparison stage over the `comparators` of some sources, which are `Witness` objects by source name."""

    def __init__(self, comparators: Mapping[str, Witness], sizes: tuple[int, int], config: ComparisonConfig) -> None:
        self.comparators = dict(comparators)
        self.sizes = sizes
        self.config = config
        self.feature_names: list[FeatureName] = []

    @classmethod
    def from_sources(
        cls, sources: Mapping[str, Source], pair: GraphPair, states: Mapping[str, State], config: ComparisonConfig
    ) -> Self:
        """Return the comparison of `pair` by those `sources` that apply to it, given the `states` of their `fit`."""
        comparison = cls({}, pair.sizes, config)
        comparators = comparison._map_sources(lambda name: sources[name].witness(pair, states[name]), sources)
        comparison.comparators = {
            name: item for name, item in zip(sources, comparators, strict=True) if item is not None
        }
        return comparison

    @classmethod
    def from_memories(
        cls, sources: Mapping[str, Source], pair: GraphPair, memories: Mapping[str, State], config: ComparisonConfig
    ) -> Self:
        """Return the fitted comparison of `pair`, an excerpt of the graphs that the `memories` were taken from."""
        comparators = map_threads(lambda name: sources[name].recall(pair, memories[name]), memories)
        return cls(dict(zip(memories, comparators, strict=True)), pair.sizes, config)

    @property
    def prior_weights(self) -> np.ndarray:
        """The weight of each feature before any training."""
        return np.array([self.comparators[source].weights.get(name, 0) for source, name in self.feature_names], F32)

    def fit(self, anchors: WeightedPairs, *, skip_steady: bool = False) -> None:
        """Fit the comparators on `anchors`, except the steady ones if `skip_steady`."""
        left, right, weights = anchors
        # Duplicates share their counterpart's weight.
        masses = np.maximum(
            sum_by_group(left, weights, self.sizes[0])[left], sum_by_group(right, weights, self.sizes[1])[right]
        )
        weights = weights / np.where(masses > MAX_ANCHOR_MASS, masses, 1)
        normalized = Anchors(build_matrix(weights, left, right, self.sizes))
        names = [name for name, comparator in self.comparators.items() if not (skip_steady and comparator.steady)]
        self._map_sources(lambda name: self.comparators[name].learn(normalized), names)
        self.feature_names = self.list_features()

    def build_keys(
        self, row_masks: Sequence[np.ndarray] = (), source_names: Iterable[str] = ()
    ) -> tuple[sp.csr_array, sp.csr_array]:
        """Return each graph's blocking keys from `source_names`, by default all. Rows outside `row_masks` are empty."""
        row_masks = row_masks or [np.ones(size, bool) for size in self.sizes]
        results = self._map_sources(
            lambda name: self._build_source_keys(name, row_masks), source_names or self.comparators
        )
        # Each matrix is popped, so that only one side is ever held twice.
        left, right = (
            stack_horizontally([sp.csr_array((size, 1), dtype=F32), *(keys.pop(0) for keys in results if keys)])
            for size in self.sizes
        )
        self.trim_heap()
        return left, right

    def compute_features(self, pairs: CandidatePairs) -> np.ndarray:
        """Return the features of `pairs`, as [pairs, features] in the order of `feature_names`."""
        features = np.empty((len(self.feature_names), len(pairs)), F32)
        by_source = {name: dict(comparator.measure(*pairs.ends)) for name, comparator in self.comparators.items()}
        for row, (source, name) in zip(features, self.feature_names, strict=True):
            if name not in by_source[source]:
                raise MMEAError(f"matcher.sources.{source}: `measure` returns the feature '{name}' for some pairs only")
            row[:] = by_source[source].pop(name)  # popped, so that it is not held twice
            if not np.isfinite(row).all():
                raise MMEAError(f"matcher.sources.{source}: its feature '{name}' is not finite")
        return features.T

    def compute_conflict_probabilities(self, pairs: CandidatePairs) -> np.ndarray:
        """Return the highest probability that any comparator gives each of `pairs` of being two distinct entities."""
        results = [comparator.doubts(*pairs.ends) for comparator in self.comparators.values()]
        return np.max([np.zeros(len(pairs), F32), *(result for result in results if result is not None)], axis=0)

    def list_correspondences(self) -> pl.DataFrame | None:
        """Return the relations and attributes that each comparator found to correspond, if any looks for them."""
        tables = [
            table.select(pl.lit(name).alias("source"), pl.all()).sort("support", "left", "right", descending=True)
            for name, comparator in self.comparators.items()
            if (table := comparator.correspondences()) is not None
        ]
        return pl.concat(tables, how="diagonal") if tables else None

    def get_source_mask(self, source_name: str) -> np.ndarray:
        """Return the mask of the features that the source `source_name` computes."""
        return np.array([source == source_name for source, _ in self.feature_names], bool)

    def get_active_feature_mask(self, features: np.ndarray) -> np.ndarray:
        """Return the mask of the columns of `features` whose comparator has evidence about enough pairs."""
        is_active = np.zeros(len(self.feature_names), bool)
        for mask in map(self.get_source_mask, self.comparators):
            is_active[mask] = features[:, mask].any(axis=1).mean() > self.config.min_active_share
        return is_active

    def trim_heap(self) -> None:
        """Return freed memory to the system, if the graphs are large enough for that to be worth its time."""
        if sum(self.sizes) > self.config.heap_trim_entity_count:
            release_memory()

    def list_features(self) -> list[FeatureName]:
        """Return the names of the features that the comparators compute."""
        no_rows = np.zeros(0, np.int32)
        return [(source, name) for source, item in self.comparators.items() for name in item.measure(no_rows, no_rows)]

    def _build_source_keys(self, source_name: str, row_masks: Sequence[np.ndarray]) -> list[sp.csr_array]:
        """Return the validated keys of `source_name` for the rows in `row_masks`; no matrix if it has no keys."""
        keys = self.comparators[source_name].keys_of(row_masks) or ()
        # The search kernels check no bounds, and rely on this.
        if not all(0 <= matrix.data.min(initial=0) <= matrix.data.max(initial=0) < np.inf for matrix in keys):
            raise MMEAError(f"matcher.sources.{source_name}: its keys are not all finite and positive")
        return [mask_rows(sp.csr_array(matrix), mask) for matrix, mask in zip(keys, row_masks, strict=False)]

    def _map_sources[Result](self, function: Callable[[str], Result], source_names: Iterable[str]) -> list[Result]:
        """Return `function` of each of `source_names`, computed in threads."""

        def call_and_trim(name: str) -> Result:
            result = function(name)
            self.trim_heap()
            return result

        return map_threads(call_and_trim, source_names)
