"""The image vectors and translated names that accompany the id-coded layout."""

import json
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea import Features, MMEAError
from mmea_formats.files.decoding import read_text

log = logging.getLogger("mmea")

VECTOR_FILE_STEM = "id_img_feature_dict"


def find_vector_file(directory: Path, image_ratio: float | None) -> tuple[Path | None, bool]:
    """Return the pickle of image vectors for `directory`, and whether it is the published mask for `image_ratio`."""
    for stem in _list_vector_file_stems(directory.resolve()):
        mask_files = {
            float(match[1]): path
            for path in stem.parent.glob("*.pkl")
            if (match := re.fullmatch(re.escape(stem.name) + r"_([01](\.[0-9]+)?)", path.stem))
        }
        if image_ratio is not None and image_ratio in mask_files:
            return mask_files[image_ratio], True
        unmasked_file = stem.with_name(f"{stem.name}.pkl")
        if unmasked_file.exists():
            return unmasked_file, False
        if mask_files:
            ratios = ", ".join(map(str, sorted(mask_files)))
            raise MMEAError(f"{unmasked_file}: is missing. Beside it are only the masks for data.image_ratio {ratios}.")
    return None, False


def _list_vector_file_stems(directory: Path) -> list[Path]:
    """List the suffixless paths of the vector file in `directory` and in the UMAEA archive, by priority."""
    stems = [directory / VECTOR_FILE_STEM]
    for dataset in (directory, directory.parent):
        for parent in (dataset.parent / "pkl", dataset.parent / "pkls", dataset.parent.parent / "pkls"):
            stems += [parent / f"{dataset.name}_GA_{VECTOR_FILE_STEM}", parent / f"{dataset.name}_{VECTOR_FILE_STEM}"]
    return stems


def gather_vectors(path: Path, vectors: dict[int, NDArray[Any]], ids: pl.Series) -> Features | None:
    """Stack the `vectors` from `path` in the order of `ids`, or return None if no id has one."""
    is_present = ids.is_in(list(vectors))
    if not is_present.any():
        return None
    try:
        values = np.zeros((len(ids), next(iter(vectors.values())).size), np.float32)
    except MemoryError as error:
        raise MMEAError(f"{path}: its vectors do not fit in memory: {error}") from error
    with np.errstate(over="ignore", invalid="ignore"):
        for row, entity_id in zip(is_present.arg_true(), ids.filter(is_present), strict=True):
            values[row] = vectors[entity_id]
        # A sum is finite only if all its terms are, and needs no elementwise mask.
        invalid_rows = np.flatnonzero(~np.isfinite(values.sum(axis=1)))
    if len(invalid_rows):
        raise MMEAError(f"{path}: the vector of id {ids[int(invalid_rows[0])]} holds NaN or infinity")
    return Features(values, is_present.to_numpy(writable=True))


def find_name_file(directory: Path) -> Path | None:
    """Return DBP15K's file of translated names for `directory`, if it exists."""
    datasets = (directory.resolve(), directory.resolve().parent)
    paths = (dataset.parent / "translated_ent_name" / f"dbp_{dataset.name}.json" for dataset in datasets)
    return next((path for path in paths if path.exists()), None)


def read_names(path: Path, ids_by_side: list[pl.Series]) -> list[pl.Series]:
    """Read the name of each id in `ids_by_side` from the JSON file at `path`, with null for a missing name."""
    try:
        content = json.loads(read_text(path))
        names_by_id = dict(map(_parse_name_entry, content.items() if isinstance(content, dict) else content))
        file_ids = pl.Series(list(names_by_id), dtype=pl.Int64)
        names = pl.Series(list(names_by_id.values()), dtype=pl.String)
    except json.JSONDecodeError as error:
        raise MMEAError(f"{path}, line {error.lineno}: is not JSON: {error.msg}") from error
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise MMEAError(f"{path}: expected a list of [id, [word, ...]]") from error
    report_unknown_ids(path, file_ids, ids_by_side, "names")
    return [ids.replace_strict(file_ids, names, default=None, return_dtype=pl.String).rename("") for ids in ids_by_side]


def _parse_name_entry(entry: Any) -> tuple[int, str | None]:
    """Parse `entry`, a pair of an id and either a name or its words."""
    entity_id, words = entry
    if isinstance(entry, str | dict) or not isinstance(words, str | list) or not str(entity_id).isdecimal():
        raise ValueError
    return int(entity_id), (words if isinstance(words, str) else " ".join(words)) or None


def report_unknown_ids(path: Path, file_ids: pl.Series, ids_by_side: list[pl.Series], item_name: str) -> None:
    """Warn about the `file_ids` of `path` that are in neither graph, and raise if that is all of them."""
    unknown_ids = file_ids.filter(~file_ids.is_in(pl.concat(ids_by_side).implode()))
    if unknown_ids.is_empty():
        return
    if len(unknown_ids) == len(file_ids):
        raise MMEAError(f"{path}: none of its ids, such as {file_ids[0]}, is an entity of these graphs")
    log.warning(
        "%s: %d %s are left out: ids such as %d are in no graph", path, len(unknown_ids), item_name, unknown_ids[0]
    )
