import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import mmea
from mmea_snag.noise import GaussianNoise


def build_noise(table, present, **options):
    noise, features = GaussianNoise(**options), {"image": mmea.Features(None, present)}
    noise.setup("image", lambda rows: table[rows], SimpleNamespace(pair=table, device="cpu", features=features))
    with torch.no_grad():
        noise.begin_epoch(None)
    return noise


def test_noise_matches_worked_example():
    # The real rows have the means 3 and 7, and the deviations 2 and 0.
    table, all_entities = torch.zeros(20_000, 2), torch.arange(20_000)
    table[:2] = torch.tensor([[1.0, 7], [5, 7]])
    noise = build_noise(table, np.arange(20_000) < 2, chance=0.25, amount=0.5, real_only=True)
    rows = noise(table + 1, all_entities)[2:]
    changed = rows[:, 1] != 1
    assert changed.float().mean() == pytest.approx(0.25, abs=0.01) and (rows[~changed] == 1).all()
    np.testing.assert_allclose([rows[changed].mean(0), rows[changed].std(0)], [[2, 4], [1, 0]], atol=0.05)
    entities = torch.tensor([9, 9, 500, 3])
    assert torch.equal(
        noise(table[entities] + 1, entities), rows[entities - 2]
    )  # an entity keeps its noise for the epoch
    noise.begin_epoch(None)
    assert not torch.equal(noise(table + 1, all_entities)[2:], rows)


def test_statistics_of_trainable_input_are_updated_and_detached():
    table = torch.nn.Parameter(torch.ones(4, 1))
    noise = build_noise(table, np.ones(4, bool), chance=1, amount=0.25)
    with torch.no_grad():
        table.mul_(3)
        noise.begin_epoch(None)
    rows = noise(table, torch.arange(4))
    assert (rows == 3).all() and (torch.autograd.grad(rows.sum(), table)[0] == 0.75).all()


def test_every_encoder_gets_noise_in_training_and_none_in_evaluation(build_model):
    model, _ = build_model("snag")
    all_entities, clean = torch.arange(len(model.context.pair)), model.embed()
    model.enter_stage(mmea.Stage())
    model.begin_epoch(mmea.Moment("1", 1, 0, None, None), 0)
    torch.testing.assert_close(model.embed(), clean)
    for name, encoder in model.encoders.items():
        changed = (encoder.train()(all_entities) - encoder.eval()(all_entities)).abs().amax(1) > 1e-5
        assert changed.any() and (name == "structure" or torch.equal(changed, model.augmentations[name].is_noisy))


def test_total_is_the_plain_sum_of_its_losses(build_model):
    model, batch = build_model("snag")
    total, terms = model(batch)
    assert len(terms) == 3 and math.isclose(total.item(), sum(terms.values()).item(), rel_tol=1e-6)
