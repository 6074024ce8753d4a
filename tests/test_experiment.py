import json
import logging
import subprocess
import sys

import attrs
import filelock
import numpy as np
import pytest
import torch

import mmea
from mmea import MMEAError, Stage
from mmea.datasets.loader import Data
from mmea.training import trainer
from mmea.training.checkpoint import Checkpoint
from mmea.training.device import choose_device


def read_log(run):
    return [json.loads(line) for line in (run.folder / "log.jsonl").read_text().splitlines()]


def test_umaea_runs_three_stages_and_improves_mrr(fit_small_recipe):
    run = fit_small_recipe(width=64, epoch_scale=0.1)
    assert [line["stage"] for line in read_log(run)] == ["1"] * 25 + ["2-1"] * 5 + ["2-2"] * 10
    assert all(line["seconds"] > 0 for line in read_log(run))
    untrained = fit_small_recipe(
        out="untrained", width=64, **{f"stages.{name}.rate": 1e-9 for name in ("1", "2-1", "2-2")}
    )
    assert run.metrics["test"]["mrr"] > untrained.metrics["test"]["mrr"] + 0.1
    assert run.metrics["format"] == 1 and run.metrics["protocol"] == "paper" and run.metrics["matcher"] == "csls"
    assert run.metrics["inputs"] == ["attribute types", "images", "relations", "structure"]
    assert mmea.evaluate(run.folder, device="cpu") == run.metrics


def test_stage_updates_only_its_trainable_parameters(fit_small_recipe):
    runs = [
        fit_small_recipe(out=str(index), **dict.fromkeys(["stages.2-2", "stages.2-1"][:index])) for index in (2, 1, 0)
    ]
    first, second, third = (Checkpoint.read(run.checkpoint).tensors["model"] for run in runs)
    assert all(torch.equal(first[key], second[key]) for key in first)
    assert {key for key in second if torch.equal(second[key], third[key])} >= second.keys() - first.keys() != set()
    assert not torch.equal(second["encoders/image.weight"], third["encoders/image.weight"])


def test_least_steps_increases_epoch_count(fit_small_recipe):
    run = fit_small_recipe("eva", epoch_scale=1, **{"stages.1": {"epochs": 2, "least_steps": 12, "batch_size": 15}})
    assert len(run.split.train) == 40 and len((run.folder / "log.jsonl").read_text().splitlines()) == 4


def test_result_is_determined_by_seed(fit_small_recipe):
    first, repeated_seed, other = (
        fit_small_recipe(out=str(index), seed=seed).state["left"] for index, seed in enumerate((1, 1, 2))
    )
    assert np.array_equal(first, repeated_seed) and not np.allclose(first, other)


@pytest.mark.parametrize(
    ("protocol", "stop"), [("paper", 3), ("strict", 5), ("strict", 7), ("paper", 11), ("strict", 16)]
)
def test_resumed_run_equals_uninterrupted_run(fit_small_recipe, monkeypatch, protocol, stop):
    settings = {"recipe": "umaea_iterative", "protocol": protocol, "validate_every": 2, "schedule.window": 100}
    uninterrupted = fit_small_recipe(out="unbroken", **settings)
    monkeypatch.setattr(trainer, "MIN_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "MAX_SAVE_TIME_FRACTION", np.inf)
    write_log = mmea.Run.write_log

    def write_log_and_interrupt(self, lines, appended):
        write_log(self, lines, appended)
        if appended and len(lines) == stop:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mmea.Run, "write_log", write_log_and_interrupt)
        fit_small_recipe(**settings)
    with pytest.raises(MMEAError, match="not finished"):
        mmea.evaluate(uninterrupted.folder.with_name("run"))
    before = read_log(mmea.Run(uninterrupted.folder.with_name("run")))
    resumed = fit_small_recipe(**settings)
    np.testing.assert_equal(resumed.state, uninterrupted.state)
    assert [line | {"seconds": 0} for line in read_log(resumed)] == [
        line | {"seconds": 0} for line in read_log(uninterrupted)
    ]
    assert read_log(resumed)[: stop - 1] == before[: stop - 1]


def test_cached_stage_is_reused_with_identical_result(fit_small_recipe, tmp_path):
    uncached, first = fit_small_recipe(out="alone"), fit_small_recipe("wo_cmmi", "first", cache=tmp_path / "cache")
    shared = fit_small_recipe(out="shared", cache=tmp_path / "cache")
    assert read_log(shared)[:5] == read_log(first)
    np.testing.assert_equal(shared.state, uncached.state)
    for index, change in enumerate(
        [{"imputers.image": "mean"}, {"imputers.image": "mask"}, {"seed": 1}, {"losses.iir": None}]
    ):
        assert (
            read_log(fit_small_recipe("wo_cmmi", str(index), cache=tmp_path / "cache", **change))[0]["loss"]
            != read_log(first)[0]["loss"]
        )


@pytest.mark.parametrize("protocol", ["strict", "paper"])
def test_test_links_affect_only_metrics(fit_small_recipe, monkeypatch, protocol):
    original, load = fit_small_recipe("umaea_iterative", "honest", protocol=protocol), Data.prepare

    def prepare_with_other_test_links(*arguments):
        pair, split = load(*arguments)
        return pair, attrs.evolve(split, test=np.stack(mmea.unlinked(pair.sizes, split.known), 1)[:20])

    monkeypatch.setattr(Data, "prepare", prepare_with_other_test_links)
    changed = fit_small_recipe("umaea_iterative", "changed", protocol=protocol)
    assert changed.metrics["test"] != original.metrics["test"]
    np.testing.assert_equal(changed.state, original.state)
    assert mmea.predict(changed.folder).equals(mmea.predict(original.folder))


