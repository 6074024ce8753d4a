"""Parsing of dates and times. A column has few distinct days and times, so each is parsed once, in Python."""

# ruff: noqa: RUF001

import datetime
import re
from collections.abc import Callable
from functools import partial

import polars as pl

from mmea.graphs.model.values.numbers import normalize_symbols, parse_floats
from mmea.graphs.model.values.text import fold_values, replace_pattern

MONTH_PREFIX_PATTERNS = (
    "jan|ene|gen|sty|oca|led|янв",
    "fe[bv]|lut|sub|uno|фев",
    "ma[ae]?r|mrt|mrz|bre|мар",
    "a[pvb]r|kwi|nis|dub|апр",
    "ma[yijg]|mei|kve|ма[ия]",
    "jun|juin|giu|cze|haz|июн",
    "jul|juil|lug|lip|tem|июл",
    "aug|aou|ag[ou]|sie|srp|авг",
    "se[pt]|wrz|eyl|zar|сен",
    "o[cktu]t|paz|eki|rij|окт",
    "nov|lis|kas|ноя",
    "d[ei][czs]|gru|ara|pro|дек",
)
"""The prefixes of each month's names in European languages, without accents."""
TIME_PATTERN = (
    r"(?:^|t|,? +)[0-9]{1,2}[:h][0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
    r" ?(?:[ap]\.?m\.?|uhr)? ?(?:z|utc|[a-z]{1,3}t)? ?(?:[+-][0-9:]{2,5})?$"
)
DATE_PATTERN = r"^[^0-9]{0,24}[0-9]{1,4}[^0-9]{1,20}[0-9]{1,4}([^0-9]{1,4}[0-9]{1,4})?[^0-9]{0,4}$|^[0-9]{8}$"
FILLER_WORD_PATTERN = re.compile(r"(?<=\d)(st|nd|rd|th|er|o)\b|\b(de|del|of|r|г|года)\b|[年月日]|[\u1100-\u11ff]+|z$")
CENTURY_PIVOT_YEAR = 40
"""A two-digit year below this value is 20xx."""
TWO_DIGIT_YEAR_PATTERN = r"^[0-9]{1,2}[ ./-]+([0-9]{1,2}|[A-Za-z]{3})[ ./-]+[0-9]{2}( |$)"
UNIX_EPOCH = datetime.date(1970, 1, 1)
UNIX_EPOCH_SERIAL = 25569
"""The spreadsheet serial number of 1970-01-01."""
MAX_DATE_SERIAL = 10**6
SECONDS_PER_DAY = 86400
FULL_YEAR_LENGTH, SHORT_FIELD_LENGTH = 4, 2
MAX_WORD_COUNT = 2
"""The words of a date are at most a weekday and a month."""
MAX_MINUTE, MAX_SECOND = 59, 60


def parse_dates(values: pl.Series, month_first: bool, strict: bool = False) -> pl.DataFrame:
    """Parse `values` into `key`, the day as 20240131, and `number`, the days since 1970 including the time of day.

    Unless `strict`, day and month are swapped where the order that `month_first` selects gives no valid date.
    """
    text = replace_pattern(normalize_symbols(values), "^([0-9]{8})t([0-9]{2})([0-9]{2})([0-9]{2})", "$1 $2:$3:$4")
    times = text.clear(len(text))
    if text.str.contains(":| [0-9]+h[0-9]").any():
        times = replace_pattern(text.str.extract(TIME_PATTERN, 0), "[.,][0-9]+")
        text = text.str.replace(TIME_PATTERN, "")
    distinct = text.drop_nulls().unique()
    days = distinct.str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64)
    days = days.set(~distinct.str.contains("^[0-9]{4}-"), None)
    unparsed_rows = (days.is_null() & distinct.str.contains(DATE_PATTERN)).arg_true()
    parse_day = partial(_parse_day, month_first=month_first, strict=strict)
    days = days.scatter(unparsed_rows, _map_distinct(fold_values(distinct.gather(unparsed_rows)), parse_day))

    parsed_days = pl.DataFrame({"text": distinct, "day": days, "key": _format_day_keys(days)})
    table = pl.DataFrame({"text": text, "time": _map_distinct(times, _parse_time)})
    time, is_time_only = pl.col("time"), pl.col("text") == ""
    time_key = "T" + (time * SECONDS_PER_DAY).round().cast(pl.Int32).cast(pl.String)
    return table.join(parsed_days, "text", "left", maintain_order="left").select(
        key=pl.when(is_time_only).then(time_key).otherwise("key"),
        number=pl.when(is_time_only).then(time).otherwise(pl.col("day") + time.fill_null(0)),
    )


