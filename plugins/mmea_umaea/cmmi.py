"""Circularly missing modality imagination (Eq. 16 to 21)."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmea import (
    Context,
    Features,
    GraphPair,
    Imputer,
    InBatch,
    MMEAError,
    Terms,
    View,
    distillation,
    info_nce,
    not_negative,
    positive,
    rounded,
    unit,
)


class CMMI(Imputer):
    """A variational autoencoder of the other modalities, whose latent vector replaces the missing one.

    Args:
        start: The imputer that fills the input, for the stages in which this one is off.
        inner: The width of a hidden ReLU layer in encoder and decoder; 0 for none.
        own_scale: The weight of reconstructing the real embedding of this modality.
        hybrid_scale: The weight of reconstructing the other modalities.
        kl_scale: The weight of the KL divergence from a standard normal (Eq. 19).
        similarity_scale: The weight of distilling the other modalities' similarities (Eq. 20).
        contrast_scale: The weight of a contrastive loss on the imagined vectors, which the authors' release adds.
        temperature: The temperature of the distillation and contrastive terms.
    """

    start: Imputer | None = None
    inner: int = not_negative(default=0)
    own_scale: float = not_negative(default=10.0)
    hybrid_scale: float = not_negative(default=1.0)
    kl_scale: float = not_negative(default=0.01)
    similarity_scale: float = not_negative(default=1.0)
    contrast_scale: float = not_negative(default=0.0)
    temperature: float = positive(default=0.1)

    def fill(self, features: Features, pair: GraphPair) -> Features:
        """Fill the missing rows of `features` with the imputer `start`, if there is one."""
        return self.start.fill(features, pair) if self.start else features

    def setup(self, modality: str, context: Context) -> None:
        """Create the encoder and the decoder that imagine `modality`."""
        width = context.width
        hybrid_width = width * (len(context.modalities) - 1)
        if not hybrid_width:
            raise MMEAError(f"imputers.{modality}: CMMI imagines a modality from the others, and there are none")
        self.encoder = self.build_mlp(hybrid_width, 2 * width)
        self.decoder = self.build_mlp(width, hybrid_width)

    def build_mlp(self, input_width: int, output_width: int) -> nn.Module:
        """Return a map from `input_width` to `output_width`, with a hidden layer if `inner` is not 0."""
        if not self.inner:
            return nn.Linear(input_width, output_width)
        return nn.Sequential(nn.Linear(input_width, self.inner), nn.ReLU(), nn.Linear(self.inner, output_width))

    def concatenate_others(self, others: Mapping[str, Tensor]) -> Tensor:
        """Return the hybrid feature [rows, other modalities x width] of the embeddings `others`."""
        return torch.cat([_standardize_rows(embedding) for embedding in others.values()], 1)

    def sample_latent(self, hybrid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode `hybrid` into the imagined vector, its mean and its log-variance, each [rows, width] (Eq. 16, 17).

        In evaluation, the imagined vector is the mean.
        """
        mean, log_variance = rounded(self.encoder, hybrid).chunk(2, 1)
        sample = mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean
        return sample, mean, log_variance

    def forward(self, own: Tensor, others: Mapping[str, Tensor], present: Tensor) -> View:
        """Replace the rows of `own` [rows, width] that are not `present` by vectors imagined from `others`."""
        missing = (~present).nonzero()[:, 0]
        imagined, _, _ = self.sample_latent(
            self.concatenate_others({name: x.index_select(0, missing) for name, x in others.items()})
        )
        # Keep the norm of the replaced vector, which is the scale that the Transformer was trained on.
        return View((own.index_copy(0, missing, unit(imagined) * own.detach()[missing].norm(dim=1, keepdim=True)),))

    def terms(self, own: Tensor, others: Mapping[str, Tensor], present: Tensor) -> Terms:
        """Return the terms of Eq. 21. Reconstruction and KL use only the rows that are `present`."""
        hybrid = self.concatenate_others(others)
        imagined, mean, log_variance = self.sample_latent(hybrid)
        link_weights = own.new_ones(len(own) // 2)
        view = View((imagined,))
        terms: dict[str, Tensor | InBatch] = {}
        if self.similarity_scale:  # Eq. 20
            terms["similarity"] = distillation(
                view, View((hybrid,)), self.temperature, self.similarity_scale * link_weights
            )
        if self.contrast_scale:
            terms["contrast"] = info_nce(view, self.temperature, self.contrast_scale * link_weights)
        if len(present_rows := present.nonzero()[:, 0]):  # indexed once, as each boolean mask synchronises a GPU
            own, hybrid, imagined, mean, log_variance = (
                x.index_select(0, present_rows) for x in (own, hybrid, imagined, mean, log_variance)
            )
            # Reconstruction of this modality, and of the others from the imagined vector.
            terms["own"] = self.own_scale * F.l1_loss(imagined, _standardize_rows(own))
            terms["hybrid"] = self.hybrid_scale * F.l1_loss(rounded(self.decoder, imagined), hybrid)
            # Eq. 19
            terms["kl"] = self.kl_scale * (mean**2 + log_variance.exp() - log_variance - 1).mean() / 2
        return terms


def _standardize_rows(x: Tensor) -> Tensor:
    """Scale each row of `x` to a mean square of 1, the scale of the standard normal prior."""
    return unit(x) * x.shape[1] ** 0.5
