"""Download published data sets into the cache. All files are verified before any is moved to its destination."""

import hashlib
import io
import logging
import os
import re
import shutil
import time
from http import HTTPStatus
from pathlib import Path
from typing import Any

from filelock import FileLock
lazy import pooch
lazy from requests import exceptions

from mmea.core.catalog import Download, Published, get_data_directory
from mmea.support.console import progress
from mmea.support.errors import MMEAError

log = logging.getLogger("mmea")

TIMEOUT_SECONDS = 30
"""The connect and read timeout of a request."""
RETRY_DELAY_SECONDS = (0.2, 1.0)
"""The delay before each retry of a failed download."""
CHUNK_BYTES = 2**18


def ensure_dataset(name: str, dataset: Published) -> Path:
    """Download the missing files of the data set `name`, warn about modified ones, and return its directory."""
    if dataset.missing:
        fetch_dataset(name, dataset, repair=False)
    for file_name in _find_modified_files(dataset):
        path = get_data_directory() / file_name
        log.warning("%s: is not the published file. `mmea data fetch %s` restores it.", path, name)
    return dataset.path


def fetch_dataset(name: str, dataset: Published, mirror: str | None = None, repair: bool = True) -> None:
    """Download the missing files of `dataset` and, with `repair`, the modified ones. `mirror` replaces the host."""

    def find_pending_files() -> list[str]:
        return dataset.missing + (_find_modified_files(dataset) if repair else [])

    if not find_pending_files():  # checked before locking, so that a complete cache may be read-only
        return
    directory = get_data_directory()
    if not dataset.files:
        log.warning("%s cannot be fetched into %s. %s", name, directory, dataset.files_from)
        return
    mirror = mirror or os.environ.get("MMEA_MIRROR")
    if mirror and not re.match(r"https?://[^/]", mirror):
        raise MMEAError(f"the mirror '{mirror}' is not a URL that starts with http:// or https://")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / ".lock"):
            if file_names := find_pending_files():  # another process may have downloaded them before the lock
                log.info("Fetching %s into %s. %s. Licence: %s.", name, dataset.path, dataset.credit, dataset.licence)
                _install_files({file: _apply_mirror(dataset.files[file], mirror) for file in file_names}, directory)
    except OSError as error:
        raise MMEAError(
            f"{directory}: cannot be written: {error.strerror}. Set MMEA_CACHE to another directory."
        ) from error


def _find_modified_files(dataset: Published) -> list[str]:
    directory = get_data_directory()
    return [
        file_name
        for file_name, download in dataset.files.items()
        if (directory / file_name).is_file() and not _has_checksum(directory / file_name, download.checksum)
    ]


def _has_checksum(path: Path, checksum: str) -> bool:
    algorithm, _, expected_digest = checksum.partition(":")
    hasher = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if algorithm == "git" else hashlib.new(algorithm)
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hasher).hexdigest() == expected_digest


def _apply_mirror(download: Download, mirror: str | None) -> Download:
    """Return `download` with the scheme and host of its URL replaced by `mirror`, if that is set."""
    if not mirror:
        return download
    url_path = re.sub(r"^https?://[^/]*", "", download.url)
    return Download(mirror.rstrip("/") + url_path, download.checksum, download.max_bytes)


def _install_files(downloads: dict[str, Download], directory: Path) -> None:
    # The caller holds the lock, so the name can be fixed, and the next download removes a killed process's files.
    staging_directory = directory / ".partial"
    staging_directory.mkdir(exist_ok=True)
    try:
        with progress(len(downloads)) as advance_progress:
            for index, (file_name, download) in enumerate(downloads.items()):
                _download_file(download, staging_directory / str(index))
                advance_progress(f"fetched {file_name}")
        for index, file_name in enumerate(downloads):
            destination = directory / file_name
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staging_directory / str(index), destination)  # a symlink may lead to another file system
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _download_file(download: Download, path: Path) -> None:
    """Write `download` to `path`, retrying after transient failures, and verify its checksum."""
    redacted_url = re.sub(r"//[^/]*@", "//", download.url, count=1)  # a mirror's URL may contain a password
    for delay in (*RETRY_DELAY_SECONDS, None):
        try:
            with _SizeLimitedWriter(path, download.max_bytes, redacted_url) as file:
                pooch.HTTPDownloader(chunk_size=CHUNK_BYTES, timeout=TIMEOUT_SECONDS)(download.url, file, None)
                os.fsync(file.fileno())
            break
        except exceptions.RequestException as error:
            cause, is_transient = _diagnose_failure(error)
            if delay is None or not is_transient:
                raise MMEAError(f"{redacted_url}: {cause}. Try again, or set MMEA_MIRROR.") from error
            log.info("%s: %s. Retrying.", redacted_url, cause)
            time.sleep(delay)
    if not _has_checksum(path, download.checksum):
        raise MMEAError(f"{redacted_url}: does not have the checksum {download.checksum}, and was discarded")


def _diagnose_failure(error: exceptions.RequestException) -> tuple[str, bool]:
    """Return a description of the cause of `error`, and whether a retry can succeed."""
    if error.response is not None:
        status = error.response.status_code
        is_transient = status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS
        return f"the server answers {status} {error.response.reason}", is_transient
    if isinstance(error, exceptions.ChunkedEncodingError):
        return "the response was truncated", True
    if isinstance(error, exceptions.SSLError):
        return "the server's certificate cannot be verified", False
    return "the connection failed or timed out", True


class _SizeLimitedWriter(io.BufferedWriter):
    """A writer to `path` that raises an MMEAError about `url` when the content exceeds `max_bytes`."""

    def __init__(self, path: Path, max_bytes: int, url: str) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.max_bytes = max_bytes
        self.url = url

    def write(self, chunk: Any) -> int:
        if self.tell() + len(chunk) > self.max_bytes:
            raise MMEAError(f"{self.url}: exceeds the limit of {self.max_bytes:,} bytes")
        return super().write(chunk)
