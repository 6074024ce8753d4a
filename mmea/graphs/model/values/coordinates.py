"""Parsing of coordinates: decimal or in degrees and minutes, as a pair or as WKT."""

import polars as pl

from mmea.graphs.model.values.numbers import normalize_symbols
from mmea.graphs.model.values.text import transform_where

DECIMAL_PATTERN = r"[0-9]{1,3}(?:[.,][0-9]+)?"
DEGREES_PATTERN = (
    rf"[-+]?{DECIMAL_PATTERN}"
    rf"(?: ?[°od] ?(?:{DECIMAL_PATTERN} ?['\u2032m](?: ?{DECIMAL_PATTERN} ?(?:\x22|''|\u2032\u2032|\u201d))?)?)?"
)
UNMARKED_DEGREES_PATTERN = rf"[0-9]{{1,3}}(?:[ :][0-9]{{1,2}})?[ :]{DECIMAL_PATTERN} ?[nsewo]"
ANGLE_PATTERN = rf"(?:{UNMARKED_DEGREES_PATTERN}|[nsewo] ?{DEGREES_PATTERN}|{DEGREES_PATTERN}(?: ?[nsewo])?)"
COORDINATE_PAIR_PATTERN = (
    r"^(?:srid=4326;|<[^>]*> )?(?:geo:|point ?z? ?)?"
    rf"[(\[]? ?({ANGLE_PATTERN})(?: ?[,;/|] ?| +)({ANGLE_PATTERN})(?:[ ,]+[0-9.]+)? ?[)\]]?$"
)
COORDINATE_EVIDENCE_PATTERN = (
    r"°|point|geo:|[0-9] ?[ns][,; ].*[ew]$|\.[0-9]+[^0-9]+[0-9]+\.[0-9]|[0-9][.,][0-9]{3,}[^0-9]+[0-9]+[.,][0-9]{3}"
)
"""The marks or precision that distinguish coordinates from any two numbers."""
WKT_SHAPE_PATTERN = r"^(srid=4326;|<[^>]*> )?(?:(?:multi)?(?:polygon|linestring)|multipoint) ?z? ?\("
HALF_TURN, FULL_TURN = 180, 360
LATITUDE_MARK_PATTERN, LONGITUDE_MARK_PATTERN = "^[ns]|[ns]$", "^[ewo]|[ewo]$"
MAX_LATITUDE, MAX_LONGITUDE = 90, 180
KEY_UNITS_PER_DEGREE = 1e4
"""A key has four decimals, or a resolution of eleven metres."""


def parse_angle(text: pl.Expr) -> pl.Expr:
    """Convert normalized `text` that matches `ANGLE_PATTERN` to signed degrees."""
    parts = text.str.replace_all(",", ".").str.extract_all(r"[0-9.]+").cast(pl.List(pl.Float64), strict=False)
    degrees, minutes, seconds = (parts.list.get(index, null_on_oob=True) for index in range(3))
    # O means Ost in a column with W, and Ouest or Oeste in a column with E.
    is_west = text.str.contains("^o|o$") & text.str.contains("^e|e$").any()
    magnitude = degrees + minutes.fill_null(0) / 60 + seconds.fill_null(0) / 3600
    return pl.when(text.str.contains("^[-sw]|[sw]$") | is_west).then(-magnitude).otherwise(magnitude)


def parse_coordinates(values: pl.Series, longitude_first: bool) -> pl.DataFrame:
    """Parse `values` into the columns `key`, `number` (the latitude) and `longitude`."""
    text = normalize_symbols(values)
    text = transform_where(text, text.str.contains(WKT_SHAPE_PATTERN), _convert_shapes_to_points)
    # WKT has the longitude first, unless it names EPSG:4326.
    is_wkt = text.str.contains("point") & ~text.str.contains("^<[^>]*epsg/0/4326>")
    table = text.str.extract_groups(COORDINATE_PAIR_PATTERN).struct.unnest().with_columns(is_wkt=is_wkt)
    first, second = pl.col("1"), pl.col("2")
    is_swapped = (
        pl.col("is_wkt")
        | first.str.contains(LONGITUDE_MARK_PATTERN)
        | (~first.str.contains(LATITUDE_MARK_PATTERN) & longitude_first)
    )
    table = table.select(
        latitude=pl.when(is_swapped).then(second).otherwise(first),
        longitude=pl.when(is_swapped).then(first).otherwise(second),
    )
    latitude, longitude = pl.col("latitude"), pl.col("longitude")
    table = table.select(parse_angle(latitude), parse_angle(longitude))
    table = table.select(pl.when(latitude.abs() <= MAX_LATITUDE, longitude.abs() <= MAX_LONGITUDE).then(pl.all()))
    key_parts = [(angle * KEY_UNITS_PER_DEGREE).round().cast(pl.Int32) for angle in (latitude, longitude)]
    return table.select(key=pl.concat_str(key_parts, separator=","), number=latitude, longitude=longitude)


def _find_middle(angles: pl.Series) -> pl.Series:
    """Return the middle of each list of `angles`. A range of over half a turn crosses the antimeridian."""
    wrapped = angles.list.eval(pl.element() % FULL_TURN)
    wrapped_middle = ((wrapped.list.min() + wrapped.list.max()) / 2 + HALF_TURN) % FULL_TURN - HALF_TURN
    middle = (angles.list.min() + angles.list.max()) / 2
    return wrapped_middle.zip_with((angles.list.max() - angles.list.min() > HALF_TURN).fill_null(False), middle)


def _convert_shapes_to_points(shapes: pl.Series) -> pl.Series:
    """Replace the WKT lines and polygons `shapes` with the centres of their bounding boxes."""
    vertices = shapes.str.extract_all(r"[(,] *-?[0-9.]+ +-?[0-9.]+")
    axes = [
        vertices.list.eval(pl.element().str.extract(pattern, 1).cast(pl.Float64, strict=False))
        for pattern in ("(-?[0-9.]+) ", " (\\S+)$")
    ]
    x, y = (_find_middle(axis).round(5).cast(pl.String) for axis in axes)
    return shapes.str.extract(WKT_SHAPE_PATTERN, 1).fill_null("") + "point(" + x + " " + y + ")"