def parse_serial_dates(values: pl.Series) -> pl.DataFrame:
    """Parse `values` that are spreadsheet serial numbers into the columns of `parse_dates`."""
    serials = parse_floats(values.str.replace(",", "."))
    days = serials.set((serials < 0) | (serials > MAX_DATE_SERIAL), None) - UNIX_EPOCH_SERIAL
    return pl.DataFrame({"key": _format_day_keys(days), "number": days})


def _parse_day(text: str, month_first: bool, strict: bool) -> int | None:
    """Return the days from 1970 to the date `text`, or None if it is no date."""
    for year, month, day in _list_field_orders(FILLER_WORD_PATTERN.sub(" ", text), month_first, strict):
        if len(year) not in (SHORT_FIELD_LENGTH, FULL_YEAR_LENGTH) or max(len(month), len(day)) > SHORT_FIELD_LENGTH:
            continue
        century = 0 if len(year) == FULL_YEAR_LENGTH else 2000 if int(year) < CENTURY_PIVOT_YEAR else 1900
        try:
            return (datetime.date(century + int(year), int(month), int(day)) - UNIX_EPOCH).days
        except ValueError:
            continue
    return None


def _list_field_orders(text: str, month_first: bool, strict: bool) -> list[tuple[str, str, str]]:
    """List the possible (year, month, day) of `text`, the preferred one first."""
    numbers, words = re.findall("[0-9]+", text), re.findall(r"[^\W\d_]+", text)
    last_word = words[-1] if 0 < len(words) <= MAX_WORD_COUNT else ""
    months = [str(month) for month, prefix in enumerate(MONTH_PREFIX_PATTERNS, 1) if re.match(prefix, last_word)]
    match numbers, months:
        case [first, second], [month]:
            return [(first, month, second) if len(first) == FULL_YEAR_LENGTH else (second, month, first)]
        case [digits], [] if re.fullmatch("(1[7-9]|20)[0-9]{6}", digits) and not words:
            return [(digits[:4], digits[4:6], digits[6:])]
        case [year, month, day], [] if len(year) == FULL_YEAR_LENGTH and not words:
            return [(year, month, day)]
        case [first, second, year], [] if len(words) <= 1 and _has_date_separators(text):
            orders = [(year, second, first), (year, first, second)]
            if month_first:
                orders.reverse()
            return orders[:1] if strict else orders
    return []


def _has_date_separators(text: str) -> bool:
    """Check that the separators of the three numbers in `text` are those of a date, and not of a rating like 1.1/10."""
    first, second = (part.strip(" '’") for part in re.split("[0-9]+", text)[1:3])
    has_full_year = bool(re.search("[0-9]{4}", text))
    if first == second:
        return first != "," or has_full_year
    if has_full_year:
        return first not in (".", ",") or second in ("", ",", ".,")
    return (first, second) == ("/", "-")  # as in the Scandinavian 4/3-21


def _parse_time(text: str) -> float | None:
    """Return the time `text` as a fraction of a day. A zone is ignored, so that the date stays as written."""
    hour, minute, second = (int(part or 0) for part in re.findall("([0-9]+)[:h]([0-9]+):?([0-9]*)", text)[0])
    if meridiem := re.search(r"([ap])\.?m", text):
        hour = hour % 12 + 12 * (meridiem[1] == "p")
    if minute > MAX_MINUTE or second > MAX_SECOND:
        return None
    return (3600 * hour + 60 * minute + second) / SECONDS_PER_DAY


def _map_distinct(text: pl.Series, parse: Callable[[str], float | None]) -> pl.Series:
    """Apply `parse` to `text`, once for each distinct value."""
    distinct = text.drop_nulls().unique()
    parsed = pl.Series([parse(value) for value in distinct], dtype=pl.Float64)
    return text.replace_strict(distinct, parsed, default=None, return_dtype=pl.Float64).cast(pl.Float64)


def _format_day_keys(days: pl.Series) -> pl.Series:
    return days.floor().cast(pl.Int32).cast(pl.Date).dt.to_string("%Y%m%d").str.strip_chars_start("0")
