"""Reading graphs from RDF and delimited text."""

import bz2
import csv
import gzip
import lzma
from compression import zstd
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import rdflib
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from mmea import GraphPair, MMEAError
from mmea.core.registry import Registry
from mmea.graphs.loading.dispatch import read_graph
from mmea.graphs.schema.table import ReadOptions
from mmea_formats.graphs.tables import Table

REGISTRY = Registry()
fast_property_test = settings(max_examples=50, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
TURTLE_DOCUMENT = """\
@prefix : <http://x.org/> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
:ann :name "Ann \\"Müller\\"\\nII"@de ; :born "1980-03-25"^^xsd:date ; :code "007" ; :knows :bob ; a :Person .
:bob :name "<b>Bob</b>" ; :homepage <http://bob.example/> .
:cy :name "Cy" .
"""
PEOPLE_CSV = "id,name,born,height\n007,Ann,1980-03-25,1.72\nNA,Bob,1975-11-02,1234.5\n1e5,Cy,1990-01-13,1.8\n"
RDF_XML_START = '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://x.org/">'


def load_graph(source, reader=None):
    return read_graph(REGISTRY, source, 0, reader)


def write_file(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def get_triples(graph):
    return {
        (graph.entities[head], graph.relations[relation], graph.entities[tail])
        for head, relation, tail in graph.triples.tolist()
    }


def get_facts(graph):
    rows = zip(graph.facts.tolist(), graph.values, strict=True)
    return {(graph.entities[entity], graph.attributes[attribute], value) for (entity, attribute), value in rows}


def get_typed_values(graph):
    rows = zip(graph.facts.tolist(), graph.typed.rows(), strict=True)
    return {(graph.entities[entity], graph.attributes[attribute], *typed) for (entity, attribute), typed in rows}


def have_equal_fingerprints(first_graph, second_graph):
    return GraphPair(first_graph, first_graph).fingerprint() == GraphPair(second_graph, second_graph).fingerprint()


def test_rdf_terms_become_entities_and_values(tmp_path):
    graph = load_graph(write_file(tmp_path / "g.ttl", TURTLE_DOCUMENT))
    assert {tail for *_, tail in get_triples(graph)} == {"http://x.org/bob", "http://x.org/Person"}
    assert {value for *_, value in get_facts(graph)} == {
        'Ann "Müller"\nII', "1980-03-25", "007", "<b>Bob</b>", "http://bob.example/", "Cy"
    }  # fmt: skip
    assert graph.names[int(graph.rows(pl.Series(["http://x.org/cy"]))[0])] == "Cy"


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_every_format_gives_the_same_graph(tmp_path):
    rdflib_graph = rdflib.Graph().parse(data=TURTLE_DOCUMENT)
    paths = [
        write_file(tmp_path / f"g.{suffix}", rdflib_graph.serialize(format=syntax))
        for suffix, syntax in {"nt": "nt", "rdf": "pretty-xml", "jsonld": "json-ld", "trig": "trig"}.items()
    ]
    lines = paths[0].read_bytes()
    paths.append(write_file(tmp_path / "g.nq", lines.replace(b" .\n", b" <http://x.org/g> .\n")))
    for suffix, module in (("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)):
        paths.append(write_file(tmp_path / f"g.NT.{suffix}", module.compress(lines)))
    triple_frame = pl.DataFrame(
        [list(map(str, row)) for row in rdflib_graph], ["subject", "predicate", "object"], orient="row"
    )
    triple_frame.write_csv(tmp_path / "g.csv")
    triple_frame.write_parquet(tmp_path / "g.parquet")
    triple_frame.write_csv(tmp_path / "bare.tsv", separator="\t", include_header=False)
    terms = b"\n".join(b"\t".join(line[:-2].split(b" ", 2)) for line in lines.splitlines() if line)
    paths += [
        tmp_path / "g.csv",
        tmp_path / "g.parquet",
        tmp_path / "bare.tsv",
        write_file(tmp_path / "terms.tsv", terms),
    ]
    (tmp_path / "directory").mkdir()
    triple_frame[:3].write_csv(tmp_path / "directory/a.csv")
    triple_frame[3:].write_parquet(tmp_path / "directory/b.parquet")
    expected = load_graph(write_file(tmp_path / "g.ttl", TURTLE_DOCUMENT))
    sources = [*paths, tmp_path / "directory", triple_frame, pd.DataFrame(triple_frame.to_dict(as_series=False))]
    assert [str(source) for source in sources if not have_equal_fingerprints(load_graph(source), expected)] == []


def test_blank_nodes_are_stable_and_local_to_their_file(tmp_path):
    text = '<http://x/a> <http://x/p> [ <http://x/q> "1" ], _:b .'
    graph = load_graph(write_file(tmp_path / "a.ttl", text))
    assert set(graph.entities) == {"http://x/a", "_:b", "_:anonymous1"}
    write_file(tmp_path / "b.ttl", text)
    assert len(load_graph(tmp_path)) == 5


def test_illegal_iris_and_declared_encodings(tmp_path):
    graph = load_graph(write_file(tmp_path / "g.nt", "<http://x/a b> <http://x/p> <http://x/100%|c> ."))
    assert set(graph.entities) == {"http://x/a b", "http://x/100%|c"}
    text = (
        f'<?xml version="1.0" encoding="windows-1252"?>{RDF_XML_START}<A rdf:about="#a"><name>é€</name></A></rdf:RDF>'
    )
    assert get_facts(load_graph(write_file(tmp_path / "g.rdf", text.encode("cp1252")))) == {
        ("#a", "http://x.org/name", "é€")
    }


def test_same_as_inside_a_graph_is_dropped(tmp_path, caplog):
    graph = load_graph(
        write_file(tmp_path / "g.ttl", TURTLE_DOCUMENT + ":cy <http://www.w3.org/2002/07/owl#sameAs> <http://y/cy> .")
    )
    assert "http://y/cy" not in graph.entities
    assert "1 owl:sameAs triples are left out" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.ttl", TURTLE_DOCUMENT + ":a :b ;", "g.ttl, line 5: "),
        ("g.nt", "<http://a> <http://b> <http://c> .\n<http://a> b .\n", "g.nt, line 2: "),
        ("g.rdf", f"{RDF_XML_START}\n<A>\n</B>", "g.rdf, line 3: mismatched tag"),
        ("g.rdf", f'{RDF_XML_START}\n<A>\n<b rdf:resource="a" rdf:nodeID="b"/>\n</A>\n</rdf:RDF>', "g.rdf, line 3: "),
        ("g.jsonld", '{"@id": "a",\n"b": }', "g.jsonld, line 2: "),
        ("g.jsonld", '{"@context": "http://context.invalid/", "@id": "a"}', "remote @context, which is never fetched"),
        ("g.rdf", f'<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]>{RDF_XML_START}&e;</rdf:RDF>', "'e' is external"),
        ("g.rdf", f'<!DOCTYPE a [<!ENTITY a "{"x" * 99}"><!ENTITY b "{"&a;" * 99}">]><a/>', "'b' expands beyond"),
        ("g.rdf", RDF_XML_START + "<A><b>" * 5000, "deeper than the limit of 100"),
        ("g.jsonld", "[" * 5000, "deeper than the limit of 100"),
        ("g.ttl", "<a> <b> " + "[ <b> " * 5000, "deeper than the limit of 100"),
        ("g.nt", "<a> <b> " + "<<( <a> <b> " * 5000, "deeper than the limit of 100"),
        ("g.nt", f'<http://a> <http://b> "{"x" * 2_000_000}" .', "limit of 1,000,000"),
        ("g.csv", f"id,name\na,b\nc,{'x' * 2_000_000}", "line 3: .* limit of 1,000,000"),
        ("g.nt.gz", gzip.compress(TURTLE_DOCUMENT.encode())[:40], "g.nt.gz: cannot be read"),
        ("g.parquet", "PAR1", "not a readable Parquet file"),
        ("g.csv", "", "is empty"),
        ("g.csv", 'id,name,age\n1,"Ann\n2,Bob,7\n', "line 2: a quotation mark is never closed"),
        ("g.csv", "id,name\n1,Ann\n2,Bob, Jr.\n3,Cy\n", "line 3: has 3 cells"),
        ("g.csv", "id,name\n1,Ann\n,Bob\n", "line 3: has no identifier"),
        ("g.csv", "id,имя\n1,Иван Петров\n2,Мария Сидорова\n".encode("cp1251"), "line 2: .* --left_encoding"),
        ("g.xlsx", "", "not a readable workbook"),
        ("g.db", "text", "neither a SQLite nor a DuckDB file"),
        ("g.json", '[{"id": 1},\n{"id": }]', "line 2: is not JSON"),
        ("g.json", "[1, 2]", "expected records"),
        ("g.json", "[" * 100_000, "expected records|deeper than the limit|is not JSON"),
        ("g.docx", "", "no reader knows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_error_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(MMEAError, match=message):
        load_graph(write_file(tmp_path / name, content))


def test_brackets_in_strings_are_not_nesting(tmp_path):
    assert (
        len(
            load_graph(
                write_file(tmp_path / "g.ttl", f'<a> <b> "{"[" * 500}", """{"(" * 500}""" . # {"{" * 500}')
            ).facts
        )
        == 2
    )


def test_identifiers_stay_as_typed_and_are_not_values(tmp_path):
    graph = load_graph(write_file(tmp_path / "g.csv", PEOPLE_CSV))
    assert set(graph.entities) == {"007", "NA", "1e5"}
    assert set(graph.attributes) == {"name", "born", "height"}


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", "\t"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        lambda text: "Our people,,,\nExported,today,,\n\n" + text.replace("\nNA", "\n,,,\n\nNA") + "Total,,,1238\n",
        lambda text: text.replace("1980-03-25", "25.03.1980").replace("1975-11-02", "2.11.1975"),
        lambda text: text.replace("1980-03-25", "3/25/1980").replace("1975-11-02", "11/02/1975"),
        lambda text: text.replace("1980-03-25", '"March 25, 1980"').replace("1975-11-02", "2 Nov 1975"),
        lambda text: text.replace("1980-03-25", "1980-03-25T00:00:00").replace("1234.5", '"1,234.5"'),
        lambda text: text.replace("id,", "ID,").replace(",", " , ").replace("1234.5", "1\xa0234.5"),
    ],
)
def test_csv_dialects_give_equal_values(tmp_path, transform):
    transformed, clean = (
        load_graph(write_file(tmp_path / "a.csv", transform(PEOPLE_CSV))),
        load_graph(write_file(tmp_path / "b.csv", PEOPLE_CSV)),
    )
    assert get_typed_values(transformed) == get_typed_values(clean)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-8-sig"])
def test_excel_encodings_are_detected(tmp_path, encoding):
    text = PEOPLE_CSV.replace("Ann", "Zoë Müller").replace("\n", "\r\n")
    assert have_equal_fingerprints(
        load_graph(write_file(tmp_path / "a.csv", text.encode(encoding))),
        load_graph(write_file(tmp_path / "b.csv", text)),
    )


def test_explicit_encoding_overrides_detection(tmp_path):
    path = write_file(tmp_path / "g.csv", "id,name\n1,Łódź\n".encode("cp1250"))
    assert load_graph(path, Table(encoding="cp1250")).values.to_list() == ["Łódź"]
    assert read_graph(REGISTRY, path, 0, hints=ReadOptions(encoding="cp1250")).values.to_list() == ["Łódź"]
    with pytest.raises(MMEAError, match="unknown encoding 'latin-99'"):
        load_graph(path, Table(encoding="latin-99"))


@pytest.mark.parametrize("later_name", ['"Gil', 'Disk 5"', "Gil"])
def test_unclosed_quote_loses_no_rows(tmp_path, caplog, later_name):
    names = ['"Ann', *"BCDEF", later_name, "H"]
    graph = load_graph(
        write_file(tmp_path / "g.csv", "id,name,n\n" + "".join(f"r{i},{name},1\n" for i, name in enumerate(names)))
    )
    assert sorted(graph.names) == sorted(names)
    assert "line 2" in caplog.text and "never closed" in caplog.text


def test_single_column_is_not_split_on_commas(tmp_path):
    graph = load_graph(write_file(tmp_path / "g.csv", 'company\nAcme, Inc.\nBolt Ltd\n"Cole, Sons"\nDyn AG\n'))
    assert sorted(graph.entities) == sorted(graph.values) == ["Acme, Inc.", "Bolt Ltd", "Cole, Sons", "Dyn AG"]


def test_single_word_missing_and_selector_like_headers(tmp_path):
    assert set(load_graph(write_file(tmp_path / "g.csv", "name\nSmith, Ann\nLee, Bob\n")).entities) == {
        "Smith, Ann",
        "Lee, Bob",
    }
    assert set(load_graph(write_file(tmp_path / "g.csv", "7,Ann\n8,Bob\n")).entities) == {"7", "8"}
    assert len(load_graph(write_file(tmp_path / "g.csv", "^a$,*\nAnn,1\nBob,2\n")).facts) == 4


def test_three_columns_that_repeat_are_not_always_triples(tmp_path):
    rows = "".join(f"Shop {name},{town},{name}{town}7\n" for name in "abcd" for town in "wxyz")
    assert len(load_graph(write_file(tmp_path / "g.csv", "name,town,store\n" + rows))) == 16


def test_triple_terms_are_not_entities(tmp_path):
    text = "@prefix : <urn:> . :a :said <<( :b :p :c )>> . :d :name 'D' {| :since 2020 |} . << :e :p :f >> :by :a ."
    assert set(load_graph(write_file(tmp_path / "g.ttl", text)).entities) == {"urn:a", "urn:d"}


def test_relative_iris_stay_as_typed(tmp_path):
    names = {"c", "#c", "../c", "../../c", "/c", "d/c", "//host/c"}
    assert (
        set(load_graph(write_file(tmp_path / "g.ttl", "".join(f"<{name}> <p> 1 ." for name in names))).entities)
        == names
    )


def test_undescribed_iri_yields_its_local_name(tmp_path):
    text = "@prefix : <http://x.org/> . :Bo :n 1 .\n"
    text += ":a :born :S%C3%A3o_Paulo; :boss :e17; :ref <http://y.org/Q42>; :knows :Bo ."
    graph = load_graph(write_file(tmp_path / "g.ttl", text))
    assert set(graph.values) == {"São Paulo", "http://y.org/Q42", "1"} and len(graph.triples) == 4


def test_truncated_row_is_reported(tmp_path, caplog):
    assert len(load_graph(write_file(tmp_path / "g.csv", PEOPLE_CSV[:-10]))) == 3
    assert "line 4: has fewer than 4 cells" in caplog.text


def test_foreign_key_columns_become_relations(tmp_path):
    path = write_file(tmp_path / "g.csv", "id,age,boss_id,friend\n1,2,2,3\n2,3,3,1\n3,1,,2\n")
    assert set(load_graph(path).relations) == {"boss_id"}
    assert set(load_graph(path, Table(relations=("friend",))).relations) == {"boss_id", "friend"}
    with pytest.raises(MMEAError, match="Did you mean 'friend'"):
        load_graph(path, Table(id="frend"))


def test_directory_of_tables_is_one_graph(tmp_path):
    write_file(tmp_path / "people.csv", "id,name,city\np1,Ann,rome\np2,Bob,oslo\n")
    write_file(tmp_path / "cities.csv", "id,name\nrome,Roma\noslo,Oslo\n")
    assert get_triples(load_graph(tmp_path)) == {("p1", "city", "rome"), ("p2", "city", "oslo")}
    write_file(tmp_path / "people.csv", "id,name\n1,Ann\n")
    write_file(tmp_path / "cities.csv", "id,name\n1,Roma\n")
    assert set(load_graph(tmp_path).entities) == {"1", "people/1"}


def test_typed_frame_is_converted_to_text():
    graph = load_graph(pl.DataFrame({"id": [1, 2], "age": [30.0, None], "tags": [["a", "b"], []]}))
    assert get_facts(graph) == {("1", "age", "30"), ("1", "tags", "a"), ("1", "tags", "b")}
    assert len(graph) == 2


@fast_property_test
@example(['<\t">', '<\n">'], "\t")
@given(st.lists(st.text("ab ,;\t\"'\né|#", min_size=1).map("<{}>".format), min_size=1), st.sampled_from(",;\t"))
def test_arbitrary_cells_round_trip(tmp_path, values, separator):
    with (tmp_path / "g.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "note"), *enumerate(values)])
    graph = read_graph(REGISTRY, tmp_path / "g.csv", 0, hints=ReadOptions(types={"note": "text"}))
    assert get_facts(graph) == {(str(i), "note", value) for i, value in enumerate(values)}


@settings(fast_property_test, max_examples=150)
@given(st.sampled_from(["csv", "ttl", "jsonld", "rdf"]), st.text('id,;\t\n\r"<>[]{}:. 1#\0', max_size=40))
def test_arbitrary_content_is_parsed_or_rejected_with_its_path(tmp_path, suffix, content):
    path = write_file(tmp_path / f"g.{suffix}", content)
    try:
        assert len(load_graph(path))
    except MMEAError as error:
        assert str(error).startswith(str(path))


def test_real_ntriples_and_rdf_xml_are_equal(real_data_directory):
    directory = Path(real_data_directory, "restaurants")
    assert have_equal_fingerprints(load_graph(directory / "restaurant1.nt"), load_graph(directory / "restaurant1.rdf"))


XSD_NAMESPACE, WKT_DATATYPE = "http://www.w3.org/2001/XMLSchema#", "http://www.opengis.net/ont/geosparql#wktLiteral"
DECIMAL_VALUES = ["1.234", "2.345", "3.456", "4.567", "5.678", "12"]


@pytest.mark.parametrize("name", ["g.nt", "g.tsv"])
@pytest.mark.parametrize(
    ("datatype", "values", "kind", "key"),
    [
        (XSD_NAMESPACE + "decimal", DECIMAL_VALUES, "number", "1.234"),
        (XSD_NAMESPACE + "string", DECIMAL_VALUES, "number", "1234"),
        (XSD_NAMESPACE + "nonNegativeInteger", ["1200000", "3400000"], "number", "1200000"),
        (XSD_NAMESPACE + "string", ["1200000", "3400000"], "code", "1200000"),
        (XSD_NAMESPACE + "gYear", ["0980+02:00", "1066Z", "0800"], "number", "980"),
        (XSD_NAMESPACE + "gYear", ["1980-03-25", "1981-03-25"], "date", "19800325"),
        (XSD_NAMESPACE + "date", ["1980-03-25+02:00", "1980", "1981", "1982-04"], "date", "19800325"),
        (XSD_NAMESPACE + "anyURI", ["http://a.org/b", "mailto:a@a.org", "tel:1"], "url", "aorgb"),
        (WKT_DATATYPE, ["<http://www.opengis.net/def/crs/EPSG/0/4326> POINT(41.9 12.5)"], "place", "419000,125000"),
        (WKT_DATATYPE, ["POLYGON((12 41.8, 13 41.8, 13 42, 12 41.8))", "POINT EMPTY"], "place", "419000,125000"),
    ],
)
def test_datatypes_determine_value_types(tmp_path, name, datatype, values, kind, key):
    lines = (
        f'<urn:e{n}>\t<urn:p>\t"{value}"^^<{datatype}>{" ." * (name == "g.nt")}\n' for n, value in enumerate(values)
    )
    graph = load_graph(write_file(tmp_path / name, "s\tp\to\n" * (name == "g.tsv") + "".join(lines)))
    first = graph.facts[:, 0].tolist().index(graph.entities.index_of("urn:e0"))
    assert len(graph.facts) == len(values) and graph.typed.row(first)[:2] == (kind, key)
