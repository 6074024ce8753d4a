"""The command `mmea plugins`."""

import inspect
from typing import Any

import attrs

from mmea.core.builder import get_default_settings
from mmea.core.registry import HOOK_NAME_BY_KIND, ComponentEntry, Registry
from mmea.support.console import print_table
from mmea.support.errors import MMEAError, convert_system_errors, unknown


@attrs.frozen
class ComponentInfo:
    """The description of an installed component."""

    kind: str
    name: str
    origin: str
    """The plugin that registered the component."""
    options: dict[str, Any]
    """The default value of each option, or "required"."""
    doc: str
    """The docstring of the component, or the error message if it cannot be loaded."""


@convert_system_errors()
def plugins(name: str | None = None) -> list[ComponentInfo]:
    """List the installed components, each with its kind, origin and options.

    Args:
        name: A kind, component name or plugin name to filter by.
    """
    entries = sorted(Registry().entries, key=lambda entry: list(HOOK_NAME_BY_KIND).index(entry.kind))
    matching_entries = [entry for entry in entries if name in (None, entry.kind, entry.name, entry.plugin)]
    if not matching_entries:
        raise unknown("plugins", "kind or component", name, {*HOOK_NAME_BY_KIND, *(entry.name for entry in entries)})
    return [_get_component_info(entry) for entry in matching_entries]


def _get_component_info(entry: ComponentEntry) -> ComponentInfo:
    try:
        cls = entry.load()
    except MMEAError as error:
        return ComponentInfo(entry.kind, entry.name, entry.plugin, {}, str(error))
    options = {field.name: "required" for field in attrs.fields(cls) if field.init} | get_default_settings(cls)
    return ComponentInfo(entry.kind, entry.name, entry.plugin, options, inspect.getdoc(cls) or "")


def show(components: list[ComponentInfo]) -> None:
    """Print a table of `components`, and the full docstring if there is only one."""
    print_table(["kind", "name", "origin", "options", "description"], map(_format_row, components))
    if len(components) == 1:
        print(f"\n{components[0].doc}")


def _format_row(component: ComponentInfo) -> list[str]:
    # A group of options would fill the table. `mmea recipes show` prints its values.
    shown = {name: "{...}" if isinstance(value, dict) and value else value for name, value in component.options.items()}
    options = ", ".join(f"{name}={default}" for name, default in shown.items())
    return [component.kind, component.name, component.origin, options, component.doc.partition("\n")[0]]
