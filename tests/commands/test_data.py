import shlex
from pathlib import Path

import numpy as np
import pytest

import mmea
from mmea.core.registry import Registry
from mmea.graphs.loading.dispatch import read_graph, read_links
from mmea_demo.reader import Demo
from mmea_formats.features.vectors import Vectors

PAIR_FILES = {
    "rel_triples_1": "a\tnear\tb\na\tnear\tb\nb\tin\tc\n",
    "rel_triples_2": "x\tp\ty\n",
    "attr_triples_1": "a\tlabel\tAnn\na\tage\t7\nd\tage\t\n",
    "attr_triples_2": "",
    "ent_links": "a\tx\n",
    "images_1/b.png": "",
}


def list_facts(graph):
    return list(zip(graph.facts[:, 0], graph.attributes.gather(graph.facts[:, 1]), graph.values, strict=True))


def test_inspect_reports_expected_counts(tmp_path, run_cli):
    (tmp_path / "pair/images_1").mkdir(parents=True)
    for name, content in PAIR_FILES.items():
        (tmp_path / "pair" / name).write_text(content)
    statistics = mmea.data("inspect", "pair")
    assert list(statistics.graphs[0].counts.values()) == [4, 2, 2, 2, 3, 1]
    quarter = dict.fromkeys(("attribute values", "names", "images", "a link"), 0.25)
    assert statistics.graphs[0].coverage == {"relations": 0.75, "attributes": 0.5} | quarter
    output = run_cli("data inspect pair")[1]
    assert f"Links: 1\nFingerprint: {statistics.fingerprint}" in output and "75.0%" in output


def test_inspect_accepts_reader_options_and_single_graphs(run_cli):
    assert mmea.data("inspect", "demo", seed=1).fingerprint == Demo(seed=1).read(Path("demo")).pair.fingerprint()
    Path("a.csv").write_text("id,name\n1,Ann\n2,\n")
    Path("b.ttl").write_text("<a> <b> <c>, <d> .")
    assert [graph.counts["entities"] for graph in mmea.data("inspect", "a.csv", "b.ttl").graphs] == [2, 3]
    assert "50.0%" in run_cli("data inspect a.csv")[1]


@pytest.mark.parametrize("format", ["parquet", "tsv", "csv"])
def test_generated_files_round_trip(tmp_path, format):
    options = {"entities": 4000, "density": 1.0}
    files = mmea.data("generate", out=tmp_path, format=format, seed_ratio=0.2, **options).files
    expected, registry = Demo(**options).read(Path("demo")), Registry()
    pair = mmea.GraphPair(read_graph(registry, files["left"], 0), read_graph(registry, files["right"], 1))
    for loaded, generated in zip(pair.graphs, expected.pair.graphs, strict=True):
        assert generated.names.filter(
            generated.degrees + np.bincount(generated.facts[:, 0], minlength=4000) == 0
        ).has_nulls()
        assert loaded.entities.equals(generated.entities) and loaded.names.equals(generated.names)
        assert np.array_equal(loaded.triples, generated.triples)
        assert [fact for fact in list_facts(loaded) if fact[1] != "name"] == list_facts(generated)
    known, reference = (read_links(registry, files[key], pair).same for key in ("links", "reference"))
    assert len(known) == 0.2 * len(expected.links)
    assert sorted([*known.tolist(), *reference.tolist()]) == sorted(expected.links.tolist())
    vectors = Vectors(left=str(files["left_vectors"]), right=str(files["right_vectors"]))(pair)
    assert np.array_equal(vectors.values[:4000], expected.pair.left.images.values)


def test_generate_prints_a_command_that_align_accepts(run_cli, monkeypatch):
    line = run_cli("data generate --entities 30 --out 'my pair'")[1].splitlines()[-1]
    tasks = []

    def record_task(method, task):
        tasks.append(task)
        raise mmea.MMEAError("stopped by test")

    monkeypatch.setattr("mmea.matching.method.Method.solve", record_task)
    assert "stopped by test" in run_cli(shlex.join(shlex.split(line)[1:]))[2]
    assert tasks[0].pair.sizes == (30, 30) and len(tasks[0].train) == 8 and tasks[0].pair.right.images


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("generate", "with --out"),
        ("generate --out pair", "exists already"),
        ("generate --out pair/known.tsv", "is a file"),
        ("generate --out new --entites 50", "Did you mean 'entities'?"),
        ("generate --out new --entities 5", "entities: must be >= 20"),
        ("generate --out new --partnerless 1", "partnerless: must be < 1"),
        ("generate --out new --entities 100000000 --density 1000 --overlap 0.01", "GiB of memory"),
        ("inspect pair/known.tsv --fold 2", "--fold: unknown option"),
    ],
)
def test_invalid_arguments_write_nothing(run_cli, line, message):
    Path("pair").mkdir()
    Path("pair/known.tsv").write_text("mine")
    status, _, error = run_cli(f"data {line}")
    assert status == 1 and message in error
    assert [str(path) for path in Path().rglob("*.*")] == ["pair/known.tsv"]


def test_failed_generate_preserves_existing_files(tmp_path, monkeypatch):
    def read_contents():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    mmea.data("generate", out=tmp_path, entities=30)
    before = read_contents()
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(mmea.MMEAError, match=r"left_vectors.npz: cannot be written: No space"):
        mmea.data("generate", out=tmp_path, entities=40, overwrite=True)
    assert read_contents() == before
