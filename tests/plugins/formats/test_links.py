"""The writers and readers of links."""

import csv
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import rdflib

from mmea import Graph, GraphPair, MMEAError
from mmea.core.registry import Registry
from mmea.graphs.loading.dispatch import read_graph, read_links
from mmea.graphs.output.writing import select_writer
from mmea_formats.features.vectors import Vectors
from mmea_formats.writers.linked_data import SameAs

REGISTRY = Registry()
LEFT_IDS = ["http://x.org/a b", "http://x.org/q?a=1&b=<2>", "http://x.org/Zürich", "_:b1"]
RIGHT_IDS = ["007", 'say "NA", ok', "=1+1", "1e5"]
EXPECTED_IRIS = {
    ("http://x.org/a%20b", "urn:mmea:right:007"),
    ("http://x.org/q?a=1&b=%3C2%3E", "urn:mmea:right:say%20%22NA%22%2C%20ok"),
    ("http://x.org/Zürich", "urn:mmea:right:%3D1%2B1"),
}
LINK_TABLE = pl.DataFrame({"left": LEFT_IDS, "right": RIGHT_IDS, "confidence": [0.9, 0.8, 0.7, 0.6]})
NO_TRIPLES = pl.DataFrame(schema=dict.fromkeys("hrt", pl.String))
GRAPH_PAIR = GraphPair(
    Graph.from_tables(0, NO_TRIPLES, entities=[*LEFT_IDS, "a"]),
    Graph.from_tables(1, NO_TRIPLES, entities=[*RIGHT_IDS, "a"]),
)


def write_links(path, links=LINK_TABLE):
    select_writer(path, REGISTRY, overwrite=False).write(links, path)
    return path


def get_identifier_pairs(links):
    return {(GRAPH_PAIR.left.entities[a], GRAPH_PAIR.right.entities[b]) for a, b in links.tolist()}


def read_link_text(tmp_path, text, name="links.csv"):
    (tmp_path / name).write_text(text)
    return read_links(REGISTRY, tmp_path / name, GRAPH_PAIR)


@pytest.mark.parametrize(("name", "separator"), [("l.tsv", "\t"), ("l.CSV", ",")])
def test_table_writers_escape_formulas(tmp_path, name, separator):
    links = LINK_TABLE.with_columns(left_name=pl.Series(["=cmd()", "+1", "\t@x", "Ann"]))
    with write_links(tmp_path / name, links).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    assert [row["left"] for row in rows] == LEFT_IDS
    assert [row["right"] for row in rows] == ["007", 'say "NA", ok', "'=1+1", "1e5"]
    assert [row["left_name"] for row in rows] == ["'=cmd()", "'+1", "'@x", "Ann"]


def test_pyarrow_reads_the_parquet_output(tmp_path):
    from pyarrow import parquet

    assert parquet.read_table(write_links(tmp_path / "l.parquet")).to_pydict() == LINK_TABLE.to_dict(as_series=False)


def test_same_as_is_one_to_one_and_has_no_blank_node(tmp_path, caplog):
    competing_link = pl.DataFrame({"left": ["a"], "right": ["007"], "confidence": [0.5]})
    graph = rdflib.Graph().parse(write_links(tmp_path / "l.nt", pl.concat([LINK_TABLE, competing_link])))
    assert {(str(a), str(b)) for a, b in graph.subject_objects(rdflib.OWL.sameAs)} == EXPECTED_IRIS
    assert "not one-to-one" in caplog.text
    assert "blank nodes are left out" in caplog.text
    SameAs(right_base="http://y.org/").write(LINK_TABLE[:1], tmp_path / "l.nt")
    assert "<http://y.org/007>" in (tmp_path / "l.nt").read_text()


def test_rdflib_reads_the_oaei_output(tmp_path):
    graph = rdflib.Graph().parse(write_links(tmp_path / "l.rdf"))
    namespace = rdflib.Namespace("http://knowledgeweb.semanticweb.org/heterogeneity/alignment#")
    cells = list(graph.subjects(rdflib.RDF.type, namespace.Cell))
    assert {
        (str(graph.value(c, namespace.entity1)), str(graph.value(c, namespace.entity2))) for c in cells
    } == EXPECTED_IRIS
    assert sorted(graph.value(cell, namespace.measure).toPython() for cell in cells) == [0.7, 0.8, 0.9]
    assert ElementTree.parse(tmp_path / "l.rdf").findtext(".//{*}type") == "??"


@pytest.mark.filterwarnings("ignore")
def test_sssom_output_is_valid(tmp_path):
    from sssom.parsers import parse_sssom_table
    from sssom.validators import validate

    scored = LINK_TABLE.select("left", "right", score=pl.Series([3.0, -1, 0, 7]))
    mappings = parse_sssom_table(write_links(tmp_path / "l.sssom.tsv", scored))
    validate(mappings, fail_on_error=True)
    expand = mappings.converter.expand
    assert {
        (expand(a), expand(b)) for a, b in zip(mappings.df.subject_id, mappings.df.object_id, strict=True)
    } == EXPECTED_IRIS
    assert mappings.df.confidence.between(0, 1).all()


