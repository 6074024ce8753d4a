"""The `mmea explain` command."""

from pathlib import Path

import polars as pl

from mmea.core.registry import Registry
from mmea.runs.directory import Run
from mmea.runs.explaining import Explanation, explain_pair, load_task, validate_output_for_run
from mmea.studies.reports.escaping import escape_spreadsheet_formula
from mmea.support.console import print_table
from mmea.support.errors import MMEAError, convert_system_errors, escape_control_characters
from mmea.support.files import validate_output_path, write_atomically

PREVIEW_ROW_COUNT = 20


@convert_system_errors()
def explain(
    run: str | Path,
    left: str | None = None,
    right: str | None = None,
    correspondences: str | Path | None = None,
    source: str | Path | None = None,
    overwrite: bool = False,
    trust: bool = False,
) -> Explanation | pl.DataFrame:
    """Explain the evidence for and against a pair, or list the relations and attributes that correspond.

    Args:
        run: The run directory.
        left: An entity of the left graph. Without it, the correspondences are listed.
        right: An entity of the right graph; by default the best match of `left`.
        correspondences: A TSV file to write the correspondences to.
        source: The new path of the run's data, if it has moved. For a run of `align`, the directory of both graphs.
        overwrite: Replace `correspondences` if it exists.
        trust: Import a class path or plugin file that the run names.
    """
    if left is None and right is not None:
        raise MMEAError("--right: requires --left")
    stored_run, registry = Run.open(run), Registry(trusting=trust)
    if correspondences:
        validate_output_for_run(Path(correspondences), stored_run)
        validate_output_path(Path(correspondences), overwrite)
    matcher = stored_run.build_matcher(registry, {})
    task = load_task(stored_run, matcher, registry, source)
    if left is None or correspondences:
        table = matcher.correspondences(stored_run.state, task)
        if table is None:
            raise MMEAError(f"{run}: its matcher learns no correspondences. Name an entity to explain.")
        if correspondences:
            _write_correspondences(table, Path(correspondences))
        if left is None:
            return table
    return explain_pair(matcher, stored_run.state, task, left, right)


def _write_correspondences(table: pl.DataFrame, path: Path) -> None:
    escaped_table = table.with_columns(pl.col(pl.String).map_elements(escape_spreadsheet_formula, pl.String))
    with write_atomically(path) as temporary_path:
        escaped_table.write_csv(temporary_path, separator="\t", float_precision=3)


def show(result: Explanation | pl.DataFrame) -> None:
    """Print the explanation or the top correspondences in `result`."""
    if isinstance(result, pl.DataFrame):
        rows = result.head(PREVIEW_ROW_COUNT).with_columns(pl.col(pl.Float32, pl.Float64).cast(pl.Float64).round(2))
        print_table(result.columns, rows.iter_rows())
        print(f"{len(result):,} correspondences in all")
        return
    score_name = "probability" if result.calibrated else "score"
    score_text = "never a candidate" if result.score is None else f"{score_name} {result.score:.3f}"
    print(escape_control_characters(f"{result.left}  and  {result.right}: {score_text}\n"))
    if result.reasons:
        print_table(("weight", "evidence"), [(f"{weight:+.1f}", text) for text, weight in result.reasons])
        print()
    if result.rivals:
        competitors = [(left, right, f"{score:.3f}") for left, right, score in result.rivals]
        print_table(("rivals: left", "right", score_name), competitors)
