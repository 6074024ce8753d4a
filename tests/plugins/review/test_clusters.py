"""Reviewing clusters in a browser. The clusters of the run are {p, q, r}, {s, t} and {u}."""

import numpy as np
import polars as pl
import pytest
from scipy.cluster.hierarchy import DisjointSet
from synthetic_data import generate_duplicates, generate_people

import mmea


def get_members(page):
    return "".join(identifier[-1] for identifier in page.get_texts(".member .id"))


def select_member(page, letter):
    return page.click(".member label", f"Record {letter}")


@pytest.mark.parametrize("has_sources", [True, False])
def test_least_certain_cluster_comes_first(open_page, make_clusters, has_sources):
    page = open_page(make_clusters(has_sources=has_sources)).click("#tab-clusters")
    assert (get_members(page), page.get_texts(".member .number")) == ("pqr", ["0.900", "0.800", "0.700"])
    assert page.get_texts(".member mark") == ["q", "r"]
    assert get_members(page.press("ArrowRight")) == "st" and page.get_text("#count") == "2"
    assert page.click("#tab-unlinked").get_texts("#list li .grow > span") == ["Record u"]
    assert get_members(page.type_text("#search", "record q")) == "pqr"


def test_split_rejects_the_pairs_across_and_confirming_accepts_the_rest(open_page, make_clusters):
    page = select_member(open_page(make_clusters()).click("#tab-clusters"), "p").click("#split")
    assert (get_members(page), page.download_decisions()) == ("qr", {"pq": "reject", "pr": "reject", "qr": "accept"})
    assert get_members(page.press("a")) == "st"
    assert page.download_decisions() == {"pq": "reject", "pr": "reject", "qr": "accept"}
    assert get_members(page.press("u", "u")) == "pqr"


def test_join_links_all_members(open_page, make_clusters):
    page = open_page(make_clusters()).click("#tab-clusters").click("[aria-label='Join Record s']")
    assert (get_members(page), page.download_decisions()) == (
        "stpqr",
        dict.fromkeys(["rs", "st", "ps", "qs"], "accept"),
    )
    page = page.press("u").type_text("#find", "y/u").click("[aria-label='Join Record u']")
    assert (get_members(page), page.download_decisions()) == ("puqr", dict.fromkeys(["pu", "pq", "pr"], "accept"))


def test_join_withdraws_a_split_and_a_split_withdraws_known_links(open_page, make_clusters):
    page = select_member(open_page(make_clusters(known=["qr"])).click("#tab-clusters"), "r").press("s")
    assert page.download_decisions() == {"pr": "reject", "qr": "reject", "pq": "accept"}
    assert page.click("[aria-label='Join Record r']").download_decisions() == {"pr": "accept"}


def test_answers_about_pairs_never_contradict_each_other(open_page, make_clusters):
    page = open_page(make_clusters(known=["pq"], rejected=["pr"]))
    assert set(page.press("Home").pair) == set("qr")
    assert "replaces 1 earlier decision" in page.press("a").get_text("#notice")
    assert page.download_decisions() == {"pq": "accept", "qr": "accept"}
    assert page.press("u").download_decisions() == {"pq": "accept", "pr": "reject"}

    page = open_page(make_clusters(known=["pq", "qr"]))
    assert set(page.press("ArrowRight").pair) == set("pr")
    decisions = page.press("r").download_decisions()
    assert decisions.pop("pr") == "reject"
    assert decisions in ({"pq": "accept"}, {"qr": "accept"})


def test_question_that_other_answers_imply_is_skipped(open_page, make_clusters):
    page = open_page(make_clusters(known=["pq"]))
    assert [set(page.press("a").pair) for _ in range(2)] == [set("rs"), set("tu")]


def test_no_order_of_answers_makes_a_contradiction(open_page, make_clusters):
    steps = np.random.default_rng(0).permuted(np.tile(np.arange(6), (200, 1)), axis=1)[:, :3].tolist()
    script = """return importModule("decisions.js").then(module => arguments[0].map(([a, b, coin]) => {
      module.recordStep([[a, b, coin % 2 ? "accept" : "reject"]], {});
      return [...module.verdicts];
    }))"""
    for (a, b, coin), state in zip(steps, open_page(make_clusters()).run_script(script, steps), strict=True):
        components = DisjointSet(range(6))
        for first, second, verdict in state:
            if verdict == "accept":
                components.merge(first, second)
        assert [min(a, b), max(a, b), "accept" if coin % 2 else "reject"] in state
        assert not any(components.connected(first, second) for first, second, verdict in state if verdict == "reject")


def test_accepting_a_split_pair_restores_the_cluster(open_page, make_large_cluster):
    page = open_page(make_large_cluster()).click("#tab-clusters")
    page.click(".member:nth-child(2) label").click(".member:nth-child(3) label").press("s")
    assert page.get_text("#value") == "35 records"
    page.click("#nearby .entry").press("a").press("Home")
    assert page.get_text("#value") == "37 records"
    assert "reject" not in page.download_text()


