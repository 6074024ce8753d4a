"""A contract test for components, for use in a plugin's test suite: `check(MyLoss)`."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from mmea.commands.evaluate import evaluate
from mmea.core.builder import build_options, serialize_options
from mmea.core.component import Component
from mmea.core.registry import Registry
from mmea.core.settings import Settings, merge_settings
from mmea.experiment import fit
from mmea.graphs.components import Writer
from mmea.matching.matcher import Task
from mmea.runs.directory import Run
from mmea.support.files import read_arrays
from mmea.training.model import Model
from mmea.training.pipeline import compute_features
from mmea.training.recipe import load_recipe

SMALL_OVERRIDES = {
    "data.reader": {"use": "demo", "entities": 150},
    "width": 16,
    "epoch_scale": 0.02,
    "protocol": "paper",
}
"""Overrides with which a recipe runs in a fraction of a second."""

TEST_SLOT_BY_KIND: dict[str, tuple[str, str]] = {
    "featurizer": ("mclea", "featurizers.attribute"),
    "encoder": ("mclea", "encoders.structure"),
    "imputer": ("umaea", "imputers.image"),
    "augmentation": ("mclea", "augmentations.attribute"),
    "fusion": ("mclea", "fusions.global"),
    "loss": ("umaea", "losses.checked"),
    "weighting": ("umaea", "weightings.modalities"),
    "schedule": ("umaea", "schedule"),
    "sampler": ("msnea", "stages.1.passes.checked"),
    "optimiser": ("mclea", "stages.1.optimiser"),
    "curve": ("mclea", "stages.1.curve"),
    "backend": ("mclea", "backend"),
    "matcher": ("mclea", "matcher"),
    "source": ("evidence", "matcher.sources.checked"),
}
"""The default (recipe, key) at which a component of each kind is tested."""


def check(cls: type[Component], options: Settings | None = None, at: str | None = None, **overrides: Any) -> None:
    """Assert that the component class `cls` satisfies the contract of its kind.

    It must have a docstring, and its options must round-trip through serialization. Except for a reader, it must also
    run deterministically in a small recipe on the demo pair, and embed an entity independently of its batch. A
    featurizer must respect the image mask.

    Args:
        cls: The component class.
        options: Its options, if not the defaults.
        at: The recipe key to test it at, such as `encoders.image`.
        overrides: Other overrides of the recipe; `recipe` selects a different recipe.
    """
    registry = Registry(trusting=True)
    settings = {"use": cls, **(options or {})}
    assert cls.__doc__, "it has no docstring, which `mmea plugins` shows"
    component = build_options(cls, settings, registry, cls.kind)
    stored = serialize_options(component)
    assert serialize_options(build_options(cls, stored | {"use": cls}, registry)) == stored, (
        "its options change when they are stored"
    )
    with tempfile.TemporaryDirectory() as directory:
        if isinstance(component, Writer):
            _check_writer(component, Path(directory) / f"links{component.suffixes[0]}")
        elif cls.kind in TEST_SLOT_BY_KIND:
            recipe, key = TEST_SLOT_BY_KIND[cls.kind]
            recipe = overrides.pop("recipe", recipe)
            changes = merge_settings(SMALL_OVERRIDES, {at or key: settings} | overrides)
            _check_determinism(lambda name: fit(recipe, Path(directory) / name, device="cpu", **changes).folder)
            _check_batch_independence(recipe, changes, registry)
        if cls.kind == "featurizer":
            _check_image_mask(settings, registry)


def _check_image_mask(settings: Settings, registry: Registry) -> None:
    recipe = load_recipe(
        "mclea", merge_settings(SMALL_OVERRIDES, {"featurizers.image": settings, "data.image_ratio": 0}), registry
    )
    pair, _ = recipe.data.load(registry, recipe.seed, recipe.protocol)
    assert "image" not in compute_features(recipe, pair), "its features escape the image mask at data.image_ratio 0"


def _check_writer(writer: Writer, path: Path) -> None:
    columns = {side: [f"http://example.org/{side}/{name}"] for side, name in (("left", "007"), ("right", "NA"))}
    writer.write(pl.DataFrame(columns | {"confidence": [0.9]}), path)
    assert path.stat().st_size, "it wrote nothing"


def _check_determinism(fit_recipe: Callable[[str], Path]) -> None:
    first_directory, second_directory = fit_recipe("first"), fit_recipe("second")
    states = [read_arrays(directory / "matcher.npz") for directory in (first_directory, second_directory)]
    np.testing.assert_equal(states[0], states[1], err_msg="the same seed gave different results")
    recomputed_metrics = evaluate(first_directory, device="cpu", trust=True)["test"]
    stored_metrics = Run(first_directory).metrics["test"]
    assert recomputed_metrics == stored_metrics, "its metrics change when the run is reloaded"


def _check_batch_independence(name: str, changes: Settings, registry: Registry) -> None:
    recipe = load_recipe(name, changes, registry)
    if recipe.encoders:
        pair, split = recipe.data.load(registry, recipe.seed, recipe.protocol)
        model = Model(recipe, compute_features(recipe, pair), Task(pair, split.train, split.valid))
        all_rows = torch.arange(len(pair))
        batch_rows = torch.tensor([len(pair) - 1, 3, 3, 0])
        all_embeddings, batch_embeddings = (
            model.build_views(entities)["joint"].tensor for entities in (all_rows, batch_rows)
        )
        assert torch.allclose(batch_embeddings, all_embeddings[batch_rows], atol=1e-5), (
            "an entity's embedding depends on the rest of its batch"
        )
