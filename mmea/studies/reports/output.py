"""Writing of a report's files. Only unedited files from an earlier report of the same runs are replaced."""

import hashlib
import os
from pathlib import Path

from mmea.support.errors import MMEAError
from mmea.support.files import validate_output_path, write_atomically, write_text

SIGNATURES_FILE_NAME = ".mmea-report"
REPORT_SUFFIXES = frozenset({".html", ".svg", ".csv", ".md", ".tex"})


def write_report_files(output_directory: Path, files: dict[str, str], source: Path, overwrite: bool) -> None:
    """Write `files`, texts by file name, and delete the obsolete files of an earlier report of `source`.

    Raise `MMEAError` before writing if any other file would be replaced, unless `overwrite` is set.
    """
    if output_directory.exists() and not output_directory.is_dir():
        raise MMEAError(f"--out {output_directory}: is a file, but a report needs a directory")
    # A relative path, so that a sweep can be moved together with its report.
    origin = os.path.relpath(source.resolve(), output_directory.resolve())
    signatures_file = output_directory / SIGNATURES_FILE_NAME
    old_signatures = set(signatures_file.read_text(errors="replace").split()) if signatures_file.is_file() else set()
    generated_paths = _find_generated_files(output_directory, origin, old_signatures)
    for name in files:
        if output_directory / name not in generated_paths:
            validate_output_path(output_directory / name, overwrite)
    contents = {name: text.encode() for name, text in files.items()}
    new_signatures = {_compute_signature(origin, name, content) for name, content in contents.items()}
    write_text(signatures_file, "\n".join(sorted(old_signatures | new_signatures)))  # Both, in case of interruption.
    for name, content in contents.items():
        with write_atomically(output_directory / name) as temporary_path:
            temporary_path.write_bytes(content)
    for path in generated_paths:
        if path.name not in files:
            path.unlink()
    write_text(signatures_file, "\n".join(sorted(new_signatures)))


def _find_generated_files(directory: Path, origin: str, signatures: set[str]) -> set[Path]:
    if not signatures:
        return set()
    paths = [path for path in directory.iterdir() if path.suffix in REPORT_SUFFIXES and path.is_file()]
    return {path for path in paths if _compute_signature(origin, path.name, path.read_bytes()) in signatures}


def _compute_signature(origin: str, name: str, content: bytes) -> str:
    return hashlib.sha256(b"\0".join([os.fsencode(origin), os.fsencode(name), content])).hexdigest()
