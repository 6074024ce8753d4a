"""Test the linking of tables with few labels or none."""

import numpy as np
import polars as pl
import pytest
from synthetic_data import generate_people

import mmea


def predict_links(left, right, **options):
    return set(mmea.align(left, right, **options).links.select("left", "right").rows())


def get_identity_links(*tables):
    return {(name, name) for name in set.intersection(*(set(table["id"]) for table in tables))}


@pytest.mark.parametrize("shared_count", [0, 1, 5, 30, 300])
def test_overlap_is_estimated(shared_count):
    population = generate_people(600 - shared_count)
    left, right = population.head(300), population.tail(300).with_columns(pl.col("street").str.replace("Road", "Rd"))
    assert predict_links(left, right) == get_identity_links(left, right)


@pytest.mark.parametrize(("rows", "linked"), [([1], False), ([0], True)])
def test_single_rows_are_linked_only_if_equal(rows, linked):
    population = generate_people(2).with_columns(town=pl.lit("Varley"))
    assert predict_links(population[0], population[rows]) == ({("p0", "p0")} if linked else set())


def test_twins_are_not_linked():
    left = generate_people(200)
    twins = left.head(12).with_columns(
        id="twin " + pl.col("id"),
        given=pl.col("given").replace_strict(
            dict(zip(names := sorted(set(left["given"])), names[9:] + names[:9], strict=True))
        ),
        sex=pl.col("sex").replace({"m": "f", "f": "m"}),
    )
    right = pl.concat([twins, left[12:]])
    assert predict_links(left, right) == get_identity_links(left, right)


def test_different_house_number_is_a_conflict():
    left = generate_people(200).select("id", "street", "town")
    neighbors = left.head(12).with_columns(id="next to " + pl.col("id"), street="1" + pl.col("street"))
    right = pl.concat([neighbors, left[12:]])
    assert predict_links(left, right) == get_identity_links(left, right)


def test_changed_address_is_no_conflict():
    left, new_addresses = generate_people(200), generate_people(12, seed=1)
    right = pl.concat([left.head(12).with_columns(new_addresses["street"], new_addresses["town"]), left[12:]])
    assert predict_links(left, right) == get_identity_links(left, right)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_duplicates_share_a_counterpart_unless_one_to_one(is_reversed):
    originals = generate_people(150)
    duplicated = pl.concat([originals, originals.head(20).with_columns(id="copy " + pl.col("id"))])
    expected = {(name, name.removeprefix("copy "))[:: -1 if is_reversed else 1] for name in duplicated["id"]}
    tables = (originals, duplicated) if is_reversed else (duplicated, originals)
    assert predict_links(*tables) == expected
    assert predict_links(*tables, counterparts="one-to-many" if is_reversed else "many-to-one") == expected
    strict = predict_links(*tables, counterparts="one-to-one")
    assert len(strict) >= 130 and len({a for a, _ in strict}) == len({b for _, b in strict}) == len(strict)


def test_many_to_one_known_links_gain_further_duplicates():
    originals = generate_people(150)
    duplicated = pl.concat([originals, *(originals.head(20).with_columns(id=prefix + pl.col("id")) for prefix in "ab")])
    known = pl.DataFrame({"left": ["p0", "ap0"], "right": ["p0", "p0"]})
    assert predict_links(duplicated, originals, links=known) == {(name, name.lstrip("ab")) for name in duplicated["id"]}


def test_many_boolean_columns_cause_no_error():
    flags = np.random.default_rng(0).choice(["yes", "no"], (40, 200))
    table = generate_people(200).with_columns(pl.Series(f"flag {n}", flag) for n, flag in enumerate(flags))
    assert predict_links(table, table) == get_identity_links(table)


def test_column_names_do_not_affect_confidence():
    left, right = generate_people(200), generate_people(200).with_columns(pl.col("family").str.slice(1))
    renamed = right.rename({name: f"x{n}" for n, name in enumerate(right.columns[:0:-1])})
    first, second = (mmea.align(left, table).links.sort("left")["confidence"] for table in (right, renamed))
    np.testing.assert_allclose(first, second, atol=0.01)


def test_negative_labels_generalize_to_unlabeled_homonyms():
    left = generate_people(300)
    homonyms = left.head(40).with_columns(id="other " + pl.col("id"), born=generate_people(40, seed=1)["born"])
    right = pl.concat([homonyms, left[40:]])
    negative_labels = pl.DataFrame({"left": left["id"][:20], "right": homonyms["id"][:20], "decision": "reject"})
    assert len(predict_links(left, right) - get_identity_links(left, right)) == 40
    assert predict_links(left, right, links=negative_labels) == get_identity_links(left, right)


def test_agree_column_rules_out_a_link(fit_matcher, build_graph_case):
    def describe_graph(prefix, other):
        rows = generate_people(100).with_columns(sex=pl.when(pl.col("id") == other).then(pl.lit("x")).otherwise("sex"))
        return {"facts": rows.with_columns(id=prefix + pl.col("id")).unpivot(index="id").rows()}

    graphs = build_graph_case(describe_graph("a", ""), describe_graph("b", "p0"))
    pairs = graphs.rows(("ap0", "bp0"), ("ap1", "bp1"))
    unconstrained, constrained = (
        fit_matcher(graphs.pair, recipe="evidence_text", agree=agree) for agree in ((), (("sex", "sex"),))
    )
    assert (unconstrained.get_probabilities(pairs) > 0.9).all() and constrained.get_probabilities(
        pairs
    ).round().tolist() == [0, 1]


def test_single_shared_words_link_only_with_known_links():
    words = generate_people(1500)["family"]
    left = pl.DataFrame({"id": range(300), "text": words[:300] + " " + words[300:600]})
    right = pl.DataFrame({"id": range(300), "label": pl.concat([words[:60], words[600:840]]) + " " + words[900:1200]})
    assert predict_links(left, right) == set()
    known = pl.DataFrame({"left": range(10), "right": range(10)})
    assert predict_links(left, right, links=known) >= {(str(n), str(n)) for n in range(60)}


def write_turtle(path, entities):
    """Write `entities`, each an identifier, a class and values, to `path`."""
    lines = [f":{id} a :{kind}" + "".join(f'; :{k} "{v}"' for k, v in values.items()) for id, kind, values in entities]
    path.write_text(f"@prefix : <http://example.org/{path.stem}/> .\n" + "".join(f"{line} .\n" for line in lines))
    return path


def test_entity_is_not_linked_to_one_of_another_class(tmp_path):
    rows = generate_people(160).with_columns(town=pl.format("{} {}", "given", "family")).rows_by_key("id", named=True)
    homes = [(id, "Home", {key: row[key] for key in ("street", "born", "town")}) for id, (row,) in rows.items()]
    towns = [(f"t{id}", "Town", {"name": values["town"]}) for id, _, values in homes]
    # The right has the same homes as the left under a narrower class, and others in towns that the left knows.
    right = [(id, "Cottage", values) for id, _, values in homes[:40]] + homes[80:]
    files = write_turtle(tmp_path / "a.ttl", homes[:80] + towns[80:]), write_turtle(tmp_path / "b.ttl", right)
    links = {tuple(end.rpartition("/")[2] for end in link) for link in predict_links(*files, run=tmp_path / "run")}
    assert links - {("Home", "Home")} == {(id, id) for id, _, _ in homes[:40]}
    explanation = mmea.explain(tmp_path / "run", "http://example.org/a/tp100", "http://example.org/b/p100")
    assert dict(explanation.reasons)["classes: they may only look alike"] == pytest.approx(np.log(0.1))
