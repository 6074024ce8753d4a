"""Sums over all in-batch negatives, a tile at a time.

With both ends of the links stacked into Z, all similarities of a view are the symmetric matrix Z Z^T: only its
upper tiles are computed, and its backward pass is one product with the symmetrised weights. A weighted
concatenation of unit vectors has the similarities sum_m (a_m a_m^T) * (Z_m Z_m^T), and so needs no product at all.

Every tensor here ends in [2, links, any]: the left ends, and the right ends. A tile covers both at once.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import attrs
import torch
from torch import Tensor

from mmea.training.kernels.rounding import should_use_bfloat16

CPU_TILE_SIZE, GPU_TILE_SIZE = 704, 2048
"""The links along a tile's side. CPU tiles fit the cache; a GPU is faster with few large ones."""
ROW_ALIGNMENT = 16
"""Products run up to a tenth faster when their result's rows are a multiple of this long, so gradients are
gathered with the links along their rows."""
MAX_CACHED_CELL_COUNT = 2**28
"""Similarities past this many are computed again in the backward pass, so that memory stays linear in the batch."""
SIDE_AXIS = -3
LINK_AXIS = -2
PART_NDIM = 3
"""The number of axes of a part. Weights have one more."""
LOG2_E = math.log2(math.e)

buffer_pool: dict[tuple[torch.device, torch.dtype, int], list[Tensor]] = defaultdict(list)
"""Buffers for tiles, kept between steps: allocating thousands anew fragments the heap and doubles a step's time."""


@attrs.frozen
class ViewSlots:
    """A view as indices into a list of tensors: unit parts [2, links, width] and weights [parts, 2, links, 1]."""

    parts: tuple[int, ...]
    weights: int | None
    detached: bool
    uniform: bool
    """Whether all rows have the same weights."""


@attrs.frozen
class SumRequest:
    """For each row i, over its negatives j: sum exp(s_ij); with a teacher, sum exp(t_ij) (t_ij - s_ij) instead."""

    view: ViewSlots
    temperature: float
    across_only: bool
    teacher: ViewSlots | None = None


@attrs.define(eq=False)
class Span:
    """A range of links, with the sides in original or swapped order, and its slice of every input and output."""

    inputs: list[Tensor]
    rounded: dict[int, Tensor]
    """Its parts in bfloat16, where their products are computed so."""
    outputs: dict[int, Tensor] = attrs.field(factory=dict)
    factors: Tensor = attrs.field(init=False)
    """In the backward pass, each request's gradient per unit of similarity."""


