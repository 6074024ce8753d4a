"""Files as pandas, spreadsheets, Spark, macOS and alignment tools export them."""

import json
import sqlite3
import uuid
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from unicodedata import normalize

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from mmea import Graph, GraphPair, MMEAError
from mmea.core.registry import Registry
from mmea.graphs.loading.dispatch import read_graph, read_links
from mmea_formats.benchmarks.id_coded import IdCoded
from mmea_formats.benchmarks.openea import OpenEA
from mmea_formats.features.vectors import Vectors
from mmea_formats.graphs.tables import Table

REGISTRY = Registry()
PEOPLE_FRAME = pd.DataFrame(
    {"id": ["p1", "p2"], "name": ["Zoë", "Bob"], "born": ["1980-03-25", "1975-11-14"], "height": [1.72, 1.8]}
)
BIRTH_DATES = pd.to_datetime(PEOPLE_FRAME.born)
EMPTY_TRIPLES = pl.DataFrame(schema=dict.fromkeys("hrt", pl.String))
GRAPH_PAIR = GraphPair(
    *(Graph.from_tables(side, EMPTY_TRIPLES, entities=[f"http://{side}/Zoë", f"http://{side}/Bob"]) for side in (0, 1))
)
ID_CODED_FILES = {
    "ent_ids_1": "0\tZoë\n2\tBob\n",
    "ent_ids_2": "1\tz\n3\tb\n",
    "triples_1": "0\t10\t2\n",
    "triples_2": "1\t20\t3\n",
    "ill_ent_ids": "0\t1\n",
    "training_attrs_1": "Zoë\tborn\theight\n",
    "training_attrs_2": "z\tborn\n",
    "names.json": '[[2, ["big", "bob"]]]',
}
OPENEA_FILES = {
    "rel_triples_1": "Zoë\tknows\tBob\n",
    "rel_triples_2": "z\tp\tb\n",
    "attr_triples_1": 'Zoë\tlabel\t"Zoë"@en\n',
    "attr_triples_2": "z\tage\t7\n",
    "ent_links": "Zoë\tz\n",
}
OAEI_DOCUMENT = """<rdf:RDF xmlns='http://knowledgeweb.semanticweb.org/heterogeneity/alignment'
xmlns:rdf='http://www.w3.org/1999/02/22-rdf-syntax-ns#'><Alignment><map><Cell>
<entity1 rdf:resource='http://0/Zoë'/><entity2 rdf:resource='http://1/Bob'/><relation>=</relation>
</Cell></map></Alignment></rdf:RDF>"""


def compute_fingerprint(source):
    graph = read_graph(REGISTRY, source, 0)
    return GraphPair(graph, graph).fingerprint()


def create_directory(path, files):
    path.mkdir()
    for name, text in files.items():
        (path / name).write_text(text)
    return path


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("g.csv", PEOPLE_FRAME),
        ("g.parquet", PEOPLE_FRAME.set_axis([7, 3])),
        ("g.parquet", PEOPLE_FRAME.set_index("id")),
        ("g.parquet", PEOPLE_FRAME.astype({"id": "category", "height": "float32"})),
        ("g.parquet", PEOPLE_FRAME.assign(born=BIRTH_DATES.dt.tz_localize("Europe/Berlin"))),
        ("g.parquet", PEOPLE_FRAME.assign(height=[Decimal("1.72"), Decimal("1.80")])),
        ("g.parquet", PEOPLE_FRAME.assign(name=PEOPLE_FRAME.name.str.encode("utf-8"))),
        ("g.parquet", PEOPLE_FRAME.reindex([0, 5, 1]).reset_index(drop=True).rename(columns=" {} ".format)),
        ("g.parquet.gzip", PEOPLE_FRAME),
    ],
)
def test_pandas_exports_equal_the_frame(tmp_path, name, frame):
    write_frame = frame.to_csv if name == "g.csv" else frame.to_parquet
    write_frame(tmp_path / name)
    assert compute_fingerprint(tmp_path / name) == compute_fingerprint(PEOPLE_FRAME)


