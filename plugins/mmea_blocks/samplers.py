"""Samplers of entities and of triples."""

import torch
from torch import Tensor

from mmea import Batch, Context, Links, Sampler


class Entities(Sampler):
    """A pass over the entities. A batch holds equally many of each graph, paired at random.

    An epoch takes all of the smaller graph's, and as many of the larger one's.
    """

    def items(self, links: Links, context: Context) -> Tensor:
        """Return random pairs [entities, 2] of a left and a right entity."""
        return torch.stack(
            [torch.randperm(size, device="cpu")[: min(context.pair.sizes)] for size in context.pair.sizes], 1
        )

    def batch(self, items: Tensor, links: Tensor) -> Batch:
        """Return the pairs `items` as a batch that is marked as unlinked."""
        return Batch(items, linked=False)


class Triples(Sampler):
    """A pass over both graphs' triples, which losses find in `views.triples`. Each step has a batch of links too.

    Args:
        copies: Copy each triple of a linked entity to its counterpart.
    """

    copies: bool = False

    def items(self, links: Links, context: Context) -> Tensor:
        """Return both graphs' triples, with `copies` also those copied across `links`."""
        return torch.from_numpy(context.triples(links if self.copies else None))

    def batch(self, items: Tensor, links: Tensor) -> Batch:
        """Return a batch of `links` with the triples `items`."""
        return Batch(links, triples=items)
