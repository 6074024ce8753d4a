"""Expansion of a sweep file into the recipe of each run."""

from collections.abc import Iterator, Mapping
from functools import cache, reduce
from itertools import islice
from pathlib import Path
from typing import Any

import attrs

from mmea.core.registry import Registry
from mmea.core.settings import (
    Settings,
    apply_overrides,
    parse_yaml,
    read_training_recipe,
    read_yaml,
    resolve_recipe_path,
    to_string_list,
)
from mmea.support.errors import MMEAError, unknown

MAX_RUN_COUNT = 20_000
SWEEP_FILE_KEYS = ("description", "settings", "grid")
DEFAULT_RECIPE = "umaea"

Combination = tuple[dict[str, Any], list[Settings]]
"""A label for each axis, and the recipe overrides that the labels denote."""


@attrs.frozen
class Point:
    """One combination of a grid's axis values."""

    labels: dict[str, Any]
    """The label of its value on each axis."""
    settings: Settings
    """Its complete recipe."""

    def __str__(self) -> str:
        return ", ".join(str(label) if axis == "recipe" else f"{axis} {label}" for axis, label in self.labels.items())


@attrs.define
class Grid:
    """The sweep file at `path`."""

    path: Path
    registry: Registry
    content: Settings = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.content = read_yaml(self.path)
        if unknown_keys := self.content.keys() - SWEEP_FILE_KEYS:
            raise unknown(str(self.path), "key", unknown_keys.pop(), SWEEP_FILE_KEYS)
        if not self.content.get("grid"):
            raise MMEAError(f"{self.path}: has no `grid` of axes, such as `grid: {{seed: [0, 1, 2]}}`")

    @property
    def axis_names(self) -> set[str]:
        """The names of all axes, including those of nested grids."""
        return self._collect_axis_names(self.content["grid"])

    def expand_points(self, overrides: Mapping[str, Any]) -> list[Point]:
        """Return every point of the grid.

        A key of `overrides` that names an axis replaces its values, or selects among its named values. Any other key
        applies to every point.
        """
        axis_overrides = {key: overrides[key] for key in self.axis_names & overrides.keys()}
        recipe_overrides = {key: value for key, value in overrides.items() if key not in axis_overrides}
        common_settings = self._resolve_paths(self._require_mapping(self.content.get("settings"), "settings"))
        combinations = list(islice(self._expand_grid(self.content["grid"], axis_overrides), MAX_RUN_COUNT + 1))
        if len(combinations) > MAX_RUN_COUNT:
            raise MMEAError(f"{self.path}: the grid has more than {MAX_RUN_COUNT:,} runs")
        read_cached_recipe = cache(self._read_recipe)
        points = []
        for labels, changes in combinations:
            layers = [dict(layer) for layer in (common_settings, *changes, recipe_overrides)]
            recipe_names = [DEFAULT_RECIPE, *(str(layer.pop("recipe")) for layer in layers if "recipe" in layer)]
            settings = reduce(apply_overrides, layers, read_cached_recipe(recipe_names[-1]))
            recipe_label = {"recipe": str(settings["name"])} if "recipe" in labels else {}
            points.append(Point(labels | recipe_label, settings))
        if len({str(point) for point in points}) < len(points):
            raise MMEAError(f"{self.path}: an axis lists a value twice, or two recipes with the same name")
        return points

    def _read_recipe(self, name: str) -> Settings:
        return read_training_recipe(
            resolve_recipe_path(name, self.registry, where=f"{self.path}: recipe"), self.registry
        )

    def _collect_axis_names(self, grid: Any) -> set[str]:
        axes = self._require_mapping(grid, "grid")
        variants = [*values.values() for values in axes.values() if isinstance(values, dict)]
        nested_grids = [variant.get("grid") for variant in variants if isinstance(variant, dict)]
        return set(axes).union(*map(self._collect_axis_names, nested_grids))

    def _expand_grid(self, grid: Any, axis_overrides: Mapping[str, Any]) -> Iterator[Combination]:
        axes = self._require_mapping(grid, "grid")
        if not axes:
            yield {}, []
            return
        (axis, values), *other_axes = axes.items()
        for labels, changes in self._expand_axis(axis, values, axis_overrides):
            for other_labels, other_changes in self._expand_grid(dict(other_axes), axis_overrides):
                yield labels | other_labels, changes + other_changes

    def _expand_axis(self, axis: str, values: Any, axis_overrides: Mapping[str, Any]) -> Iterator[Combination]:
        selection = axis_overrides.get(axis, values)
        if selection in ([], {}) or values is None:
            raise MMEAError(f"{self.path}: the axis '{axis}' is empty")
        if isinstance(values, dict):
            for name in selection if isinstance(selection, dict) else to_string_list(selection):
                yield from self._expand_named_value(axis, name, values, axis_overrides)
            return
        is_overridden = axis in axis_overrides
        if is_overridden and isinstance(selection, str):
            selection = parse_yaml(selection, f"--{axis}")
        for value in selection if isinstance(selection, list | tuple) else [selection]:
            label = value if isinstance(value, int | float | None) else str(value)
            change = {axis: value} if is_overridden else self._resolve_paths({axis: value})
            yield {axis: label}, [change]

    def _expand_named_value(
        self, axis: str, name: Any, values: dict[Any, Any], axis_overrides: Mapping[str, Any]
    ) -> Iterator[Combination]:
        if name not in values:
            raise unknown(f"--{axis}", "value", name, values)
        defaults = {"recipe": name, "name": name} if axis == "recipe" else {}
        changes = defaults | self._require_mapping(values[name], f"{axis}: {name}")
        for labels, nested_changes in self._expand_grid(changes.pop("grid", None), axis_overrides):
            yield {axis: name} | labels, [self._resolve_paths(changes), *nested_changes]

    def _resolve_paths(self, changes: Settings) -> Settings:
        """Return `changes` with the recipe, plugin and data paths resolved against the sweep file's directory."""
        resolved = dict(changes)
        for key in changes.keys() & {"recipe", "data.source"}:
            resolved[key] = self._resolve_path(changes[key])
        if "plugins" in changes:
            resolved["plugins"] = [self._resolve_path(file) for file in to_string_list(changes["plugins"])]
        if isinstance(data := changes.get("data"), dict) and "source" in data:
            resolved["data"] = data | {"source": self._resolve_path(data["source"])}
        return resolved

    def _resolve_path(self, name: Any) -> Any:
        path = self.path.parent / str(name)
        return str(path) if path.exists() else name

    def _require_mapping(self, value: Any, key: str) -> Settings:
        if not isinstance(value, dict | None):
            raise MMEAError(f"{self.path}: {key}: expected `key: value` settings, but found '{value}'")
        return value or {}
