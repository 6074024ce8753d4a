"""Dual-AMN (Mao et al., WWW 2021): a relation-aware encoder of the structure, and its loss."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
import polars as pl
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmea import Context, Edges, Encoder, Features, Indices, Loss, MMEAError, Terms, Views, positive, share, unit

MAX_BLOCK_CELL_COUNT = 2**24
"""The maximum number of distances in memory."""


def _create_glorot_parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))


class DualAttention(Encoder):
    """Attention over an entity's neighbours, each reflected by its relation, and then over learned proxies.

    One branch starts from the mean of the neighbours' embeddings, and one from the mean of the entity's relations'.
    The layers of both are concatenated, so each layer has the width / (2 x (layers + 1)).

    Args:
        layers: Hops of aggregation.
        proxies: The number of learned vectors that represent the other graph.
        dropout: The dropout probability of the output.
    """

    layers: int = positive(default=2)
    proxies: int = positive(default=64)
    dropout: float = share(default=0.3)

    def inputs(self) -> set[str]:
        """Declare that the structure and the relations are read."""
        return {"structure", "relations"}

    def setup(self, features: Features, context: Context) -> None:
        """Create the entity and relation embeddings, and each branch's attention, proxies and gate."""
        if not sp.issparse(features.values) or features.width != len(context.pair):
            raise MMEAError("the dual_attention encoder needs a graph as its input, as `adjacency` gives")
        self.width = context.width
        self.backend = context.backend
        half_width = -(-context.width // 2)
        layer_width = -(-half_width // (self.layers + 1))
        self.build_operators(features, context)
        self.entities = nn.Parameter(torch.empty(len(context.pair), layer_width).uniform_(-0.05, 0.05))
        self.relations = nn.Parameter(torch.empty(self.type_mean.width, layer_width).uniform_(-0.05, 0.05))
        branch_width = layer_width * (self.layers + 1)
        self.scoring = nn.ParameterList(_create_glorot_parameter(self.layers, layer_width) for _ in range(2))
        self.proxy = nn.ParameterList(_create_glorot_parameter(self.proxies, branch_width) for _ in range(2))
        self.gate = nn.ParameterList(_create_glorot_parameter(branch_width, branch_width) for _ in range(2))
        self.bias = nn.ParameterList(torch.zeros(branch_width) for _ in range(2))

    def build_operators(self, features: Features, context: Context) -> None:
        """Build the sparse operators over the adjacency matrix in `features` and the triples in `context`."""
        entity_count = len(context.pair)
        relation_count = max(1, sum(len(graph.relations) for graph in context.pair.graphs))
        forward_triples = context.triples()
        inverse_triples = forward_triples[:, ::-1] + np.array([0, relation_count, 0])
        triples: Indices = np.concatenate([forward_triples, inverse_triples])
        rows, columns, edge_types, relation_sets = _assign_edge_types(triples)
        type_count = max(1, len(relation_sets))
        memberships = [(index, relation) for index, relations in enumerate(relation_sets) for relation in relations]
        membership_cells = np.array(memberships, np.int64).reshape(-1, 2).T

        build_mean = partial(_build_mean_operator, device=context.device)
        self.neighbour_mean = build_mean(features.values.nonzero(), (entity_count, entity_count))
        self.relation_mean = build_mean(triples[:, :2].T, (entity_count, 2 * relation_count))
        self.type_mean = build_mean(membership_cells, (type_count, 2 * relation_count))
        self.edges = build_mean((rows, columns), (entity_count, entity_count))
        type_columns = torch.tensor(edge_types, device=context.device)
        self.edges_by_type = attrs.evolve(self.edges, columns=type_columns, width=type_count)
        # Edges of one type that leave one entity share their inner product.
        self.source_type_pairs = build_mean((columns, edge_types), (entity_count, type_count))
        _, pair_indices = np.unique(columns * type_count + edge_types, return_inverse=True)
        self.pair_index_by_edge = torch.tensor(pair_indices, device=context.device)

    def forward(self, entities: Tensor) -> Tensor:
        """Return the concatenated outputs [entities, width] of both branches for `entities`."""

        def average(edges: Edges, x: Tensor) -> Tensor:
            return self.backend.aggregate(edges, edges.values, x)

        normals = unit(average(self.type_mean, self.relations))  # [edge types, layer width]
        branches = []
        starts = [average(self.neighbour_mean, self.entities), average(self.relation_mean, self.relations)]
        for branch, start in enumerate(starts):
            layers = [start.tanh()]
            for scoring in self.scoring[branch]:
                layers.append(self.aggregate_reflections(layers[-1], normals, scoring).tanh())
            branches.append(self.attend_to_proxies(torch.cat(layers, 1).index_select(0, entities), branch))
        return F.dropout(torch.cat(branches, 1)[:, : self.width], self.dropout, self.training)

    def aggregate_reflections(self, x: Tensor, normals: Tensor, scoring: Tensor) -> Tensor:
        """Return sum_j a_ij (x_j - 2 (x_j . r_ij) r_ij), with a_i = softmax_j(`scoring` . r_ij) and r in `normals`."""
        weights = self.backend.softmax(self.edges, (normals @ scoring).index_select(0, self.edges_by_type.columns))
        projections = self.backend.dot(self.source_type_pairs, x, normals).index_select(0, self.pair_index_by_edge)
        normal_components = self.backend.aggregate(self.edges_by_type, weights * projections, normals)
        return self.backend.aggregate(self.edges, weights, x).sub(normal_components, alpha=2)

    def attend_to_proxies(self, x: Tensor, branch: int) -> Tensor:
        """Gate between `x` [entities, branch width] and its difference from the attended proxies of `branch`."""
        attended = (unit(x) @ unit(self.proxy[branch]).T).softmax(1) @ self.proxy[branch]
        difference = x - attended
        return difference.addcmul(torch.addmm(self.bias[branch], difference, self.gate[branch]).sigmoid(), attended)


def _assign_edge_types(triples: Indices) -> tuple[Indices, Indices, Indices, list[tuple[int, ...]]]:
    """Merge `triples` into edges, whose type is the set of relations between their ends.

    Return each edge's row, column and type index, and the relations of each type.
    """
    table = pl.DataFrame(triples, ["row", "relation", "column"], orient="row").sort("row", "column", "relation")
    table = table.group_by("row", "column", maintain_order=True).agg("relation")
    type_indices: dict[tuple[int, ...], int] = {}
    relation_lists = table["relation"].to_list()
    edge_types = [type_indices.setdefault(tuple(relations), len(type_indices)) for relations in relation_lists]
    return table["row"].to_numpy(), table["column"].to_numpy(), np.array(edge_types, np.int64), list(type_indices)


def _build_mean_operator(cells: Any, shape: tuple[int, int], device: torch.device) -> Edges:
    """Return a sparse matrix of the distinct `cells` (rows, columns), in which each row sums to 1."""
    edges = Edges.from_scipy(sp.csr_array((np.ones(len(cells[0])), tuple(cells)), shape), device)
    return attrs.evolve(edges, values=1 / edges.offsets.diff()[edges.rows].to(edges.values.dtype))


class HardNegatives(Loss):
    """Normalised hard sample mining, with every entity of both graphs as a negative.

    With squared distances d, an end i of a link loses l_ij = margin + d(link) - d(i, j) to entity j, and 0 to the
    link's own ends. It costs logsumexp_j(sharpness x (l_ij - mean_i) / deviation_i), where both are held constant.

    Args:
        modality: The modality whose embeddings are compared.
        margin: The margin by which the counterpart must be the nearest entity.
        sharpness: The scale of the normalised losses. Higher values emphasise the hardest negatives.
        hardest: The number of negatives in the sum. At the default sharpness, the others are negligible.
    """

    modality: str = "structure"
    margin: float = positive(default=1.0)
    sharpness: float = positive(default=30.0)
    hardest: int = positive(default=16)

    def needs(self) -> Sequence[str]:
        """Return the view of the compared modality."""
        return [f"embedding.{self.modality}"]

    def setup(self, context: Context) -> None:
        """Store the indices of all entities, which are the negatives."""
        self.all_entities = torch.arange(len(context.pair), device=context.device)
        self.backend = context.backend

    def forward(self, views: Views) -> Terms:
        """Return the loss of the links in `views`, summed over both directions."""
        x = views.encode(self.modality, self.all_entities)  # [entities, width]
        entities = views.entities
        link_count = len(entities) // 2
        ends = torch.stack([entities, entities.roll(link_count)], 1)  # [anchors, 2]
        squared_norms = torch.linalg.vecdot(x, x)
        anchors = x.index_select(0, entities)
        link_distances = (anchors - anchors.roll(link_count, 0)).square().sum(1)
        # l_ij = offset_i + 2 x_i . x_j - |x_j|^2
        offsets = self.margin + link_distances - squared_norms[entities]
        with torch.no_grad():
            block_size = max(1, MAX_BLOCK_CELL_COUNT // len(x))
            blocks = zip(anchors.split(block_size), offsets.split(block_size), ends.split(block_size), strict=True)
            results = [self.mine_negatives(x, squared_norms, *block) for block in blocks]
            mean, deviation, hardest = map(torch.cat, zip(*results, strict=True))
        negative_count = hardest.shape[1]
        rows = torch.arange(len(entities) + 1, device=x.device)
        edges = Edges(
            rows * negative_count, rows[:-1].repeat_interleave(negative_count), hardest.flatten(), offsets, len(x)
        )
        losses = offsets[:, None] + 2 * self.backend.dot(edges, anchors, x).view_as(hardest) - squared_norms[hardest]
        # The padding adds the zero losses of the link's own two ends.
        logits = self.sharpness * (F.pad(losses, (0, 2)) - mean) / deviation.clamp_min(1e-6)
        return {self.modality: 2 * logits.logsumexp(1).mean()}

    def mine_negatives(
        self, x: Tensor, squared_norms: Tensor, anchors: Tensor, offsets: Tensor, ends: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the mean and deviation [anchors, 1] of the losses of `anchors`, and their hardest negatives."""
        losses = torch.addmm(squared_norms, anchors, x.T, beta=-1, alpha=2).add_(offsets[:, None]).scatter_(1, ends, 0)
        mean = losses.mean(1, keepdim=True)
        deviation = torch.linalg.vector_norm(losses.sub_(mean), dim=1, keepdim=True) / len(x) ** 0.5
        hardest = losses.scatter_(1, ends, -torch.inf).topk(min(self.hardest, len(x) - 2)).indices
        return mean, deviation, hardest.sort().values
