"""Test the sources `text` and `values` against values that are derived analytically."""

import numpy as np
import polars as pl
import pytest

from mmea_evidence.comparison.comparators.comparison_levels import (
    CHARACTER_TABLE_SIZE,
    FARTHEST_LEVEL,
    NUMBER_CONFLICT_LEVEL,
    TYPO_LEVEL,
    ComparisonLevelConfig,
    compute_lcs_length,
    compute_levels,
)
from mmea_evidence.comparison.comparators.facts import FactIndexConfig, build_fact_indexes
from mmea_evidence.comparison.comparators.strings import normalize_text, pack_strings
from mmea_evidence.comparison.comparators.text import Text
from mmea_evidence.comparison.comparators.tokens import CODE_TOKENS, TRIGRAM_TOKENS, WORD_TOKENS, hash_tokens
from mmea_evidence.comparison.comparators.values import Values


def compare_values(case, left, right, **options):
    """Return the comparison level of two values, with `options` for `ComparisonLevelConfig`."""
    pair = case({"facts": [("a", "p", left)]}, {"facts": [("b", "q", right)]}).pair
    literals, indexes = build_fact_indexes(pair, FactIndexConfig())
    thresholds = ComparisonLevelConfig(**options).build_thresholds()
    return compute_levels(literals, indexes[0].values, indexes[1].values, thresholds).item()


def tokenize_texts(texts, kind):
    """Return the token hashes of each of `texts`."""
    normalized = pl.DataFrame({"text": texts}).select(normalize_text(pl.col("text")))["text"]
    starts, hashes = hash_tokens(pack_strings(normalized), np.ones(len(texts), bool), kind, 5)
    return np.split(hashes, starts[1:-1])


@pytest.mark.parametrize(
    ("left", "right", "expected_level"),
    [
        ("Café  Müller", "cafe muller", 0),
        ("12.0", "12", 0),
        ("東京", "東京", 0),
        ("Hasan, Anuradha", "Anuradha Hasan", 1),
        ("johnson", "jonhson", 3),  # a common subsequence of 6 of 7 letters
        ("grand hotel", "the grand hotel of budapest", 4),
        ("apple", "onion", FARTHEST_LEVEL),
        ("1000", "1010", 9),  # a relative distance of 0.01, which is 3 ** -4.2
        ("2001-12-30", "2002-01-02", 5),
        ("1901-12-30", "1961-12-30", TYPO_LEVEL),
        ("-3", "3", FARTHEST_LEVEL),
        ("5760.1335573", "5760133557.3", 1),
        ("1.83", "183", 1),
        ("1.8", "180", FARTHEST_LEVEL),
        ("39.95", "399.49", FARTHEST_LEVEL),
        ("1.83", "-183", FARTHEST_LEVEL),
        ("Flat 18A, 9 Mill Road", "flat 18C 9 mill rd", NUMBER_CONFLICT_LEVEL),
        ("18 Mill Road", "118 Mill Road", NUMBER_CONFLICT_LEVEL),
        ("Coby TF-TV1022 set", "Coby TFTV 1022 set", 0),
        ("Coby TF-TV1022 set", "Coby TFTV1022 set 2", 2),
    ],
)
def test_comparison_level(build_graph_case, left, right, expected_level):
    assert compare_values(build_graph_case, left, right) == expected_level


def test_comparison_level_thresholds_reach_the_kernel(build_graph_case):
    assert compare_values(build_graph_case, "18 Mill Road", "118 Mill Road", min_number_conflict_similarity=1) == 1


def test_bit_parallel_lcs_equals_dynamic_programming():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abcé東"), length)) for length in rng.integers(1, 64, 40)]
    packed, table = pack_strings(pl.Series(texts)), np.zeros(CHARACTER_TABLE_SIZE, np.int64)
    for index in range(len(texts) - 1):
        row = [0] * (len(texts[index + 1]) + 1)
        for first_character in texts[index]:
            previous_row = row.copy()
            for column, second_character in enumerate(texts[index + 1]):
                is_equal = first_character == second_character
                row[column + 1] = previous_row[column] + 1 if is_equal else max(row[column], previous_row[column + 1])
        assert compute_lcs_length(packed, index, index + 1, table)[0] == row[-1]


