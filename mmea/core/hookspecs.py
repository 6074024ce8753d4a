"""The specifications of all plugin hooks.

A registration hook returns components by name, each as a class or as the string "module:Class",
which defers the import.
"""

# mypy: disable-error-code="empty-body"
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pluggy

from mmea.core.catalog import Published

INTERFACE_VERSION = 1
"""The version of the plugin interface. A plugin module may declare the version that it targets as MMEA_INTERFACE."""

hookspec = pluggy.HookspecMarker("mmea")
hookimpl = pluggy.HookimplMarker("mmea")
"""The decorator that marks a plugin function as the implementation of the hook with the same name."""

Components = Mapping[str, type | str]
"""The return type of a registration hook: classes, or "module:Class" strings, by component name."""


@hookspec
def mmea_readers() -> Components:
    """Return readers by name, which parse files into graphs and links."""


@hookspec
def mmea_featurizers() -> Components:
    """Return featurizers by name, which compute one modality's input from the graphs."""


@hookspec
def mmea_encoders() -> Components:
    """Return encoders by name, which map one modality's input to embeddings."""


@hookspec
def mmea_imputers() -> Components:
    """Return imputers by name, which supply values for the entities that lack a modality."""


@hookspec
def mmea_augmentations() -> Components:
    """Return augmentations by name, which perturb an encoder's input during training."""


@hookspec
def mmea_fusions() -> Components:
    """Return fusion modules by name, which combine the modalities' embeddings into named views."""


@hookspec
def mmea_losses() -> Components:
    """Return losses by name, which compute named terms from the views of a batch."""


@hookspec
def mmea_weightings() -> Components:
    """Return weightings by name, which reduce named loss terms to a scalar."""


@hookspec
def mmea_schedules() -> Components:
    """Return schedules by name, which select the training stages and their links."""


@hookspec
def mmea_samplers() -> Components:
    """Return samplers by name, which produce the batches of an epoch."""


@hookspec
def mmea_optimisers() -> Components:
    """Return optimisers by name, which update parameters from gradients."""


@hookspec
def mmea_curves() -> Components:
    """Return curves by name, which decay the learning rate during a stage."""


@hookspec
def mmea_backends() -> Components:
    """Return backends by name, which implement edge softmax and sparse aggregation."""


@hookspec
def mmea_matchers() -> Components:
    """Return matchers by name, which score entity pairs."""


@hookspec
def mmea_sources() -> Components:
    """Return evidence sources by name, which compute features of candidate pairs."""


@hookspec
def mmea_writers() -> Components:
    """Return writers by name, which write links to files."""


@hookspec
def mmea_recipes() -> Path:
    """Return a directory of YAML recipes, which become usable by name."""


@hookspec
def mmea_datasets() -> Mapping[str, Published]:
    """Return published data sets by name."""


@hookspec
def mmea_epoch_ended(record: dict[str, Any], folder: Path, step: int) -> None:
    """Handle the new log `record` of the run in the directory `folder`. `step` is its line number, from 1."""


@hookspec
def mmea_run_ended(folder: Path, metrics: dict[str, Any]) -> None:
    """Handle the end of the run in the directory `folder`, after its `metrics` are written."""
