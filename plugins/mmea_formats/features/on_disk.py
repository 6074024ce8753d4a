"""A featurizer that memory-maps precomputed vectors."""

import tempfile
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from mmea import Features, Featurizer, Graph, GraphPair, Indices, MMEAError, cache_folder
from mmea_formats.features.vectors import resolve_vector_rows
from mmea_formats.files.decoding import MAX_WIDTH
from mmea_formats.files.lines import Lines, read_lines

CHUNK_ROW_COUNT = 4096
MATRIX_RANK = 2


class OnDisk(Featurizer):
    """Vectors that stay on disk: a `.npy` array, beside a `.ids` file of the same name with each row's identifier.

    Args:
        left: The `.npy` file of the left graph.
        right: The `.npy` file of the right graph, from the same model.
    """

    left: str = ""
    right: str = ""

    def inputs(self) -> set[str]:
        """Return the graph fields whose mask applies to these vectors."""
        return {"images"}

    def __call__(self, pair: GraphPair) -> Features:
        """Copy the vectors to a temporary file in the entity order of `pair`, and memory-map that file."""
        if not (self.left and self.right):
            raise MMEAError("on_disk: name a .npy file for each graph, as `left` and `right`")
        paths = Path(self.left), Path(self.right)
        arrays = [_open_memmap(path) for path in paths]
        width = arrays[0].shape[1]
        if arrays[1].shape[1] != width:
            raise MMEAError(f"{self.left} and {self.right} hold vectors of different widths")
        cache_folder().mkdir(parents=True, exist_ok=True)
        # The file is unlinked, so it disappears with the process. It is mapped only after it is written, since
        # writing to a memory map on a full disk kills the process.
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            presence_masks = []
            for path, array, graph in zip(paths, arrays, pair.graphs, strict=True):
                array_rows = _read_array_rows(path, len(array), graph)
                presence_masks.append(array_rows >= 0)
                _copy_rows(array, array_rows, file, path)
            file.flush()
            values = np.memmap(file, np.float32, "r+", shape=(len(pair), width))
        return Features(values, np.concatenate(presence_masks))


def _open_memmap(path: Path) -> np.ndarray:
    """Memory-map the numeric matrix in the .npy file at `path`."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, EOFError) as error:
        raise MMEAError(f"{path}: is not a readable .npy file ({error})") from error
    if array.ndim != MATRIX_RANK or not array.size or array.dtype.kind not in "fiu" or array.shape[1] > MAX_WIDTH:
        raise MMEAError(f"{path}: expected rows of numbers, at most {MAX_WIDTH:,} wide")
    return array


def _copy_rows(array: np.ndarray, rows: Indices, file: IO[bytes], path: Path) -> None:
    """Write `rows` of `array`, which is mapped from `path`, to `file` as float32. Row -1 is written as zeros."""
    for start in range(0, len(rows), CHUNK_ROW_COUNT):
        chunk_rows = rows[start : start + CHUNK_ROW_COUNT]
        chunk = np.where(chunk_rows[:, None] >= 0, array[chunk_rows], 0).astype(np.float32)
        invalid_rows = chunk_rows[~np.isfinite(chunk).all(1)]
        if len(invalid_rows):
            raise MMEAError(f"{path}, row {invalid_rows[0] + 1}: holds NaN or infinity")
        file.write(chunk.data)


def _read_array_rows(path: Path, row_count: int, graph: Graph) -> Indices:
    """Return the array row of each entity of `graph`, or -1, from the .ids file beside `path`."""
    lines = read_lines(path.with_suffix(".ids"))
    lines = Lines(lines.path, lines.table.with_columns(pl.col("text").str.strip_chars()))
    id_count = len(lines.table)
    if id_count != row_count:
        raise MMEAError(f"{lines.path}: lists {id_count:,} identifiers for the {row_count:,} rows of {path.name}")
    lines.raise_if_any(~pl.col("text").is_first_distinct(), "{text} is listed a second time")
    entity_rows = resolve_vector_rows(lines, "text", graph)
    array_rows = np.full(len(graph), -1)
    array_rows[entity_rows[entity_rows >= 0]] = np.flatnonzero(entity_rows >= 0)
    return array_rows
