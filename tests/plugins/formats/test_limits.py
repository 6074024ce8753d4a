"""Decompression bombs and oversized files are rejected by a process with capped memory and CPU time."""

import codecs
import gzip
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps the memory of a process")

CAPPED_READER_SCRIPT = """
import json, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

import mmea
from mmea.graphs.loading.dispatch import read_graph, read_links
from mmea_demo.reader import Demo
from mmea_formats.benchmarks import id_coded_features
from mmea_formats.files import lines
from mmea_formats.benchmarks import pickles
from mmea_formats.features import vectors

registry, pair = mmea.Registry(), Demo(entities=20).read(Path("demo")).pair
readers = {
    "graph": lambda path: read_graph(registry, path, 0),
    "links": lambda path: read_links(registry, path, pair),
    "vectors": lambda path: vectors.read_entity_vectors(path, pair.left),
    "names": lambda path: id_coded_features.read_names(path, []),
    "lines": lines.read_lines,
    "pickle": pickles.read_vectors,
}
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        readers[path.name.partition("-")[0]](path)
    except mmea.MMEAError as error:
        print(json.dumps([path.name, str(error)]), flush=True)
"""
SSSOM_TABLE = "subject_id\tpredicate_id\tobject_id\na\towl:sameAs\tb\n"
YAML_MERGE_BOMB = "#a0: &a0 {x: 1}\n" + "".join(f"#a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
EXPANSION_MESSAGE = "200 times its size"


def make_text_writer(build_content):
    return lambda path: path.write_text(build_content())


def write_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(5 * 10**9)


def make_parquet_writer(value, rows):
    return lambda path: pl.select(id=pl.repeat(value, rows)).write_parquet(path, row_group_size=rows)


def write_zeros_npz(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("vectors.npy", bytes(70 * 2**20))


def write_header_only_npz(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("vectors.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 100)})


def make_repeated_text_writer(as_category):
    table = pa.table({"id": pa.DictionaryArray.from_arrays([0] * 4000, ["x" * 500_000])})
    return lambda path: pq.write_table(table, path, store_schema=as_category, write_statistics=False)


def make_pickle_writer(build_content):
    return lambda path: path.write_bytes(pickle.dumps(build_content()))


def write_long_list(path):
    pq.write_table(pa.table({"id": ["a"], "x": pa.ListArray.from_arrays([0, 10**7], np.zeros(10**7, np.int8))}), path)


def write_last_sheet_cell(path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "id")
        sheet.write("XFD1048576", 1)


class RepeatedBytes:
    text = "x" * 10**6

    def __reduce__(self):
        return codecs.encode, (self.text, "latin1")


LIMIT_CASES = {
    "graph-list.parquet": (write_long_list, EXPANSION_MESSAGE),
    "graph-corner.xlsx": (write_last_sheet_cell, EXPANSION_MESSAGE),
    "graph-keys.json": (make_text_writer(lambda: json.dumps([{n: 1} for n in range(15_000)])), "most have far fewer"),
    "pickle-copies.pkl": (make_pickle_writer(lambda: {n: RepeatedBytes() for n in range(5000)}), "is not a vector"),
    "graph-large.nt": (write_sparse_file, "limit of 4 GB"),
    "graph-packed.nt.gz": (lambda path: path.write_bytes(gzip.compress(bytes(2**24)) * 200), EXPANSION_MESSAGE),
    "graph-prefix.ttl": (
        make_text_writer(lambda: f"@prefix : <urn:{'x' * 200_000}> .\n" + ":a :b :c .\n" * 20_000),
        EXPANSION_MESSAGE,
    ),
    "graph-deep.ttl": (make_text_writer(lambda: "<a> <b> " + "(" * 10**6), "100 levels"),
    "graph-deep.jsonld": (make_text_writer(lambda: '{"urn:p":' * 10**5), "100 levels"),
    "graph-deep.rdf": (make_text_writer(lambda: "<a>" * 10**6), "100 levels"),
    "graph-wide.csv": (make_text_writer(lambda: ("a," * 30_000 + "\n") * 2), "limit of 20,000"),
    "graph-ragged.csv": (
        make_text_writer(lambda: ("a," * 5000 + "\n") * 3 + "b\n" * 200_000),
        "most rows have far fewer",
    ),
    "graph-rows.parquet": (make_parquet_writer(True, 20_000_000), EXPANSION_MESSAGE),
    "graph-text.parquet": (make_repeated_text_writer(False), EXPANSION_MESSAGE),
    "graph-category.parquet": (make_repeated_text_writer(True), EXPANSION_MESSAGE),
    "links-merges.tsv": (make_text_writer(lambda: YAML_MERGE_BOMB + SSSOM_TABLE), "does not name an entity"),
    "links-deep.tsv": (make_text_writer(lambda: "#a: " + "[" * 2000 + "\n" + SSSOM_TABLE), "not an SSSOM header"),
    "links-long.tsv": (make_text_writer(lambda: f"#a: {'x' * 600_000}\n" * 2 + SSSOM_TABLE), "limit of 1,000,000"),
    "lines-long": (make_text_writer(lambda: "a\n" + "b\t" * 10**6), "line 2: is longer than the limit of 1,000,000"),
    "lines-large": (write_sparse_file, "limit of 4 GB"),
    "names-deep.json": (make_text_writer(lambda: "[" * 10**6), "expected a list"),
    "pickle-large.pkl": (write_sparse_file, "limit of 4 GB"),
    "pickle-wide.pkl": (make_pickle_writer(lambda: {0: np.ones(10**6, bool)}), "limit of 20,000"),
    "pickle-shared.pkl": (make_pickle_writer(lambda: dict.fromkeys(range(10**5), [0.5] * 10_000)), EXPANSION_MESSAGE),
    "vectors-zeros.npz": (write_zeros_npz, EXPANSION_MESSAGE),
    "vectors-promising.npz": (write_header_only_npz, "not a readable .npz"),
    "vectors-wide.npz": (lambda path: np.savez(path, ids=["a"], vectors=np.ones((1, 30_000))), "limit of 20,000"),
}


@pytest.fixture(scope="module")
def reader_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    for name, (write, _) in LIMIT_CASES.items():
        write(directory / name)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS"):  # each thread's stack counts against the cap
            patch.setenv(name, "1")
        process = subprocess.run(
            [sys.executable, "-c", CAPPED_READER_SCRIPT, directory], capture_output=True, text=True
        )
    for path in directory.iterdir():
        path.unlink()
    return dict(map(json.loads, process.stdout.splitlines())), process.stderr[-1000:]


@pytest.mark.parametrize("name", LIMIT_CASES)
def test_error_names_the_exceeded_limit(reader_output, name):
    messages, stderr = reader_output
    assert LIMIT_CASES[name][1] in messages.get(name, ""), stderr
