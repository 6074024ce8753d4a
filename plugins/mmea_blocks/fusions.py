"""Fusion by concatenation."""

import math
from collections.abc import Mapping

import attrs
import torch
from torch import nn

from mmea import Context, Fusion, View, concatenate


class Concatenation(Fusion):
    """The concatenation of the modalities, each at unit length times a global weight (UMAEA, Eq. 1).

    Args:
        learned: Whether the weights are a softmax of learned scalars, or constant.
        start: The initial weights of some modalities. The others have 1.
        detached: Let losses on the joint embedding train the weights alone, as in EVA.
    """

    learned: bool = True
    start: dict[str, float] = attrs.field(
        factory=dict, validator=attrs.validators.deep_mapping(attrs.validators.instance_of(str), attrs.validators.gt(0))
    )
    detached: bool = False

    def mentions(self) -> list[str]:
        """Return the modalities that have an initial weight."""
        return list(self.start)

    def setup(self, context: Context) -> None:
        """Create one logit for each modality in `context`."""
        logits = torch.tensor([math.log(self.start.get(name, 1)) for name in context.modalities])
        self.logits = nn.Parameter(logits) if self.learned else nn.Buffer(logits)

    def forward(self, embeddings: Mapping[str, View]) -> dict[str, View]:
        """Return the view `joint` [entities, modalities x width] of `embeddings`."""
        return {"joint": concatenate(embeddings, self.logits.softmax(0), self.detached)}
