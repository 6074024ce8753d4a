"""Test the runs and sweeps that released versions wrote. `tests/stored` is never regenerated."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import mmea

REPOSITORY_ROOT = Path(__file__).parents[2]
SMALL_RUN_SETTINGS = {
    "data.reader": {"use": "demo", "entities": 40},
    "width": 8,
    "epoch_scale": 0.02,
    "protocol": "paper",
}


@pytest.fixture
def enter_stored_copy(tmp_path, monkeypatch):
    """Return a function that changes to a copy of a stored directory."""
    return lambda name: monkeypatch.chdir(shutil.copytree(REPOSITORY_ROOT / "tests/stored" / name, tmp_path / name))


def test_interrupted_run_is_found_and_resumed(enter_stored_copy):
    enter_stored_copy("interrupted-1")
    (directory,) = Path("runs").iterdir()
    before = (directory / "log.jsonl").read_text().splitlines()
    run = mmea.fit("umaea", device="cpu", **SMALL_RUN_SETTINGS)
    after = (directory / "log.jsonl").read_text().splitlines()
    assert run.folder == directory
    assert len(before) == 3
    assert after[:3] == before
    assert [json.loads(line)["stage"] for line in after] == ["1"] * 5 + ["2-1"] + ["2-2"] * 2
    assert run.metrics["test"]["mrr"] == pytest.approx(0.318, abs=0.02)  # the uninterrupted run's, at release


def test_sweep_keeps_finished_runs_and_completes_others(enter_stored_copy):
    enter_stored_copy("resumable-1")
    evidence, trained = sorted(Path("out/runs").iterdir())
    stored_metrics, scores = (evidence / "metrics.json").read_text(), mmea.Run.open(trained).metrics["test"]
    assert mmea.report("out").runs == 2
    (trained / "metrics.json").unlink()
    result = mmea.sweep("stored.yaml", out="out", device="cpu")
    # The recipe evidence_text has gained a source since, so it gets a new run directory.
    assert result.runs[0].name != evidence.name
    assert result.runs[1].name == trained.name
    assert not result.failed
    assert (evidence / "metrics.json").read_text() == stored_metrics
    assert mmea.Run.open(trained).metrics["test"]["mrr"] == pytest.approx(scores["mrr"], abs=0.02)
    assert mmea.report("out").runs == 2
    assert mmea.explain(evidence, mmea.predict(evidence)["left"][0]).reasons


def test_align_run_predicts_and_explains_links(enter_stored_copy):
    enter_stored_copy("align-1")
    recipe, example = Path("recipe.yaml"), REPOSITORY_ROOT / "examples/countries"
    recipe.write_text(recipe.read_text().replace("examples/countries", str(example)))
    links = pl.read_csv("links.tsv", separator="\t", schema_overrides={"right": pl.String})[:, :3].rows()
    assert mmea.predict(".")[:, :3].rows() == links
    with pytest.raises(mmea.MMEAError, match="holds another run: matcher"):  # the default recipe has changed since
        mmea.align(example / "atlas.ttl", example / "laender.csv", run=".")
    explanation = mmea.explain(".", links[0][0])
    assert explanation.right == links[0][1]
    assert explanation.reasons


def test_changed_inputs_are_explained_only_with_same_entities(enter_stored_copy, caplog):
    enter_stored_copy("align-1")
    shutil.copytree(REPOSITORY_ROOT / "examples/countries", "moved")
    table, left = Path("moved/laender.csv"), mmea.predict(".")["left"][0]
    table.write_text(table.read_text().replace("Abuja", "unbekannt").replace("Fläche", "Areal"))
    assert mmea.explain(".", left, source="moved").reasons
    assert "reads them differently" in caplog.text
    table.write_text(table.read_text().replace("001;", "999;"))
    with pytest.raises(mmea.MMEAError, match="different entities now"):
        mmea.explain(".", left, source="moved")
