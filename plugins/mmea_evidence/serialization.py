"""The matcher's stored state. Its keys are a file format, and this module is the only one that spells them."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import GraphPair, MMEAError, Source, State, Task
from mmea_evidence.calibration.config import CalibrationConfig
from mmea_evidence.calibration.surrogate import SurrogateCalibrator
from mmea_evidence.comparison.comparators.facts import OVERFLOW_FIELD_NAME
from mmea_evidence.comparison.features import FeatureName, SourceComparison
from mmea_evidence.matcher_config import MatcherConfig
from mmea_evidence.pairs import WeightedPairs
from mmea_evidence.scoring.deduplication import LinearModel
from mmea_evidence.scoring.network import PairNetwork, Parameters
from mmea_evidence.sparse_ops.arrays import F32, get_csr_arrays
from mmea_evidence.state_keys import add_prefix, get_substate

log = logging.getLogger("mmea")

SIZES_KEY = "sizes"
INPUTS_KEY = "inputs"
ALLOWS_DUPLICATES_KEY = "duplicates"
CLUSTERS_KEY = "clusters"
CONFIDENCES_KEY = "confidence"
DUPLICATE_FREE_SOURCES_KEY = "clean"
FEATURE_NAMES_KEY = "measures"
LINEAR_MODEL_KEY = "weights"
"""The weights of the features, then that of spanning two sources, and last the intercept."""
PAIR_KEYS = "left", "right", "probability"
ANCHOR_KEYS = "anchors/left", "anchors/right", "anchors/weight"
NETWORK_PRIOR_KEY = "combiner/prior"
NETWORK_PARAMETER_KEYS = "combiner/first", "combiner/bias", "combiner/second", "combiner/linear"
"""The hidden weights, the hidden bias, the output weights and the linear weights."""
NETWORK_SCALING_KEYS = "combiner/mean", "combiner/scale"
SURROGATE_DEVIATION_KEY = "newcomers/deviation"
SURROGATE_WEIGHTS_KEY = "newcomers/weights"
"""[side, independent or competitive, weights]"""
REPRESENTATIVE_KEYS = "representatives/left", "representatives/right"
"""If present, the sources' states are those of the compared entities alone. Run format 1 has none."""
SOURCE_PREFIX = "sources"
MEMORY_PREFIX = "memory"
CORRESPONDENCE_PREFIX = "terms"
BLOCKING_KEY_PREFIX = "keys"
"""Under it, `SIDE/0`, `SIDE/1` and `SIDE/2` are the index pointers, indices and data of a CSR matrix."""
BLOCKING_KEY_WIDTH_KEY = "keys/width"


class StoredModel(NamedTuple):
    """A stored run's fitted comparison, and the network that scores its features."""

    comparison: SourceComparison
    network: PairNetwork


def fit_source_states(sources: Mapping[str, Source], task: Task) -> State:
    """Fit each of `sources` on `task`, and return their states under their names."""
    return {**add_prefix(source.fit(task), f"{SOURCE_PREFIX}/{name}") for name, source in sources.items()}


def load_comparison(config: MatcherConfig, pair: GraphPair, state: State) -> SourceComparison:
    """Return the unfitted comparison of `pair`, from the sources' entries in `state`."""
    states = {name: get_substate(state, f"{SOURCE_PREFIX}/{name}") for name in config.sources}
    return SourceComparison.from_sources(config.sources, pair, states, config.comparison)


def serialize_pairs(pairs: WeightedPairs) -> State:
    """Return the entries for the result `pairs`, whose weights are their probabilities."""
    return dict(zip(PAIR_KEYS, (pairs.left.astype(np.int32), pairs.right.astype(np.int32), pairs.weights), strict=True))


def load_pairs(state: State) -> WeightedPairs:
    """Return the result pairs of `state`, whose weights are their probabilities."""
    return WeightedPairs(*(state[key] for key in PAIR_KEYS))


def serialize_anchors(anchors: WeightedPairs) -> State:
    """Return the entries for `anchors`."""
    return dict(zip(ANCHOR_KEYS, anchors, strict=True))


