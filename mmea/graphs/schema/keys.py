"""Inference of the column that identifies the rows of a table."""

import re

import attrs
import numpy as np
import polars as pl

from mmea.graphs.model.values.detection import classify_values
from mmea.graphs.schema.table import Table
from mmea.support.errors import MMEAError

KEY_COLUMN_NAMES = ("id", "identifier", "uri", "iri", "entity", "entityid", "key", "subject", "uuid", "guid")
LABEL_COLUMN_NAMES = ("preflabel", "label", "name", "fullname", "displayname", "title", "annotation")
"""The names of attributes that hold entity names, in order of preference."""
KEY_NAME_PATTERN = r"(^|[\s_.-])(?i:id|ref|key)$|[a-z]I[dD]$|^(?i:id)[\s_.-]"
MIN_ROW_COUNT = 10
"""With fewer rows, a column can be unique or within a range by chance."""
SAMPLE_ROW_COUNT = 1000
MIN_SAMPLE_DISTINCT_FRACTION = 0.7
MAX_MEASUREMENT_FRACTION = 0.9
"""A column with a larger fraction of amounts, dates, coordinates or image paths is not a key."""
MIN_CODE_FRACTION = 0.3
MIN_HASH_PATTERN_COUNT = 8
"""Hashes have many patterns of letters and digits, whereas designed codes have few."""
MAX_SEQUENCE_RANGE_RATIO = 10
"""The maximum ratio of a sequence's range to its length."""

# The scores of key candidates. The highest wins, and 0 rules a column out.
FIRST_NAMED_SCORE, FIRST_SEQUENCE_SCORE, HASH_SCORE = 6, 5, 4
FIRST_CODE_SCORE, NAMED_SCORE, SEQUENCE_SCORE, CODE_SCORE = 3, 3, 2, 1
NAME_BONUS = 0.5


@attrs.frozen(eq=False)
class Key:
    """The identifiers of a table's rows."""

    column: str | None
    """The key column, or None if the identifiers are row numbers."""
    ids: pl.Series
    is_natural: bool = False
    """Whether the key may describe the rows too, as a name or an ISBN does."""
    is_code: bool = True
    """Whether its values look like identifiers and not like words."""

    def __str__(self) -> str:
        return self.column or "row numbers"


def simplify_name(name: str) -> str:
    """Return the letters and digits of `name` in lower case."""
    return "".join(filter(str.isalnum, name.lower()))


def generate_row_numbers(row_count: int) -> pl.Series:
    """Return the numbers from 1 to `row_count` as text."""
    return pl.int_range(1, row_count + 1, eager=True).cast(pl.String)


def find_key(table: Table) -> Key:
    """Return the declared key of `table`, or else infer one from the names and values of its columns."""
    cells = table.cells
    scalar_columns = [name for name in cells.columns if cells[name].dtype == pl.String and name not in table.references]
    if (named_column := table.key or _find_key_by_name(cells, scalar_columns)) is not None:
        return validate_key(table, named_column)
    columns = [name for name in scalar_columns if name]
    first_column = columns[0] if columns else None
    unique_columns = [name for name in columns if is_unique_column(cells, name)]
    scores: dict[str, float] = {name: _score_key_column(cells[name], name == first_column) for name in unique_columns}
    # A name such as store_id breaks a tie, and qualifies plain numbers.
    key_like_columns = [name for name in unique_columns if re.search(KEY_NAME_PATTERN, name)]
    for name in key_like_columns:
        scores[name] = max(scores[name], FIRST_NAMED_SCORE if name == first_column else NAMED_SCORE) + NAME_BONUS
    best = max(scores, key=scores.__getitem__, default=None)
    if best and scores[best]:
        return Key(best, cells[best], is_natural=best not in key_like_columns and not _is_sequence(cells[best]))
    if "" in scalar_columns and cells[""].is_unique().all():
        return Key("", cells[""])
    if first_column in unique_columns and cells[first_column].is_unique().all():
        return Key(first_column, cells[first_column], is_natural=True, is_code=False)
    return Key(None, generate_row_numbers(len(cells)), is_code=False)


