"""Serialization of graphs and schemas to plain arrays. The string keys here are part of the run format."""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea.graphs.model.graph import Features, Graph
from mmea.graphs.model.layout import InferredSchema, SourceSchema, TableLayout
from mmea.graphs.model.values.types import ValueType

type Arrays = dict[str, NDArray[Any]]


def extract_schema(graph: Graph) -> SourceSchema:
    """Return the table layouts, column types and relations with which `graph` was read."""
    types, reading = graph.types or {}, graph.reading or InferredSchema()
    uncompared_keys = {*reading.natural_keys} - {*graph.attributes}
    layouts = []
    for layout in reading.layouts:
        attributes = {column: name for column, name in layout.attributes.items() if name not in uncompared_keys}
        layouts.append(attrs.evolve(layout, attributes=attributes))
    return SourceSchema(
        layouts, {name: types[name] for name in graph.attributes if name in types}, graph.relations.to_list()
    )


def serialize_schemas(schemas: Sequence[SourceSchema]) -> NDArray[np.uint8]:
    """Encode `schemas` as JSON bytes."""
    return _encode_json(
        [
            ([_serialize_layout(layout) for layout in schema.layouts], _serialize_types(schema.types), schema.relations)
            for schema in schemas
        ]
    )


def deserialize_schemas(array: NDArray[np.uint8]) -> tuple[SourceSchema, ...]:
    """Decode the `array` that `serialize_schemas` returned."""
    return tuple(
        SourceSchema([_deserialize_layout(layout) for layout in layouts], _deserialize_types(types), relations)
        for layouts, types, relations in json.loads(array.tobytes())
    )


def serialize_graph(graph: Graph) -> Arrays:
    """Convert `graph` to arrays by stored key."""
    entity_columns = {"entities": graph.entities} | ({} if graph.names is None else {"names": graph.names})
    metadata = {
        "types": _serialize_types(graph.types or {}),
        "pictures": {row: [str(path.absolute()) for path in paths] for row, paths in graph.image_files.items()},
    }
    arrays: Arrays = {
        "triples": graph.triples.astype(np.int32),
        "facts": graph.facts.astype(np.int32),
        "entities": _encode_table(pl.DataFrame(entity_columns)),
        "relations": _encode_table(graph.relations.to_frame("name")),
        "attributes": _encode_table(graph.attributes.to_frame("name")),
        "values": _encode_table(graph.typed.with_columns(value=graph.values)),
        "notes": _encode_json(metadata),
    }
    if len(graph.original_cells):
        arrays["original_cells"] = _encode_table(graph.original_cells)
    if graph.images:
        arrays |= {"images": graph.images.values, "pictured": graph.images.present}
    return arrays


def deserialize_graph(arrays: Mapping[str, NDArray[Any]]) -> Graph:
    """Rebuild a graph from the `arrays` that `serialize_graph` returned."""
    entity_table, value_table = _decode_table(arrays["entities"]), _decode_table(arrays["values"])
    metadata = json.loads(arrays["notes"].tobytes())
    values, types = value_table["value"], _deserialize_types(metadata["types"])
    graph = Graph(
        entities=entity_table["entities"],
        relations=_decode_table(arrays["relations"])["name"],
        triples=arrays["triples"].astype(np.int64),
        attributes=_decode_table(arrays["attributes"])["name"],
        facts=arrays["facts"].astype(np.int64),
        values=values,
        names=entity_table.get_column("names", default=None),
        images=Features(arrays["images"], arrays["pictured"]) if "images" in arrays else None,
        image_files={int(row): tuple(map(Path, paths)) for row, paths in metadata["pictures"].items()},
        types=types,
        typed=[values, types, value_table.drop("value")],
    )
    if "original_cells" in arrays:
        return attrs.evolve(graph, original_cells=_decode_table(arrays["original_cells"]))
    return graph


def _serialize_layout(layout: TableLayout) -> dict[str, Any]:
    return {
        "columns": list(layout.columns),
        "key": layout.key,
        "foreign": layout.is_foreign_key,
        "prefix": layout.prefix,
        "relations": dict(layout.relations),
        "attributes": dict(layout.attributes),
        "label": layout.label,
    }


def _deserialize_layout(stored: Mapping[str, Any]) -> TableLayout:
    return TableLayout(
        columns=stored["columns"],
        key=stored["key"],
        is_foreign_key=stored["foreign"],
        prefix=stored["prefix"],
        relations=stored["relations"],
        attributes=stored["attributes"],
        label=stored["label"],
    )


def _serialize_types(types: Mapping[str, ValueType]) -> dict[str, Any]:
    return {name: (column.kind, column.style, column.unit, column.listed) for name, column in types.items()}


def _deserialize_types(stored: Mapping[str, Any]) -> dict[str, ValueType]:
    return {name: ValueType(*fields) for name, fields in stored.items()}


def _encode_json(content: Any) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


def _encode_table(table: pl.DataFrame) -> NDArray[np.uint8]:
    buffer = io.BytesIO()
    table.write_parquet(buffer, compression="lz4")
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def _decode_table(array: NDArray[np.uint8]) -> pl.DataFrame:
    return pl.read_parquet(io.BytesIO(array.tobytes())).rechunk()
