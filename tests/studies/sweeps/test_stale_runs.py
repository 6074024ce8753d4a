"""Test that a run is repeated when an input file or the code of a plugin changes."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import mmea
from mmea.core.checksums import compute_dependency_checksums, find_changed_dependency
from mmea.core.registry import Registry
from mmea.studies.sweeps.manifest import read_manifest
from mmea.testing import SMALL_OVERRIDES
from mmea.training.recipe import load_recipe

PLUGIN_SOURCE = """
import numpy as np
import mmea
from {helper} import SCALE

class Stored(mmea.Featurizer):
    path: str = "first.npy"

    def __call__(self, pair):
        values = np.load(self.path)[: len(pair)] + SCALE * np.load("offset.npy")
        return mmea.Features(values.astype(np.float32), np.ones(len(pair), bool))

@mmea.hookimpl
def mmea_featurizers():
    return {{"stored": Stored}}
"""


def write_vectors(path, seed):
    np.save(path, np.random.default_rng(seed).normal(size=(2000, 4)))


@pytest.fixture(params=["package", "file"])
def settings(request, tmp_path, monkeypatch):
    """Create a featurizer plugin as a package or as a single file, and return recipe overrides that use it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    write_vectors("first.npy", 0)
    write_vectors("given.npy", 1)
    np.save("offset.npy", np.zeros(4))
    Path("lab").mkdir()
    Path("lab/__init__.py").touch()
    Path("lab/constants.py").write_text("SCALE = 1\n")
    Path("lab/parts.py" if request.param == "package" else "parts.py").write_text(
        PLUGIN_SOURCE.format(helper="lab.constants")
    )
    if request.param == "package":
        yield SMALL_OVERRIDES | {"featurizers.image": {"use": "lab.parts:Stored", "path": "given.npy"}}
    else:
        yield SMALL_OVERRIDES | {"featurizers.image": {"use": "stored", "path": "given.npy"}, "plugins": ["parts.py"]}
    for name in ("lab", "lab.parts", "lab.constants"):
        sys.modules.pop(name, None)


def run_sweep(settings, **overrides):
    Path("study.yaml").write_text(yaml.safe_dump({"settings": settings | {"recipe": "eva"}, "grid": {"seed": [0, 1]}}))
    result = mmea.sweep("study.yaml", out="out", device="cpu", **overrides)
    assert not result.failed
    return result.runs


def test_sweep_reruns_after_input_file_is_replaced(settings):
    original_runs = run_sweep(settings)
    assert run_sweep(settings) == original_runs

    write_vectors("given.npy", 2)
    (new_run,) = run_sweep(settings, seed=0)
    expected_metrics = mmea.fit("eva", "fresh", device="cpu", **settings).metrics["test"]
    assert mmea.Run.open(new_run).metrics["test"] == expected_metrics
    assert mmea.Run.open(original_runs[0]).metrics["test"] != expected_metrics
    assert [entry["folder"] for entry in read_manifest(Path("out"))["runs"]] == [f"runs/{new_run.name}"]

    write_vectors("given.npy", 1)
    assert run_sweep(settings) == original_runs


def test_fit_rejects_run_directory_after_input_file_is_replaced(settings):
    mmea.fit("eva", "run", device="cpu", **settings)
    write_vectors("given.npy", 2)
    with pytest.raises(mmea.MMEAError, match=r"featurizers\.image\.path has changed"):
        mmea.fit("eva", "run", device="cpu", **settings)


@pytest.mark.parametrize("changed_file", ["lab/constants.py", "offset.npy", "given.npy"])
def test_checksums_cover_imported_modules_and_named_files(settings, changed_file):
    method = load_recipe("eva", settings, Registry(trusting=True))
    original_checksums = compute_dependency_checksums(method)
    Path("notes.txt").write_text("Unrelated.")
    assert compute_dependency_checksums(method) == original_checksums
    with Path(changed_file).open("ab") as file:
        file.write(b"\n")
    assert find_changed_dependency(original_checksums, compute_dependency_checksums(method))


def test_checksums_cover_edited_builtin_plugin(tmp_path, monkeypatch):
    method = load_recipe("umaea", {}, Registry())
    spec = sys.modules["mmea_umaea"].__spec__
    original_checksums = compute_dependency_checksums(method)
    copy = shutil.copytree(spec.submodule_search_locations[0], tmp_path / "copy")
    monkeypatch.setattr(spec, "submodule_search_locations", [str(copy)])
    assert compute_dependency_checksums(method) == original_checksums
    (copy / "__init__.py").write_text("")
    assert find_changed_dependency(original_checksums, compute_dependency_checksums(method)).startswith("mmea_umaea")


def test_fit_uses_new_default_directory_after_input_file_is_replaced(settings):
    original_run = mmea.fit("eva", device="cpu", **settings)
    write_vectors("given.npy", 2)
    new_run = mmea.fit("eva", device="cpu", **settings)
    assert new_run.folder != original_run.folder
    assert new_run.metrics["test"] != original_run.metrics["test"]
    assert mmea.fit("eva", device="cpu", **settings).folder == new_run.folder
