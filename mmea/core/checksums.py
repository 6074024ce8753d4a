"""Checksums of the code and the input files that a method depends on, used to detect stale runs."""

import ast
import inspect
import os
import sys
import sysconfig
import textwrap
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import attrs

from mmea.core.builder import iterate_options
from mmea.core.component import Options
from mmea.core.settings import read_yaml
from mmea.support.errors import MMEAError

READ_CHUNK_BYTES = 1 << 20
OUTPUT_MARKER_FILES = frozenset({"run.json", "sweep.json", "tune.json"})
"""Names of the files that identify a directory as an output of mmea."""


def compute_dependency_checksums(method: Options) -> dict[str, str]:
    """Return a checksum for each plugin that `method` uses and for each of its options that names a file.

    The keys are stored in `run.json`. The key of a built-in plugin includes mmea's version, so editing the plugin
    invalidates a run, but upgrading mmea does not.
    """
    return compute_module_checksums(method) | _compute_package_checksums(method) | _compute_option_checksums(method)


def find_changed_dependency(stored: Mapping[str, str], current: Mapping[str, str]) -> str | None:
    """Return the first key whose checksum differs between `stored` and `current`, ignoring keys absent from either."""
    return next((key for key, checksum in current.items() if stored.get(key, checksum) != checksum), None)


def compute_module_checksums(method: Options) -> dict[str, str]:
    """Return a checksum of each plugin file of `method`, and of each third-party module that defines a component."""
    sources = defaultdict[str, bytes](bytes)
    for path in map(Path, vars(method)["plugins"]):
        sources[path.name] += path.read_bytes()
    for cls in _get_option_classes(method):
        if _is_builtin(cls.__module__):
            continue
        # A plugin file has no entry in sys.modules, and an interactive session has no source.
        with suppress(KeyError, OSError, TypeError):
            # Of a script, only the class is part of the plugin.
            owner = cls if cls.__module__ == "__main__" else sys.modules[cls.__module__]
            sources[owner.__name__] = inspect.getsource(owner).encode()
    return {name: f"{zlib.crc32(source):08x}" for name, source in sorted(sources.items())}


def _compute_package_checksums(method: Options) -> dict[str, str]:
    """Return a checksum of each plugin's package, of the local modules that it imports and of the files it names."""
    files_by_key = {
        f"the dependencies of {path.name}": _find_source_dependencies([path])
        for path in map(Path, vars(method)["plugins"])
    }
    classes = _get_option_classes(method)
    for package in {cls.__module__.partition(".")[0] for cls in classes} - {"mmea", "__main__"}:
        if _is_builtin(package):
            files_by_key[f"{package} {_get_mmea_version()}"] = _list_module_files(package)
        elif package in sys.modules:
            files_by_key[f"the package {package}"] = _find_source_dependencies(_list_module_files(package))
    for cls in classes:
        if cls.__module__ == "__main__":
            with suppress(OSError, TypeError):
                files = _find_referenced_files(textwrap.dedent(inspect.getsource(cls)), Path())
                files_by_key[f"the dependencies of {cls.__name__}"] = _find_source_dependencies(files)
    return {key: compute_files_checksum(files) for key, files in sorted(files_by_key.items()) if files}


def _compute_option_checksums(method: Options) -> dict[str, str]:
    """Return a checksum for each component option whose value names existing files or directories."""
    checksums = {}
    for key, component in iterate_options(method):
        is_builtin = _is_builtin(type(component).__module__)
        # The fingerprint of the graphs covers what `data` and a built-in reader name.
        if key in ("", "data") or (is_builtin and key == "data.reader"):
            continue
        for field in attrs.fields(type(component)):
            value = getattr(component, field.name, None)
            if not field.init or (is_builtin and value == field.default):
                continue
            if files := [*_list_input_files(Path(text)) for text in _iterate_strings(value)]:
                checksums[f"the file of {key}.{field.name}"] = compute_files_checksum(files)
    return checksums


def _get_option_classes(method: Options) -> set[type]:
    return {
        cls for _, component in iterate_options(method) for cls in type(component).__mro__ if issubclass(cls, Options)
    }


def _iterate_strings(value: Any) -> Iterator[str]:
    """Yield each string and path in `value`, including those nested in lists and mappings."""
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_strings(item)


