import json
import shutil
from pathlib import Path

import pytest
import yaml

import mmea
from mmea import MMEAError
from mmea.datasets.loader import Data
from mmea.studies.sweeps.manifest import read_manifest
from mmea.support.files import lock_directory
from mmea.testing import SMALL_OVERRIDES

COMMON_IMAGE_RATIOS = [0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.45, 0.5, 0.55, 0.6]
TABLE_6_IMAGE_RATIOS = {
    "dbp15k/zh_en": [*COMMON_IMAGE_RATIOS, 0.7, 0.75, 1],
    "dbp15k/ja_en": [*COMMON_IMAGE_RATIOS, 0.7, 1],
    "dbp15k/fr_en": [*COMMON_IMAGE_RATIOS, 1],
    **{
        f"openea/{pair}": [*COMMON_IMAGE_RATIOS, 0.7, 0.8, 0.9, 0.95, 1]
        for pair in ("en_fr", "en_de", "d_w_v1", "d_w_v2")
    },
}


@pytest.fixture
def write_sweep(tmp_path, monkeypatch):
    """Return a function that writes a sweep file of small runs."""
    monkeypatch.chdir(tmp_path)

    def write_file(axes, **settings):
        content = {"settings": SMALL_OVERRIDES | settings, "grid": axes}
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return tmp_path / "study.yaml"

    return write_file


def get_metrics_mtimes(result):
    return [(run / "metrics.json").stat().st_mtime_ns for run in result.runs]


def read_manifest_points(result):
    return [entry["point"] for entry in read_manifest(result.folder)["runs"]]


def test_umvm_sweep_has_splits_of_table_6(run_cli):
    points = mmea.sweep("umvm", dry_run=True).points
    for recipe in {point.labels["recipe"] for point in points}:
        data_sections = [point.settings["data"] for point in points if point.labels["recipe"] == recipe]
        assert [(data["source"], data["image_ratio"]) for data in data_sections] == [
            (source, ratio) for source, ratios in TABLE_6_IMAGE_RATIOS.items() for ratio in ratios
        ]
    status, out, _ = run_cli("sweep recipes/sweeps/umvm.yaml --dry-run")
    assert status == 0
    assert out.splitlines()[-1] == "960 runs on 96 splits of the data"
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("name", "runs"), [("demo", 18), ("ablation", 60), ("missing_images", 189), ("parts", 33), ("mmkg", 54)]
)
def test_builtin_sweeps_are_valid(name, runs):
    assert len(mmea.sweep(name, dry_run=True).points) == runs


def test_runs_equal_single_fits_and_share_data_and_stages(write_sweep, fit_small_recipe, monkeypatch, caplog):
    read_calls, read_data = [], Data.read
    monkeypatch.setattr(Data, "read", lambda *arguments: read_calls.append(1) or read_data(*arguments))
    with caplog.at_level("INFO", "mmea"):
        result = mmea.sweep(write_sweep({"recipe": ["umaea", "wo_cmmi"], "seed": [0, 1]}), out="out", device="cpu")
    assert len(read_calls) == 1
    assert caplog.text.count("Stage 1 is taken from") == 2
    single_run, sweep_run = fit_small_recipe("wo_cmmi", seed=1), mmea.Run.open(result.runs[3])
    assert read_manifest_points(result)[3] == {"recipe": "wo_cmmi", "seed": 1}
    assert sweep_run.metrics["test"] == single_run.metrics["test"]
    epoch_seconds = [json.loads(line)["seconds"] for line in (sweep_run.folder / "log.jsonl").read_text().splitlines()]
    assert sweep_run.metrics["seconds"] >= round(sum(epoch_seconds), 2)


