"""A featurizer that loads precomputed vectors into memory."""

import zipfile
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea import Features, Featurizer, Graph, GraphPair, Indices, MMEAError, read_arrays
from mmea_formats.files.decoding import MAX_WIDTH, quote_value, validate_expansion, validate_file_size
from mmea_formats.files.dispatch import read_grid
from mmea_formats.files.lines import Lines

IDENTIFIER_COLUMNS = ("id", "identifier", "uri", "iri", "entity", "entityid", "key", "subject")


class Vectors(Featurizer):
    """Vectors from files: a table of identifiers and numbers, or an `.npz` of `ids` and `vectors`.

    Args:
        left: The vector file of the left graph.
        right: The vector file of the right graph, from the same model.
    """

    left: str = ""
    right: str = ""

    def inputs(self) -> set[str]:
        """Return the graph fields whose mask applies to these vectors."""
        return {"images"}

    def __call__(self, pair: GraphPair) -> Features:
        """Read a vector for each entity of `pair`. Columns that have the same names are matched by name."""
        if not (self.left and self.right):
            raise MMEAError("vectors: a file is needed for each graph, as `left` and `right`")
        left_vectors, left_columns = read_entity_vectors(Path(self.left), pair.left)
        right_vectors, right_columns = read_entity_vectors(Path(self.right), pair.right)
        is_permuted = left_columns != right_columns and sorted(left_columns) == sorted(right_columns)
        if is_permuted and len(set(left_columns)) == len(left_columns):
            right_vectors = right_vectors[:, [right_columns.index(name) for name in left_columns]]
        left_width, right_width = left_vectors.shape[1], right_vectors.shape[1]
        if left_width != right_width:
            raise MMEAError(f"{self.left} holds vectors {left_width} wide, and {self.right} {right_width} wide")
        values = np.concatenate([left_vectors, right_vectors])
        return Features(values, np.count_nonzero(values, axis=1) > 0)


def read_entity_vectors(path: Path, graph: Graph) -> tuple[NDArray[np.float32], list[str]]:
    """Return the mean of the vectors in `path` for each entity of `graph`, or zeros, and any column names."""
    lines, vectors, columns = (*_read_npz(path), []) if path.suffix.lower() == ".npz" else _read_table(path, graph)
    _validate_vectors(lines, vectors, columns)
    rows = resolve_vector_rows(lines, "id", graph)
    rows, vectors = rows[rows >= 0], vectors[rows >= 0]
    counts = np.bincount(rows)[rows]
    means = np.zeros((len(graph), vectors.shape[1]), np.float32)
    means[rows[counts == 1]] = vectors[counts == 1]  # add.at is slow, and most entities have one vector
    np.add.at(means, rows[counts > 1], vectors[counts > 1] / counts[counts > 1, None])
    return means, columns


def resolve_vector_rows(lines: Lines, column: str, graph: Graph) -> Indices:
    """Return the row in `graph` of each identifier in `column`, or -1 with a warning. Raise if all are unknown."""
    rows = graph.rows(lines[column])
    notify = lines.warn_if_any if (rows >= 0).any() else lines.raise_if_any
    notify(pl.Series(rows < 0), f"{{{column}}} is not an entity of this graph, so its vector cannot be used")
    return rows


def _validate_vectors(lines: Lines, vectors: NDArray[np.float32], columns: list[str]) -> None:
    """Raise if `vectors` are too wide or not finite. `lines` and `columns` locate the value in the message."""
    if vectors.shape[1] > MAX_WIDTH:
        raise MMEAError(f"{lines.path}: its vectors are wider than the limit of {MAX_WIDTH:,}")
    is_invalid = ~np.isfinite(vectors)
    if not is_invalid.any():
        return
    column_index = int(is_invalid.argmax()) % vectors.shape[1]
    location = f"in the column {quote_value(columns[column_index])}" if columns else f"at number {column_index + 1}"
    location = location.replace("{", "{{").replace("}", "}}")
    template = f"the vector of {{id}} has a missing value, text, NaN or infinity {location}"
    lines.raise_if_any(pl.Series(is_invalid.sum(axis=1) > 0), template)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Load the arrays of the .npz file at `path`, within the size limits and without unpickling."""
    try:
        file_size = path.stat().st_size
        validate_file_size(path, file_size)
        with zipfile.ZipFile(path) as archive:
            validate_expansion(path, file_size, sum(member.file_size for member in archive.infolist()))
        return {name: np.asarray(array) for name, array in read_arrays(path).items()}
    except MMEAError as error:
        if "allow_pickle" in str(error):  # numpy raises a plain ValueError for an object array
            raise MMEAError(f"{path}: holds Python objects. Save the ids as `np.array(ids, dtype=str)`.") from error
        raise
    except Exception as error:  # a corrupt archive raises arbitrary exception types
        raise MMEAError(f"{path}: is not a readable .npz file: {error}") from error


def _read_npz(path: Path) -> tuple[Lines, NDArray[np.float32]]:
    """Read the arrays `ids` and `vectors` from `path`."""
    arrays = _load_arrays(path)
    ids, vectors = arrays.get("ids", np.zeros(())), arrays.get("vectors", np.zeros(()))
    has_valid_shapes = (ids.ndim, vectors.ndim) == (1, 2) and vectors.size and len(ids) == len(vectors)
    if not (has_valid_shapes and ids.dtype.kind in "USiu" and vectors.dtype.kind in "fiu"):
        raise MMEAError(f"{path}: expected the arrays `ids` and `vectors`, with a row of numbers for each id")
    ids = np.strings.decode(ids, "utf-8", "replace") if ids.dtype.kind == "S" else ids.astype(str)
    with np.errstate(over="ignore"):
        return Lines(path, pl.DataFrame({"id": ids}).with_row_index("line", 1), "row"), vectors.astype(np.float32)


def _read_table(path: Path, graph: Graph) -> tuple[Lines, NDArray[np.float32], list[str]]:
    """Read identifiers, vectors and column names from `path`. A first row that names an entity of `graph` is data."""
    grid = read_grid(path)
    if grid.find_column(*IDENTIFIER_COLUMNS):
        grid = grid.drop_index_columns()
    lacks_header = grid.header_line and grid.header[0] in graph.entities
    cells = grid.prepend_header_row() if lacks_header else grid.cells
    id_column = grid.find_column(*IDENTIFIER_COLUMNS) or "0"
    if cells.is_empty() or len(grid.header) <= 1 or cells.schema[id_column] != pl.String:
        raise MMEAError(f"{path}: expected rows of an identifier and numbers")
    lines = Lines(path, cells.select("line", id=id_column), grid.unit)
    numbers = cells.drop("line", id_column)
    columns = [] if lacks_header else [grid.header[int(column)] for column in numbers.columns]
    if pl.List in numbers.dtypes:
        columns = []
        lists = numbers.select(pl.concat_list(pl.all())).to_series()
        widths = lists.list.len().fill_null(0)
        lines.raise_if_any(
            (widths != widths[0]) | (widths == 0), "the vector of {id} is empty, or not as wide as the first"
        )
        numbers = lists.explode().to_frame()
    numbers = numbers.select(pl.all().str.replace(",", ".").cast(pl.Float32, strict=False))
    return lines, numbers.to_numpy().reshape(len(cells), -1), columns
