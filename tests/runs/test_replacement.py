"""Test that rerunning, replacing and updating a run loses no records."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from synthetic_data import generate_duplicates, generate_people

import mmea
from mmea import MMEAError
from mmea.runs.records import StoredRecords

RELEASED_RUNS = Path(__file__).parents[1] / "stored/records-1"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_decision(left, right, decision):
    return pl.DataFrame({"left": [left], "right": [right], "decision": [decision]})


def read_directory(directory):
    return {path.name: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def get_cluster_ids(result):
    return dict(result.clusters["id", "cluster"].rows())


def drop_key(table):
    return table.select("sex", pl.exclude("id", "sex"))


def raise_interrupt(*_args, **_kwargs):
    raise KeyboardInterrupt


def test_cluster_rerun_with_decisions_keeps_updated_records(people_with_duplicates):
    mmea.cluster(people_with_duplicates[:200], run="run")
    updated = mmea.update("run", people_with_duplicates[200:300])
    assert mmea.cluster(people_with_duplicates[:200], run="run").clusters.equals(updated.clusters)
    for identifier in ("ap50", "ap51"):
        decision = create_decision(identifier, identifier[1:], "reject")
        cluster_ids = get_cluster_ids(
            mmea.cluster(people_with_duplicates[:200], run="run", links=decision, overwrite=True)
        )
        assert len(cluster_ids) == 300
        assert cluster_ids[identifier] != cluster_ids[identifier[1:]]
        assert cluster_ids["ap60"] == cluster_ids["p60"]
    assert len(mmea.update("run", people_with_duplicates).clusters) == 310


def test_align_rerun_with_decisions_keeps_updated_records():
    left, right = generate_people(100), generate_duplicates(generate_people(100), "r")
    mmea.align(left[:80], right[:90], run="run")
    mmea.update("run", left[80:])
    updated = mmea.update("run", right[90:], side="right")
    assert mmea.align(left[:80], right[:90], run="run").links.equals(updated.links)
    decision = create_decision("p95", "rp95", "reject")
    result = mmea.align(left[:80], right[:90], run="run", links=decision, overwrite=True)
    assert result.sizes == (100, 100)
    assert set(result.links["left", "right"].rows()) == {(f"p{n}", f"rp{n}") for n in range(100) if n != 95}


@pytest.mark.parametrize("has_key", [True, False])
def test_rerun_on_newer_export_does_not_duplicate_updated_records(has_key):
    table = generate_people(100) if has_key else drop_key(generate_people(100))
    mmea.cluster(table[:60], run="run")
    mmea.update("run", table[60:])
    result = mmea.cluster(table[:80].reverse(), run="run", overwrite=True)
    assert sorted(result.merged["family"]) == sorted(table["family"])
    assert result.clusters["id"].n_unique() == len(result.clusters) == 100


def test_rerun_keeps_source_that_update_added(people_with_duplicates):
    mmea.cluster(people_with_duplicates[:200], run="run")
    mmea.update("run", people_with_duplicates[200:], source="shop")
    decision = create_decision("1/p50", "shop/ap50", "reject")
    result = mmea.cluster(people_with_duplicates[:200], run="run", links=decision, overwrite=True)
    cluster_ids = get_cluster_ids(result)
    assert len(result.clusters.filter(source="shop")) == 110
    assert cluster_ids["ap50"] != cluster_ids["p50"]
    assert cluster_ids["ap5"] == cluster_ids["p5"]


@pytest.mark.parametrize("column", ["street", "id"])
def test_rerun_removes_newly_ignored_column_from_updated_records(column):
    table = generate_people(100).with_columns(id="secret" + pl.col("id"))
    mmea.cluster(table[:60], run="run")
    mmea.update("run", table[60:])
    result = mmea.cluster(table[:60], run="run", ignore=[column], overwrite=True)
    graph = StoredRecords.deserialize(mmea.Run.open("run").state).graphs[0]
    assert len(result.clusters) == 100
    assert not {*table[column]} & {*graph.values, *graph.entities, *graph.original_cells["value"]}


def test_overwrite_with_unrelated_data_does_not_discard_updated_records():
    mmea.cluster(generate_people(60), run="run")
    mmea.update("run", generate_people(80)[60:].with_columns(id="n" + pl.col("id")))
    before = read_directory("run")
    with pytest.raises(MMEAError, match="which would be lost"):
        mmea.cluster(pl.DataFrame({"sku": ["a1", "b2"], "title": ["Lamp", "Desk"]}), run="run", overwrite=True)
    assert read_directory("run") == before


def test_updated_records_of_format_1_are_migrated():
    shutil.copytree(RELEASED_RUNS, ".", dirs_exist_ok=True)
    released = mmea.update("cluster-updated").clusters
    result = mmea.cluster("crm.csv", "shop.csv", run="cluster-updated", seed=1, overwrite=True)
    assert set(result.clusters["source", "id"].rows()) == set(released["source", "id"].rows())
    assert len(released) > len(mmea.cluster("crm.csv", "shop.csv").clusters)
    assert json.loads(Path("cluster-updated/run.json").read_text())["format"] == 2


def test_interrupted_replacement_leaves_stored_run(monkeypatch):
    mmea.cluster(generate_people(60), run="run")
    before = read_directory("run")
    monkeypatch.setattr("mmea.clustering.add_cluster_ids", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        mmea.cluster(generate_people(80), run="run", overwrite=True)
    assert read_directory("run") == before


@pytest.mark.parametrize("moved_count", [0, 3, 6])
def test_replacement_interrupted_after_commit_reads_as_new_run(monkeypatch, moved_count):
    mmea.cluster(generate_people(60), run="run")
    replace, moved_paths = Path.replace, []

    def replace_until_interrupted(path, target):
        if path.parent.name == ".committed":
            if len(moved_paths) == moved_count:
                raise KeyboardInterrupt
            moved_paths.append(path)
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_until_interrupted)
        mmea.cluster(generate_people(80), run="run", seed=7, overwrite=True)
    run = mmea.Run.open("run")
    assert (run.sizes[0], len(run.state["numbers"]), run.recipe["seed"], run.metrics["seed"]) == (80, 80, 7, 7)
    assert len(mmea.update("run").clusters) == 80
    assert not Path("run/.committed").exists()


@pytest.mark.parametrize(
    "name", ["run.json", "metrics.json", "recipe.yaml", "split.npz", "entities.parquet", "matcher.npz"]
)
def test_overwrite_replaces_run_with_truncated_file(name):
    table = generate_people(60)
    mmea.cluster(table[:40], run="run")
    mmea.update("run", table[40:])
    path = Path("run", name)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(MMEAError, match=f"{name}.*pass --overwrite"):
        mmea.cluster(table[:40], run="run")
    mmea.cluster(table[:40], run="run", overwrite=True)
    assert len(mmea.update("run").clusters) == (40 if name == "matcher.npz" else 60)


def test_update_with_unwritable_output_changes_nothing():
    table = generate_people(60)
    mmea.cluster(table[:40], run="run")
    before = read_directory("run")
    Path("file").touch()
    with pytest.raises(MMEAError, match="file"):
        mmea.update("run", table[40:], out="clusters.tsv", merged="file/merged.tsv")
    assert read_directory("run") == before
    assert not Path("clusters.tsv").exists()


@pytest.mark.parametrize("command", ["align", "cluster"])
def test_unfinished_run_names_its_command(command):
    getattr(mmea, command)(generate_people(20), generate_people(20), run="run")
    Path("run/metrics.json").unlink()
    with pytest.raises(MMEAError, match=f"Repeat its `mmea {command}` command"):
        mmea.update("run")


@pytest.mark.parametrize("command", ["align", "cluster"])
def test_stored_recipe_reproduces_run(command):
    run_command = getattr(mmea, command)
    tables = generate_people(40), generate_duplicates(generate_people(40), "a").rename({"town": "city"})
    run_command(*tables, run="run", ignore=["street"], agree=["sex"], correspond=["town=city"], seed=3)
    run_command(*tables, run="again", recipe="run/recipe.yaml")
    assert mmea.Run.open("again").recipe == mmea.Run.open("run").recipe


def test_interrupted_fit_leaves_stored_run_and_is_resumed(fit_small_recipe, monkeypatch):
    stored = fit_small_recipe("eva")
    metrics = stored.metrics
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mmea.Run, "finish", raise_interrupt)
        fit_small_recipe("eva", seed=1, overwrite=True)
    assert mmea.Run.open(stored.folder).metrics == metrics
    assert fit_small_recipe("eva", seed=1).metrics["seed"] == 1
    assert not (stored.folder / ".staging").exists()
