"""Weightings, which combine loss terms."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from mmea import Weighting


class Sum(Weighting):
    """The plain sum."""

    def forward(self, terms: Mapping[str, Tensor]) -> Tensor:
        """Return the sum of `terms`."""
        return torch.stack(list(terms.values())).sum()


class LearnedWeighting(Weighting):
    """A weighting with a learned scalar for each name."""

    initial_value: ClassVar[float]

    def setup(self, names: Sequence[str]) -> None:
        """Create one scalar for each of `names`."""
        self.names = list(names)
        self.scalars = nn.Parameter(torch.full((len(names),), self.initial_value))

    def stack_with_scalars(self, terms: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the values of `terms` and their scalars, each [terms]."""
        return torch.stack(list(terms.values())), torch.stack([self.scalars[self.names.index(n)] for n in terms])


class Uncertainty(LearnedWeighting):
    """The sum of exp(-s) L + s, with a learned s for each term, starting at 0."""

    initial_value: ClassVar[float] = 0.0

    def forward(self, terms: Mapping[str, Tensor]) -> Tensor:
        """Return the weighted sum of `terms`."""
        losses, s = self.stack_with_scalars(terms)
        return (losses * (-s).exp() + s).sum()


class Automatic(LearnedWeighting):
    """The sum of L / (2 p^2) + log(1 + p^2), with a learned p for each term, starting at 1."""

    initial_value: ClassVar[float] = 1.0

    def forward(self, terms: Mapping[str, Tensor]) -> Tensor:
        """Return the weighted sum of `terms`."""
        losses, p = self.stack_with_scalars(terms)
        return (losses / (2 * p**2) + (p**2).log1p()).sum()
