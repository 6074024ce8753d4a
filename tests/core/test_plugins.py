import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import mmea
from mmea import MMEAError
from mmea.core import hookspecs
from mmea.core.registry import Registry
from mmea.datasets.loader import Data
from mmea.testing import check
from mmea_demo.reader import Demo

REPOSITORY_ROOT = Path(__file__).parents[2]
PLUGIN_DOCS = (REPOSITORY_ROOT / "docs" / "plugins.md").read_text()

MATCHER_PLUGIN_SOURCE = """
import pathlib, mmea
pathlib.Path({marker!r}).touch()

class CustomMatcher(mmea.EmbeddingMatcher):
    def compare(self, left, right):
        return mmea.Similarity.of(left, right)

@mmea.hookimpl
def mmea_matchers():
    return {{"mine": CustomMatcher}}
"""


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Return a function that installs a module as a package with an entry point."""

    def install_plugin(name, code):
        (tmp_path / f"{name}.py").write_text(code)
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}-package\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[mmea]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install_plugin


def test_documented_loss_example_trains(run_cli, tmp_path):
    code, line = re.search(r"```python\n(.*?)```.*?```sh\nmmea (.*?)\n```", PLUGIN_DOCS, re.DOTALL).groups()
    (tmp_path / "triplet.py").write_text(code)
    assert len(code.splitlines()) <= 25
    assert run_cli(f"{line} --out run --width 16 --epoch_scale 0.02")[0] == 0
    assert '"losses.triplet"' in (tmp_path / "run" / "log.jsonl").read_text()


def test_every_hook_is_documented():
    assert [hook for hook in dir(hookspecs) if hook.startswith("mmea_") and f"`{hook}`" not in PLUGIN_DOCS] == []


def test_listing_shows_kind_origin_and_options(run_cli):
    (gat,) = mmea.plugins("gat")
    assert (gat.kind, gat.origin, gat.options) == (
        "encoder",
        "mmea_blocks",
        {"layers": 2, "fanout": None, "sparse": False, "heads": 2},
    )
    assert re.search(r"imputer +cmmi +mmea_umaea +start=", run_cli("plugins")[1])


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("broken", "import no_such_library", "No module named 'no_such_library'"),
        ("future", "MMEA_INTERFACE = 99", "written for plugin interface 99"),
        ("misspelt", "import mmea\n@mmea.hookimpl\ndef mmea_loses(): ...", "Did you mean 'mmea_losses'?"),
    ],
)
def test_broken_plugin_is_reported_and_skipped(install_plugin, run_cli, name, code, message):
    install_plugin(name, code)
    status, _, error = run_cli("recipes validate umaea")
    assert status == 0 and f"{name}-package" in error and message in error


def test_duplicate_component_name_requires_plugin_prefix(install_plugin):
    install_plugin(
        "rival", "import mmea\n@mmea.hookimpl\ndef mmea_encoders(): return {'gat': 'mmea_blocks.encoders:GCN'}"
    )
    with pytest.raises(MMEAError, match=r"'mmea_blocks/gat' or 'rival/gat'"):
        mmea.recipes("validate", "umaea")
    assert "heads" not in mmea.recipes("show", "mclea", **{"encoders.structure": "rival/gat"})


@pytest.mark.parametrize("load_mode", ["file", "class path"])
def test_recipe_code_is_imported_only_by_fit_or_with_trust(fit_small_recipe, tmp_path, monkeypatch, load_mode):
    marker, module = tmp_path / "imported", f"loose_{load_mode[:4]}"
    (tmp_path / f"{module}.py").write_text(MATCHER_PLUGIN_SOURCE.format(marker=str(marker)))
    monkeypatch.syspath_prepend(tmp_path)
    overrides = (
        {"plugins": [tmp_path / f"{module}.py"], "matcher": "mine"}
        if load_mode == "file"
        else {"matcher": f"{module}.CustomMatcher"}
    )
    run_directory = fit_small_recipe(**overrides).folder
    marker.unlink()
    monkeypatch.delitem(sys.modules, module, raising=False)
    for open_run in (mmea.evaluate, mmea.predict, lambda run: mmea.recipes("validate", run / "recipe.yaml")):
        with pytest.raises(MMEAError, match="--trust"):
            open_run(run_directory)
    assert mmea.evaluate(run_directory, matcher="csls")["matcher"] == "csls" and not marker.exists()
    assert (
        mmea.evaluate(run_directory, trust=True)["test"] == mmea.Run(run_directory).metrics["test"] and marker.exists()
    )


def test_observer_hooks_are_called_per_epoch_and_at_run_end(run_cli, tmp_path):
    (tmp_path / "watch.py").write_text(
        "import mmea\n@mmea.hookimpl\ndef mmea_epoch_ended(record): print('observed', record['epoch'])\n"
        "@mmea.hookimpl\ndef mmea_run_ended(metrics): print('observed', metrics['recipe'])\n"
    )
    output = run_cli("fit --recipe eva --plugins watch.py --width 8 --stages.1.epochs 2")[1]
    assert re.findall(r"observed (\w+)", output) == ["1", "2", "eva"]


class WrongWidthEncoder(mmea.Encoder):
    def setup(self, features, context):
        pass

    def forward(self, entities):
        return torch.zeros(len(entities), 3)


class UnreducedLoss(mmea.Loss):
    def forward(self, views):
        return {"each": views["joint"].tensor.sum(1)}


class MissingRowFusion(mmea.Fusion):
    def forward(self, embeddings):
        return {"joint": embeddings["image"].tensor[1:]}


class TensorReturningImputer(mmea.Imputer):
    def forward(self, own, others, present):
        return own


@pytest.mark.parametrize(
    ("key", "cls", "message"),
    [
        (
            "encoders.image",
            WrongWidthEncoder,
            "encoders.image has the shape [6, 3], but must be a tensor of the shape [6, 16]",
        ),
        ("losses.mine", UnreducedLoss, "the term 'each' of losses.mine has the shape [6]"),
        ("fusions.global", MissingRowFusion, "the view 'joint' has the shape [5, 16]"),
        ("imputers.image", TensorReturningImputer, "imputers.image returned a Tensor, but must return a View"),
    ],
)
def test_wrong_output_shape_is_reported_before_training(fit_small_recipe, tmp_path, key, cls, message):
    with pytest.raises(MMEAError, match=re.escape(message)):
        fit_small_recipe(**{key: cls})
    assert fit_small_recipe(out="run").finished  # the failed attempt does not block the directory


class BatchCenteringFusion(mmea.Fusion):
    """A fusion that subtracts the batch mean."""

    def forward(self, embeddings):
        structure = embeddings["structure"].tensor
        return {"joint": structure - structure.mean(0)}


def test_check_rejects_batch_dependent_component():
    with pytest.raises(AssertionError, match="rest of its batch"):
        check(BatchCenteringFusion)


CHECK_ARGUMENTS_BY_COMPONENT = {
    "fusion-transformer": {"options": {"joint": True}},
    "fusion-freezing": {"recipe": "pmf", "at": "fusions.gates"},
    "loss-gated": {"recipe": "pmf"},
    "loss-cross_modal": {"recipe": "pmf"},
    "encoder-linear": {"at": "encoders.image"},
    "matcher-evidence": {"recipe": "evidence", "options": {"sources": {"neighbours": "squares"}}},
    "source-vectors": {"options": {"features": "images"}},
    "source-embeddings": {"options": {"recipe": "eva", "overrides": {"width": 8, "epoch_scale": 0.004}}},
    "featurizer-vectors": {"options": {"left": "vectors.npz", "right": "vectors.npz"}},
}
# These are checked by their own tests, which make the model and the files that they need.
CHECKED_ENTRIES = [entry for entry in Registry().entries if entry.name not in ("text_model", "on_disk")]


@pytest.mark.parametrize("entry", CHECKED_ENTRIES, ids=lambda entry: f"{entry.kind}-{entry.name}")
def test_installed_component_satisfies_contract(entry, tmp_path, monkeypatch):
    key = f"{entry.kind}-{entry.name}"
    if entry.name == "torch_sparse":
        pytest.importorskip("torch_scatter")  # torch_sparse imports only through the backend
    monkeypatch.chdir(tmp_path)
    if key == "featurizer-vectors":
        pair, _ = Data(reader=Demo(entities=150)).load(Registry(), 0, "paper")
        ids = [name for graph in pair.graphs for name in graph.entities]
        np.savez("vectors.npz", ids=ids, vectors=torch.randn(len(ids), 4).numpy())
    check(entry.load(), **CHECK_ARGUMENTS_BY_COMPONENT.get(key, {}))


COMPONENT_SWAPS = [
    (f"{section}.{name}", entry.name)
    for kind, section, names in [
        ("encoder", "encoders", ["structure", "relation", "image"]),
        ("imputer", "imputers", ["structure", "attribute"]),
        ("fusion", "fusions", ["global", "entity"]),
        ("loss", "losses", ["gmi"]),
    ]
    for entry in Registry().get_entries(kind)
    for name in names
]


@pytest.mark.parametrize(("key", "name"), COMPONENT_SWAPS)
def test_swapped_component_trains_or_fails_validation(fit_small_recipe, tmp_path, key, name):
    try:
        run = fit_small_recipe(**{key: name})
    except MMEAError as error:
        assert re.search("needs a graph|view", str(error)) and (
            "'gate'" in str(error) or not key.startswith(("imputers", "losses"))
        )
        assert not (tmp_path / "run" / "log.jsonl").exists() or not (tmp_path / "run" / "log.jsonl").read_text()
    else:
        section, _, entry = key.partition(".")
        assert (
            run.recipe[section][entry]["use"] == name and run.metrics["test"]["mr"] < run.metrics["links"]["test"] / 2
        )