def _list_input_files(path: Path) -> list[Path]:
    """Return the files in the directory `path`, or `path` itself and, for a recipe, the files that it names."""
    if _is_file(path):
        return _find_source_dependencies([path])
    # Values such as "", "." and "/" are more likely separators than inputs.
    is_input_directory = path.is_dir() and not Path.cwd().is_relative_to(path.resolve())
    return _list_directory_files(path) if is_input_directory else []


def _list_directory_files(directory: Path) -> list[Path]:
    """Return the files under `directory`, except hidden files, bytecode and mmea's outputs."""
    files = []
    for parent, directory_names, file_names in directory.walk():
        if parent != directory and not OUTPUT_MARKER_FILES.isdisjoint(file_names):
            directory_names.clear()
            continue
        directory_names[:] = sorted(name for name in directory_names if not name.startswith((".", "__pycache__")))
        files += [parent / name for name in sorted(file_names) if not name.startswith(".")]
    return list(filter(_is_file, files))


def _list_module_files(name: str) -> list[Path]:
    """Return the files of the top-level module or package `name`, without importing it."""
    try:
        spec = find_spec(name)
    except ImportError, ValueError:
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [*_list_directory_files(Path(location)) for location in spec.submodule_search_locations]
    return [Path(spec.origin)] if spec.has_location and spec.origin else []


def _find_source_dependencies(paths: Iterable[Path]) -> list[Path]:
    """Return `paths`, and recursively the files that the Python sources and recipes among them refer to."""
    files = list(dict.fromkeys(path.resolve() for path in paths))
    visited = set(files)
    for path in files:  # The list grows during the iteration.
        referenced = []
        with suppress(MMEAError, OSError, SyntaxError, ValueError):
            if path.suffix == ".py":
                referenced = _find_referenced_files(path.read_bytes(), path.parent)
            elif path.suffix == ".yaml":
                referenced = _resolve_file_names(_iterate_strings(read_yaml(path)), path.parent)
        files += [file for file in dict.fromkeys(referenced) if file not in visited]
        visited.update(referenced)
    return files


def _find_referenced_files(source: str | bytes, directory: Path) -> list[Path]:
    """Return the local modules that the Python `source` imports, and the files that its string literals name."""
    literals, module_names = [], []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Constant(value=str(text)):
                literals.append(text)
            case ast.Import(names=aliases):
                module_names += [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(name), level=0):
                module_names.append(name)
    packages = dict.fromkeys(name.partition(".")[0] for name in module_names)
    module_files = [*_list_module_files(package) for package in packages if _is_local_module(package)]
    return _resolve_file_names(literals, directory) + [path.resolve() for path in module_files]


def _resolve_file_names(names: Iterable[str], directory: Path) -> list[Path]:
    """Return the existing files that `names` denote, relative to `directory` or to the working directory."""
    return [path.resolve() for name in names for path in (directory / name, Path(name)) if _is_file(path)]


def _is_file(path: Path) -> bool:
    """Return whether `path` is a readable regular file. It may be arbitrary text."""
    return path.is_file() and os.access(path, os.R_OK)


def _is_local_module(name: str) -> bool:
    """Return whether the top-level module `name` is outside mmea, the standard library and site-packages."""
    if _is_builtin(name) or name in sys.stdlib_module_names or name == "__main__":
        return False
    spec = find_spec(name)
    location = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    library_directory_names = {Path(sysconfig.get_path("purelib")).name, "dist-packages"}
    return bool(location and library_directory_names.isdisjoint(Path(location).parts))


def compute_files_checksum(paths: Iterable[Path]) -> str:
    """Return a checksum of the contents of the files at `paths`, in that order."""
    checksums = []
    for path in paths:
        status = path.stat()
        checksums.append(_compute_file_checksum(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return f"{zlib.crc32(repr(checksums).encode()):08x}"


@lru_cache(maxsize=4096)
def _compute_file_checksum(path: Path, *cache_key: int) -> int:
    """Return the CRC-32 of the file at `path`. It is read again only if `cache_key` changes."""
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(READ_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _is_builtin(module_name: str) -> bool:
    return module_name.partition(".")[0] in _get_builtin_packages()


@cache
def _get_builtin_packages() -> set[str]:
    return {entry_point.module.partition(".")[0] for entry_point in distribution("mmea").entry_points}


@cache
def _get_mmea_version() -> str:
    return distribution("mmea").version
