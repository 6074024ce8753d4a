"""The type of an attribute, and the parsing of values by their types."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from mmea.graphs.model.values import coordinates, dates, numbers, text

KIND_DTYPE = pl.Enum(["text", "number", "date", "quantity", "place", "phone", "code", "url", "picture"])
PARSED_SCHEMA = pl.Schema({"kind": KIND_DTYPE, "key": pl.String(), "number": pl.Float64(), "longitude": pl.Float64()})
MAX_BATCHED_VALUE_COUNT = 50_000
"""A larger attribute is parsed alone, as uniform values take fast paths. Smaller ones of one type share a batch."""
KIND_BY_STYLE = {
    "decimal_point": "number",
    "decimal_comma": "number",
    "day_first": "date",
    "month_first": "date",
    "serial": "date",
    "longitude_first": "place",
    "yes_no": "text",
    "country_first": "phone",
}
"""The notations that a single value may not reveal, each with its kind."""


@attrs.frozen
class ValueType:
    """The parsing rules for the values of one attribute."""

    kind: str = "text"
    style: str = ""
    """The notation, a key of `KIND_BY_STYLE`, or "" for the default."""
    unit: str = ""
    """The unit of numbers that are written without one."""
    listed: str = ""
    """The item separator if the cells held lists. Each item is a fact of its own."""
    alternatives: tuple[ValueType, ...] = attrs.field(default=(), eq=False)
    """Other types that fit the values. The values of the other graph may select one of them."""
    ambiguity: str = attrs.field(default="", eq=False)
    """The warning to log if no alternative is ruled out."""

    def __str__(self) -> str:
        detail = ", ".join(filter(None, (self.style.replace("_", " "), self.unit)))
        return ("list of " if self.listed else "") + self.kind + (f" ({detail})" if detail else "")


PARSER_BY_KIND: dict[str, Callable[[pl.Series, ValueType], pl.DataFrame]] = {
    "text": lambda values, value_type: text.parse_text(values, value_type.style == "yes_no"),
    "code": lambda values, value_type: text.parse_codes(values),
    "url": lambda values, value_type: text.parse_codes(values),
    "phone": lambda values, value_type: text.parse_phone_numbers(values, value_type.style == "country_first"),
    "number": lambda values, value_type: numbers.parse_numbers(values, value_type.style == "decimal_comma"),
    "quantity": lambda values, value_type: numbers.parse_numbers(
        values, value_type.style == "decimal_comma", value_type.unit
    ),
    "date": lambda values, value_type: (
        dates.parse_serial_dates(values)
        if value_type.style == "serial"
        else dates.parse_dates(values, value_type.style == "month_first")
    ),
    "place": lambda values, value_type: coordinates.parse_coordinates(values, value_type.style == "longitude_first"),
}
"""Each parser returns `key`, which is null for a value of another kind, and optionally `number` and `longitude`."""


def parse_values(values: pl.Series, value_type: ValueType) -> pl.DataFrame:
    """Parse `values` of one `value_type` into rows of `Graph.typed`. A value that does not fit the type is text."""
    parser = PARSER_BY_KIND.get(value_type.kind)
    # An image's file name says nothing about its content, so it has no key.
    parsed = parser(values, value_type) if parser else values.clear(len(values)).rename("key").to_frame()
    columns = {name: pl.lit(None, dtype) for name, dtype in PARSED_SCHEMA.items()}
    columns |= {"kind": pl.lit(value_type.kind, KIND_DTYPE)} | {name: pl.col(name) for name in parsed.columns}
    table = parsed.with_columns(**columns)
    unparsed_rows = (table["key"].is_null() & values.is_not_null()).arg_true()
    if parser and len(unparsed_rows):
        keys = table["key"].scatter(unparsed_rows, text.parse_text(values.gather(unparsed_rows))["key"])
        kind = pl.when(parsed["key"].is_null()).then(pl.lit("text", KIND_DTYPE)).otherwise("kind")
        table = table.with_columns(keys, kind=kind)
    return table.select(*PARSED_SCHEMA)


def parse_facts(attributes: NDArray[np.int64], values: pl.Series, types: Sequence[ValueType]) -> pl.DataFrame:
    """Build `Graph.typed` from each fact's attribute index and value, and the `types` of the attributes."""
    value_counts = np.bincount(attributes, minlength=len(types))
    batches = defaultdict(list)
    for attribute, value_type in enumerate(types):
        is_large = value_counts[attribute] > MAX_BATCHED_VALUE_COUNT
        batches[value_type, attribute if is_large else None].append(attribute)
    batch_by_attribute = np.zeros(len(types), np.min_scalar_type(len(batches)))
    for batch, members in enumerate(batches.values()):
        batch_by_attribute[members] = batch
    batch_by_fact = batch_by_attribute[attributes]

    parsed_rows = np.empty(len(values), np.uint32)
    parts, parsed_count = [pl.DataFrame(schema=PARSED_SCHEMA)], 0
    for batch, (value_type, _) in enumerate(batches):
        rows = np.flatnonzero(batch_by_fact == batch)
        parsed_rows[rows] = np.arange(parsed_count, parsed_count + len(rows))
        parsed_count += len(rows)
        parts.append(parse_values(values.gather(rows), value_type))
    order = pl.Series(parsed_rows)
    return pl.DataFrame([column.rechunk().gather(order) if column.count() else column for column in pl.concat(parts)])
