"""Values that do not map to one cell each: lists in one cell, and coordinates in two."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from mmea.graphs.model.values import coordinates, numbers
from mmea.graphs.model.values.detection import MIN_TYPE_FRACTION, VALUE_COLUMN, classify_values, sample_facts

BRACKETED_LIST_PATTERN = r"""^\[\s*(["'].*["']|[0-9]+(, *[0-9]+)*)\s*\]$|^\{[^:{}]+\}$"""
"""A list literal of JSON, Python or PostgreSQL."""
LIST_SEPARATORS = (";", "|", "\n", ",", "/")
UNAMBIGUOUS_SEPARATORS = ";|"
MAX_MEAN_ITEM_LENGTH = 40
"""Longer parts of a cell are clauses, not list items."""
MIN_BRACKETED_FRACTION = 0.2
MIN_CANDIDATE_FRACTION, MIN_SEPARATED_FRACTION = 0.05, 0.15
"""The fraction of cells with a separator at which it is tested, and at which short items alone prove a list."""
MIN_SEPARATED_CELL_COUNT = 3
MIN_UNIFORM_FRACTION = 0.9
MAJORITY_FRACTION = 0.5
LATITUDE_NAME_PATTERN = r"(?i)lat(itud[eo]?|itudine)?|breite(ngrad)?|breedte(graad)?|широта|纬度|緯度|\by\b"
LONGITUDE_NAME_PATTERN = (
    r"(?i)l(ongt?itud(ine|[eo])?|ong?|ng)|l(ä|ae)nge(ngrad)?|lengte(graad)?|долгота|经度|経度|\bx\b"
)
COORDINATE_AXES = ("latitude", "longitude")
ATTRIBUTE_COLUMN = pl.col("attribute")


def detect_list_separators(facts: pl.DataFrame, declared_lists: Sequence[int]) -> dict[int, str]:
    """Find the separator of each attribute of `facts` that holds lists. For `declared_lists`, one cell suffices."""
    cells = sample_facts(facts).with_row_index("cell")
    is_bracketed = VALUE_COLUMN.str.contains(BRACKETED_LIST_PATTERN).mean() >= MIN_BRACKETED_FRACTION
    separators = dict.fromkeys(cells.group_by("attribute").agg(is_bracketed).filter("value")["attribute"], "[")
    is_declared = ATTRIBUTE_COLUMN.is_in(declared_lists)
    for separator in LIST_SEPARATORS:
        fraction = VALUE_COLUMN.str.contains(separator, literal=True).mean().over("attribute")
        is_candidate = (fraction >= MIN_CANDIDATE_FRACTION) | (is_declared & (fraction > 0))
        candidates = cells.filter(~ATTRIBUTE_COLUMN.is_in(list(separators)), is_candidate)
        if len(candidates):
            lists = _classify_lists(candidates, separator).filter(pl.col("is_list") | is_declared)
            separators |= dict.fromkeys(lists["attribute"], separator)
    return separators


def split_lists(facts: pl.DataFrame, separators: Mapping[int, str]) -> pl.DataFrame:
    """Replace each cell of `facts` with its items, for the attributes that have `separators`."""
    parts = [facts.filter(~ATTRIBUTE_COLUMN.is_in(list(separators)))]
    for separator in sorted(set(separators.values())):
        attributes = [attribute for attribute in separators if separators[attribute] == separator]
        parts.append(_explode_items(facts.filter(ATTRIBUTE_COLUMN.is_in(attributes)), separator))
    return pl.concat(parts)


def detect_coordinate_pairs(
    facts: pl.DataFrame, names: Sequence[str], declared_types: Mapping[str, str]
) -> list[tuple[int, int]]:
    """Find the (latitude, longitude) attributes of `facts` by `declared_types`, their `names`, or else their values."""
    axes_by_stem: dict[str, dict[str, int]] = {}
    unnamed = []
    for profile in _compute_angle_profiles(facts).iter_rows(named=True):
        attribute = profile["attribute"]
        local_name = re.split("[/#]", names[attribute])[-1].replace("_", " ")
        if declared := declared_types.get(names[attribute]):
            if declared in COORDINATE_AXES:
                axes_by_stem.setdefault("", {})[declared] = attribute
            continue
        is_fractional = profile["fractional"] >= MIN_TYPE_FRACTION
        fits_latitude = profile["extent"] <= coordinates.MAX_LATITUDE
        if is_fractional and re.search(LONGITUDE_NAME_PATTERN, local_name):
            axes_by_stem.setdefault(re.sub(LONGITUDE_NAME_PATTERN, "", local_name), {})["longitude"] = attribute
        elif is_fractional and fits_latitude and re.search(LATITUDE_NAME_PATTERN, local_name):
            axes_by_stem.setdefault(re.sub(LATITUDE_NAME_PATTERN, "", local_name), {})["latitude"] = attribute
        if profile["precise"] >= MIN_TYPE_FRACTION and profile["extent"] > 1:
            unnamed.append(profile)
    pairs = [(axes["latitude"], axes["longitude"]) for axes in axes_by_stem.values() if len(axes) > 1]
    if pairs or len(unnamed) != len(COORDINATE_AXES):
        return pairs
    # Most regions span more degrees of longitude than of latitude.
    latitude, longitude = sorted(
        unnamed,
        key=lambda row: (row["east"] - row["north"], row["extent"] > coordinates.MAX_LATITUDE, row["deviation"]),
    )
    return [(latitude["attribute"], longitude["attribute"])] if latitude["extent"] <= coordinates.MAX_LATITUDE else []


def join_coordinates(facts: pl.DataFrame, latitude: int, longitude: int, joined: int) -> pl.DataFrame:
    """Join the attributes `latitude` and `longitude` of `facts` into `joined`. A lone coordinate stays a number."""
    latitudes, longitudes = (
        facts.filter(ATTRIBUTE_COLUMN.eq(axis)).unique("entity", keep="none", maintain_order=True)
        for axis in (latitude, longitude)
    )
    pairs = latitudes.join(longitudes, "entity", maintain_order="left")
    is_joined = ATTRIBUTE_COLUMN.is_in([latitude, longitude]) & pl.col("entity").is_in(pairs["entity"].implode())
    points = pairs.select(
        "entity", attribute=pl.lit(joined, facts["attribute"].dtype), value=VALUE_COLUMN + ", " + pl.col("value_right")
    )
    return pl.concat([facts.filter(~is_joined), points])


def _split_items(cell: pl.Expr, separator: str) -> pl.Expr:
    """Split `cell` at `separator`, or as a list literal if that is "["."""
    if separator != "[":
        return cell.str.split(separator)
    items = cell.str.extract_all(r"""("(\\.|[^"\\])*"|'(\\.|[^'\\])*'|[^\s\[\]{},"'][^\[\]{},]*)""")
    unquoted = items.list.eval(pl.element().str.replace(r"""(?s)^["'](.*)["']$""", "$1"))
    return pl.when(cell.str.contains(BRACKETED_LIST_PATTERN)).then(unquoted).otherwise(pl.concat_list(cell))


def _explode_items(facts: pl.DataFrame, separator: str) -> pl.DataFrame:
    items = facts.with_columns(_split_items(VALUE_COLUMN, separator)).explode("value")
    return items.with_columns(VALUE_COLUMN.str.strip_chars())


def _classify_lists(cells: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Decide for each attribute of `cells` whether it `is_list` under `separator`.

    The items of a list all have a type, or occur in any position. `Smith, Ann` and `1,299` are not lists.
    """
    is_scalar = classify_values(cells["value"]).select(pl.any_horizontal("amount", "day", "month", "place")).to_series()
    if separator == "/":
        is_scalar |= ~cells["value"].str.contains(" / ")
    cells = cells.with_columns(is_scalar=is_scalar, has_separator=VALUE_COLUMN.str.contains(separator, literal=True))
    items = _explode_items(cells, separator).filter(VALUE_COLUMN != "")
    items = items.with_columns(is_first=pl.col("cell").is_first_distinct())
    is_first, is_email = pl.col("is_first"), VALUE_COLUMN.str.contains(r"^\S+@\S+$")
    has_type = pl.any_horizontal("day", "month", "url", "picture", "phone", "code", is_email)
    items = items.with_columns(
        has_type=classify_values(items["value"]).select(has_type).to_series(),
        changes_position=(is_first.any() & (~is_first).any()).over("attribute", "value"),
    )
    is_separated = pl.col("has_separator").filter(is_first)
    has_enough_cells = is_separated.sum() >= MIN_SEPARATED_CELL_COUNT
    has_short_items = (
        (VALUE_COLUMN.str.len_chars().mean() <= MAX_MEAN_ITEM_LENGTH)
        & (is_separated.mean() >= MIN_SEPARATED_FRACTION)
        & has_enough_cells
    )
    is_unordered = (pl.col("changes_position").filter("has_separator").mean() >= MAJORITY_FRACTION) & has_enough_cells
    is_uniform = pl.col("has_type").mean() >= MIN_UNIFORM_FRACTION
    is_mostly_scalar = pl.col("is_scalar").filter("has_separator").mean() >= MAJORITY_FRACTION
    is_list = is_uniform | is_unordered | (has_short_items & (separator in UNAMBIGUOUS_SEPARATORS))
    return items.group_by("attribute").agg(is_list=~is_mostly_scalar & is_list)


def _compute_angle_profiles(facts: pl.DataFrame) -> pl.DataFrame:
    """Summarize the attributes of `facts` whose values are angles within the range of longitudes."""
    cells = sample_facts(facts)
    cells = cells.with_columns(numbers.normalize_symbols(cells["value"]))
    is_angle = VALUE_COLUMN.str.contains(f"^{coordinates.ANGLE_PATTERN}$")
    cells = cells.filter(is_angle.mean().over("attribute") >= MIN_UNIFORM_FRACTION)
    cells = cells.with_columns(degrees=coordinates.parse_angle(pl.when(is_angle).then(VALUE_COLUMN)))
    profiles = cells.group_by("attribute").agg(
        extent=pl.col("degrees").abs().quantile(0.99),
        deviation=pl.col("degrees").std().fill_null(0),
        fractional=VALUE_COLUMN.str.contains("°|[.,][0-9]|[nsewo]$").mean(),
        precise=VALUE_COLUMN.str.contains("°|[.,][0-9]{4}|[ :][0-9.]+ ?[nsew]$").mean(),
        north=VALUE_COLUMN.str.contains(coordinates.LATITUDE_MARK_PATTERN).mean(),
        east=VALUE_COLUMN.str.contains(coordinates.LONGITUDE_MARK_PATTERN).mean(),
    )
    return profiles.filter(pl.col("extent") <= coordinates.MAX_LONGITUDE).sort("attribute")
