"""Views: the named embeddings of a batch, which fusion modules provide and losses read."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor

from mmea.support.errors import MMEAError, unknown


class _NormalizeRows(torch.autograd.Function):
    """F.normalize in a third of the passes over memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = torch.where(length == 0, 0, 1 / length.clamp_min(1e-12))
        y = x * scale
        ctx.save_for_backward(y, scale)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        y, scale = ctx.saved_tensors
        return torch.addcmul(grad, y, torch.linalg.vecdot(grad, y)[..., None], value=-1).mul_(scale)


def unit(x: Tensor) -> Tensor:
    """Normalise the rows of `x` to unit length. A zero row stays zero and receives no gradient."""
    return _NormalizeRows.apply(x)


@attrs.frozen(eq=False)
class View:
    """An embedding of some entities. In a batch of links, all left ends come first, then the right ends.

    With `weights`, it is the concatenation of its parts, each at unit length times its weight. Keeping the parts
    apart lets the contrastive kernel reuse their similarities.
    """

    parts: tuple[Tensor, ...]
    weights: Tensor | None = None
    """[rows, parts], or [parts] for the same weights in every row."""
    present: Tensor | None = None
    """[rows]: which rows take part in fusion and losses. None means all."""
    detached: bool = False
    """Whether gradients stop at the parts, and so train the weights alone."""

    def __len__(self) -> int:
        return len(self.parts[0])

    @property
    def tensor(self) -> Tensor:
        """The embeddings as one tensor [rows, width]."""
        parts = [part.detach() if self.detached else part for part in self.parts]
        if self.weights is None:
            return parts[0]
        return torch.cat([unit(part) * self.weights[..., m, None] for m, part in enumerate(parts)], 1)

    @property
    def sides(self) -> tuple[Tensor, Tensor]:
        """The left and the right ends [links, width] of the links that are present at both."""
        left, right = self.among(self.linked).tensor.tensor_split(2)
        return left, right

    @property
    def linked(self) -> Tensor | None:
        """[links]: which links are present at both ends. None means all."""
        return None if self.present is None else self.present.view(2, -1).all(0)

    @property
    def trainable(self) -> bool:
        """Whether a gradient can flow to any part or weight."""
        weighted = self.weights is not None and self.weights.requires_grad
        return weighted or (not self.detached and any(part.requires_grad for part in self.parts))

    def among(self, links: Tensor | None) -> Self:
        """Return the view restricted to the boolean mask `links` [links]."""
        if links is None:
            return self
        rows = links.repeat(2)
        weights = self.weights[rows] if self.weights is not None and self.weights.ndim > 1 else self.weights
        return attrs.evolve(self, parts=tuple(part[rows] for part in self.parts), weights=weights, present=None)


def concatenate(embeddings: Mapping[str, View], weights: Tensor, detached: bool = False) -> View:
    """Concatenate `embeddings` under `weights`. A modality that a row lacks gets zero weight in that row."""
    if (present := presence(embeddings)) is not None:
        weights = weights * present
    return View(tuple(view.tensor for view in embeddings.values()), F.normalize(weights, dim=-1), detached=detached)


def presence(embeddings: Mapping[str, View]) -> Tensor | None:
    """Return the mask [rows, modalities] of the `embeddings` that are present in each row, or None if all are."""
    masks = [view.present for view in embeddings.values()]
    template = next((mask for mask in masks if mask is not None), None)
    return None if template is None else torch.stack([torch.ones_like(template) if m is None else m for m in masks], 1)


Provided = Tensor | View | Mapping[str, Tensor | View]
"""One view, or a family of them by modality."""


class Embeddings(dict[str, View]):
    """Each modality's embedding of some entities."""

    def __init__(self, views: Mapping[str, View], entities: Tensor) -> None:
        super().__init__(views)
        self.entities = entities
        """[rows]: the entity of each row, as an index across both graphs."""


class Views:
    """The views of a batch by name. Each is computed on first access.

    `embedding` is the family of the encoders' outputs; `embedding.image` is one member of it.
    """

    def __init__(
        self,
        entities: Tensor,
        factories: Mapping[str, Callable[[], Provided]],
        encode: Callable[[str, Tensor], Tensor],
        triples: Tensor | None = None,
    ) -> None:
        self.entities = entities
        self.triples = triples
        """[triples, 3], in a step over triples."""
        self.encode = encode
        """Embeds any entities in one modality, given its name and their indices."""
        self._factories = factories
        self._cache: dict[str, dict[str, View]] = {}

    def each(self, name: str) -> dict[str, View]:
        """Return the members of the family `name` by modality, or a single view under its own name."""
        family, _, member = name.partition(".")
        if family not in self._factories:
            raise unknown("losses", "view", family, self._factories)
        if family not in self._cache:
            provided = self._factories[family]()
            members = provided if isinstance(provided, Mapping) else {family: provided}
            self._cache[family] = {key: self._validate_view(family, view) for key, view in members.items()}
        views = self._cache[family]
        if member and member not in views:
            raise unknown(f"view {family}", "member", member, views)
        return {member: views[member]} if member else views

    def __getitem__(self, name: str) -> View:
        first, *others = self.each(name).values()
        if others:
            raise MMEAError(
                f"the view '{name}' is a family: name one member, as in '{name}.{next(iter(self.each(name)))}'"
            )
        return first

    def _validate_view(self, name: str, view: Tensor | View) -> View:
        view = view if isinstance(view, View) else View((view,))
        for part in view.parts:
            validate_shape(f"the view '{name}'", part, (len(self.entities), None))
        return view


def validate_shape(description: str, value: object, shape: tuple[int | None, ...]) -> None:
    """Raise an error about `description` unless `value` is a tensor of `shape`, in which None matches any size."""
    if not isinstance(value, Tensor):
        actual = f"is a {type(value).__name__}"
    elif value.ndim != len(shape) or any(size not in (None, value.shape[axis]) for axis, size in enumerate(shape)):
        actual = f"has the shape {list(value.shape)}"
    else:
        return
    expected = ", ".join("any" if size is None else str(size) for size in shape)
    raise MMEAError(f"{description} {actual}, but must be a tensor of the shape [{expected}]")
