import datetime
import random

import attrs
import numpy as np
import polars as pl
import pytest
from PIL import Image

import mmea
from mmea.graphs.loading.dispatch import read_graph
from mmea.graphs.loading.inputs import Inputs
from mmea.graphs.model.values.types import PARSER_BY_KIND, ValueType, parse_values
from mmea.graphs.schema.table import ReadOptions

REGISTRY = mmea.Registry()


def build_table(**columns):
    return pl.DataFrame({"id": [f"r{n:03}" for n in range(len(next(iter(columns.values()))))]} | columns)


def get_sorted_facts(graph):
    owners = graph.entities.gather(graph.facts[:, 0])
    return graph.typed.with_columns(id=owners, value=graph.values).sort("id", maintain_order=True)


def parse_column(values, declared_type=None):
    return get_sorted_facts(
        read_graph(
            REGISTRY, build_table(x=values), 0, hints=ReadOptions(types={"x": declared_type} if declared_type else {})
        )
    )


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        ("quantity", ["$1,299.00", "($5.50)", "USD 7"], ["1299", "-5.5", "7.0"]),
        ("quantity", ["1.299,50 €", "12,- €", "1\xa0000 zł"], ["1299.5", "12", "1e3"]),
        ("quantity", ["23.5 kg", "500g", "1 t"], ["23500 g", "0.5 KG", "1000 kg"]),
        ("quantity", ["1.299 €", "15 €"], ["1299", "15"]),
        ("quantity", ["1 h 30 min", "6'2\"", "2 Kilogramm"], ["90 min", "74 in", "2000 g"]),
        (
            "date",
            ["20210304T101500Z", "2021-03-05 10:15 CET", "25/03/2021 9h05"],
            ["04MAR2021", "2021-03-05", "25.3.2021"],
        ),
        ("place", ["48 51 00 N, 2 21 00 E", "40:30S 79:15W"], ["48.85, 2.35", "-40.5|-79.25"]),
        ("number", ["1'234.5", "1,23,456", "\N{MINUS SIGN}3"], ["1234.50", "123456", "-3"]),
        ("code", ["00637147", "00000012"], ["637147", "12"]),
        ("code", ["AB-0012/x", "C7.1"], ["ab12X", "C71"]),
        ("code", ["12345678901234567", "12345678901234568"], ["0012345678901234567", "1234-5678-9012-34568"]),
        ("phone", ["+49 (0)176 8743897", "0033 1 42 68 53 00"], ["0176 8743897", "01.42.68.53.00"]),
        ("phone", ["+1 212 555 0187", "1-800-555-0199 x12"], ["2125550187", "(800) 555-0199"]),
        ("url", ["https://www.a.org/b/", "HTTP://c.de"], ["a.org/b", "www.c.de"]),
        ("date", ["2021-03-04 10:15:00", "2021-12-31T23:59:59.5+02:00"], ["4. März 2021", "31 de diciembre de 2021"]),
        ("date", ["2021年3月4日", "Fri, 31 Dec 2021", "1er août 1999"], ["3/4/2021 1:00 PM", "12/31/2021", "8/1/99"]),
        ("date", ["19051205", "20000229"], ["05.12.1905", "29.2.2000"]),
        ("date", ["1:30 PM", "12:05 am"], ["13:30:00", "0:05"]),
        ("place", ["43°30'00\"N 105°15'00\"W", "S 12° 30', E 3° 45'"], ["POINT(-105.25 43.5)", "(-12.5000; 3.7500)"]),
        ("text", ["Zoë Straße", "O'Neil", "Na"], ["ZOE STRASSE", "o neil", "na."]),
        ("text", ["Łódź", "Søren", "Đorđe Æsop", "Iş\u0131k"], ["lodz", "SOREN", "Dorde Aesop", "isik"]),
        ("text", ["Ja", "nein", "ja"], ["1", "0", "1"]),
    ],
)
def test_equal_values_have_equal_keys(kind, one, other):
    parsed = parse_column(one)
    assert parsed["value"].to_list() == one and set(parsed["kind"]) == {kind}
    assert parsed["key"].to_list() == parse_column(other)["key"].to_list()
    assert parsed["key"].n_unique() == len({value.lower() for value in one})
    assert parsed["number"].count() == (len(one) if kind in ("quantity", "number", "date", "place") else 0)


def test_dates_and_quantities_have_numeric_values():
    assert parse_column(["1970-01-03 12:00", "1969-12-31"])["number"].to_list() == [2.5, -1]
    assert parse_column(["2 km", "50 cm"])["number"].to_list() == [2000, 0.5]