def load_anchors(state: State) -> WeightedPairs:
    """Return the anchors of `state`."""
    return WeightedPairs(*(state[key] for key in ANCHOR_KEYS))


def serialize_model(comparison: SourceComparison, anchors: WeightedPairs, network: PairNetwork | None) -> State:
    """Return the entries from which `load_model` rebuilds `comparison` and `network`, and the correspondences."""
    state = serialize_anchors(anchors) | {FEATURE_NAMES_KEY: np.array(comparison.feature_names, str)}
    if network is not None:
        state[NETWORK_PRIOR_KEY] = network.prior_weights
        state |= zip(NETWORK_PARAMETER_KEYS, network.parameters, strict=True)
        state |= zip(NETWORK_SCALING_KEYS, (network.feature_means, network.feature_scales), strict=True)
    table = comparison.list_correspondences()
    if table is not None:
        columns = {
            column.name: column.to_numpy().astype(str if column.dtype == pl.String else float) for column in table
        }
        state |= add_prefix(columns, CORRESPONDENCE_PREFIX)
    return state


def load_model(config: MatcherConfig, pair: GraphPair, state: State) -> StoredModel:
    """Return the model of `state`, with its comparators fitted on the whole graphs of `pair`."""
    comparison = load_comparison(config, pair, state)
    comparison.fit(load_anchors(state))
    return _attach_network(comparison, pair, state)


def load_excerpt_comparison(config: MatcherConfig, excerpt: GraphPair, state: State) -> SourceComparison:
    """Return the comparison of `excerpt`, from the comparators' memories in `state`."""
    memories = {name: memory for name in config.sources if (memory := get_substate(state, f"{MEMORY_PREFIX}/{name}"))}
    return SourceComparison.from_memories(config.sources, excerpt, memories, config.comparison)


def load_excerpt_model(config: MatcherConfig, excerpt: GraphPair, state: State) -> StoredModel:
    """Return the model of `state` for `excerpt`, without a pass over the stored graphs."""
    return _attach_network(load_excerpt_comparison(config, excerpt, state), excerpt, state)


def _attach_network(comparison: SourceComparison, pair: GraphPair, state: State) -> StoredModel:
    """Return the network of `state`, and make `comparison` compute exactly its features."""
    available = comparison.list_features()
    stored = [(source, name) for source, name in state.get(FEATURE_NAMES_KEY, np.zeros((0, 2))).tolist()]
    missing = [feature for feature in stored if feature not in set(available)]
    if NETWORK_PRIOR_KEY not in state or (is_from_first_release(state) and (missing or not stored)):
        log.info("The run's features are not those of this version, so the reasons use the sources' prior weights.")
        comparison.feature_names = available
        return StoredModel(comparison, PairNetwork.from_linear_weights(comparison.prior_weights))
    for source, name in missing:
        if not _is_attribute_feature((source, name), available, pair):
            raise MMEAError(
                f"matcher.sources.{source}: the run was trained on its feature '{name}', which it no longer computes. "
                "Install the version of that source which made the run, or make the run again."
            )
    parameters = Parameters(*(state[key] for key in NETWORK_PARAMETER_KEYS))
    network = PairNetwork(state[NETWORK_PRIOR_KEY], parameters, *(state[key] for key in NETWORK_SCALING_KEYS))
    kept_indices = [index for index, feature in enumerate(stored) if feature not in missing]
    comparison.feature_names = [stored[index] for index in kept_indices]
    return StoredModel(comparison, network.select_features(kept_indices) if missing else network)


def _is_attribute_feature(feature: FeatureName, available: Sequence[FeatureName], pair: GraphPair) -> bool:
    """Return whether `feature` is of an attribute of `pair`, and of a kind that is `available` for another one.

    Comparators give features to the most informative attributes, which may change as records are added.
    """
    source, name = feature
    fields = {OVERFLOW_FIELD_NAME, *pair.left.attributes, *pair.right.attributes}
    kinds = [name.removesuffix(field) for field in fields if name.endswith(field)]
    siblings = {other_name for other_source, other_name in available if other_source == source}
    return any(kind + field in siblings for kind in kinds for field in fields)