def test_contradicting_a_join_gives_a_notice(open_page, make_clusters):
    page = open_page(make_clusters()).click("#tab-clusters").click("[aria-label='Join Record s']")
    page.click("#tab-decided").press("r")
    assert "contradicts a join: its 5 records are now clusters of 2 and 3" in page.get_text("#notice")


def test_splitting_off_the_record_that_joined_two_clusters_keeps_the_rest_together(open_page, make_clusters):
    page = open_page(make_clusters()).click("#tab-clusters").click("[aria-label='Join Record s']")
    select_member(page, "r").press("s")
    assert get_members(page.type_text("#search", "record p")) == "stpq"


def test_selecting_and_typing_do_not_scroll_a_large_cluster(open_page, make_large_cluster):
    page = open_page(make_large_cluster()).click("#tab-clusters")
    for selector, key in ((".member:nth-child(30) input", " "), ("#find", "p")):
        page.run_script("arguments[0].focus()", page.find_element(selector))
        measure = f"document.querySelector('{selector}').getBoundingClientRect().top"
        measure_later = f"new Promise(resolve => setTimeout(() => resolve({measure}), 300))"
        top = page.evaluate(measure_later)
        assert page.press(key).evaluate(measure_later) == pytest.approx(top, abs=2)
    assert page.evaluate("document.querySelectorAll('.member :checked').length") == 1


def test_find_another_skips_the_displayed_cluster_and_counts_the_results(open_page, make_large_cluster):
    page = open_page(make_large_cluster()).click("#tab-clusters").type_text("#find", "Paper")
    assert (page.get_text("#find-count"), len(page.get_texts("#nearby li"))) == ("27 found, the first 8 shown", 8)
    assert len(page.click("#find-more").get_texts("#nearby li")) == 16


RANDOM_STEP_SCRIPT = """const [action, record, other] = arguments;
return Promise.all(["state.js", "pair_actions.js"].map(name => importModule(name))).then(([state, actions]) => {
  const getRandom = (selector, number) => {
    const elements = document.querySelectorAll(selector);
    return elements[number % elements.length];
  };
  const press = id => state.dispatchAction(() => document.querySelector(`${id}:enabled`)?.action());
  state.dispatchAction(() => state.showItem({ record, cluster: true }));
  if (action === "join") state.dispatchAction(() => getRandom("[id^=join-]", other)?.action());
  if (action === "accept" && record !== other) state.dispatchAction(() => actions.acceptPair(record, other));
  if (action === "undo") press("#undo");
  if (action === "split") {
    state.dispatchAction(() => state.state.selected.add(getRandom(".member input", other).record));
    press("#split");
  }
});"""
CLUSTERS_SCRIPT = """return Promise.all(["clusters.js", "data.js"].map(importModule)).then(([clusters, { records }]) =>
  clusters.getClusters([...records.id.keys()]).map(members => members.map(record => records.id[record])));"""


@pytest.mark.parametrize("seed", [0, 1])
def test_next_run_gives_the_clusters_that_the_page_shows(open_page, tmp_path, seed):
    originals = generate_people(60)
    table = pl.concat(
        [originals, *(generate_duplicates(originals[:30], suffix) for suffix in "abc")], how="vertical_relaxed"
    )
    path, decisions, rng = tmp_path / "run.html", tmp_path / "decisions.tsv", np.random.default_rng(seed)
    mmea.cluster(table, review=path)
    for _ in range(2):
        page = open_page(path)
        initial_clusters = set(map(frozenset, page.run_script(CLUSTERS_SCRIPT)))
        for action in rng.choice(["join", "split", "accept", "undo"], 20, p=[0.3, 0.4, 0.1, 0.2]).tolist():
            page.run_script(RANDOM_STEP_SCRIPT, action, *rng.integers(20, size=2).tolist())
            page.wait_until_idle()
        # The run learns from the decisions, so records that no step has touched may be clustered differently.
        expected = set(map(frozenset, page.run_script(CLUSTERS_SCRIPT))) - initial_clusters
        assert len(expected) >= 3
        decisions.write_text(page.download_text())

        clusters = mmea.cluster(table, links=decisions, review=path, overwrite=True).clusters
        next_clusters = set(map(frozenset, clusters.group_by("cluster").agg("id")["id"].to_list()))
        edited_records = frozenset().union(*expected)
        assert {cluster & edited_records for cluster in next_clusters} - {frozenset()} == expected
        page = open_page(path)
        assert set(map(frozenset, page.run_script(CLUSTERS_SCRIPT))) == next_clusters
        assert not page.is_visible("#conflicts")
