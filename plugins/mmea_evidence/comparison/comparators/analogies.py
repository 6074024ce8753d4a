"""Features by analogy: entities that are similar in one graph have counterparts that are similar in the other."""

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Anchors, Graph, GraphPair, Measures, Rows, Source, State, Witness, positive
from mmea_evidence.blocking.inverted_index import find_nearest_rows
from mmea_evidence.comparison.comparators.explanation_tables import build_details_table, format_decimals
from mmea_evidence.comparison.comparators.graph_index import (
    build_adjacency,
    build_attribute_bag,
    build_relation_bag,
    list_directed_edges,
)
from mmea_evidence.comparison.comparators.options import declare_prior_weights
from mmea_evidence.sparse_ops.arrays import (
    F32,
    build_indicator,
    build_matrix,
    build_row_blocks,
    compute_row_products,
    encode_pairs,
    keep_top_k_per_row,
    map_threads,
    normalize_rows,
    scale_matrix,
)


class Analogies(Source):
    """Predicts an entity's counterpart from the counterparts of its peers, its nearest entities in the same graph.

    Args:
        peers: The number of peers of an entity.
        prior_weights: The log-odds weight of each feature before training.
        token_count: The number of an entity's rarest edges, neighbors, relations and attributes that describe it.
        predicted_token_count: The number of such tokens in the prediction of a counterpart.
        similarity_exponent: The power of the cosine similarity that is a peer's weight.
        key_count: The number of predicted tokens that are an entity's blocking keys.
        key_weight: The weight of this source's blocking keys.
    """

    peers: int = positive(default=20)
    prior_weights: dict[str, float] = declare_prior_weights(there=1.5, back=1.5)
    token_count: int = positive(default=128)
    predicted_token_count: int = positive(default=256)
    similarity_exponent: float = positive(default=3.0)
    key_count: int = positive(default=32)
    key_weight: float = positive(default=2.0)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"structure", "relations", "attribute types"}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if a graph has no triples."""
        return AnalogyComparator(pair, self) if all(len(graph.triples) for graph in pair.graphs) else None


class AnalogyComparator(Witness):
    """Compares an entity's tokens with those that the other entity's peers predict, in both directions."""

    steady = True

    def __init__(self, pair: GraphPair, options: Analogies) -> None:
        self.options = options
        self.weights = options.prior_weights
        self.tokens = map_threads(self._build_token_vectors, pair.graphs)
        self.peer_weights = [self._find_peers(tokens) for tokens in self.tokens]

    def _build_token_vectors(self, graph: Graph) -> sp.csr_array:
        """Build unit TF-IDF rows in which the edges, neighbors, relations and attributes of `graph` weigh equally."""
        entity, relation, neighbor = list_directed_edges(graph)
        fans, edge_fans = np.unique(encode_pairs(relation, neighbor), return_inverse=True)
        edge_bag = build_indicator(entity, edge_fans, (len(graph), len(fans)))
        blocks = []
        for bag in (edge_bag, build_adjacency(graph), build_relation_bag(graph), build_attribute_bag(graph)):
            frequencies = bag.sum(axis=0)
            idf_weights = (frequencies > 1) * np.log((len(graph) + 1) / (frequencies + 1))
            blocks.append(normalize_rows(scale_matrix(bag, column=idf_weights)))
        return normalize_rows(keep_top_k_per_row(sp.hstack(blocks, format="csr"), self.options.token_count))

    def _find_peers(self, tokens: sp.csr_array) -> sp.csr_array:
        """Build the [entities, entities] matrix of the weights of each row's nearest other rows in `tokens`."""
        entities, peers = find_nearest_rows(tokens, tokens, self.options.peers + 1)
        is_other = entities != peers
        entities, peers = entities[is_other], peers[is_other]
        weights = compute_row_products(tokens, tokens, entities, peers) ** self.options.similarity_exponent
        return build_matrix(weights, entities, peers, (tokens.shape[0], tokens.shape[0]))

    def learn(self, anchors: Anchors) -> None:
        """Predict the tokens of each entity's counterpart from the `anchors` of its peers."""
        matrix = anchors.firm.matrix
        self.predictions = self._predict_tokens(0, matrix), self._predict_tokens(1, matrix.T.tocsr())
        self.anchored_peers = (
            normalize_rows((self.peer_weights[0] @ matrix).tocsr()),
            normalize_rows(scale_matrix(self.peer_weights[1], column=anchors.mass[1])),
        )

    def _predict_tokens(self, side: int, anchor_matrix: sp.csr_array) -> sp.csr_array:
        peer_weights, target_tokens = self.peer_weights[side], self.tokens[1 - side]

        def predict_block(rows: slice) -> sp.csr_array:
            predictions = normalize_rows(peer_weights[rows] @ anchor_matrix @ target_tokens)
            return keep_top_k_per_row(predictions, self.options.predicted_token_count)

        return build_row_blocks(predict_block, peer_weights.shape[0])

    def keys(self) -> tuple[sp.csr_array, sp.csr_array]:
        """Return the left entities' predicted tokens and the right entities' tokens as blocking keys."""
        left_keys = keep_top_k_per_row(self.predictions[0], self.options.key_count)
        return left_keys * F32(self.options.key_weight), self.tokens[1]

    def measure(self, left: Rows, right: Rows) -> Measures:
        """Compute the features of the pairs (`left`, `right`)."""
        return {
            "there": compute_row_products(self.predictions[0], self.tokens[1], left, right),
            "back": compute_row_products(self.tokens[0], self.predictions[1], left, right),
            "peers": compute_row_products(*self.anchored_peers, left, right),
        }

    def details(self, left: Rows, right: Rows) -> pl.DataFrame:
        """State the similarity of each of `right` to the prediction for `left`."""
        similarities = self.measure(left, right)["there"]
        template = "the right resembles the counterparts of the left's peers to {}"
        return build_details_table(np.arange(len(left)), similarities, template, format_decimals(similarities))
