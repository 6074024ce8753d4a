"""`sweep.json`, the list of the runs in a sweep directory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from mmea.support.errors import MMEAError
from mmea.support.files import lock_directory, read_json, write_text

FORMAT_VERSION = 1
MANIFEST_FILE_NAME = "sweep.json"

Manifest = dict[str, Any]
"""A sweep's `name`, `description`, data `checksums` and `runs`. Each run has a `folder`, a `point` and an `error`."""


def read_manifest(sweep_directory: Path) -> Manifest:
    """Read and validate the manifest in `sweep_directory`."""
    path = sweep_directory / MANIFEST_FILE_NAME
    manifest = read_json(path, FORMAT_VERSION)
    match manifest:
        case {"name": str(), "runs": list(entries)} if all(map(_is_valid_run_entry, entries)):
            return manifest
    raise MMEAError(f"{path}: damaged. Delete it and repeat the sweep, which keeps the finished runs.")


def _is_valid_run_entry(entry: Any) -> bool:
    match entry:
        case {"folder": str(relative_path), "point": dict(), "error": str() | None}:
            path = PurePosixPath(relative_path)
            return path.parent == PurePosixPath("runs") and path.name != ".."
    return False


def write_manifest(sweep_directory: Path, manifest: Manifest) -> None:
    """Write `manifest` atomically to `sweep_directory`."""
    content = json.dumps(manifest | {"format": FORMAT_VERSION}, default=str)
    write_text(sweep_directory / MANIFEST_FILE_NAME, content + "\n")


@contextmanager
def lock_sweep_directory(sweep_directory: Path, name: str) -> Iterator[Manifest]:
    """Lock `sweep_directory` for the sweep `name`, and yield its existing manifest or an empty one."""
    if (sweep_directory / "run.json").exists():
        raise MMEAError(f"--out {sweep_directory}: contains a run, not a sweep. Choose another directory.")
    with lock_directory(sweep_directory, "sweep"):
        has_manifest = (sweep_directory / MANIFEST_FILE_NAME).exists()
        manifest = read_manifest(sweep_directory) if has_manifest else {"name": name, "runs": []}
        if manifest["name"] != name:
            raise MMEAError(
                f"--out {sweep_directory}: contains another sweep, '{manifest['name']}'. Choose another directory."
            )
        yield manifest
