"""JSON files yield every record, or an error that asks for the path of the records."""

import json

import pandas as pd
import pytest

from mmea import GraphPair, MMEAError
from mmea.core.registry import Registry
from mmea.graphs.loading.dispatch import read_graph
from mmea_formats.files.dispatch import read_grids

REGISTRY = Registry()
NAMES = ["Ann Lee", "Bob Ray", "Cy Roe", "Di Fox"]
RECORDS = [{"id": index, "name": name} for index, name in enumerate(NAMES)]
FIRST_PAGE, SECOND_PAGE = RECORDS[:2], RECORDS[2:]
FRAME = pd.DataFrame({"name": NAMES, "town": ["Rome", "Oslo", "Bern", "Rome"], "age": [31, 45, 45, 27]})


def write_json(path, *documents):
    path.write_text("\n".join(map(json.dumps, documents)))
    return path


def read_records(path, record_path=None):
    return [*grid.to_named_frame().to_dicts() for grid in read_grids(path, table=record_path)]


def compute_fingerprint(source):
    graph = read_graph(REGISTRY, source, 0)
    return GraphPair(graph, graph).fingerprint()


@pytest.mark.parametrize(
    "documents",
    [
        [{"eu": {"items": FIRST_PAGE}, "us": {"items": SECOND_PAGE}}],
        [{"eu": {"count": 2, "people": FIRST_PAGE}, "people": SECOND_PAGE}],
        [{"data": FIRST_PAGE, "next": "x"}, {"data": SECOND_PAGE, "next": None}, {"data": []}],
        [[{"data": FIRST_PAGE}, {"data": SECOND_PAGE}]],
        [[{"q": "a", "page": 1, "personen": FIRST_PAGE}, {"q": "a", "page": 2, "personen": SECOND_PAGE}]],
        [{"pages": [{"items": FIRST_PAGE, "nextPageToken": "a"}, {"items": SECOND_PAGE}]}],
        [{"result": {"rows": page, "pageInfo": {"end": page[1]["name"]}}} for page in (FIRST_PAGE, SECOND_PAGE)],
        [FIRST_PAGE, SECOND_PAGE],
        [[FIRST_PAGE, SECOND_PAGE]],
        [[*RECORDS, None]],
        [{"status": "ok", "took": 3, "page": 1, "version": "2", "result": {"records": RECORDS}}],
        [{"page": {"number": 1, "people": RECORDS}}],
        [{"data": {"org": {"members": RECORDS}}}],
        [{"data": RECORDS, "links": {"self": {"href": "a"}, "next": {"href": "b"}}, "errors": [{"code": 1}]}],
        [{"data": {str(record["id"] + 5): record for record in RECORDS}}],
        [{"range": "A1:B5", "values": [["id", "name"], *([index, name] for index, name in enumerate(NAMES))]}],
    ],
)
def test_wrapped_records_are_all_read(tmp_path, documents):
    records = read_records(write_json(tmp_path / "g.json", *documents))
    assert [(record["id"], record["name"]) for record in records] == [(str(i), name) for i, name in enumerate(NAMES)]


def test_arrays_with_one_name_and_equal_identifiers_stay_distinct(tmp_path):
    other_page = [{"id": 0, "name": "Cy Roe"}, {"id": 1, "name": "Di Fox"}]
    path = write_json(tmp_path / "g.json", {"eu": {"items": FIRST_PAGE}, "us": {"items": other_page}})
    assert sorted(read_graph(REGISTRY, path, 0).names) == NAMES


@pytest.mark.parametrize(
    ("file_name", "document"),
    [
        ("g.json", {"p1": {"name": "Ann", "jobs": [{"t": "cook"}]}, "p2": {"name": "Bob", "jobs": [{"t": "vet"}]}}),
        ("g.json", [{"name": "Ann", "jobs": [{"t": "cook"}]}, {"name": "Bob", "jobs": [{"t": "vet"}]}]),
        ("g.jsonl", {"id": "p1", "name": "Ann", "jobs": [{"t": "cook"}]}),
    ],
)
def test_nested_arrays_of_a_record_are_its_values(tmp_path, file_name, document):
    first_record = read_records(write_json(tmp_path / file_name, document))[0]
    assert (first_record["name"], first_record["jobs.t"]) == ("Ann", "cook")


@pytest.mark.parametrize(("outer_key", "array_key"), [("weiter", "leute"), ("id", "data")])
def test_pages_with_a_token_require_a_record_path(tmp_path, outer_key, array_key):
    pages = [{outer_key: "abc", array_key: FIRST_PAGE}, {outer_key: "xyz", array_key: SECOND_PAGE}]
    with pytest.raises(MMEAError, match=f'table: "{array_key}"'):
        read_records(write_json(tmp_path / "g.json", pages))


