"""Comparison of column names regardless of case, accents and punctuation."""

import re
from collections.abc import Iterable
from functools import lru_cache

import polars as pl

from mmea.graphs.model.values.folding import fold_text

INSIGNIFICANT_CHARACTER_PATTERN = r"[^\p{L}\p{M}\p{N}\p{Sc}%+]"
"""Currency, percent and plus signs are significant, because they distinguish `price $` from `price €`."""
DUPLICATE_SUFFIX_PATTERN = r"( \([0-9]+\)|\.[0-9]+)$"
"""The suffix that the readers or pandas append to a repeated header."""


@lru_cache(maxsize=2**16)
def normalize_column_name(name: str) -> str:
    """Return the form of `name` that is equal for spellings such as `E-Mail` and `email`."""
    if name.isascii():
        return re.sub("[^a-z0-9$%+]", "", name.lower()) or name
    return fold_text(pl.Series([name])).str.replace_all(INSIGNIFICANT_CHARACTER_PATTERN, "").item() or name


def match_column_names(names: Iterable[str], known_names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` that is another spelling of exactly one of `known_names` to that known name.

    A known name is assigned at most once, and never if it is among `names` itself.
    """
    names, known_names = list(names), set(known_names)
    candidates: dict[str, list[str]] = {}
    for known_name in known_names.difference(names):
        candidates.setdefault(normalize_column_name(known_name), []).append(known_name)
    matches = {}
    for name in names:
        if name not in known_names and len(spellings := candidates.get(normalize_column_name(name), [])) == 1:
            matches[name] = spellings.pop()
    return matches


def select_ignored_names(names: Iterable[str], ignored_names: Iterable[str], table_name: str = "") -> set[str]:
    """Return those of `names` that any of `ignored_names` refers to, in any spelling.

    An ignored name may be qualified as `table_name/column`, or be the last part of an IRI.
    """
    ignored = set(map(normalize_column_name, ignored_names))
    if not ignored:
        return set()
    return {name for name in names if ignored.intersection(_list_normalized_aliases(name, table_name))}


def _list_normalized_aliases(name: str, table_name: str) -> list[str]:
    """List the normalized names by which an option can refer to the column `name` of the table `table_name`."""
    if not name:
        return []
    aliases = [name, re.sub(DUPLICATE_SUFFIX_PATTERN, "", name), f"{table_name}/{name}"]
    if not table_name or "://" in name:
        aliases.append(re.split("[/#:]", name)[-1])
    return [normalize_column_name(alias) for alias in aliases]
