"""Type inference from a sample of values. All attributes are profiled in one pass, as a graph can have thousands."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import polars as pl

from mmea.graphs.model.values import coordinates, dates, numbers, text
from mmea.graphs.model.values.types import KIND_BY_STYLE, ValueType

MAX_SAMPLE_SIZE, MIN_SAMPLE_SIZE, TOTAL_SAMPLE_BUDGET = 1000, 30, 50_000
"""The number of values sampled for each attribute. It shrinks if all attributes together exceed the budget."""
MIN_TYPE_FRACTION = 0.7
"""The fraction of an attribute's values that must fit a type. The others are parsed as text."""
MIN_CODE_DIGIT_COUNT = 7
"""Integers that all have the same length of at least this many digits are codes, not measurements."""
MIN_UNIFORM_LENGTH_FRACTION = 0.9
MIN_ZERO_PADDED_FRACTION = 0.02
MIN_PHONE_FORMAT_FRACTION = 0.2
MIN_UNIT_FRACTION = 0.1
MIN_THOUSANDS_EVIDENCE_COUNT = 5
UNIT_SUFFIX_PATTERN = r"[(\[](\w+|%)[)\]]$|[ _](?!(?:in|min|std|go|[hlstvw])$)(\w+)$"
"""A unit at the end of a column name. An ambiguous one, as in price_min, needs brackets."""
VALUE_COLUMN = pl.col("value")

Profile = Mapping[str, Any]
"""One attribute's row of `_compute_profiles`."""


