"""Tests of the trainer: part hooks, passes, optimisers, early stopping and precision."""

import json

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import mmea
from mmea import MMEAError
from mmea.training import trainer
from mmea.training.device import use_matmul_precision

RECORDED_CALLS = []


class RandomWalkLoss(mmea.Loss):
    """A term that grows by a random step in each epoch and by 100 in each stage."""

    fail_at: int = 0

    def setup(self, context):
        self.walk = torch.nn.Buffer(torch.zeros(()))

    def begin_stage(self, moment):
        self.walk += 100

    def begin_epoch(self, moment):
        RECORDED_CALLS.append((moment.stage, moment.epoch, moment.elapsed, moment.encode("structure").requires_grad))
        if len(RECORDED_CALLS) == self.fail_at:
            raise KeyboardInterrupt
        self.walk += torch.rand(())

    def forward(self, views):
        return {"walk": self.walk + 0}


class BatchRecordingLoss(mmea.Loss):
    """Records each training batch."""

    def forward(self, views):
        if self.training and torch.is_grad_enabled():
            RECORDED_CALLS.append((views.entities, views.triples))
        return {"late" if len(RECORDED_CALLS) > 1 else "early": views["joint"].tensor.sum() * 0}


class TrainingOnlyTermLoss(mmea.Loss):
    """Returns an additional term in training mode."""

    def forward(self, views):
        value = views["joint"].tensor.square().mean()
        return {"always": value} | ({"training": value} if self.training else {})


@pytest.fixture(autouse=True)
def clear_recorded_calls():
    RECORDED_CALLS.clear()


