"""The persistence of decisions. The questions are ranked c3, a1, a5, b2, b5, d4."""

import json

import polars as pl
import pytest
from synthetic_data import generate_people

import mmea
from mmea_review.records import compute_checksum

FULL_STORAGE_SCRIPT = """const setItem = Storage.prototype.setItem;
Storage.prototype.setItem = function (...item) {
  if (window.full) throw new DOMException("", "QuotaExceededError");
  setItem.apply(this, item);
};"""
DENIED_STORAGE_SCRIPT = (
    "Object.defineProperty(window, 'localStorage', { get() { throw new DOMException('', 'SecurityError') } })"
)


def test_undo_after_a_reload_undoes_the_last_decision(open_page, make_links):
    page = open_page(make_links()).press("End", "a", "Home", "a", "Home", "r").reload()
    assert (page.pair, page.get_text("#tally")) == ("a1", "1 accepted, 1 rejected")
    assert (page.press("u").pair, page.get_text("#verdict")) == ("c3", "accepted")
    assert page.reload().press("u").download_decisions() == {"d4": "accept"}


def test_two_tabs_share_their_decisions(open_page, make_links):
    first, second = open_page(make_links()), open_page(make_links(), new_tab=True)
    first.press("a")
    second.press("End", "r")
    first.press("r")
    for page in (first, second):
        page.run_script(
            """return new Promise(resolve => {
              setInterval(() => tally.textContent === "1 accepted, 2 rejected" && resolve(), 10);
            })"""
        )
        assert page.download_decisions() == {"c3": "accept", "d4": "reject", "a1": "reject"}


def test_regenerated_page_keeps_decisions_on_pairs_that_are_no_candidates(open_page, make_links):
    open_page(make_links()).press("a", "r")
    page = open_page(make_links({"0": {"name": "A new record"}}, pairs={"b2": 0.8, "a1": 0.5}, threshold=0.7))
    assert (page.pair, page.download_decisions()) == ("b2", {"c3": "accept", "a1": "reject"})
    assert (page.press("u", "u").pair, page.get_text("#tally")) == ("c3", "0 accepted, 0 rejected")


def test_second_round_downloads_the_first_even_in_another_browser(open_page, make_links):
    page = open_page(make_links(known=["c3"], rejected=["a1"]))
    assert (page.pair, page.get_text("#count")) == ("a5", "4")
    assert page.press("a").download_decisions() == {"c3": "accept", "a1": "reject", "a5": "accept"}


def test_second_round_keeps_what_was_decided_after_the_download(open_page, make_links):
    open_page(make_links()).press("a", "r", "a", "Home", "r")
    page = open_page(make_links(known=["c3"], rejected=["a1"]))
    assert page.download_decisions() == {"c3": "reject", "a1": "reject", "a5": "accept"}
    assert page.press("u", "u", "u").download_decisions() == {"c3": "accept", "a1": "reject"}


def test_other_data_with_the_same_identifiers_shares_nothing(open_page, make_links):
    open_page(make_links()).press("a")
    page = open_page(make_links({"c": {"name": "Chalk"}}, {"3": {"name": "Cheese"}}))
    assert page.press("u").download_decisions() == {}
    assert open_page(make_links()).get_text("#tally") == "1 accepted, 0 rejected"


def test_page_of_links_alone_keeps_decisions_under_its_path(open_page):
    links = pl.DataFrame({"left": ["a", "b"], "right": ["1", "2"], "confidence": [0.6, 0.9]})
    open_page(links).press("r")
    assert open_page(links.tail(1)).press("a").download_decisions() == {"a1": "reject", "b2": "accept"}
    assert open_page(links, name="other").download_decisions() == {}
    assert open_page(links.with_columns(left_name=pl.lit("A"), right_name=pl.lit("B"))).download_decisions() == {}


def test_double_click_or_a_held_key_decides_one_pair(open_page, make_links):
    page = open_page(make_links())
    page.create_actions().double_click(page.find_element("#accept")).perform()
    assert page.wait_until_idle().get_text("#tally") == "1 accepted, 0 rejected"
    page.run_script("reject.focus()")
    key_script = """const options = { key: arguments[0], repeat: true, bubbles: true, cancelable: true };
    return document.activeElement.dispatchEvent(new KeyboardEvent("keydown", options));"""
    assert not page.press("Enter").run_script(key_script, "Enter")
    page.press("a").run_script(key_script, "a")
    assert page.wait_until_idle().download_decisions() == {"c3": "accept", "a1": "reject", "a5": "accept"}


