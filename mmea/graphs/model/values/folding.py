"""Case and accent folding, shared by everything that compares text."""

import unicodedata
from functools import cache
from itertools import chain

import polars as pl
lazy from anyascii import anyascii

COMBINING_ACCENT_PATTERN = r"[\u0300-\u036f]"
LATIN_CODE_POINT_RANGES = (range(0xC0, 0x2B0), range(0x1E00, 0x1F00), range(0x2C60, 0x2C80), range(0xA720, 0xA800))


def fold_text[Text: (pl.Series, pl.Expr)](text: Text) -> Text:
    """Convert `text` to lower case, remove its accents, and transliterate Latin letters such as ß, ł and ø to ASCII.

    Letters of other scripts are not transliterated, and punctuation is kept.
    """
    unaccented = text.str.normalize("NFKD").str.replace_all(COMBINING_ACCENT_PATTERN, "")
    return unaccented.str.to_lowercase().str.replace_many(_build_transliteration_table())


@cache
def _build_transliteration_table() -> dict[str, str]:
    """Map each lower-case Latin letter that NFKD does not decompose to its ASCII letters."""
    table = {}
    for letter in map(chr, chain(*LATIN_CODE_POINT_RANGES)):
        is_undecomposed = letter == unicodedata.normalize("NFKD", letter).lower()
        if is_undecomposed and unicodedata.name(letter, "").startswith("LATIN") and anyascii(letter).isalpha():
            table[letter] = anyascii(letter).lower()
    return table
