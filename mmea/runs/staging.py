"""Atomic replacement of several files of one directory.

New files are written to a staging subdirectory. Renaming it is the commit point: from then on, readers prefer its
files, and the next writer moves any that a killed process left there.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

STAGING_DIRECTORY_NAME = ".staging"
COMMITTED_DIRECTORY_NAME = ".committed"
DELETION_MARKER_SUFFIX = ".deleted"


def resolve_path(directory: Path, name: str) -> Path:
    """Return the path of the last committed version of the file `name` in `directory`."""
    committed_path = directory / COMMITTED_DIRECTORY_NAME / name
    is_pending = committed_path.exists() or committed_path.with_name(name + DELETION_MARKER_SUFFIX).exists()
    return committed_path if is_pending else directory / name


def discard_staged_files(directory: Path) -> None:
    """Delete the staging subdirectory of `directory`, if there is one."""
    staging_directory = directory / STAGING_DIRECTORY_NAME
    if staging_directory.exists():
        shutil.rmtree(staging_directory)


def commit_staged_files(directory: Path, deleted_names: Iterable[str] = ()) -> None:
    """Replace the files of `directory` with the staged ones, and delete `deleted_names`, as one atomic step."""
    staging_directory = directory / STAGING_DIRECTORY_NAME
    for name in deleted_names:
        (staging_directory / (name + DELETION_MARKER_SUFFIX)).touch()
    for path in staging_directory.iterdir():
        if (replaced_path := directory / path.name).is_file():
            shutil.copymode(replaced_path, path)
    staging_directory.rename(directory / COMMITTED_DIRECTORY_NAME)
    apply_committed_files(directory)


def apply_committed_files(directory: Path) -> None:
    """Move the committed files into `directory`. It is safe to repeat this after an interruption."""
    committed_directory = directory / COMMITTED_DIRECTORY_NAME
    if not committed_directory.is_dir():
        return
    for path in sorted(committed_directory.iterdir()):
        if path.suffix == DELETION_MARKER_SUFFIX:
            (directory / path.stem).unlink(missing_ok=True)
            path.unlink()
        else:
            path.replace(directory / path.name)
    committed_directory.rmdir()
