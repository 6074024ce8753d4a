"""MMKG in its three layouts. The files in `vectors/` are a few synthetic arrays, written by h5py."""

import shutil
from pathlib import Path

import pytest

import mmea
from mmea import MMEAError
from mmea_formats.benchmarks.hdf5 import read_hdf5

VECTOR_DIRECTORY = Path(__file__).parent / "vectors"
DBPEDIA_PREFIX = "http://dbpedia.org/resource"
MMKB_FILES = {
    "FB15K/FB15K_EntityTriples.txt": "/m/0a /film/by /m/0b .\n/m/0b\t/film/by\t/m/0c\n",
    "FB15K/FB15K_NumericalTriples.txt": "/m/0a\t<http://rdf.freebase.com/ns/height>\t1.5\n",
    "FB15K/FB15K_ImageIndex.txt": "/m/0a\tFBIMG0\n/m/0b\tFBIMG1\n/m/0c\tLOST\n",
    "DB15K/DB15K_EntityTriples.txt": f"<{DBPEDIA_PREFIX}/A> <{DBPEDIA_PREFIX}/by> <{DBPEDIA_PREFIX}/B_Inc.> .\n",
    "DB15K/DB15K_NumericalTriples.txt": f"<{DBPEDIA_PREFIX}/A> <{DBPEDIA_PREFIX}/born> "
    '"1982-05-03"^^<http://w3.org/date> .\n',
    "DB15K/DB15K_ImageIndex.txt": f"<{DBPEDIA_PREFIX}/A>\tDBIMG0\n",
    "DB15K/DB15K_SameAsLink.txt": f"/m/0a <SameAs> <{DBPEDIA_PREFIX}/A> .\n/m/0b <SameAs> <{DBPEDIA_PREFIX}/B_Inc.> .\n"
    f"/m/0c <SameAs> <{DBPEDIA_PREFIX}/C> .",
}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def read_dataset(source):
    return mmea.Data(source=str(source)).read(mmea.Registry())


def get_image_vectors(graph):
    return {
        name: vector.tolist()
        for name, vector, is_present in zip(graph.entities, graph.images.values, graph.pictured, strict=True)
        if is_present
    }


def get_link_identifiers(pair, links):
    return {(pair.left.entities[int(left)], pair.right.entities[int(right)]) for left, right in links}


