"""Reviewing links in a browser."""

from pathlib import Path

import attrs
import numpy as np
import polars as pl
import pytest
from PIL import Image

import mmea
from mmea.graphs.loading.dispatch import read_links

INJECTED_HTML = '</script><img src=x onerror="window.ran=1"><!--'
EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples/countries"


def test_most_informative_pair_is_asked_first_and_keys_navigate(open_page, make_links):
    page = open_page(make_links())
    assert (page.pair, page.get_text("#value"), page.get_text("#outcome")) == ("c3", "0.450", "confidence · not linked")
    assert page.get_texts("#reasons span") == ["-1.5", "names: Cy Young ~ Cyrus Young"]
    assert [page.press("ArrowRight").pair for _ in range(6)] == ["a1", "a5", "b2", "b5", "d4", "d4"]
    assert [page.press(key).pair for key in ("Home", "End", "ArrowLeft")] == ["c3", "d4", "b5"]
    assert page.type_text("#position", "2").press("Enter").pair == "a1"
    assert page.click("#tab-links").get_texts("#list .number") == ["0.600", "0.900", "1.000"]


def test_decision_advances_to_the_next_undecided_pair(open_page, make_links):
    page = open_page(make_links()).press("ArrowRight").click("#accept").click("#reject").press("Home", "a")
    assert (page.pair, page.get_text("#tally")) == ("b2", "2 accepted, 1 rejected")
    assert "finished" in page.press("a", "r", "a").get_text("#notice")
    assert page.click("#tab-decided").get_text("#count") == "6"
    cleared, before = page.pair, page.download_decisions()
    assert before == dict.fromkeys(("c3", "a1", "b2", "d4"), "accept") | dict.fromkeys(("a5", "b5"), "reject")
    assert before.keys() - page.click("#clear").download_decisions().keys() == {cleared}


def test_search_finds_any_record_and_typing_decides_nothing(open_page, make_links):
    page = open_page(make_links())
    assert sorted(page.type_text("#search", "smith ann").get_texts("#list small")) == ["left · a", "right · 5"]
    assert page.is_visible("#list .entry")
    assert page.type_text("#search", "eva").pair == "e"
    assert page.type_text("#search", "b").pair == "b2"  # the identifier comes before Brown
    assert "No record" in page.type_text("#search", "zara").get_text("#empty")
    assert page.download_decisions() == {}


def test_choosing_another_candidate_rejects_the_old_link(open_page, make_links):
    page = open_page(make_links()).press("ArrowRight")
    assert page.get_texts("#left-candidates .number") == ["0.600", "0.250"]
    page.click("#left-candidates [aria-label='Choose Annie Smith']")
    assert "Rejected the link to Ann Smyth" in page.get_text("#notice")
    assert page.download_decisions() == {"a5": "accept", "a1": "reject"}


def test_accepting_a_second_counterpart_keeps_the_first_with_a_notice(open_page, make_links):
    page = open_page(make_links()).press("ArrowRight").click("#left-candidates .entry", "Annie")
    assert page.pair == "a5"
    assert "still linked to Ann Smyth" in page.press("a").get_text("#notice")
    assert page.download_decisions() == {"a5": "accept"}


def test_none_rejects_the_candidates_shown_in_one_step(open_page, make_links):
    page = open_page(make_links()).press("ArrowRight").click("#left-none")
    assert (page.pair, page.download_decisions()) == ("b2", {"a1": "reject", "a5": "reject"})
    assert (page.press("u").pair, page.get_text("#tally")) == ("a1", "0 accepted, 0 rejected")


def test_records_without_a_link_can_be_given_any_counterpart(open_page, make_links):
    page = open_page(make_links()).click("#tab-unlinked")
    assert [note[-1] for note in page.get_texts("#list small")][:3] == ["c", "3", "5"] and page.get_text(
        "#count"
    ) == "6"
    assert page.press("x").pair == "a5"
    assert page.press("r").pair == "b5"  # the same record's next candidate
    assert page.press("End").pair == "6"
    page.type_text("#find-right", "nagy").click("[aria-label='Choose Éva Nagy']")
    assert page.download_decisions() == {"c3": "reject", "a5": "reject", "e6": "accept"}