@pytest.mark.parametrize(
    ("kind", "token_counts", "shared_count"),
    [(WORD_TOKENS, [4, 2], 1), (CODE_TOKENS, [1, 1], 1), (TRIGRAM_TOKENS, [8, 7], 5)],
)
def test_punctuation_inside_a_code_is_ignored(kind, token_counts, shared_count):
    first, second = tokenize_texts(["Big TF-V10!", "(tfv10), to"], kind)
    assert [len(first), len(second)] == token_counts
    assert len(np.intersect1d(first, second)) == shared_count


@pytest.mark.parametrize(
    ("text", "ascii_text"), [("Hauptstraße", "hauptstrasse"), ("Łódź", "lodz"), ("Søren", "soren")]
)
def test_latin_letters_have_the_tokens_of_their_transliteration(text, ascii_text):
    np.testing.assert_array_equal(*tokenize_texts([text, ascii_text], TRIGRAM_TOKENS))


def test_code_matches_without_its_trailing_letters():
    code, same_prefix, other_prefix = map(set, tokenize_texts(["dw-180wh 4gb", "dw180w", "dw1805"], CODE_TOKENS))
    assert (len(code), len(code & same_prefix), len(code & other_prefix)) == (2, 1, 0)


def test_words_match_across_attributes(build_graph_case):
    left = {"facts": [("a", "brand", "acme"), ("a", "title", "kettle")]}
    graphs = build_graph_case(left, {"facts": [("A", "text", "Acme toaster"), ("B", "text", "lamp")]})
    comparator, pairs = graphs.fit_comparator(Text()), graphs.get_pair_rows(("a", "A"), ("a", "B"))
    features = comparator.measure(*pairs)
    assert [features[f"words of left {name}"].round(3).tolist() for name in ("brand", "title")] == [[1, 0], [0, 0]]
    shared_idf, unique_idf = np.log(4 / 2.5), np.log(4 / 1.5)
    assert features["words"] == pytest.approx([shared_idf**2 / (shared_idf**2 + unique_idf**2), 0])
    assert "the right has 100% of the words in the left's brand" in comparator.details(*pairs)["text"]


def test_sources_share_a_fact_index_only_if_their_options_are_equal(build_graph_case):
    side = {"facts": [("a", "brand", "acme"), ("a", "title", "kettle")]}
    pair = build_graph_case(side, side).pair
    assert build_fact_indexes(pair, FactIndexConfig()) is build_fact_indexes(pair, FactIndexConfig())
    _, indexes = build_fact_indexes(pair, FactIndexConfig(max_field_count=1))
    assert indexes[0].field_names == ["other values"]


def test_values_match_attributes_and_adjust_for_term_frequency(build_graph_case):
    def build_side(word_attribute, color_attribute, convert_case):
        words = [(convert_case(f"e{n}"), word_attribute, chr(0x4E00 + n) * 3) for n in range(60)]
        colors = [(convert_case(f"e{n}"), color_attribute, ("red", "blue")[n * n // 7 % 2]) for n in range(60)]
        return {"facts": words + colors}

    graphs = build_graph_case(build_side("word", "colour", str), build_side("wort", "farbe", str.upper))
    pairs = graphs.get_pair_rows(("e0", "E0"), ("e0", "E1"))
    assert not any(values.any() for values in graphs.fit_comparator(Values()).measure(*pairs).values())

    comparator = graphs.fit_comparator(Values(), {(f"e{n}", f"E{n}"): 1.0 for n in range(60)})
    assert set(comparator.correspondences().select("left", "right").rows()) == {("word", "wort"), ("colour", "farbe")}
    m_probability = (60 + 5 * 0.55) / 65  # 60 agreeing anchors and a prior that counts as 5
    u_probability = 2 * 0.02 / 120  # no word recurs, so each side has the minimum recurrence rate
    assert 4 * comparator.measure(*pairs)["word"][0] == pytest.approx(np.log(m_probability / u_probability), abs=0.01)
    agreement, disagreement = comparator.details(*pairs).filter(pair=1).sort("text")["text"]
    assert agreement.startswith('colour "red" = farbe "red" (+0.')
    assert disagreement.startswith('word "一一一" but wort "丁丁丁" (-')
