"""The kinds of component that a trained model is made of.

Each is built from its options alone. `setup` then creates its parameters, once the data is known.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mmea.core.component import Component, not_negative
from mmea.graphs.model.graph import Features, GraphPair, Indices, Links
from mmea.matching.matcher import Matcher, State, Task
from mmea.matching.scores import Scores
from mmea.training.kernels.contrastive import InBatch
from mmea.training.kernels.sparse import Backend
from mmea.training.views import Embeddings, Provided, View, Views

Terms = Mapping[str, Tensor | InBatch]
"""Loss terms by name: scalars, or in-batch terms that the core computes together."""


@attrs.frozen(eq=False)
class Context:
    """The data available to a part during `setup`. Entity indices span both graphs, the left one first."""

    pair: GraphPair
    seeds: Links
    """The links that training starts with, as the schedule chose them."""
    features: Mapping[str, Features]
    """Each modality's input, after its imputer's `fill`."""
    width: int
    backend: Backend
    device: torch.device
    """The device for constant inputs. The core moves parameters and buffers there."""

    @property
    def modalities(self) -> list[str]:
        """The names of the modalities that the data has."""
        return list(self.features)

    def triples(self, across: Links | None = None) -> Indices:
        """Return both graphs' triples [triples, 3], with the right graph's entities and relations offset.

        Each triple of an entity in the links `across` is repeated with the entity replaced by its counterpart.
        """
        left, right = self.pair.graphs
        offsets = np.array([len(left), len(left.relations), len(left)])
        originals = np.concatenate([left.triples, right.triples + offsets])
        blocks = [originals]
        if across is not None:
            endpoints = across + np.array([0, len(left)])
            counterparts = np.full(len(self.pair), -1)
            counterparts[endpoints] = endpoints[:, ::-1]
            for column in (0, 2):
                copies = originals[counterparts[originals[:, column]] >= 0]
                copies[:, column] = counterparts[copies[:, column]]
                blocks.append(copies)
        return np.concatenate(blocks)


@attrs.frozen(eq=False)
class Moment:
    """The training progress at the start of a stage or an epoch."""

    stage: str
    epoch: int
    """The epoch within the stage, counted from 1."""
    elapsed: float
    """The stage's finished epochs in the recipe's units, before `epoch_scale` is applied."""
    links: Links
    """The current training links."""
    encode: Callable[[str], Tensor]
    """Returns the current embeddings [entities, width] of all entities in one modality."""


class Part(Component, nn.Module):
    """A component with parameters. Checkpoints keep those, and any state that it holds in an `nn.Buffer`."""

    def mentions(self) -> Sequence[str]:
        """Return the modality names in this part's options, for the recipe to validate."""
        return ()

    def begin_stage(self, moment: Moment) -> None:
        """Prepare for the stage that starts at `moment`. Runs seeded and without gradients."""

    def begin_epoch(self, moment: Moment) -> None:
        """Prepare for the epoch that starts at `moment`. Runs seeded and without gradients."""


class Encoder(Part, ABC):
    """Embeds one modality."""

    kind = "encoder"

    @abstractmethod
    def setup(self, features: Features, context: Context) -> None:
        """Create the parameters for the modality's `features`."""

    @abstractmethod
    def forward(self, entities: Tensor) -> Tensor:
        """Return the embeddings [entities, context.width] of `entities`."""

    def read(self, entities: Tensor) -> Tensor:
        """Return the input [entities, any] of `entities`. To support augmentation, define it and call `augmented`."""
        raise NotImplementedError

    @property
    def augmenting(self) -> bool:
        """Whether an augmentation is active."""
        return self.training and vars(self).get("_augmentation") is not None

    def augmented(self, rows: Tensor, entities: Tensor) -> Tensor:
        """Apply the active augmentation, if any, to the input `rows` of `entities`."""
        return vars(self)["_augmentation"](rows, entities) if self.augmenting else rows


