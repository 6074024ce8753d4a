"""Dense reference implementations of the kernels and of UMAEA's first stage, transcribed from the equations."""

import torch
import torch.nn.functional as F


def compute_batch_logits(x, temperature):
    """Return each row's logits over the other rows of `x`, and the index of its counterpart."""
    z = F.normalize(x, dim=1)
    logits = (z @ z.T / temperature).masked_fill(torch.eye(len(z), dtype=torch.bool), -torch.inf)
    return logits, torch.arange(len(z)).roll(len(z) // 2)


def compute_info_nce(x, temperature, weight=1.0):
    return (
        F.cross_entropy(*compute_batch_logits(x, temperature), reduction="none").view(2, -1).mean(0) * weight
    ).mean()


def compute_distillation(x, teacher, temperature):
    others = ~torch.eye(len(x), dtype=torch.bool)
    student, target = (
        compute_batch_logits(v, temperature)[0][others].view(len(x), -1).log_softmax(1) for v in (x, teacher.detach())
    )
    return F.kl_div(student, target, log_target=True, reduction="batchmean")


def compute_concatenation(parts, weights):
    return torch.cat([F.normalize(part, dim=1) * weights[..., m, None] for m, part in enumerate(parts)], 1)


def compute_ranks(scores, links):
    rows, true_scores = scores[links[:, 0]], scores[links[:, 0], links[:, 1]][:, None]
    return ((rows > true_scores + 1e-6).sum(1) + 1 + (rows >= true_scores - 1e-6).sum(1)) / 2


def compute_csls(x, y, k):
    cosines = x @ y.T
    return 2 * cosines - cosines.topk(k, 1).values.mean(1)[:, None] - cosines.topk(k, 0).values.mean(0)


def compute_gat(encoder, adjacent):
    x, layers = encoder.table, []
    for scales, (as_row, as_column) in zip(encoder.scales, encoder.scoring, strict=True):
        x, heads = F.elu(x) if layers else x, []
        for w, a, b in zip(scales, as_row, as_column, strict=True):
            z = w * x
            e = torch.exp(-F.leaky_relu((z @ a)[:, None] + z @ b, 0.2)) * adjacent
            heads.append(e @ z / e.sum(1, keepdim=True))
        x = torch.stack(heads).mean(0)
        layers.append(x)
    return x


def compute_transformer(layer, tokens):
    """Return the hidden states and the confidences of `layer` for `tokens`, without dropout."""
    q, k, v = (f(tokens).unflatten(2, (layer.heads, -1)).transpose(1, 2) for f in (layer.query, layer.key, layer.value))
    beta = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1)
    hidden = layer.attention_norm(tokens + layer.output((beta @ v).transpose(1, 2).flatten(2)))
    hidden = layer.output_norm(hidden + layer.feed_forward(hidden))
    return hidden, (beta.sum((1, 2)) / (tokens.shape[1] * layer.heads) ** 0.5).softmax(1)


def assert_same_values_and_gradients(actual, expected, inputs, tolerance=1e-8):
    """Assert that `actual` equals `expected`, and so do their gradients with respect to `inputs`."""
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
    projection = torch.randn_like(actual)
    grads = [torch.autograd.grad((y * projection).sum(), inputs, materialize_grads=True) for y in (actual, expected)]
    assert any(grad.any() for grad in grads[1])
    torch.testing.assert_close(*grads, atol=tolerance, rtol=tolerance)
