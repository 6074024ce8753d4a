import math

import dense_reference
import pytest
import torch

from mmea import MMEAError, View, distillation, info_nce, resolve
from mmea.training.kernels import tiles

pytestmark = pytest.mark.usefixtures("float64_default_dtype")


@pytest.fixture(autouse=True)
def use_small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "CPU_TILE_SIZE", 4)


def resolve_term(term):
    return resolve({"term": term})["term"]


def test_info_nce_matches_worked_example():
    # Each entity is at cosine 1 to its counterpart, and at 0 to its two negatives.
    x = torch.tensor([[2.0, 0], [0, 1], [1, 0], [0, 3]])
    assert resolve_term(info_nce(View((x,)), 0.5)).item() == pytest.approx(math.log(1 + 2 * math.exp(-2)))


@pytest.mark.parametrize("links", [2, 4, 11])
def test_terms_with_shared_parts_equal_dense_reference(links):
    parts = [torch.randn(2 * links, width, requires_grad=True) for width in (5, 5, 3)]
    row_weights, shared, weight = (torch.rand(shape, requires_grad=True) for shape in ((2 * links, 3), (3,), (links,)))
    joint, entity_joint = View(tuple(parts), shared), View(tuple(parts), row_weights)
    actual = resolve(
        {
            "joint": info_nce(joint, 0.1),
            "entity joint": info_nce(entity_joint, 0.2),
            "weighted": info_nce(View((parts[0],)), 0.1, weight),
            "again": info_nce(View((parts[0],)), 0.1),
            "detached": info_nce(View(tuple(parts), row_weights, detached=True), 0.1),
            "distilled": distillation(View((parts[1],)), joint, 4.0),
            "distilled joint": distillation(entity_joint, View((parts[2],)), 0.3),
        }
    )
    expected = [
        dense_reference.compute_info_nce(dense_reference.compute_concatenation(parts, shared), 0.1),
        dense_reference.compute_info_nce(dense_reference.compute_concatenation(parts, row_weights), 0.2),
        dense_reference.compute_info_nce(parts[0], 0.1, weight),
        dense_reference.compute_info_nce(parts[0], 0.1),
        dense_reference.compute_info_nce(
            dense_reference.compute_concatenation([part.detach() for part in parts], row_weights), 0.1
        ),
        dense_reference.compute_distillation(parts[1], dense_reference.compute_concatenation(parts, shared), 4.0),
        dense_reference.compute_distillation(dense_reference.compute_concatenation(parts, row_weights), parts[2], 0.3),
    ]
    dense_reference.assert_same_values_and_gradients(
        torch.stack(list(actual.values())), torch.stack(expected), [*parts, row_weights, shared, weight]
    )


@pytest.mark.parametrize("shared", [False, True])
def test_negatives_come_from_the_same_group(shared):
    x, y, weights = (torch.randn(22, width, requires_grad=True) for width in (5, 3, 2))
    view, concatenated = (
        (View((x, y), weights), dense_reference.compute_concatenation([x, y], weights)) if shared else (View((x,)), x)
    )
    # At most 8 in a group divides 11 links as evenly as can be.
    groups = [rows.flatten(0, 1) for rows in concatenated.unflatten(0, (2, 11)).split([6, 5], 1)]
    expected = sum(dense_reference.compute_info_nce(rows, 0.1) * len(rows) / 22 for rows in groups)
    actual = resolve({"term": info_nce(view, 0.1)}, group=8)["term"]
    dense_reference.assert_same_values_and_gradients(actual, expected, [x, y, weights] if shared else [x])


def test_links_with_an_absent_end_are_excluded():
    x, present = torch.randn(12, 4, requires_grad=True), torch.ones(12, dtype=torch.bool)
    present[[1, 9]] = False
    present_rows = [0, 2, 4, 5, 6, 8, 10, 11]
    dense_reference.assert_same_values_and_gradients(
        resolve_term(info_nce(View((x,), present=present), 0.1)),
        dense_reference.compute_info_nce(x[present_rows], 0.1),
        [x],
    )


@pytest.mark.parametrize("present", [[True, True], [True, False]])
def test_batch_without_negatives_has_no_loss_and_no_gradient(present):
    x = torch.randn(2, 4, requires_grad=True)
    loss = resolve_term(info_nce(View((x,), present=torch.tensor(present)), 0.1))
    loss.backward()
    assert loss.item() == pytest.approx(0) and x.grad.abs().max() < 1e-12


@pytest.mark.parametrize("temperature", [0.1, 0.02, 0.005])
def test_float32_does_not_overflow_at_low_temperatures(temperature):
    x = (torch.randn(20, 4, dtype=torch.float32) + 2).requires_grad_()
    dense_reference.assert_same_values_and_gradients(
        resolve_term(info_nce(View((x,)), temperature)), dense_reference.compute_info_nce(x, temperature), [x], 1e-3
    )


def test_temperature_below_minimum_raises():
    with pytest.raises(MMEAError, match="temperature"):
        resolve_term(info_nce(View((torch.randn(4, 2),)), 1e-4))
