"""The classification of the rows of a links table as accepted, rejected or undecided."""

import logging
import re
from collections.abc import Callable

import polars as pl

from mmea import MMEAError, fold_text
from mmea_formats.files.decoding import quote_value
from mmea_formats.files.lines import Lines

log = logging.getLogger("mmea")

ACCEPT_WORDS = (
    "accept accepted approve approved confirm confirmed correct valid verified same sameas owlsameas exactmatch "
    "skosexactmatch match matched matches ismatch link linked duplicate equal equivalent identical positive "
    "truepositive tp keep good right akzeptiert angenommen bestatigt richtig korrekt gleich treffer accepte valide "
    "identique aceptado aceito correcto correto igual accettato corretto uguale goedgekeurd ="
)
REJECT_WORDS = (
    "reject rejected decline declined deny denied refuse refused discard discarded incorrect invalid wrong different "
    "differentfrom owldifferentfrom distinct nomatch nonmatch notmatch notamatch nonmatching notmatched unmatched "
    "mismatch notsame notthesame notduplicate nonduplicate nolink negative falsepositive fp bad exclude excluded "
    "abgelehnt verworfen verschieden ungleich keintreffer rejete rechazado rejeitado incorrecto distinto diferente "
    "rifiutato errato diverso afgewezen != <> ≠"
)
TRUE_WORDS = "yes y true t 1 ok ja j wahr oui vrai si sim verdadero vero tak да 是 はい + ✓ ✔ ✅"
FALSE_WORDS = "no n false f 0 -1 nein falsch nee nej nei non faux nao falso nie нет 否 いいえ ✗ ✘ ❌"
UNDECIDED_WORDS = ("", "unsure", "undecided", "skip", "skipped", "pending", "unknown", "na", "null", "?")
VERDICT_BY_WORD = dict.fromkeys(ACCEPT_WORDS.split(), True) | dict.fromkeys(REJECT_WORDS.split(), False)
"""The words whose verdict does not depend on the header."""
BOOLEAN_BY_WORD = dict.fromkeys(TRUE_WORDS.split(), True) | dict.fromkeys(FALSE_WORDS.split(), False)
"""The words whose verdict depends on what the header asks."""
DECISION_HEADER = (
    r"^(is)?(decision|verdict|judge?ment|status|result|outcome|answer|entscheidung|ergebnis|statut|estado)$"
)
LABEL_HEADERS = ("label", "class", "y", "target", "gold")
PROBABILITY_HEADER = r"confidence|probab|konfidenz|wahrscheinlich|confian"
SCORE_HEADER = r"score|measure|similarity|weight"
METADATA_HEADER = r"^known$|^(left|right|subject|object|mapping|predicate|author|creator|reviewer)|name$|_[lr]$"
"""The columns that describe the entities or the file."""
CATEGORY_COUNTS = range(2, 5)
"""The numbers of distinct values with which a column of unknown words may hold decisions."""

SimilarityTest = Callable[[pl.Series, pl.Series], bool]
"""Takes two row masks, and returns whether the first one's links are much more similar than the second one's."""


def _normalize_words(text: pl.Series) -> pl.Series:
    """Return `text` in lower case, without accents, separators or a zero fraction."""
    text = fold_text(text.fill_null("")).str.replace(r"^(-?[01])[.,]0+$", "$1")
    return text.str.replace_all(r"[\ufe0f\s_:/]|\b-\b|[.!]$", "")


def parse_decisions(lines: Lines, columns: dict[str, pl.Series], is_more_similar: SimilarityTest) -> pl.Series:
    """Return true, false or null (undecided) for each of `lines`, from its `columns` other than the identifiers."""
    columns = {name: cells for name, cells in columns.items() if not re.search(METADATA_HEADER, name.lower())}
    headers = dict(zip(columns, _normalize_words(pl.Series(list(columns), dtype=pl.String)), strict=True))
    score_names = [name for name in columns if re.search(f"{PROBABILITY_HEADER}|{SCORE_HEADER}", headers[name])]
    parsed_columns = [
        _parse_column(lines, name, headers[name], cells, is_more_similar)
        for name, cells in columns.items()
        if name not in score_names
    ]
    # A user's decision overrides the confidence that the user was shown.
    verdicts = [column for column in parsed_columns if column is not None] or [
        parse_scores(columns[name], is_probability=bool(re.search(PROBABILITY_HEADER, headers[name])))
        for name in score_names
    ]
    all_accepted = pl.repeat(True, len(lines.table), eager=True)
    named_verdicts = [column.alias(str(index)) for index, column in enumerate(verdicts)]
    return pl.select(pl.all_horizontal(all_accepted, *named_verdicts)).to_series()


