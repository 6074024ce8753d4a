"""Atomic file writes, directory locks, and pickle-free array storage."""

import json
import os
import tokenize
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import filelock
lazy import numpy as np
lazy from numpy.typing import NDArray
lazy from polars.exceptions import PolarsError

from mmea.support.errors import CorruptFileError, MMEAError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_replacing := path.is_file():
            temporary_path.touch(0o600)  # the existing file may have restricted permissions
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        if is_replacing and path.is_file():
            temporary_path.chmod(path.stat().st_mode & 0o777)
        temporary_path.replace(path)
    except (OSError, PolarsError) as error:  # polars reports a full disk as PolarsError
        raise MMEAError(f"{path}: cannot be written: {getattr(error, 'strerror', None) or error}") from error
    finally:
        if os.path.lexists(temporary_path):  # unlike `unlink`, this tolerates an unusable parent directory
            temporary_path.unlink()


@contextmanager
def lock_directory(directory: Path, description: str) -> Iterator[None]:
    """Lock `directory` exclusively, and delete the temporary files of killed processes.

    `description` names its content in error messages, such as "run".
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise MMEAError(f"{directory}: another process is writing this {description}") from None
    except OSError as error:
        raise MMEAError(f"{directory}: cannot be a {description} directory: {error.strerror}") from error
    with lock:
        for path in directory.glob(".*.partial"):
            path.unlink()
        yield


def validate_output_path(path: Path, overwrite: bool) -> None:
    """Raise an MMEAError if `path` exists and `overwrite` is false."""
    if path.exists() and not overwrite:
        raise MMEAError(f"{path} exists already. Choose another --out, or pass --overwrite.")


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def read_json(path: Path, expected_format: int | None = None) -> dict[str, Any]:
    """Read the JSON object at `path`, and verify that its `format` equals `expected_format`, if that is set."""
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise MMEAError(f"{path}: missing or damaged ({error})") from error
    if expected_format not in (None, version):
        raise MMEAError(f"{path}: is of format {version}, and this version of mmea reads format {expected_format}")
    return content


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write `arrays` by name to the `.npz` file `path`, atomically and without pickles."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Read the arrays of the `.npz` file `path` by name. Raise an MMEAError if it is missing or corrupt."""
    try:
        with path.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, tokenize.TokenError) as error:
        raise CorruptFileError(f"{path}: missing or damaged ({error})") from error