def test_only_changed_recipe_is_rerun(write_sweep, tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: msnea\n")
    file = write_sweep({"recipe": ["mine.yaml", "msnea"]})
    first = mmea.sweep(file, out="out")
    original_mtimes = get_metrics_mtimes(first)
    (tmp_path / "mine.yaml").write_text("extends: msnea\ndescription: Only a note.\n")
    assert get_metrics_mtimes(mmea.sweep(file, out="out", epoch_scale="0.02")) == original_mtimes
    (tmp_path / "mine.yaml").write_text("extends: msnea\nlosses.joint.margin: 1\n")
    second = mmea.sweep(file, out="out")
    assert second.runs[0] != first.runs[0]
    assert second.runs[1] == first.runs[1]
    assert get_metrics_mtimes(first) == original_mtimes
    assert len(read_manifest_points(second)) == 2


def test_changed_data_is_rerun_and_moved_data_is_not(write_sweep, tmp_path):
    (data := tmp_path / "pair").mkdir()
    for side in (0, 1):
        rows = [f"{10 * side + i}\t0\t{10 * side + (i + 1) % 10}\n" for i in range(10)]
        (data / f"triples_{side + 1}").write_text("".join(rows))
    (data / "ill_ent_ids").write_text("".join(f"{i}\t{i + 10}\n" for i in range(10)))
    file = write_sweep({"data.source": ["pair"]}, recipe="msnea", **{"data.reader": None})
    first = mmea.sweep(file, out="out")
    shutil.copytree(data, tmp_path / "moved" / "pair", copy_function=shutil.copy)
    assert not first.failed
    assert mmea.sweep(file, out="out", **{"data.source": "moved/pair"}).runs == first.runs
    with (data / "triples_1").open("a") as triples:
        triples.write("0\t0\t5\n")
    second = mmea.sweep(file, out="out")
    assert second.runs != first.runs
    assert len(read_manifest_points(second)) == 1
    assert get_metrics_mtimes(first) != get_metrics_mtimes(second)


def test_narrowed_sweeps_accumulate_in_manifest(write_sweep, run_cli):
    write_sweep({"recipe": {"plain": {"recipe": "msnea"}, "narrow": {"recipe": "msnea", "width": 8}}, "seed": [0, 1]})
    assert run_cli("sweep study.yaml --out out --recipe narrow --seed 1")[0] == 0
    result = mmea.sweep("study.yaml", out="out", recipe=["plain"], seed=[0])
    assert read_manifest_points(result) == [{"recipe": "plain", "seed": 0}, {"recipe": "narrow", "seed": 1}]
    assert mmea.Run.open(result.runs[0]).metrics["recipe"] == "plain"


def test_failed_or_damaged_run_is_reported_and_others_continue(write_sweep, run_cli):
    write_sweep({"data.seed_ratio": [0.0001, 0.3]}, recipe="msnea")
    status, out, error = run_cli("sweep study.yaml --out out")
    assert status == 1
    assert "1 of 2 runs are finished" in out
    assert "leaves no seeds" in error.splitlines()[-1]
    failed_entry, finished_entry = read_manifest(Path("out"))["runs"]
    assert "leaves no seeds" in failed_entry["error"]
    assert finished_entry["error"] is None
    (metrics := Path("out", finished_entry["folder"], "metrics.json")).write_text("{")
    assert "metrics.json: missing or damaged" in run_cli("sweep study.yaml --out out")[2]
    metrics.unlink()
    assert len(mmea.sweep("study.yaml", out="out").failed) == 1
    assert metrics.exists()


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"seed": []}, "the axis 'seed' is empty"),
        ({"seed": None}, "the axis 'seed' is empty"),
        ({"seed": [1, 1]}, "lists a value twice"),
        ({"sead": [1]}, "Did you mean 'seed'"),
        ({"data.image_ration": [1]}, "Did you mean 'image_ratio'"),
        ({"data.image_ratio": [0.5, 2]}, "data.image_ratio: must be <= 1"),
        ({"recipe": ["msnea", "umea"]}, "Did you mean 'umaea'"),
        ({"recipe": ["umaea", "eva"], "losses.gmi.temperature": [0.1]}, "eva, losses.gmi.temperature 0.1: "),
        ({"data.source": ["demo", "nowhere"], "data.reader": [None]}, "nowhere does not exist"),
        ({f"axis{i}": list(range(100)) for i in range(8)}, "more than 20,000 runs"),
        ({"data": {"small": 3}}, "expected `key: value`"),
        ([1], "expected `key: value`"),
        (None, "has no `grid`"),
    ],
)
def test_invalid_grid_raises_before_first_run(write_sweep, axes, message):
    with pytest.raises(MMEAError, match=message):
        mmea.sweep(write_sweep(axes), out="out")
    assert not Path("out/runs").exists()


@pytest.mark.parametrize("stored", sorted(Path(__file__).parents[2].glob("stored/sweep-*")), ids=lambda path: path.name)
def test_stored_sweep_of_each_format_opens(stored, tmp_path):
    report, runs = mmea.report(stored, tmp_path), read_manifest(stored)["runs"]
    assert report.runs == len(runs) == 2
    assert not report.problems
    for run_directory in (stored / run["folder"] for run in runs):
        assert mmea.evaluate(run_directory)["test"] == pytest.approx(mmea.Run.open(run_directory).metrics["test"])
    # A stored scorer applies only to the features that it was trained on.
    (evidence,) = stored.glob("runs/evidence-*")
    assert mmea.explain(evidence, mmea.predict(evidence)["left"][0]).reasons


def test_sweep_directory_rejects_other_sweeps(write_sweep):
    file = write_sweep({"recipe": ["msnea"]})
    with lock_directory(Path("out"), "sweep"), pytest.raises(MMEAError, match="another process is writing this sweep"):
        mmea.sweep(file, out="out")
    run = mmea.sweep(file, out="out").runs[0]
    with pytest.raises(MMEAError, match="contains another sweep, 'study'"):
        mmea.sweep("demo", out="out")
    with pytest.raises(MMEAError, match="contains a run"):
        mmea.sweep(file, out=run)
    Path("out/sweep.json").write_text('{"format": 1, "name": "study", "runs": [{"folder": "../elsewhere"}]}')
    with pytest.raises(MMEAError, match="damaged"):
        mmea.sweep(file, out="out")
