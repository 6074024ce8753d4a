"""Entity-level modality alignment: one Transformer layer over an entity's modalities (Eq. 4 to 11)."""

from collections.abc import Callable, Mapping

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmea import Context, Fusion, MMEAError, Provided, View, concatenate, not_negative, positive, presence, rounded

MASKED_LOGIT = -1e9


class Transformer(Fusion):
    """Self-attention over an entity's modalities (Eq. 4 to 11).

    It provides `confidence`, the attention that each modality receives; `entity_joint`, the modalities concatenated
    under those weights; and `hidden`, the layer's output for each modality.

    Args:
        heads: Attention heads.
        inner: The width of the feed-forward part; 0 leaves it out.
        dropout: The dropout probability of the attention and of both residual branches.
        joint: Also provide `entity_joint` as `joint`, to match by, as MEAformer does.
    """

    heads: int = positive(default=1)
    inner: int = not_negative(default=400)
    dropout: float = attrs.field(default=0.1, validator=[attrs.validators.ge(0), attrs.validators.lt(1)])
    joint: bool = False

    def provides(self) -> list[str]:
        """Return the names of the entity-level views."""
        return ["confidence", "hidden", "entity_joint", *["joint"] * self.joint]

    def setup(self, context: Context) -> None:
        """Create the attention and feed-forward layers."""
        width = context.width
        if width % self.heads:
            raise MMEAError(f"the transformer's {self.heads} heads do not divide the width, {width}")
        self.query, self.value, self.output = (nn.Linear(width, width) for _ in range(3))
        self.key = nn.Linear(width, width, bias=False)  # a bias would shift all of a query's logits alike
        self.attention_norm = nn.LayerNorm(width, eps=1e-12)
        if self.inner:
            self.feed_forward = nn.Sequential(nn.Linear(width, self.inner), nn.GELU(), nn.Linear(self.inner, width))
            self.output_norm = nn.LayerNorm(width, eps=1e-12)

    def forward(self, embeddings: Mapping[str, View]) -> dict[str, Provided | Callable[[], Provided]]:
        """Return the entity-level views of `embeddings`. `hidden` is computed on first use."""
        tokens = torch.stack([view.tensor for view in embeddings.values()], 1)  # [entities, modalities, width]
        present = presence(embeddings)
        attention = self.compute_attention(tokens, present)
        confidence = self.compute_confidence(attention, present)
        joint = concatenate(embeddings, confidence)

        def split_by_modality(x: Tensor) -> dict[str, View]:
            return {
                name: View((part,), present=view.present)
                for (name, view), part in zip(embeddings.items(), x.unbind(1), strict=True)
            }

        return {
            "confidence": split_by_modality(confidence[..., None]),
            "hidden": lambda: split_by_modality(self.compute_hidden_states(tokens, attention)),
            "entity_joint": joint,
            "joint": joint,
        }

    def compute_attention(self, tokens: Tensor, present: Tensor | None) -> Tensor:
        """Return the attention [entities, query modality, heads, key modality] among `tokens` (Eq. 7)."""
        query, key = (layer.weight.unflatten(0, (self.heads, -1)) for layer in (self.query, self.key))
        # (Q h_m) . (K h_j) = (K^T Q h_m) . h_j, which saves one product with the tokens.
        key = key.mT / key.shape[1] ** 0.5
        queries = rounded(
            F.linear, tokens, (key @ query).flatten(0, 1), (key @ self.query.bias.view(self.heads, -1, 1)).flatten()
        )
        logits = queries.view(len(tokens), -1, tokens.shape[2]) @ tokens.mT
        logits = logits if present is None else logits.masked_fill(~present[:, None], MASKED_LOGIT)
        weights = logits.softmax(-1).unflatten(1, (-1, self.heads))
        return F.dropout(weights, self.dropout, self.training)

    def compute_confidence(self, attention: Tensor, present: Tensor | None) -> Tensor:
        """Return the confidence [entities, modalities] from the `attention` that each modality receives (Eq. 11).

        The attention that a modality gives always sums to 1, and so carries no information.
        """
        if present is None:
            return (attention.sum((1, 2)) / (attention.shape[1] * self.heads) ** 0.5).softmax(1)
        received = (attention * present[:, :, None, None]).sum((1, 2))
        scale = (present.sum(1, keepdim=True).clamp_min(1) * self.heads) ** 0.5
        return (received / scale).masked_fill(~present, MASKED_LOGIT).softmax(1)

    def compute_hidden_states(self, tokens: Tensor, attention: Tensor) -> Tensor:
        """Return the layer's output [entities, modalities, width] for `tokens` (Eq. 5, 6 and 8 to 10)."""
        # Likewise the value and output maps are one, since attention mixes tokens and not coordinates.
        value = self.value.weight.unflatten(0, (self.heads, -1))
        output = self.output.weight.unflatten(1, (self.heads, -1)).transpose(0, 1)
        values = rounded(
            F.linear,
            tokens,
            (output @ value).flatten(0, 1),
            (output @ self.value.bias.view(self.heads, -1, 1)).flatten(),
        )
        mixed = torch.baddbmm(self.output.bias, attention.mT.flatten(2), values.view(len(tokens), -1, tokens.shape[2]))
        hidden = self.attention_norm(self.add_residual(tokens, mixed))
        return self.output_norm(self.add_residual(hidden, rounded(self.feed_forward, hidden))) if self.inner else hidden

    def add_residual(self, x: Tensor, branch: Tensor) -> Tensor:
        """Return `x + dropout(branch)`. Using 16 random bits per element is many times faster than torch's dropout."""
        if not (self.training and self.dropout):
            return x + branch
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64, device=x.device).random_(-(2**63), None)
        keep_mask = draws.view(torch.int16)[: x.numel()].view_as(x).to(x.dtype).ge_(round(self.dropout * 2**16) - 2**15)
        return torch.addcmul(x, branch, keep_mask, value=1 / (1 - self.dropout))