def test_sssom_output_with_many_non_ascii_iris_round_trips_with_a_warning(tmp_path, caplog):
    non_ascii_iris = [f"http://x.org/北京{n}" for n in range(12_000)]
    links = pl.DataFrame({"left": [*non_ascii_iris, LEFT_IDS[2]], "right": "007", "confidence": 1.0})
    path = write_links(tmp_path / "l.sssom.tsv", links)
    assert "left:北京7\t" in path.read_text() and "sssom-py leaves their rows out" in caplog.text
    assert get_identifier_pairs(read_links(REGISTRY, path, GRAPH_PAIR).same) == {(LEFT_IDS[2], "007")}


@pytest.mark.parametrize("suffix", ["tsv", "csv", "xlsx", "parquet", "nt", "ttl", "rdf", "sssom.tsv"])
def test_links_round_trip_in_every_format(tmp_path, suffix):
    verdicts = read_links(REGISTRY, write_links(tmp_path / f"l.{suffix}", LINK_TABLE[:3]), GRAPH_PAIR)
    assert get_identifier_pairs(verdicts.same) == set(zip(LEFT_IDS[:3], RIGHT_IDS[:3], strict=True))
    assert write_links(tmp_path / f"none.{suffix}", LINK_TABLE[:0]).exists()


@pytest.mark.parametrize(
    "text",
    [
        "_:b1,007\na,1e5",
        "Links\n\nmine;theirs\n_:b1;007\na;1e5",
        "n,Right,Left\n1,007,_:b1\n2,1e5,a",
        "007,_:b1\n1e5,a",
    ],
)
def test_identifier_columns_are_found_in_any_layout(tmp_path, text):
    assert get_identifier_pairs(read_link_text(tmp_path, text).same) == {("_:b1", "007"), ("a", "1e5")}


def test_decision_column_is_parsed_and_validated(tmp_path):
    verdicts = read_link_text(tmp_path, "left,right,decision\na,a,Accept\n_:b1,007,reject\n")
    assert (get_identifier_pairs(verdicts.same), get_identifier_pairs(verdicts.different)) == (
        {("a", "a")},
        {("_:b1", "007")},
    )
    with pytest.raises(MMEAError, match="line 2: 'maybe' is neither"):
        read_link_text(tmp_path, "left,right,decision\na,a,maybe\n")
    with pytest.raises(MMEAError, match=r"line 3: .* both accepted and rejected"):
        read_link_text(tmp_path, "left,right,decision\na,a,accept\na,a,reject\n")


def make_people_pair():
    """Return two graphs with the identifiers 1 to 30, in which left n matches right 31 - n."""
    names = [f"Ann{n} Lee{n}" for n in range(1, 31)]
    tables = (pl.DataFrame({"id": range(1, 31), "name": order}) for order in (names, names[::-1]))
    return GraphPair(*(read_graph(REGISTRY, table, side) for side, table in enumerate(tables)))


def count_verdicts(column, accept_word, reject_word):
    rows = [(n, 31 - n, accept_word) for n in range(1, 7)] + [(n, n, reject_word) for n in range(7, 11)]
    verdicts = read_links(REGISTRY, pl.DataFrame(rows, ["left", "right", column], orient="row"), make_people_pair())
    return len(verdicts.same), len(verdicts.different)


@pytest.mark.parametrize(
    ("column", "accept_word", "reject_word"),
    [
        ("status", "Accepted", "REJECTED"),
        ("whatever", "match", "non-match"),
        ("Prüfung", "bestätigt", "abgelehnt"),
        ("same", "TRUE", "FALSE"),
        ("is_different", "no", "yes"),
        ("rejected", "", "x"),
        ("label", "1.0", "0.0"),
        ("confidence", "0.9", "0"),
        ("sama", "true", "false"),
        ("eri", "0", "1"),
    ],
)
def test_rejected_row_is_never_a_link(column, accept_word, reject_word):
    assert count_verdicts(column, accept_word, reject_word) == (6, 4)


def test_ambiguous_column_raises_an_error_that_names_it():
    for column, accept_word, reject_word in (
        ("status", "open", "closed"),
        ("tila", "kyllä", "ei"),
        ("checked", "no", "no"),
    ):
        with pytest.raises(MMEAError, match=f"the column '{column}'"):
            count_verdicts(column, accept_word, reject_word)
    assert count_verdicts("confidence", "0.9", "0.2") == (6, 0)
    assert count_verdicts("known", "true", "false") == count_verdicts("by", "Ann", "Ann") == (10, 0)


