"""Selection of links from a matcher's scores, review candidates, and link metrics."""

import logging
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea.graphs.model.graph import Links, no_links, unlinked
from mmea.matching.matcher import Device, Matcher, State, Task
from mmea.matching.scores import mutual_best
from mmea.support.errors import MMEAError

log = logging.getLogger("mmea")

DEFAULT_THRESHOLD = 0.5
RUNNER_UP_COUNT = 3
MAX_DUPLICATE_LINKS = 100
"""The maximum number of duplicates that one left entity is linked to without `top_k`."""
SCORE_DECIMALS = 6


@attrs.frozen
class LinkSelection:
    """The options that turn scores into links."""

    threshold: float | None = None
    """The minimum score; by default `DEFAULT_THRESHOLD` for a calibrated matcher, and none for another."""
    top_k: int | None = None
    """The maximum number of links of a left entity; by default its best match and that match's duplicates."""
    mutual_best: bool = True
    """Whether uncalibrated scores without `threshold` or `top_k` yield only the mutual best pairs."""

    def validate(self, matcher: Matcher) -> None:
        """Raise `MMEAError` if an option is out of range for `matcher`."""
        if self.top_k is not None and self.top_k < 1:
            raise MMEAError(f"--top_k: must be at least 1, but is {self.top_k}")
        if matcher.calibrated and self.threshold is not None and not 0 <= self.threshold <= 1:
            raise MMEAError(f"--threshold: must be between 0 and 1, but is {self.threshold}")


def is_in_links(links: Links, other_links: Links) -> NDArray[np.bool_]:
    """Return the mask of the `links` that are in `other_links`."""
    return np.isin(links[:, 0] << 32 | links[:, 1], other_links[:, 0] << 32 | other_links[:, 1])


def select_links(
    matcher: Matcher,
    state: State,
    sizes: tuple[int, int],
    known: Links,
    rejected: Links,
    device: Device,
    selection: LinkSelection,
) -> tuple[Links, NDArray[Any]]:
    """Return the links that `selection` accepts, other than the `known` and `rejected` ones, and their scores."""
    allows_duplicates = matcher.finds_duplicates(state)
    left, right = unlinked(sizes, no_links() if allows_duplicates else known)
    if not (len(left) and len(right)):
        return no_links(), np.zeros(0)
    score_table = matcher.score(state, left, right, device)
    threshold, top_k = selection.threshold, selection.top_k or 1
    if matcher.calibrated or threshold is not None or top_k > 1 or not selection.mutual_best:
        max_rejected_count = int(np.bincount(rejected[:, 0]).max(initial=0))
        rows, columns, scores = score_table.top(MAX_DUPLICATE_LINKS * allows_duplicates + top_k + max_rejected_count)
    else:
        log.info("This matcher's scores are not probabilities, so the mutual best pairs are kept.")
        rows, columns, scores = mutual_best(score_table)
    if threshold is None:
        threshold = DEFAULT_THRESHOLD if matcher.calibrated else -np.inf
    links = np.column_stack([left[rows], right[columns]])
    scores = scores.astype(float).round(SCORE_DECIMALS)  # the threshold applies to the values as they are written
    is_eligible = ~is_in_links(links, np.r_[rejected, known]) & (scores >= threshold)
    links, scores = links[is_eligible], scores[is_eligible]
    ranks = np.arange(len(links)) - np.searchsorted(links[:, 0], links[:, 0])
    is_selected = ranks < top_k
    if selection.top_k is None and allows_duplicates:
        is_selected |= scores >= DEFAULT_THRESHOLD
    return links[is_selected], scores[is_selected]