class Augmentation(Part, ABC):
    """Transforms an encoder's input during training, and never during evaluation."""

    kind = "augmentation"

    def setup(self, modality: str, read: Callable[[Tensor], Tensor], context: Context) -> None:
        """Create the state for `modality`. `read` returns the original input of any entities."""

    @abstractmethod
    def forward(self, rows: Tensor, entities: Tensor) -> Tensor:
        """Return the replacement for the input `rows` [entities, any] of `entities`."""


class Imputer(Part):
    """Imputes a missing modality in its input, its embedding, or both."""

    kind = "imputer"

    def fill(self, features: Features, pair: GraphPair) -> Features:
        """Return `features` with the missing rows filled and `present` unchanged. Runs once, before training."""
        return features

    def setup(self, modality: str, context: Context) -> None:
        """Create the parameters for imputing `modality`."""

    def forward(self, own: Tensor, others: Mapping[str, Tensor], present: Tensor) -> View:
        """Impute the rows of the embedding `own` [rows, width] that are not `present`, from the `others`."""
        return View((own,))

    def terms(self, own: Tensor, others: Mapping[str, Tensor], present: Tensor) -> Terms:
        """Return the imputer's loss terms for a batch of links. The arguments are those of `forward`."""
        return {}


class Fusion(Part, ABC):
    """Combines the modalities' embeddings into views. Entities are matched by the view `joint`."""

    kind = "fusion"
    rescaled: ClassVar[bool] = True
    """Whether `joint` is normalised to unit length for the matcher."""

    def provides(self) -> Sequence[str]:
        """Return the names of the views that `forward` returns."""
        return ("joint",)

    def setup(self, context: Context) -> None:
        """Create the parameters for the modalities in `context`."""

    @abstractmethod
    def forward(self, embeddings: Embeddings) -> Mapping[str, Provided | Callable[[], Provided]]:
        """Return the views of `embeddings` by name. A view given as a function is computed on first use."""


class Loss(Part, ABC):
    """Turns the views of a batch into named terms.

    Args:
        scale: The multiplier of its combined terms.
        weighting: The entry of `weightings` that combines its terms. By default they are added up.
    """

    kind = "loss"
    scale: float = not_negative(default=1.0)
    weighting: str | None = None

    def needs(self) -> Sequence[str]:
        """Return the names of the required views. A recipe that lacks one fails before any data is read."""
        return ("joint",)

    def setup(self, context: Context) -> None:
        """Create any parameters and constant inputs from `context`."""

    @abstractmethod
    def forward(self, views: Views) -> Terms:
        """Return the named loss terms for the batch's `views`."""


class Weighting(Part, ABC):
    """Combines named terms into one number. It may be given any subset of the names."""

    kind = "weighting"

    def setup(self, names: Sequence[str]) -> None:
        """Create the parameters for the terms called `names`."""

    @abstractmethod
    def forward(self, terms: Mapping[str, Tensor]) -> Tensor:
        """Combine `terms` into a scalar."""


class EmbeddingMatcher(Matcher):
    """A matcher that needs the joint embeddings alone, and so can be swapped on a finished run."""

    def needs_embeddings(self) -> bool:
        """Return True, as the recipe must train encoders for this matcher."""
        return True

    def fit(self, task: Task, embeddings: tuple[NDArray[np.float32], NDArray[np.float32]] | None) -> State:
        """Return both graphs' `embeddings` as the state."""
        return {"left": embeddings[0], "right": embeddings[1]} if embeddings else {}

    def score(self, state: State, left: Indices, right: Indices, device: torch.device) -> Scores:
        """Score the entities `left` against `right` by their embeddings in `state`."""
        x, y = (torch.from_numpy(state[side][rows]).to(device) for side, rows in (("left", left), ("right", right)))
        return self.compare(x, y)

    @abstractmethod
    def compare(self, left: Tensor, right: Tensor) -> Scores:
        """Score the joint embeddings `left` [rows, width] against `right` [columns, width]."""
