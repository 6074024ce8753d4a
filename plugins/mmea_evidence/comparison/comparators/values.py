"""Match weights of attribute values in the model of Fellegi and Sunter (1969), with the schema inferred."""

import attrs
import numpy as np
import polars as pl

from mmea import (
    Anchors,
    GraphPair,
    Measures,
    Rows,
    Source,
    State,
    Task,
    Witness,
    not_negative,
    positions,
    positive,
    share,
)
from mmea_evidence.comparison.comparators.comparison_levels import (
    EXACT_LEVEL,
    NUMBER_CONFLICT_LEVEL,
    OUTCOME_COUNT,
    SUBSEQUENCE_LEVEL,
    ComparisonLevelConfig,
    mask_one_sided_numbers,
)
from mmea_evidence.comparison.comparators.conflict_rules import ConflictRuleConfig, ConflictRules, Outcomes
from mmea_evidence.comparison.comparators.explanation_tables import (
    build_correspondence_table,
    build_details_table,
    format_decimals,
    strip_namespaces,
)
from mmea_evidence.comparison.comparators.facts import (
    FactIndex,
    FactIndexConfig,
    LiteralTable,
    build_fact_indexes,
    has_attribute_values,
    list_distinct_indexes,
    restore_fact_indexes,
    serialize_fact_statistics,
)
from mmea_evidence.comparison.comparators.frequency_tables import build_frequency_table, hash_strings, look_up_values
from mmea_evidence.comparison.comparators.options import declare_bounded
from mmea_evidence.comparison.comparators.schema_matching import SchemaMatcher, SchemaMatchingConfig
from mmea_evidence.comparison.comparators.value_comparisons import Comparisons, ValueComparer
from mmea_evidence.sparse_ops.arrays import (
    F32,
    decode_pairs,
    encode_pairs,
    get_row_indices,
    make_slices,
    map_batches,
    sum_by_group,
)
from mmea_evidence.state_keys import add_prefix, get_substate

NEAR_OUTCOMES = slice(2, 2 * SUBSEQUENCE_LEVEL + 2)
INEXACT_OUTCOMES = slice(2, None)
FORBIDDEN_MATCH_WEIGHT = -100
COMPARISON_BATCH_SIZE = 16384
MAX_EXPLAINED_VALUE_LENGTH = 60


