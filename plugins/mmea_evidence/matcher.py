"""The evidence matcher, as a component that recipes can name."""

import logging

import attrs
import numpy as np
import polars as pl

from mmea import Device, Indices, Links, Matcher, MMEAError, Reopened, SparseScores, State, Task, refuse_beyond_memory
from mmea_evidence import results, serialization
from mmea_evidence.comparison.features import SourceComparison
from mmea_evidence.explanation import PairReasons, explain_links
from mmea_evidence.incremental.blocking import IncrementalBlocker, serialize_index
from mmea_evidence.incremental.matching import IncrementalDeduplicator, IncrementalLinker, fit_surrogates
from mmea_evidence.link_types.deduplication import Deduplication
from mmea_evidence.link_types.labels import get_allowed_duplicates, split_known_links
from mmea_evidence.link_types.linking import Linking
from mmea_evidence.matcher_config import MatcherConfig
from mmea_evidence.preprocessing.representatives import NOT_COMPARED
from mmea_evidence.reduction import Reduction
from mmea_evidence.scoring.network import PairNetwork
from mmea_evidence.sparse_ops.arrays import limit_blas_threads

log = logging.getLogger("mmea")

MIN_BYTES_PER_ENTITY = 1500
MIN_BYTES_PER_TRIPLE = 100
NOT_COMPARED_REASON = "not compared: a record holds too few values to identify an entity", 0.0