def is_from_first_release(state: State) -> bool:
    """Return whether mmea 0.1.0 wrote `state`. It stored no correspondences, and its comparators differed."""
    return ALLOWS_DUPLICATES_KEY not in state and CLUSTERS_KEY not in state


def load_correspondences(state: State) -> pl.DataFrame | None:
    """Return the corresponding relations and attributes that `state` holds, if any."""
    columns = get_substate(state, CORRESPONDENCE_PREFIX)
    return pl.DataFrame(columns, nan_to_null=True) if columns else None


def serialize_linear_model(model: LinearModel) -> State:
    """Return the entry for the `model` of deduplication."""
    return {LINEAR_MODEL_KEY: np.r_[model.feature_weights, model.cross_source_weight, model.intercept].astype(F32)}


def load_linear_model(state: State, network: PairNetwork) -> LinearModel:
    """Return the model of deduplication in `state`, whose feature weights are those of the loaded `network`."""
    return LinearModel(network.prior_weights, *state[LINEAR_MODEL_KEY][-2:])


def serialize_surrogates(surrogates: Sequence[SurrogateCalibrator]) -> State:
    """Return the entries for the `surrogates` of the left and the right side."""
    return {
        SURROGATE_DEVIATION_KEY: np.array([item.score_deviation for item in surrogates], F32),
        SURROGATE_WEIGHTS_KEY: np.array([(item.independent_weights, item.competitive_weights) for item in surrogates]),
    }


def load_surrogate(config: CalibrationConfig, state: State, side: int) -> SurrogateCalibrator:
    """Return the surrogate calibrator of `state` for new entities of `side`."""
    return SurrogateCalibrator(config, state[SURROGATE_DEVIATION_KEY][side], *state[SURROGATE_WEIGHTS_KEY][side])


def serialize_memories(memories: Mapping[str, State]) -> State:
    """Return the entries for the comparators' `memories`, by source name."""
    return {**add_prefix(memory, f"{MEMORY_PREFIX}/{name}") for name, memory in memories.items()}


def serialize_blocking_keys(matrices: Mapping[int, sp.csr_array]) -> State:
    """Return the entries for the key `matrices`, by side."""
    state: State = {}
    for side, matrix in matrices.items():
        indptr, indices, data = get_csr_arrays(matrix)
        arrays = {"0": indptr, "1": indices, "2": data}
        state |= add_prefix(arrays, f"{BLOCKING_KEY_PREFIX}/{side}") | {
            BLOCKING_KEY_WIDTH_KEY: np.array(matrix.shape[1])
        }
    return state


def load_blocking_keys(state: State) -> dict[int, sp.csr_array]:
    """Return the key matrices of `state` by side: none, or that of the right side alone for clusters."""
    matrices = {}
    for side in (0, 1):
        if arrays := get_substate(state, f"{BLOCKING_KEY_PREFIX}/{side}"):
            shape = len(arrays["0"]) - 1, int(state[BLOCKING_KEY_WIDTH_KEY])
            matrices[side] = sp.csr_array((arrays["2"], arrays["1"], arrays["0"]), shape)
    return matrices


def serialize_representatives(rows: Sequence[np.ndarray]) -> State:
    """Return the entries for the `rows` that represent the entities of each side."""
    return dict(zip(REPRESENTATIVE_KEYS, rows, strict=True))


def load_representatives(state: State) -> list[np.ndarray]:
    """Return the rows that represent the first entities of each side in `state`. Later ones represent themselves."""
    return [state.get(key, np.zeros(0, np.int64)) for key in REPRESENTATIVE_KEYS]


def refit_source_states(state: State, sources: Mapping[str, Source], task: Task) -> State:
    """Return `state` with `sources` fitted on all entities of `task`, and without what that makes obsolete."""
    obsolete_prefixes = f"{BLOCKING_KEY_PREFIX}/", *REPRESENTATIVE_KEYS
    return {key: value for key, value in state.items() if not key.startswith(obsolete_prefixes)} | fit_source_states(
        sources, task
    )
