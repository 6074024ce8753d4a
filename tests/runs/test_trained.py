"""Test `load_model` and the plugin checksums of a run."""

import json
import sys

import numpy as np
import pytest

import mmea
from mmea import MMEAError

PLUGIN_CODE = """
import mmea

class Extra(mmea.Loss):
    def forward(self, views):
        return {"extra": 1 * views["joint"].tensor.mean()}

@mmea.hookimpl
def mmea_losses():
    return {"extra": Extra}
"""


@pytest.mark.parametrize("recipe", ["umaea", "pmf"])
def test_loaded_model_reproduces_scored_embeddings(fit_small_recipe, recipe):
    run = fit_small_recipe(recipe, protocol="strict", validate_every=1, epoch_scale=0.1, **{"data.image_ratio": 0.5})
    model, rows = mmea.load_model(run.folder), [7, 2, 7]
    np.testing.assert_allclose(model.embeddings("left"), run.state["left"], atol=1e-6)
    names = model.entities("right").gather(rows)
    weights = model.weights("right", names)
    assert weights["entity"].equals(names, check_names=False)
    assert weights.columns[1:] == model.modalities
    parts = [model.embeddings("right", names, name) for name in model.modalities]
    scaled = [
        x / np.linalg.norm(x, axis=1, keepdims=True) * w.to_numpy()[:, None]
        for x, w in zip(parts, weights[:, 1:], strict=True)
    ]
    joint, stored = np.hstack(scaled), run.state["right"][rows]
    np.testing.assert_allclose(*(x / np.linalg.norm(x, axis=1, keepdims=True) for x in (joint, stored)), atol=1e-5)


def test_invalid_argument_is_reported(fit_small_recipe):
    run = fit_small_recipe()
    model = mmea.load_model(run)
    assert model.weights("left", view="entity_joint")["image"].std() > 0
    for call, message in (
        (lambda: model.embeddings("left", ["nobody"]), "'nobody' is not an entity of the left graph"),
        (lambda: model.embeddings("middle"), "unknown side"),
        (lambda: model.embeddings("left", modality="imgae"), "Did you mean 'image'"),
        (lambda: model.weights("left", view="embedding.image"), "not a weighted concatenation"),
    ):
        with pytest.raises(MMEAError, match=message):
            call()
    recipe = run.folder / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("entities: 150", "entities: 151"))
    with pytest.raises(MMEAError, match="is not the data that"):
        mmea.load_model(run)


@pytest.mark.parametrize("is_standalone", [True, False])
def test_edited_plugin_conflicts_with_stored_run(fit_small_recipe, tmp_path, monkeypatch, is_standalone):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    file = tmp_path / "edited.py"
    settings = {"plugins": [file], "losses.extra": "extra"} if is_standalone else {"losses.extra": "edited.Extra"}

    def fit_and_get_loss(text, **options):
        file.write_text(text)
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        run = fit_small_recipe("eva", cache=tmp_path / "stages", **settings, **options)
        return json.loads((run.folder / "log.jsonl").read_text().splitlines()[0])["terms"]["losses.extra"]

    first = fit_and_get_loss(PLUGIN_CODE)
    assert fit_and_get_loss(PLUGIN_CODE) == first
    with pytest.raises(MMEAError, match=r"edited(\.py)? has changed"):
        fit_and_get_loss(PLUGIN_CODE.replace("1 *", "1000 *"))
    assert fit_and_get_loss(PLUGIN_CODE.replace("1 *", "1000 *"), overwrite=True) == pytest.approx(1000 * first)
    with pytest.raises(MMEAError, match="only with --trust"):
        mmea.load_model(tmp_path / "run")