class Values(Source):
    """Learns which attributes correspond, and the m and u probabilities of each comparison level of their values.

    Args:
        names: Whether two values count if both are their entity's name.
        prior_weight: The log-odds weight of each field's feature before training.
        match_weight_divisor: The divisor that turns a match weight into a feature. `prior_weight` is well below it,
            as columns are correlated with each other and with `text`.
        sample_size: The number of anchors that estimate the m probabilities. Half as many random record pairs
            estimate the u probabilities.
        random_value_count: The number of random value pairs of each column that are added to those.
        exact_prior: The prior m probability of an exact match.
        near_prior: The prior m probability of each of the eight closest other outcomes. The remaining probability
            is distributed like the u probabilities.
        m_pseudocount: The number of anchors that these priors count as.
        u_pseudocount: The pseudocount of each outcome in the u probabilities.
        min_frequent_count: A value in at least this many facts is frequent, and so no typo.
        levels: How two values get a comparison level.
        schema: How corresponding attributes are found.
        conflicts: How similar non-matches are detected.
        facts: How values are indexed.
    """

    names: bool = True
    prior_weight: float = not_negative(default=1.25)
    match_weight_divisor: float = positive(default=4.0)
    sample_size: int = positive(default=10_000)
    random_value_count: int = positive(default=300)
    exact_prior: float = share(default=0.55)
    near_prior: float = share(default=0.03)
    m_pseudocount: float = positive(default=5.0)
    u_pseudocount: float = positive(default=0.5)
    min_frequent_count: int = declare_bounded(default=3, low=2, high=2**31)
    levels: ComparisonLevelConfig = attrs.field(factory=ComparisonLevelConfig)
    schema: SchemaMatchingConfig = attrs.field(factory=SchemaMatchingConfig)
    conflicts: ConflictRuleConfig = attrs.field(factory=ConflictRuleConfig)
    facts: FactIndexConfig = attrs.field(factory=FactIndexConfig)

    def __attrs_post_init__(self) -> None:
        if self.build_m_priors().sum() >= 1:
            raise ValueError(
                f"exact_prior={self.exact_prior} plus 8 times near_prior={self.near_prior} must be below 1"
            )

    def build_m_priors(self) -> np.ndarray:
        """Build the prior m probability of each outcome, without the part that follows the u probabilities."""
        priors = np.zeros(OUTCOME_COUNT)
        priors[0] = self.exact_prior
        priors[NEAR_OUTCOMES] = self.near_prior
        return priors

    def inputs(self) -> set[str]:
        """Return the parts of a graph that this source reads."""
        return {"attribute values"}

    def fit(self, task: Task) -> State:
        """Encode the columns that `task` declares, and those of them in which matches must agree."""
        declared_pairs = (*task.agree, *task.correspond)
        left, right = (
            positions(pl.Series([names[side] for names in declared_pairs], dtype=pl.String), graph.attributes)
            for side, graph in enumerate(task.pair.graphs)
        )
        columns = encode_pairs(left, right)
        return {"given": columns[np.minimum(left, right) >= 0], "binding": columns[: len(task.agree)]}

    def witness(self, pair: GraphPair, state: State) -> Witness | None:
        """Build the comparator for `pair`, or return None if a graph has no attribute values."""
        if not has_attribute_values(pair):
            return None
        return FellegiSunterComparator(*build_fact_indexes(pair, self.facts), state, self)

    def recall(self, pair: GraphPair, memory: State) -> Witness:
        """Build the comparator for the excerpt `pair` from `memory`."""
        comparator = FellegiSunterComparator(*restore_fact_indexes(pair, self.facts, memory), {}, self)
        comparator.restore_memory(memory)
        return comparator


