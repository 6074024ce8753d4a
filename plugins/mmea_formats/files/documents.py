"""JSON, JSON Lines and GeoJSON as tables."""

import json
import re
from pathlib import Path
from typing import Any

import attrs

from mmea import MMEAError
from mmea_formats.files.cells import Grid
from mmea_formats.files.decoding import MAX_DEPTH, get_format_suffix, quote_value, read_text
from mmea_formats.files.frames import JsonFloat, convert_records
from mmea_formats.files.json_frames import Record, is_feature
from mmea_formats.files.json_records import RecordLocator

NON_WHITESPACE_PATTERN = re.compile(r"\S")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


class DuplicateKeyError(ValueError):
    """A JSON object has two different objects under one key."""


def is_json_ld(path: Path, encoding: str | None = None) -> bool:
    """Return whether the .json file at `path` has JSON-LD keywords."""
    return bool(re.search(r'"@(context|id|graph)"\s*:', read_text(path, encoding)))


def read_json(path: Path, encoding: str | None, record_path: str | None = None) -> list[Grid]:
    """Read a grid for each collection of records in `path`, or only for the one at `record_path`."""
    text = read_text(path, encoding)
    locator = RecordLocator(path, is_json_lines=get_format_suffix(path) in JSON_LINES_SUFFIXES)
    try:
        tables = locator.locate_tables(_parse_documents(text, path), record_path)
    except RecursionError:
        raise MMEAError(f"{path}: is nested deeper than the limit of {MAX_DEPTH} levels") from None
    grids = []
    for name, table in tables.items():
        grid = convert_records(_unwrap_features(table.records), path, len(text))
        grids.append(attrs.evolve(grid, name=name, key=table.key if table.key in grid.header else None))
    return grids


def _parse_documents(text: str, path: Path) -> list[Any]:
    """Parse the consecutive JSON values in `text`. Numbers are returned as strings, as they were typed."""
    decoder = json.JSONDecoder(parse_float=JsonFloat, parse_int=str, object_pairs_hook=_build_object, strict=False)
    documents = []
    offset = 0
    try:
        while start := NON_WHITESPACE_PATTERN.search(text, offset):
            document, offset = decoder.raw_decode(text, start.start())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise MMEAError(f"{path}, line {error.lineno}: is not JSON: {error.msg}") from error
    except DuplicateKeyError as error:
        raise MMEAError(
            f"{path}: the key {quote_value(error)} occurs twice in one object, with different records"
        ) from None
    return documents


def _build_object(pairs: list[tuple[str, Any]]) -> Record:
    """Build a dict from `pairs`. The values of a repeated key are concatenated, where `json` keeps only the last."""
    fields = dict(pairs)
    if len(fields) == len(pairs):
        return fields
    fields = {}
    for key, value in pairs:
        previous = fields.setdefault(key, value)
        if previous == value:
            continue
        if isinstance(previous, dict) or isinstance(value, dict):
            raise DuplicateKeyError(key)
        fields[key] = previous if isinstance(previous, list) else [previous]
        fields[key] += value if isinstance(value, list) else [value]
    return fields


def _unwrap_features(records: list[Record]) -> list[Record]:
    """Turn the properties of each GeoJSON feature in `records` into fields.

    A member of the feature whose name is also a property's, such as `id`, gets the prefix `feature.`.
    """
    if not all(map(is_feature, records)):
        return records
    properties: list[Record] = [
        record["properties"] if isinstance(record.get("properties"), dict) else {} for record in records
    ]
    property_names = {name.lower() for fields in properties for name in fields}
    unwrapped = []
    for feature, fields in zip(records, properties, strict=True):
        members = {
            f"feature.{name}" if name.lower() in property_names else name: value
            for name, value in feature.items()
            if name not in ("type", "properties", "bbox", "crs") and value != fields.get(name)
        }
        unwrapped.append(fields | members)
    return unwrapped
