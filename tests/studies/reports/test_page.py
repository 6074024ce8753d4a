import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from synthetic_data import SweepBuilder, extract_svg_texts

MARKUP_NAMES = [
    '</svg><img src=x onerror="window.ran=1"><!--',
    r"$\frac{a$ 50% & #1 ~^ \input{x} [y]--z",
    "=HYPERLINK(1)",
    "_a|b| **c** `d` &amp; [e](f)",
    "{{ 7 * 7 }} {% raw %}",
]


@pytest.fixture(scope="module")
def markup_sweep(tmp_path_factory):
    """Return a reported sweep whose names contain the syntax of each output format."""
    sweep = SweepBuilder(tmp_path_factory.mktemp("odd"))
    for name in MARKUP_NAMES:
        for ratio in (0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, None):
            metrics = {"data": {"name": MARKUP_NAMES[2]}, "modality_weights": {name: 1}, "matcher": "a\x00\ud800b"}
            sweep.add_runs(name, 0.5, 0.6, ratio=ratio, **metrics)
    sweep.add_runs("failed", 0.5)
    sweep.runs[-1]["error"] = MARKUP_NAMES[0]
    sweep.build_report(name=MARKUP_NAMES[0])
    return sweep


def test_names_are_escaped_in_every_format(markup_sweep):
    assert {method for (method,) in markup_sweep.read_table_rows("paper-results", "Method")} == {*MARKUP_NAMES} - {
        MARKUP_NAMES[2]
    } | {"'" + MARKUP_NAMES[2]}
    assert not re.search(r'(^|,)"?=', markup_sweep.read_report_file("paper-weights.csv"), re.MULTILINE)
    tokens = MarkdownIt().enable("table").parse(markup_sweep.read_report_file("paper-methods.md"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert set(MARKUP_NAMES) <= {cell[0].content for cell in cells if len(cell) == 1 and cell[0].type == "text"}
    assert set(MARKUP_NAMES) <= set(extract_svg_texts(markup_sweep.read_report_file("paper-curves.svg")))
    escaped = r"\$\textbackslash{}frac\{a\$ 50\% \& \#1 \textasciitilde{}\textasciicircum{} \textbackslash{}input\{x\}"
    assert escaped in markup_sweep.read_report_file("paper-results.tex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_tables_compile(markup_sweep, tmp_path):
    tables = "".join(path.read_text() for path in markup_sweep.directory.glob("report/*.tex"))
    assert r"\begin{longtable}" in tables
    assert r"\begin{tabular}" in tables
    document = rf"\documentclass{{article}}\usepackage{{booktabs,longtable}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "all.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"], cwd=tmp_path, check=True)


@pytest.fixture
def page(browser, markup_sweep, tmp_path):
    """Open a copy of the page offline, without the report's other files."""
    url, errors = Path(shutil.copy(markup_sweep.directory / "report/index.html", tmp_path)).as_uri(), []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: request.url != url and errors.append(request.url))
        page.goto(url)
        yield page
    assert errors == []


def test_page_escapes_names_and_prints_in_full(page, markup_sweep):
    assert page.title() == page.inner_text("h1") == MARKUP_NAMES[0]
    assert MARKUP_NAMES[0] in page.inner_text("#problems")
    assert page.locator("img, script").count() == 0
    assert page.locator("[id='paper-methods.table'] td:first-child").all_inner_texts() == MARKUP_NAMES
    assert page.locator("figure > svg:visible").count() == len(list(markup_sweep.directory.glob("report/*.svg"))) == 4
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(node => node.id)")
    assert len(ids) == len(set(ids))
    for link in page.evaluate("[...document.links].map(link => link.getAttribute('href'))"):
        assert link[1:] in ids if link.startswith("#") else (markup_sweep.directory / "report" / link).is_file()

    count_clipped_tables = """[...document.querySelectorAll('.scroll')]
        .filter(box => box.scrollHeight > box.clientHeight + 1 || box.scrollWidth > box.clientWidth + 1).length"""
    assert page.evaluate(count_clipped_tables) > 0
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1016})  # A4 within the page's margins
    assert page.evaluate(count_clipped_tables) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 703
    assert not page.is_visible("nav")


def test_page_fits_a_phone(page):
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    font_sizes = page.locator("svg:visible text").evaluate_all(
        "all => all.map(t => parseFloat(getComputedStyle(t).fontSize) * t.ownerSVGElement.getScreenCTM().a)"
    )
    assert page.locator("svg:visible").count() == 4
    assert min(font_sizes) > 9
    assert "reciprocal rank" in page.inner_text("#measures")
    assert "Image ratio" in page.locator("#measures dt").all_inner_texts()


@pytest.mark.parametrize(
    ("table", "title"),
    [("results", "MRR"), ("differences", "Δ Hits@1"), ("break-even", "Break-even"), ("cost", "Seconds")],
)
def test_results_are_visible_on_a_phone_without_scrolling(page, table, title):
    page.set_viewport_size({"width": 400, "height": 800})
    header = page.locator(f"[id='paper-{table}.table']").get_by_role("columnheader", name=title, exact=True)
    box = header.bounding_box()
    assert box["x"] + box["width"] <= 400
