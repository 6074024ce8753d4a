"""The configuration of self-training."""

from mmea import not_negative, positive, share
from mmea_evidence.config import SeededConfig


class SelfTrainingConfig(SeededConfig):
    """Configure the held-out links, the anchors, the schedules and the stopping rule.

    Args:
        min_held_out_count: With fewer links than this to hold out, none is, and the prior weights decide.
        max_held_out_count: The most links that are held out.
        supervised_table_count: With this many held-out links, tables are scored and calibrated by those alone. With
            fewer, pseudo-labels and decoys have a share.
        supervised_graph_count: The same for graphs with relations.
        anchor_probability: The least probability of an anchor. A doubtful one still helps where it is the only one.
        undamped_iteration_count: The number of first iterations, which are neither damped nor stopped after.
        damping: The share of the last probabilities and scorer weights that is kept after those.
        late_damping: The same once the search yield is at most `late_search_yield`.
        late_search_yield: See `late_damping` and `solved_quality`.
        stale_search_yield: After a search whose new pairs win less than this share of all probability, refinements
            follow: iterations without a search, in which steady comparators and negligible pairs are skipped.
        refinement_count: The number of those refinements before the next search.
        final_refinement_count: The refinements at the very end, which spread certainty along chains of doubtful pairs.
        min_probability_change: The final iterations end once less than this share of all probability changes.
        min_quality_gain: Iterations go on while the held-out links' Brier score improves by this much.
        min_growth: They also go on while the matching grows by this share, or by twice that if links are held out.
        min_quality_mass: In that Brier score, an entity's probabilities are normalized by at least this total.
        solved_quality: On pruned graphs, all iterations end once one minus that score exceeds this, at a late yield.
        min_initial_match_rate: With no known link, iterations go on only if this share of the smaller graph is matched.
        pseudo_seed_share: Graphs with few known links restart from this share of the probable pairs.
        pseudo_seed_probability: The least probability of such a pair.
        restart_match_count: They restart if about this many pairs are matched.
        restart_uncertainty: They also need this mean uncertainty about those pairs.
        pseudo_seed_held_out_share: The share of the pseudo-seeds that is held out.
        deduplication_iteration_count: How often the model of deduplication is fitted.
        min_class_size: It is fitted only if at least this many pairs lie within clusters, and as many between them.
        min_cluster_anchor_weight: The least weight of a pair within a cluster as an anchor.
        update_pass_count: How often a batch with relations is resolved, so that its entities support each other.
    """

    stream_label = "evidence"

    min_held_out_count: int = positive(default=20)
    max_held_out_count: int = positive(default=10_000)
    supervised_table_count: int = positive(default=250)
    supervised_graph_count: int = positive(default=60)
    anchor_probability: float = share(default=0.007)
    undamped_iteration_count: int = not_negative(default=2)
    damping: float = share(default=0.4)
    late_damping: float = share(default=0.6)
    late_search_yield: float = share(default=0.06)
    stale_search_yield: float = share(default=0.03)
    refinement_count: int = not_negative(default=2)
    final_refinement_count: int = not_negative(default=3)
    min_probability_change: float = share(default=0.002)
    min_quality_gain: float = not_negative(default=0.002)
    min_growth: float = not_negative(default=0.02)
    min_quality_mass: float = positive(default=0.1)
    solved_quality: float = share(default=0.99)
    min_initial_match_rate: float = share(default=0.01)
    pseudo_seed_share: float = share(default=0.25)
    pseudo_seed_probability: float = share(default=0.1)
    restart_match_count: int = not_negative(default=1000)
    restart_uncertainty: float = share(default=0.05)
    pseudo_seed_held_out_share: float = share(default=0.25)
    deduplication_iteration_count: int = not_negative(default=3)
    min_class_size: int = positive(default=20)
    min_cluster_anchor_weight: float = share(default=0.5)
    update_pass_count: int = positive(default=3)