def test_mmkb_by_name_and_by_path(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MMEA_CACHE", str(tmp_path))
    with pytest.raises(MMEAError, match="does not exist"):
        mmea.Data(source="mmkg/db15k").read(mmea.Registry())
    assert "Clone https://github.com/mniepert/mmkb" in caplog.text
    root = write_files(tmp_path / "data/mmkb", MMKB_FILES)
    for name in ("FB15K", "DB15K"):
        shutil.copy(VECTOR_DIRECTORY / "tagged.h5", root / name / f"{name}_ImageData.h5")
    for source in ("mmkg/db15k", root, root / "DB15K"):
        data = read_dataset(source)
        assert get_link_identifiers(data.pair, data.links) == {
            ("/m/0a", f"{DBPEDIA_PREFIX}/A"),
            ("/m/0b", f"{DBPEDIA_PREFIX}/B_Inc."),
            ("/m/0c", f"{DBPEDIA_PREFIX}/C"),
        }
        assert [get_image_vectors(graph) for graph in data.pair.graphs] == [
            {"/m/0a": [1, 2, 3], "/m/0b": [4, 5, 6]},
            {f"{DBPEDIA_PREFIX}/A": [7, 8, 9]},
        ]
        assert [(len(graph.triples), graph.values.to_list()) for graph in data.pair.graphs] == [
            (2, ["1.5"]),
            (1, ["1982-05-03"]),
        ]
    write_files(root, {"YAGO15K/YAGO15K_SameAsLink.txt": "/m/0a <SameAs>"})
    for source, message in ((root, "holds several pairs"), (root / "YAGO15K", "line 1: expected left, same, right")):
        with pytest.raises(MMEAError, match=message):
            read_dataset(source)


def test_msnea_split_and_vectors(tmp_path):
    files = {
        "rel_triples_1": "/m/0a\tr\t/m/0b\n/m/0b\tr\t/m/0c",
        "rel_triples_2": f"<{DBPEDIA_PREFIX}/A>\ts\tB\nB\ts\tC",
    }
    links = {"train": f"/m/0a\t<{DBPEDIA_PREFIX}/A>", "valid": "/m/0b\tB", "test": "/m/0c\tC"}
    write_files(tmp_path, files | {f"721/{part}_links": text for part, text in links.items()})
    for side in "12":
        shutil.copy(VECTOR_DIRECTORY / "nested.h5", tmp_path / f"resnet50_{side}.h5")
    data = read_dataset(tmp_path)
    assert [get_link_identifiers(data.pair, links) for links in (data.links.valid, data.links.test)] == [
        {("/m/0b", "B")},
        {("/m/0c", "C")},
    ]
    assert [get_image_vectors(graph) for graph in data.pair.graphs] == [
        {"/m/0a": [1, 2, 3]},
        {f"<{DBPEDIA_PREFIX}/A>": [7, 8, 9]},
    ]


def test_path_fusion_split_and_values(tmp_path):
    files = {"ent_ids_1": "0\ta\n1\tb", "ent_ids_2": "2\tx\n3\ty", "triples_1": "0\t0\t1", "triples_2": "2\t1\t3"}
    links = {"ref_ent_ids": "0\t2\n1\t3", "sup_ent_ids": "0\t2", "dev_ent_ids": "1\t3"}
    data = read_dataset(
        write_files(tmp_path, files | links | {"attr": "\nborn|||1982|||gYear^^^tall|||1.5|||double^^^\n\nsize|||7\n"})
    )
    assert [get_link_identifiers(data.pair, links) for links in (data.links.train, data.links.test)] == [
        {("a", "x")},
        {("b", "y")},
    ]
    facts = [
        (graph.entities[int(entity)], graph.attributes[int(attribute)], value)
        for graph in data.pair.graphs
        for (entity, attribute), value in zip(graph.facts, graph.values, strict=True)
    ]
    assert facts == [("b", "born", "1982"), ("b", "tall", "1.5"), ("y", "size", "7")]


def test_invalid_hdf5_vectors_are_rejected(tmp_path):
    for keys, message in ((["NAN"], "NAN holds NaN"), (["FBIMG0", "WIDE"], "WIDE is not a vector as wide")):
        with pytest.raises(MMEAError, match=message):
            read_hdf5(VECTOR_DIRECTORY / "tagged.h5", keys)
    (tmp_path / "cut.h5").write_bytes((VECTOR_DIRECTORY / "tagged.h5").read_bytes()[:900])
    with pytest.raises(MMEAError, match="is not a readable HDF5 file"):
        read_hdf5(tmp_path / "cut.h5", ["FBIMG0"])


@pytest.mark.parametrize(
    ("directory", "seed_count"),
    [("OEA_EN_FR_15K_V1", 4), ("FB15K_DB15K", 4), ("FBYG15K/norm", 4), ("zh_en", 6), ("mine", 6)],
)
def test_benchmark_path_selects_the_default_seed_ratio(tmp_path, directory, seed_count):
    pairs = "".join(f"{i}\t{20 + i}\n" for i in range(20))
    triples = {
        f"triples_{side + 1}": "".join(f"{20 * side + i}\t0\t{20 * side}\n" for i in range(20)) for side in (0, 1)
    }
    source = write_files(tmp_path / directory, triples | {"ill_ent_ids": pairs})
    assert len(mmea.Data(source=str(source)).load(mmea.Registry(), 0, "paper")[1].train) == seed_count
