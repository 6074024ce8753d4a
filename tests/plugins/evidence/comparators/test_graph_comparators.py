"""Test the comparators of structure, terms and names against values that are derived analytically."""

import numpy as np
import polars as pl
import pytest

from mmea_evidence.comparison.comparators.analogies import Analogies
from mmea_evidence.comparison.comparators.bags import Attributes, Words
from mmea_evidence.comparison.comparators.names import Names
from mmea_evidence.comparison.comparators.neighbors import Squares
from mmea_evidence.comparison.comparators.walks import Walks


def pair_with_uppercase(*identifiers):
    """Pair each left identifier with its counterpart, which is the same in uppercase."""
    return [(identifier, identifier.upper()) for identifier in identifiers]


def build_anchors(*identifiers, weight=1.0):
    return dict.fromkeys(pair_with_uppercase(*identifiers), weight)


def get_correspondences(comparator):
    return set(comparator.correspondences().select("left", "right").rows())


COUNTRY_ANCHORS = build_anchors("land0", "land1", "land2", "land3", "city1", "city2", "person10", "person20")
COUNTRY_PAIRS = [("city0", "CITY0"), ("person00", "PERSON00"), ("city0", "PERSON00"), ("city0", "CITY3")]


@pytest.fixture(scope="module")
def countries(build_graph_case):
    """Four countries, each with one capital and five citizens."""

    def build_side(capital_relation, citizen_relation, convert_case):
        triples = [(f"city{country}", capital_relation, f"land{country}") for country in range(4)]
        triples += [
            (f"person{country}{n}", citizen_relation, f"land{country}") for country in range(4) for n in range(5)
        ]
        return {"triples": [(convert_case(head), relation, convert_case(tail)) for head, relation, tail in triples]}

    return build_graph_case(build_side("capitalOf", "citizenOf", str), build_side("hauptstadt", "bürger", str.upper))


def test_squares_weight_neighbors_by_agreement_and_fan_size(countries):
    features = countries.fit_comparator(Squares(), COUNTRY_ANCHORS).measure(*countries.get_pair_rows(*COUNTRY_PAIRS))
    # Both anchored edges of each relation form a square, so its agreement is 2 / (2 + 1).
    np.testing.assert_allclose(np.expm1(features["plain"]), [1, 1, 1, 0], atol=1e-6)
    np.testing.assert_allclose(np.expm1(features["typed"]), [2 / 3, 2 / 3, 0, 0], atol=1e-6)
    # The anchored countries allow 4 squares of capitals and 4 * 5 of citizens, whose fans have size 5.
    capital_specificity = np.sqrt(2 / 3 * 2.2 / (4 + 1))
    citizen_specificity = np.sqrt(2 / 3 * 2.2 / (20 + 1)) / 5
    expected = [capital_specificity, citizen_specificity, 0, 0]
    np.testing.assert_allclose(np.expm1(features["functional"]) / 5, expected, atol=1e-6)
    mismatch = np.log((2 / 3 + 0.02) / 0.02)  # the relations of a capital and of a citizen never agree
    for side in ("left", "right"):
        np.testing.assert_allclose(np.expm1(features[f"mismatch_{side}"]), [0, 0, mismatch, 0], atol=1e-5)
    assert features["against_left"][0] == pytest.approx(0, abs=1e-6)
    assert features["against_left"][3] > 0.5


@pytest.mark.parametrize(("source", "feature"), [(Squares(), "typed"), (Walks(), "far")])
def test_anchor_is_no_evidence_for_itself(countries, source, feature):
    country_anchors = build_anchors("land0", "land1")
    pairs = countries.get_pair_rows(("city0", "CITY0"))
    comparator = countries.fit_comparator(source, country_anchors | build_anchors("city0", weight=0.9))
    assert comparator.measure(*pairs)[feature] == pytest.approx(0, abs=1e-6)
    comparator = countries.fit_comparator(source, country_anchors | build_anchors("city1", "person00", weight=0.9))
    assert comparator.measure(*pairs)[feature] > 0.2


