"""Parsing of numbers, amounts of money and quantities with units."""

# ruff: noqa: RUF001

import re
from itertools import product

import polars as pl

DECIMAL_POINT_PATTERN = (
    r"(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:[, '][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.[0-9]*)?|\.[0-9]+)"
)
DECIMAL_COMMA_PATTERN = r"(?:[0-9]+|[1-9][0-9]{0,2}(?:[. '][0-9]{3})+)(?:,[0-9]+)?"
"""A magnitude with a decimal comma and optional thousands separators."""
MAGNITUDE_PATTERN = r"[.]?[0-9](?:[0-9., ']*[0-9])?"
CURRENCY_PATTERN = (
    r"[a-z]{0,2}\p{Sc}|usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|ron|rub|brl|mxn|zar|try|krw"
    r"|euros?|dollars?|kr\.?|fr\.?|rs\.?|zł|kč|lei|tl|руб\.?|円|元|원"
)
UNIT_DEFINITIONS = """
1e-6 mg; 1e-3 g gr г 克; 1 kg kgs kilo kilos кг 公斤 千克
1e3 t tonne tonnes tonnen; 0.45359237 lb lbs pound pounds; 0.028349523125 oz ounce ounces
1e-3 mm мм; 1e-2 cm см; 1 m м 米; 1e3 km км
0.0254 in inch inches zoll "; 0.3048 ft foot feet; 0.9144 yd; 1609.344 mi mile miles
1e-4 cm2; 1 m2 sqm qm; 1e4 ha; 1e6 km2 sqkm; 0.09290304 ft2 sqft; 4046.8564224 acre acres
1e-3 ml cm3 cc мл; 1e-2 cl; 0.1 dl; 1 l ltr л; 100 hl; 1e3 m3
0.0295735295625 floz; 3.785411784 gal
1e-3 ms; 1 s sec secs seconds; 60 min mins minutes minuten minutos мин; 3600 h hr hrs hour hours std
1e3 kb; 1e6 mb; 1e9 gb go; 1e12 tb; 1024 kib; 1048576 mib; 1073741824 gib
1 w v wh hz °c; 1e3 kw kv kwh khz; 1e6 mw mwh mhz; 1e9 ghz; 1e-3 mah; 0.01 %
"""
"""The factor to the base unit (kilogram, metre, litre, second and so on), followed by the unit's names."""
UNIT_FACTORS = {
    name: float(size) for size, *names in map(str.split, re.split("[;\n]", UNIT_DEFINITIONS.strip())) for name in names
}
UNIT_FACTORS |= {
    prefix + name + plural: UNIT_FACTORS[symbol] * factor
    for symbol, names in (
        ("g", "gram gramm gramme gramo grama"),
        ("m", "meter metre mètre metro"),
        ("l", "liter litre litro"),
    )
    for prefix, factor in (("", 1), ("kilo", 1e3), ("centi", 1e-2), ("zenti", 1e-2), ("milli", 1e-3))
    for name, plural in product(names.split(), ("", "s"))
}
MIXED_UNIT_PATTERN = (
    r"""^([0-9]+) ?(h|hrs?|std|min|ft|'|lbs?)\.? ?([0-9]{1,2}) ?(?:m|mins?|s|sec|in|"|"""
    r"""''|oz)?\.?$"""
)
"""A quantity in two units, such as 1 h 30 min. The first unit determines the second."""
SUBUNIT_FACTORS = {3600: 60, 60: 1, UNIT_FACTORS["ft"]: UNIT_FACTORS["in"], UNIT_FACTORS["lb"]: UNIT_FACTORS["oz"]}
UNIT_PATTERN = "|".join(map(re.escape, UNIT_FACTORS)).replace("sq", r"sq\.? ?").replace("floz", r"fl\.? ?oz")
AMOUNT_PATTERN = (
    rf"^[-+(]?(?:(?:{CURRENCY_PATTERN}) ?)?-?(?:{DECIMAL_POINT_PATTERN}|{DECIMAL_COMMA_PATTERN})(?:[.,]-+)?"
    rf"(?: ?(?:{CURRENCY_PATTERN}|{UNIT_PATTERN})\.?)?\)?$"
)
NON_ASCII_DIGITS = {chr(zero + digit): str(digit) for zero in (0x660, 0x6F0, 0x966) for digit in range(10)}
ASCII_SIGNS = {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
MAX_EXACT_MAGNITUDE = 1e15
"""Beyond 15 digits, different numbers can be the same float."""
CONVERTED_SIGNIFICANT_DIGITS = 12
TEXT_COLUMN = pl.col("text")


def normalize_symbols(values: pl.Series) -> pl.Series:
    """Convert `values` to lower case, with ASCII digits, spaces and signs."""
    if values.str.contains("[^[:ascii:]]").any():
        values = values.str.normalize("NFKC").str.replace_many(NON_ASCII_DIGITS | ASCII_SIGNS)
    return values.str.to_lowercase()


def parse_floats(values: pl.Series) -> pl.Series:
    """Parse those of `values` that are float literals below `MAX_EXACT_MAGNITUDE`. The others become null."""
    numbers = values.cast(pl.Float64, strict=False)
    return numbers.set((numbers.abs() >= MAX_EXACT_MAGNITUDE) | numbers.is_nan(), None)


def format_number_keys(numbers: pl.Series) -> pl.Series:
    """Format `numbers` as comparison keys, without a fraction if they are integers."""
    integers = numbers.cast(pl.Int64, strict=False)
    if (integers == numbers).all():
        return integers.cast(pl.String)
    return (numbers + 0.0).cast(pl.String).str.strip_suffix(".0")


def classify_numbers(values: pl.Series) -> pl.DataFrame:
    """Flag which of `values` are an `amount`, are `money`, have a `unit`, and allow a decimal `point` or `comma`."""
    magnitude, is_float = TEXT_COLUMN.str.extract(MAGNITUDE_PATTERN, 0), pl.col("is_float")
    return pl.DataFrame({"text": normalize_symbols(values), "is_float": parse_floats(values).is_not_null()}).select(
        amount=TEXT_COLUMN.str.contains(AMOUNT_PATTERN) | TEXT_COLUMN.str.contains(MIXED_UNIT_PATTERN) | is_float,
        money=TEXT_COLUMN.str.contains(CURRENCY_PATTERN),
        unit=TEXT_COLUMN.str.contains(r"[^0-9., '()+-]") & ~is_float,
        point=magnitude.str.contains(f"^{DECIMAL_POINT_PATTERN}$"),
        comma=magnitude.str.contains(f"^{DECIMAL_COMMA_PATTERN}$"),
    )


def parse_numbers(values: pl.Series, decimal_comma: bool, default_unit: str | None = None) -> pl.DataFrame:
    """Parse `values` into the columns `key` and `number`.

    With a `default_unit` for bare numbers, which may be "", each is converted to its base unit.
    """
    numbers = values.cast(pl.Int64, strict=False).cast(pl.Float64) if decimal_comma else parse_floats(values)
    numbers = numbers * UNIT_FACTORS.get(default_unit or "", 1)
    unparsed_rows = (numbers.is_null() & values.is_not_null()).arg_true()
    if len(unparsed_rows):
        text = normalize_symbols(values.gather(unparsed_rows))
        numbers = numbers.scatter(unparsed_rows, _parse_formatted_numbers(text, decimal_comma, default_unit))
    if default_unit is not None:
        numbers = numbers.round_sig_figs(CONVERTED_SIGNIFICANT_DIGITS)
    return pl.DataFrame({"key": format_number_keys(numbers), "number": numbers})


def _parse_formatted_numbers(text: pl.Series, decimal_comma: bool, default_unit: str | None) -> pl.Series:
    """Parse normalized `text` that has thousands separators, a currency or a unit."""
    table = text.to_frame("text").with_columns(
        magnitude=pl.when(TEXT_COLUMN.str.contains(AMOUNT_PATTERN)).then(TEXT_COLUMN.str.extract(MAGNITUDE_PATTERN, 0))
    )
    magnitude = pl.col("magnitude")
    if decimal_comma:
        has_decimal_comma = magnitude.str.contains(f"^{DECIMAL_COMMA_PATTERN}$")
    else:
        has_decimal_comma = ~magnitude.str.contains(f"^{DECIMAL_POINT_PATTERN}$")
    literal = (
        pl.when(has_decimal_comma)
        .then(magnitude.str.replace_many([".", " ", "'", ","], ["", "", "", "."]))
        .otherwise(magnitude.str.replace_many([",", " ", "'"], [""]))
    )
    sign = pl.when(TEXT_COLUMN.str.contains(r"^[^0-9]*-|^\(.*\)$")).then(-1).otherwise(1)
    number = literal.cast(pl.Float64, strict=False) * sign
    if default_unit is not None:
        unit = TEXT_COLUMN.str.replace(rf"^[^0-9]*{MAGNITUDE_PATTERN}", "").str.replace_many([" ", ".", ")"], [""])
        number *= unit.replace("", default_unit).replace_strict(UNIT_FACTORS, default=1, return_dtype=pl.Float64)
        if text.str.contains(MIXED_UNIT_PATTERN).any():
            number = pl.coalesce(_parse_mixed_units(TEXT_COLUMN), number)
    return table.select(pl.when(number.abs() < MAX_EXACT_MAGNITUDE).then(number)).to_series()


def _parse_mixed_units(text: pl.Expr) -> pl.Expr:
    """Convert `text` such as 1 h 30 min to its base unit, and any other to null."""
    major_count, unit, minor_count = (text.str.extract(MIXED_UNIT_PATTERN, group) for group in (1, 2, 3))
    major_factor = unit.replace("'", "ft").replace_strict(UNIT_FACTORS, default=None, return_dtype=pl.Float64)
    subunit_factors = {float(major): float(minor) for major, minor in SUBUNIT_FACTORS.items()}
    minor_factor = major_factor.replace_strict(subunit_factors, default=None)
    return major_count.cast(pl.Float64) * major_factor + minor_count.cast(pl.Float64) * minor_factor