def test_values_are_complete_and_their_differences_are_highlighted(open_page, make_links):
    story = "x" * 300 + " and so on" * 100
    notes = {f"note {i}": str(i) for i in range(30)}
    left = {"name": "Fay Wray", "story": f"{story} old ending", "height": "-5", "code": "SB600", "case": "OK."} | notes
    right = {"name": "Fay Wray", "story": f"{story} new", "height": "5", "code": "SB-600", "case": "ok"}
    page = open_page(make_links({"f": left}, {"6": right}, {"a1": 0.5, "f6": 0.9}))
    assert page.get_texts("td:first-child mark") == ["i"] and page.get_texts("td:last-child mark") == ["y", "North"]
    assert page.get_texts(".equal .value") == ["1970-03-01"] * 2 and page.get_texts("tr:last-child .value") == ["baker"]
    assert f"{story} old ending" in page.press("ArrowRight").get_texts(".value") and len(page.get_texts(".value")) == 40
    assert page.get_texts("td:first-child mark") == ["B6", "-5", "old ending"]
    assert page.get_texts(".equal .value") == ["Fay Wray", "Fay Wray", "OK.", "ok"]


def test_threshold_trades_links_for_precision(open_page, make_links):
    page = open_page(make_links()).click("#tab-threshold")

    def move_slider(step):
        page.run_script("threshold.value = arguments[0]; threshold.dispatchEvent(new Event('input'))", step)
        return page.get_texts(".figures strong")[:3]

    assert [move_slider(40), move_slider(60), move_slider(61)] == [
        ["0.4", "4", "0.738"],
        ["0.6", "3", "0.833"],
        ["0.61", "2", "0.950"],
    ]
    page.click("#tab-questions").press("r", "a").click("#tab-threshold")
    assert move_slider(40) == ["0.4", "3", "0.967"] and page.get_text("code") == "--threshold 0.4"


def test_text_stays_text_in_the_page_and_in_the_spreadsheet(open_page, make_links, tmp_path):
    left = {"=c()": {"name": INJECTED_HTML, INJECTED_HTML: INJECTED_HTML}, '"b"\tb': {"name": "B"}}
    findings = make_links(left, {"007": {"name": "Bond"}}, {("=c()", "007"): 0.5, ('"b"\tb', "1"): 0.6})
    page = open_page(findings)
    assert page.get_text("#left h2") == INJECTED_HTML and INJECTED_HTML in page.get_text("#reasons")
    assert page.evaluate("[window.ran ?? null, document.images.length]") == [None, 0]
    text = page.press("a", "r").download_text()
    assert text.startswith("left\tright\tdecision") and "\n'=c()\t007\taccept" in text
    (tmp_path / "decisions.tsv").write_text(text)
    verdicts = read_links(mmea.Registry(), tmp_path / "decisions.tsv", findings.pair)
    names = [findings.pair.left.entities.gather(links[:, 0]).to_list() for links in (verdicts.same, verdicts.different)]
    assert names == [["=c()"], ['"b"\tb']]


def test_only_the_top_ranked_pairs_have_images(open_page, make_links, tmp_path):
    Image.new("RGB", (30, 20), "red").save(tmp_path / "red.png")
    (tmp_path / "broken.png").write_text("not an image")
    findings = make_links()
    left = attrs.evolve(findings.pair.left, image_files=dict.fromkeys(range(6), tuple(tmp_path.glob("*.png"))))
    page = open_page(attrs.evolve(findings, pair=mmea.GraphPair(left, findings.pair.right)), pictured=1)
    widths = "Promise.all([...document.images].map(image => image.decode().then(() => image.naturalWidth)))"
    assert (page.evaluate(widths), page.press("ArrowRight").evaluate(widths)) == ([30], [])


def test_many_links_render_few_elements(open_page):
    numbers = pl.Series(np.arange(3000))
    page = open_page(pl.DataFrame({"left": numbers.cast(str), "right": "r" + numbers.cast(str), "score": numbers / 10}))
    assert (page.pair, page.press("End").pair, page.get_text("#value")) == ("0r0", "2999r2999", "299.900")
    assert page.evaluate("document.querySelectorAll('*').length") < 500
    assert page.click("#tab-threshold").get_texts(".figures strong") == ["0", "3,000"]