def test_full_storage_is_reported_and_saving_is_retried(open_page, make_links):
    page = open_page(make_links(), script=FULL_STORAGE_SCRIPT).press("a")
    assert not page.is_visible("#warning")
    page.evaluate("window.full = true")
    assert page.press("r").is_visible("#warning") and page.download_decisions() == {"c3": "accept", "a1": "reject"}
    assert not page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")
    page.evaluate("window.full = false")
    assert not page.press("a").is_visible("#warning")
    assert page.reload().get_text("#tally") == "2 accepted, 1 rejected"


def test_unavailable_storage_is_reported_on_load(open_page, make_links):
    page = open_page(make_links(), script=DENIED_STORAGE_SCRIPT)
    assert page.is_visible("#warning")
    assert page.press("a", "r", "u").download_decisions() == {"c3": "accept"}


def test_undo_after_a_run_does_not_reverse_a_correction(open_page, make_links):
    expected = {"c3": "reject", "a1": "accept", "a5": "accept", "b2": "accept"}
    assert open_page(make_links()).press("a", "Home", "r", "a", "a", "a").download_decisions() == expected
    page = open_page(make_links(known=["a1", "a5", "b2"], rejected=["c3"])).reload()
    assert not page.is_visible("#conflicts")
    assert page.press("u").download_decisions() == expected


@pytest.mark.parametrize(("button", "expected"), [("#use-file", "reject"), ("#use-browser", "accept")])
def test_conflict_with_an_edited_file_is_shown_until_it_is_resolved(open_page, make_links, button, expected):
    open_page(make_links()).press("a", "a")
    page = open_page(make_links(known=["a1"], rejected=["c3"]))
    assert page.get_texts("#conflicts small") == ["rejected in the file, accepted here"]
    assert not page.click(button).reload().is_visible("#conflicts")
    assert page.download_decisions() == {"c3": expected, "a1": "accept"}


def test_decisions_on_missing_records_stay_in_the_download(open_page, make_links):
    open_page(make_links()).press("a", "r")
    without_pair = make_links({"c": None}, {"3": None}, {"a1": 0.6}, unresolved=[("z", "9", "reject", "", "")])
    assert open_page(without_pair).download_decisions() == {"c3": "accept", "a1": "reject", "z9": "reject"}


def test_decisions_on_unrelated_data_stay_out_of_the_download(open_page, make_clusters, make_links):
    open_page(make_clusters()).press("a")
    assert open_page(make_links()).download_decisions() == {}


def test_step_in_the_format_of_release_0_2_is_read(open_page, make_links):
    records = [["c", True, compute_checksum("Cy Young")], ["3", False, compute_checksum("Cyrus Young")]]
    step = {"records": records, "verdicts": [[0, 1, "reject"]], "place": {"tab": "questions", "position": 0}}
    page = open_page(make_links())
    page.run_script("localStorage.setItem(...arguments)", "mmea review \n1700000000000 abcdef", json.dumps(step))
    assert page.reload().download_decisions() == {"c3": "reject"}
    assert page.press("u").download_decisions() == {}


@pytest.mark.parametrize("has_key", [True, False])
def test_decisions_follow_records_across_an_inserted_row_and_an_ignored_column(open_page, tmp_path, has_key):
    table = generate_people(41) if has_key else generate_people(41).drop("id")
    # Repeated rows keep the other columns from being taken as a key.
    repeats = table[-2:].with_columns(id=pl.col("id") + "x") if has_key else table[-2:]
    table = pl.concat([table, repeats])
    path, decisions = tmp_path / "run.html", tmp_path / "decisions.tsv"
    mmea.align(table[1:], table[1:], review=path)
    page = open_page(path).press("r", "r", "r")
    decisions.write_text(page.download_text())
    expected = sorted(page.click("#tab-decided").get_texts("#list .entry .grow"))
    assert len(expected) == 3

    mmea.align(table, table, review=path, ignore=["town"], overwrite=True)
    page = open_page(path).click("#tab-decided")
    assert sorted(page.get_texts("#list .entry .grow")) == expected
    assert mmea.encode_attribute("town") not in page.download_text()

    mmea.align(table, table, review=path, ignore=["town"], links=decisions, overwrite=True)
    page.run_script("localStorage.clear()")
    assert sorted(open_page(path).click("#tab-decided").get_texts("#list .entry .grow")) == expected


@pytest.mark.parametrize("command", ["align", "cluster"])
def test_run_passes_decisions_on_missing_records_to_the_page(open_page, tmp_path, command):
    tables = [generate_people(40)] * (2 if command == "align" else 1)
    links = pl.DataFrame({"left": ["p1", "gone"], "right": ["p2", "p3"], "decision": "reject"})
    getattr(mmea, command)(*tables, links=links, review=tmp_path / "run.html")
    assert "\ngone\tp3\treject\n" in open_page(tmp_path / "run.html").download_text()
