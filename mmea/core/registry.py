"""Discover plugins, and the components, recipes and data sets that they register."""

import logging
import pkgutil
import runpy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs
import pluggy

from mmea.core import hookspecs
from mmea.core.catalog import Published
from mmea.core.component import Component
from mmea.support.errors import MMEAError, unknown

log = logging.getLogger("mmea")

HOOK_NAME_BY_KIND = {
    "reader": "mmea_readers",
    "featurizer": "mmea_featurizers",
    "encoder": "mmea_encoders",
    "imputer": "mmea_imputers",
    "augmentation": "mmea_augmentations",
    "fusion": "mmea_fusions",
    "loss": "mmea_losses",
    "weighting": "mmea_weightings",
    "schedule": "mmea_schedules",
    "sampler": "mmea_samplers",
    "optimiser": "mmea_optimisers",
    "curve": "mmea_curves",
    "backend": "mmea_backends",
    "matcher": "mmea_matchers",
    "source": "mmea_sources",
    "writer": "mmea_writers",
}
"""The name of the hook that registers each kind of component."""


@contextmanager
def _convert_plugin_errors(description: str) -> Iterator[None]:
    """Convert any exception from plugin code to an MMEAError that starts with `description`."""
    try:
        yield
    except Exception as error:
        raise MMEAError(f"{description} cannot be loaded: {type(error).__name__}: {error}") from error


@attrs.frozen
class ComponentEntry:
    """A registered component, which may not be imported yet."""

    kind: str
    name: str
    plugin: str
    """The module name or file path of the plugin that registered it."""
    target: type | str
    """The class, or its path as "module:Class"."""

    def load(self) -> type[Component]:
        """Import the class, and verify that it is a component of the registered kind."""
        with _convert_plugin_errors(f"{self.kind} '{self.name}' of {self.plugin}"):
            cls = pkgutil.resolve_name(self.target) if isinstance(self.target, str) else self.target
        if not (isinstance(cls, type) and issubclass(cls, Component) and cls.kind == self.kind):
            raise MMEAError(f"'{self.name}' of {self.plugin} is not a subclass of mmea.{self.kind.capitalize()}")
        return cls


class Registry:
    """The components, recipes and data sets of the installed plugins.

    Args:
        files: Paths of `.py` files to load as additional plugins.
        trusting: Whether to import the class paths and plugin files that a recipe names.
    """

    def __init__(self, files: Iterable[str | Path] = (), trusting: bool = False) -> None:
        self.trusting = trusting
        self.entries: list[ComponentEntry] = []
        self.recipe_directories: list[Path] = []
        self.datasets: dict[str, Published] = {}
        self._manager = pluggy.PluginManager("mmea")
        self._manager.add_hookspecs(hookspecs)
        self.hook = self._manager.hook
        for entry_point in sorted(entry_points(group="mmea")):
            package_name = entry_point.dist.name if entry_point.dist else "unknown"
            try:
                with _convert_plugin_errors(f"plugin {entry_point.module} (package {package_name})"):
                    self._register_plugin(entry_point.load(), entry_point.module)
            except MMEAError as error:
                log.warning("%s. Skipping it.", error)
        self.add_files(files)

    def add_files(self, files: Iterable[str | Path]) -> None:
        """Execute each `.py` file in `files` that is not loaded yet, and register it as a plugin."""
        for path in (Path(file).resolve() for file in files):
            if not self._manager.has_plugin(str(path)):
                with _convert_plugin_errors(f"plugin file {path}"):
                    module = ModuleType(path.stem)
                    vars(module).update(runpy.run_path(str(path)))
                    self._register_plugin(module, str(path))

    def _register_plugin(self, plugin: Any, plugin_name: str) -> None:
        version = getattr(plugin, "MMEA_INTERFACE", hookspecs.INTERFACE_VERSION)
        if version != hookspecs.INTERFACE_VERSION:
            raise MMEAError(f"it was written for plugin interface {version}, but this is {hookspecs.INTERFACE_VERSION}")
        for name in dir(plugin):
            if self._manager.parse_hookimpl_opts(plugin, name) is not None and not hasattr(hookspecs, name):
                raise unknown(plugin_name, "hook", name, (hook for hook in dir(hookspecs) if hook.startswith("mmea_")))
        self._manager.register(plugin, plugin_name)
        try:
            self._collect_registrations(plugin, plugin_name)
        except Exception:
            self._manager.unregister(plugin)
            raise

    def _collect_registrations(self, plugin: Any, plugin_name: str) -> None:
        """Call the registration hooks of `plugin` alone, so that each entry and error is attributed to it."""
        other_plugins = [other for other in self._manager.get_plugins() if other is not plugin]

        def call_hook(hook_name: str) -> list[Any]:
            return self._manager.subset_hook_caller(hook_name, other_plugins)()

        entries = [
            ComponentEntry(kind, name, plugin_name, target)
            for kind, hook_name in HOOK_NAME_BY_KIND.items()
            for components in call_hook(hook_name)
            for name, target in components.items()
        ]
        recipe_directories = list(map(Path, call_hook("mmea_recipes")))
        datasets = {**result for result in call_hook("mmea_datasets")}
        for name, dataset in datasets.items():
            if not isinstance(dataset, Published):
                raise MMEAError(f"its data set '{name}' is not an mmea.Published")
            if name in self.datasets:
                raise MMEAError(f"another plugin has already registered the data set '{name}'")
        self.datasets |= datasets
        self.entries += entries
        self.recipe_directories += recipe_directories

    def get_entries(self, kind: str) -> list[ComponentEntry]:
        """Return the entries of the components of `kind`, such as "encoder"."""
        return [entry for entry in self.entries if entry.kind == kind]

    def instantiate_defaults(self, kind: str) -> Iterator[Component]:
        """Yield each component of `kind` with its default options. Skip, with a warning, any that fails to load."""
        for entry in self.get_entries(kind):
            try:
                cls = entry.load()
                with _convert_plugin_errors(f"{kind} '{entry.name}' of {entry.plugin}"):
                    component = cls()
            except MMEAError as error:
                log.warning("%s. Skipping it.", error)
            else:
                yield component

    def resolve_class(self, kind: str, name: str, location: str) -> type[Component]:
        """Return the component class of `kind` for `name`: a registered name, "plugin/name" or a class path.

        Error messages start with the recipe key `location`.
        """
        entries = self.get_entries(kind)
        matches = [entry for entry in entries if name in (entry.name, f"{entry.plugin}/{entry.name}")]
        if len(matches) > 1:
            choices = " or ".join(f"'{entry.plugin}/{name}'" for entry in matches)
            raise MMEAError(f"{location}: several plugins register the {kind} '{name}'. Write {choices}.")
        if matches:
            return matches[0].load()
        error = unknown(location, kind, name, (entry.name for entry in entries))
        if not self.trusting:
            raise MMEAError(f"{error} Code outside installed plugins is imported only with --trust.")
        if "." in name or ":" in name:
            return ComponentEntry(kind, name, location, name).load()
        raise error

    def list_recipe_files(self, sweeps: bool = False) -> dict[str, list[Path]]:
        """Return the paths of the plugins' recipes by name or, with `sweeps`, those of their sweep files."""
        paths_by_name: dict[str, list[Path]] = {}
        for directory in self.recipe_directories:
            for path in [*sorted(directory.glob("*.yaml")), *sorted(directory.glob("*/*.yaml"))]:
                if (path.parent.name == "sweeps") == sweeps:
                    paths_by_name.setdefault(path.stem, []).append(path)
        return paths_by_name
