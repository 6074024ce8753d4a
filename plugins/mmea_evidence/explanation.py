"""The reasons for the score of a pair, in words."""

import numpy as np
import polars as pl

from mmea import Links, Witness
from mmea_evidence.pairs import CandidatePairs
from mmea_evidence.serialization import StoredModel
from mmea_evidence.sparse_ops.arrays import make_slices, map_threads

PairReasons = list[tuple[str, float]]
"""Sentences about one pair with their weights in log-odds, the largest magnitude first."""
BATCH_SIZE = 16_384
MIN_REPORTED_CONFLICT = 0.1
MIN_CONFLICT_FACTOR = 1e-4


def explain_links(model: StoredModel, links: Links, detail_count: int) -> list[PairReasons]:
    """Return for each of `links` a sentence from each source of `model` that has evidence about it.

    A sentence's weight is the log-odds that the pair would lose if that source's features had their mean values. It
    names at most `detail_count` findings for the pair, and as many against it.
    """
    batches = map_threads(
        lambda batch: _explain_batch(model, links[batch], detail_count), make_slices(len(links), BATCH_SIZE)
    )
    return [*batch for batch in batches]


def _explain_batch(model: StoredModel, links: Links, detail_count: int) -> list[PairReasons]:
    """Return the reasons of `explain_links` for as many `links` as fit in memory at once."""
    comparison, network = model
    pairs = CandidatePairs(*np.ascontiguousarray(links.T, np.int32))
    features = comparison.compute_features(pairs)
    scores = network.compute_scores(features)
    reasons: list[PairReasons] = [[] for _ in links]
    for name, comparator in comparison.comparators.items():
        source_mask = comparison.get_source_mask(name)
        weights = (scores - network.compute_scores(np.where(source_mask, network.feature_means, features))).tolist()
        sentences = _build_sentences(comparator, pairs, detail_count)
        for index in np.flatnonzero(features[:, source_mask].any(axis=1)).tolist():
            reasons[index].append((f"{name}: {sentences.get(index, 'no single finding stands out')}", weights[index]))
        conflicts = comparator.doubts(*pairs.ends)
        if conflicts is not None:
            penalties = np.log(np.maximum(1 - conflicts, MIN_CONFLICT_FACTOR)).tolist()
            for index in np.flatnonzero(conflicts > MIN_REPORTED_CONFLICT).tolist():
                reasons[index].append((f"{name}: they may only look alike", penalties[index]))
    return [sorted(pair_reasons, key=lambda reason: -abs(reason[1])) for pair_reasons in reasons]


def _build_sentences(comparator: Witness, pairs: CandidatePairs, detail_count: int) -> dict[int, str]:
    """Return the strongest `detail_count` findings of `comparator` for and against each of `pairs`, by index."""
    findings = comparator.details(*pairs.ends)
    if findings is None:
        return {}
    strength = pl.col("strength")
    text = pl.col("text")
    clauses = (
        findings.filter(strength != 0)
        .sort(strength < 0, -strength.abs(), "text")
        .unique(["pair", "text"], keep="first", maintain_order=True)
        .with_columns(against=strength < 0)
        .filter(pl.int_range(pl.len()).over("pair", "against") < detail_count)
        .group_by("pair", "against", maintain_order=True)
        .agg(text.str.join("; "))
        .with_columns(text=pl.when("against").then("against: " + text).otherwise(text))
    )
    return dict(clauses.group_by("pair", maintain_order=True).agg(text.str.join(" | ")).iter_rows())