def test_swapped_columns_are_detected_by_similarity(caplog):
    names = [f"Ann{n} Lee{n}" for n in range(30)]
    tables = (pl.DataFrame({"id": range(30), "name": order}) for order in (names, names[-7:] + names[:-7]))
    pair = GraphPair(*(read_graph(REGISTRY, table, side) for side, table in enumerate(tables)))
    links = pl.DataFrame({"id1": range(8), "id2": range(7, 15)})
    expected = read_links(REGISTRY, links, pair).same
    assert "columns are swapped" not in caplog.text
    assert np.array_equal(read_links(REGISTRY, links.select(id1="id2", id2="id1"), pair).same, expected)
    assert "columns are swapped" in caplog.text


def test_sssom_prefixes_are_read_from_a_metadata_file(tmp_path, caplog):
    (tmp_path / "l.sssom.yml").write_text("curie_map: {x: 'http://x.org/', r: 'urn:mmea:right:'}")
    rows = [
        "subject_id,subject_type,predicate_id,predicate_modifier,object_id,confidence",
        "x:Zürich,,skos:exactMatch,,r:007,",
        ",rdfs literal,skos:exactMatch,,r:a,1",
        "x:Zürich,,skos:exactMatch,,sssom:NoTermFound,1",
        "x:Zürich,,owl:sameAs,Not,r:a,1",
        "x:Zürich,,skos:exactMatch,,r:1e5,0.0",
        "x:a%20b,,skos:broadMatch,Not,r:a,1",
    ]
    verdicts = read_link_text(tmp_path, "\n".join(rows).replace(",", "\t"), "l.sssom.tsv")
    assert get_identifier_pairs(verdicts.same) == {(LEFT_IDS[2], "007")}
    assert get_identifier_pairs(verdicts.different) == {(LEFT_IDS[2], "a"), (LEFT_IDS[2], "1e5")}
    assert "line 3 (and 1 more): maps a literal" in caplog.text


def test_valid_iris_and_phone_numbers_are_written_unchanged(tmp_path):
    iris = ["did:example:x", "ark:/99999/x", "geo:-7.4,143.7", "http://[::1]/a"]
    links = pl.DataFrame({"left": iris, "right": "+44 (20) 7946", "confidence": 0.9})
    assert all(f'"{iri}"' in write_links(tmp_path / f"{n}.rdf", links).read_text() for n, iri in enumerate(iris))
    assert ElementTree.parse(tmp_path / "0.rdf").findtext(".//{*}type") == "**"
    assert "\t+44 (20) 7946\t" in write_links(tmp_path / "l.tsv", links).read_text()


def test_unknown_entities_are_reported(tmp_path, caplog):
    assert get_identifier_pairs(read_link_text(tmp_path, "left,right\na,007\na,7\n").same) == {("a", "007")}
    assert "line 3: the link of 'a' and '7' does not name an entity" in caplog.text
    with pytest.raises(MMEAError, match="line 2: the link of 'x' and 'y'"):
        read_link_text(tmp_path, "left,right\nx,y\n")


def test_same_as_in_either_direction_and_an_oaei_namespace_without_hash_are_read(tmp_path):
    same = f"<{rdflib.OWL.sameAs}>"
    text = f"<urn:mmea:right:007> {same} <{LEFT_IDS[0]}> .\n<{LEFT_IDS[2]}> {same} <urn:mmea:right:a> ."
    assert get_identifier_pairs(read_link_text(tmp_path, text, "l.nt").same) == {
        (LEFT_IDS[0], "007"),
        (LEFT_IDS[2], "a"),
    }
    text = write_links(tmp_path / "l.rdf").read_text().replace("alignment#", "alignment")
    assert len(read_link_text(tmp_path, text.replace(">=<", ">&lt;<", 1), "l.rdf").same) == 2


def test_user_vectors_are_read_and_validated(tmp_path):
    (tmp_path / "l.csv").write_text("a,1,2\na,3,4\n")
    np.savez(tmp_path / "r.npz", ids=["007"], vectors=[[5, 6]])
    pl.DataFrame({"id": ["007"], "vector": [[5.0, 6.0]]}).write_parquet(tmp_path / "r.parquet")
    for right in ("r.npz", "r.parquet"):
        features = Vectors(left=str(tmp_path / "l.csv"), right=str(tmp_path / right))(GRAPH_PAIR)
        assert pl.concat([GRAPH_PAIR.left.entities, GRAPH_PAIR.right.entities]).filter(features.present).to_list() == [
            "a",
            "007",
        ]
        assert features.values[features.present].tolist() == [[2, 3], [5, 6]]
    for text, message in (("a,1,nan\n", "line 1: the vector of 'a' has a .*NaN"), ("a,1,2,3\n", "3 wide, and")):
        (tmp_path / "l.csv").write_text(text)
        with pytest.raises(MMEAError, match=message):
            Vectors(left=str(tmp_path / "l.csv"), right=str(tmp_path / "r.npz"))(GRAPH_PAIR)
