"""Test the `cluster` command."""

import polars as pl
import pytest
from synthetic_data import EXPECTED_CLUSTERS, generate_duplicates, generate_people, get_duplicate_groups

import mmea
from mmea import MMEAError


def test_cli_clusters_one_file(people_with_duplicates, run_cli, tmp_path):
    people_with_duplicates.write_csv(tmp_path / "people.csv")
    people_with_duplicates.select("id", cluster=pl.col("id").str.strip_chars("ab")).write_csv(tmp_path / "truth.csv")
    status, output, _ = run_cli(
        "cluster people.csv --out out.tsv --merged one.csv --reference truth.csv --review page.html --run run"
    )
    assert status == 0
    assert "310 records are 200 entities" in output
    assert "F1 1.000" in output
    table = pl.read_csv(tmp_path / "out.tsv", separator="\t")
    assert table.columns == ["source", "id", "cluster", "confidence"]
    assert set(table["source"]) == {"people"}
    assert table["confidence"].min() > 0.5
    assert len(pl.read_csv(tmp_path / "one.csv")) == 200
    assert "born" in run_cli("explain run --left p0")[1]
    assert "mmea update" in run_cli("predict run")[2]
    assert "exists already" in run_cli("cluster people.csv --out out.tsv")[2]


def test_table_without_duplicates_gives_singletons():
    assert get_duplicate_groups(mmea.cluster(generate_people(500))) == set()
    assert mmea.cluster(generate_people(1)).clusters["cluster"].to_list() == [1]


def test_rare_duplicates_are_found():
    all_people = generate_people(500)
    assert get_duplicate_groups(mmea.cluster(pl.concat([all_people, generate_duplicates(all_people[:2], "a")]))) == {
        frozenset([f"p{n}", f"ap{n}"]) for n in (0, 1)
    }


def test_sources_may_differ_in_columns_and_identifiers():
    all_people = generate_people(240)
    other = generate_duplicates(all_people[40:200], "").rename({"family": "surname", "born": "dob"})
    clusters = mmea.cluster(all_people[:160], other, all_people[80:]).clusters
    assert len(clusters) == 480
    assert clusters["cluster"].n_unique() == 240 == len(clusters.unique(["cluster", "id"]))


def test_duplicate_free_source_keeps_equal_records_apart():
    first = pl.concat([generate_people(100), generate_people(100)[:5].with_columns(id="a" + pl.col("id"))])
    assert frozenset(["p0", "ap0"]) in get_duplicate_groups(
        mmea.cluster(first, generate_duplicates(generate_people(100)[50:], "b"))
    )
    clusters = mmea.cluster(first, generate_duplicates(generate_people(100), "b"), no_duplicates="1").clusters
    assert not clusters.select("cluster", "source").is_duplicated().any()
    assert clusters["cluster"].n_unique() <= 110


def test_accepted_and_rejected_pairs_are_enforced(people_with_duplicates):
    decisions = pl.DataFrame({"left": ["p100", "ap50"], "right": ["p101", "p50"], "decision": ["accept", "reject"]})
    assert get_duplicate_groups(mmea.cluster(people_with_duplicates, links=decisions)) == EXPECTED_CLUSTERS - {
        frozenset(["p50", "ap50"])
    } | {frozenset(["p100", "p101"])}
    contradictory_decisions = pl.DataFrame(
        {"left": ["p1", "p2", "p1"], "right": ["p2", "p3", "p3"], "decision": ["accept", "accept", "reject"]}
    )
    with pytest.raises(MMEAError, match="p1 and p3 are rejected, and yet joined"):
        mmea.cluster(people_with_duplicates, links=contradictory_decisions)


def test_merged_record_has_most_frequent_value_and_provenance(people_with_duplicates):
    result, original = mmea.cluster(people_with_duplicates), generate_people(200).row(0, named=True)
    cluster_id = result.clusters.filter(id="p0")["cluster"].item()
    merged = result.merged.filter(cluster=cluster_id).row(0, named=True)
    assert merged["records"] == 3
    assert merged["family"] == people_with_duplicates.filter(id="ap0")["family"].item()
    assert merged["family (from)"] in ("ap0", "bp0")
    assert merged["town"] == original["town"]
    assert merged["town (from)"] != "bp0"


def test_relations_contribute_evidence(tmp_path):
    all_people = generate_people(150).with_columns(boss=pl.format("p{}", (pl.int_range(pl.len()) + 1) % 150))
    # p140 is a homonym of p0, so only the `boss` relation identifies the original of ap0.
    all_people = all_people.select("id", "boss", "family", "born").with_columns(
        pl.when(pl.col("id") == "p140").then(pl.col(c).first()).otherwise(c) for c in ("family", "born")
    )
    table = pl.concat([all_people, all_people[:100].with_columns(id="a" + pl.col("id"))])
    mmea.cluster(table, run=tmp_path)
    run = mmea.Run.open(tmp_path)
    assert "structure" in run.metrics["inputs"]
    match_weights, homonym_weights = (
        {text.partition(":")[0]: weight for text, weight in mmea.explain(tmp_path, "ap0", other).reasons}
        for other in ("p0", "p140")
    )
    assert sum(match_weights.values()) > sum(homonym_weights.values())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster", "name at least one file"),
        ("cluster a.csv a.csv", "given twice"),
        ("cluster a.csv --out x.nt", "clusters are a table"),
        ("cluster a.csv --out a.csv --overwrite", "one of the inputs"),
        ("cluster a.csv --no_duplicates b", "unknown source 'b'"),
        ("cluster a.csv --recipe eva", "cannot cluster"),
        ("update . a.csv", "not a run directory"),
    ],
)
def test_invalid_option_is_reported(run_cli, tmp_path, line, message):
    generate_people(5).write_csv(tmp_path / "a.csv")
    status, _, error = run_cli(line)
    assert status == 1
    assert message in error


def test_reference_sample_judges_only_its_pairs(people_with_duplicates):
    rows = [("p0", "ap0", "accept"), ("ap1", "p1", "accept"), ("p5", "p6", "accept"), ("p2", "ap2", "reject")]
    sample = pl.DataFrame([*rows, ("p7", "p8", "reject")], ["left", "right", "decision"], orient="row")
    metrics = mmea.cluster(people_with_duplicates, reference=sample).metrics
    assert [metrics[name] for name in ("right", "wrong", "missed", "unjudged")] == [2, 1, 1, 137]
    assert metrics["precision"] == pytest.approx(2 / 3)
