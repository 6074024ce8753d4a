import json
import math

import pytest

event_accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def test_event_files_match_log_of_each_run(fit_small_recipe, monkeypatch):
    assert not (fit_small_recipe("eva", "off").folder / "tensorboard").exists()
    monkeypatch.setenv("MMEA_TENSORBOARD", "1")
    runs = [
        fit_small_recipe("umaea", out, seed=seed, protocol="strict", overwrite=True) for seed, out in enumerate("aba")
    ]
    for run in runs[1:]:
        log = [json.loads(line) for line in (run.folder / "log.jsonl").read_text().splitlines()]
        curves = event_accumulator.EventAccumulator(str(run.folder / "tensorboard")).Reload()
        assert [point.step for point in curves.Scalars("loss")] == list(range(1, len(log) + 1))
        assert [point.value for point in curves.Scalars("losses/gmi")] == pytest.approx(
            [record["terms"]["losses.gmi"] for record in log]
        )
        assert curves.Scalars("valid_mrr")[-1].value == pytest.approx(log[-1]["valid_mrr"])


def test_running_tensorboard_shows_only_the_curves_of_the_overwriting_run(fit_small_recipe, monkeypatch):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    monkeypatch.setenv("MMEA_TENSORBOARD", "1")
    event_directory = fit_small_recipe("umaea", "out").folder / "tensorboard"
    accumulator = EventAccumulator(str(event_directory), tensor_size_guidance={"scalars": 0}).Reload()
    assert accumulator.Tensors("losses/gmi")

    run = fit_small_recipe("msnea", "out", overwrite=True)
    accumulator.Reload()
    expected_losses = [json.loads(line)["loss"] for line in (run.folder / "log.jsonl").read_text().splitlines()]
    losses = [point.tensor_proto.float_val[0] for point in accumulator.Tensors("loss")]
    assert losses == pytest.approx(expected_losses)
    assert accumulator.Tensors("losses/gmi") == []

    monkeypatch.delenv("MMEA_TENSORBOARD")
    fit_small_recipe("msnea", "out", overwrite=True)
    assert {path.stat().st_size for path in event_directory.iterdir()} == {0}


def test_obsolete_tags_get_nan_at_step_zero_for_the_rust_loader(fit_small_recipe, monkeypatch):
    monkeypatch.setenv("MMEA_TENSORBOARD", "1")
    fit_small_recipe("umaea", "out")
    event_directory = fit_small_recipe("msnea", "out", overwrite=True).folder / "tensorboard"
    curves = event_accumulator.EventAccumulator(str(event_directory), purge_orphaned_data=False).Reload()
    (point,) = curves.Scalars("losses/gmi")
    assert point.step == 0
    assert math.isnan(point.value)
    assert curves.Scalars("loss")[0].step == 1
