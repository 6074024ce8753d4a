"""Test that copies and empty rows distort no result, and that `agree` holds for whole clusters."""

import numpy as np
import polars as pl
import pytest
from synthetic_data import generate_duplicates, generate_people, get_duplicate_groups

import mmea

VALUE_COLUMNS = ["given", "family", "sex", "born", "street", "town"]


def repeat_record(table, count, prefix="c"):
    """Return `count` copies of the one row of `table`."""
    return table[[0] * count].with_columns(id=pl.format(prefix + "{}", pl.int_range(count)))


def damage_values(table, seed=0):
    """Return `table` with a typo in three tenths of its cells, and a twentieth of them empty."""
    rng = np.random.default_rng(seed)

    def damage_value(value):
        draw = rng.random()
        index = rng.integers(len(value))
        if draw < 0.3 and len(value) > 1:
            return value[:index] + rng.choice(list("abcdefghiklmnoprst")) + value[index + 1 :]
        return None if draw > 0.95 else value

    return table.with_columns(pl.Series(name, list(map(damage_value, table[name]))) for name in VALUE_COLUMNS)


def stack_tables(*tables):
    return pl.concat(tables, how="diagonal_relaxed")


def get_expected_pairs(count):
    return {frozenset([f"p{index}", f"ap{index}"]) for index in range(count)}


@pytest.mark.parametrize("count", [2, 11, 30, 700])
def test_exact_copies_are_one_cluster(count):
    population = generate_people(400)
    identical = repeat_record(population[399], count - 1)
    result = mmea.cluster(stack_tables(population, generate_duplicates(population[:100], "a"), identical))
    assert get_duplicate_groups(result) == get_expected_pairs(100) | {frozenset(["p399", *identical["id"]])}


def test_thousands_of_damaged_copies_are_one_cluster():
    population = generate_people(500)
    damaged = damage_values(repeat_record(population[0], 3000))
    assert get_duplicate_groups(mmea.cluster(stack_tables(population, damaged))) == {frozenset(["p0", *damaged["id"]])}


def test_series_that_differs_only_in_a_number_is_not_collapsed(tmp_path):
    flats = repeat_record(generate_people(1), 80).with_columns(
        street=pl.format("Flat {}, Mill Road", pl.int_range(100, 180))
    )
    mmea.cluster(stack_tables(generate_people(200, seed=1), flats), run=tmp_path)
    assert "representatives/left" not in mmea.Run.open(tmp_path).state


def test_rows_without_values_change_no_cluster_and_no_link():
    population = generate_people(400)
    duplicates = generate_duplicates(population[:100], "a")
    empty = pl.DataFrame({"id": [f"e{index}" for index in range(500)]})
    assert get_duplicate_groups(mmea.cluster(stack_tables(population, duplicates, empty))) == get_expected_pairs(100)
    expected = mmea.align(population, duplicates).links.sort("left")
    links = mmea.align(stack_tables(population, empty), stack_tables(duplicates, empty)).links.sort("left")
    assert links["left", "right"].equals(expected["left", "right"])
    np.testing.assert_allclose(links["confidence"], expected["confidence"], atol=0.01)


@pytest.mark.parametrize("columns", [["town"], ["town", "sex"], ["given"]])
def test_rows_with_only_common_values_stay_apart(columns, tmp_path):
    population = generate_people(400)
    sparse = repeat_record(population[0].select("id", *columns), 6)
    result = mmea.cluster(stack_tables(population, generate_duplicates(population[:100], "a"), sparse), run=tmp_path)
    assert get_duplicate_groups(result) == get_expected_pairs(100)
    assert mmea.explain(tmp_path, "c0", "c1").reasons[0][0].startswith("not compared")
    assert get_duplicate_groups(mmea.update(tmp_path, repeat_record(sparse[0], 6, "d"))) == get_expected_pairs(100)


def test_rows_with_only_an_identifying_value_are_one_cluster():
    population = generate_people(400).with_columns(email=pl.format("{}@example.org", "family"))
    sparse = repeat_record(pl.DataFrame({"id": ["x"], "email": ["someone.else@example.com"]}), 3)
    assert get_duplicate_groups(mmea.cluster(stack_tables(population, sparse))) == {frozenset(sparse["id"])}


