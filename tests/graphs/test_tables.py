import random

import polars as pl
import pytest

import mmea
from mmea.graphs.loading.dispatch import read_graph
from mmea.graphs.loading.inputs import Inputs
from mmea.graphs.schema.table import ReadOptions

REGISTRY = mmea.Registry()
ROW_COUNT = 100
PERSON_NAMES = [f"Ann {a}{b}" for a in "ABCDEFGHIJ" for b in "abcdefghij"]
TOWN_NAMES = ["Rome", "Oslo"] * 50
ROW_NUMBERS = list(range(1, ROW_COUNT + 1))


def sample_values(values, seed=0):
    return random.Random(seed).choices(values, k=ROW_COUNT)


def generate_hashes(seed):
    return [f"{n:08x}" for n in random.Random(seed).sample(range(2**32), ROW_COUNT)]


def read_columns(columns, **hints):
    return read_graph(REGISTRY, pl.DataFrame(columns), 0, hints=ReadOptions(**hints))


def get_triples(graph):
    return {(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in graph.triples.tolist()}


@pytest.mark.parametrize(
    ("columns", "expected_ids"),
    [
        ({"a": PERSON_NAMES, "b": TOWN_NAMES, "c": generate_hashes(0)}, generate_hashes(0)),
        ({"a": TOWN_NAMES, "b": PERSON_NAMES, "c": [f"K-{n}" for n in ROW_NUMBERS]}, [f"K-{n}" for n in ROW_NUMBERS]),
        ({"a": [n + 500 for n in ROW_NUMBERS], "b": generate_hashes(0)}, [n + 500 for n in ROW_NUMBERS]),
        ({"a": PERSON_NAMES, "price": [n**3 for n in ROW_NUMBERS]}, PERSON_NAMES),
        ({"a": TOWN_NAMES, "b": PERSON_NAMES}, ROW_NUMBERS),
        ({"subject": TOWN_NAMES, "b": PERSON_NAMES}, ROW_NUMBERS),
        ({"a": [None, *PERSON_NAMES[1:]], "b": TOWN_NAMES}, ROW_NUMBERS),
    ],
)
def test_key_is_inferred_from_values(columns, expected_ids):
    assert set(read_columns(columns).entities) == set(map(str, expected_ids))


def test_first_column_of_names_is_both_key_and_attribute():
    graph = read_columns({"who": PERSON_NAMES, "town": TOWN_NAMES})
    assert (
        graph.attributes.to_list() == ["town", "who"] and not len(graph.triples) and graph.names.equals(graph.entities)
    )


def test_natural_key_is_compared_only_if_the_other_graph_shares_it():
    def is_key_compared(one, other):
        pair = Inputs().read_pair(
            REGISTRY, *(pl.DataFrame({"isbn": keys, "town": TOWN_NAMES}) for keys in (one, other))
        )
        assert len(pair.left.typed) == len(pair.left.facts)
        return "isbn" in pair.left.attributes

    assert (
        is_key_compared(generate_hashes(0), generate_hashes(0)[::-1])
        and not is_key_compared(generate_hashes(0), generate_hashes(1))
        and not is_key_compared(ROW_NUMBERS, ROW_NUMBERS)
    )


@pytest.mark.parametrize(
    ("expected_ids", "column", "is_relation"),
    [
        ([n + 1000 for n in ROW_NUMBERS], sample_values(range(1001, 1030)), True),
        ([7 * n for n in ROW_NUMBERS], sample_values(range(7, 200, 7)), True),
        (ROW_NUMBERS, sample_values(ROW_NUMBERS), True),
        (ROW_NUMBERS, [None, *(n // 6 + 1 for n in ROW_NUMBERS[:-1])], True),
        (PERSON_NAMES, sample_values(PERSON_NAMES), True),
        (ROW_NUMBERS, sample_values(range(18, 80)), False),
        (ROW_NUMBERS, sample_values([None, 1, 2, 3, 4, 5]), False),
        (ROW_NUMBERS, sample_values(range(1, 400)), False),
    ],
)
def test_relation_is_inferred_from_values(expected_ids, column, is_relation):
    assert read_columns({"id": expected_ids, "x": column}).relations.to_list() == ["x"] * is_relation
    assert (
        read_columns(
            {"id": expected_ids, "x": column}, types={"x": "text" if is_relation else "relation"}
        ).relations.to_list()
        != ["x"] * is_relation
    )


def test_key_and_ignore_options():
    graph = read_columns({"who": PERSON_NAMES, "town": TOWN_NAMES}, ignore=("who",))
    assert set(graph.entities) == set(map(str, ROW_NUMBERS)) and graph.attributes.to_list() == ["town"]
    graph = read_columns({"id": ROW_NUMBERS, "sku": generate_hashes(0), "town": TOWN_NAMES}, key="sku", ignore=("id",))
    assert set(graph.entities) == set(generate_hashes(0)) and graph.attributes.to_list() == ["town"]


def test_colliding_numeric_ids_get_a_table_prefix(tmp_path):
    tables = {
        "artikel": {
            "id": ROW_NUMBERS,
            "name": PERSON_NAMES,
            "von": [1, 2, 3, 4] * 25,
            "lager": sample_values(range(40)),
        },
        "marken": {"id": [1, 2, 3, 4], "name": ["Acme", "Bolt", "Cole", "Dyn"]},
        "farben": {"artikel_id": [1, 1, 2], "farbe": ["rot", "blau", "rot"]},
        "passt": {"artikel_id": [1, 1, 2, 2], "marken_id": [2, 3, 2, 3]},
    }
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(tmp_path / f"{name}.csv")
    graph = read_graph(REGISTRY, tmp_path, 0)
    assert len(graph) == ROW_COUNT + 4
    assert {row[1:] for row in get_triples(graph) if row[0] == "1"} == {
        ("von", "marken/1"), ("marken_id", "marken/2"), ("marken_id", "marken/3")
    }  # fmt: skip
    assert {"Ann Aa", "Acme", "rot", "blau"} < set(graph.values.filter(graph.entities.gather(graph.facts[:, 0]) == "1"))
    assert "artikel/100" in read_graph(REGISTRY, tmp_path, 0, hints=ReadOptions("marken/id")).entities


def test_system_files_in_a_directory_are_skipped(tmp_path, caplog):
    pl.DataFrame({"id": ROW_NUMBERS, "name": PERSON_NAMES}).write_csv(tmp_path / "people.csv")
    for name in ("Thumbs.db", "~$people.xlsx", "desktop.ini", "shop.sqlite-wal"):
        (tmp_path / name).write_bytes(b"\xd0\xcf\x11")
    assert len(read_graph(REGISTRY, tmp_path, 0)) == ROW_COUNT
    assert "left out" not in caplog.text
