import math

import dense_reference
import pytest
import torch
import torch.nn.functional as F

from mmea import Stage, View
from mmea.training.kernels import tiles
from mmea_umaea.transformer import Transformer


@pytest.mark.parametrize("heads", [1, 2])
def test_total_loss_and_gradients_equal_dense_reference(build_model, float64_default_dtype, monkeypatch, heads):
    monkeypatch.setattr(tiles, "CPU_TILE_SIZE", 16)
    model, links = build_model("umaea", **{"fusions.entity.heads": heads})
    model.enter_stage(Stage(without=["imputers"]))
    parameters = [p for p in model.parameters() if p.requires_grad]
    for parameter in parameters:
        parameter.data += 0.1 * torch.randn_like(parameter)

    features = model.context.features
    rows = torch.cat([links.pairs[:, 0], links.pairs[:, 1] + len(model.context.pair.left)])
    inputs = {
        name: torch.tensor(f.values if name == "image" else f.values.toarray()).double() for name, f in features.items()
    }
    inputs["image"] = F.normalize(inputs["image"], dim=1)
    h = [dense_reference.compute_gat(model.encoders["structure"], inputs.pop("structure") > 0)[rows]]
    h += [x[rows] @ model.encoders[name].weight + model.encoders[name].bias for name, x in inputs.items()]
    hidden, w = dense_reference.compute_transformer(model.fusions["entity"], torch.stack(h, 1))
    gmi = sum(
        dense_reference.compute_info_nce(dense_reference.compute_concatenation(h, a), 0.1)
        for a in (model.fusions["global"].logits.softmax(0), w)
    )
    ecia = torch.stack(
        [dense_reference.compute_info_nce(h[m], 0.1, 4 * torch.minimum(*w[:, m].chunk(2))) for m in range(4)]
    )
    iir = torch.stack([dense_reference.compute_info_nce(hidden[:, m], 0.1) for m in range(4)])
    s, p = model.weightings["modalities"].scalars, model.weightings["total"].scalars
    losses = torch.stack([gmi, *((terms * torch.exp(-s) + s).sum() for terms in (ecia, iir))])

    dense_reference.assert_same_values_and_gradients(
        model(links)[0], (losses / (2 * p**2) + torch.log(1 + p**2)).sum(), parameters, 1e-6
    )


def test_confidence_is_the_attention_received():
    attention = torch.tensor([[1.0, 0.0], [0.5, 0.5]]).view(1, 2, 1, 2)
    first = 1 / (1 + math.exp((0.5 - 1.5) / math.sqrt(2)))
    assert Transformer().compute_confidence(attention, None)[0].tolist() == pytest.approx([first, 1 - first])


def test_masked_modality_equals_omitted_modality(build_model):
    layer = build_model("umaea")[0].fusions["entity"]
    embeddings = {name: View((torch.randn(6, 16),)) for name in "ab"}
    masked = layer(embeddings | {"c": View((torch.randn(6, 16),), present=torch.zeros(6, dtype=torch.bool))})
    torch.testing.assert_close(masked["hidden"]()["a"].tensor, layer(embeddings)["hidden"]()["a"].tensor)
    torch.testing.assert_close(masked["entity_joint"].tensor, F.pad(layer(embeddings)["entity_joint"].tensor, (0, 16)))


def test_dropout_zeroes_its_fraction_and_preserves_the_mean():
    out = Transformer(dropout=0.25).add_residual(torch.zeros(301, 333), torch.ones(301, 333))
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert out.mean().item() == pytest.approx(1, abs=0.01)