def parse_scores(cells: pl.Series, is_probability: bool) -> pl.Series:
    """Return false for `cells` of zero, null for those below one half if `is_probability`, and otherwise true."""
    scores = cells.str.replace(",", ".").str.strip_chars_end("% ").cast(pl.Float64, strict=False)
    midpoint = 50 if (scores > 1).any() else 0.5
    is_undecided = (scores > 0) & (scores < midpoint) & is_probability
    return (scores != 0).set(is_undecided, None).set(scores.is_null(), True)


def _parse_column(
    lines: Lines, name: str, header: str, cells: pl.Series, is_more_similar: SimilarityTest
) -> pl.Series | None:
    """Return the verdicts in the `cells` of the column `name`, or None if it holds no decisions.

    `header` is `name` after normalization.
    """
    words = _normalize_words(cells)
    is_blank = words.is_in(UNDECIDED_WORDS)
    verdicts = words.replace_strict(VERDICT_BY_WORD, default=None, return_dtype=pl.Boolean)
    booleans = words.replace_strict(BOOLEAN_BY_WORD, default=None, return_dtype=pl.Boolean)
    header_verdict = VERDICT_BY_WORD.get(header.removeprefix("is"), VERDICT_BY_WORD.get(header))
    has_decision_header = header_verdict is not None or bool(re.search(DECISION_HEADER, header))
    if header_verdict is not None:
        booleans = booleans.set(words == "x", True)
    is_unknown = verdicts.is_null() & booleans.is_null() & ~is_blank
    is_unrecognized = not has_decision_header and (is_blank.all() or (is_unknown.any() and verdicts.all()))
    if is_unrecognized and not _has_dissimilar_category(words, is_blank, is_more_similar):
        return None
    template = "{cell} is neither accept nor reject. Write those in the column {column}, or remove that column."
    Lines(lines.path, lines.table.with_columns(cell=cells, column=pl.lit(name)), lines.unit).raise_if_any(
        is_unknown, template
    )
    if header_verdict is False:
        return verdicts.fill_null(~booleans).fill_null(True)
    if has_decision_header or header in LABEL_HEADERS or booleans.is_null().all():
        return verdicts.fill_null(booleans)
    if booleans.all():
        return None
    return verdicts.fill_null(_orient_booleans(lines, name, booleans, is_more_similar))


def _has_dissimilar_category(words: pl.Series, is_blank: pl.Series, is_more_similar: SimilarityTest) -> bool:
    """Return whether `words` has few distinct values, one of which marks much less similar links than the others."""
    categories = words.filter(~is_blank).unique().sort()
    if len(categories) not in CATEGORY_COUNTS:
        return False
    return any(is_more_similar(words != category, words == category) for category in categories)


def _orient_booleans(lines: Lines, name: str, booleans: pl.Series, is_more_similar: SimilarityTest) -> pl.Series:
    """Return `booleans` or their negation, as the unknown header `name` may ask "same?" or "different?"."""
    is_true, is_false = booleans.fill_null(False), ~booleans.fill_null(True)
    if is_more_similar(is_true, is_false):
        verdicts, rejecting_word = booleans, "no"
    elif is_more_similar(is_false, is_true):
        verdicts, rejecting_word = ~booleans, "yes"
    else:
        raise MMEAError(
            f"{lines.path}: the column {quote_value(name)} may mark rejected links. "
            "Rename it to 'match' if it does, and remove it if not."
        )
    message = "%s: the rows with %s in the column %s are rejected, as their records are dissimilar"
    log.info(message, lines.path, rejecting_word, quote_value(name))
    return verdicts
