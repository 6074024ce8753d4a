"""The data that is embedded in the page."""

import polars as pl

from mmea import Graph, encode_attribute
from mmea_review.page import _restrict_unresolved
from mmea_review.pairs import rank_questions
from mmea_review.records import compute_checksum, describe_records


def describe_star_graph(spoke_count):
    triples = pl.DataFrame(
        {"h": "http://a.org/hub", "r": "http://a.org/has", "t": [f"s{i}" for i in range(spoke_count)]}
    )
    return describe_records(Graph.from_tables(0, triples), partial=False).sort("id")


def test_hub_shows_a_limited_number_of_relations_and_counts_the_rest():
    hub, spoke = describe_star_graph(45).head(2).to_dicts()
    assert (hub["name"], hub["keys"], hub["omitted"]) == ("hub", ["→ has"] * 30, 15)
    assert (spoke["keys"], spoke["values"], spoke["omitted"]) == (["← has"], ["hub"], 0)


def test_records_without_values_get_the_checksum_of_their_graph():
    assert (
        describe_star_graph(3)["checksum"][0]
        == describe_star_graph(3)["checksum"][0]
        != describe_star_graph(4)["checksum"][0]
    )


def test_checksums_equal_those_that_browsers_have_stored():
    assert compute_checksum("Ann") == 3011801796


def test_unlikely_pair_is_asked_only_if_more_informative_than_the_median_link():
    table = pl.DataFrame(
        [(0.9, True, False, 0.2), (0.001, False, False, 0.1), (0.002, False, False, 0.3), (1.0, True, True, 0.9)],
        ["confidence", "linked", "known", "lesson"],
        orient="row",
    )
    asked = rank_questions(table).select("confidence", "asked").rows()
    assert asked == [(0.002, True), (0.9, True), (0.001, False), (1.0, False)]


def test_unresolved_decision_keeps_no_checksum_of_an_ignored_column(make_links):
    name_entry, ignored_entry = f"{encode_attribute('name')}123456", f"{encode_attribute('ssn')}abcdef"
    findings = make_links(unresolved=[("z", "9", "accept", "", f"1of1.{name_entry}.{ignored_entry}")])
    assert _restrict_unresolved(findings) == [["z", "9", "accept", "", f"1of1.{name_entry}"]]