def test_strict_protocol_selects_best_validation_epoch(fit_small_recipe, monkeypatch):
    embeddings, scores = [], iter([0.1, 0.9, 0.3, 0.2, 0.1, 0.5, 0.4, 0.3])
    monkeypatch.setattr(
        "mmea.training.pipeline._compute_validation_mrr",
        lambda _, model, task: (embeddings.append(model.embed()[0]), next(scores))[1],
    )
    run = fit_small_recipe(protocol="strict", validate_every=1)
    assert len(embeddings) == 8 and np.array_equal(run.state["left"], embeddings[1])


def test_missing_modality_skips_dependent_stages(fit_small_recipe, caplog):
    with caplog.at_level(logging.INFO, "mmea"):
        run = fit_small_recipe(**{"data.image_ratio": 0})
    assert {line["stage"] for line in read_log(run)} == {"1"} and "images" not in run.metrics["inputs"]
    assert sum("image" in message and "2-1, 2-2" in message for message in caplog.messages) == 1
    np.testing.assert_equal(run.state, fit_small_recipe("wo_images", "removed").state)


def test_different_run_requires_overwrite(fit_small_recipe):
    before = fit_small_recipe().metrics
    with pytest.raises(MMEAError, match="holds another run: seed is 0 there and 1 here"):
        fit_small_recipe(seed=1)
    assert fit_small_recipe().metrics == before
    assert fit_small_recipe(seed=1, overwrite=True).metrics["seed"] == 1


def test_non_run_or_locked_directory_is_rejected(fit_small_recipe, tmp_path):
    (tmp_path / "metrics.json").write_text("mine")
    with pytest.raises(MMEAError, match="is not a run"):
        fit_small_recipe(out=".")
    assert (tmp_path / "metrics.json").read_text() == "mine"
    (tmp_path / "run").mkdir()
    with filelock.FileLock(tmp_path / "run" / ".lock"), pytest.raises(MMEAError, match="another process"):
        fit_small_recipe()


def test_corrupt_checkpoint_is_reported_and_retrained(fit_small_recipe, caplog):
    run = fit_small_recipe()
    before = run.metrics["test"]
    (run.folder / "metrics.json").unlink()
    content = bytearray(run.checkpoint.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 500] = bytes(500)
    run.checkpoint.write_bytes(content)
    assert fit_small_recipe().metrics["test"] == before and "checkpoint.npz: missing or damaged" in caplog.text
    assert (run.folder / "checkpoint.npz.damaged").read_bytes() == content


def test_non_finite_loss_aborts_run(fit_small_recipe, tmp_path):
    with pytest.raises(MMEAError, match=r"stage 1, epoch \d+: .* is not finite"):
        fit_small_recipe(**{"stages.1.rate": 1e30})
    assert not (tmp_path / "run" / "metrics.json").exists()


@pytest.mark.parametrize(("progress", "rate"), [(0.1, 0.5), (0.2, 1), (0.6, 0.5), (1, 0)])
def test_learning_rate_follows_warmup_and_cosine_decay(progress, rate):
    assert Stage(rate=1, warmup=0.2).rate_at(progress) == pytest.approx(rate)


def test_auto_selects_best_available_device(monkeypatch):
    for count, best in ((0, "cpu"), (2, "cuda")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda count=count: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda count=count: count)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
        assert choose_device("auto").type == best
        for name, message in (
            (f"cuda:{count}", "not present"),
            ("gpu", "unknown device"),
            ("cuda:x", "unknown device"),
        ):
            with pytest.raises(MMEAError, match=message):
                choose_device(name)


@pytest.mark.parametrize(
    "recipe", ["umaea_iterative", "eva", "mclea", "msnea", "msnea_native", "pmf", "snag", "dual_amn"]
)
def test_all_tensors_are_created_on_selected_device(fit_small_recipe, recipe):
    # Any tensor that is made without naming its device lands on `meta`, and cannot be mixed with the others.
    expected = fit_small_recipe(recipe, "expected").state
    step = trainer.Trainer._train_epoch

    def run_epoch_on_meta_device(*arguments):
        with torch.device("meta"):
            return step(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer.Trainer, "_train_epoch", run_epoch_on_meta_device)
        np.testing.assert_equal(fit_small_recipe(recipe).state, expected)


@pytest.mark.parametrize("command", ["--help", "recipes"])
def test_help_and_recipes_do_not_import_numerical_libraries(command):
    code = (
        f"import sys, mmea.cli; mmea.cli.main([{command!r}]); print({{'torch', 'numpy', 'polars'}} & {{*sys.modules}})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


def test_fit_help_lists_component_options(run_cli, capsys):
    with pytest.raises(SystemExit):
        run_cli("fit --recipe eva --help")
    help_text = capsys.readouterr().out
    assert (
        "--losses.joint.alpha" in help_text
        and "--data.image_ratio" in help_text
        and "--encoders.structure.heads" not in help_text
    )


def test_metrics_count_links_selected_by_schedule(fit_small_recipe):
    run = fit_small_recipe("eva", schedule={"use": "staged", "start_from": "image", "start_links": 20})
    assert run.metrics["links"]["train"] == 20


def test_failed_overwrite_preserves_finished_run(fit_small_recipe):
    run = fit_small_recipe()
    expected_metrics = run.metrics
    with pytest.raises(MMEAError, match="not finite"):
        fit_small_recipe(overwrite=True, **{"stages.1.rate": 1e30})
    assert mmea.evaluate(run.folder, device="cpu") == expected_metrics