class Evidence(MatcherConfig, Matcher):
    """Score each candidate pair by the evidence that exists about it, and give calibrated probabilities."""

    calibrated = True
    uses_torch = False

    def inputs(self) -> set[str]:
        """Return what any of the sources reads of the graphs."""
        return {*source.inputs() for source in self.sources.values()}

    def inputs_used(self, state: State) -> set[str]:
        """Return what the sources did read for the run of `state`."""
        return set(state[serialization.INPUTS_KEY].tolist())

    def finds_duplicates(self, state: State) -> bool:
        """Return whether the run of `state` may give an entity several counterparts."""
        return bool(state.get(serialization.ALLOWS_DUPLICATES_KEY, False))

    def fit(self, task: Task, embeddings: object = None) -> State:
        """Link the graphs of `task`, and return the pairs and the model. `embeddings` are not used."""
        triple_count = sum(len(graph.triples) for graph in task.pair.graphs)
        min_bytes = MIN_BYTES_PER_ENTITY * len(task.pair) + MIN_BYTES_PER_TRIPLE * triple_count
        refuse_beyond_memory(min_bytes, f"matching {len(task.pair):,} entities", "Align one kind of entity at a time.")
        reduction = Reduction.for_linking(task, self.preprocessing)
        return reduction.expand_links(self._link_graphs(reduction.reduce_task(task)), get_allowed_duplicates(task))

    def cluster(self, task: Task) -> State:
        """Cluster the records of `task`, and return the clusters, the pairs and the model."""
        reduction, copies = Reduction.for_deduplication(task, self.preprocessing)
        return reduction.expand_clusters(self._cluster_records(reduction.reduce_task(task), copies))

    def _link_graphs(self, task: Task) -> State:
        """Return the state of `fit` for `task`, all of whose entities are compared."""
        rng = self.self_training.create_generator(task.seed)
        labels = split_known_links(task, self, rng)
        state = serialization.fit_source_states(
            self.sources, attrs.evolve(task, train=labels.known, valid=labels.held_out)
        )
        with limit_blas_threads():
            comparison = serialization.load_comparison(self, task.pair, state)
            inputs = self._list_inputs(comparison, task)
            linking = Linking(self, task, comparison)
            result = linking.find_links(
                labels, linking.compute_supervision_weight(labels, "attribute values" in inputs), rng
            )
            pairs = results.add_known_links(result.pairs, np.concatenate([labels.known, labels.held_out]))
            state |= serialization.serialize_model(comparison, result.anchors, result.network)
            if task.kept:
                network = result.network or PairNetwork.from_linear_weights(comparison.prior_weights)
                model = serialization.StoredModel(comparison, network)
                surrogates = fit_surrogates(self, model, pairs, self.calibration.create_generator(task.seed))
                state |= serialize_index(comparison, task) | serialization.serialize_surrogates(surrogates)
        return (
            state
            | serialization.serialize_pairs(pairs)
            | {
                serialization.SIZES_KEY: np.array(task.pair.sizes),
                serialization.ALLOWS_DUPLICATES_KEY: np.array(get_allowed_duplicates(task) != (False, False)),
                serialization.INPUTS_KEY: np.array(inputs, str),
            }
        )

    def _cluster_records(self, task: Task, copies: Links) -> State:
        """Return the state of `cluster` for `task`, all of whose records are compared. The pairs `copies` merge."""
        state = serialization.fit_source_states(self.sources, task)
        with limit_blas_threads():
            comparison = serialization.load_comparison(self, task.pair, state)
            if not comparison.comparators:
                raise MMEAError("the records hold no values, relations or images to compare")
            result = Deduplication(self, task, comparison, copies).find_clusters()
        network = PairNetwork.from_linear_weights(result.model.feature_weights)
        state |= serialization.serialize_model(comparison, result.anchors, network)
        state |= serialization.serialize_linear_model(result.model)
        if task.kept:
            state |= serialize_index(comparison, task)
        pairs = results.select_cluster_pairs(result.resolution.pairs, self.resolution.linkage)
        return (
            state
            | results.serialize_clusters(pairs, result.resolution.clusters)
            | {
                serialization.DUPLICATE_FREE_SOURCES_KEY: np.array(result.duplicate_free_sources, int),
                serialization.INPUTS_KEY: np.array(self._list_inputs(comparison, task), str),
            }
        )

    def _list_inputs(self, comparison: SourceComparison, task: Task) -> list[str]:
        """Return the inputs of the sources in `comparison`, less those that the graphs of `task` lack."""
        log.debug("Sources of evidence that apply to this data: %s.", ", ".join(comparison.comparators))
        inputs = {*self.sources[name].inputs() for name in comparison.comparators}
        if not any(len(graph.facts) for graph in task.pair.graphs):
            inputs.discard("attribute types")
        if not any(graph.images or graph.image_files for graph in task.pair.graphs):
            inputs.discard("images")
        return sorted(inputs)

    def reopen(self, state: State) -> Reopened:
        """Return what matches later entities against the run of `state`."""
        link_type = IncrementalDeduplicator if serialization.CLUSTERS_KEY in state else IncrementalLinker
        return link_type(self, state, IncrementalBlocker(self, state))

    def score(self, state: State, left: Indices, right: Indices, device: Device) -> SparseScores:
        """Return the probabilities in `state` of the pairs of the entities `left` and `right`."""
        pairs = serialization.load_pairs(state)
        sizes = tuple(state[serialization.SIZES_KEY])
        return SparseScores(pairs.left.astype(np.int64), pairs.right.astype(np.int64), pairs.weights, sizes).among(
            left, right
        )

    def reasons(self, state: State, task: Task, links: Links, details: int = 2) -> list[PairReasons]:
        """Return a sentence from each source about each of `links`, with at most `details` findings each way."""
        if serialization.NETWORK_PRIOR_KEY not in state:
            return [[] for _ in links]
        reduction = Reduction.from_state(state, task.pair.sizes)
        model = serialization.load_model(self, reduction.reduce_pair(task.pair), reduction.reduce_anchors(state))
        reduced_links = reduction.reduce_links(links)
        is_compared = (reduced_links != NOT_COMPARED).all(axis=1)
        reasons = iter(explain_links(model, reduced_links[is_compared], details))
        return [next(reasons) if is_pair_compared else [NOT_COMPARED_REASON] for is_pair_compared in is_compared]

    def correspondences(self, state: State, task: Task) -> pl.DataFrame | None:
        """Return the relations and attributes of `task` that the run of `state` found to correspond."""
        if serialization.is_from_first_release(state):
            return serialization.load_model(self, task.pair, state).comparison.list_correspondences()
        return serialization.load_correspondences(state)
