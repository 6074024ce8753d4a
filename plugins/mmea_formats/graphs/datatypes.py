"""Inference of a predicate's value type from the datatypes of its RDF literals."""

import polars as pl

from mmea import Statements

DATATYPE_PATTERNS = {
    "number": r"XMLSchema#(decimal|double|float|gYear|\w*([iI]nt|[iI]nteger|[lL]ong|[sS]hort|[bB]yte))$",
    "date": r"XMLSchema#(date|dateTime|dateTimeStamp|time)$",
    "url": r"XMLSchema#anyURI$",
    "place": r"#(wktLiteral|Geometry)$",
}
ZONED_DATE_PATTERN = r"^(-?[0-9]{4}(?:-[0-9]{2}-[0-9]{2})?)(?:Z|[+-][0-9]{2}:[0-9]{2})$"
"""A year or a date with a time zone suffix, which only XML Schema has."""


def build_typed_statements(origin: str, table: pl.DataFrame) -> Statements:
    """Build statements from the triples in `table`. A predicate gets the type of most of its `datatype` values."""
    datatype = pl.col("datatype").str.replace("^xsd:", "XMLSchema#")
    value_type = pl.coalesce(
        pl.when(datatype.str.contains(pattern)).then(pl.lit(name)) for name, pattern in DATATYPE_PATTERNS.items()
    )
    datatype_counts = table.filter(~pl.col("entity").fill_null(False)).group_by("predicate", "datatype").len()
    type_counts = datatype_counts.group_by("predicate", value_type=value_type).agg(pl.col("len").sum())
    majority_types = type_counts.filter(pl.col("len") > pl.col("len").sum().over("predicate") / 2).drop_nulls()

    value = pl.col("object")
    is_date = pl.col("datatype").str.contains("(date|gYear)$")
    table = table.with_columns(pl.when(is_date).then(value.str.replace(ZONED_DATE_PATTERN, "$1")).otherwise(value))
    kinds = dict(majority_types.select("predicate", "value_type").rows())
    return Statements(origin, table.drop("datatype"), kinds=kinds)
