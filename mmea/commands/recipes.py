"""The command `mmea recipes`."""

from pathlib import Path
from typing import Any, Literal

from mmea.core.registry import Registry
from mmea.core.settings import dump_yaml, read_yaml, resolve_recipe_path
from mmea.support.console import print_table
from mmea.support.errors import MMEAError, convert_system_errors
lazy from mmea.core.builder import serialize_options
lazy from mmea.support.files import validate_output_path, write_text
lazy from mmea.training.recipe import load_recipe


@convert_system_errors()
def recipes(
    action: Literal["list", "show", "copy", "validate"] = "list",
    recipe: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    trust: bool = False,
    **overrides: Any,
) -> dict[str, str] | str:
    """List the installed recipes, show one with all defaults, copy one, or validate one without reading data.

    Args:
        action: From Python, `list` returns the descriptions by name, and the other actions return text.
        recipe: The name or path of a recipe.
        out: The destination of `copy`; by default the current directory.
        overwrite: Replace `out` if it exists.
        trust: Import the class paths and plugin files that the recipe names.
        overrides: For `show` and `validate`, any key of the recipe, nested or dotted.
    """
    registry = Registry(trusting=trust)
    if overrides and action in ("list", "copy"):
        raise MMEAError(f"--{next(iter(overrides))}: unknown option of `recipes {action}`")
    if action == "list":
        paths_by_name = registry.list_recipe_files()
        return {name: str(read_yaml(paths[0]).get("description", "")) for name, paths in paths_by_name.items()}
    if recipe is None:
        raise MMEAError(f"recipes {action}: name a recipe, as in `mmea recipes {action} umaea`")
    if action == "copy":
        return _copy_recipe(resolve_recipe_path(recipe, registry), Path(out or "."), overwrite)
    method = load_recipe(recipe, overrides, registry)
    return dump_yaml(serialize_options(method)).rstrip() if action == "show" else f"{recipe} is valid"


def _copy_recipe(source: Path, destination: Path, overwrite: bool) -> str:
    if destination.is_dir():
        destination /= source.name
    validate_output_path(destination, overwrite)
    write_text(destination, source.read_text())
    return f"Copied to {destination}"


def show(result: dict[str, str] | str) -> None:
    """Print `result`, as a table if it is the list of recipes."""
    if isinstance(result, str):
        print(result)
    else:
        print_table(["recipe", "description"], result.items())
