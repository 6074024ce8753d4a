"""Seeded fuzzing: a corrupt file is parsed or rejected with its path, and serialized values round-trip."""

import gzip
import io
import json
import os
import pickle
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mmea import Graph, GraphPair, MMEAError
from mmea.core.registry import Registry
from mmea.graphs.loading.dispatch import read_graph, read_links
from mmea_formats.benchmarks.id_coded_features import read_names
from mmea_formats.benchmarks.openea import OpenEA
from mmea_formats.benchmarks.pickles import read_vectors
from mmea_formats.features import vectors
from mmea_formats.files.decoding import MAX_DEPTH

ITERATION_COUNT = int(os.environ.get("MMEA_FUZZ", 25))
fast_property_test = settings(
    max_examples=ITERATION_COUNT, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
REGISTRY = Registry()
EMPTY_TRIPLES = pl.DataFrame(schema=dict.fromkeys("hrt", pl.String))
GRAPH_PAIR = GraphPair(*(Graph.from_tables(side, EMPTY_TRIPLES, entities=["urn:a", "urn:b"]) for side in (0, 1)))
OPENEA_FILES = {"rel_triples_1": "a\tp\tb\n", "rel_triples_2": "a\tp\tb\n", "attr_triples_2": "", "ent_links": "a\tb\n"}
MUTATION_TOKENS = [*"\t\n\r\"',;<>[]{}()#&@^:.-0 \\\0é", '"""', "\\ud800", "null", "9" * 30, "<<", "*a"]


def capture_bytes(write):
    write(file := io.BytesIO())
    return file.getvalue()


def read_openea(path):
    for name, text in OPENEA_FILES.items():
        (path.parent / name).write_text(text)
    return OpenEA().read(path.parent)


READER_BY_KIND = {
    "graph": lambda path: read_graph(REGISTRY, path, 0),
    "links": lambda path: read_links(REGISTRY, path, GRAPH_PAIR),
    "vectors": lambda path: vectors.read_entity_vectors(path, GRAPH_PAIR.left),
    "names": lambda path: read_names(path, [pl.Series([1, 2])]),
    "pickle": read_vectors,
    "openea": read_openea,
}
VALID_FILES = {
    "graph/g.csv": ',id,name,born,size\n0,e1,"A, B",1.2.1980,"1,5"\n1,e2,C,25.03.1980,"1.234,5"\n',
    "graph/g.tsv": '<urn:a>\t<urn:p>\t"x\\ty"@en\n<urn:a>\t<urn:p>\t<urn:b>\n_:c\t<urn:p>\t"1"^^<urn:t>\n',
    "graph/g.ttl": '@prefix : <urn:> . :a :p [ :q ( 1 "x" ) ], """y""" . # z\n',
    "graph/g.nt.gz": gzip.compress(b"<urn:a> <urn:p> <urn:b> .\n", mtime=0),
    "graph/g.parquet": capture_bytes(
        pl.DataFrame({"id": ["a", "b"], "tags": [["x"], []], "n": [1.5, None]}).write_parquet
    ),
    "graph/g.json": '{"rows": [{"id": 1, "at": {"lat": 1.5, "lon": 2.5}, "tags": ["a", {"b": null}]}, {"id": 2}]}',
    "graph/g.xls": (Path(__file__).parent / "workbooks/formatted.xls").read_bytes(),
    "graph/g.ods": (Path(__file__).parent / "workbooks/formatted.ods").read_bytes(),
    "links/l.csv": ",left,right,decision\n0,urn:a,urn:b,accept\n1,urn:b,urn:b,reject\n",
    "links/l.tsv": "#curie_map:\n#  u: 'urn:'\nsubject_id\tpredicate_id\tobject_id\nu:a\towl:sameAs\tu:b\n",
    "links/l.nt": "<urn:a> <http://www.w3.org/2002/07/owl#sameAs> <urn:b> .\n",
    "links/l.rdf": '<!DOCTYPE a [<!ENTITY u "urn:">]><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
    'xmlns="http://knowledgeweb.semanticweb.org/heterogeneity/alignment"><Cell cid="1">'
    '<entity1 r:resource="&u;a"/><entity2 r:resource="&u;b"/><relation>=</relation></Cell></r:RDF>',
    "vectors/v.csv": "id,x,y\nurn:a,1.5,-2e3\nurn:b,0,1\n",
    "vectors/v.npz": capture_bytes(lambda file: np.savez_compressed(file, ids=["urn:a"], vectors=[[1.0, 2.0]])),
    "names/n.json": json.dumps([[1, ["a", "b"]], [2, []]]),
    "pickle/v.pkl": pickle.dumps({1: np.ones(2, np.float32), np.int64(2): [1, 2.0]}, 4),
    "openea/attr_triples_1": 'a\tlabel\t"A"@en\nb\tage\t"7"^^<urn:int> .\nc\tnote\t"""x"""\n',
}


def mutate_bytes(content, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 1, 1, 4, 20])
        replacement = rng.choice([b"", rng.choice(MUTATION_TOKENS).encode(), content[start:end] * 2])
        content = content[:start] + replacement + content[end:]
    return content


@pytest.mark.parametrize("case", VALID_FILES)
def test_corrupt_file_is_parsed_or_rejected_with_its_path(tmp_path, case):
    kind, name = case.split("/")
    rng = random.Random(case)
    path = tmp_path / name
    content = VALID_FILES[case]
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(content)
    READER_BY_KIND[kind](path)
    for _ in range(ITERATION_COUNT):
        path.write_bytes(mutate_bytes(content, rng))
        try:
            READER_BY_KIND[kind](path)
        except MMEAError as error:
            assert str(error).startswith(str(path))
        except BaseException as error:
            error.add_note(repr(path.read_bytes()))
            raise


@fast_property_test
@given(st.text('ab"@^<> .\té', min_size=1).map("x{}x".format), st.sampled_from(["", "@en", "^^<urn:t>", "@de-CH ."]))
def test_arbitrary_openea_values_round_trip(tmp_path, value, literal_suffix):
    (tmp_path / "attr_triples_1").write_text(f'a\tnote\t"{value}"{literal_suffix}\n')
    assert read_openea(tmp_path / "attr_triples_1").pair.left.values.to_list() == [value]


@fast_property_test
@given(st.text("[](){}<>#'\"\\\n a"), st.sampled_from([MAX_DEPTH, MAX_DEPTH + 1]))
def test_nesting_depth_ignores_strings_and_comments(tmp_path, text, depth):
    bracket_noise = f"<urn:a> <urn:p> {json.dumps(text)} . # {json.dumps(text)[1:]}\n"
    (path := tmp_path / "g.ttl").write_text(
        f"{bracket_noise}<urn:a> <urn:p> {'[ <urn:p> ' * depth} 1 {']' * depth} .\n{bracket_noise}"
    )
    if depth > MAX_DEPTH:
        with pytest.raises(MMEAError, match="nested deeper"):
            read_graph(REGISTRY, path, 0)
    else:
        assert len(read_graph(REGISTRY, path, 0).triples) == depth
