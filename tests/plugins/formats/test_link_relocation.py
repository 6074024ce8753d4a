"""Links between records of tables without a key column, whose identifiers are row numbers."""

import polars as pl
import pytest
from synthetic_data import generate_people

from mmea import GraphPair, MMEAError, compute_fingerprints
from mmea.core.registry import Registry
from mmea.graphs.loading.dispatch import read_graph, read_links

REGISTRY = Registry()
NAMES = ["Ann Lee", "Ann Lee", "Bob Ray", "Bob Ray", "Cy Young", "Cy Young", "Di Hall", "Di Hall"]
TOWNS = ["Hull", "Hull", "York", "Bath", "Hull", "York", None, "Bath"]
PEOPLE = pl.DataFrame({"name": NAMES, "town": TOWNS, "job": ["baker", "baker", "cook", "judge"] * 2})
NEW_ROW = pl.DataFrame({"name": "Eve Moss", "town": "Hull", "job": "cook"})
DECISIONS = [("1", "2", "accept"), ("3", "4", "accept"), ("5", "7", "reject")]


def make_pair(table):
    graph = read_graph(REGISTRY, table, 0)
    return GraphPair(graph, graph)


def make_decisions(table=PEOPLE):
    graph = make_pair(table).left
    fingerprints = dict(zip(graph.entities, compute_fingerprints(graph), strict=True))
    rows = [(*row, fingerprints[row[0]], fingerprints[row[1]]) for row in DECISIONS]
    return pl.DataFrame(rows, ["left", "right", "decision", "left_fingerprint", "right_fingerprint"], orient="row")


def read_row_numbers(links, table):
    """Return the accepted and the rejected pairs of `links` as row numbers of `table`."""
    pair = make_pair(table)
    verdicts = read_links(REGISTRY, links, pair)
    numbers = pair.left.entities.cast(int).to_numpy()
    return [sorted(numbers[rows].tolist()) for rows in (verdicts.same, verdicts.different)]


def test_decisions_follow_their_records_when_a_row_is_inserted():
    assert read_row_numbers(make_decisions(), pl.concat([NEW_ROW, PEOPLE])) == [[[2, 3], [4, 5]], [[6, 8]]]


def test_decisions_survive_a_change_of_the_compared_columns():
    expected = [[[1, 2], [3, 4]], [[5, 7]]]
    assert read_row_numbers(make_decisions(), PEOPLE.drop("job")) == expected
    assert read_row_numbers(make_decisions(PEOPLE.drop("job")), PEOPLE) == expected
    assert read_row_numbers(make_decisions(), PEOPLE.rename({"town": "Town"})) == expected


def test_moved_records_that_the_compared_columns_cannot_distinguish_raise_an_error():
    with pytest.raises(MMEAError, match="several records have the values"):
        read_row_numbers(make_decisions(), pl.concat([NEW_ROW, PEOPLE]).select("name"))


def test_exact_copies_keep_their_decisions_when_rows_move_and_a_column_is_ignored():
    assert read_row_numbers(make_decisions(), pl.concat([NEW_ROW, PEOPLE]).drop("job")) == [[[2, 3], [4, 5]], [[6, 8]]]


def test_edited_record_keeps_its_decision_while_no_row_moves():
    edited = PEOPLE.with_columns(PEOPLE["town"].clone().scatter(2, "Leeds"))
    assert read_row_numbers(make_decisions(), edited) == [[[1, 2], [3, 4]], [[5, 7]]]


@pytest.mark.parametrize(("deleted_index", "expected"), [(0, [[2, 3]]), (2, [[1, 2]])])
def test_decision_on_a_deleted_record_is_unresolved(deleted_index, expected):
    decisions, table = make_decisions(), PEOPLE.filter(pl.int_range(pl.len()) != deleted_index)
    assert read_row_numbers(decisions, table) == [expected, [[4, 6]]]
    verdicts = read_links(REGISTRY, decisions, make_pair(table))
    assert verdicts.unresolved_decisions == [decisions.row(deleted_index // 2)]


def test_row_numbers_are_validated_by_names():
    links = pl.DataFrame({"left": [3], "right": [4], "left_name": "Bob Ray", "right_name": "bob  ray"})
    assert read_row_numbers(links, PEOPLE) == [[[3, 4]], []]
    with pytest.raises(MMEAError, match="the left row '3' is not named 'Bob Ray', but another row is"):
        read_row_numbers(links, pl.concat([NEW_ROW, PEOPLE]))


def test_several_links_of_one_record_draw_no_warning_within_one_graph(caplog):
    links = pl.DataFrame({"left": [1, 1], "right": [2, 3]})
    assert read_row_numbers(links, PEOPLE) == [[[1, 2], [1, 3]], []]
    assert "second link" not in caplog.text
    read_links(REGISTRY, links, GraphPair(read_graph(REGISTRY, PEOPLE, 0), read_graph(REGISTRY, PEOPLE, 1)))
    assert "second link" in caplog.text


def test_shifted_row_numbers_without_fingerprints_raise_an_error():
    originals = generate_people(40).drop("id")
    table = pl.concat([originals, originals.reverse()])
    links = pl.DataFrame({"left": range(1, 21), "right": range(80, 60, -1), "decision": "accept"})
    assert len(read_row_numbers(links, table)[0]) == 20
    with pytest.raises(MMEAError, match="the row numbers have changed"):
        read_row_numbers(links, pl.concat([originals[-1:], table]))
