"""Selection of a writer for each output file, validation of output paths, and writing."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mmea.core.builder import build_options
from mmea.core.registry import Registry
from mmea.graphs.components import Writer
from mmea.support.errors import MMEAError, unknown
from mmea.support.files import validate_output_path, write_atomically


def select_writer(path: Path, registry: Registry, overwrite: bool) -> Writer:
    """Return the writer for the suffix of `path`. An existing file is an error unless `overwrite` is set."""
    validate_output_path(path, overwrite)
    writers = [writer for writer in registry.instantiate_defaults("writer") if isinstance(writer, Writer)]
    writer_by_suffix = {suffix: writer for writer in writers for suffix in writer.suffixes}
    matching_suffixes = [suffix for suffix in writer_by_suffix if path.name.lower().endswith(suffix)]
    if not matching_suffixes:
        raise unknown("--out", "file extension", path.suffix, writer_by_suffix)
    return writer_by_suffix[max(matching_suffixes, key=len)]


def select_writers(
    registry: Registry, out: str | Path | None, review: str | Path | None, writer_settings: Any, overwrite: bool
) -> dict[Path, Writer]:
    """Return the writers of `out` and `review`, by path. `writer_settings`, if any, build that of `out`."""
    if review and Path(review).suffix.lower() not in (".html", ".htm"):
        raise MMEAError(f"--review: {review} must end in .html")
    writers = {}
    if out and writer_settings:
        validate_output_path(Path(out), overwrite)
        writers[Path(out)] = build_options(Writer, writer_settings, registry, "writer")  # type: ignore[type-abstract]
    for path in (Path(path) for path in (out, review) if path):
        if path.is_dir():
            raise MMEAError(f"{path}: is a directory, but an output must be a file")
        writers[path] = writers.get(path) or select_writer(path, registry, overwrite)
    return writers


def validate_output_paths(output_paths: Iterable[Path], inputs: Iterable[Any]) -> None:
    """Raise `MMEAError` if one of `output_paths` is one of `inputs`, or a file directly inside one."""
    input_paths = [Path(source) for source in inputs if isinstance(source, str | Path)]
    input_paths += [*path.glob("[!.]*") for path in input_paths if path.is_dir()]
    for path in filter(Path.exists, output_paths):
        if any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
            raise MMEAError(f"{path} is one of the inputs, and is not replaced. Write to another file.")


def write_outputs(write_by_path: Mapping[Path, Callable[[Path], None]], overwrite: bool) -> None:
    """Call each function of `write_by_path` on a temporary file, and replace the paths once all have succeeded."""
    for path in write_by_path:
        path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for path, write in write_by_path.items():
            validate_output_path(path, overwrite)  # it may have been created since the writer was selected
            write(stack.enter_context(write_atomically(path)))
