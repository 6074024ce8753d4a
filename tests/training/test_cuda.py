"""Tests that require a CUDA device."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import mmea
from mmea import Edges, TorchBackend, View, distillation, info_nce, resolve
from mmea.training import trainer
from mmea.training.device import use_deterministic_kernels, use_matmul_precision
from mmea.training.kernels import tiles
from mmea_blocks.matchers import CSLS, Cosine, MutualBest, Sinkhorn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

DEVICES = ["cpu", "cuda"]
RECIPES = [
    "dual_amn",
    "eva",
    "mclea",
    "meaformer",
    "msnea",
    "msnea_native",
    "pmf",
    "snag",
    "umaea_fast",
    "umaea_iterative",
]


def compute_on_each_device(compute, *inputs):
    """Yield, for each device, the result of `compute` and the gradients of a random projection of it."""
    for device in DEVICES:
        leaves = [x.to(device).requires_grad_() for x in inputs]
        result = compute(*leaves)
        projection = torch.rand(result.shape, generator=torch.Generator().manual_seed(0)).to(device)
        yield [x.cpu() for x in (result.detach(), *torch.autograd.grad((result * projection).sum(), leaves))]


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("tf32", 5e-3), ("bfloat16", 3e-2)])
def test_contrastive_terms_agree_with_the_cpu(monkeypatch, precision, tolerance):
    monkeypatch.setattr(tiles, "GPU_TILE_SIZE", 256)

    def compute(x, y, z, weights):
        joint, single = View((x, y), weights), View((z,))
        with use_matmul_precision("float32" if x.is_cpu else precision):
            terms = [info_nce(joint, 0.1), info_nce(single, 0.05), distillation(View((x,)), joint, 0.5)]
            return torch.stack(list(resolve(dict(enumerate(terms))).values()))

    for cpu, cuda in zip(*compute_on_each_device(compute, *torch.randn(3, 1400, 32), torch.rand(1400, 2)), strict=True):
        assert (cpu - cuda).norm() < tolerance * cpu.norm()


def test_sparse_attention_agrees_with_the_cpu():
    matrix, backend = sp.random_array((300, 400), density=0.01, rng=0), TorchBackend()

    def compute(rows, columns):
        edges = Edges.from_scipy(matrix, rows.device)
        return backend.aggregate(edges, backend.softmax(edges, backend.dot(edges, rows, columns)), columns)

    torch.testing.assert_close(
        *compute_on_each_device(compute, torch.randn(300, 8), torch.randn(400, 8)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("matcher", [Cosine(), CSLS(), CSLS(times=2), MutualBest(), Sinkhorn()], ids=type)
def test_matchers_rank_as_on_the_cpu(float64_default_dtype, matcher):
    x, y, links = (
        mmea.unit(torch.randn(700, 8)),
        mmea.unit(torch.randn(900, 8)),
        np.arange(500).repeat(2).reshape(-1, 2),
    )
    cpu, cuda = (matcher.compare(x.to(device), y.to(device)) for device in DEVICES)
    np.testing.assert_equal(cpu.ranks(links), cuda.ranks(links))
    np.testing.assert_equal(cpu.top(3)[:2], cuda.top(3)[:2])


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_is_deterministic_and_matches_cpu_scores(fit_small_recipe, recipe):
    cpu, cuda, repeated_run = (
        fit_small_recipe(recipe, str(n), device=d, width=64) for n, d in enumerate([*DEVICES, "auto"])
    )
    assert repeated_run.metrics["device"] == "cuda"
    np.testing.assert_equal(cuda.state, repeated_run.state)
    assert cuda.metrics["test"]["mrr"] == pytest.approx(cpu.metrics["test"]["mrr"], abs=0.05)


@pytest.mark.parametrize("recipe", ["umaea_fast", "umaea_iterative", "pmf", "snag", "dual_amn"])
def test_interrupted_run_resumes_identically_and_also_on_cpu(fit_small_recipe, monkeypatch, recipe):
    settings = {"recipe": recipe, "device": "cuda", "protocol": "strict", "validate_every": 2, "epoch_scale": 0.15}
    uninterrupted, write_log = fit_small_recipe(out="unbroken", **settings), mmea.Run.write_log
    monkeypatch.setattr(trainer, "MIN_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "MAX_SAVE_TIME_FRACTION", np.inf)

    def write_log_and_interrupt(self, lines, appended):
        write_log(self, lines, appended)
        if appended and len(lines) == 2:
            raise KeyboardInterrupt

    for device in DEVICES:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(mmea.Run, "write_log", write_log_and_interrupt)
            fit_small_recipe(out=device, **settings)
    np.testing.assert_equal(fit_small_recipe(out="cuda", **settings).state, uninterrupted.state)
    assert fit_small_recipe(out="cpu", **settings | {"device": "cpu"}).metrics["device"] == "cpu"


@pytest.mark.parametrize("device", DEVICES)
def test_gpu_run_loads_evaluates_and_predicts_on_any_device(fit_small_recipe, device):
    run = fit_small_recipe(device="cuda")
    model = mmea.load_model(run, device=device)
    np.testing.assert_allclose(model.embeddings("left"), run.state["left"], atol=1e-5)
    assert mmea.evaluate(run.folder, device=device)["test"]["mrr"] == pytest.approx(run.metrics["test"]["mrr"])
    actual = mmea.predict(run.folder, device=device, top_k=1)
    assert len(actual) and {*actual[:, :2].rows()} == {*mmea.predict(run.folder, device="cpu", top_k=1)[:, :2].rows()}


def test_step_synchronizes_at_most_five_times(fit_small_recipe):
    model, pairs = mmea.load_model(run := fit_small_recipe("wo_cmmi", device="cuda")).module, run.split.train
    batch = mmea.Batch(torch.tensor(pairs, device="cuda"))
    with use_deterministic_kernels(), warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            model.train()(batch)[0].backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert 0 < sum("called a synchronizing" in str(warning.message) for warning in caught) <= 5
