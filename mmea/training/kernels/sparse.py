"""Edge softmax and sparse aggregation, with neither an entities x entities nor an edges x width tensor."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, Self

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor

from mmea.core.component import Component


@attrs.frozen(eq=False)
class Edges:
    """A sparse matrix in CSR order: edge e runs from `columns[e]` to `rows[e]` and carries `values[e]`."""

    offsets: Tensor
    rows: Tensor
    columns: Tensor
    values: Tensor
    width: int

    @classmethod
    def from_scipy(cls, matrix: Any, device: torch.device | str = "cpu") -> Self:
        """Convert the scipy sparse `matrix` to tensors on `device`."""
        matrix = matrix.tocsr().sorted_indices()
        offsets, columns = (torch.tensor(a, dtype=torch.long, device=device) for a in (matrix.indptr, matrix.indices))
        values = torch.tensor(matrix.data, dtype=torch.get_default_dtype(), device=device)
        return cls(offsets, torch.repeat_interleave(offsets.diff()), columns, values, matrix.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self.offsets) - 1, self.width

    def take(self, rows: Tensor, size: int | None = None) -> Self:
        """Select `rows`, which may repeat. Passing their edge count as `size` avoids a GPU synchronisation."""
        first = self.offsets[rows]
        counts = self.offsets[rows + 1] - first
        offsets = F.pad(counts.cumsum(0), (1, 0))
        edge_rows = torch.repeat_interleave(counts, output_size=size)
        edges = torch.arange(len(edge_rows), device=rows.device) + (first - offsets[:-1]).index_select(0, edge_rows)
        return type(self)(offsets, edge_rows, self.columns.index_select(0, edges), self.values[edges], self.width)

    def thinned(self, most: int, spared: Tensor) -> Self:
        """Sample about `most` edges per row, keeping those in the mask `spared`. Values are rescaled to be unbiased."""
        keep_probability = (most / self.offsets.diff()).clamp(max=1).index_select(0, self.rows).masked_fill_(spared, 1)
        kept = torch.rand_like(keep_probability) < keep_probability
        offsets = F.pad(kept.cumsum(0), (1, 0))[self.offsets]
        kept = kept.nonzero()[:, 0]
        return type(self)(
            offsets, self.rows[kept], self.columns[kept], (self.values / keep_probability)[kept], self.width
        )

    def compact(self) -> tuple[Self, Tensor]:
        """Return the matrix without its empty columns, and the sorted indices of the remaining columns."""
        used = self.columns.new_zeros(self.width).index_fill_(0, self.columns, 1)
        kept = used.nonzero()[:, 0]
        return attrs.evolve(self, columns=(used.cumsum(0) - 1)[self.columns], width=len(kept)), kept


class Backend(Component, ABC):
    """An implementation of the sparse operations."""

    kind = "backend"

    @abstractmethod
    def softmax(self, edges: Edges, logits: Tensor) -> Tensor:
        """Return the softmax of `logits` [edges] within each row of `edges`."""

    @abstractmethod
    def aggregate(self, edges: Edges, weights: Tensor, x: Tensor) -> Tensor:
        """Return the product of `edges`, with the values `weights` [edges], and `x` [columns, width]."""

    def dot(self, edges: Edges, rows: Tensor, columns: Tensor) -> Tensor:
        """Return each edge's inner product of its row in `rows` [rows, width] and in `columns` [columns, width]."""
        return _EdgeDot.apply(edges, rows, columns)


class TorchBackend(Backend):
    """Sparse operations in plain torch."""

    def softmax(self, edges: Edges, logits: Tensor) -> Tensor:
        """Return the softmax of `logits` [edges] within each row of `edges`."""
        row_max = torch.segment_reduce(logits.detach(), "max", offsets=edges.offsets, unsafe=True)
        scores = (logits - row_max.index_select(0, edges.rows)).exp()
        return scores / torch.zeros_like(row_max).index_add(0, edges.rows, scores).index_select(0, edges.rows)

    def aggregate(self, edges: Edges, weights: Tensor, x: Tensor) -> Tensor:
        """Return the product of `edges`, with the values `weights` [edges], and `x` [columns, width]."""
        return _SparseAggregate.apply(edges, weights, x)


def _multiply_sparse(offsets: Tensor, columns: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    # Twice as fast on CPUs as torch's own CSR product. Detached inputs keep it from preparing a backward pass.
    x = x.detach().contiguous()
    weights = weights.detach()
    return F.embedding_bag(columns, x, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True)


def _multiply_transposed(edges: Edges, weights: Tensor, x: Tensor) -> Tensor:
    columns, order = edges.columns.int().sort(stable=True)
    offsets = torch.searchsorted(columns, torch.arange(edges.width + 1, dtype=columns.dtype, device=x.device))
    return _multiply_sparse(offsets, edges.rows.index_select(0, order), weights.index_select(0, order), x)


def _compute_edge_dots(edges: Edges, rows: Tensor, columns: Tensor) -> Tensor:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # CSR tensors announce being beta
        zeros = rows.new_zeros(len(edges.columns))
        pattern = torch.sparse_csr_tensor(
            edges.offsets, edges.columns, zeros, edges.shape, device=rows.device, check_invariants=False
        )
    return torch.sparse.sampled_addmm(pattern, rows.contiguous(), columns.T).values()


class _SparseAggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, weights: Tensor, x: Tensor) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(weights, x)
        return _multiply_sparse(edges.offsets, edges.columns, weights, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        edges = ctx.edges
        (weights, x) = ctx.saved_tensors
        grad = grad.contiguous()
        return (
            None,
            _compute_edge_dots(edges, grad, x) if ctx.needs_input_grad[1] else None,
            _multiply_transposed(edges, weights, grad) if ctx.needs_input_grad[2] else None,
        )


class _EdgeDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, rows: Tensor, columns: Tensor) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(rows, columns)
        return _compute_edge_dots(edges, rows, columns).clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        edges = ctx.edges
        (rows, columns) = ctx.saved_tensors
        grad = grad.contiguous()
        return (
            None,
            _multiply_sparse(edges.offsets, edges.columns, grad, columns),
            _multiply_transposed(edges, grad, rows),
        )
