"""Test the runs of `align` and `cluster` that mmea 0.2.0 stored. `tests/stored` is never regenerated.

Each `NAME.tsv` and `explanations.json` holds that version's own output. A `-updated` run has taken in one batch.
"""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import mmea

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "stored/records-1"
ALIGN_RUNS = ["align-tables", "align-graphs", "align-updated"]
CLUSTER_RUNS = ["cluster-tables", "cluster-graphs", "cluster-updated"]
MISSPELLED_P50 = {"given": "Sose", "family": "Bostife", "born": "1954-11-28", "street": "94 Sunulu Road"}


@pytest.fixture(autouse=True)
def working_copy(tmp_path, monkeypatch):
    """Change to a copy of the stored runs, without the files that they were made from."""
    ignored = shutil.ignore_patterns("crm.*", "shop.*")
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "runs", ignore=ignored))


def read_released_output(run):
    return pl.read_csv(f"{run}.tsv", separator="\t")


def get_batch_path(run):
    return "shop_second_batch.ttl" if "graphs" in run else "shop_second_batch.csv"


def strip_namespace(identifier):
    return identifier.rpartition("/")[2]


@pytest.mark.parametrize("run", ALIGN_RUNS)
def test_predict_returns_released_links(run):
    assert_frame_equal(mmea.predict(run), read_released_output(run))


@pytest.mark.parametrize("run", CLUSTER_RUNS)
def test_update_without_batch_returns_released_clusters(run):
    result = mmea.update(run)
    assert_frame_equal(result.clusters, read_released_output(run))
    assert len(result.merged) == result.clusters["cluster"].n_unique()


@pytest.mark.parametrize("run", ALIGN_RUNS + CLUSTER_RUNS)
def test_explain_returns_released_weights(run):
    expected = json.loads(Path("explanations.json").read_text())[run]
    explanation = mmea.explain(run, expected["left"])
    weights = {text.partition(":")[0]: weight for text, weight in explanation.reasons}
    assert explanation.right == expected["right"]
    assert explanation.score == pytest.approx(expected["score"], abs=1e-4)
    assert weights == pytest.approx(expected["reasons"], abs=0.02)


@pytest.mark.parametrize(
    ("run", "expected_confidence"),
    [*zip(ALIGN_RUNS + CLUSTER_RUNS, [0.9941, 0.9389, 0.9925, 0.9657, 0.2625, 0.9509], strict=True)],
)
def test_lookup_returns_released_confidence(run, expected_confidence):
    best_match = mmea.Lookup(run)(MISSPELLED_P50, side="right").row(0, named=True)
    assert strip_namespace(best_match["id"]) == "p50"
    assert best_match["confidence"] == pytest.approx(expected_confidence, abs=0.002)


@pytest.mark.parametrize("run", ALIGN_RUNS)
def test_update_links_batch_and_keeps_released_links(run):
    released_links = set(read_released_output(run).select("left", "right").rows())
    links = set(mmea.update(run, get_batch_path(run), side="right").links.select("left", "right").rows())
    added_links = {tuple(map(strip_namespace, link)) for link in links - released_links}
    assert links > released_links
    assert added_links == {(f"p{index}", f"ap{index}") for index in range(42, 48)}
    assert set(mmea.predict(run).select("left", "right").rows()) == links


@pytest.mark.parametrize("run", CLUSTER_RUNS)
def test_update_clusters_batch_and_keeps_released_cluster_ids(run):
    released_rows = set(read_released_output(run).select("source", "id", "cluster").rows())
    clusters = mmea.update(run, get_batch_path(run), source="shop").clusters
    cluster_by_id = {strip_namespace(identifier): cluster for identifier, cluster in clusters["id", "cluster"].rows()}
    assert set(clusters.select("source", "id", "cluster").rows()) > released_rows
    assert all(cluster_by_id[f"ap{index}"] == cluster_by_id[f"p{index}"] for index in range(42, 48))
    assert_frame_equal(mmea.update(run).clusters, clusters)