class FellegiSunterComparator(Witness):
    """Sums the match weights `log(m / u)` of each field's columns, with a term-frequency adjustment of exact matches.

    Attributes:
        columns: The sorted pairs of corresponding attributes.
        strict_columns: The columns in which matches must agree.
        m_probabilities: [columns, outcomes], the distribution of outcomes among matches.
        match_weights: [columns, outcomes], the log-likelihood ratio of each outcome.
        is_trained: Whether there were anchors between different records. Until then, all features are 0.
    """

    steady = True

    def __init__(self, literals: LiteralTable, indexes: list[FactIndex], state: State, options: Values) -> None:
        no_columns = np.zeros(0, np.int64)
        self.options = options
        self.indexes = indexes
        self.weights = dict.fromkeys(indexes[0].field_names, options.prior_weight)
        self.comparer = ValueComparer(literals, indexes, options.levels.build_thresholds(), options.min_frequent_count)
        self.schema_matcher = SchemaMatcher(self.comparer, state.get("given", no_columns), options.schema)
        self.strict_columns = state.get("binding", no_columns)
        self.ignored_name_masks = [self._mask_ignored_names(index) for index in indexes]

    def _mask_ignored_names(self, index: FactIndex) -> np.ndarray:
        """Mask the facts of `index` whose value is their entity's name, if the option `names` is off."""
        if self.options.names or index.graph.names is None:
            return np.zeros(len(index.fact_rows), bool)
        values = index.graph.values.gather(index.fact_rows)
        return values.eq_missing(index.graph.names.gather(index.entities)).to_numpy()

    def _hash_literals(self) -> np.ndarray:
        """Hash the canonical form of each literal."""
        hashes = np.zeros(len(self.comparer.is_frequent), np.int64)
        for index in list_distinct_indexes(self.indexes):
            fact_rows = np.full(len(hashes), -1)
            fact_rows[index.values] = index.fact_rows
            hashes[fact_rows >= 0] = hash_strings(index.graph.typed["key"].gather(fact_rows[fact_rows >= 0]))
        return hashes

    def memory(self) -> State:
        """Serialize the term frequencies and the fitted model."""
        hashes = self._hash_literals()
        memory = serialize_fact_statistics(self.indexes)
        for side, index in enumerate(list_distinct_indexes(self.indexes)):
            memory[f"holders {side}"] = build_frequency_table(_hash_facts(hashes, index), index.term_frequencies)
        return {
            **memory,
            "columns": np.array(self.columns),
            "binding": np.array(self.strict_columns),
            "anchored": np.array(self.is_trained),
            "rates": np.array(self.m_probabilities),
            "worth": np.array(self.match_weights),
            **add_prefix(self.conflict_rules.serialize_state(), "look-alikes"),
            "valid": build_frequency_table(hashes, self.options.min_frequent_count * self.comparer.is_frequent),
        }

    def restore_memory(self, memory: State) -> None:
        """Load the term frequencies and the fitted model from `memory`, in place of `learn`."""
        hashes = self._hash_literals()
        for side, index in enumerate(list_distinct_indexes(self.indexes)):
            stored_frequencies = look_up_values(memory[f"holders {side}"], _hash_facts(hashes, index))
            index.term_frequencies = np.maximum(index.term_frequencies, stored_frequencies.astype(F32))
        self.comparer.is_frequent |= look_up_values(memory["valid"], hashes) > 0
        self.columns = memory["columns"]
        self.strict_columns = memory["binding"]
        self.is_trained = bool(memory["anchored"])
        self.m_probabilities = memory["rates"]
        self.match_weights = memory["worth"]
        rule_state = get_substate(memory, "look-alikes")
        self.conflict_rules = ConflictRules.deserialize_state(rule_state, self.options.conflicts)

    def learn(self, anchors: Anchors) -> None:
        """Select the columns, and estimate their m and u probabilities and conflict rules, from `anchors`."""
        options, rng = self.options, np.random.default_rng(0)
        left, right, weights = self._sample_anchors(anchors, rng)
        self.columns = self.schema_matcher.select_columns(left, right, weights)
        column_count = len(self.columns)
        comparisons = self.comparer.compare_pairs(left, right, self.columns)
        self.match_counts = self.comparer.count_outcomes(comparisons, weights, column_count)
        match_totals = self.match_counts.sum(axis=1)

        u_probabilities = self._estimate_u_probabilities(rng)
        fixed_priors = options.build_m_priors()
        prior_counts = options.m_pseudocount * (fixed_priors + (1 - fixed_priors.sum()) * u_probabilities)
        self.m_probabilities = (self.match_counts + prior_counts) / (match_totals[:, None] + options.m_pseudocount)
        self.match_weights = np.log(self.m_probabilities / u_probabilities).astype(F32)
        self.match_weights[np.isin(self.columns, self.strict_columns), INEXACT_OUTCOMES] = FORBIDDEN_MATCH_WEIGHT

        anchor_weights = self._compute_match_weights(comparisons) * weights[comparisons.pair]
        self.mean_match_weights = sum_by_group(comparisons.column, anchor_weights, column_count) / (match_totals + 1e-9)
        has_one_sided_number = mask_one_sided_numbers(self.comparer.literals, *self.comparer.get_values(comparisons))
        self.conflict_rules = ConflictRules.fit(
            self._classify_comparisons(comparisons), has_one_sided_number, weights, column_count, options.conflicts
        )

    def _sample_anchors(self, anchors: Anchors, rng: np.random.Generator) -> tuple[Rows, Rows, np.ndarray]:
        """Return the left entities, right entities and weights of a sample of `anchors`, and set `is_trained`."""
        matrix = anchors.firm.matrix
        left, right = get_row_indices(matrix), matrix.indices
        sample = rng.permutation(matrix.nnz)
        # In deduplication, a record's anchor to itself shows no noise. It is used only if there is no other anchor.
        is_informative = (left != right) | (self.indexes[0] is not self.indexes[1])
        self.is_trained = bool(is_informative.any())
        if self.is_trained:
            sample = sample[is_informative[sample]]
        sample = sample[: self.options.sample_size]
        return left[sample], right[sample].astype(np.int32), matrix.data[sample]

    def _estimate_u_probabilities(self, rng: np.random.Generator) -> np.ndarray:
        """Estimate [columns, outcomes], the distribution of outcomes among random pairs."""
        options = self.options
        left, right = (rng.choice(index.entities, options.sample_size // 2) for index in self.indexes)
        comparisons = self.comparer.compare_pairs(left, right, self.columns)
        counts = self.comparer.count_outcomes(comparisons, np.ones(len(left), F32), len(self.columns))
        counts += self.comparer.count_random_outcomes(self.columns, options.random_value_count)
        totals = counts.sum(axis=1, keepdims=True) + options.u_pseudocount * OUTCOME_COUNT
        return (counts + options.u_pseudocount) / totals

    def _classify_comparisons(self, comparisons: Comparisons) -> Outcomes:
        return Outcomes(comparisons.pair, comparisons.column, self.comparer.compute_outcomes(comparisons))

    def _compute_match_weights(self, comparisons: Comparisons) -> np.ndarray:
        """Compute the match weight of each of `comparisons`. For an exact match, u is the value's term frequency."""
        left_index, right_index = self.indexes
        weights = self.match_weights[comparisons.column, self.comparer.compute_outcomes(comparisons)]
        exact = np.flatnonzero(comparisons.level == EXACT_LEVEL)
        left_facts, right_facts = comparisons.left_fact[exact], comparisons.right_fact[exact]
        left_attributes, right_attributes = left_index.attributes[left_facts], right_index.attributes[right_facts]
        # The two compared facts are replaced by the rate at which a value recurs by chance.
        frequencies = left_index.term_frequencies[left_facts] + right_index.term_frequencies[right_facts] - 2
        frequencies = frequencies + left_index.recurrence_rates[left_attributes]
        frequencies = frequencies + right_index.recurrence_rates[right_attributes]
        fact_counts = left_index.fact_counts[left_attributes] + right_index.fact_counts[right_attributes]
        weights[exact] = np.log(self.m_probabilities[comparisons.column[exact], 0] * fact_counts / frequencies).clip(0)
        left_mask, right_mask = self.ignored_name_masks
        return weights * ~(left_mask[comparisons.left_fact] & right_mask[comparisons.right_fact])

    def measure(self, left: Rows, right: Rows) -> Measures:
        """Compute for the pairs (`left`, `right`) the scaled match weight of each field of the left graph."""
        field_count = self.indexes[0].field_count
        column_fields = self.indexes[0].attribute_fields[decode_pairs(self.columns)[0]]
        blocks = []
        for batch in make_slices(len(left), COMPARISON_BATCH_SIZE):
            pair_count = len(left[batch])
            comparisons = self.comparer.compare_pairs(left[batch], right[batch], self.columns)
            groups = column_fields[comparisons.column] * pair_count + comparisons.pair
            weights = self._compute_match_weights(comparisons) * self.is_trained
            blocks.append(sum_by_group(groups, weights, field_count * pair_count).reshape(field_count, pair_count))
        return dict(zip(self.weights, np.hstack(blocks) / self.options.match_weight_divisor, strict=True))

    def doubts(self, left: Rows, right: Rows) -> np.ndarray:
        """Return the probability that a conflict makes each pair (`left`, `right`) a non-match."""
        rules = self.conflict_rules
        if rules.double_conflict_noise_rate < 1 or len(self.strict_columns):
            return map_batches(lambda batch: self._apply_conflict_rules(left[batch], right[batch]), len(left))
        # Only a replaced number can mark a pair, so most pairs need no full comparison.
        is_checked = self.indexes[0].has_numbered_text[decode_pairs(self.columns)[0]]
        is_checked &= rules.number_reliabilities > rules.config.min_number_reliability
        comparisons = self.comparer.compare_pairs(left, right, self.columns[is_checked])
        marked_pairs = np.unique(comparisons.pair[comparisons.level == NUMBER_CONFLICT_LEVEL])
        probabilities = np.zeros(len(left), F32)
        probabilities[marked_pairs] = self._apply_conflict_rules(left[marked_pairs], right[marked_pairs])
        return probabilities

    def _apply_conflict_rules(self, left: Rows, right: Rows) -> np.ndarray:
        comparisons = self.comparer.compare_pairs(left, right, self.columns)
        is_exact = comparisons.level == EXACT_LEVEL
        exact_weights = sum_by_group(comparisons.pair, self._compute_match_weights(comparisons) * is_exact, len(left))
        entity_count = sum(index.entity_count for index in self.indexes)
        is_certain = exact_weights > self.options.conflicts.certainty_factor * np.log(entity_count)
        probabilities = self.conflict_rules.compute_probabilities(self._classify_comparisons(comparisons), is_certain)
        is_forbidden = np.isin(self.columns, self.strict_columns)[comparisons.column] & ~is_exact
        probabilities[comparisons.pair[is_forbidden]] = 1
        return probabilities

    def details(self, left: Rows, right: Rows) -> pl.DataFrame:
        """List the compared values of the pairs (`left`, `right`), with their match weights."""
        comparisons = self.comparer.compare_pairs(left, right, self.columns)
        weights = self._compute_match_weights(comparisons)
        left_labels = _describe_facts(self.indexes[0], comparisons.left_fact)
        right_labels = _describe_facts(self.indexes[1], comparisons.right_fact)
        operators = pl.Series(["=", "~", "but"]).gather((comparisons.level > EXACT_LEVEL) * (1 + (weights <= 0)))
        signed_weights = pl.Series(np.where(weights > 0, "+", ""), dtype=pl.String) + format_decimals(weights, 1)
        arguments = *left_labels, operators, *right_labels, signed_weights
        return build_details_table(comparisons.pair, weights, '{} "{}" {} {} "{}" ({})', *arguments)

    def correspondences(self) -> pl.DataFrame:
        """List the columns, with the share of anchors that agree in each and their mean match weight."""
        left, right = (
            index.graph.attributes.gather(attributes)
            for index, attributes in zip(self.indexes, decode_pairs(self.columns), strict=True)
        )
        is_agreement = (self.match_weights > 0) | (np.arange(OUTCOME_COUNT) == 0)
        agreement_counts = np.where(is_agreement, self.match_counts, 0).sum(axis=1)
        agreement_rates = agreement_counts / (self.match_counts.sum(axis=1) + 1)
        return build_correspondence_table(left, right, agreement_rates, agreement_counts, self.mean_match_weights)


def _hash_facts(literal_hashes: np.ndarray, index: FactIndex) -> np.ndarray:
    """Hash the attribute and the value of each fact of `index`, given `literal_hashes`."""
    return literal_hashes[index.values] + (index.attributes.astype(np.int64) << 48)


def _describe_facts(index: FactIndex, facts: np.ndarray) -> tuple[pl.Series, pl.Series]:
    """Return the local attribute name and the truncated value of each of `facts` in `index`."""
    attribute_names = strip_namespaces(index.graph.attributes).gather(index.attributes[facts])
    return attribute_names, index.graph.values.gather(index.fact_rows[facts]).str.head(MAX_EXPLAINED_VALUE_LENGTH)
