"""Gauss modality noise masking."""

from collections.abc import Callable

import torch
from torch import Tensor

from mmea import Augmentation, Context, Moment, share


class GaussianNoise(Augmentation):
    """For an epoch, the input x of some entities becomes (1 - amount) x + amount (mean + deviation * z).

    z is standard normal. The mean and the deviation are each coordinate's, over the entities' inputs.

    Args:
        chance: The probability that an entity is noisy: the paper's rho.
        amount: The fraction of noise in a noisy input: the paper's epsilon.
        real_only: Leave the entities that lack the modality out of the mean and the deviation.
    """

    chance: float = share(default=0.2)
    amount: float = share(default=0.7)
    real_only: bool = False

    def setup(self, modality: str, read: Callable[[Tensor], Tensor], context: Context) -> None:
        """Compute the statistics of the input of `modality`, which `read` returns."""
        self.read = read
        self.all_entities = torch.arange(len(context.pair), device=context.device)
        present = torch.tensor(context.features[modality].present, device=context.device)
        self.reference_entities = self.all_entities[present] if self.real_only else self.all_entities
        self.is_trainable_input = read(self.all_entities[:1]).requires_grad
        self.update_statistics()

    @torch.no_grad()
    def update_statistics(self) -> None:
        """Compute the mean and the deviation [input width] of the current input."""
        rows = self.read(self.reference_entities)
        self.mean = rows.mean(0)
        self.deviation = (rows - self.mean).square_().mean(0).sqrt()

    def begin_epoch(self, moment: Moment) -> None:
        """Draw this epoch's noisy entities and their noise [noisy entities, input width]."""
        if self.is_trainable_input:
            self.update_statistics()
        self.is_noisy = torch.rand(len(self.all_entities), device=self.all_entities.device) < self.chance
        self.noise_indices = self.is_noisy.cumsum(0) - 1
        z = self.mean.new_empty(int(self.is_noisy.sum()), len(self.mean)).normal_()
        self.noise = self.mean + self.deviation * z

    def forward(self, rows: Tensor, entities: Tensor) -> Tensor:
        """Mix this epoch's noise into the input `rows` of `entities`."""
        noisy_rows = self.is_noisy[entities].nonzero()[:, 0]
        mixed = rows.index_select(0, noisy_rows).lerp(self.noise[self.noise_indices[entities[noisy_rows]]], self.amount)
        return rows.index_copy(0, noisy_rows, mixed)
