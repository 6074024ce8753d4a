"""Test `evaluate` and `predict` on finished runs."""

import json
from pathlib import Path

import polars as pl
import pytest

import mmea
from mmea import MMEAError
from mmea.training.checkpoint import Checkpoint

STORED_RUN_DIRECTORIES = sorted(Path(__file__).parents[1].glob("stored/run-*"))


@pytest.mark.parametrize("directory", STORED_RUN_DIRECTORIES, ids=lambda directory: directory.name)
def test_stored_run_of_each_format_opens(directory):
    run = mmea.Run.open(directory)
    assert mmea.evaluate(directory)["test"] == pytest.approx(run.metrics["test"])
    assert len(mmea.predict(directory)) == run.sizes[0] - len(run.split.known)
    assert Checkpoint.read(run.checkpoint).stage == 3
    assert mmea.recipes("validate", directory / "recipe.yaml").endswith("is valid")


def test_predict_writes_links_that_evaluate_scores(fit_small_recipe, run_cli, tmp_path):
    run = fit_small_recipe(protocol="strict")
    assert run_cli("predict run --out links.tsv")[0] == 0
    links = pl.read_csv(tmp_path / "links.tsv", separator="\t", infer_schema=False)
    assert links.columns == ["left", "right", "score"]
    true_links = set(zip(*(run.entities[side][run.split.test[:, side]] for side in (0, 1)), strict=True))
    assert len(true_links & set(links.drop("score").rows())) / len(true_links) == pytest.approx(
        run.metrics["test"]["hits@1"]
    )
    status, _, error = run_cli("predict run --out links.tsv --top_k 2")
    assert status == 1
    assert "--overwrite" in error


def test_top_k_and_threshold_limit_predictions(fit_small_recipe):
    directory = fit_small_recipe().folder
    best, top_three = mmea.predict(directory), mmea.predict(directory, top_k=3)
    assert len(top_three) == 3 * len(best)
    assert top_three["score"].is_sorted(descending=True)
    assert mmea.predict(directory, threshold=best["score"][9]).equals(best.head(10))


@pytest.mark.parametrize("matcher", ["cosine", "sinkhorn", "mutual_best"])
def test_matcher_can_be_swapped_without_training(fit_small_recipe, matcher):
    run, fitted = fit_small_recipe(), fit_small_recipe(out="fitted", matcher=matcher)
    swapped = mmea.evaluate(run.folder, device="cpu", matcher=matcher)
    assert swapped["matcher"] == matcher
    assert swapped["test"] == fitted.metrics["test"] != run.metrics["test"]


@pytest.mark.parametrize(
    "name", ["run.json", "metrics.json", "recipe.yaml", "split.npz", "entities.parquet", "matcher.npz"]
)
def test_truncated_file_is_named_in_error(fit_small_recipe, name):
    path = fit_small_recipe().folder / name
    path.write_bytes(path.read_bytes()[: 0 if name == "recipe.yaml" else 20])
    with pytest.raises(MMEAError, match=name):
        mmea.evaluate(path.parent)


def test_future_format_is_rejected(fit_small_recipe):
    directory = fit_small_recipe().folder
    (directory / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(MMEAError, match="format 99"):
        mmea.evaluate(directory)


def test_only_matcher_can_be_overridden(fit_small_recipe):
    with pytest.raises(MMEAError, match="only `matcher`"):
        mmea.evaluate(fit_small_recipe().folder, protocol="strict")
