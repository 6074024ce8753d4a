"""MSNEA's losses (Chen et al., KDD 2022)."""

from collections.abc import Sequence
from typing import Any

import attrs
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from mmea import Context, Loss, Terms, Views, positive, rounded, unit

RESAMPLE_COUNT = 9


class InnerProduct(Loss):
    """With inner products S of a batch's n links: (sum_{i != j} S_ij^2 + sum_i max(0, margin - S_ii)^2) / n^2.

    Args:
        view: The view to align. A family, such as `embedding`, gives a term for each modality.
        margin: The target inner product of a link's ends.
        raw: Members of the family that are not scaled to unit length first.
    """

    view: str = "joint"
    margin: float = positive(default=2.0)
    raw: list[str] = attrs.field(factory=list)

    def needs(self) -> Sequence[str]:
        """Return the name of the aligned view."""
        return [self.view]

    def forward(self, views: Views) -> Terms:
        """Return one term for each member of the aligned view in `views`."""
        terms = {}
        for name, view in views.each(self.view).items():
            left, right = view.sides if name in self.raw else map(unit, view.sides)
            positives = torch.linalg.vecdot(left, right)
            # The sum of all S_ij^2 is <L^T L, R^T R>, which needs no links x links matrix.
            negative_squares = (GramMatrix.apply(left) * GramMatrix.apply(right)).sum() - positives.square().sum()
            terms[name] = (negative_squares + (self.margin - positives).relu().square().sum()) / max(len(left), 1) ** 2
        return terms


class GramMatrix(torch.autograd.Function):
    """x^T x, whose backward pass needs one product and not two."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        """Return `x.T @ x`."""
        ctx.save_for_backward(x)
        return x.T @ x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        """Return the gradient of x, given the gradient `grad` of the Gram matrix."""
        return ctx.saved_tensors[0] @ (grad + grad.T)


class Translation(Loss):
    """TransE's margin loss, summed over a step's triples, each against a corrupted one.

    A step over links has none, and draws as many as it has links. They include the seeds' triples, copied across.

    Args:
        modality: The modality whose embeddings are translated.
        also: Modalities of fixed vectors that are translated too, by the same relations, each through an affine map
            of its own. This is how images shape the structure.
        margin: By how much a true triple's squared distance must be the smaller.
    """

    modality: str = "structure"
    also: list[str] = attrs.field(factory=lambda: ["image"])
    margin: float = positive(default=1.0)

    def needs(self) -> Sequence[str]:
        """Return the view of the translated modality."""
        return [f"embedding.{self.modality}"]

    def inputs(self) -> set[str]:
        """Declare that the structure and the relations are read."""
        return {"structure", "relations"}

    def setup(self, context: Context) -> None:
        """Create the relation embeddings [relations, width] and an affine map for each modality in `also`."""
        pair = context.pair
        self.sizes = pair.sizes
        self.left_relation_count = len(pair.left.relations)
        self.relations = nn.Parameter(torch.empty(sum(len(g.relations) for g in pair.graphs), context.width))
        nn.init.xavier_normal_(self.relations)
        self.triples = torch.as_tensor(context.triples(context.seeds), device=context.device)
        self.known_keys = self.encode_triples(self.triples).sort().values
        inputs = {name: f.values for name, f in context.features.items() if name in self.also}
        self.vectors: dict[str, Any] = {
            name: x if sp.issparse(x) else torch.as_tensor(x, device=context.device) for name, x in inputs.items()
        }
        self.maps = nn.ModuleDict({name: nn.Linear(x.shape[1], context.width) for name, x in inputs.items()})

    def encode_triples(self, triples: Tensor) -> Tensor:
        """Return a unique integer key for each of `triples`."""
        return (triples[:, 0] * len(self.relations) + triples[:, 1]) * sum(self.sizes) + triples[:, 2]

    def corrupt_triples(self, triples: Tensor) -> Tensor:
        """Return a negative sample for each of `triples`, resampling those that are known triples."""
        corrupted = self.replace_random_end(triples)
        known_indices = self.is_known_triple(corrupted).nonzero()[:, 0]
        # All further draws at once, of which each triple takes its first unknown one.
        draws = self.replace_random_end(triples[known_indices].repeat(RESAMPLE_COUNT, 1))
        first_unknown = self.is_known_triple(draws).view(RESAMPLE_COUNT, -1).byte().argmin(0)
        return corrupted.index_copy_(
            0,
            known_indices,
            draws[first_unknown * len(known_indices) + torch.arange(len(known_indices), device=known_indices.device)],
        )

    def replace_random_end(self, triples: Tensor) -> Tensor:
        """Replace the head or the tail of each of `triples` by a random entity of the same graph."""
        end, draw = torch.randint(2**62, (2, len(triples), 1), device=triples.device)
        left, right = self.sizes
        entity = torch.where(triples[:, 1:2] < self.left_relation_count, draw % left, left + draw % right)
        return triples.scatter(1, end % 2 * 2, entity)

    def is_known_triple(self, triples: Tensor) -> Tensor:
        """Return the mask of `triples` that occur in the training triples."""
        keys = self.encode_triples(triples)
        return self.known_keys[torch.searchsorted(self.known_keys, keys).clamp(max=len(self.known_keys) - 1)] == keys

    def forward(self, views: Views) -> Terms:
        """Return the margin loss on `views.triples` for each translated modality."""
        if not len(self.triples):
            return {}
        if (triples := views.triples) is None:
            indices = torch.randint(len(self.triples), (len(views.entities) // 2,), device=self.triples.device)
            triples = self.triples[indices]
        samples = torch.stack([triples, self.corrupt_triples(triples)])  # [positive or negative, triples, 3]
        entities, ends = samples[..., ::2].permute(2, 0, 1).unique(return_inverse=True)
        embeddings = {self.modality: views.encode(self.modality, entities)}
        for name, x in self.vectors.items():
            rows = torch.tensor(x[entities.cpu().numpy()].toarray()) if sp.issparse(x) else x.index_select(0, entities)
            embeddings[name] = rounded(self.maps[name], unit(rows.to(self.relations)))
        relations = unit(self.relations).index_select(0, triples[:, 1])  # [triples, width]
        terms = {}
        for name, embedding in embeddings.items():
            head, tail = unit(embedding).index_select(0, ends.flatten()).unflatten(0, ends.shape)
            positive_distances, negative_distances = (head + relations - tail).square().sum(2)
            terms[name] = (self.margin + positive_distances - negative_distances).relu().sum()
        return terms
