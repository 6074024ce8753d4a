"""A small component of each of the five kinds."""

from collections.abc import Mapping

import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import mmea


class Perceptron(mmea.Encoder):
    """A two-layer perceptron over fixed input features.

    Args:
        inner: The hidden layer's width.
    """

    inner: int = mmea.positive(default=128)

    def setup(self, features: mmea.Features, context: mmea.Context) -> None:
        """Store `features` on the device of `context`, and create the layers."""
        values = features.values.toarray() if sp.issparse(features.values) else features.values
        self.vectors = torch.as_tensor(values, device=context.device)
        self.layers = nn.Sequential(
            nn.Linear(features.width, self.inner), nn.GELU(), nn.Linear(self.inner, context.width)
        )

    def forward(self, entities: Tensor) -> Tensor:
        """Return the embeddings of `entities`."""
        return self.layers(self.vectors[entities])


class Placeholder(mmea.Imputer):
    """One learned vector for every entity that lacks the modality."""

    def setup(self, modality: str, context: mmea.Context) -> None:
        """Create the placeholder vector, with the embedding width of `context`."""
        self.vector = nn.Parameter(torch.randn(context.width) / context.width**0.5)

    def forward(self, own: Tensor, others: Mapping[str, Tensor], present: Tensor) -> mmea.View:
        """Return the embeddings `own`, with the placeholder in the rows where `present` is false."""
        return mmea.View((torch.where(present[:, None], own, self.vector),))


class Gate(mmea.Fusion):
    """The concatenation of the modalities, each weighted by a linear gate on its own embedding."""

    def setup(self, context: mmea.Context) -> None:
        """Create a gate for each modality of `context`."""
        self.gates = nn.ModuleDict({name: nn.Linear(context.width, 1) for name in context.modalities})

    def forward(self, embeddings: Mapping[str, mmea.View]) -> dict[str, mmea.View]:
        """Return the view `joint`: the concatenation of `embeddings`, weighted by the softmax of the gates."""
        logits = torch.cat([self.gates[name](mmea.unit(view.tensor)) for name, view in embeddings.items()], 1)
        return {"joint": mmea.concatenate(embeddings, logits.softmax(1))}


class Pull(mmea.Loss):
    """The cosine distance between linked entities."""

    def forward(self, views: mmea.Views) -> mmea.Terms:
        """Return the mean cosine distance between linked entities in the joint view of `views`."""
        return {"pull": 1 - F.cosine_similarity(*views["joint"].sides).mean()}


class Restarts(mmea.Schedule):
    """A schedule that splits each stage into cycles, each with a new optimiser.

    Args:
        cycles: The number of cycles per stage.
    """

    cycles: int = mmea.positive(default=2)

    def plan(self, stages: Mapping[str, mmea.Stage]) -> Mapping[str, mmea.Stage]:
        """Split each of `stages` into `cycles` equal stages."""
        return {
            f"{name}, cycle {cycle + 1}": stage.changed(epochs=max(1, stage.epochs // self.cycles))
            for name, stage in stages.items()
            for cycle in range(self.cycles)
        }