def test_copies_are_explained_looked_up_and_extended(tmp_path):
    population = generate_people(300)
    stored = repeat_record(population[0], 100)
    mmea.cluster(stack_tables(population, stored), run=tmp_path)
    assert sum(weight for _, weight in mmea.explain(tmp_path, "c5", "c7").reasons) > 10
    assert mmea.Lookup(tmp_path)(population.drop("id").row(250, named=True))["id"][0] == "p250"
    more = repeat_record(population[0], 300, "d")
    unseen = repeat_record(generate_people(1, seed=7), 300, "e")
    result = mmea.update(tmp_path, stack_tables(more, unseen))
    assert get_duplicate_groups(result) == {frozenset(["p0", *stored["id"], *more["id"]]), frozenset(unseen["id"])}


def test_rejected_copy_leaves_its_group():
    table = stack_tables(generate_people(100), repeat_record(generate_people(1, seed=7), 3))
    rejected = pl.DataFrame({"left": ["c0", "c0"], "right": ["c1", "c2"], "decision": "reject"})
    assert get_duplicate_groups(mmea.cluster(table, links=rejected)) == {frozenset(["c1", "c2"])}


def test_many_copies_are_all_linked_to_their_counterpart():
    population = generate_people(200)
    identical = repeat_record(population[0], 700)
    links = mmea.align(stack_tables(population, identical), generate_duplicates(population, "")).links
    expected = {(name, name) for name in population["id"]} | {(name, "p0") for name in identical["id"]}
    assert set(links["left", "right"].rows()) == expected


def test_many_copies_tie_under_one_to_one_and_change_no_other_link():
    population = generate_people(50)
    left = stack_tables(population, repeat_record(population[0], 700))
    links = mmea.align(left, population, counterparts="one-to-one").links
    assert set(links["left", "right"].rows()) == {(name, name) for name in population["id"][1:]}


def generate_families():
    """Return people with duplicates, 30 copies of the opposite sex, and 30 copies whose sex is empty."""
    population = generate_people(200)
    opposite = population[:30].with_columns(id="o" + pl.col("id"), sex=pl.col("sex").replace({"m": "f", "f": "m"}))
    unknown = population[:30].with_columns(id="u" + pl.col("id"), sex=pl.lit(None, pl.String))
    return stack_tables(population, generate_duplicates(population[100:], "a")), opposite, unknown


def assert_one_sex_in_each_cluster(result, table):
    clusters = result.clusters.join(table, "id").group_by("cluster").agg(pl.col("sex").drop_nulls().n_unique(), "id")
    assert clusters["sex"].max() == 1
    assert all(len(ids) == 2 for ids in clusters["id"] if ids.str.starts_with("u").any())


@pytest.mark.parametrize("is_split_into_sources", [False, True])
def test_agree_holds_through_empty_cells(is_split_into_sources):
    tables = generate_families()
    sources = [tables[0], stack_tables(*tables[1:])] if is_split_into_sources else [stack_tables(*tables)]
    assert_one_sex_in_each_cluster(mmea.cluster(*sources, agree="sex"), stack_tables(*tables))


@pytest.mark.parametrize("batches", [[(1, 2)], [(2,), (1,)], [(1,), (2,)]])
def test_agree_holds_through_updates(tmp_path, batches):
    tables = generate_families()
    mmea.cluster(tables[0], agree="sex", run=tmp_path)
    for indices in batches:
        result = mmea.update(tmp_path, stack_tables(*(tables[index] for index in indices)))
    assert_one_sex_in_each_cluster(result, stack_tables(*tables))


def test_known_pair_that_overrules_agree_is_reported(caplog):
    known = pl.DataFrame({"left": ["p0"], "right": ["op0"]})
    result = mmea.cluster(stack_tables(*generate_families()[:2]), agree="sex", links=known)
    assert (
        frozenset(["p0", "op0"]) in get_duplicate_groups(result)
        and "--links overrules --agree in 1 cluster" in caplog.text
    )
