import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from synthetic_data import SweepBuilder, build_rank_metrics, read_csv_rows

import mmea
from mmea import MMEAError
from mmea.studies.reports.collection import collect_runs

STORED_RUN = Path(__file__).parents[2] / "stored/run-1"


def test_invalid_runs_are_listed_and_others_reported(sweep):
    sweep.add_runs("good", 0.5)
    (sweep.add_runs("cut", 0.5) / "metrics.json").write_text('{"format": 1, "rec')
    (sweep.add_runs("unfinished", 0.5) / "metrics.json").unlink()
    shutil.rmtree(sweep.add_runs("absent", 0.5))
    sweep.add_runs("failed", 0.5)
    sweep.runs[-1]["error"] = "no\nmemory"
    sweep.add_runs("later", 0.5, format=2)
    for number, invalid_metrics in enumerate(
        [build_rank_metrics(float("nan")), build_rank_metrics(7), {"hits@1": 0.5}, [], None]
    ):
        sweep.add_runs(f"odd{number}", 0.5, test=invalid_metrics)
    (sweep.add_runs("logless", 0.5) / "log.jsonl").write_text('{"loss": 1}\n{"lo')
    sweep.add_runs("outdated", 0.5)
    sweep.runs.pop()
    problems = sweep.build_report().problems
    expected_messages = [
        "damaged metrics.json",
        "not finished",
        "absent",
        "failed: no memory",
        "format 2",
        *["damaged"] * 5,
        "log",
    ]
    for number, (problem, expected_message) in enumerate(zip(problems, expected_messages, strict=True), 1):
        assert problem.startswith(f"runs/{number} ")
        assert expected_message in problem
        assert f"runs/{number} " in sweep.read_report_file("index.html")
    assert sweep.read_table_rows("paper-results", "Method") == [("good",), ("logless",)]


def test_directory_without_reportable_runs_raises(run_cli, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/metrics.json").write_text('{"format": 1, "recipe": "evidence", "inputs": [], "seed": 0}')
    (tmp_path / "empty").mkdir()
    expected_messages = {
        "own": "own has no test links",
        "empty": "no sweep.json",
        "no": "not exist",
        "own/metrics.json": "not a directory",
    }
    for directory, expected_message in expected_messages.items():
        status, _, error = run_cli(f"report {directory}")
        assert status == 1
        assert expected_message in error
    assert not list(tmp_path.rglob("report"))


def test_only_unedited_generated_files_are_replaced(sweep, tmp_path):
    sweep.add_runs("a", 0.5)
    sweep.add_runs("b", 0.4)
    out = sweep.build_report().page.parent
    (out / "notes.md").write_text("mine")
    sweep.runs.pop()
    assert set(sweep.build_report().files) == set(out.glob("[!.]*")) - {out / "notes.md"}
    assert not list(out.glob("*differences*"))
    assert (out / "notes.md").exists()

    other = SweepBuilder(tmp_path / "other")
    other.add_runs("c", 0.1)
    with pytest.raises(MMEAError, match="exists already"):
        other.build_report(out=out)
    with pytest.raises(MMEAError, match="is a file"):
        other.build_report(out=out / "notes.md", overwrite=True)

    (out / "paper-results.tex").write_text("edited")
    original_contents = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(MMEAError, match=r"paper-results\.tex exists already"):
        sweep.build_report(name="renamed")
    assert {path: path.read_bytes() for path in out.iterdir()} == original_contents
    sweep.build_report(overwrite=True)
    assert "tabular" in sweep.read_report_file("paper-results.tex")


def test_runs_outside_a_sweep_are_labeled_by_their_settings(fit_small_recipe, run_cli, tmp_path):
    settings = {"protocol": "strict", "data.image_ratio": 0.5}
    runs = [fit_small_recipe("eva", f"runs/{seed}", seed=seed, **settings) for seed in (0, 1)]
    fit_small_recipe("eva", "runs/2", seed=2, matcher={"k": 5}, **settings)
    shutil.copytree(tmp_path / "runs/0", tmp_path / "runs/copy")
    status, out, error = run_cli("report runs")
    assert status == 0
    assert "3 runs" in out
    assert "copy repeats the method, data and seed of 0" in error
    first, second = read_csv_rows(
        tmp_path / "runs/report/strict-results.csv", "Method", "Image ratio", "Mask", "Seeds", "MRR"
    )
    assert first == ("eva (matcher.k=3)", 0.5, "seeded", 2, sum(run.metrics["test"]["mrr"] for run in runs) / 2)
    assert second[0] == "eva (matcher.k=5)"
    figure_kinds = {
        path.stem.removeprefix("strict-") for path in mmea.report(runs[0].folder).files if path.suffix == ".svg"
    }
    assert figure_kinds == {"by-images", "by-degree", "weights", "training-loss", "training-mrr"}


def test_stored_run_is_reported_without_importing_torch(tmp_path):
    code = "import sys, mmea; mmea.report(*sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, STORED_RUN, tmp_path], check=True)
    assert read_csv_rows(tmp_path / "strict-results.csv", "Data", "Hits@1") == [("demo", 2 / 38)]


def test_data_summary_falls_back_to_recipe(tmp_path):
    run = Path(shutil.copytree(STORED_RUN, tmp_path / "run"))
    metrics = json.loads((run / "metrics.json").read_text())
    (run / "metrics.json").write_text(json.dumps({key: metrics[key] for key in metrics.keys() - {"data"}}))
    mmea.report(run)
    assert read_csv_rows(run / "report/strict-results.csv", "Data", "Hits@1") == [("demo", 2 / 38)]


@pytest.mark.parametrize(("entities", "seed", "dataset_count"), [(41, 0, 2), (41, 1, 2), (40, 1, 1)])
def test_same_named_sources_are_one_dataset_only_if_graphs_are_equal(tmp_path, entities, seed, dataset_count):
    for name, size, run_seed in (("one", 40, 0), ("two", entities, seed)):
        (directory := tmp_path / name / "norm").mkdir(parents=True)
        (directory / "ent_links").write_text("".join(f"a{i}\tb{i}\n" for i in range(size)))
        for side, letter in ((1, "a"), (2, "b")):
            (directory / f"rel_triples_{side}").write_text("".join(f"{letter}{i}\tr\t{letter}0\n" for i in range(size)))
        settings = {
            "data": {"source": directory, "seed_ratio": 0.3},
            "seed": run_seed,
            "width": 4,
            "epoch_scale": 0.002,
        }
        mmea.fit("eva", tmp_path / "runs" / name, **settings)
    collection = collect_runs(tmp_path / "runs")
    assert not collection.problems
    assert len({result.condition.dataset for result in collection.results}) == dataset_count