def test_unparseable_value_falls_back_to_text():
    parsed = parse_column(["1", "2.5", "3", "ask us"])
    assert parsed.select("kind", "key", "number").row(3) == ("text", "askus", None)


@pytest.mark.parametrize("names", [("lat", "lng"), ("Breite", "Länge"), ("b", "a")])
def test_latitude_and_longitude_columns_are_joined(names):
    columns = dict(zip(names, (["43,5001", "-12,2501", "0"], ["-105,2501", "3,7501", "0"]), strict=True))
    parsed = get_sorted_facts(
        read_graph(REGISTRY, build_table(**{name: cells[:2] * 2 + cells for name, cells in columns.items()}), 0)
    )
    assert (
        parsed.select("kind", "number", "longitude").rows()
        == [("place", 43.5001, -105.2501), ("place", -12.2501, 3.7501)] * 3
    )


@pytest.mark.parametrize(
    ("cells", "count"),
    [
        (["0171 4152453; 0151 3305342", "0160 4417073"], 3),
        (["a@x.org, b@y.org", "c@z.org"], 3),
        (["['a, b', 'c']", '["d"]', "[]"], 3),
        (["Drama,War", "War,Drama", "Comedy,War", "Drama"], 7),
        (["red|green", "blue|teal", "pink|grey|n/a"], 6),
        (["Smith, Ann", "Smith, Bob", "Jones, Ann", "Lee, Cy"], 4),
        (["1,299.00", "2,000.50", "3,100.00"], 3),
        (["12 Main St, Rome", "3 Elm Rd, Oslo", "7 Oak Ave, Rome"], 3),
        (["030/1234567", "040/7654321", "089/1122334"], 3),
    ],
)
def test_lists_become_several_facts(cells, count):
    assert len(parse_column(cells)) == count


def test_placeholders_are_missing_values():
    assert parse_column(["NA", "null", "N/A", "Unknown", "-", "1900-01-01", "31.12.9999", "Nan"])[
        "value"
    ].to_list() == ["Nan"]
    assert len(parse_column(["NA", "DE", "FR", "US", "n/a"])) == 4


def test_declared_type_overrides_inference():
    assert parse_column(["01/02/2024"], "month_first")["key"].item() == "20240102"
    assert parse_column(["1,234"], "decimal_comma")["number"].item() == 1.234
    assert parse_column(["12", "7"], "code")["number"].count() == 0
    assert len(parse_column(["Ann, Bob"], "list")) == 2


@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("x", [f"{n}/{n + 1}/2020" for n in range(1, 9)], [f"2020-0{n}-0{n + 1}" for n in range(1, 9)]),
        ("x", [f"{n},250" for n in range(1, 9)], [f"{n}.25" for n in range(1, 9)]),
        ("x", [f"{n} min" for n in range(50, 58)], [str(n) for n in range(50, 58)]),
        ("x", [str(43831 + n) for n in range(8)], [f"2020-01-0{n + 1}" for n in range(8)]),
        ("weight (g)", [str(500 * n) for n in range(1, 9)], [f"{n / 2} kg" for n in range(1, 9)]),
        ("x", [f"4917612345{n}0" for n in range(8)], [f"0176 12345{n}0" for n in range(8)]),
        ("x", [f"1{n}.1234, 5{n}.1234" for n in range(8)], [f"POINT(1{n}.1234 5{n}.1234)" for n in range(8)]),
    ],
)
def test_other_graph_resolves_ambiguous_type(caplog, name, left, right):
    pair = Inputs().read_pair(REGISTRY, build_table(**{name: left}), build_table(y=right))
    assert (
        get_sorted_facts(pair.left)["key"].equals(get_sorted_facts(pair.right)["key"]) and "--types" not in caplog.text
    )


def test_unresolved_ambiguity_warning_names_the_option(caplog):
    Inputs().read_pair(REGISTRY, build_table(born=["01/02/2024"]), build_table(size=["1,234"]))
    assert "--types 'left:born=month_first'" in caplog.text and "--types 'right:size=decimal_comma'" in caplog.text


def test_image_paths_resolve_relative_to_the_table(tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (2, 2)).save(tmp_path / "photos/x.png")
    build_table(photo=["photos\\x.png", "photos/gone.png"]).write_csv(tmp_path / "g.csv")
    (graph,) = Inputs().read_graphs(REGISTRY, tmp_path / "g.csv")
    assert {graph.entities[row]: paths for row, paths in graph.image_files.items()} == {
        "r000": (tmp_path / "photos/x.png",)
    }