def is_unique_column(cells: pl.DataFrame, name: str) -> bool:
    """Check that the column `name` of `cells` is complete and unique, apart from exact duplicates of whole rows."""
    column = cells[name]
    sample = column.head(SAMPLE_ROW_COUNT)
    if column.has_nulls() or sample.n_unique() < MIN_SAMPLE_DISTINCT_FRACTION * len(sample):
        return False
    duplicates = cells.filter(column.is_duplicated())
    return duplicates.is_empty() or duplicates.n_unique() == duplicates[name].n_unique()


def validate_key(table: Table, name: str) -> Key:
    """Return the column `name` of `table` as its key. Raise on a missing identifier, and warn of a repeated one."""
    ids = table.cells[name]
    if ids.dtype != pl.String:
        raise MMEAError(f"{table.origin}: the column {name!r} holds lists, and so no identifiers")
    table.report_rows(
        ids.is_null(), f"has no identifier in the column {name!r}. Fill it in, or name another key.", True
    )
    if ids.n_unique() < len(ids):
        is_repeat = ~ids.is_first_distinct()
        table.report_rows(is_repeat, f"{ids.filter(is_repeat)[0]!r} has a second row; both describe one entity")
    sample = ids.head(SAMPLE_ROW_COUNT)
    has_words = sample.str.contains(r"\p{L} \p{L}").sum() > len(sample) / 2 or simplify_name(name) in LABEL_COLUMN_NAMES
    return Key(name, ids, is_natural=has_words, is_code=not has_words)


def _find_key_by_name(cells: pl.DataFrame, columns: list[str]) -> str | None:
    """Return the one of `columns` that is named like a key. Any name but `id` also needs mostly distinct values."""
    for key_name in KEY_COLUMN_NAMES:
        for name in (name for name in columns if simplify_name(name) == key_name):
            if key_name == "id" or len(cells) < MIN_ROW_COUNT or cells[name].n_unique() > len(cells) / 2:
                return name
    return None


def _is_sequence(ids: pl.Series) -> bool:
    """Check whether `ids` are sequence numbers such as 17 or P017, which say nothing about a row."""
    if ids.head(SAMPLE_ROW_COUNT).str.replace("[0-9]+$", "").n_unique() > 1:
        return False
    numbers = ids.str.extract("[0-9]{1,18}$", 0).cast(pl.Int64)
    return not numbers.has_nulls() and bool(np.ptp(numbers.to_numpy()) < MAX_SEQUENCE_RANGE_RATIO * len(ids))


def _score_key_column(ids: pl.Series, is_first_column: bool) -> int:
    """Score how much the unique values `ids` look like identifiers."""
    sample = ids.gather_every(len(ids) // SAMPLE_ROW_COUNT + 1)
    if sample.str.contains(r"[\s@]").any() or not (is_first_column or len(ids) >= MIN_ROW_COUNT):
        return 0
    formats = classify_values(sample).select(pl.col(pl.Boolean).mean(), integer=pl.col("digits").is_not_null().mean())
    fractions = formats.row(0, named=True)
    measurement_fraction = max(fractions[kind] for kind in ("amount", "day", "month", "place", "picture"))
    if fractions["integer"] < 1 and measurement_fraction > MAX_MEASUREMENT_FRACTION:
        return 0
    if _is_sequence(ids):
        return FIRST_SEQUENCE_SCORE if is_first_column else SEQUENCE_SCORE
    has_fixed_length = sample.str.len_bytes().n_unique() == 1 and len(ids) >= MIN_ROW_COUNT
    has_digits = sample.str.contains("[0-9]").sum() >= MIN_CODE_FRACTION * len(sample)
    patterns = sample.str.replace_all("[0-9]", "0").str.replace_all("[A-Za-z]", "a")
    if has_fixed_length and has_digits and patterns.n_unique() >= MIN_HASH_PATTERN_COUNT:
        return HASH_SCORE
    if is_first_column:
        is_letter_code = has_fixed_length and sample.str.contains("^[a-z]+$").all()
        return FIRST_CODE_SCORE if has_digits or fractions["url"] == 1 or is_letter_code else 0
    return CODE_SCORE if has_digits and sample.str.contains("[A-Za-z]").all() and not fractions["url"] else 0