def list_link_candidates(
    matcher: Matcher, state: State, task: Task, links: Links, link_scores: NDArray[Any], top_k: int | None
) -> pl.DataFrame:
    """Build `Findings.candidates` from the known links, the new `links`, and each entity's top pairs."""
    left, right = unlinked(task.pair.sizes, task.train)
    pair_parts = [task.train, links]
    score_parts = [_get_known_link_scores(task.train, matcher.calibrated), link_scores]
    if len(left) and len(right):
        score_table = matcher.score(state, left, right, task.device)
        rows, columns, row_scores = score_table.top(max(RUNNER_UP_COUNT + 1, top_k or 0))
        reverse_columns, reverse_rows, column_scores = score_table.transposed().top(RUNNER_UP_COUNT + 1)
        pair_parts.append(np.column_stack([left[np.r_[rows, reverse_rows]], right[np.r_[columns, reverse_columns]]]))
        score_parts += [row_scores, column_scores]
    pairs, scores = np.concatenate(pair_parts), np.concatenate(score_parts)
    indices = np.arange(len(pairs))
    table = pl.DataFrame(
        {
            "left": pairs[:, 0],
            "right": pairs[:, 1],
            "confidence" if matcher.calibrated else "score": pl.Series(scores, nan_to_null=True),
            "linked": indices < len(task.train) + len(links),
            "known": indices < len(task.train),
            "lesson": scores * (1 - scores) if matcher.calibrated else _compute_uncertainty(scores, link_scores),
        }
    )
    table = table.filter(~is_in_links(pairs, task.rejected))
    return table.unique(["left", "right"], keep="first", maintain_order=True)


def build_link_table(
    entities: Sequence[pl.Series],
    names: Sequence[pl.Series | None],
    known: Links,
    links: Links,
    link_scores: NDArray[Any],
    calibrated: bool,
) -> pl.DataFrame:
    """Tabulate the `known` and the new `links` by descending score, with each graph's `entities` and `names`."""
    left, right = np.concatenate([known, links]).T
    score_column = "confidence" if calibrated else "score"
    scores = pl.Series(np.r_[_get_known_link_scores(known, calibrated), link_scores], nan_to_null=True)
    table = pl.DataFrame({"left": entities[0].gather(left), "right": entities[1].gather(right), score_column: scores})
    if names[0] is not None and names[1] is not None:
        table = table.with_columns(left_name=names[0].gather(left), right_name=names[1].gather(right))
    if len(known):
        table = table.with_columns(known=pl.int_range(pl.len()) < len(known))
    return table.sort(score_column, "left", "right", descending=[True, False, False])


def compute_link_metrics(links: Links, true_links: Links, known: Links, false_links: Links) -> dict[str, float]:
    """Evaluate the new `links` against `true_links` and `false_links`, excluding the `known` ones.

    A reference may be partial, so a link is wrong only if it contradicts it. The `strict_` metrics assume that it is
    complete, and count every other link as wrong.
    """
    correct_count = int(is_in_links(links, true_links).sum())
    has_referenced_entity = np.isin(links[:, 0], true_links[:, 0]) | np.isin(links[:, 1], true_links[:, 1])
    judged_count = int((has_referenced_entity | is_in_links(links, false_links)).sum())
    expected_count = int((~is_in_links(true_links, known)).sum())
    strict_metrics = compute_classification_metrics(correct_count, len(links), expected_count)
    return compute_classification_metrics(correct_count, judged_count, expected_count) | {
        "unjudged": len(links) - judged_count,
        "strict_precision": strict_metrics["precision"],
        "strict_f1": strict_metrics["f1"],
    }


def compute_classification_metrics(correct_count: int, predicted_count: int, expected_count: int) -> dict[str, float]:
    """Compute precision, recall, F1 and error counts, given that `correct_count` predicted pairs are expected."""
    return {
        "precision": correct_count / max(predicted_count, 1),
        "recall": correct_count / max(expected_count, 1),
        "f1": 2 * correct_count / max(predicted_count + expected_count, 1),
        "right": correct_count,
        "wrong": predicted_count - correct_count,
        "missed": expected_count - correct_count,
    }


def _get_known_link_scores(known: Links, calibrated: bool) -> NDArray[Any]:
    return np.full(len(known), 1 if calibrated else np.nan)


def _compute_uncertainty(scores: NDArray[Any], link_scores: NDArray[Any]) -> NDArray[Any]:
    """Return the negative distance of each of `scores` from the lowest of `link_scores`."""
    return -abs(scores - (link_scores.min() if len(link_scores) else 0))
