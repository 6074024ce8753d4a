"""Features from predicting the tokens of one entity from those of the other."""

import numpy as np
import polars as pl
import scipy.sparse as sp

from mmea import Anchors, Graph, GraphPair, Measures, Rows, Source, State, Witness, positive
from mmea_evidence.comparison.comparators.explanation_tables import build_details_table
from mmea_evidence.comparison.comparators.graph_index import build_adjacency, build_attribute_bag, build_relation_bag
from mmea_evidence.comparison.comparators.options import declare_prior_weights
from mmea_evidence.comparison.comparators.regression import (
    COSINE,
    LOG_RATIO,
    NEGATIVE_LOG_LIKELIHOOD,
    TOKEN_KINDS,
    RegressionSmoothing,
    TokenRegression,
)
from mmea_evidence.sparse_ops.arrays import log1p_clipped, map_threads

DIRECTION_NAMES = ("there", "back")
"""The prefixes of the features that predict from left to right and from right to left."""


class Translator(Source):
    """Predicts a counterpart's most frequent relations, attributes and neighbors by ridge regression, both ways.

    Args:
        tokens: The number of such tokens for each graph.
        ridge: The L2 penalty of the regression.
        attributes: Whether attributes are among the tokens.
        prior_weights: The log-odds weight of each token kind's likelihood ratio before training.
        min_token_frequency: The number of entities that must have a token for it to be predicted.
        probability_floor: The constant that is added to a predicted probability before its logarithm is taken.
        frequency_smoothing: The constant that is added to a token's frequency for its weight in the cosine.
        half_weight_anchor_count: The number of anchors at which the features have half their size.
        log_ratio_divisor: The divisor of a log-likelihood ratio before it is compressed with arcsinh.
    """

    tokens: int = positive(default=1024)
    ridge: float = positive(default=8.0)
    attributes: bool = True
    prior_weights: dict[str, float] = declare_prior_weights(relations=0.4, attributes=0.7, neighbours=0.2)
    min_token_frequency: int = positive(default=5)
    probability_floor: float = positive(default=0.03)
    frequency_smoothing: float = positive(default=0.01)
    half_weight_anchor_count: float = positive(default=50.0)
    log_ratio_divisor: float = positive(default=3.0)

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"structure", "relations", *(["attribute types"] if self.attributes else [])}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if neither graph has triples or one has no tokens."""
        if not any(len(graph.triples) for graph in pair.graphs):
            return None
        bags, token_kinds = zip(*map(self._select_tokens, pair.graphs), strict=True)
        return RegressionComparator(bags, token_kinds, self) if all(map(len, token_kinds)) else None

    def _select_tokens(self, graph: Graph) -> tuple[sp.csr_array, np.ndarray]:
        """Return the binary [entities, tokens] matrix of the most frequent tokens of `graph`, and each one's kind."""
        attribute_bag = build_attribute_bag(graph)[:, : None if self.attributes else 0]
        blocks = [build_relation_bag(graph), attribute_bag, build_adjacency(graph)]
        bag = sp.hstack(blocks, format="csr")
        frequencies = np.bincount(bag.indices, minlength=bag.shape[1])
        token_count = min((frequencies >= self.min_token_frequency).sum(), self.tokens)
        selected = np.sort(np.argsort(-frequencies, kind="stable")[:token_count])
        token_kinds = np.repeat(np.arange(len(TOKEN_KINDS)), [block.shape[1] for block in blocks])
        return bag[:, selected], token_kinds[selected]


class RegressionComparator(Witness):
    """Compares an entity's tokens with those that a regression predicts from the other entity, in both directions."""

    steady = True

    def __init__(
        self, bags: tuple[sp.csr_array, ...], token_kinds: tuple[np.ndarray, ...], options: Translator
    ) -> None:
        self.bags = bags
        self.token_kinds = token_kinds
        self.options = options
        self.weights = {
            f"{direction}_{kind}_ratio": options.prior_weights[kind]
            for direction in DIRECTION_NAMES
            for kind in TOKEN_KINDS
        }
        self.regressions: list[TokenRegression] = []

    def learn(self, anchors: Anchors) -> None:
        """Fit the regression of each direction on `anchors`."""
        options = self.options
        smoothing = RegressionSmoothing(
            options.ridge, options.probability_floor, options.frequency_smoothing, options.half_weight_anchor_count
        )

        def fit_regression(side: int) -> TokenRegression:
            matrix = anchors.firm.matrix.T.tocsr() if side else anchors.firm.matrix
            return TokenRegression(self.bags[side], self.bags[1 - side], self.token_kinds[1 - side], matrix, smoothing)

        self.regressions = []  # frees the previous coefficients before the new ones are allocated
        self.regressions = map_threads(fit_regression, (0, 1))

    def measure(self, left: Rows, right: Rows) -> Measures:
        """Compute the features of the pairs (`left`, `right`)."""
        scores_by_direction = self.regressions[0].score_pairs(left, right), self.regressions[1].score_pairs(right, left)
        features = {}
        for direction, scores in zip(DIRECTION_NAMES, scores_by_direction, strict=True):
            for index, kind in enumerate(TOKEN_KINDS):
                prefix = f"{direction}_{kind}"
                features[f"{prefix}_ratio"] = np.arcsinh(scores[:, LOG_RATIO, index] / self.options.log_ratio_divisor)
                features[f"{prefix}_cosine"] = scores[:, COSINE, index]
                features[f"{prefix}_surprise"] = log1p_clipped(scores[:, NEGATIVE_LOG_LIKELIHOOD, index])
        return features

    def details(self, left: Rows, right: Rows) -> pl.DataFrame:
        """State for each token kind whether the pairs (`left`, `right`) agree with the predictions."""
        features = self.measure(left, right)
        tables = []
        for kind in TOKEN_KINDS:
            log_ratios = features[f"there_{kind}_ratio"] + features[f"back_{kind}_ratio"]
            verbs = pl.Series(["do not fit", "fit"]).gather((log_ratios > 0).astype(int))
            tables.append(build_details_table(np.arange(len(left)), log_ratios, f"their {kind} {{}} each other", verbs))
        return pl.concat(tables)
