"""Assignment of image files to entities, and decoding of images within size limits."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from urllib.parse import unquote

import attrs
import numpy as np
import polars as pl
lazy from PIL import Image, ImageOps

from mmea.graphs.model.graph import Graph, Indices, positions
from mmea.support.errors import MMEAError

log = logging.getLogger("mmea")

IMAGE_SUFFIXES = (".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
UNSUPPORTED_IMAGE_SUFFIXES = (".heic", ".heif", ".jp2", ".jxl", ".svg")
IMAGE_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")
"""The allowed formats. Pillow detects a format by content, and would pass PostScript to an interpreter."""
MAX_PIXELS, MAX_BYTES = 64_000_000, 100_000_000
PATH_SAMPLE_SIZE = 100
"""The number of image paths from which their base directory is inferred."""


def picture_files(folder: Path, graph: Graph) -> dict[int, tuple[Path, ...]]:
    """Find the images `ID.png`, `ID_2.png` and `ID/anything.png` under `folder`, by entity row of `graph`.

    The local name of an IRI also counts as its ID.
    """
    if not folder.is_dir():
        raise MMEAError(f"{folder}: is not a directory of images")
    all_paths = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    paths = [path for path in all_paths if path.suffix.lower() in IMAGE_SUFFIXES]
    if unsupported := [path.name for path in all_paths if path.suffix.lower() in UNSUPPORTED_IMAGE_SUFFIXES]:
        message = "%s: %d images such as %s cannot be read. Convert them to PNG."
        log.warning(message, folder, len(unsupported), unsupported[0])
    files = defaultdict(list)
    for row, path in zip(_match_paths_to_entities(paths, folder, graph).tolist(), paths, strict=True):
        files[row].append(path)
    if unmatched := files.pop(-1, None):
        log.warning("%s: %d images are named after no entity, such as %s", folder, len(unmatched), unmatched[0].name)
    return _freeze_file_lists(files)


def attach_referenced_images(graph: Graph, directories: Sequence[Path]) -> Graph:
    """Attach to `graph` the images whose paths are its values, relative to the best of `directories`.

    An attribute none of whose paths exists is compared as text.
    """
    types, files = dict(graph.types or {}), defaultdict(list)
    for index, name in enumerate(graph.attributes if types else ()):
        if types[name].kind != "picture":
            continue
        rows = np.flatnonzero(graph.facts[:, 1] == index)
        paths = [(value or "").replace("\\", "/") for value in graph.values.gather(rows)]
        base = max(directories, key=lambda base: sum((base / path).is_file() for path in paths[:PATH_SAMPLE_SIZE]))
        candidates = zip(graph.facts[rows, 0].tolist(), (base / path for path in paths), strict=True)
        existing = [(entity, path) for entity, path in candidates if path.is_file()]
        for entity, path in existing:
            files[entity].append(path)
        if missing_count := len(paths) - len(existing):
            log.warning("%d of the images in the column %r are not in %s", missing_count, name, base.resolve())
        if not existing:
            types[name] = attrs.evolve(types[name], kind="text")
    graph = graph if types == (graph.types or {}) else graph.with_types(types)
    return attrs.evolve(graph, image_files=_freeze_file_lists(files))


def open_picture(path: Path, side: int) -> Image.Image:
    """Decode the image at `path` as upright RGB on white, scaled down to fit a square of `side` pixels."""
    size_error = f"{path}: is beyond the limit of {MAX_PIXELS // 10**6} megapixels or {MAX_BYTES // 10**6} MB"
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=IMAGE_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS or path.stat().st_size > MAX_BYTES:
                raise MMEAError(size_error)
            file.draft("RGB", (2 * side, 2 * side))
            image = _scale_to_eight_bits(ImageOps.exif_transpose(file)).convert("RGBA")
    except Image.DecompressionBombError as error:
        raise MMEAError(size_error) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise MMEAError(f"{path}: is damaged, or not an image") from error
    image.thumbnail((side, side))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def _match_paths_to_entities(paths: Sequence[Path], directory: Path, graph: Graph) -> Indices:
    """Return the entity row for each of `paths`, or -1, by its subdirectory, its stem, or its stem without a number."""
    parents = [path.parent.name if path.parent != directory else None for path in paths]
    stems = [path.stem for path in paths]
    unnumbered_stems = [re.sub(r"([_.-]\d+| ?\(\d+\))$", "", stem) for stem in stems]
    local_names = graph.entities.str.extract(r"([^/#:]+)$")
    local_names = local_names.set(local_names.is_duplicated(), None)
    rows = np.full(len(paths), -1, np.int64)
    for names in (parents, stems, unnumbered_stems):
        decoded_names = [name and unquote(name) for name in names]
        for vocabulary, spellings in product((graph.entities, local_names), (names, decoded_names)):
            rows = np.where(rows >= 0, rows, positions(pl.Series(spellings, dtype=pl.String), vocabulary))
    return rows


def _freeze_file_lists(files: dict[int, list[Path]]) -> dict[int, tuple[Path, ...]]:
    return {row: tuple(paths) for row, paths in sorted(files.items())}


def _scale_to_eight_bits(image: Image.Image) -> Image.Image:
    """Rescale a 16-bit or floating-point grayscale `image`, which Pillow would clip to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    levels = np.nan_to_num(np.asarray(image, np.float32))
    return Image.fromarray((levels.clip(0) * 255 / (levels.max() or 1)).astype(np.uint8))
