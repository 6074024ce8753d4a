"""Explanation of a pair's score in a finished run, and reconstruction of the run's task."""

import logging
from pathlib import Path

import attrs
import numpy as np
import polars as pl

from mmea.core.builder import build_options
from mmea.core.registry import Registry
from mmea.core.settings import Settings
from mmea.datasets.loader import Data
from mmea.graphs.loading.inputs import list_input_paths, reload_graphs, relocate_input_paths
from mmea.graphs.model.graph import Graph, GraphPair, no_links
from mmea.graphs.output.writing import validate_output_paths
from mmea.matching.matcher import Matcher, State, Task
from mmea.matching.scores import Scores
from mmea.runs.directory import Run
from mmea.runs.methods import resolve_device
from mmea.runs.records import StoredRecords
from mmea.support.errors import MMEAError

log = logging.getLogger("mmea")

COMPETITOR_COUNT = 3
MAX_DETAIL_COUNT = 8


@attrs.frozen
class Explanation:
    """The score of a pair, its competing pairs, and the evidence."""

    left: str
    right: str
    score: float | None
    """The score, or None if the pair was never a candidate."""
    calibrated: bool
    """Whether scores are probabilities."""
    rivals: list[tuple[str, str, float]]
    """The other top pairs of either entity, with their scores."""
    reasons: list[tuple[str, float]]
    """The description and match weight of each piece of evidence."""


def explain_pair(matcher: Matcher, state: State, task: Task, left: str, right: str | None) -> Explanation:
    """Explain the pair of the identifiers `left` and `right`, which defaults to the best match of `left`."""
    left_graph, right_graph = task.pair.graphs
    scores = matcher.score(state, np.arange(len(left_graph)), np.arange(len(right_graph)), task.device)
    left_row = _get_row(left_graph, left, "left")
    left_matches = _get_top_matches(scores, left_row)
    if right is None and not left_matches:
        raise MMEAError(f"{left} has no candidate. Pass --right to see the evidence for a specific pair.")
    right_row = next(iter(left_matches)) if right is None else _get_row(right_graph, right, "right")
    right_matches = _get_top_matches(scores.transposed(), right_row)
    score_by_pair = {(left_row, row): score for row, score in left_matches.items()}
    score_by_pair |= {(row, right_row): score for row, score in right_matches.items()}

    _, _, pair_scores = matcher.score(state, np.array([left_row]), np.array([right_row]), task.device).top(1)
    pair_score = score_by_pair.pop((left_row, right_row), float(pair_scores[0]) if len(pair_scores) else None)
    competitors = [(left_graph.entities[i], right_graph.entities[j], score) for (i, j), score in score_by_pair.items()]
    return Explanation(
        left=left,
        right=right_graph.entities[right_row],
        score=pair_score,
        calibrated=matcher.calibrated,
        rivals=sorted(competitors, key=lambda competitor: -competitor[2]),
        reasons=matcher.reasons(state, task, np.array([[left_row, right_row]]), MAX_DETAIL_COUNT)[0],
    )


def load_task(run: Run, matcher: Matcher, registry: Registry, source: str | Path | None) -> Task:
    """Rebuild the task of `run` from its stored records, or else from its input data, now in `source` if given."""
    records = StoredRecords.deserialize(run.state)
    # The input files of an updated run lack some of its records.
    if records and (records.batch_checksums or not (source and run.input_settings)):
        return build_task(run, matcher, records)
    if run.input_settings:
        pair = _reload_input_files(run, run.input_settings, matcher, registry, source)
    else:
        pair = _reload_dataset(run, registry, source)
    return build_task(run, matcher, StoredRecords(pair.graphs))


def build_task(run: Run, matcher: Matcher, records: StoredRecords) -> Task:
    """Build the task on `records` with the links and options of `run`."""
    data_settings = run.recipe["data"]
    return Task(
        records.pair,
        train=run.split.train,
        valid=run.split.valid,
        seed=run.recipe["seed"],
        device=resolve_device(matcher, "cpu"),
        rejected=run.state.get("rejected", no_links()),
        correspond=tuple(map(tuple, data_settings.get("correspond", ()))),
        agree=tuple(map(tuple, data_settings.get("agree", ()))),
        counterparts=data_settings.get("counterparts", "auto"),
        sources=records.sources,
        clean=tuple(data_settings.get("clean", ())),
    )


def validate_output_for_run(path: Path, run: Run) -> None:
    """Raise `MMEAError` if `path` is a file of `run` or one of its inputs."""
    input_paths = list_input_paths(run.input_settings) if run.input_settings else [run.recipe["data"].get("source")]
    validate_output_paths([path], [*input_paths, *run.file_paths])


def _get_top_matches(scores: Scores, row: int) -> dict[int, float]:
    rows, columns, values = scores.top(COMPETITOR_COUNT + 1)
    return dict(zip(columns[rows == row].tolist(), values[rows == row].tolist(), strict=True))


def _get_row(graph: Graph, identifier: str, side: str) -> int:
    row = int(graph.rows(pl.Series([identifier]))[0])
    if row < 0:
        example = graph.entities[0]
        raise MMEAError(f"the {side} graph has no entity '{identifier}'. Its identifiers look like '{example}'.")
    return row


def _reload_input_files(
    run: Run, origin: Settings, matcher: Matcher, registry: Registry, source: str | Path | None
) -> GraphPair:
    reads_images = "images" in (*matcher.inputs(), *run.metrics["inputs"])
    pair = reload_graphs(relocate_input_paths(origin, Path(source)) if source else origin, reads_images, registry)
    if pair.fingerprint() != run.fingerprint:
        if not all(graph.entities.equals(stored) for graph, stored in zip(pair.graphs, run.entities, strict=True)):
            raise MMEAError(f"{run.folder}: its input graphs have different entities now. Run `mmea align` again.")
        log.warning(
            "%s: the values of its input graphs have changed, or this version reads them differently. "
            "The scores are the stored ones, and the reasons use the current values.",
            run.folder,
        )
    return pair


def _reload_dataset(run: Run, registry: Registry, source: str | Path | None) -> GraphPair:
    settings = run.recipe["data"] | ({"source": str(source)} if source else {})
    data = build_options(Data, settings, registry, "data")
    pair, _ = data.load(registry, run.recipe["seed"], run.recipe["protocol"])
    if pair.fingerprint() != run.fingerprint:
        raise MMEAError(f"{data.source}: is not the data that {run.folder} was run on. Pass that data as --source.")
    return pair
