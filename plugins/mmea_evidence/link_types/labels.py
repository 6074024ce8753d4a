"""What the known links of a linking task say before any matching."""

import numpy as np

from mmea import Links, MMEAError, Task
from mmea_evidence.belief_propagation import DuplicateRates
from mmea_evidence.calibration.target_decoy import AllowsDuplicates
from mmea_evidence.matcher_config import MatcherConfig
from mmea_evidence.pairs import CandidatePairs, Labels
from mmea_evidence.resolution.config import ResolutionConfig

MAX_LISTED_ENTITY_COUNT = 3


def split_known_links(task: Task, config: MatcherConfig, rng: np.random.Generator) -> Labels:
    """Return the labels of `task`, with a random share of its known links held out."""
    known = np.unique(np.concatenate([task.train, task.valid]), axis=0)
    contradictions = known[CandidatePairs(*known.T).is_in(task.rejected)].tolist()
    if contradictions:
        left, right = (graph.entities[row] for graph, row in zip(task.pair.graphs, contradictions[0], strict=True))
        raise MMEAError(f"the link of {left} and {right} is both known and rejected")
    count = min(round(config.hidden * len(known)), config.self_training.max_held_out_count)
    held_out, known = np.split(
        rng.permutation(known), [count if count >= config.self_training.min_held_out_count else 0]
    )
    return Labels(known, held_out, task.rejected)


def get_allowed_duplicates(task: Task) -> AllowsDuplicates:
    """Return for each side of `task` whether several of its entities may have one counterpart."""
    if task.counterparts == "auto":
        return None, None
    return task.counterparts == "many-to-one", task.counterparts == "one-to-many"


def estimate_duplicate_rates(task: Task, links: Links, config: ResolutionConfig) -> DuplicateRates:
    """Return the rate of duplicates among `links` on the side that has more, as far as `task` allows them."""
    left_rate, right_rate = (1 - len(np.unique(rows)) / len(links) if len(links) else 0.0 for rows in links.T[::-1])
    allows_left, allows_right = get_allowed_duplicates(task)
    if allows_left is None or allows_right is None:
        if max(left_rate, right_rate) <= config.min_duplicate_rate:
            return 0, 0
        return (left_rate, 0) if left_rate >= right_rate else (0, right_rate)
    for side, (rate, is_allowed) in enumerate([(left_rate, allows_left), (right_rate, allows_right)]):
        if rate and not is_allowed:
            raise MMEAError(_describe_shared_counterpart(task, links, side))
    min_rate = config.declared_duplicate_rate
    return max(left_rate, min_rate) * allows_left, max(right_rate, min_rate) * allows_right


def _describe_shared_counterpart(task: Task, links: Links, side: int) -> str:
    """Return the error for `links` in which several entities of `side` have one counterpart."""
    rows, counts = np.unique(links[:, 1 - side], return_counts=True)
    shared_row = int(rows[counts > 1][0])
    partner_rows = links[links[:, 1 - side] == shared_row, side][:MAX_LISTED_ENTITY_COUNT]
    partners = " and to ".join(task.pair.graphs[side].entities.gather(partner_rows))
    return (
        f"the known links are not {task.counterparts}: {task.pair.graphs[1 - side].entities[shared_row]} is linked to "
        f"{partners}. Correct them, or leave out --counterparts."
    )
