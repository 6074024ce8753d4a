"""JSON layouts of a single table other than an array of records, including every `orient` of pandas."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice, zip_longest
from typing import Any, Literal

import attrs

type Record = dict[str, Any]
type Orientation = Literal["index", "columns"]

SAMPLE_SIZE = 100
"""The number of rows and of columns from which a layout is inferred."""
FIELD_NAME_PATTERN = re.compile(
    r"(?i)(?:.*[\W_])?(?:id|key|code|sku|\w*name|nom|nombre|nome|naam|title|titel|titre|label|description|type|city|town"
    r"|country|address|street|zip|e?mail|phone|url|age|born|date|year|price|brand|category|value|lat|lon)"
)
IDENTIFIER_PATTERN = re.compile(r"\d|://|@|^\w+(?: [A-Z]\w+)+$")
NUMBER_PATTERN = re.compile(r"-?\d+(?:\.\d+)?")
HEADER_KEYS = ("columns", "fields", "header", "headers", "cols")
ROW_KEYS = ("data", "rows", "values", "records")
MIN_SIZE_RATIO = 3
"""The ratio between the lengths of two axes from which the longer one counts as evidence for rows."""
MIN_HOMOGENEITY_GAP = 0.1
"""The difference in homogeneity between two axes from which the more homogeneous one counts as evidence for columns."""


@attrs.frozen
class RecordTable:
    """The records of one table in a JSON file."""

    records: list[Record]
    key: str | None = None
    """The primary key, if the file declares one."""


def is_feature(value: Record) -> bool:
    """Return whether `value` is a GeoJSON feature."""
    return value.get("type") == "Feature" and ("geometry" in value or "properties" in value)


def is_array_of(value: Any, item_type: type) -> bool:
    """Return whether `value` is an array with at least one `item_type`, and otherwise only nulls."""
    return isinstance(value, list) and set(map(type, value)) - {type(None)} == {item_type}


def parse_declared_table(document: Record) -> RecordTable | None:
    """Parse `document` if it lists its columns apart from its rows, as pandas' `table` and `split` orients do."""
    schema = document.get("schema")
    if isinstance(schema, dict) and "fields" in schema and is_array_of(document.get("data"), dict):
        return _parse_table_schema(schema, list(filter(None, document["data"])))
    rows = next((document[key] for key in ROW_KEYS if is_array_of(document.get(key), list)), None)
    header = next((document[key] for key in HEADER_KEYS if isinstance(document.get(key), list)), None)
    if document.keys() == {"name", "index", "data"} and isinstance(document["data"], list):  # a pandas Series
        header, rows = [document["name"] or "value"], [[value] for value in document["data"]]
    if rows is None or header is None:
        return None
    records = _zip_rows([_format_label(label) for label in header], rows)
    index = document.get("index")
    if isinstance(index, list) and len(index) == len(records):
        records = _attach_index([_format_label(label) for label in index], records)
    return RecordTable(records)


def _parse_table_schema(schema: Record, records: list[Record]) -> RecordTable:
    """Apply the `primaryKey` of a Table Schema to `records`. An unnamed pandas index has the name `index` there."""
    primary_key = schema.get("primaryKey")
    if isinstance(primary_key, list):
        primary_key = primary_key[0] if len(primary_key) == 1 else None
    if primary_key == "index" and "pandas_version" in schema:
        labels = [str(record.get("index")) for record in records]
        records = [{name: value for name, value in record.items() if name != "index"} for record in records]
        return RecordTable(_attach_index(labels, records))
    return RecordTable(records, primary_key if isinstance(primary_key, str) else None)


def _format_label(label: Any) -> str:
    """Format a row or column label, which may be a MultiIndex tuple or an object that describes a column."""
    if isinstance(label, dict):
        return str(next((label[key] for key in ("name", "id", "label", "title") if key in label), ""))
    return " ".join(map(str, label)) if isinstance(label, list) else str(label)


def _zip_rows(header: Sequence[str], rows: Iterable[list[Any] | None]) -> list[Record]:
    """Convert `rows` to records. Columns without a unique name in `header` are numbered, so that no cell is lost."""
    arrays = [row or [] for row in rows]
    names: dict[str, None] = {}
    for index, name in zip_longest(range(max(len(header), *map(len, arrays))), header):
        name = name or f"column {index + 1}"
        names[f"{name} ({index + 1})" if name in names else name] = None
    return [dict(zip(names, row, strict=False)) for row in arrays]


def _is_default_index(labels: Iterable[str]) -> bool:
    return all(label == str(index) for index, label in enumerate(labels))


def _attach_index(labels: Sequence[str], records: list[Record]) -> list[Record]:
    """Add the pandas index `labels` to `records`, unless it is the default index."""
    if _is_default_index(labels):
        return records
    # A column with an empty name holds saved row numbers, which are the key only if the table has no other.
    return _attach_labels("" if all(map(str.isdigit, labels)) else "id", labels, records)


