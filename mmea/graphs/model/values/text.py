"""Comparison keys for text, codes, URLs and phone numbers."""

import re
from collections.abc import Callable

import polars as pl

from mmea.graphs.model.values.folding import fold_text
from mmea.graphs.model.values.numbers import format_number_keys, parse_floats

TRUE_WORDS = re.split(" ", "yes y true t ja j wahr oui vrai si sí sì sim verdadero vero tak да 是 はい")
FALSE_WORDS = re.split(" ", "no n false f nein falsch nee nej nei non faux não falso nie нет 否 いいえ")
URL_PATTERN = (
    r"(?i-u)^((https?|ftp)://|www\.)[[:graph:]]|^[a-z0-9-]+(\.[a-z0-9-]+)*\.([a-z]{2,3}/?$|[a-z]{2,}/[[:graph:]]*$)"
)
IMAGE_PATH_PATTERN = r"(?i)\.(avif|bmp|gif|jfif|jpe?g|png|tiff?|webp)$"
CODE_PATTERN = r"^([A-Z]{1,4} )?[A-Za-z#._/:-]*[0-9][A-Za-z0-9#._/:+-]*( ([A-Z]{1,4}|[A-Za-z]*[0-9][A-Za-z0-9./-]*))*$"
PHONE_EXTENSION_PATTERN = r"(x|ext\.?) *[0-9]{1,6}$"
PHONE_PATTERN = r"^(?i:tel:)?\(?\+?(?:[ ()./-]*[0-9]){7,17}(?i: *(x|ext\.?) *[0-9]{1,6})?$"
PHONE_FORMAT_PATTERN = (
    r"^(?i:tel:)?\(?\+|^\(|^0[0-9]+[ /]|^00[1-9][0-9]{10,}$|^(1[ -])?[0-9]{3}[ ./-][0-9]{3}[ .-][0-9]{4}$"
)
"""The formatting that distinguishes a phone number from any other string of digits."""
CALLING_CODE_PATTERN = r"(?:[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[0-9]{3})"
"""Calling codes are a prefix code, so their lengths suffice to strip them."""
TRUNK_PREFIX_PATTERN = r"^[18][ (-]+([0-9]{3}[ )-]+[0-9]{3}[ -])"
"""The trunk prefixes of North America (1) and Russia (8). Other countries use 0."""
BOOLEAN_KEYS = dict.fromkeys(TRUE_WORDS, "1") | dict.fromkeys(FALSE_WORDS, "0")
PUNCTUATION_SAMPLE_SIZE = 1000


def transform_where(column: pl.Series, mask: pl.Series, transform: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply a slow `transform` only to the values of `column` under `mask`."""
    rows = mask.arg_true()
    return column.clone().scatter(rows, transform(column.gather(rows))) if len(rows) else column


def replace_pattern(text: pl.Series, pattern: str, replacement: str = "") -> pl.Series:
    """Replace each match of `pattern` in `text`. It is faster than `str.replace_all` if few values match."""
    return transform_where(
        text, text.str.contains(pattern), lambda matching: matching.str.replace_all(pattern, replacement)
    )


def fold_values(values: pl.Series) -> pl.Series:
    """Apply `fold_text` to `values`, with a fast path for ASCII."""
    lowercase = values.str.to_lowercase()
    return transform_where(lowercase, lowercase.str.len_bytes() != lowercase.str.len_chars(), fold_text)


def parse_codes(values: pl.Series) -> pl.DataFrame:
    """Return the column `key`: the folded letters and digits of `values`."""
    return _extract_alphanumeric_keys(fold_values(values)).to_frame("key")


def parse_text(values: pl.Series, is_boolean: bool = False) -> pl.DataFrame:
    """Return the column `key` as for codes, except that a number, or a word if `is_boolean`, gets a number's key."""
    folded = fold_values(values)
    keys = _extract_alphanumeric_keys(folded)
    if is_boolean:
        return values.str.to_lowercase().replace_strict(BOOLEAN_KEYS, default=keys).to_frame("key")
    numbers = parse_floats(folded)
    numeric_rows = numbers.is_not_null().arg_true()
    return keys.scatter(numeric_rows, format_number_keys(numbers.gather(numeric_rows))).to_frame("key")


def parse_phone_numbers(values: pl.Series, country_first: bool) -> pl.DataFrame:
    """Return the column `key`: the national number. With `country_first`, a calling code needs no leading +."""
    lowercase = values.str.to_lowercase()
    digits = replace_pattern(lowercase, PHONE_EXTENSION_PATTERN)
    digits = replace_pattern(digits, TRUNK_PREFIX_PATTERN, "$1")
    digits = replace_pattern(_remove_common_characters(digits, " -"), "[^0-9+]+")
    international_prefix = rf"^(?:\+|00){'?' * country_first}{CALLING_CODE_PATTERN}"
    national = digits.str.replace(international_prefix, "").str.strip_chars_start("0")
    return national.set(~lowercase.str.contains(PHONE_PATTERN) | (national == ""), None).to_frame("key")


def _remove_common_characters(text: pl.Series, characters: str) -> pl.Series:
    """Remove those of `characters` that a sample of `text` has. It spares a slower pattern most of its work."""
    for character in characters:
        if text.head(PUNCTUATION_SAMPLE_SIZE).str.contains(character, literal=True).any():
            text = text.str.replace_all(character, "", literal=True)
    return text


def _extract_alphanumeric_keys(folded: pl.Series) -> pl.Series:
    """Keep the letters and digits of `folded`, without a URL scheme or leading zeros. Other values stay whole."""
    keys = replace_pattern(folded, r"^(?:(?:https?|ftp)://(?:www\.)?|www\.)")
    keys = _remove_common_characters(keys, " .@")
    keys = transform_where(keys, keys.str.contains("[^a-z0-9]"), lambda text: text.str.replace_all(r"[\W_]+", ""))
    keys = replace_pattern(keys, "(^|[a-z])0+([0-9])", "$1$2")
    is_empty = keys == ""
    return keys.zip_with(~is_empty, folded) if is_empty.any() else keys
