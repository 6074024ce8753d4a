"""Location of the records in JSON documents, such as API responses, that wrap them in other objects."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from operator import getitem
from pathlib import Path
from typing import Any

import attrs

from mmea import MMEAError
from mmea_formats.files import json_frames
from mmea_formats.files.decoding import quote_value
from mmea_formats.files.json_frames import SAMPLE_SIZE, Record, RecordTable, is_array_of, is_feature

log = logging.getLogger("mmea")

type KeyPath = tuple[str, ...]

ROOT_PATH = "$"
"""The record path that selects the outermost objects."""
PAYLOAD_KEY_PATTERN = re.compile(r"(?i)data|results?|records|rows|hits|values?|edges|nodes|docs|content|response")
"""The keys under which APIs return their records. `items` is not one, since orders and invoices have items too."""
METADATA_KEY_PATTERN = re.compile(
    r"(?i)[_@$]*(?:meta(?:data)?|(?:next|prev(?:ious)?|has|is|per|current|first|last|total|max)[-_]?"
    r"(?:page|pages|more|next|url|link|cursor|token|count|results|records|rows|items|hits|elements|size|score)\w*"
    r"|next|prev(?:ious)?|pag(?:es?|ing|ination|eable|e[-_]?(?:info|size|number|count|token))|cursor|offset|limit"
    r"|start[-_]?(?:at|index)|(?:scroll|request|trace)[-_]?id|odata\..*|count|total|took|timed_out|shards|status|ok|done"
    r"|success|errors?|warnings?|links|version|kind|object|etag|schema|crs|bbox)"
)
IDENTIFIER_KEY_PATTERN = re.compile(r"(?i:_?(?:id|uuid|guid|key|sku)|.*[-_ ]id)|.*[a-z]I[dD]")
DESCRIPTIVE_TEXT_PATTERN = re.compile(r"(?!https?://|/|\d{4}-\d\d-\d\dT).*[^\W\d_]")
"""Text that describes a record, unlike the numbers, addresses and timestamps that describe a page."""
MIN_SHARED_KEY_RATIO = 0.5
"""The share of their keys that objects must have in common to be the rows or columns of one table."""
MIN_CONCLUSIVE_SCORE = 2
"""The magnitude of an orientation score below which the chosen orientation is reported."""


@attrs.frozen
class RecordLocator:
    """Finds the tables in the documents of one JSON file."""

    path: Path
    is_json_lines: bool

    def locate_tables(self, documents: list[Any], record_path: str | None) -> dict[str, RecordTable]:
        """Return the tables in `documents` by name, or only the table that `record_path` selects."""
        root = documents[0] if len(documents) == 1 and not self.is_json_lines else documents
        if record_path and (table := self._select_table(root, record_path)):
            return {record_path: table}
        tables = {key_path: table for key_path, table in self._find_tables(root, ()) if table.records}
        if not tables:
            raise MMEAError(f'{self.path}: expected records, as in [{{"id": 1, "name": "Ann"}}]')
        last_key_counts = Counter(key_path[-1:] for key_path in tables)
        named_tables: dict[str, RecordTable] = {}
        for key_path, table in tables.items():
            name = ".".join(key_path[-1:] if last_key_counts[key_path[-1:]] == 1 else key_path)
            named_tables[f"{name} ({len(named_tables) + 1})" if name in named_tables else name] = table
            if inner_paths := _find_identified_arrays(table.records[:SAMPLE_SIZE]):
                log.info(
                    "%s: the objects in %s are read as values. To read them as records, pass their path as `table`.",
                    self.path,
                    quote_value(".".join(inner_paths[0])),
                )
        return named_tables

    def _select_table(self, root: Any, record_path: str) -> RecordTable | None:
        """Return the table at `record_path`: dotted keys with `*` for any key, `$`, or an orient of pandas."""
        values = [root]
        for key in [] if record_path == ROOT_PATH else record_path.removeprefix("$.").split("."):
            objects = [item for item in _flatten_arrays(values) if isinstance(item, dict)]
            if key in ("index", "columns") and len(objects) == 1 and _is_object_of_objects(objects[0]):
                return json_frames.parse_nested_objects(objects[0], "index" if key == "index" else "columns")
            values = [value for fields in objects for name, value in fields.items() if key in (name, "*")]
        if record_path != ROOT_PATH and len(values) == 1 and (table := self._parse_layout(values[0], (record_path,))):
            return table
        records = _flatten_arrays(values)
        return RecordTable(records) if is_array_of(records, dict) else None

    def _find_tables(self, value: Any, key_path: KeyPath) -> list[tuple[KeyPath, RecordTable]]:
        """Return the tables in `value`, which is at `key_path`, each with its own key path."""
        if table := self._parse_layout(value, key_path):
            return [(key_path, table)]
        if isinstance(value, list):
            return self._find_tables_in_array(value, key_path)
        if isinstance(value, dict):
            return self._find_tables_in_object(value, key_path)
        return []

    def _parse_layout(self, value: Any, key_path: KeyPath) -> RecordTable | None:
        """Parse `value` if it is a single table in a layout other than an array of records."""
        # Elsewhere, arrays of scalars are more likely values, such as coordinates or tags.
        is_payload = not key_path or PAYLOAD_KEY_PATTERN.fullmatch(key_path[-1])
        if is_payload and is_array_of(value, list) and not is_array_of(_flatten_arrays(value), dict):
            table, has_header = json_frames.parse_row_arrays(value)
            log.info("%s: the first array is read as %s", self.path, "the header" if has_header else "a record")
            return table
        if not isinstance(value, dict):
            return None
        if declared_table := json_frames.parse_declared_table(value):
            return declared_table
        if _is_object_of_objects(value) and _is_single_table(value):
            return self._orient_objects(value, key_path)
        return json_frames.parse_column_arrays(value) if is_payload else None

    def _orient_objects(self, objects: dict[str, Record], key_path: KeyPath) -> RecordTable:
        """Parse an object of objects by rows or by columns, and raise if there is no evidence for either."""
        score = json_frames.score_column_orientation(objects)
        if key_path and not PAYLOAD_KEY_PATTERN.fullmatch(key_path[-1]):
            score -= 1  # a named collection, such as "users", is keyed by identifier
        first_key = quote_value(next(iter(objects)))
        by_rows, by_columns = (_format_reader(".".join((*key_path, orient))) for orient in ("index", "columns"))
        if score == 0:
            raise MMEAError(
                f"{self.path}: the key {first_key} may identify a record or name a column. "
                f"Pass the reader {by_rows} for a record, or {by_columns} for a column."
            )
        if abs(score) < MIN_CONCLUSIVE_SCORE:
            role, other_reader = ("column", by_rows) if score > 0 else ("record", by_columns)
            log.info("%s: %s is read as a %s. The reader %s transposes it.", self.path, first_key, role, other_reader)
        return json_frames.parse_nested_objects(objects, "columns" if score > 0 else "index")

    def _find_tables_in_array(self, array: list[Any], key_path: KeyPath) -> list[tuple[KeyPath, RecordTable]]:
        """Return the objects in `array` as one table or, if they are pages, the tables inside them."""
        objects = _flatten_arrays(array)
        if not any(isinstance(item, dict) for item in objects):
            return []
        if not is_array_of(objects, dict):
            scalar = next(item for item in objects if not isinstance(item, dict))
            location = quote_value(".".join(key_path) or ROOT_PATH)
            raise MMEAError(f"{self.path}: expected records in the array {location}, but found {quote_value(scalar)}")
        if not self._are_pages(objects, key_path):
            return [(key_path, RecordTable(objects))]
        return self._find_tables_in_fields(_merge_pages(objects), key_path)

    def _are_pages(self, objects: list[Record], key_path: KeyPath) -> bool:
        """Return whether `objects` only wrap records, and raise if they may as well be records themselves."""
        sample = objects[:SAMPLE_SIZE]
        array_paths = list(dict.fromkeys(path for fields in sample for path in _find_record_arrays(fields)))
        if not array_paths or is_feature(sample[0]):
            return False
        if sample[0].get("type") == "FeatureCollection":
            return True
        own_values = _collect_own_values(sample)
        if not own_values:
            return True
        has_payload = any(PAYLOAD_KEY_PATTERN.fullmatch(path[0]) for path in array_paths)
        has_inner_identifiers = bool(_find_identified_arrays(sample))
        if any(IDENTIFIER_KEY_PATTERN.fullmatch(path[-1]) for path in own_values):
            if has_payload and has_inner_identifiers:
                raise self._build_ambiguity_error(key_path, array_paths[0])
            return False
        # A field that is equal in all objects, such as a query, does not describe any of them.
        varying_values = [*values for values in own_values.values() if len(values) > 1 or len(sample) == 1]
        texts = list(filter(DESCRIPTIVE_TEXT_PATTERN.match, varying_values))
        has_field_names = any(json_frames.FIELD_NAME_PATTERN.fullmatch(path[-1]) for path in own_values)
        if has_inner_identifiers and not has_field_names:
            texts = [text for text in texts if " " in text]  # a single token may be a cursor
        if varying_values and (has_payload or not texts):
            raise self._build_ambiguity_error(key_path, array_paths[0])
        return not varying_values

    def _build_ambiguity_error(self, key_path: KeyPath, array_path: KeyPath) -> MMEAError:
        inner_path = ".".join((*key_path, *array_path))
        outer_path = ".".join(key_path) or ROOT_PATH
        return MMEAError(
            f"{self.path}: the records may be the objects in {quote_value(inner_path)} "
            "or the objects around them. Pass "
            f"their path with the reader {_format_reader(inner_path)} or {_format_reader(outer_path)}."
        )

    def _find_tables_in_object(self, fields: Record, key_path: KeyPath) -> list[tuple[KeyPath, RecordTable]]:
        """Return the tables inside `fields` or, at the root, `fields` as one record if it is not a wrapper."""
        if key_path:
            return self._find_tables_in_fields(fields, key_path)
        as_record: list[tuple[KeyPath, RecordTable]] = [((), RecordTable([fields]))]
        if is_feature(fields):
            return as_record
        tables = self._find_tables_in_fields(fields, key_path)
        own_keys = [path[0] for path in _collect_own_values([fields]) if len(path) == 1]
        if not tables:
            return self._parse_plain_object(fields)
        is_wrapper = fields.get("type") == "FeatureCollection" or any(
            PAYLOAD_KEY_PATTERN.fullmatch(path[0]) for path, _ in tables
        )
        if not is_wrapper and any(map(IDENTIFIER_KEY_PATTERN.fullmatch, own_keys)):
            raise self._build_ambiguity_error((), tables[0][0])
        if own_keys and not is_wrapper:
            log.info(
                "%s: the records are read from %s, without the outer fields such as %s. The reader %s reads those.",
                self.path,
                quote_value(".".join(tables[0][0])),
                quote_value(own_keys[0]),
                _format_reader(ROOT_PATH),
            )
        return tables

    def _parse_plain_object(self, fields: Record) -> list[tuple[KeyPath, RecordTable]]:
        """Parse a root object that has no table inside, as nested objects with few common keys or as one record."""
        if _is_object_of_objects(fields):
            return [((), self._orient_objects(fields, ()))]
        if any(value == [] and PAYLOAD_KEY_PATTERN.fullmatch(key) for key, value in fields.items()):
            return []
        if all(isinstance(value, list) for value in fields.values()):
            return []
        if len(fields) > 1 and all(map(json_frames.IDENTIFIER_PATTERN.search, fields)):  # a pandas Series
            objects = {key: {"value": value} for key, value in fields.items()}
            return [((), json_frames.parse_nested_objects(objects, "index"))]
        log.info("%s: is read as a single record", self.path)
        return [((), RecordTable([fields]))]

    def _find_tables_in_fields(self, fields: Record, key_path: KeyPath) -> list[tuple[KeyPath, RecordTable]]:
        """Return the tables in the values of `fields`, which are not searched if they only describe the response."""
        is_metadata = {key: _is_metadata(key, fields) for key in fields}
        tables = [*self._find_tables(fields[key], (*key_path, key)) for key in fields if not is_metadata[key]]
        for key in fields:
            if is_metadata[key] and is_array_of(fields[key], dict):
                if not tables:
                    return self._find_tables(fields[key], (*key_path, key))
                log.info("%s: %s is left out as metadata", self.path, quote_value(".".join((*key_path, key))))
        return tables


def _format_reader(record_path: str) -> str:
    """Format the reader setting that selects `record_path`."""
    return f'`{{use: table, table: "{record_path}"}}`'


def _is_metadata(key: str, fields: Record) -> bool:
    """Return whether `key` describes the response `fields`. Beside `nodes`, `links` holds the edges of a graph."""
    if key == "page" and isinstance(fields[key], dict) and any(_find_record_arrays(fields[key])):
        return False
    return bool(METADATA_KEY_PATTERN.fullmatch(key)) and not (key == "links" and "nodes" in fields)


def _flatten_arrays(array: Sequence[Any]) -> list[Any]:
    """Return the non-null items of `array` and of the arrays nested in it."""
    return [*(_flatten_arrays(item) if isinstance(item, list) else (item,)) for item in array if item is not None]


def _is_object_of_objects(fields: Record) -> bool:
    return all(isinstance(value, dict) for value in fields.values()) and any(fields.values())


def _is_single_table(objects: dict[str, Record]) -> bool:
    """Return whether the values of `objects` are the rows or columns of one table, and not wrappers of tables."""
    sample = list(islice(objects.values(), SAMPLE_SIZE))
    key_counts = Counter(key for fields in sample for key in fields)
    shared_count = sum(count for count in key_counts.values() if count > 1)
    if shared_count < MIN_SHARED_KEY_RATIO * key_counts.total():
        return False
    if all(map(json_frames.parse_declared_table, sample)):
        return False
    has_record_arrays = any(any(_find_record_arrays(fields)) for fields in sample)
    return not has_record_arrays or bool(_collect_own_values(sample))


def _find_record_arrays(fields: Record) -> Iterator[KeyPath]:
    """Yield the key path of each array of objects in `fields` that is not inside another array or in metadata."""
    for key, value in fields.items():
        if not isinstance(value, dict | list) or _is_metadata(key, fields):
            continue
        if isinstance(value, dict):
            yield from ((key, *path) for path in _find_record_arrays(value))
        elif any(isinstance(item, dict) for item in value):
            yield (key,)


def _find_identified_arrays(objects: Sequence[Record]) -> list[KeyPath]:
    """Return the key paths of the arrays in `objects` whose first object has an identifier field."""
    key_paths = []
    for fields in objects:
        for key_path in _find_record_arrays(fields):
            array: Any = reduce(getitem, key_path, fields)
            first_object = next(item for item in array if isinstance(item, dict))
            if any(map(IDENTIFIER_KEY_PATTERN.fullmatch, first_object)):
                key_paths.append(key_path)
    return key_paths


def _collect_own_values(objects: Sequence[Record]) -> dict[KeyPath, set[str]]:
    """Return the distinct scalars of `objects` by key path, except those in metadata or in arrays of objects."""
    values: dict[KeyPath, set[str]] = {}
    pending: list[tuple[KeyPath, Any]] = [((), fields) for fields in objects]
    for key_path, value in pending:
        if isinstance(value, dict):
            pending += [((*key_path, key), item) for key, item in value.items() if not _is_metadata(key, value)]
        elif isinstance(value, list):
            pending += [(key_path, item) for item in value if not isinstance(item, dict)]
        elif value is not None:
            values.setdefault(key_path, set()).add(str(value))
    return values


def _merge_pages(pages: Sequence[Record]) -> Record:
    """Merge `pages` into one object, in which the arrays at each key path are concatenated."""
    values_by_key: dict[str, list[Any]] = {}
    for page in pages:
        for key, value in page.items():
            values_by_key.setdefault(key, []).append(value)
    merged: Record = {}
    for key, values in values_by_key.items():
        objects = [value for value in values if isinstance(value, dict)]
        if arrays := [value for value in values if isinstance(value, list)]:
            merged[key] = [*(item for array in arrays for item in array), *objects]
        elif objects:
            merged[key] = _merge_pages(objects)
    return merged
