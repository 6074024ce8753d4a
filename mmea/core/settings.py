"""Read, extend and override recipe settings as plain data, without building or importing any component."""

import re
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from mmea.core.registry import Registry
from mmea.support.errors import MMEAError, unknown

Settings = dict[str, Any]

MAX_FILE_BYTES = 1_000_000
MAX_VALUE_COUNT = 100_000
MAX_NESTING_DEPTH = 20
METADATA_KEYS = ("name", "description", "citation", "published", "plugins")
"""The recipe keys that are ignored when two methods are compared."""
NON_INHERITED_KEYS = ("name", "description", "published")
"""The keys that a recipe does not inherit through `extends`."""
UNMATCHED_NULL = sentinel("UNMATCHED_NULL")
"""A null override of a key that was not set. It means None for an option, and is an error for a dict entry."""


class _UniqueKeyLoader(yaml.SafeLoader):
    """A YAML loader that rejects duplicate keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is repeated", problem_mark=key.start_mark)
            seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes, location: object) -> Any:
    """Parse `text` into data with string keys, within the size limits. Error messages start with `location`."""
    try:
        return _expand_aliases(yaml.load(text, _UniqueKeyLoader), 0, count())
    except RecursionError:
        raise MMEAError(
            f"{location}: nested more than {MAX_NESTING_DEPTH} deep, or more than {MAX_VALUE_COUNT:,} values"
        ) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise MMEAError(f"{location}{line}: {error.problem}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise MMEAError(f"{location}: not YAML text ({str(error).splitlines()[0]})") from error


def _expand_aliases(value: Any, depth: int, value_counter: Iterator[int]) -> Any:
    """Copy `value` recursively, and raise RecursionError at a limit, since aliases can expand exponentially."""
    if depth > MAX_NESTING_DEPTH or next(value_counter) > MAX_VALUE_COUNT:
        raise RecursionError
    if isinstance(value, dict):
        return {str(key): _expand_aliases(item, depth + 1, value_counter) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_aliases(item, depth + 1, value_counter) for item in value]
    return value


def read_yaml(path: Path) -> Settings:
    """Read the YAML file at `path`, which must contain a mapping."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise MMEAError(f"{path}: larger than {MAX_FILE_BYTES:,} bytes")
        settings = parse_yaml(path.read_bytes(), path)
    except OSError as error:
        raise MMEAError(f"{path}: {error.strerror}") from error
    if not isinstance(settings, dict):
        raise MMEAError(f"{path}: {'empty' if settings is None else 'must contain lines of `key: value`'}")
    return settings


def dump_yaml(settings: Settings) -> str:
    """Serialize `settings` as YAML, preserving the key order."""
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=120)


def resolve_recipe_path(
    recipe: str | Path, registry: Registry, directory: Path = Path(), where: str = "--recipe", sweep: bool = False
) -> Path:
    """Return the file for `recipe`: a path relative to `directory`, or else a name in `registry`.

    With `sweep`, a name refers to a sweep file. Error messages start with `where`.
    """
    if (directory / recipe).is_file():
        return (directory / recipe).resolve()
    paths_by_name = registry.list_recipe_files(sweep)
    # Stripping the directories lets a copy of an ablation resolve its `extends: ../umaea.yaml`.
    name = re.sub(r"^(\.\./|recipes/|ablations/|sweeps/)+|\.yaml$", "", str(recipe))
    if name not in paths_by_name:
        raise unknown(where, f"{'sweep' if sweep else 'recipe'} or file", recipe, paths_by_name)
    paths = paths_by_name[name]
    if len(paths) > 1:
        raise MMEAError(f"{where}: several plugins provide a recipe '{name}'. Pass its path: {paths[0]} or {paths[1]}")
    return paths[0].resolve()


def read_recipe(path: Path, registry: Registry, descendants: tuple[Path, ...] = ()) -> Settings:
    """Read the recipe at `path`, merged over the recipe that it extends. `descendants` is for cycle detection."""
    chain = (*descendants, path)
    if path in descendants:
        raise MMEAError(f"{path}: the recipe extends itself ({' -> '.join(file.name for file in chain)})")
    settings = read_yaml(path)
    parent_settings = {}
    if parent := settings.pop("extends", None):
        parent_path = resolve_recipe_path(str(parent), registry, path.parent, f"{path}: extends")
        parent_settings = read_recipe(parent_path, registry, chain)
    if plugin_files := settings.get("plugins"):
        plugin_paths = [str(path.parent / file) for file in to_string_list(plugin_files)]
        settings["plugins"] = parent_settings.get("plugins", []) + plugin_paths
    return merge_settings(
        {key: value for key, value in parent_settings.items() if key not in NON_INHERITED_KEYS}, settings
    )


def read_training_recipe(path: Path, registry: Registry) -> Settings:
    """Read the recipe at `path`, with the default name, schedule and backend of a training recipe."""
    settings = {"name": path.stem, "schedule": "staged", "backend": "torch"} | read_recipe(path, registry)
    # The recipe of a run of `align` or `cluster` records its input files there, which are not options of `Data`.
    if isinstance(data := settings.get("data"), dict) and data.keys() & {"own", "clusters"}:
        del settings["data"]
    return settings


def apply_overrides(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Merge `overrides` into a copy of `settings`, and concatenate their lists of plugin files."""
    plugin_files = to_string_list(settings.get("plugins")) + to_string_list(overrides.get("plugins"))
    plugin_paths = dict.fromkeys(str(Path(file).resolve()) for file in plugin_files)
    return merge_settings(settings, overrides) | {"plugins": list(plugin_paths)}


def to_string_list(value: Any) -> list[str]:
    """Convert `value`, which is a sequence, a single item or empty, to a list of strings."""
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    return [str(value)] if value else []


def join_keys(parent_key: str, name: str) -> str:
    """Return the dotted key of `name` under `parent_key`, which is empty at the top level."""
    return f"{parent_key}.{name}" if parent_key else name


def merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """Merge `overrides`, whose keys may be dotted, recursively into a copy of `base`.

    Selecting a different component discards the options of the previous one.
    """
    merged = dict(base)
    for dotted_key, value in overrides.items():
        key, _, subkey = str(dotted_key).partition(".")
        old, new = merged.get(key), {subkey: value} if subkey else value
        if isinstance(new, Mapping):
            merged[key] = merge_settings(_get_retained_settings(old, new), new)
        elif new is None and key not in merged:
            merged[key] = UNMATCHED_NULL
        elif not (isinstance(old, Mapping) and isinstance(new, str) and new == old.get("use")):
            merged[key] = str(new) if isinstance(new, Path) else new
    return merged


def _get_retained_settings(old: Any, new: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `old` as a mapping, or an empty one if `new` selects a different component."""
    if isinstance(old, str):
        old = {"use": old}
    if isinstance(old, Mapping) and new.get("use", old.get("use")) == old.get("use"):
        return old
    return {}


def describe_first_difference(old: Any, new: Any, key: str = "") -> str | None:
    """Describe the first key under `key` at which the settings `old` and `new` differ, or return None."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return None if old == new else f"{key} is {_summarize_value(old)} there and {_summarize_value(new)} here"
    for name in {**old, **new}:
        if difference := describe_first_difference(old.get(name), new.get(name), join_keys(key, name)):
            return difference
    return f"{key} is in another order" if key == "stages" and list(old) != list(new) else None


def _summarize_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return "set"
    return "unset" if value is None else value
