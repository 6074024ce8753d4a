import math

import pytest
import torch
from benchmarks.cmmi import compute_imputation_cosines

from mmea import Stage, resolve, unit


@pytest.fixture
def cmmi(build_model):
    return build_model("umaea", width=2)[0].imputers["image"]


def make_other_embeddings(rows):
    return {name: torch.ones(rows, 2) for name in "abc"}


def test_terms_match_worked_example(cmmi):
    for parameter in cmmi.parameters():
        parameter.data.zero_()
    cmmi.encoder.bias.data = torch.tensor([3.0, 1, math.log(4), 0])  # the means, then the log-variances
    own, present = torch.tensor([[5.0, 5], [9, -9], [9, -9], [9, -9]]), torch.tensor([True, False, False, False])
    terms = {name: term.item() for name, term in resolve(cmmi.terms(own, make_other_embeddings(4), present)).items()}
    kl = ((9 + 4 - math.log(4) - 1) + 1) / 4
    assert terms == pytest.approx({"own": 10 * (2 + 0) / 2, "hybrid": 1, "kl": 0.01 * kl, "similarity": 0}, abs=1e-5)
    assert resolve(cmmi.terms(own, make_other_embeddings(4), torch.zeros(4, dtype=torch.bool))).keys() == {"similarity"}


def test_only_missing_rows_are_imagined_and_only_training_samples(cmmi):
    own, present = torch.randn(4, 2), torch.tensor([True, False, True, False])
    mean, sample = (cmmi.train(training)(own, make_other_embeddings(4), present).tensor for training in (False, True))
    assert torch.equal(mean[present], own[present]) and torch.equal(sample[present], own[present])
    torch.testing.assert_close(unit(mean[1]), unit(mean[3]))
    assert not torch.allclose(unit(sample[1]), unit(sample[3]))


def test_skipping_frozen_terms_does_not_change_gradients(build_model):
    model, links = build_model("umaea")
    gradients = []
    for stage in (Stage(), Stage(train=["imputers"])):
        model.enter_stage(stage)
        gradients.append(torch.autograd.grad(model(links)[0], [*model.imputers["image"].parameters()]))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_imagined_vectors_are_nearer_the_real_ones_than_random_fills(fit_small_recipe, real_data_directory):
    data = {"data.source": real_data_directory / "emoji_ids", "data.reader": None, "data.image_ratio": 0.5}
    imagined, random = compute_imputation_cosines(fit_small_recipe(width=32, epoch_scale=0.2, **data))
    assert imagined > random + 0.05