def test_page_without_links_renders(open_page, make_links):
    nothing = pl.DataFrame(schema={"left": pl.String, "right": pl.String, "confidence": pl.Float64})
    assert open_page(nothing).press("a", "u", "End").is_visible("#empty")
    page = open_page(make_links(pairs={}))
    assert (
        page.click("#tab-threshold").get_text("#link-count") == "0"
        and page.click("#tab-unlinked").get_text("#count") == "12"
    )


def test_align_applies_the_downloaded_decisions(open_page, tmp_path):
    graphs = EXAMPLE_DIRECTORY / "atlas.ttl", EXAMPLE_DIRECTORY / "laender.csv"
    mmea.align(*graphs, review=tmp_path / "real.html")
    page = open_page(tmp_path / "real.html").click("#tab-links")
    accepted, rejected = page.get_texts("#comparison .id"), page.press("a").get_texts("#comparison .id")
    (tmp_path / "decisions.tsv").write_text(page.press("r").download_text())
    links = mmea.align(*graphs, links=tmp_path / "decisions.tsv").links
    assert links.filter("known").select("left", "right").rows() == [tuple(accepted)]
    assert tuple(rejected) not in links.select("left", "right").rows()


def test_search_ignores_special_letters_and_punctuation(open_page, make_links):
    names = {"g": "Łódź", "h": "Søren", "i": "Große Straße", "j": "NN-H965BF", "k": "Æbelø Đorđe", "l": "KX 200/B"}
    page = open_page(make_links({entity: {"name": name} for entity, name in names.items()}))
    queries = ["lodz", "soren", "strasse", "NNH965BF", "aebelo dorde", "kx200b"]
    assert [page.type_text("#search", query).pair for query in queries] == list(names)
    assert page.type_text("#search", "nn-h965").pair == "j"


def test_space_after_a_click_decides_nothing(open_page, make_links):
    page = open_page(make_links()).click("#accept").press(" ")
    assert page.get_text("#tally") == "1 accepted, 0 rejected"
    assert page.evaluate("document.activeElement.tagName") == "BODY"


def test_click_after_typing_a_position_decides_that_pair(open_page, make_links):
    page = open_page(make_links()).type_text("#position", "4")
    page.create_actions().click_and_hold(page.find_element("#accept")).pause(0.1).release().perform()
    assert page.wait_until_idle().download_decisions() == {"b2": "accept"}


@pytest.mark.parametrize(("threshold", "expected"), [(0.8, ["0.8", "2", "0.950"]), (0.455, ["0.455", "3", "0.833"])])
def test_threshold_view_starts_at_the_threshold_of_the_run(open_page, make_links, threshold, expected):
    page = open_page(make_links(threshold=threshold)).click("#tab-threshold")
    assert page.get_texts(".figures strong")[:3] == expected


def test_threshold_view_counts_the_top_k_candidates(open_page, make_links):
    page = open_page(make_links(top_k=3)).click("#tab-threshold")
    page.run_script("threshold.value = 0; threshold.dispatchEvent(new Event('input'))")
    assert page.get_texts(".figures strong")[:3] == ["0", "6", "0.542"]


def test_no_view_overflows_a_narrow_screen(open_page, make_links, make_clusters):
    for findings in (make_links(), make_clusters()):
        page = open_page(findings)
        # Browsers have a minimum window width, but a frame can be narrower.
        page.run_script(
            """const frame = Object.assign(document.createElement("iframe"), { width: 400, height: 800 });
            document.body.prepend(frame);
            frame.contentDocument.head.append(document.querySelector("style").cloneNode(true));"""
        )
        for tab in page.evaluate("[...tabs.children].map(tab => tab.id)"):
            width = page.click(f"#{tab}").run_script(
                """const { body, documentElement } = document.querySelector("iframe").contentDocument;
                body.replaceChildren(...[...document.querySelectorAll("header, #layout")].map(e => e.cloneNode(true)));
                return documentElement.scrollWidth;"""
            )
            assert 0 < width <= 400


def test_threshold_view_shows_the_figures_of_a_real_run(open_page, tmp_path):
    graphs = EXAMPLE_DIRECTORY / "atlas.ttl", EXAMPLE_DIRECTORY / "laender.csv"
    result = mmea.align(*graphs, review=tmp_path / "run.html", threshold=0.002, top_k=6)
    figures = open_page(tmp_path / "run.html").click("#tab-threshold").get_texts(".figures strong")
    assert figures[:3] == ["0.002", str(len(result.links)), f"{result.expected_precision:.3f}"]
