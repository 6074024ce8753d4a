"""Samplers, which define the items and batches of an epoch."""

import attrs
import torch
from torch import Tensor

from mmea.core.component import Component, positive
from mmea.graphs.model.graph import Links
from mmea.training.parts import Context


@attrs.frozen(eq=False)
class Batch:
    """The input of one training step."""

    pairs: Tensor
    """[pairs, 2]: a row of the left graph and a row of the right graph. The step's views embed these."""
    linked: bool = True
    """Whether each pair is a link. Imputers are trained only on links."""
    triples: Tensor | None = None
    """[triples, 3], numbered as by `Context.triples`."""


class Sampler(Component):
    """A pass over the training links. Subclasses iterate over other items.

    Args:
        losses: The names of the losses that its steps compute; null for all that the stage enables.
        batch_size: Items in a step; by default the stage's.
        steps: The maximum number of steps in an epoch, which then covers a random subset of the items.
    """

    kind = "sampler"
    losses: list[str] | None = None
    batch_size: int | None = positive(default=None)
    steps: int | None = positive(default=None)

    def items(self, links: Links, context: Context) -> Tensor:
        """Return this epoch's items, one per row, given the training `links`. The trainer shuffles and splits them."""
        return torch.tensor(links, device="cpu")

    def batch(self, items: Tensor, links: Tensor) -> Batch:
        """Build the batch for `items`. `links` holds up to the stage's `batch_size` training links."""
        return Batch(items)

    def computes(self, loss: str) -> bool:
        """Return whether this pass computes the loss named `loss`."""
        return self.losses is None or loss in self.losses
