"""Fixtures that are shared by all tests."""

import os
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest
import torch
from synthetic_data import generate_duplicates, generate_people

import mmea
from mmea.cli import main
from mmea.core.registry import Registry
from mmea.matching.matcher import Task
from mmea.testing import SMALL_OVERRIDES
from mmea.training.model import Model
from mmea.training.pipeline import compute_features
from mmea.training.recipe import load_recipe


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def isolate_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("MMEA_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("MMEA_MIRROR", "none")  # An invalid URL, so that no test downloads by accident.


@pytest.fixture
def float64_default_dtype():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def small_overrides():
    """Overrides that make any recipe run in a fraction of a second."""
    return dict(SMALL_OVERRIDES)


@pytest.fixture
def build_model():
    """Builds a recipe's untrained model on the small demo pair, and returns it with its training links."""

    def set_up(name, **overrides):
        registry = Registry(trusting=True)
        recipe = load_recipe(name, SMALL_OVERRIDES | overrides, registry)
        pair, split = recipe.data.load(registry, 0, "paper")
        model = Model(recipe, compute_features(recipe, pair), Task(pair, split.train, split.valid))
        return model, mmea.Batch(torch.tensor(split.train))

    return set_up


@pytest.fixture(scope="session")
def real_data_directory():
    if "MMEA_DATA" not in os.environ:
        pytest.skip("MMEA_DATA does not name a directory of real data")
    return Path(os.environ["MMEA_DATA"])


@pytest.fixture(scope="session")
def browser():
    """A Chromium instance for the whole session, since Playwright cannot be started twice."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def fit_small_recipe(tmp_path):
    """Fits a recipe on the small demo pair, into the temporary directory `out`."""

    def run_small(recipe="umaea", out="run", **overrides):
        return mmea.fit(recipe, tmp_path / out, **({"device": "cpu"} | SMALL_OVERRIDES | overrides))

    return run_small


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in a temporary directory, and returns its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def cli(line):
        status = main(shlex.split(line))
        return status, *capsys.readouterr()

    return cli


@pytest.fixture(scope="session")
def people_with_duplicates():
    """200 people, of whom 80 have a duplicate, and 30 of those a second one."""
    originals = generate_people(200)
    return pl.concat(
        [
            originals,
            generate_duplicates(originals[:80], "a"),
            generate_duplicates(originals[:30], "b").with_columns(town=None),
        ],
        how="vertical_relaxed",
    )