@attrs.define(eq=False)
class Tile:
    """The similarities [2, rows, columns] of two spans."""

    rows: Span
    columns: Span
    across: bool
    """Whether rows and columns are of different graphs."""
    mirrored: bool
    """Whether it also represents its transpose. If not, its diagonal holds each row's own link, not a negative."""
    size: int
    temperature: float
    """Products are kept as base-2 logits at this temperature, which most requests can then use as they are."""
    grams: dict[int, Tensor] = attrs.field(factory=dict)
    teachers: dict[tuple[ViewSlots, float], tuple[Tensor, Tensor]] = attrs.field(factory=dict)

    def acquire_buffer(self) -> Tensor:
        """Return an uninitialised tensor of the tile's shape from `buffer_pool`."""
        template = self.rows.inputs[0]
        height = self.rows.inputs[0].shape[1]
        width = self.columns.inputs[0].shape[1]
        buffers = buffer_pool[template.device, template.dtype, self.size]
        buffer = buffers.pop() if buffers else template.new_empty(2 * self.size**2)
        return buffer.as_strided((2, height, width), (height * width, width, 1))

    def release_buffers(self, *buffers: Tensor) -> None:
        """Return `buffers` to `buffer_pool`."""
        for buffer in buffers:
            buffer_pool[buffer.device, buffer.dtype, self.size].append(buffer)

    def clear_cache(self, grams: bool) -> None:
        """Release the cached teachers, and with `grams` also the cached Gram matrices."""
        while self.teachers:
            self.release_buffers(*self.teachers.popitem()[1])
        while grams and self.grams:
            self.release_buffers(self.grams.popitem()[1])

    def compute_gram(self, part: int) -> Tensor:
        """Return the cached similarities of the tensor at index `part`, as base-2 logits."""
        if part not in self.grams and part in self.rows.rounded:
            rows, columns = self.rows.rounded[part], self.columns.rounded[part]
            product = rows.new_empty(()).baddbmm(rows, columns.mT, beta=0, alpha=LOG2_E / self.temperature)
            self.grams[part] = self.acquire_buffer().copy_(product)
        elif part not in self.grams:
            rows, columns = self.rows.inputs[part], self.columns.inputs[part]
            self.grams[part] = self.acquire_buffer().baddbmm_(rows, columns.mT, beta=0, alpha=LOG2_E / self.temperature)
        return self.grams[part]

    def add_weighted(self, total: Tensor | None, x: Tensor, view: ViewSlots, left: Tensor, right: Tensor) -> Tensor:
        """Add `x * outer(left, right)` to `total` in place, or to a new buffer if `total` is None."""
        if view.uniform:
            weight = left[0, 0] * right[0, 0]
            return torch.mul(x, weight, out=self.acquire_buffer()) if total is None else total.addcmul_(x, weight)
        scaled = torch.mul(x, right.mT, out=self.acquire_buffer())
        if total is None:
            return scaled.mul_(left)
        total.addcmul_(scaled, left)
        self.release_buffers(scaled)
        return total

    def compute_logits(self, view: ViewSlots, temperature: float) -> Tensor:
        """Return the logits of `view` at `temperature`, in base 2 because exp2 is twice as fast as exp."""
        scale = self.temperature / temperature
        total = None
        if view.weights is None:
            return torch.mul(self.compute_gram(view.parts[0]), scale, out=self.acquire_buffer())
        lefts = self.rows.inputs[view.weights] * scale
        rights = self.columns.inputs[view.weights]
        for part, left, right in zip(view.parts, lefts, rights, strict=True):
            total = self.add_weighted(total, self.compute_gram(part), view, left, right)
        assert total is not None
        return total

    def exponentiate_negatives(self, view: ViewSlots, temperature: float) -> Tensor:
        """Return exp(similarity / `temperature`) of the negatives. Cosines are at most 1, so none overflows."""
        if view.weights is None and temperature == self.temperature:
            values = torch.exp2(self.compute_gram(view.parts[0]), out=self.acquire_buffer())
        else:
            values = self.compute_logits(view, temperature).exp2_()
        if not self.mirrored:
            values.diagonal(dim1=1, dim2=2).zero_()
        return values

    def compute_teacher(self, view: ViewSlots, temperature: float) -> tuple[Tensor, Tensor]:
        """Return the logits and exponentiated negatives of the teacher `view`, cached for all students."""
        if (view, temperature) not in self.teachers:
            self.teachers[view, temperature] = (
                self.compute_logits(view, temperature),
                self.exponentiate_negatives(view, temperature),
            )
        return self.teachers[view, temperature]

    def forward(self, requests: dict[int, SumRequest]) -> None:
        """Add this tile's contribution to the sum of each of `requests`."""
        for k, request in requests.items():
            if request.teacher:
                logits, negatives = self.compute_teacher(request.teacher, request.temperature)
                values = self.compute_logits(request.view, request.temperature).sub_(logits).mul_(negatives)
                scale = -1 / LOG2_E
            else:
                values = self.exponentiate_negatives(request.view, request.temperature)
                scale = 1
            self.rows.outputs[k].add_(values.sum(2, keepdim=True), alpha=scale)
            if self.mirrored:
                self.columns.outputs[k].add_(values.sum(1, keepdim=True).mT, alpha=scale)
            self.release_buffers(values)

    def backward(self, requests: dict[int, SumRequest]) -> None:
        """Add this tile's contribution to the input gradients of `requests`."""
        gram_gradients: dict[int, Tensor] = {}
        for k, request in requests.items():
            view = request.view
            tile_grad = torch.add(self.rows.factors[k], self.columns.factors[k].mT, out=self.acquire_buffer())
            if request.teacher:
                tile_grad.mul_(self.compute_teacher(request.teacher, request.temperature)[1])
            else:
                tile_grad.mul_(negatives := self.exponentiate_negatives(view, request.temperature))
                self.release_buffers(negatives)
            if view.weights is not None:
                self._backpropagate_concatenation(view, view.weights, tile_grad, gram_gradients)
                self.release_buffers(tile_grad)
            elif gram_gradients.setdefault(view.parts[0], tile_grad) is not tile_grad:
                gram_gradients[view.parts[0]].add_(tile_grad)
                self.release_buffers(tile_grad)
        for part, tile_grad in gram_gradients.items():
            self._accumulate_gradient(tile_grad, part)
        self.release_buffers(*gram_gradients.values())

    def _backpropagate_concatenation(
        self, view: ViewSlots, weights: int, tile_grad: Tensor, gram_gradients: dict[int, Tensor]
    ) -> None:
        """Propagate `tile_grad`, the gradient of a concatenation's similarities, to its parts and weights."""
        ends = zip(view.parts, self.rows.inputs[weights], self.columns.inputs[weights], strict=True)
        for m, (part, left, right) in enumerate(ends):
            if weights in self.rows.outputs:
                product = torch.mul(tile_grad, self.compute_gram(part), out=self.acquire_buffer())
                self._accumulate_gradient(product, weights, m, self.temperature / LOG2_E)
                self.release_buffers(product)
            if part in self.rows.outputs and not view.detached:
                gram_gradients[part] = self.add_weighted(gram_gradients.get(part), tile_grad, view, left, right)

    def _accumulate_gradient(self, tile_grad: Tensor, key: int, member: Any = ..., scale: float = 1.0) -> None:
        if key in self.rows.rounded:
            tile_grad = tile_grad.bfloat16()
            self.rows.outputs[key].mT.add_(self.columns.rounded[key].mT.bmm(tile_grad.mT))
            if self.mirrored:
                self.columns.outputs[key].mT.add_(self.rows.rounded[key].mT.bmm(tile_grad))
            return
        self.rows.outputs[key][member].mT.baddbmm_(self.columns.inputs[key][member].mT, tile_grad.mT, alpha=scale)
        if self.mirrored:
            self.columns.outputs[key][member].mT.baddbmm_(self.rows.inputs[key][member].mT, tile_grad, alpha=scale)