def test_parsed_value_cache_is_invalidated_by_new_values():
    graph = read_graph(REGISTRY, build_table(x=["13/02/2024", "01/02/2024"]), 0)
    assert graph.typed is graph.typed is attrs.evolve(graph, names=None).typed
    kept = (graph.values == "01/02/2024").to_numpy()
    assert (
        attrs.evolve(graph, facts=graph.facts[kept], values=graph.values.filter(kept)).typed["key"].item() == "20240201"
    )


@pytest.mark.parametrize(
    "date_format", ["%d.%m.%Y", "%m/%d/%Y", "%Y/%m/%d", "%d %B %Y", "%a, %b %d, %Y", "%d-%b-%Y %H:%M"]
)
def test_date_formats_are_parsed(date_format):
    days = [datetime.date.fromordinal(n) for n in random.Random(date_format).sample(range(400_000, 800_000), 200)]
    assert parse_column([day.strftime(date_format) for day in days])["key"].to_list() == [
        day.strftime("%Y%m%d") for day in days
    ]


@pytest.mark.parametrize("separators", [",.", ".,", " ,", "'."])
def test_number_formats_are_parsed(separators):
    rng = random.Random(separators)
    amounts = [rng.randint(-(10**size), 10**size) / 100 for size in range(1, 13) for _ in range(10)]
    assert (
        parse_column([f"{x:,.2f}".translate(str.maketrans(",.", separators)) for x in amounts])["number"].to_list()
        == amounts
    )


@pytest.mark.parametrize("kind", PARSER_BY_KIND)
def test_parser_returns_a_key_for_random_text(kind):
    rng = random.Random(kind)
    pieces = [*"0019 .,:/-+°'\"eNé٣(", "2020", "12", "kg", "$", "mar", "1e999", "pm", "inf", "point"]
    values = ["".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(2000)]
    parsed = parse_values(pl.Series(values), ValueType(kind))
    assert not parsed["key"].has_nulls() and parsed["number"].is_finite().all()


def test_fold_text_transliterates_only_latin_letters():
    text = pl.Series("text", ["GROẞE Łąka-Ø", "Москва 東京 Ά", None])
    expected = ["grosse laka-o", "москва 東京 \N{GREEK SMALL LETTER ALPHA}", None]
    assert mmea.fold_text(text).to_list() == expected
    assert text.to_frame().select(mmea.fold_text(pl.col("text")))["text"].to_list() == expected


@pytest.mark.parametrize(
    "template", ["{}.{}/10", "{},{} / 10", "{}.{} of 10", "{}.{} von 10", "{}.{} (12)", "{}.{}/1000"]
)
def test_ratings_are_not_dates(template):
    ratings = [template.format(whole, tenth) for whole in range(1, 10) for tenth in range(1, 10)]
    assert "date" not in parse_column(ratings)["kind"]


@pytest.mark.parametrize("text", ["14/3-21", "14/3 2021", "14. 3. 2021", "14.3.'21", "14.3 2021", "14 03 21"])
def test_dates_with_unusual_separators_are_parsed(text):
    assert parse_column([text])["key"].item() == "20210314"


def test_get_cells_returns_values_as_typed():
    addresses = ["Flat 0; X House; Block C", "b;a", "z | y; x", "Null", "one\ntwo"]
    graph = read_graph(REGISTRY, build_table(address=addresses, tags=[["z", "a"]] * 5, empty=["n/a"] * 5), 0)
    assert graph.types["address"].listed == ";"

    def get_values(graph):
        return {(graph.entities[row], name): value for row, name, value, _ in graph.get_cells().rows()}

    expected = {
        (f"r00{index}", name): value
        for index, address in enumerate(addresses)
        for name, value in {"address": address, "tags": "z; a", "empty": "n/a"}.items()
    }
    assert get_values(graph) == expected
    assert set(graph.get_cells().filter(pl.col("key").is_null())["value"]) == {"Null", "n/a"}
    subgraph = graph.only(np.array([1, 3]))
    assert get_values(subgraph) == {cell: value for cell, value in expected.items() if cell[0] in subgraph.entities}


def test_polygon_across_the_antimeridian_is_centered_on_it():
    parsed = parse_column(["POLYGON((178 10, -179 10, -179 12, 178 12, 178 10))"])
    assert parsed.select("number", "longitude").row(0) == (11, 179.5)