def _attach_labels(name: str, labels: Collection[str], records: list[Record]) -> list[Record]:
    """Add `labels` to `records` as the first field, under `name` or, if that is taken, under another name."""
    field_names = {*record for record in records}
    if name in field_names:
        if all(record.get(name) == label for label, record in zip(labels, records, strict=True)):
            return records
        name = "key"
        while name in field_names:
            name = f"_{name}"
    return [{name: label} | record for label, record in zip(labels, records, strict=True)]


def parse_row_arrays(rows: list[list[Any] | None]) -> tuple[RecordTable, bool]:
    """Parse an array of arrays, such as pandas' `values` orient. Also return whether the first row is a header."""
    first_row, *other_rows = [row or [] for row in rows]
    has_header = bool(other_rows) and _is_header(first_row, other_rows[:SAMPLE_SIZE])
    return RecordTable(_zip_rows(first_row, other_rows) if has_header else _zip_rows([], rows)), has_header


def _is_header(row: list[Any], rows_below: list[list[Any]]) -> bool:
    """Return whether `row` is unique text with a common field name, or with no digit above a column of digits."""
    if not all(isinstance(cell, str) and not NUMBER_PATTERN.fullmatch(cell) for cell in row):
        return False
    if len(set(row)) < len(row):
        return False
    return any(
        name not in column
        and (
            FIELD_NAME_PATTERN.fullmatch(name)
            or (not re.search(r"\d", name) and all(re.search(r"\d", str(cell)) for cell in column))
        )
        for name, column in zip(row, zip_longest(*rows_below), strict=False)
    )


def parse_column_arrays(document: Record) -> RecordTable | None:
    """Parse `document` if each of its values is an array of one column's cells, all of the same length."""
    columns = document.values()
    if not all(isinstance(column, list) for column in columns) or len(set(map(len, columns))) != 1:
        return None
    if all(is_array_of(column, dict) or is_array_of(column, list) for column in columns):
        return None
    return RecordTable([dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)])


def parse_nested_objects(document: dict[str, Record], orientation: Orientation) -> RecordTable:
    """Parse an object of objects, whose outer keys are row labels (`index`) or column names (`columns`)."""
    if orientation == "index":
        name = "" if _is_default_index(document) else "id"
        return RecordTable(_attach_labels(name, document, list(document.values())))
    labels = list(dict.fromkeys(label for column in document.values() for label in column))
    records = [{name: column.get(label) for name, column in document.items()} for label in labels]
    return RecordTable(_attach_index(labels, records))


def score_column_orientation(document: dict[str, Record]) -> int:
    """Count the evidence that the outer keys of `document` are column names, less that they are row labels."""
    outer_keys = list(islice(document, SAMPLE_SIZE))
    objects = [document[key] for key in outer_keys]
    inner_keys = list(dict.fromkeys(key for fields in objects for key in islice(fields, SAMPLE_SIZE)))
    by_outer_key = [[fields.get(key) for key in inner_keys] for fields in objects]
    homogeneity_gap = _compute_homogeneity(by_outer_key) - _compute_homogeneity(zip(*by_outer_key, strict=True))
    outer_count, inner_count = len(document), max(map(len, objects))

    score = _score_column_names(outer_keys) - _score_column_names(inner_keys)
    score += (homogeneity_gap > MIN_HOMOGENEITY_GAP) - (homogeneity_gap < -MIN_HOMOGENEITY_GAP)
    score += (inner_count >= MIN_SIZE_RATIO * outer_count) - (outer_count >= MIN_SIZE_RATIO * inner_count)
    # pandas writes every row label in every column, whereas records may omit fields.
    return score - any(fields.keys() != objects[0].keys() for fields in objects)


def _score_column_names(keys: Sequence[str]) -> int:
    """Return a positive score if `keys` look like column names, and a negative one if they look like row labels."""
    if all(map(IDENTIFIER_PATTERN.search, keys)):
        return -2
    return 2 * any(map(FIELD_NAME_PATTERN.fullmatch, keys))


def _compute_homogeneity(groups: Iterable[Sequence[Any]]) -> float:
    """Return the share of the pairs of values within `groups` whose character classes are equal."""
    equal_count = pair_count = 0
    for group in groups:
        counts = Counter(_compute_value_shape(value) for value in group if value is not None)
        equal_count += sum(count * (count - 1) for count in counts.values())
        pair_count += counts.total() * (counts.total() - 1)
    return equal_count / max(pair_count, 1)


def _compute_value_shape(value: Any) -> str:
    """Replace each run of letters in `value` with `a`, and each run of digits with `0`."""
    if not isinstance(value, str):
        return type(value).__name__
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", value[:SAMPLE_SIZE]))