class Tiling:
    """All spans of some tensors, and the tiles between them."""

    def __init__(self, tensors: Sequence[Tensor], temperature: float) -> None:
        size = CPU_TILE_SIZE if tensors[0].is_cpu else GPU_TILE_SIZE
        links = tensors[0].shape[LINK_AXIS]
        size = min(size, 1 << links.bit_length())  # many small groups would each hold buffers of the full size
        self.links = min(size, math.ceil(links / math.ceil(links / size) / ROW_ALIGNMENT) * ROW_ALIGNMENT)
        rounded = should_use_bfloat16(tensors[0], links)
        self.spans = [
            Span(list(inputs), {k: x.bfloat16() for k, x in enumerate(inputs) if rounded and x.ndim == PART_NDIM})
            for inputs in zip(*map(self.split, tensors), strict=True)
        ]
        self.count = len(self.spans) // 2
        self.tiles = [
            Tile(self.spans[i], self.spans[j + across * self.count], across, i != j, size, temperature)
            for i, j in combinations_with_replacement(range(self.count), 2)
            for across in (False, True)
        ]

    def split(self, x: Tensor) -> list[Tensor]:
        """Return each span's slice of `x`."""
        return [*x.split(self.links, LINK_AXIS), *x.flip(SIDE_AXIS).split(self.links, LINK_AXIS)]

    def join(self, key: int) -> Tensor:
        """Remove the spans' outputs under `key`, and assemble them into one tensor."""
        parts = [span.outputs.pop(key) for span in self.spans]
        return torch.cat(
            [a.add_(b.flip(SIDE_AXIS)) for a, b in zip(parts, parts[self.count :], strict=False)], LINK_AXIS
        )


def select_requests(requests: dict[int, SumRequest], tile: Tile) -> dict[int, SumRequest]:
    """Return the `requests` that apply to `tile`."""
    return {k: request for k, request in requests.items() if tile.across or not request.across_only}


class NegativeSums(torch.autograd.Function):
    """Computes the requested sums [requests, 2, links, 1]. The first input tensor must be a part."""

    @staticmethod
    def forward(ctx: Any, requests: Sequence[SumRequest], *tensors: Tensor) -> Tensor:
        """Return the sum of each of `requests` over `tensors`."""
        tiling = Tiling(tensors, requests[0].temperature)
        ctx.requests = dict(enumerate(requests))
        for span in tiling.spans:
            span.outputs = {k: span.inputs[0].new_zeros(*span.inputs[0].shape[:2], 1) for k in ctx.requests}
        remaining_cells = MAX_CACHED_CELL_COUNT if any(ctx.needs_input_grad) else 0
        for tile in tiling.tiles:
            tile.forward(select_requests(ctx.requests, tile))
            remaining_cells -= len(tile.grams) * 2 * tile.size**2
            tile.clear_cache(grams=remaining_cells < 0)
        ctx.tiling = tiling
        return torch.stack([tiling.join(k) for k in ctx.requests])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradient of each input tensor, given the gradient `grad` of the sums."""
        tiling = ctx.tiling
        grad_slots = {k for k, needed in enumerate(ctx.needs_input_grad[1:]) if needed}
        del ctx.tiling  # the graph outlives its backward pass, and would keep every span
        slopes = [(-1 if request.teacher else 1) / request.temperature for request in ctx.requests.values()]
        scaled = torch.stack([request_grad * slope for request_grad, slope in zip(grad, slopes, strict=True)])
        for span, factors in zip(tiling.spans, tiling.split(scaled), strict=True):
            span.factors = factors
            span.outputs = {k: grad.new_zeros(span.inputs[k].mT.shape).mT for k in grad_slots}
        active = {
            k: request
            for k, request in ctx.requests.items()
            if request.view.weights in grad_slots or (not request.view.detached and grad_slots & {*request.view.parts})
        }
        for tile in reversed(tiling.tiles):
            tile.backward(select_requests(active, tile))
            tile.clear_cache(grams=True)
        return None, *(tiling.join(k) if k in grad_slots else None for k in range(len(ctx.needs_input_grad) - 1))
