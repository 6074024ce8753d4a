"""The `mmea predict` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from mmea.core.registry import Registry
from mmea.graphs.model.graph import no_links
from mmea.graphs.output.writing import select_writer
from mmea.matching.links import LinkSelection, build_link_table, select_links
from mmea.runs.clusters import CLUSTER_IDS_KEY
from mmea.runs.directory import Run
from mmea.runs.explaining import validate_output_for_run
from mmea.runs.methods import resolve_device
from mmea.runs.records import StoredRecords
from mmea.support.console import print_table
from mmea.support.errors import MMEAError, convert_system_errors
from mmea.support.files import write_atomically

PREVIEW_ROW_COUNT = 5


@convert_system_errors()
def predict(
    run: str | Path,
    out: str | Path | None = None,
    *,
    top_k: int | None = None,
    threshold: float | None = None,
    device: str = "auto",
    overwrite: bool = False,
    trust: bool = False,
    **overrides: Any,
) -> pl.DataFrame:
    """Return the links that a run predicts beyond the known ones, by descending score.

    Args:
        run: The run directory.
        out: The output file. Its extension selects the format.
        top_k: The maximum number of links of an entity; by default its best match and that match's duplicates.
        threshold: The minimum score of a link. For a confidence it is 0.5 by default.
        device: `auto` for the fastest available, `cpu`, `cuda` or `cuda:N`.
        overwrite: Replace `out` if it exists.
        trust: Import a class path or plugin file that the run names.
        overrides: `matcher`, or one of its options, to match the same embeddings in another way.
    """
    stored_run, registry = Run.open(run), Registry(trusting=trust)
    matcher = stored_run.build_matcher(registry, overrides)
    if out:
        validate_output_for_run(Path(out), stored_run)
    writer = select_writer(Path(out), registry, overwrite) if out else None
    selection = LinkSelection(threshold, top_k, mutual_best=bool(stored_run.input_settings))
    selection.validate(matcher)
    state, resolved_device = stored_run.state, resolve_device(matcher, device)
    if CLUSTER_IDS_KEY in state:
        raise MMEAError(f"{run}: holds clusters. `mmea update {run} --out FILE` writes them.")
    entities, names = _get_entities_and_names(stored_run)
    sizes, rejected = (len(entities[0]), len(entities[1])), state.get("rejected", no_links())
    links, scores = select_links(matcher, state, sizes, stored_run.split.known, rejected, resolved_device, selection)
    table = build_link_table(entities, names, no_links(), links, scores, matcher.calibrated)
    if out and writer:
        with write_atomically(Path(out)) as temporary_path:
            writer.write(table, temporary_path)
    return table


def _get_entities_and_names(run: Run) -> tuple[Sequence[pl.Series], Sequence[pl.Series | None]]:
    """Return the identifiers and names of both graphs of `run`, including those that `update` added."""
    if records := StoredRecords.deserialize(run.state):
        return [graph.entities for graph in records.graphs], [graph.names for graph in records.graphs]
    return run.entities, run.names if run.input_settings else (None, None)


def show(links: pl.DataFrame) -> None:
    """Print the first rows and the count of `links`."""
    rows = links.head(PREVIEW_ROW_COUNT).iter_rows()
    print_table(links.columns[:3], [(left, right, f"{score:.4f}") for left, right, score, *_ in rows])
    print(f"{len(links):,} links in all")