def test_row_numbers_are_identifiers_only_where_there_are_no_others(tmp_path):
    PEOPLE_FRAME.drop(columns="id").to_csv(tmp_path / "g.csv")
    assert set(read_graph(REGISTRY, tmp_path / "g.csv", 0).entities) == {"0", "1"}
    pd.DataFrame([["e1", "knows", f"e{n}"] for n in range(2, 7)]).to_csv(tmp_path / "g.csv")
    graph = read_graph(REGISTRY, tmp_path / "g.csv", 0)
    assert (len(graph), len(graph.triples), len(graph.facts)) == (6, 5, 0)


def test_spark_partitions_equal_the_frame(tmp_path):
    path = create_directory(tmp_path / "g.parquet", {"_SUCCESS": ""})
    PEOPLE_FRAME[:1].to_parquet(path / "part-0.snappy.parquet")
    PEOPLE_FRAME[1:].to_parquet(path / "part-1.snappy.parquet")
    assert compute_fingerprint(path) == compute_fingerprint(PEOPLE_FRAME)


def test_binary_columns_are_dropped(tmp_path, caplog):
    PEOPLE_FRAME.assign(photo=b"\xff\xd8").to_parquet(tmp_path / "g.parquet")
    assert compute_fingerprint(tmp_path / "g.parquet") == compute_fingerprint(PEOPLE_FRAME)
    assert "the column 'photo' is left out" in caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.json", PEOPLE_FRAME.to_json(orient="records")),
        ("g.json", PEOPLE_FRAME.set_index("id").to_json(orient="index")),
        ("g.json", PEOPLE_FRAME.to_json(orient="records", lines=True)),
        ("g.json", json.dumps({"count": 2, "data": PEOPLE_FRAME.to_dict("records")})),
        ("g.json", PEOPLE_FRAME.to_json()),
        ("g.json", json.dumps(PEOPLE_FRAME.to_dict("list"))),
        ("g.jsonl", PEOPLE_FRAME.to_json(orient="records", lines=True)),
    ],
    ids=range(7),
)
def test_json_layouts_equal_the_frame(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert compute_fingerprint(tmp_path / name) == compute_fingerprint(PEOPLE_FRAME)


def test_nested_columns_are_flattened(tmp_path):
    key, home = uuid.UUID(int=2**127 + 5), {"town": "Rome", "at": {"type": "Point", "coordinates": [12.5, 41.9]}}
    columns = {"id": pa.array([key.bytes], pa.uuid()), "more": pa.array(['{"tags": ["a", "b"]}'], pa.json_())}
    pq.write_table(pa.table(columns | {"home": [home]}), tmp_path / "g.parquet")
    mixed = pd.DataFrame({"more": [{"tags": ["a", "b"]}], "home": [home]}, pd.Index([key], name="id"))
    for source in (tmp_path / "g.parquet", mixed):
        graph = read_graph(REGISTRY, source, 0)
        assert graph.entities.to_list() == [str(key)]
        assert graph.attributes.to_list() == ["home.at", "home.town", "more.tags"]
        assert graph.values.to_list() == ["POINT(12.5 41.9)", "Rome", "a", "b"]


def test_frames_with_an_index_or_mixed_columns():
    assert compute_fingerprint(PEOPLE_FRAME.set_index("id")) == compute_fingerprint(PEOPLE_FRAME)
    assert compute_fingerprint(PEOPLE_FRAME.set_index("id").rename_axis(None)) == compute_fingerprint(PEOPLE_FRAME)
    assert compute_fingerprint(PEOPLE_FRAME.assign(height=[1.72, "1.8"], born=BIRTH_DATES)) == compute_fingerprint(
        PEOPLE_FRAME
    )


def test_workbook_with_cover_sheet_and_title_equals_the_frame(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "g.xlsx") as workbook:
        workbook.add_worksheet("About").write("A1", "Exported for the audit")
        sheet, date_format = workbook.add_worksheet("People"), workbook.add_format({"num_format": "d/m/yy"})
        sheet.merge_range("B1:E1", "Our people")
        sheet.write_row("B3", PEOPLE_FRAME.columns)
        for number, row in enumerate(PEOPLE_FRAME.assign(born=BIRTH_DATES).itertuples(index=False), 3):
            sheet.write_row(number, 1, row)
            sheet.write(number, 3, row.born, date_format)
    assert compute_fingerprint(tmp_path / "g.xlsx") == compute_fingerprint(PEOPLE_FRAME)


@pytest.mark.parametrize("suffix", ["xls", "xlsb", "ods"])
def test_xls_xlsb_and_ods_equal_the_frame(suffix):
    """The fixtures hold `PEOPLE_FRAME` with date and number cells, saved by xlwt, pyxlsbwriter and odfpy."""
    assert compute_fingerprint(Path(__file__).parent / f"workbooks/people.{suffix}") == compute_fingerprint(
        PEOPLE_FRAME
    )


def test_geojson_geometries_become_coordinates(tmp_path):
    shapes = {
        "Point": [12.5, 41.9, 20],
        "LineString": [[12, 41.8], [13, 42]],
        "MultiPolygon": [[[[12, 41.8], [13, 41.8], [12.9, 42], [12, 41.8]]]],
    }
    features = [
        {
            "type": "Feature",
            "id": kind,
            "geometry": {"type": kind, "coordinates": coordinates},
            "properties": {"name": "Rome"},
        }
        for kind, coordinates in shapes.items()
    ]
    (tmp_path / "g.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    graph = read_graph(REGISTRY, tmp_path / "g.geojson", 0)
    assert set(graph.entities) == set(shapes) and set(graph.names) == {"Rome"}
    assert graph.typed.filter(kind="place").select("number", "longitude").rows() == [(41.9, 12.5)] * 3


@pytest.mark.parametrize("suffix", ["parquet", "json", "xlsx", "sqlite", "csv"])
def test_decimal_point_is_no_thousands_separator_in_typed_formats(tmp_path, suffix):
    weights, path = [1.234, 2.345, 3.456, 4.567, 5.678, 12.0], tmp_path / f"g.{suffix}"
    frame = pd.DataFrame({"id": list("abcdef"), "weight": pd.Series([*weights[:-1], 12], dtype=object)})
    if suffix == "sqlite":
        with closing(sqlite3.connect(path)) as database:
            frame.astype({"weight": float}).to_sql("parcels", database, index=False)
    else:
        getattr(frame, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path)
    numbers = sorted(read_graph(REGISTRY, path, 0).typed["number"])
    assert numbers == ([12, 1234, 2345, 3456, 4567, 5678] if suffix == "csv" else weights)


@pytest.mark.parametrize("connect", [sqlite3.connect, duckdb.connect])
def test_database_tables_form_one_graph(tmp_path, connect):
    with closing(connect(tmp_path / "shop.db")) as database:
        database.execute("create table makers (nr integer primary key, name text)")
        database.execute(
            "create table goods (n integer primary key, name text, m integer references makers(nr), d date)"
        )
        database.execute("insert into makers values (1, 'Acme'), (2, 'Bolt')")
        database.execute(
            "insert into goods values (1, 'Saw', 2, '2020-01-31'), (2, 'Axe', 2, null), (3, 'Awl', 1, null)"
        )
        database.commit()
    graph = read_graph(REGISTRY, tmp_path / "shop.db", 0)
    edges = {(graph.entities[head], graph.entities[tail]) for head, _, tail in graph.triples.tolist()}
    assert edges == {("1", "makers/2"), ("2", "makers/2"), ("3", "makers/1")} and "2020-01-31" in graph.values
    assert set(read_graph(REGISTRY, tmp_path / "shop.db", 0, Table(table="makers")).entities) == {"1", "2"}


@pytest.mark.parametrize(
    ("files", "name", "text"),
    [
        (ID_CODED_FILES, "ent_ids_1", "id\turi\n0.0\tZoë\n2.0\tBob\n"),
        (ID_CODED_FILES, "triples_1", "head,relation,tail\n0.0,10.0,2.0\n"),
        (ID_CODED_FILES, "training_attrs_1", '"Zoë"\t"born"\t"height"\n'),
        (ID_CODED_FILES, "training_attrs_1", normalize("NFD", "Zoë\tborn \t height\n")),
        (ID_CODED_FILES, "names.json", json.dumps({2: "big bob"})),
        (ID_CODED_FILES, "names.json", json.dumps([[2, "big bob"]])),
        (OPENEA_FILES, "rel_triples_1", "head\trelation\ttail\nZoë\tknows\tBob\n"),
        (OPENEA_FILES, "attr_triples_1", 'Zoë\tlabel\t"""Zoë""@en"\n'),
        (OPENEA_FILES, "attr_triples_1", normalize("NFD", "Zoë") + "\tlabel\tZoë\n"),
        (ID_CODED_FILES, "ent_ids_1", '"0"\t"Zoë"\n"2"\t"Bob"\n'),
        (OPENEA_FILES, "rel_triples_1", '"Zoë"\t"knows"\t"Bob"\n'),
        (OPENEA_FILES, "attr_triples_1", '"Zoë"\t"label"\t"""Zoë""@en"\n'),
        (OPENEA_FILES, "ent_links", normalize("NFD", "left\tright\nZoë\tz\n")),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_reexported_benchmark_files_equal_the_originals(tmp_path, files, name, text):
    def read_dataset(path):
        data = (OpenEA() if files is OPENEA_FILES else IdCoded(names=str(path / "names.json"))).read(path)
        return data.pair.fingerprint(), data.links.tolist()

    assert read_dataset(create_directory(tmp_path / "saved", files | {name: text})) == read_dataset(
        create_directory(tmp_path / "clean", files)
    )


def test_attributes_in_another_order_are_reported(tmp_path, caplog):
    OpenEA().read(create_directory(tmp_path / "pair", OPENEA_FILES | {"attr_triples_2": "7\tage\tz\n"}))
    assert "attr_triples_2, line 1: '7' is in no relation triple, nor is any other" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.csv", ",mine,theirs\n0,http://0/Zoë,http://1/Bob\n"),
        ("l.csv", "left,right\n<http://0/Zoë>,<http://1/Bob>\n"),
        ("l.csv", normalize("NFD", "left,right\nhttp://0/Zoë,http://1/Bob\n")),
        (
            "l.tsv",
            "#curie_map: {NO: 'http://0/'}\nsubject_id\tpredicate_id\tobject_id\nNO:Zoë\towl:sameAs\thttp://1/Bob",
        ),
        ("l.tsv", '#comment: a,"b\n' * 2000 + "subject_id\tobject_id\nhttp://0/Zoë\thttp://1/Bob"),
        ("l.rdf", OAEI_DOCUMENT.replace("<Cell>", "<Cell cid='1'>")),
        ("l.rdf", OAEI_DOCUMENT.replace(">=<", ">Equivalence<")),
        ("l.rdf", OAEI_DOCUMENT.replace(" rdf:resource='http://1/Bob'/>", ">\n  http://1/Bob\n</entity2>")),
        ("l.rdf", OAEI_DOCUMENT.encode("utf-16")),
    ],
    ids=range(9),
)
def test_link_file_dialects_give_the_same_link(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    ((left, right),) = read_links(REGISTRY, tmp_path / name, GRAPH_PAIR).same.tolist()
    assert (GRAPH_PAIR.left.entities[left], GRAPH_PAIR.right.entities[right]) == ("http://0/Zoë", "http://1/Bob")


def test_undeclared_xml_encoding_is_an_error(tmp_path):
    (tmp_path / "l.rdf").write_bytes(OAEI_DOCUMENT.encode("latin1"))
    with pytest.raises(MMEAError, match=r"line 3: .* the encoding that it declares"):
        read_links(REGISTRY, tmp_path / "l.rdf", GRAPH_PAIR)


def test_vector_columns_are_matched_by_name(tmp_path):
    left, right = tmp_path / "l.csv", tmp_path / "r.csv"
    left.write_text(",id,x,y\n0,http://0/Bob,1,2\n")
    right.write_text("y,x,id\n4,3,http://1/Bob\n")
    features = Vectors(left=str(left), right=str(right))(GRAPH_PAIR)
    assert features.values[features.present].tolist() == [[1, 2], [3, 4]]
    right.write_text("id,x,y,note\nhttp://1/Bob,3,4,checked\n")
    with pytest.raises(MMEAError, match=r"line 2: .* in the column 'note'"):
        Vectors(left=str(left), right=str(right))(GRAPH_PAIR)
    np.savez(tmp_path / "r.npz", ids=np.array(["http://1/Bob"], object), vectors=[[3, 4]])
    with pytest.raises(MMEAError, match="dtype=str"):
        Vectors(left=str(left), right=str(tmp_path / "r.npz"))(GRAPH_PAIR)
