"""Cluster IDs, merged records, review candidates and metrics of a clustering."""

import numpy as np
import polars as pl

from mmea.graphs.model.graph import Graph, Indices, Links
from mmea.matching.links import RUNNER_UP_COUNT, compute_classification_metrics, is_in_links
from mmea.matching.scores import Scores

MAX_SCORED_NEIGHBORS = 50
"""The number of top pairs of a record from which its review candidates are selected."""
MERGE_CONFIDENCE_DECIMALS = 2


def assign_cluster_ids(labels: Indices, new_rows: Indices, previous_ids: Indices) -> Indices:
    """Map the cluster `labels` to IDs that count from 1 in the order of `new_rows`.

    A cluster keeps the ID of its records in `previous_ids`, where 0 means none. Rows outside `new_rows` take priority.
    """
    id_by_label = np.zeros(len(labels), np.int64)
    is_old = ~np.isin(np.arange(len(labels)), new_rows)
    np.maximum.at(id_by_label, labels[new_rows], previous_ids[new_rows])
    id_by_label[labels[is_old]] = previous_ids[is_old]
    new_labels = pl.Series(labels[new_rows]).unique(maintain_order=True).to_numpy()
    new_labels = new_labels[id_by_label[new_labels] == 0]
    id_by_label[new_labels] = previous_ids.max(initial=0) + 1 + np.arange(len(new_labels))
    return id_by_label[labels]


def merge_records(graph: Graph, clusters: Indices, confidences: np.ndarray) -> pl.DataFrame:
    """Return one row for each of `clusters`, with each attribute's most frequent value as typed, and its record.

    Ties go to the record with the highest of `confidences`, and then to the longest value.
    """
    cells = graph.get_cells()
    rows = cells["entity"].to_numpy()
    cells = cells.with_columns(
        cluster=clusters[rows],
        record=graph.entities.gather(rows),
        confidence=confidences[rows].round(MERGE_CONFIDENCE_DECIMALS),
    )
    cells = cells.with_columns(
        value_count=pl.col("key").count().over("cluster", "attribute", "key"),  # 0 for a placeholder
        spelling_count=pl.len().over("cluster", "attribute", "value"),
        length=pl.col("value").str.len_chars(),
    )
    priorities = ["value_count", "spelling_count", "confidence", "length"]
    ranked_cells = cells.sort(*priorities, "record", descending=[True] * len(priorities) + [False])
    best_cells = ranked_cells.unique(["cluster", "attribute"], keep="first")
    cells_by_attribute = {name: part for (name,), part in best_cells.partition_by("attribute", as_dict=True).items()}

    table = pl.Series("cluster", clusters).value_counts(name="records").sort("cluster")
    for attribute in dict.fromkeys([*graph.attributes, *sorted(cells_by_attribute)]):
        if attribute in cells_by_attribute:
            name = f"{attribute}_" if attribute in table.columns else attribute
            columns = pl.col("value").alias(name), pl.col("record").alias(f"{name} (from)")
            selected = cells_by_attribute[attribute].select("cluster", *columns)
            table = table.join(selected, "cluster", "left", maintain_order="left")
    return table


def list_cluster_candidates(scores: Scores, clusters: Indices, known: Links, rejected: Links) -> pl.DataFrame:
    """Build `Findings.candidates` from the `known` pairs and each record's top pairs inside and outside its cluster."""
    left, right, confidences = scores.top(MAX_SCORED_NEIGHBORS)
    table = pl.DataFrame({"left": left, "right": right, "confidence": confidences.astype(float)})
    table = table.with_columns(linked=clusters[left] == clusters[right])
    table = table.filter(pl.int_range(pl.len()).over("left", "linked") < RUNNER_UP_COUNT)
    known_table = pl.DataFrame({"left": known[:, 0], "right": known[:, 1]}).with_columns(confidence=1.0, linked=True)
    table = pl.concat([known_table, table]).with_columns(
        left=pl.min_horizontal("left", "right"), right=pl.max_horizontal("left", "right")
    )
    table = table.unique(["left", "right"], keep="first", maintain_order=True)
    pairs, probabilities = table.select("left", "right").to_numpy(), table["confidence"]
    cluster_sizes = np.bincount(clusters)[clusters]
    # A label on a pair across two clusters determines all pairs between them.
    impact = np.where(table["linked"], 1, np.sqrt(cluster_sizes[pairs[:, 0]] * cluster_sizes[pairs[:, 1]]))
    information_gain = probabilities * (1 - probabilities) * impact
    table = table.with_columns(known=is_in_links(pairs, np.sort(known)), lesson=information_gain)
    return table.filter(~is_in_links(pairs, np.sort(rejected)))


def compute_pairwise_metrics(clusters: Indices, true_clusters: Indices) -> dict[str, float]:
    """Evaluate the pairs within `clusters`. Records with a negative label in `true_clusters` are excluded."""

    def count_pairs(*labels: Indices) -> int:
        _, sizes = np.unique(np.stack(labels)[:, true_clusters >= 0], axis=1, return_counts=True)
        return int((sizes * (sizes - 1) // 2).sum())

    correct_count = count_pairs(clusters, true_clusters)
    return compute_classification_metrics(correct_count, count_pairs(clusters), count_pairs(true_clusters))


def compute_sample_metrics(clusters: Indices, accepted: Links, rejected: Links) -> dict[str, float]:
    """Evaluate `clusters` on the `accepted` and `rejected` pairs alone, and count the other pairs as `unjudged`."""

    def check_joined(pairs: Links) -> np.ndarray:
        distinct = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
        return clusters[distinct[:, 0]] == clusters[distinct[:, 1]]

    is_accepted_joined, is_rejected_joined = check_joined(accepted), check_joined(rejected)
    correct_count = int(is_accepted_joined.sum())
    judged_count = correct_count + int(is_rejected_joined.sum())
    sizes = np.bincount(clusters)
    metrics = compute_classification_metrics(correct_count, judged_count, len(is_accepted_joined))
    return metrics | {"unjudged": int((sizes * (sizes - 1) // 2).sum()) - judged_count}
