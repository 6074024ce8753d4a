"""Metadata of published data sets, and the cache directory that they are downloaded to."""

import os
from collections.abc import Mapping
from pathlib import Path

import attrs
import platformdirs
from attrs.validators import deep_mapping, instance_of, matches_re


def cache_folder() -> Path:
    """Return the directory for downloads and cached features: MMEA_CACHE, or else the user's cache directory."""
    return Path(os.environ.get("MMEA_CACHE") or platformdirs.user_cache_path("mmea")).expanduser().absolute()


def get_data_directory() -> Path:
    """Return the subdirectory of the cache that contains the published data sets."""
    return cache_folder() / "data"


@attrs.frozen
class Download:
    """A downloadable file of a published data set."""

    url: str = attrs.field(validator=matches_re(r"https?://\S+"))
    """The HTTP or HTTPS URL of the file."""
    checksum: str = attrs.field(validator=matches_re("sha256:[0-9a-f]{64}|git:[0-9a-f]{40}"))
    """`sha256:` followed by the digest, or `git:` followed by the blob id."""
    max_bytes: int = 10**9
    """The size above which the download is aborted."""


@attrs.frozen(kw_only=True)
class Published:
    """A data set that can be downloaded by name. Its paths are relative to `data/` in the cache directory."""

    description: str
    """A one-line description for `mmea data`."""
    folder: str
    """The directory that is passed to the reader."""
    files: Mapping[str, Download] = attrs.field(validator=deep_mapping(instance_of(str), instance_of(Download)))
    """The downloads by destination path, which may be outside `folder`."""
    files_from: str = ""
    """Instructions for obtaining `folder` manually, if `files` is empty."""
    credit: str
    """The authors to cite."""
    licence: str
    """The licence of the data."""
    seed_ratio: float | None = None
    """The conventional fraction of the links that is used for training."""
    also_called: tuple[str, ...] = ()
    """Alternative directory names. A local directory with one of these names also gets `seed_ratio`."""
    images: str | None = None
    """The path at which the reader expects image vectors that cannot be downloaded."""
    images_from: str = ""
    """Instructions for obtaining `images` manually."""

    @property
    def path(self) -> Path:
        """The absolute path of `folder`."""
        return get_data_directory() / self.folder

    @property
    def missing(self) -> list[str]:
        """The relative paths that are not in the cache yet."""
        if not self.files:
            return [] if self.path.exists() else [self.folder]
        return [name for name in self.files if not (get_data_directory() / name).is_file()]