def test_nested_objects_with_identifiers_get_a_notice(tmp_path, caplog):
    caplog.set_level("INFO", "mmea")
    orders = [{"id": "o1", "items": FIRST_PAGE}, {"id": "o2", "items": SECOND_PAGE}]
    assert [record["id"] for record in read_records(write_json(tmp_path / "g.json", orders))] == ["o1", "o2"]
    assert "the objects in 'items' are read as values" in caplog.text


def test_ambiguous_wrappers_require_a_record_path(tmp_path):
    path = write_json(tmp_path / "g.json", {"seite": 1, "leute": FIRST_PAGE}, {"seite": 2, "leute": SECOND_PAGE})
    with pytest.raises(MMEAError, match=r'table: "leute".*table: "\$"'):
        read_records(path)
    assert [record["name"] for record in read_records(path, "leute")] == NAMES
    assert [record["seite"] for record in read_records(path, "$")] == ["1", "2"]


def test_record_path_selects_by_last_key_full_path_or_wildcard(tmp_path):
    path = write_json(tmp_path / "g.json", {"eu": {"staff": FIRST_PAGE}, "us": {"guests": SECOND_PAGE}})
    assert read_records(path, "guests") == read_records(path, "us.guests") == read_records(path)[2:]
    assert read_records(path, "*.*") == read_records(path)
    with pytest.raises(MMEAError, match="Did you mean 'guests'"):
        read_records(path, "guest")


def test_repeated_keys_lose_no_record(tmp_path):
    path = tmp_path / "g.json"
    path.write_text(f'{{"items": {json.dumps(FIRST_PAGE)}, "items": {json.dumps(SECOND_PAGE)}}}')
    assert [record["name"] for record in read_records(path)] == NAMES
    path.write_text('{"p1": {"name": "Ann"}, "p1": {"name": "Bob"}}')
    with pytest.raises(MMEAError, match="'p1' occurs twice"):
        read_records(path)


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
@pytest.mark.parametrize("index", [None, [101, 205, 307, 12], list("abcd"), ["p1", "p2", "p3", "p4"]], ids=str)
def test_pandas_orients_equal_the_frame(tmp_path, orient, index):
    frame = FRAME.assign(id=list("wxyz")) if index is None else FRAME.set_axis(index)
    frame.to_json(tmp_path / "g.json", orient=orient)
    assert compute_fingerprint(tmp_path / "g.json") == compute_fingerprint(frame)


def test_pandas_values_orient_keeps_the_first_row(tmp_path):
    FRAME.to_json(tmp_path / "g.json", orient="values")
    assert [record["column 1"] for record in read_records(tmp_path / "g.json")] == NAMES


def test_table_schema_declares_the_key(tmp_path):
    FRAME.set_index("name").to_json(tmp_path / "g.json", orient="table")
    assert read_grids(tmp_path / "g.json")[0].key == "name"


def test_orientation_is_inferred_from_value_shapes_or_requested(tmp_path):
    columns = {"ort": {"a": "Rom", "b": "Bern"}, "plz": {"a": "100", "b": "3000"}}
    assert [record["ort"] for record in read_records(write_json(tmp_path / "g.json", columns))] == ["Rom", "Bern"]
    path = write_json(tmp_path / "g.json", columns | {"plz": {"a": "Pisa", "b": "Genf"}})
    with pytest.raises(MMEAError, match="'ort' may identify a record or name a column"):
        read_records(path)
    assert [record["id"] for record in read_records(path, "columns")] == ["a", "b"]
    assert [record["id"] for record in read_records(path, "index")] == ["ort", "plz"]


def build_feature(feature_id, properties, coordinates):
    geometry = {"type": "Point", "coordinates": coordinates}
    return {"type": "Feature", "id": feature_id, "properties": properties, "geometry": geometry}


def test_feature_identifier_does_not_replace_a_property(tmp_path):
    features = [build_feature(0, {"id": "ST-17"}, [1, 2]), build_feature(1, None, [3, 4])]
    records = read_records(write_json(tmp_path / "g.geojson", {"type": "FeatureCollection", "features": features}))
    assert records == [
        {"id": "ST-17", "feature.id": "0", "geometry": "POINT(1 2)"},
        {"id": None, "feature.id": "1", "geometry": "POINT(3 4)"},
    ]


def test_coordinates_with_an_exponent_are_a_place(tmp_path):
    graph = read_graph(REGISTRY, write_json(tmp_path / "g.geojson", build_feature("a", {}, [-5e-05, 51.4778])), 0)
    assert graph.typed.select("kind", "number", "longitude").rows() == [("place", 51.4778, -5e-05)]
