"""Test `update` and `Lookup`."""

import json

import numpy as np
import polars as pl
import pytest
from synthetic_data import EXPECTED_CLUSTERS, generate_duplicates, generate_people, get_duplicate_groups

import mmea
from mmea import MMEAError
from mmea.runs.records import StoredRecords


def load_stored_graph(run, side=0):
    return StoredRecords.deserialize(mmea.Run.open(run).state).graphs[side]


def get_statements(graph, identifier):
    """Return the normalized values and the relation targets of the record `identifier`."""
    row = graph.entities.index_of(identifier)
    facts, triples = np.flatnonzero(graph.facts[:, 0] == row), graph.triples[graph.triples[:, 0] == row]
    values = zip(graph.attributes.gather(graph.facts[facts, 1]), graph.typed["key"].gather(facts), strict=True)
    return {*values, *((graph.relations[r], graph.entities[t]) for _, r, t in triples.tolist())}


def test_new_records_join_clusters_with_stable_ids(people_with_duplicates, tmp_path):
    old, new = (
        people_with_duplicates.filter(pl.col("id") != "ap79", ~pl.col("id").is_in(["p190", "p191"])),
        people_with_duplicates.filter(pl.col("id").is_in(["ap79", "p190", "p191"])),
    )
    before = mmea.cluster(old, run=tmp_path).clusters
    after = mmea.update(tmp_path, pl.concat([new, generate_duplicates(new.filter(id="p190"), "c")]))
    assert get_duplicate_groups(after) == EXPECTED_CLUSTERS | {frozenset(["p190", "cp190"])}
    assert before[:, :3].join(after.clusters, ["source", "id", "cluster"], "anti").is_empty()
    assert after.clusters.filter(id="p191")["cluster"].item() > before["cluster"].max()
    assert mmea.update(tmp_path, new).clusters.equals(after.clusters)
    assert mmea.update(tmp_path).clusters.equals(after.clusters)
    assert mmea.explain(tmp_path, "ap79").right == "p79"