@pytest.mark.parametrize("factor", [60.0, 5.0])
def test_feedback_of_a_pair_is_removed_from_its_neighbors_anchor(build_graph_case, factor):
    graphs = build_graph_case({"triples": [("a", "r", "b")]}, {"triples": [("A", "r", "B"), ("X", "r", "Y")]})
    anchors = {("a", "A"): 0.5, ("b", "B"): 0.9, ("b", "Y"): 0.05}
    comparator = graphs.fit_comparator(Squares(feedback_odds_factor=factor), anchors)
    odds = np.array([0.9 / (1 + 0.5 * factor), 0.05])  # of B and Y as the counterpart of b, without a's support
    features = comparator.measure(*graphs.get_pair_rows(("a", "A"), ("a", "X")))
    np.testing.assert_allclose(np.expm1(features["plain"]), odds / (odds.sum() + 0.05), rtol=1e-4)


def test_each_relation_of_an_arc_is_compared_with_its_best_partner(build_graph_case):
    def build_side(convert_case, relations_of_x):
        triples = [(f"e{n}", ("born", "died")[n // 3], "hub") for n in range(6)]
        triples += [("x", relation, "hub") for relation in relations_of_x]
        return {"triples": [tuple(map(convert_case, triple)) for triple in triples]}

    graphs = build_graph_case(build_side(str, ["born", "died"]), build_side(str.upper, ["died"]))
    comparator = graphs.fit_comparator(Squares(), build_anchors("hub", *(f"e{n}" for n in range(6))))
    features = comparator.measure(*graphs.get_pair_rows(("x", "X")))
    assert np.expm1(features["mismatch_left"]) == pytest.approx(np.log((3 / 4 + 0.02) / 0.02), rel=1e-4)
    assert features["mismatch_right"] == pytest.approx(0, abs=1e-6)


def test_square_blocking_keys_require_same_relation_and_neighbor(countries):
    row_masks = [np.ones(size, bool) for size in countries.pair.sizes]
    left_keys, right_keys = countries.fit_comparator(Squares(), COUNTRY_ANCHORS).keys_of(row_masks)
    products = (left_keys @ right_keys.T).toarray()[countries.get_pair_rows(*COUNTRY_PAIRS)]
    np.testing.assert_allclose(products, [2, 2, 0, 0], atol=1e-6)


def test_square_details_name_neighbors_and_relations(countries):
    comparator = countries.fit_comparator(Squares(), COUNTRY_ANCHORS)
    assert get_correspondences(comparator) == {("capitalOf", "hauptstadt"), ("citizenOf", "bürger")}
    details = comparator.details(*countries.get_pair_rows(("city0", "CITY0"), ("city0", "CITY3")))
    assert set(details.select("pair", "text", pl.col("strength") > 0).rows()) == {
        (0, "capitalOf land0 = hauptstadt LAND0", True),
        (1, "only the left has capitalOf land0", False),
        (1, "only the right has hauptstadt LAND3", False),
    }


def test_words_are_matched_by_cooccurrence_over_anchors(build_graph_case):
    def build_side(colors, convert_case):
        names = {convert_case(f"e{n}"): f"{colors[n % 2]} {convert_case('thing')}{n}" for n in range(10)}
        return {"entities": names, "names": names}

    graphs = build_graph_case(build_side(["Red", "blue"], str), build_side(["rot", "BLAU"], str.upper))
    comparator = graphs.fit_comparator(Words(), build_anchors(*(f"e{n}" for n in range(8))))
    assert get_correspondences(comparator) == {("red", "rot"), ("blue", "blau")}
    features = comparator.measure(*graphs.get_pair_rows(("e8", "E8"), ("e8", "E9")))
    assert features["cosine"] == pytest.approx([0.5, -0.5], abs=1e-3)


def test_attributes_are_matched_by_cooccurrence_over_anchors(build_graph_case):
    def build_side(attributes, convert_case):
        return {"facts": [(convert_case(f"e{n}"), attributes[n % 2], None) for n in range(12)]}

    graphs = build_graph_case(build_side(("born", "founded"), str), build_side(("né", "fondé"), str.upper))
    comparator = graphs.fit_comparator(Attributes(), build_anchors(*(f"e{n}" for n in range(2, 12))))
    assert get_correspondences(comparator) == {("born", "né"), ("founded", "fondé")}
    features = comparator.measure(*graphs.get_pair_rows(("e0", "E0"), ("e0", "E1")))
    np.testing.assert_allclose(features["cosine"], [0.5, -0.5], atol=1e-4)  # half of all pairs agree by chance
    np.testing.assert_allclose(np.expm1(features["missing_left"]), [0, np.log(6)], atol=1e-4)


def test_terms_with_same_name_match_unless_anchors_disagree(build_graph_case):
    def build_side(namespace, attributes, convert_case):
        facts = [(convert_case(f"e{n}"), namespace + attributes[n % 2], None) for n in range(40)]
        facts += [(convert_case("e0"), namespace + convert_case(name), None) for name in ("rare", "17")]
        return {"facts": facts}

    left = build_side("http://a.org/", ("gift", "poison"), str)
    graphs = build_graph_case(left, build_side("http://b.de/p#", ("geschenk", "gift"), str.upper))
    comparator = graphs.fit_comparator(Attributes(), build_anchors(*(f"e{n}" for n in range(2, 40))))
    local_names = comparator.correspondences().select(pl.col("left", "right").str.extract(r"(\w+)$"))
    assert set(local_names.rows()) == {("gift", "geschenk"), ("poison", "gift")}
    details = comparator.details(*graphs.get_pair_rows(("e0", "E0")))
    assert len(details.filter(text="rare = RARE")) == 1
    assert not details["text"].str.contains("17").any()


def test_missing_name_gives_zero_features(build_graph_case):
    left = {"entities": "abc", "names": {"a": "Zürich", "b": "Geneva"}}
    graphs = build_graph_case(left, {"entities": "ABC", "names": {"A": "zurich", "B": "Genève", "C": "Bern"}})
    features = graphs.fit_comparator(Names()).measure(
        *graphs.get_pair_rows(("a", "A"), ("b", "B"), ("b", "A"), ("c", "C"))
    )
    assert features["cosine"][0] == pytest.approx(1)
    assert features["cosine"][1] > 0.3
    assert features["cosine"][2] == 0
    assert not any(values[3] for values in features.values())


def test_name_equals_its_transliteration(build_graph_case):
    left = {"entities": "ab", "names": {"a": "Łódź", "b": "Gießen"}}
    graphs = build_graph_case(left, {"entities": "AB", "names": {"A": "Lodz", "B": "Giessen"}})
    features = graphs.fit_comparator(Names()).measure(*graphs.get_pair_rows(("a", "A"), ("b", "B")))
    assert features["cosine"] == pytest.approx([1, 1])


def test_analogies_predict_from_peers_and_exclude_the_entity_itself(build_graph_case):
    triples = [("a1", "r", "h"), ("a2", "r", "h"), ("b1", "s", "k"), ("b2", "s", "k")]
    graphs = build_graph_case({"triples": triples}, {"triples": [tuple(map(str.upper, triple)) for triple in triples]})
    comparator = graphs.fit_comparator(Analogies(), build_anchors("a1", "b1"))
    features = comparator.measure(*graphs.get_pair_rows(("a1", "A1"), ("a2", "A2"), ("a2", "B2")))
    assert list(features) == ["there", "back", "peers"]
    assert [values.round(5).tolist() for values in features.values()] == [[0, 1, 0]] * 3
