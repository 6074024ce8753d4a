"""Conversion of worksheet cells to text."""

import datetime
import math
import re
from functools import lru_cache
from typing import Any

import numpy as np

PERCENT_FORMAT = ("%",)
DIGIT_PLACEHOLDERS = ("0", "#")
FORMAT_TOKEN_PATTERN = re.compile(r'"[^"]*"|\\.|[-0# ()+]')
SIGNIFICANT_DIGIT_COUNT = 15
"""The precision that spreadsheets show."""
MAX_EXACT_INTEGER = 2**53


@lru_cache
def parse_number_format(code: str) -> tuple[str, ...] | None:
    """Return the tokens of the number format `code` if it is a percentage or a digit mask such as `00000`.

    Other formats only round, group or add a unit, so the stored number is the better value and None is returned.
    """
    positive_section = re.sub(r"\[[^\]]*\]", "", code.partition(";")[0])
    if re.fullmatch(r"[0#,.]+(?:\\? )?%", positive_section):
        return PERCENT_FORMAT
    tokens = tuple(FORMAT_TOKEN_PATTERN.findall(positive_section))
    is_conditional = re.match(r"\[[<>=]", code)
    is_mask = "".join(tokens) == positive_section and tokens.count("0") > 1
    return tokens if is_mask and not is_conditional else None


def format_number(number: float, code: str = "") -> str:
    """Format `number` without an exponent or rounding, as a percentage or digit mask if the format `code` is one."""
    tokens = parse_number_format(code) if code else None
    if tokens == PERCENT_FORMAT:
        return format_number(100 * number) + "%"
    if not math.isfinite(number):
        return ""
    if abs(number) > MAX_EXACT_INTEGER:  # rounding could make two long identifiers equal
        return np.format_float_positional(float(number), trim="-")
    if number != int(number):
        text = f"{number:.{SIGNIFICANT_DIGIT_COUNT}g}"
        return np.format_float_positional(float(text), trim="-") if "e" in text else text
    return _apply_digit_mask(str(int(number)), tokens) if tokens and number >= 0 else str(int(number))


def _apply_digit_mask(digits: str, tokens: tuple[str, ...]) -> str:
    """Fill the placeholders in `tokens` with `digits` from the right. The first one takes any surplus."""
    first_placeholder = min(index for index, token in enumerate(tokens) if token in DIGIT_PLACEHOLDERS)
    parts = []
    for index, token in reversed(list(enumerate(tokens))):
        if token not in DIGIT_PLACEHOLDERS:
            parts.append(token.strip('"').removeprefix("\\"))
            continue
        start = 0 if index == first_placeholder else -1
        parts.append(digits[start:] or token.strip("#"))
        digits = digits[:start]
    return "".join(reversed(parts))


def format_cell(value: Any) -> str | None:
    """Format a cell `value` from calamine, with dates and times in ISO 8601."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return format_number(value)
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
        sign = "-" if value.days < 0 else ""
        return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    text = str(value).removesuffix(" 00:00:00")
    return text.removesuffix("000") if "." in text else text


def convert_negative_date(serial: float, epoch_year: int) -> datetime.datetime | None:
    """Convert a negative date `serial`, as LibreOffice stores dates before the epoch. Return None before year 1."""
    epoch = {1900: datetime.datetime(1899, 12, 30), 1904: datetime.datetime(1904, 1, 1)}[epoch_year]
    try:
        return epoch + datetime.timedelta(seconds=round(serial * 86_400))
    except OverflowError:
        return None