def test_failed_run_write_leaves_run_unchanged(people_with_duplicates, tmp_path, monkeypatch):
    before = mmea.cluster(people_with_duplicates[:300], run=tmp_path).clusters

    def fail_with_full_disk(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(MMEAError, match="No space"):
        patch.setattr(np, "savez", fail_with_full_disk)
        mmea.update(tmp_path, people_with_duplicates[300:])
    assert mmea.update(tmp_path).clusters.equals(before)
    assert json.loads((tmp_path / "run.json").read_text())["format"] == 2
    assert get_duplicate_groups(mmea.update(tmp_path, people_with_duplicates[300:])) == EXPECTED_CLUSTERS


def test_lookup_finds_record_in_clusters(people_with_duplicates, tmp_path):
    clusters = mmea.cluster(people_with_duplicates, run=tmp_path).clusters
    lookup = mmea.Lookup(tmp_path)
    best = lookup(generate_duplicates(generate_people(200), "").drop("id").row(150, named=True)).row(0, named=True)
    assert (best["id"], best["cluster"]) == clusters.filter(id="p150").select("id", "cluster").row(0)
    assert best["confidence"] > 0.9
    assert (lookup(generate_people(1, seed=5).drop("id").row(0, named=True))["confidence"] < 0.1).all()


@pytest.mark.parametrize("side", ["left", "right"])
def test_update_links_batch_in_align_run(tmp_path, side):
    all_people = generate_people(260)
    tables = all_people[:150], generate_duplicates(all_people[:220], "")
    before = mmea.align(*tables[:: 1 if side == "left" else -1], run=tmp_path).links
    assert mmea.Lookup(tmp_path)(all_people.drop("id").row(200, named=True), side)["id"][0] == "p200"
    after = mmea.update(tmp_path, all_people[200:], side=side).links
    assert set(after[:, :2].rows()) == {(f"p{n}", f"p{n}") for n in (*range(150), *range(200, 220))}
    assert set(before.rows()) <= set(after.rows())
    assert mmea.predict(tmp_path).equals(after)


PLUGIN_TEMPLATE = """
import numpy as np, mmea

class ConstantWitness(mmea.Witness):
    def measure(self, left, right):
        return {{"zero": np.zeros(len(left), np.float32)}}

    def memory(self):
        return {memory}

class CountingSource(mmea.Source):
    def witness(self, pair, state):
        print(len(pair.right))
        return ConstantWitness()

    recall = witness

@mmea.hookimpl
def mmea_sources():
    return {{"counting": CountingSource}}
"""


@pytest.mark.parametrize(("memory", "reads_all_records"), [("{}", True), ("{'a': np.ones(1)}", False)])
@pytest.mark.parametrize("is_clustered", [True, False])
def test_only_source_without_memory_receives_all_records(
    people_with_duplicates, tmp_path, capsys, memory, reads_all_records, is_clustered
):
    (tmp_path / "counting.py").write_text(PLUGIN_TEMPLATE.format(memory=memory))
    options = {
        "run": tmp_path / "run",
        "plugins": [str(tmp_path / "counting.py")],
        "matcher.sources.counting": "counting",
    }
    if is_clustered:
        mmea.cluster(people_with_duplicates, **options)
    else:
        mmea.align(people_with_duplicates[200:280], people_with_duplicates[:200], **options)
    capsys.readouterr()
    new = generate_duplicates(generate_people(200)[150:151], "n")
    assert mmea.Lookup(tmp_path / "run", trust=True)(new.row(0, named=True))["id"][0] == "p150"
    result = mmea.update(tmp_path / "run", new, trust=True)
    assert {"p150", "np150"} in (
        get_duplicate_groups(result) if is_clustered else [{*row[:2]} for row in result.links.rows()]
    )
    graph_sizes = [*map(int, capsys.readouterr().out.split())]
    assert min(graph_sizes) >= 200 if reads_all_records else max(graph_sizes) < 30


def test_later_batch_matches_earlier_batch(people_with_duplicates, tmp_path):
    mmea.cluster(people_with_duplicates, run=tmp_path)
    unrelated = generate_people(20, seed=3).with_columns(id="s" + pl.col("id"), hobby=pl.col("street").str.reverse())
    mmea.update(tmp_path, unrelated)
    assert get_duplicate_groups(mmea.update(tmp_path, generate_duplicates(unrelated, "t"))) == EXPECTED_CLUSTERS | {
        frozenset([f"sp{n}", f"tsp{n}"]) for n in range(20)
    }


@pytest.mark.parametrize("sources", [1, 2])
def test_many_copies_join_stored_record(people_with_duplicates, tmp_path, sources):
    mmea.cluster(
        *(
            [people_with_duplicates]
            if sources == 1
            else [generate_people(200), generate_duplicates(generate_people(200)[:120], "a")]
        ),
        run=tmp_path,
    )
    exact_copies = pl.concat([generate_people(200)[150]] * 100).with_columns(id=pl.format("n{}", pl.int_range(100)))
    assert {"p150", *exact_copies["id"]} in get_duplicate_groups(mmea.update(tmp_path, exact_copies, source="1"))


def test_declared_source_stays_duplicate_free(tmp_path):
    mmea.cluster(
        generate_people(200), generate_duplicates(generate_people(200)[:120], "a"), no_duplicates="1", run=tmp_path
    )
    matches = mmea.update(tmp_path, generate_people(200)[:5].with_columns(id="n" + pl.col("id")), source="1").clusters
    assert not matches.filter(source="1")["cluster"].is_duplicated().any()


@pytest.mark.parametrize(("counterparts", "linked"), [("auto", True), ("many-to-one", True), ("one-to-one", False)])
def test_counterparts_controls_link_of_duplicate(tmp_path, counterparts, linked):
    mmea.align(
        generate_people(200)[:150],
        generate_duplicates(generate_people(200), "r"),
        run=tmp_path,
        counterparts=counterparts,
    )
    links = mmea.update(tmp_path, generate_people(200)[0].with_columns(id=pl.lit("n"))).links
    assert (("n", "rp0") in links[:, :2].rows()) == linked
    assert ("p0", "rp0") in links[:, :2].rows()


def test_unrelated_records_get_no_link_when_all_stored_records_are_linked(tmp_path):
    mmea.align(generate_people(150), generate_duplicates(generate_people(150), "r"), run=tmp_path)
    unrelated = generate_people(40, seed=3).with_columns(id="s" + pl.col("id"))
    assert max(mmea.Lookup(tmp_path)(row)["confidence"].max() for row in unrelated[:5].rows(named=True)) < 0.5
    assert len(mmea.update(tmp_path, unrelated).links) == 150


def test_full_export_adds_only_new_records(people_with_duplicates, tmp_path):
    mmea.cluster(people_with_duplicates[:300], run=tmp_path)
    with pytest.raises(MMEAError, match="data frame: the run holds 'p7' with other values"):
        mmea.update(
            tmp_path,
            people_with_duplicates.with_columns(pl.when(id="p7").then(pl.lit("Rome")).otherwise("town").alias("town")),
        )
    after = mmea.update(tmp_path, people_with_duplicates)
    assert get_duplicate_groups(after) == EXPECTED_CLUSTERS
    assert len(after.clusters) == 310


def test_keyless_rows_continue_numbering(people_with_duplicates, tmp_path):
    table = people_with_duplicates.select("sex", pl.exclude("id", "sex"))
    mmea.cluster(table[:300], run=tmp_path)
    after = mmea.update(tmp_path, table[300:])
    assert {"30", "230", "310"} in get_duplicate_groups(after)
    assert len(after.clusters) == 310
    assert len(mmea.update(tmp_path, table[300:]).clusters) == len(mmea.update(tmp_path, table).clusters) == 310


def test_small_batch_is_read_with_stored_schema(tmp_path):
    def create_table(order):
        n = pl.int_range(pl.len())
        return generate_people(60).select(
            "family",
            number=pl.format("K{}", 7 * n + 100),
            born=pl.date(1990, n % 12 + 1, (3 * n + 1) % 28 + 1).dt.to_string(order),
            tags=pl.format("t{}; t{}", n % 5, (n + 1) % 5),
            a=pl.format("4{}.1234", n % 10),
            b=pl.format("1{}.4321", n + 10),
            **{
                "weight (g)": pl.format("{}.{}00", n + 1, n % 10)
                + pl.when(n > 0).then(pl.lit(",5")).otherwise(pl.lit(""))
            },
        )

    tables = create_table("%d/%m/%Y"), create_table("%m/%d/%Y")
    mmea.cluster(*tables, run=tmp_path)
    mmea.update(tmp_path, tables[1][0].with_columns(number=pl.lit("new")), source="2")
    graph = StoredRecords.deserialize(mmea.Run.open(tmp_path).state).pair.left
    assert get_statements(graph, "2/new") == get_statements(graph, "2/K100") > {("born", "19900102"), ("tags", "t1")}
    with pytest.raises(MMEAError, match="lacks the column 'number'"):
        mmea.update(tmp_path, tables[1].drop("number"), source="2")


@pytest.fixture
def staff():
    """Return groups of four homonyms that differ only in their boss, and the bosses."""
    bosses, n = (
        generate_people(160, seed=2).select(id="b" + pl.col("id"), family="family", born="born"),
        pl.int_range(160),
    )
    others = generate_people(40)[np.arange(160) // 4].select(
        "family", "born", id=pl.format("p{}", n), boss=bosses["id"]
    )
    return pl.concat([bosses, others], how="diagonal")


def test_references_to_stored_records_are_resolved(staff, tmp_path):
    mmea.align(staff[:-12], staff, run=tmp_path)
    assert mmea.Lookup(tmp_path)(staff.drop("id").row(-2, named=True))["id"][0] == "p158"
    links = mmea.update(tmp_path, staff[-12::4]).links
    assert {(f"p{n}", f"p{n}") for n in (148, 152, 156)} <= set(links[:, :2].rows())
    assert len(load_stored_graph(tmp_path)) == 311


def test_references_contribute_to_clusters(staff, tmp_path):
    duplicates = staff[160:280].with_columns(id="a" + pl.col("id"))
    mmea.cluster(pl.concat([staff, duplicates]), run=tmp_path)
    after = mmea.update(tmp_path, staff[-1].with_columns(id=pl.lit("new")))
    assert len(after.clusters) == 441
    assert {"new", "p159"} in get_duplicate_groups(after)


def test_referenced_record_is_matched_once_added(staff, tmp_path):
    mmea.align(staff[1:], staff, run=tmp_path)
    links = mmea.update(tmp_path, staff[:1]).links
    assert links.filter(left="bp0")["right"].to_list() == ["bp0"]
    assert len(load_stored_graph(tmp_path)) == len(staff)
    assert get_statements(load_stored_graph(tmp_path), "bp0") == get_statements(load_stored_graph(tmp_path, 1), "bp0")


def test_batch_extends_one_of_several_tables(tmp_path):
    (tmp_path / "shop").mkdir()
    n = pl.int_range(pl.len())
    items = generate_people(60).select("family", "street", id=n + 1, brand_id=n % 12 + 1)
    items.write_csv(tmp_path / "shop/items.csv")
    generate_people(12, seed=1).select(id=n + 1, name="family").write_csv(tmp_path / "shop/brands.csv")
    mmea.cluster(tmp_path / "shop", run=tmp_path / "run")
    mmea.update(tmp_path / "run", items[3].with_columns(id=61))
    graph = load_stored_graph(tmp_path / "run")
    assert len(graph) == 73
    assert get_statements(graph, "61") == get_statements(graph, "4") > {("brand_id", "brands/4")}


def test_rdf_batch_extends_graph(tmp_path):
    def write_turtle(name, rows):
        lines = (
            f':{x["id"]} :family "{x["family"]}"; :knows :p{int(x["id"][1:]) // 2}; :home [:street "{x["street"]}"].'
            for x in rows.rows(named=True)
        )
        (tmp_path / name).write_text("@prefix : <http://a.org/> .\n" + "\n".join(lines))
        return tmp_path / name

    mmea.align(
        write_turtle("old.ttl", generate_people(60)[:58]),
        write_turtle("all.ttl", generate_people(60)),
        run=tmp_path / "run",
    )
    matches = mmea.Lookup(tmp_path / "run")({"family": generate_people(60)["family"][59], "knows": "http://a.org/p29"})
    assert matches["id"][0] == "http://a.org/p59"
    for _ in range(2):
        links = mmea.update(tmp_path / "run", write_turtle("new.ttl", generate_people(60)[58:])).links
        assert len(load_stored_graph(tmp_path / "run")) == 120
        assert ("http://a.org/p59",) * 2 in links[:, :2].rows()


@pytest.mark.parametrize(
    ("record", "message"), [({"colour": "red"}, "no value in any of the run's columns"), ({}, "no value in any")]
)
def test_lookup_rejects_record_without_known_values(tmp_path, record, message):
    mmea.cluster(generate_people(20), run=tmp_path)
    with pytest.raises(MMEAError, match=message):
        mmea.Lookup(tmp_path)(record)
