"""Encoders of the graph's structure, and of fixed vectors."""

import math
from typing import Any, Literal, cast

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmea import Context, Edges, Encoder, Features, MMEAError, positive, rounded

Initialisation = Literal["default", "xavier"]
LEAKY_RELU_SLOPE = 0.2


def _create_entity_table(context: Context, initialisation: Initialisation) -> nn.Parameter:
    """Return a trainable embedding table [entities, width], drawn according to `initialisation`."""
    entity_count = len(context.pair)
    width = context.width
    deviation = (2 / (entity_count + width)) ** 0.5 if initialisation == "xavier" else entity_count**-0.5
    return nn.Parameter(torch.randn(entity_count, width).mul_(deviation))


def _get_adjacency(features: Features, encoder_name: str) -> sp.csr_array:
    """Return the adjacency matrix in `features`, or raise an error that names `encoder_name`."""
    matrix = features.values
    if not sp.issparse(matrix) or matrix.shape[0] != matrix.shape[1] or not matrix.diagonal().all():
        raise MMEAError(f"the {encoder_name} encoder needs a graph with self loops as its input, as `adjacency` gives")
    return matrix


class GraphEncoder(Encoder):
    """Aggregates a trainable embedding for each entity over its neighbours.

    Args:
        layers: Hops of aggregation.
        fanout: While training, use a random sample of about this many of an entity's neighbours. By default all.
        sparse: Let a step read and update the vectors of its batch's neighbourhood alone, as large graphs need.
    """

    layers: int = positive(default=2)
    fanout: int | None = positive(default=None)
    sparse: bool = False

    def read(self, entities: Tensor) -> Tensor:
        """Return the rows of `entities` in the embedding table."""
        return cast(Tensor, self.table).index_select(0, entities)

    def sample_neighbourhoods(self, entities: Tensor, heads: int = 1) -> tuple[Tensor, list[tuple[Edges, Tensor]]]:
        """Return the first layer's input for `entities`, and a block for each layer.

        A block holds the layer's edges, with `heads` rows per entity, and each entity's index among the sources.
        """
        graph = cast(Edges, self.graph)
        table = cast(Tensor, self.table)
        blocks = []
        for layer in reversed(range(self.layers)):
            edges = graph.take(entities)
            self_indices = entities
            if self.fanout and self.training:
                edges = edges.thinned(self.fanout, spared=edges.columns == entities[edges.rows])
            if layer or self.sparse:
                edges, entities = edges.compact()
                self_indices = torch.searchsorted(entities, self_indices)
            repeated = torch.arange(len(self_indices) * heads, device=self_indices.device) // heads
            blocks.append((edges.take(repeated, len(edges.rows) * heads), self_indices))
        if self.sparse:
            return self.augmented(F.embedding(entities, table, sparse=True), entities), blocks[::-1]
        return self.augmented(table, torch.arange(len(table), device=table.device)), blocks[::-1]


