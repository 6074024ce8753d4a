"""Placeholders that stand for a missing value."""

from itertools import product

import polars as pl

PLACEHOLDER_WORDS = (
    "null, (null), <null>, nil, none, n/a, #n/a, n.a., n.a, <na>, unknown, missing, undefined, not available, "
    "not known, not applicable, not specified, not provided, no data, (blank), (none), tbd, tba, #value!, #ref!, "
    "#div/0!, #nv, unbekannt, k.a., k. a., keine angabe, inconnu, inconnue, non renseigné, n/d, n.d., n/c, "
    "desconocido, desconocida, sin datos, s/d, desconhecido, sconosciuto, onbekend, n.v.t., okänd, ukendt, ukjent, "
    "nieznany, brak danych, bilinmiyor, неизвестно, нет данных, н/д, 不明, 未知, 不详, 없음, "
    "nicht bekannt, unbek., sans objet, non disponible, no disponible, non disponibile, não informado, "
    "-, --, ---, \N{EN DASH}, \N{EM DASH}, ?, ??, ???, ., ..."
)
SENTINEL_DATES = ("0000-00-00", "0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "9999-12-31")
"""The minimum and maximum dates of databases and spreadsheets."""
DATE_FORMATS = "{0}-{1}-{2} {0}{1}{2} {0}/{1}/{2} {2}.{1}.{0} {2}/{1}/{0} {1}/{2}/{0} {4}/{5}/{0}"
SENTINEL_TIMES = ("", " 00:00", " 00:00:00", " 00:00:00.000", "T00:00:00", "T00:00:00Z", " 23:59:59")
PLACEHOLDER_VALUES = [
    *(
        case(word)
        for word in PLACEHOLDER_WORDS.split(", ")
        for case in (str.lower, str.upper, str.title, str.capitalize)
    ),
    *("", "NA", "na", "NaN", "nan", "NAN", "NaT", r"\N", "k.A.", "k. A.", "[]", "{}"),  # Na and Nan are names
    *("-999", "-9999", "-99999", "999999999", "9999999999", "000000000", "0000000000", "000-000-0000", "999-999-9999"),
    *{
        date_format.format(*day.split("-"), *(part.lstrip("0") for part in day.split("-"))) + time
        for day, date_format, time in product(SENTINEL_DATES, DATE_FORMATS.split(), SENTINEL_TIMES)
    },
]
MIN_DISTINCT_CODE_COUNT = 3


def is_missing(facts: pl.DataFrame) -> pl.Series:
    """Flag the rows of `facts` whose `value` is null or a placeholder. Among two-letter codes, NA is a value."""
    value, attribute = pl.col("value"), pl.col("attribute")
    mask = facts["value"].is_in(PLACEHOLDER_VALUES).fill_null(True)
    attributes_with_na = facts.filter(mask).filter(value == "NA")["attribute"].unique()
    if len(attributes_with_na):
        is_code = value.str.contains("^[A-Z]{2}$").all() & (value.n_unique() >= MIN_DISTINCT_CODE_COUNT)
        present = facts.filter(~mask, attribute.is_in(attributes_with_na.implode()))
        code_attributes = present.group_by("attribute").agg(is_code=is_code).filter("is_code")["attribute"]
        mask &= ~(facts["value"].eq_missing("NA") & facts["attribute"].is_in(code_attributes.implode()))
    return mask
