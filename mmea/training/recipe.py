"""Recipes: the complete configuration of a method and its data."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs

from mmea.core.builder import build_options, get_component_name, iterate_options
from mmea.core.component import positive
from mmea.core.registry import Registry
from mmea.core.settings import Settings, apply_overrides, read_training_recipe, resolve_recipe_path
from mmea.datasets.loader import Data
from mmea.graphs.components import Featurizer
from mmea.matching.matcher import Matcher, Task
from mmea.matching.method import LogCallback, Method, Solution
from mmea.support.errors import MMEAError, unknown
from mmea.training.featurization import IMAGE_INPUT, IMAGE_KEYS, FeaturizerRunner
from mmea.training.kernels.sparse import Backend, TorchBackend
from mmea.training.parts import Augmentation, Encoder, Fusion, Imputer, Loss, Part, Weighting
from mmea.training.schedule import Schedule, Stage, matches_any_key
lazy from mmea.training.pipeline import train_recipe

TOTAL_WEIGHTING = "total"
"""The entry of `weightings` that combines the losses."""
MODALITY_SECTIONS = ("encoders", "imputers", "augmentations")
PART_SECTIONS = (*MODALITY_SECTIONS, "fusions", "losses", "weightings")


class Recipe(Method):
    """A method, and the data to run it on.

    Args:
        protocol: `strict` ranks all unlinked entities and keeps the best epoch on validation links. `paper` ranks
            the test entities alone and keeps the last epoch.
        epoch_scale: The multiplier of every stage's number of epochs.
        validate_every: Epochs between checks on the validation links.
        width: The width of every modality's embedding.
        precision: The precision of matrix products in a training step. `auto` selects the device's fastest, `float32`
            never rounds them, and `bfloat16` does so on any processor.
    """

    protocol: Literal["strict", "paper"] = "strict"
    epoch_scale: float = positive(default=1.0)
    validate_every: int = positive(default=10)
    width: int = positive(default=300)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    data: Data = attrs.field(factory=Data)
    featurizers: dict[str, Featurizer] = attrs.field(factory=dict)
    encoders: dict[str, Encoder] = attrs.field(factory=dict)
    imputers: dict[str, Imputer] = attrs.field(factory=dict)
    augmentations: dict[str, Augmentation] = attrs.field(factory=dict)
    fusions: dict[str, Fusion] = attrs.field(factory=dict)
    losses: dict[str, Loss] = attrs.field(factory=dict)
    weightings: dict[str, Weighting] = attrs.field(factory=dict)
    stages: dict[str, Stage] = attrs.field(factory=dict)
    schedule: Schedule = attrs.field(factory=Schedule)
    backend: Backend = attrs.field(factory=TorchBackend)
    matcher: Matcher  # declared again, so that it is serialized last

    def __attrs_post_init__(self) -> None:
        self._validate_modalities()
        if self.encoders:
            self._validate_views()
            self._validate_loss_weightings()
            self._validate_stages()
        elif self.matcher.needs_embeddings():
            raise MMEAError(
                f"encoders: there are none, but the matcher '{get_component_name(self.matcher)}' needs embeddings"
            )

    def _validate_modalities(self) -> None:
        for section in MODALITY_SECTIONS:
            for name in getattr(self, section):
                if name not in self.featurizers:
                    raise unknown(f"{section}.{name}", "modality (each needs a featurizer)", name, self.featurizers)
        for key, part in self.parts.items():
            _validate_names(key, "modality", part.mentions(), self.featurizers)
        for name in self.augmentations.keys() & self.encoders.keys():
            if type(encoder := self.encoders[name]).read is Encoder.read:
                raise MMEAError(
                    f"augmentations.{name}: the encoder '{get_component_name(encoder)}' has no `read` of its input"
                )

    def solve(
        self, task: Task, checkpoint: Path | None = None, cache: Path | None = None, report: LogCallback | None = None
    ) -> Solution:
        """Train the encoders on `task`, if there are any, and fit the matcher."""
        # A recipe that is nested in an evidence source keeps the outer recipe's mask.
        runner = task.masking if isinstance(task.masking, FeaturizerRunner) else self.masking
        task = attrs.evolve(task, masking=runner)
        solution = train_recipe(self, task, runner, checkpoint, cache, report) if self.encoders else super().solve(task)
        return attrs.evolve(solution, inputs=sorted({*solution.inputs, *runner.used_inputs}))

    def reads(self) -> set[str]:
        """Return the inputs that any component may read. A featurizer that declares none may read images."""
        may_read_images = any(name in IMAGE_KEYS or not part.inputs() for name, part in self.featurizers.items())
        return super().collect_inputs() | ({IMAGE_INPUT} if may_read_images else set())

    @property
    def parts(self) -> dict[str, Part]:
        """All model parts by recipe key, such as `encoders.image`."""
        return {f"{section}.{name}": part for section in PART_SECTIONS for name, part in getattr(self, section).items()}

    @property
    def masking(self) -> FeaturizerRunner:
        """A new runner that applies this recipe's image mask to featurizers."""
        recipe_keys = {id(part): key for key, part in iterate_options(self) if isinstance(part, Featurizer)}
        return FeaturizerRunner(self.data, self.seed, recipe_keys)

    def is_loss_unavailable(self, loss: Loss, modalities: Collection[str]) -> bool:
        """Return whether `loss` needs a view, such as `embedding.image`, of a modality outside `modalities`."""
        return any("." in view and view.partition(".")[2] not in modalities for view in loss.needs())

    def _validate_views(self) -> None:
        providers = {"embedding": "the encoders"}
        for name, fusion in self.fusions.items():
            for view in fusion.provides():
                if providers.setdefault(view, f"fusions.{name}") != f"fusions.{name}":
                    raise MMEAError(f"fusions.{name}: provides the view '{view}', as {providers[view]} does")
        if not self.losses:
            raise MMEAError("losses: the recipe has none, so there is nothing to train its encoders with")
        required_views = [(f"losses.{name}", view) for name, loss in self.losses.items() for view in loss.needs()]
        for key, view in [*required_views, ("matcher", "joint")]:
            family, _, modality = view.partition(".")
            if family not in providers:
                raise unknown(key, "view (no entry of `fusions` provides it)", family, providers)
            if modality and modality not in self.featurizers:
                raise unknown(key, "modality", modality, self.featurizers)

    def _validate_loss_weightings(self) -> None:
        valid_names = self.weightings.keys() - {TOTAL_WEIGHTING}
        for name, loss in self.losses.items():
            if loss.weighting and loss.weighting not in valid_names:
                raise unknown(f"losses.{name}.weighting", "weighting", loss.weighting, valid_names)

    def _validate_stages(self) -> None:
        if not self.stages:
            raise MMEAError("stages: the recipe has none, so its encoders would never be trained")
        # A stage may name the encoder of a modality that is off, so that removing one stays a single line.
        keys = {*PART_SECTIONS, *self.parts, *(f"{s}.{m}" for s in MODALITY_SECTIONS for m in self.featurizers)}
        switchable = {key for key in keys if matches_any_key(key, ("losses", "imputers", "augmentations"))}
        for name, stage in self.stages.items():
            _validate_names(f"stages.{name}.train", "name", stage.train or (), keys)
            _validate_names(f"stages.{name}.freeze", "name", stage.freeze, keys)
            _validate_names(f"stages.{name}.without", "name", stage.without, switchable)
            _validate_names(f"stages.{name}.needs", "name", stage.needs, self.featurizers)
            for key, sampler in stage.passes.items():
                _validate_names(f"stages.{name}.passes.{key}.losses", "loss", sampler.losses or (), self.losses)
            if not any(stage.trains(key) for key in keys if "." in key):
                raise MMEAError(f"stages.{name}: there is nothing to train, as every part is frozen or off")
            if all(
                matches_any_key(key, stage.without)
                for key in self.parts
                if matches_any_key(key, ("losses", "imputers"))
            ):
                raise MMEAError(f"stages.{name}.without: it turns every loss off")


def _validate_names(key: str, kind: str, names: Collection[str], valid_names: Collection[str]) -> None:
    """Raise an error about the recipe's `key` for the first of `names` that is not in `valid_names`."""
    for name in names:
        if name not in valid_names:
            raise unknown(key, kind, name, valid_names)


def load_recipe(recipe: str | Path, overrides: Mapping[str, Any], registry: Registry) -> Recipe:
    """Read `recipe` by name or path, apply `overrides`, and build and validate it. No data is read."""
    return build_recipe(
        apply_overrides(read_training_recipe(resolve_recipe_path(recipe, registry), registry), overrides), registry
    )


def build_recipe(settings: Settings, registry: Registry) -> Recipe:
    """Build and validate a recipe from `settings`, after importing its plugin files into `registry`."""
    if (files := settings["plugins"]) and not registry.trusting:
        raise MMEAError(f"plugins: {files[0]} is code outside installed plugins, and is imported only with --trust")
    registry.add_files(files)
    if "matcher" not in settings:
        raise MMEAError(f"{settings['name']}: names no matcher. Add one, such as `matcher: csls`, or use `extends:`")
    return build_options(Recipe, settings, registry)
