import pytest

import mmea


def test_stage_group_size_applies_to_losses(build_model):
    model, batch = build_model("umaea")
    losses = []
    for size in (None, len(batch.pairs), 4, 1):
        model.enter_stage(mmea.Stage(without=["imputers"], group_size=size))
        losses.append(model(batch)[1]["losses.gmi"].item())
    assert (
        losses[0] == losses[1] > losses[2] > losses[3] == pytest.approx(0, abs=1e-6)
    )  # a group of one link has no negatives
