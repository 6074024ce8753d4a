"""The output tables and review page of a clustering."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import attrs
import numpy as np
import polars as pl

from mmea.core.registry import Registry
from mmea.graphs.components import Writer
from mmea.graphs.model.findings import Findings
from mmea.graphs.model.graph import Indices
from mmea.graphs.output.writing import select_writers, write_outputs
from mmea.matching.clusters import assign_cluster_ids, list_cluster_candidates, merge_records
from mmea.matching.links import SCORE_DECIMALS
from mmea.matching.matcher import Matcher, State, Task
from mmea.runs.records import StoredRecords
from mmea.support.errors import MMEAError

CLUSTER_IDS_KEY = "numbers"
"""The stored key of the cluster IDs that users see."""

type ClusterOutputs = dict[str, tuple[Path, Writer]]
"""The path and writer of each output, by option name."""


@attrs.frozen(eq=False)
class Clusters:
    """The result of `cluster`."""

    clusters: pl.DataFrame
    """One row for each record, with the columns `source`, `id`, `cluster` and `confidence`."""
    written: list[Path]
    """The paths of the output files."""
    _build_merged_table: Callable[[], pl.DataFrame] = attrs.field(repr=False)
    metrics: dict[str, float] | None = None
    """Pairwise precision, recall and F1 against the reference."""

    @property
    def merged(self) -> pl.DataFrame:
        """One merged record for each cluster, with the provenance of each value."""
        return self._build_merged_table()


def select_cluster_outputs(
    registry: Registry, out: str | Path | None, merged: str | Path | None, review: str | Path | None, overwrite: bool
) -> ClusterOutputs:
    """Validate the paths `out`, `merged` and `review`, and select a writer for each."""
    outputs: ClusterOutputs = {}
    for option, value in (("out", out), ("merged", merged), ("review", review)):
        table_path, page_path = (None, value) if option == "review" else (value, None)
        for path, writer in select_writers(registry, table_path, page_path, None, overwrite).items():
            if option != "review" and not writer.any_table:
                raise MMEAError(f"--{option}: clusters are a table, so write .tsv, .csv, .xlsx or .parquet")
            if any(path.resolve() == other_path.resolve() for other_path, _ in outputs.values()):
                raise MMEAError(f"--{option}: {path} is named twice")
            outputs[option] = path, writer
    return outputs


def add_cluster_ids(state: State, records: StoredRecords, new_rows: Indices | None = None) -> State:
    """Add the cluster IDs of `records` to `state`. If `new_rows` is given, all other rows keep their IDs."""
    previous_ids = np.zeros(len(records.sources), np.int64)
    if new_rows is None:
        new_rows = np.arange(len(previous_ids))
    else:
        previous_ids[: len(state[CLUSTER_IDS_KEY])] = state[CLUSTER_IDS_KEY]
    sorted_rows = new_rows[records.pair.left.entities.gather(new_rows).arg_sort().to_numpy()]
    return state | {CLUSTER_IDS_KEY: assign_cluster_ids(state["clusters"], sorted_rows, previous_ids)}


def write_clusters(
    matcher: Matcher,
    state: State,
    task: Task,
    records: StoredRecords,
    outputs: ClusterOutputs,
    overwrite: bool,
    unresolved_decisions: Sequence[tuple[str, ...]] = (),
) -> Clusters:
    """Tabulate the clusters of `records` in `state`, and write `outputs`."""
    cluster_ids, confidences = state[CLUSTER_IDS_KEY], state["confidence"]
    columns = {
        "source": records.source_names,
        "id": records.graphs[0].entities,
        "cluster": cluster_ids,
        "confidence": confidences.astype(float).round(SCORE_DECIMALS),
    }
    table = pl.DataFrame(columns).sort("cluster", "source", "id")
    build_merged_table = partial(merge_records, task.pair.left, cluster_ids, confidences)

    def list_candidates() -> pl.DataFrame:
        rows = np.arange(len(records.sources))
        scores = matcher.score(state, rows, rows, task.device)
        return list_cluster_candidates(scores, cluster_ids, task.train, task.rejected)

    findings = Findings(
        table,
        task.pair,
        reasons=partial(matcher.reasons, state, task),
        candidates=list_candidates,
        rejected=task.rejected,
        clusters=cluster_ids,
        unresolved=unresolved_decisions,
    )
    write_by_path = {
        path: partial(writer.write, build_merged_table()) if option == "merged" else partial(writer.show, findings)
        for option, (path, writer) in outputs.items()
    }
    write_outputs(write_by_path, overwrite)
    return Clusters(table, list(write_by_path), build_merged_table)
