"""Test `fit`, `predict` and `explain` with the evidence matcher."""

import numpy as np
import polars as pl
import pytest

import mmea
from mmea.cli import main

DEMO = {"data.reader": {"use": "demo", "entities": 300}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return mmea.fit("evidence_text", tmp_path_factory.mktemp("run"), **DEMO)


def test_run_records_inputs_and_predicts_confidences(run):
    assert run.metrics["test"]["hits@1"] > 0.95
    assert set(run.metrics["inputs"]) >= {"structure", "images", "names", "attribute values"}
    assert mmea.predict(run.folder)["confidence"].is_between(0, 1).all()


def test_absent_inputs_are_not_recorded(tmp_path):
    run = mmea.fit("evidence", tmp_path, protocol="paper", **DEMO, **{"data.image_ratio": 0})
    assert run.metrics["inputs"] == ["attribute types", "relations", "structure"]


@pytest.mark.parametrize("protocol", ["strict", "paper"])
def test_predictions_are_independent_of_test_links(demo_data, tmp_path, protocol):
    pair, known, test_links = demo_data

    def fit_and_predict(directory_name, test_links):
        class FixedReader(mmea.Reader):
            def recognises(self, source):
                return True

            def read(self, source, image_ratio=None):
                return mmea.Dataset(pair, mmea.Split(known, mmea.no_links(), test_links))

        run = mmea.fit(
            "evidence", tmp_path / directory_name, protocol=protocol, **{"data.reader": {"use": FixedReader}}
        )
        return mmea.predict(run.folder, top_k=3), run.metrics["test"]["hits@1"]

    (correct, correct_hits), (incorrect, shuffled_hits) = (
        fit_and_predict("a", test_links),
        fit_and_predict("b", np.c_[test_links[:50, 0], test_links[50:100, 1]]),
    )
    assert correct.equals(incorrect) and correct_hits > 0.8 > 0.1 > shuffled_hits


def test_any_pair_is_explained(run):
    (a, b), (_, d) = mmea.predict(run.folder).select("left", "right").head(2).rows()
    correct, incorrect = mmea.explain(run.folder, a), mmea.explain(run.folder, a, d)
    assert correct.right == b and correct.score > 0.9 and (incorrect.score or 0) < 0.01
    assert (a, b, correct.score) in incorrect.rivals
    weights = [
        {text.partition(":")[0]: weight for text, weight in explanation.reasons} for explanation in (correct, incorrect)
    ]
    assert weights[0]["neighbours"] > 0 > weights[1]["neighbours"]
    assert any("against: only the" in text for text, _ in incorrect.reasons)


def test_formula_like_column_name_is_exported_as_text(tmp_path):
    for side, column in (("left", "=1+1"), ("right", "code")):
        rows = {"id": [f"{side}-{n}x" for n in range(30)], column: [f"w{n**5:x}z" for n in range(30)]}
        pl.DataFrame(rows).write_csv(tmp_path / f"{side}.csv")
    mmea.align(tmp_path / "left.csv", tmp_path / "right.csv", run=tmp_path / "run")
    assert set(mmea.explain(tmp_path / "run", correspondences=tmp_path / "terms.tsv")["left"]) == {"=1+1"}
    assert set(pl.read_csv(tmp_path / "terms.tsv", separator="\t")["left"]) == {"'=1+1"}


def test_explain_command_prints_reasons_and_exports_correspondences(run, tmp_path, capsys):
    left, out = mmea.predict(run.folder)["left"][0], tmp_path / "terms.tsv"
    assert main(["explain", str(run.folder), "--left", left, "--correspondences", str(out)]) == 0
    assert "probability" in (output := capsys.readouterr().out) and "neighbours: " in output
    assert set(pl.read_csv(out, separator="\t")["source"]) == {
        "neighbours",
        "relations",
        "values",
        "words",
    }
    assert main(["explain", str(run.folder), "--correspondences", str(out)]) == 1
    assert "exists already" in capsys.readouterr().err


def test_unknown_entity_is_named(run):
    with pytest.raises(mmea.MMEAError, match="the left graph has no entity 'nobody'"):
        mmea.explain(run.folder, "nobody")


def test_matcher_without_reasons_gives_scores_and_rivals(tmp_path, small_overrides):
    run = mmea.fit("umaea", tmp_path, **small_overrides)
    explanation = mmea.explain(run.folder, run.entities[0][0])
    assert (
        not explanation.calibrated
        and not explanation.reasons
        and explanation.score >= max(s for a, _, s in explanation.rivals if a == explanation.left)
    )
    with pytest.raises(mmea.MMEAError, match="learns no correspondences"):
        mmea.explain(run.folder)


def test_real_images_improve_hits(real_data_directory, tmp_path):
    data = {"data.source": str(real_data_directory / "emoji_ids"), "data.seed_ratio": 0.2}
    assert mmea.fit("evidence", tmp_path, **data).metrics["test"]["hits@1"] > 0.8