class ELU(torch.autograd.Function):
    """F.elu in a tenth of its time on a CPU, where expm1 is slow."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        """Return the ELU of `x`."""
        slope = x.clamp(max=0).mul_(math.log2(math.e)).exp2_()
        ctx.save_for_backward(slope)
        return (slope - 1).clamp_(min=x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        """Multiply `grad` by the saved slope."""
        return grad * ctx.saved_tensors[0]


class GAT(GraphEncoder):
    """A graph attention network with diagonal weights, over a trainable embedding for each entity.

    A head has a scale w and a scoring vector a. With z = w * input, neighbour j of i weighs
    softmax_j(-LeakyReLU(a . [z_i; z_j])). Heads are averaged, and an ELU lies between layers.

    Args:
        heads: Attention heads in each layer.
    """

    heads: int = positive(default=2)

    def setup(self, features: Features, context: Context) -> None:
        """Create the embedding table and the attention parameters for the adjacency matrix in `features`."""
        self.graph = Edges.from_scipy(_get_adjacency(features, "gat"), context.device)
        self.backend = context.backend
        self.table = _create_entity_table(context, "default")
        self.scales = nn.Parameter(torch.ones(self.layers, self.heads, context.width))
        bound = (2 * context.width) ** -0.5
        self.scoring = nn.Parameter(torch.empty(self.layers, 2, self.heads, context.width).uniform_(-bound, bound))

    def forward(self, entities: Tensor) -> Tensor:
        """Return the structure embeddings [entities, width] of `entities`."""
        x, blocks = self.sample_neighbourhoods(entities, self.heads)
        for layer, (edges, self_indices) in enumerate(blocks):
            x = ELU.apply(x) if layer else x  # [sources, width]
            scale = self.scales[layer]  # [heads, width]
            # A logit is the sum of one scalar for each end, and the scale can wait until after the aggregation.
            target_scores, source_scores = (x @ (self.scoring[layer] * scale).flatten(0, 1).T).chunk(2, 1)
            logits = target_scores.index_select(0, self_indices).flatten().index_select(0, edges.rows)
            logits = logits + source_scores.flatten().index_select(
                0, edges.columns * self.heads + edges.rows % self.heads
            )
            weights = self.backend.softmax(edges, -F.leaky_relu(logits, LEAKY_RELU_SLOPE))  # [edges]
            messages = self.backend.aggregate(edges, weights, x).unflatten(0, (-1, self.heads))
            x = (messages * (scale / self.heads)).sum(1)  # [targets, width]
        return x


class GCN(GraphEncoder):
    """A graph convolution over a trainable embedding for each entity, with a ReLU between layers."""

    def setup(self, features: Features, context: Context) -> None:
        """Normalise the adjacency matrix in `features` symmetrically, and create the parameters."""
        matrix = _get_adjacency(features, "gcn")
        scale = sp.diags_array(matrix.sum(1) ** -0.5)
        self.graph = Edges.from_scipy(scale @ matrix @ scale, context.device)
        self.backend = context.backend
        self.table = _create_entity_table(context, "xavier")
        self.maps = nn.ModuleList(nn.Linear(context.width, context.width) for _ in range(self.layers))

    def forward(self, entities: Tensor) -> Tensor:
        """Return the structure embeddings [entities, width] of `entities`."""
        x, blocks = self.sample_neighbourhoods(entities)
        for layer, (edges, _) in enumerate(blocks):
            x = rounded(self.maps[layer], self.backend.aggregate(edges, edges.values, x.relu_() if layer else x))
        return x


class Free(Encoder):
    """A trainable embedding for each entity. It reads no input."""

    def setup(self, features: Features, context: Context) -> None:
        """Create the embedding table."""
        self.table = _create_entity_table(context, "xavier")

    def read(self, entities: Tensor) -> Tensor:
        """Return the rows of `entities` in the embedding table."""
        return self.table.index_select(0, entities)

    def forward(self, entities: Tensor) -> Tensor:
        """Return the embeddings [entities, width] of `entities`."""
        return self.augmented(self.read(entities), entities)


class Linear(Encoder):
    """An affine map of a bag or of a fixed vector.

    Args:
        unit: Scale each input to unit length first.
        start: The weight initialisation: uniform within 1/sqrt(input width), or Xavier-normal.
    """

    unit: bool = False
    start: Initialisation = "default"

    def setup(self, features: Features, context: Context) -> None:
        """Move `features` to the device, and create the weight [input width, width] and the bias."""
        values = features.values
        bound = features.width**-0.5
        self.rows = (
            Edges.from_scipy(values, context.device)
            if sp.issparse(values)
            else torch.as_tensor(values, device=context.device)
        )
        squared_norms = values.power(2).sum(1) if sp.issparse(values) else np.einsum("ij,ij->i", values, values)
        self.lengths = torch.as_tensor(np.sqrt(np.where(squared_norms > 0, squared_norms, 1)), device=context.device)[
            :, None
        ]
        self.backend = context.backend
        self.weight = nn.Parameter(torch.empty(features.width, context.width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(context.width).uniform_(-bound, bound))
        if self.start == "xavier":
            nn.init.xavier_normal_(self.weight)

    def read(self, entities: Tensor) -> Tensor:
        """Return the dense input [entities, input width] of `entities`."""
        if isinstance(self.rows, Edges):
            bags = self.rows.take(entities)
            rows = self.weight.new_zeros(bags.shape).index_put_((bags.rows, bags.columns), bags.values)
        else:
            rows = self.rows.index_select(0, entities).to(self.weight.dtype)
        return rows.div_(self.lengths[entities]) if self.unit else rows

    def forward(self, entities: Tensor) -> Tensor:
        """Return the embeddings [entities, width] of `entities`."""
        if self.augmenting:
            return rounded(torch.mm, self.augmented(self.read(entities), entities), self.weight) + self.bias
        if isinstance(self.rows, Edges):
            bags = self.rows.take(entities)
            mapped = self.backend.aggregate(bags, bags.values, self.weight)
        else:
            mapped = rounded(torch.mm, self.rows.index_select(0, entities).to(self.weight.dtype), self.weight)
        return torch.addcdiv(self.bias, mapped, self.lengths[entities]) if self.unit else mapped + self.bias