def read_log(run):
    return [json.loads(line) | {"seconds": 0} for line in (run.folder / "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("optimiser", ["adamw", "rmsprop", "sgd"])
def test_part_hooks_are_called_and_resume_restores_all_state(fit_small_recipe, monkeypatch, optimiser):
    monkeypatch.setattr(trainer, "MIN_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "MAX_SAVE_TIME_FRACTION", 1e9)
    stages = {name: {"epochs": 150, "optimiser": optimiser} for name in "12"}
    settings = {
        "stages": stages,
        "losses.walk": {"use": RandomWalkLoss, "fail_at": 2},
        "encoders.structure.sparse": True,
    }
    with pytest.raises(KeyboardInterrupt):
        fit_small_recipe("mclea", **settings)
    resumed = read_log(fit_small_recipe("mclea", **settings))
    assert RECORDED_CALLS[2:] == [(stage, epoch, 50 * (epoch - 1), False) for stage in "12" for epoch in (1, 2, 3)][1:]
    assert resumed == read_log(fit_small_recipe("mclea", "unbroken", **settings))
    assert [line["terms"]["losses.walk"] // 100 for line in resumed] == [1, 1, 1, 2, 2, 2]


def test_passes_run_in_order_each_over_its_items_with_its_losses(fit_small_recipe):
    passes = {
        "unseen": {"use": "links", "losses": ["joint"]},
        "entities": {"use": "entities", "losses": ["watch"], "batch_size": 20, "steps": 2},
        "triples": {"use": "triples", "losses": ["watch"], "batch_size": 10**6},
    }
    run = fit_small_recipe(
        "mclea", **{"losses.watch": {"use": BatchRecordingLoss}, "stages.1": {"epochs": 1, "passes": passes}}
    )
    (first, no_triples), (second, _), (linked, triples) = RECORDED_CALLS
    left = run.sizes[0]
    assert (
        no_triples is None
        and len({*first.tolist(), *second.tolist()}) == 80
        and first[:20].max() < left <= first[20:].min()
    )
    assert sorted(linked.view(2, -1).T.tolist()) == (run.split.train + np.array([0, left])).tolist()
    assert len(triples.unique(dim=0)) == len(triples) > 300
    assert [*read_log(run)[0]["terms"]] == ["losses.joint", "losses.watch"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stages.1.passes.a": {"use": "links", "losses": ["jiont"]}}, "passes.a.losses: unknown loss 'jiont'"),
        ({"augmentations.imgae": "gaussian_noise"}, "augmentations.imgae: unknown modality"),
        ({"augmentations.structure": "gaussian_noise", "encoders.structure": "dual_attention"}, "has no `read`"),
        ({"losses.watch": {"use": BatchRecordingLoss, "weighting": "intra_modal"}}, "the term 'late' was not there"),
    ],
)
def test_invalid_settings_raise_named_errors(fit_small_recipe, settings, message):
    with pytest.raises(MMEAError, match=message):
        fit_small_recipe("mclea", **settings)


def test_least_steps_counts_the_steps_of_every_pass(fit_small_recipe):
    passes = {"a": "links", "b": {"use": "entities", "batch_size": 5, "steps": 3}}
    assert (
        len(
            read_log(
                fit_small_recipe(
                    "eva", epoch_scale=1, **{"stages.1": {"epochs": 1, "least_steps": 12, "passes": passes}}
                )
            )
        )
        == 3
    )


def test_training_only_term_is_weighted(fit_small_recipe):
    run = fit_small_recipe(
        "eva", **{"losses.extra": {"use": TrainingOnlyTermLoss, "weighting": "w"}, "weightings.w": "uncertainty"}
    )
    scalars = mmea.read_arrays(run.checkpoint)["model:weightings/w.scalars"]
    assert len(scalars) == 2 and scalars.all()


def test_rate_curves_match_worked_example(fit_small_recipe):
    def get_epoch_rates(curve):
        stage = {"epochs": 200, "warmup": 0.25, "rate": 0.006, "curve": curve}
        return [line["rate"] for line in read_log(fit_small_recipe("eva", curve, **{"stages.1": stage}))]

    assert get_epoch_rates("linear") == pytest.approx([0.003, 0.005, 0.003, 0.001])
    assert get_epoch_rates("constant") == pytest.approx([0.003, 0.006, 0.006, 0.006])


def test_early_stopping_reports_best_validation_score(fit_small_recipe):
    stage = {"epochs": 5000, "patience": 3, "rate": 0.05, "warmup": 0}
    run = fit_small_recipe("eva", protocol="strict", validate_every=1, **{"stages.1": stage})
    scores = [line["valid_mrr"] for line in read_log(run)]
    assert len(scores) == scores.index(max(scores)) + 4 < 100
    assert run.metrics["valid"]["mrr"] == pytest.approx(max(scores))
    assert fit_small_recipe("eva", "paper").metrics["valid"] is None


def test_split_seed_is_independent_of_model_seed(fit_small_recipe):
    a, b, c = (
        fit_small_recipe("eva", f"{seed}-{split}", seed=seed, **{"data.split_seed": split, "data.image_ratio": 0.5})
        for seed, split in ((0, 7), (1, 7), (0, 8))
    )
    assert np.array_equal(a.split.train, b.split.train) and a.fingerprint == b.fingerprint != c.fingerprint
    assert not np.array_equal(a.split.train, c.split.train) and not np.array_equal(a.state["left"], b.state["left"])


def test_bfloat16_loss_and_gradients_are_within_one_percent():
    x, y, weights = (torch.randn(*shape, requires_grad=True) for shape in ((1600, 24), (1600, 24), (1600, 2)))

    def compute_with_precision(precision):
        with use_matmul_precision(precision):
            terms = {0: mmea.info_nce(mmea.View((x,)), 0.1), 1: mmea.info_nce(mmea.View((x, y), weights), 0.1)}
            loss = sum(mmea.resolve(terms).values())
            return loss.detach(), *torch.autograd.grad(loss, (x, y, weights))

    for exact, rounded in zip(compute_with_precision("float32"), compute_with_precision("bfloat16"), strict=True):
        assert 0 < (exact - rounded).norm() < 0.01 * exact.norm()


def test_layer_is_rounded_only_in_bfloat16_and_keeps_dtype():
    layer, x = torch.nn.Linear(64, 64), torch.randn(200, 64)

    def compute_with_precision(precision):
        with use_matmul_precision(precision):
            y = mmea.rounded(layer, x)
            return y.detach(), *torch.autograd.grad(y.square().sum(), layer.weight)

    assert torch.equal(compute_with_precision("float32")[0], layer(x))
    for exact, rounded in zip(compute_with_precision("float32"), compute_with_precision("bfloat16"), strict=True):
        assert rounded.dtype == exact.dtype and 1e-4 < (exact - rounded).norm() / exact.norm() < 0.01


@pytest.mark.parametrize(
    ("has_bfloat16", "requested", "expected"),
    [(0, "auto", "float32"), (1, "auto", "bfloat16"), (1, "float32", "float32")],
)
def test_precision_follows_cpu_capabilities_and_is_recorded(
    fit_small_recipe, monkeypatch, has_bfloat16, requested, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": bool(has_bfloat16)})
    before = torch.backends.mkldnn.matmul.fp32_precision
    assert fit_small_recipe("eva", precision=requested).metrics["precision"] == expected
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_auto_device_skips_unsupported_gpu(monkeypatch):
    capabilities = [(6, 1), (8, 9), (13, 0)]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_120", "compute_120"])
    assert [str(mmea.choose_device(name)) for name in ("auto", "cuda:2")] == ["cuda:1", "cuda:2"]
    with pytest.raises(MMEAError, match="no code for 'cuda'"):
        mmea.choose_device("cuda")
    del capabilities[1:]
    assert mmea.choose_device("auto").type == "cpu"


def test_step_has_at_most_five_synchronizing_operations(build_model):
    """Count, on a CPU, the operations that would synchronise a GPU."""
    synchronizing_operations = []

    class SynchronizationCounter(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            name, kwargs = func.__name__.partition(".")[0], kwargs or {}
            masked = name == "index" and any(i is not None and i.dtype == torch.bool for i in args[1])
            unsized = name == "repeat_interleave" and kwargs.get("output_size") is None
            if masked or unsized or name in ("_local_scalar_dense", "nonzero", "bincount"):
                synchronizing_operations.append(name)
            return func(*args, **kwargs)

    model, batch = build_model("wo_cmmi")
    with SynchronizationCounter():
        model.train()(batch)[0].backward()
    assert 0 < len(synchronizing_operations) <= 5, synchronizing_operations