def sample_facts(facts: pl.DataFrame) -> pl.DataFrame:
    """Take the first non-null values of each attribute of `facts`. Entities are shuffled, so the sample is random."""
    rows = facts.select("attribute").with_row_index().group_by("attribute").agg(pl.col("index").head(MAX_SAMPLE_SIZE))
    sample_size = max(MIN_SAMPLE_SIZE, TOTAL_SAMPLE_BUDGET // max(len(rows), 1))
    return facts[rows["index"].list.head(sample_size).explode().drop_nulls().sort()].drop_nulls("value")


def classify_values(values: pl.Series) -> pl.DataFrame:
    """Flag the formats that each of `values` fits, and count the `digits` of integers."""
    day_first, month_first = (dates.parse_dates(values, order, strict=True)["key"] for order in (False, True))
    normalized = numbers.normalize_symbols(values)
    is_point = normalized.str.contains(coordinates.COORDINATE_PAIR_PATTERN) & normalized.str.contains(
        coordinates.COORDINATE_EVIDENCE_PATTERN
    )
    matches = VALUE_COLUMN.str.contains
    table = numbers.classify_numbers(values).with_columns(value=values)
    return table.with_columns(
        day=day_first.is_not_null(),
        month=month_first.is_not_null(),
        place=is_point | normalized.str.contains(coordinates.WKT_SHAPE_PATTERN),
        picture=matches(text.IMAGE_PATH_PATTERN) & ~matches("://"),
        url=matches(text.URL_PATTERN),
        phone=matches(text.PHONE_PATTERN),
        phone_format=matches(text.PHONE_FORMAT_PATTERN),
        code=matches(text.CODE_PATTERN),
        padded=matches("^0[0-9]+$|^[0-9]{16,}$"),
        digits=pl.when(matches("^[0-9][0-9 ]*$")).then(VALUE_COLUMN.str.count_matches("[0-9]")),
        yes_no=VALUE_COLUMN.str.to_lowercase().is_in(list(text.BOOLEAN_KEYS)),
    )


def infer_types(
    facts: pl.DataFrame,
    names: Sequence[str],
    declared_types: Mapping[str, str],
    format_kinds: Mapping[str, str] = frozendict(),
) -> list[ValueType]:
    """Infer the type of each attribute in `names` from the columns `attribute` and `value` of `facts`.

    A kind in `format_kinds` holds unless the values contradict it. A kind or style in `declared_types` overrides both.
    """
    profiles = {row["attribute"]: row for row in _compute_profiles(sample_facts(facts)).iter_rows(named=True)}
    kinds = {attribute: _infer_kind(profile) for attribute, profile in profiles.items()}
    # A column whose notation is ambiguous follows the graph's other columns.
    graph_votes = {
        style: sum(profile[style] for attribute, profile in profiles.items() if kinds[attribute] in voting_kinds)
        for style, voting_kinds in (("day_first", ["date"]), ("decimal_comma", ["number", "quantity"]))
    }
    types = [ValueType()] * len(names)
    for attribute, profile in profiles.items():
        name, kind, votes = names[attribute], kinds[attribute], graph_votes
        format_kind, declared = format_kinds.get(name), declared_types.get(name)
        if format_kind == "number" and profile["amount"] >= MIN_TYPE_FRACTION and not profile["unit"]:
            kind = "number"
            profile["grouped"] = False
            votes = graph_votes | {"decimal_comma": -1}
        elif format_kind in ("date", "place", "url") and profile[format_kind]:
            kind = format_kind
        if declared in KIND_BY_STYLE:
            is_quantity = (kind, KIND_BY_STYLE[declared]) == ("quantity", "number")
            types[attribute] = ValueType(kind if is_quantity else KIND_BY_STYLE[declared], declared)
        else:
            inferred = _infer_style(declared or kind, name, profile, votes)
            alternatives = tuple(other for other in inferred.alternatives if not declared or other.kind == declared)
            types[attribute] = attrs.evolve(inferred, alternatives=alternatives)
    return types


def _compute_profiles(facts: pl.DataFrame) -> pl.DataFrame:
    """Compute, for each attribute of `facts`, the fraction of values in each format and the votes on its notation."""
    formats = classify_values(facts["value"]).with_columns(facts["attribute"])
    day, month, point, comma, amount, digits = map(pl.col, ("day", "month", "point", "comma", "amount", "digits"))
    is_ambiguous_date = day & month & VALUE_COLUMN.str.contains(r"^[0-9]{1,2}[/-][0-9]{1,2}[/-]")
    has_separator = VALUE_COLUMN.str.contains("[0-9][.,][0-9]")
    is_ambiguous_number = amount & point & comma & has_separator
    # Money has no third decimal, and a column with three decimals has no bare integers.
    has_thousands_separators = (is_ambiguous_number & pl.col("money")).any() | (
        (is_ambiguous_number.sum() >= MIN_THOUSANDS_EVIDENCE_COUNT) & (amount & ~has_separator).any()
    )
    return formats.group_by("attribute").agg(
        pl.col("amount", "place", "picture", "url", "phone", "phone_format", "code", "padded", "yes_no").mean(),
        date=(day | month).mean(),
        serial=VALUE_COLUMN.str.contains(r"^[1-5][0-9]{4}([.,][0-9]+)?$").mean(),
        integer=digits.is_not_null().mean(),
        unit=(amount & pl.col("unit")).mean(),
        uniform_length=((digits == digits.median()) & (digits >= MIN_CODE_DIGIT_COUNT)).fill_null(False).mean(),
        day_first=(day & ~month).sum().cast(pl.Int64) - (month & ~day).sum(),
        decimal_comma=(amount & comma & ~point).sum().cast(pl.Int64) - (amount & point & ~comma).sum(),
        ambiguous_date=VALUE_COLUMN.filter(is_ambiguous_date).min(),
        ambiguous_number=VALUE_COLUMN.filter(is_ambiguous_number).min(),
        grouped=has_thousands_separators,
        short_year=VALUE_COLUMN.filter(VALUE_COLUMN.str.contains(dates.TWO_DIGIT_YEAR_PATTERN)).min(),
    )


def _infer_kind(profile: Profile) -> str:
    for kind in ("date", "place", "picture", "url"):
        if profile[kind] >= MIN_TYPE_FRACTION:
            return kind
    if profile["phone"] >= MIN_TYPE_FRACTION and profile["phone_format"] >= MIN_PHONE_FORMAT_FRACTION:
        return "phone"
    is_padded = profile["padded"] >= MIN_ZERO_PADDED_FRACTION
    has_uniform_length = profile["uniform_length"] >= MIN_UNIFORM_LENGTH_FRACTION
    if profile["integer"] >= MIN_TYPE_FRACTION and (is_padded or has_uniform_length):
        return "code"
    if profile["amount"] >= MIN_TYPE_FRACTION:
        return "quantity" if profile["unit"] >= MIN_UNIT_FRACTION else "number"
    return "code" if profile["code"] >= MIN_TYPE_FRACTION else "text"


def _infer_style(kind: str, name: str, profile: Profile, graph_votes: Mapping[str, int]) -> ValueType:
    """Return the type of `kind` with the style, unit and alternatives that the attribute `name` suggests."""
    match kind:
        case "date":
            return _infer_date_type(profile, graph_votes["day_first"])
        case "number" | "quantity":
            return _infer_number_type(kind, name, profile, graph_votes["decimal_comma"])
        case "place":
            return ValueType(kind, alternatives=(ValueType(kind, "longitude_first"),))
        case "code" | "phone" if profile["phone"] >= MIN_TYPE_FRACTION:
            # A spreadsheet drops the + before a calling code.
            return ValueType(kind, alternatives=(ValueType("phone", "country_first"),))
    return ValueType(kind, "yes_no" if kind == "text" and profile["yes_no"] == 1 else "")


def _infer_date_type(profile: Profile, graph_vote: int) -> ValueType:
    """Choose the field order. A positive vote means day first, and a negative one month first."""
    example, short_year = profile["ambiguous_date"], profile["short_year"]
    vote = profile["day_first"] or (graph_vote if example else 0)
    if not vote and example:
        ambiguity = f"{example!r} is read day first"
        return ValueType("date", "day_first", alternatives=(ValueType("date", "month_first"),), ambiguity=ambiguity)
    ambiguity = f"{short_year!r} has no century, so years from {dates.CENTURY_PIVOT_YEAR} are read as 19xx"
    return ValueType("date", "month_first" if vote < 0 else "", ambiguity=ambiguity if short_year else "")


def _infer_number_type(kind: str, name: str, profile: Profile, graph_vote: int) -> ValueType:
    """Choose the decimal mark and the unit. A positive vote means a decimal comma."""
    example, vote = profile["ambiguous_number"], profile["decimal_comma"]
    alternatives, ambiguity = [], ""
    if example and not vote:
        vote = (-1 if "," in example else 1) if profile["grouped"] else graph_vote
        alternatives.append(ValueType(kind, "" if vote > 0 else "decimal_comma"))
        if not vote and "," in example:
            ambiguity = f"{example!r} is read as thousands and not as a fraction"
    inferred = ValueType(kind, "decimal_comma" if vote > 0 else "")
    # Only the other graph shows whether 52 min equals its 52, or a column named weight_g its 1.5 kg.
    suffix = re.search(UNIT_SUFFIX_PATTERN, name.lower())
    if kind == "quantity":
        alternatives.append(ValueType("number", inferred.style))
    elif suffix and (unit := suffix[1] or suffix[2]) in numbers.UNIT_FACTORS:
        alternatives.insert(0, inferred)
        inferred = ValueType("quantity", inferred.style, unit)
    if kind == "number" and profile["serial"] >= MIN_TYPE_FRACTION:
        alternatives.append(ValueType("date", "serial"))
    return attrs.evolve(inferred, alternatives=tuple(alternatives), ambiguity=ambiguity)
