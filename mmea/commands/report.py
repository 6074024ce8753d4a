"""The `mmea report` command."""

import logging
from pathlib import Path

import attrs

from mmea.studies.reports.collection import collect_runs
from mmea.studies.reports.output import write_report_files
from mmea.studies.reports.study import group_studies
from mmea.studies.reports.table import ReportTable
from mmea.studies.reports.table_formats import render_csv, render_latex, render_markdown
from mmea.studies.reports.tables import build_tables
from mmea.support.console import print_table
from mmea.support.errors import convert_system_errors
lazy from mmea.studies.reports.figures import MAX_PANEL_COUNT, FigureBuilder
lazy from mmea.studies.reports.page import Chapter, render_html

log = logging.getLogger("mmea")

PAGE_FILE_NAME = "index.html"
MAX_PRINTED_LINES = 40
MIN_PANEL_COUNT = 2


@attrs.frozen
class ReportResult:
    """The files and the tables of a report."""

    page: Path
    files: list[Path]
    tables: dict[str, ReportTable] = attrs.field(repr=False)
    """The tables by file stem, such as `strict-results`."""
    runs: int
    """The number of reported runs."""
    problems: list[str]
    """A message for each omitted run."""


@convert_system_errors()
def report(
    folder: str | Path, out: str | Path | None = None, *, baseline: str | None = None, overwrite: bool = False
) -> ReportResult:
    """Write an HTML report of finished runs, with its tables as CSV, Markdown and LaTeX and its figures as SVG.

    Args:
        folder: A sweep directory, a run directory, or a parent of run directories.
        out: The output directory; by default `report` inside `folder`.
        baseline: The recipe, method or axis label that the others are compared with; by default the first.
        overwrite: Replace files in `out` that were edited, or that no earlier report of `folder` wrote.
    """
    collection = collect_runs(Path(folder))
    output_directory = Path(out) if out else Path(folder) / "report"
    studies = group_studies(collection.results, baseline)
    # Plotting dominates the run time, so the studies share one budget of panels.
    panel_count = max(MAX_PANEL_COUNT // len(studies), MIN_PANEL_COUNT)
    chapters = [
        Chapter(study, build_tables(study), FigureBuilder(study, panel_count, collection.add_problem).build_figures())
        for study in studies
    ]
    files = {**_render_chapter_files(chapter) for chapter in chapters}
    files[PAGE_FILE_NAME] = render_html(collection, chapters)
    write_report_files(output_directory, files, collection.directory, overwrite)
    _log_problems(collection.problems)
    return ReportResult(
        page=output_directory / PAGE_FILE_NAME,
        files=[output_directory / name for name in files],
        tables={table.name: table for chapter in chapters for table in chapter.tables.values()},
        runs=len(collection.results),
        problems=collection.problems,
    )


def _render_chapter_files(chapter: Chapter) -> dict[str, str]:
    files = {f"{figure.name}.svg": figure.svg for figure in chapter.figures.values()}
    for table in chapter.tables.values():
        files[f"{table.name}.csv"] = render_csv(table)
        files[f"{table.name}.md"] = render_markdown(table, chapter.study.title)
        files[f"{table.name}.tex"] = render_latex(table, chapter.study.title)
    return files


def _log_problems(problems: list[str]) -> None:
    for problem in problems[:MAX_PRINTED_LINES]:
        log.warning("%s", problem)
    if len(problems) > MAX_PRINTED_LINES:
        log.warning("The page lists %d more.", len(problems) - MAX_PRINTED_LINES)


def show(result: ReportResult) -> None:
    """Print the results tables of `result` if they are short, and the path of its page."""
    tables = [table for name, table in result.tables.items() if name.endswith("-results")]
    if sum(map(len, tables)) <= MAX_PRINTED_LINES:
        for table in tables:
            _print_row_groups(table)
    print(f"The report of {result.runs:,} {'run' if result.runs == 1 else 'runs'} is {result.page}")


def _print_row_groups(table: ReportTable) -> None:
    for group in table.groups:
        print(f"{group.heading}; {group.keys['Protocol']} protocol, {group.keys['Text']}")
        rows = [
            [f"{cell.value} ± {cell.margin}" if cell.margin else cell.value for cell in table.format_row(row)]
            for row in group.rows
        ]
        print_table([column.title for column in table.columns], rows)
        print()
