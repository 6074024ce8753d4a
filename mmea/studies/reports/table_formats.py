"""Rendering of a table as CSV, Markdown or LaTeX."""

import csv
import io

from mmea.studies.reports.escaping import escape_latex, escape_markdown, escape_spreadsheet_formula
from mmea.studies.reports.estimates import Estimate
from mmea.studies.reports.table import Cell, ReportTable, Row

MAX_LATEX_FLOAT_ROWS = 40
"""The length above which a table does not fit one page, and becomes a `longtable`."""


def render_csv(table: ReportTable) -> str:
    """Return `table` as CSV, with the group keys in every row, unrounded numbers and a column for each margin."""
    grouped_rows = [(group, row) for group in table.groups for row in group.rows]
    keys = list(dict.fromkeys(key for group in table.groups for key in group.keys))
    estimate_indices = {
        index for _, row in grouped_rows for index, cell in enumerate(row.cells) if isinstance(cell, Estimate)
    }
    header: list[Cell] = [*keys, "Source"]
    for index, column in enumerate(table.columns):
        title = column.title.replace("Δ", "Delta")  # A spreadsheet may not detect UTF-8.
        header += [title, f"{title} margin"] if index in estimate_indices else [title]
    lines = [header]
    for group, row in grouped_rows:
        line = [*map(group.keys.get, keys), "paper" if row.is_published else "measured"]
        for index, cell in enumerate(row.cells):
            line.append(cell)
            if index in estimate_indices:
                line.append(cell.margin if isinstance(cell, Estimate) else None)
        lines.append(line)
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_format_csv_cell, line) for line in lines)
    return output.getvalue()


def _format_csv_cell(cell: Cell) -> str | None:
    value = cell.mean if isinstance(cell, Estimate) else cell
    if value is None:
        return None
    return escape_spreadsheet_formula(value) if isinstance(value, str) else f"{value:z.10g}"


def render_markdown(table: ReportTable, study_title: str) -> str:
    """Return `table` as Markdown, under a caption that includes `study_title`."""
    lines = [
        [escape_markdown(column.title) for column in table.columns],
        ["--:" if column.number_format else "---" for column in table.columns],
    ]
    for group in table.groups:
        if group.heading:
            lines.append([f"**{escape_markdown(group.heading.strip())}**", *[""] * (len(table.columns) - 1)])
        lines += [_format_markdown_row(table, row) for row in group.rows]
    caption = f"**{table.title}.** {escape_markdown(study_title)}. {escape_markdown(table.caption)}\n\n"
    return caption + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _format_markdown_row(table: ReportTable, row: Row) -> list[str]:
    cells = []
    for value, margin, is_bold in table.format_row(row):
        text = escape_markdown(value.strip())
        if is_bold:
            text = f"**{text}**"
        elif row.is_published and value:
            text = f"*{text}*"
        cells.append(f"{text} ± {margin}" if margin else text)
    return cells


def render_latex(table: ReportTable, study_title: str) -> str:
    """Return `table` as LaTeX, with a caption that includes `study_title`."""
    alignments = "".join("r" if column.number_format else "l" for column in table.columns)
    caption_text = escape_latex(f"{table.title}. {study_title}. {table.caption}")
    caption = rf"\caption{{{caption_text}}}\label{{tab:{table.name}}}"
    header = [r"\toprule", " & ".join(escape_latex(column.title) for column in table.columns) + r" \\"]
    body = []
    for group in table.groups:
        body.append(r"\midrule")
        if group.heading:
            body.append(rf"\multicolumn{{{len(alignments)}}}{{l}}{{{escape_latex(group.heading)}}} \\")
        body += [_format_latex_row(table, row) for row in group.rows]
    if len(table) > MAX_LATEX_FLOAT_ROWS:
        packages = "booktabs,longtable"
        opening = [r"{\footnotesize", rf"\begin{{longtable}}{{{alignments}}}", caption + r" \\"]
        opening += [*header, r"\endfirsthead", *header, r"\midrule", r"\endhead"]
        closing = [r"\end{longtable}}"]
    else:
        packages = "booktabs"
        opening = [
            r"\begin{table}",
            r"\centering\footnotesize",
            caption,
            rf"\begin{{tabular}}{{{alignments}}}",
            *header,
        ]
        closing = [r"\end{tabular}", r"\end{table}"]
    return "\n".join([rf"% Needs \usepackage{{{packages}}}", *opening, *body, r"\bottomrule", *closing, ""])


def _format_latex_row(table: ReportTable, row: Row) -> str:
    cells = []
    for column, (value, margin, is_bold) in zip(table.columns, table.format_row(row), strict=True):
        text = escape_latex(value)
        if column.number_format:
            text = text.replace("-", "$-$")
        if is_bold:
            text = rf"\textbf{{{text}}}"
        elif row.is_published and text:
            text = rf"\textit{{{text}}}"
        cells.append(rf"{text}\,{{\scriptsize$\pm${margin}}}" if margin else text)
    return " & ".join(cells) + r" \\"
